"""The Telegram protocol functions, with seeded random inputs."""

import random

import pytest

from moteclaw.channels.telegram import protocol

SEEDS = range(50)
ALPHABET = "ab c\né€🌱"


def generate_text(rng, max_length):
    return "".join(rng.choices(ALPHABET, k=rng.randint(0, max_length)))


def remove_whitespace(text):
    return "".join(text.split())


@pytest.mark.parametrize("seed", SEEDS)
def test_split_message_keeps_text_within_max_bytes_and_resumes_at_any_offset(seed):
    rng = random.Random(seed)
    chunks = [generate_text(rng, 400) for _ in range(rng.randint(1, 4))]
    max_bytes = rng.randint(8, 300)
    parts = list(protocol.split_message(chunks, max_bytes))
    messages = [message for message, _ in parts]
    assert all(message.strip() and len(message.encode()) <= max_bytes for message in messages)
    assert remove_whitespace("".join(messages)) == remove_whitespace("".join(chunks))
    for index, (_, offset) in enumerate(parts):
        assert list(protocol.split_message(chunks, max_bytes, offset)) == parts[index + 1 :]


@pytest.mark.parametrize("seed", SEEDS)
def test_each_update_is_processed_once_despite_restarts_and_lower_ids(seed):
    rng = random.Random(seed)
    batch_size = rng.randint(1, 4)
    unconfirmed_ids, sent_ids, processed_ids, recent_ids = [], [], [], []
    offset, next_id = 0, 1_000_000
    for step in range(300):
        if step < 200 and rng.random() < 0.4:
            if not unconfirmed_ids and not offset and rng.random() < 0.3:
                next_id -= 1000  # after an idle week
            next_id += 1
            unconfirmed_ids.append(next_id)
            sent_ids.append(next_id)
        if rng.random() < 0.2:
            offset = 0  # a restart keeps only `recent_ids`
        unconfirmed_ids = [update_id for update_id in unconfirmed_ids if update_id >= offset]
        batch_ids = unconfirmed_ids[:batch_size]
        offset = protocol.get_next_offset([{"update_id": update_id} for update_id in batch_ids])
        for update_id in batch_ids:
            if update_id not in recent_ids:
                recent_ids = protocol.add_recent_id(recent_ids, update_id, batch_size)
                processed_ids.append(update_id)
        assert len(recent_ids) <= batch_size
    assert processed_ids == sent_ids


@pytest.mark.parametrize("seed", SEEDS)
def test_group_message_is_parsed_only_if_addressed_and_its_chat_round_trips(seed):
    rng = random.Random(seed)
    group_id, topic_id = -rng.randint(1, 2**52), rng.choice([0, rng.randint(1, 999)])
    message = {"from": {"id": 7}, "chat": {"id": group_id}}
    expected_address = {"chat_id": group_id}
    if topic_id:
        message |= {"is_topic_message": True, "message_thread_id": topic_id}
        expected_address["message_thread_id"] = topic_id
    text = ("x" + generate_text(rng, 40)).strip()
    name = "".join(rng.choice((letter.lower(), letter.upper())) for letter in "Mote_bot")

    def parse_text(full_text):
        return protocol.parse_message(message | {"text": full_text}, "Mote_bot")

    assert parse_text(text) is None
    assert parse_text(f"/set@Other_bot {text}") is None
    assert parse_text(f"/set@{name} {text}").text == f"/set {text}"
    parsed = parse_text(f"@{name}, {text}")
    assert (parsed.sender, parsed.text, parsed.is_private) == ("7", text, False)
    assert protocol.parse_chat_address(parsed.chat) == expected_address


@pytest.mark.parametrize(("age_s", "expected"), [(-5, False), (120, False), (121, True)])
def test_message_is_stale_only_beyond_max_age(age_s, expected):
    assert protocol.is_stale(1_800_000_000 - age_s, 1_800_000_000) is expected


@pytest.mark.parametrize(
    ("status_code", "expected_category"),
    [
        (400, protocol.REQUEST_REJECTED),
        (403, protocol.REQUEST_REJECTED),
        (413, protocol.REQUEST_REJECTED),
        (401, protocol.TOKEN_REJECTED),
        (404, protocol.TOKEN_REJECTED),
        (409, protocol.SERVER_ERROR),
        (429, protocol.RATE_LIMITED),
        (502, protocol.SERVER_ERROR),
    ],
)
def test_status_code_selects_error_category(status_code, expected_category):
    error = protocol.create_api_error({"error_code": status_code}, "reason")
    assert (error.category, error.retry_after_s) == (expected_category, None)


def test_migration_error_names_new_chat():
    response = {"error_code": 400, "parameters": {"migrate_to_chat_id": -1001}}
    error = protocol.create_api_error(response, "group chat was upgraded")
    assert (error.category, error.migrated_chat) == (protocol.CHAT_MIGRATED, "-1001")


def test_unparsable_response_is_attributed_to_update_only_if_prefix_has_id():
    error = protocol.create_unparsable_update_error(b'{"ok":true,"result":[{"update_id": 12,"mes')
    assert (error.category, error.update_id) == (protocol.UPDATE_UNPARSABLE, 12)
    assert protocol.create_unparsable_update_error(b"<html>") is None
