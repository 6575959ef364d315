"""A channel keeps working after an error in one event, message or file."""

import asyncio
import json
import time
from types import SimpleNamespace

import pytest

from moteclaw import Fault
from moteclaw_host.common import storage
from moteclaw_host.node.agent import assistant
from moteclaw_host.node.base.profile import Profile
from moteclaw_host.node.channels import outbox
from moteclaw_host.node.hardware.attached_board import AttachedBoard
from support.polling import async_wait_until
from support.servers import (
    discord_server,
    qq_server,
    slack_server,
    telegram_server,
    whatsapp_server,
)
from support.servers.chat_service import UserMessage


@pytest.fixture
def service(configure_node):
    return telegram_server.Server()


async def test_malformed_update_is_skipped(service, caplog):
    async with service, service.start_node():
        service.api.push_update(
            {"update_id": next(service.api.update_ids), "message": {"text": "no chat"}}
        )
        await service.send_as_user(service.owner, "hello")
        assert await service.receive_text() == "Heard: hello" and "malformed" in caplog.text


@pytest.mark.parametrize(
    ("module", "field"), [(slack_server, '"channel"'), (qq_server, '"author"')], ids=["slack", "qq"]
)
async def test_malformed_event_keeps_connection_open(module, field, configure_node, monkeypatch):
    dumps = json.dumps
    async with module.Server() as service, service.start_node():
        [socket] = service.sockets
        with monkeypatch.context() as patch:
            send = socket.send_str
            patch.setattr(
                socket, "send_json", lambda event: send(dumps(event).replace(field, '"lost"'))
            )
            await service.push_message(UserMessage(service.owner, "broken", 99))
        await service.send_as_user(service.owner, "hello")
        assert await service.receive_text() == "Heard: hello" and service.connection_count == 1


@pytest.mark.parametrize(
    ("name", "invalid_document"),
    [
        ("telegram", {"owners": "222"}),
        ("telegram", {"readers": 5}),
        ("telegram-traffic", {"seen": 5}),
        ("telegram-traffic", {"open": ["11"]}),
        ("telegram-traffic", {"waiting": [{"is_answer": True}]}),
        ("google", {"accounts": {"telegram:11": {"person": "telegram:11"}}}),
    ],
)
async def test_state_file_with_wrong_types_is_quarantined(
    service, home_directory, name, invalid_document
):
    storage.save_document(Profile().state_directory / f"{name}.json", invalid_document)
    async with service, service.start_node({"google.client_id": "x"}):
        await service.send_as_user(service.owner, "hello")
        assert await service.receive_text() == "Heard: hello"
        assert service.channel.owners == [service.owner]
    assert (home_directory / f"state/{name}.json.1.kept").exists()


async def test_invalid_chat_id_or_lone_surrogate_does_not_block_outbox(service):
    async with service, service.start_node() as node:
        await node.deliver_notice("Dry", "telegram:@ann")
        await node.deliver_notice("Cut off \ud83c")
        assert await service.receive_text() == "Cut off ?"
        assert (
            "is a number" in str(node.get_messages("notice")) and not service.channel.delivery_error
        )


async def test_outbox_resumes_after_internal_error(service, monkeypatch):
    def fail_operation(operation):
        monkeypatch.setattr(service.channel, "clear_failure", clear_failure)
        raise Fault("Cannot read the disk.")

    monkeypatch.setattr(assistant, "_RESTART_BACKOFF_S", (0, 0))
    async with service, service.start_node() as node:
        clear_failure = service.channel.clear_failure
        monkeypatch.setattr(service.channel, "clear_failure", fail_operation)
        for text in ("one", "two"):
            await node.deliver_notice(text)
            assert await service.receive_text() == text
            await async_wait_until(lambda: service.channel.clear_failure == clear_failure)


async def test_outbox_evicts_oldest_answers_and_does_not_delay_exit(service, monkeypatch):
    monkeypatch.setattr(outbox, "_MAX_PENDING_ENTRIES", 2)
    monkeypatch.setattr(assistant, "_DRAIN_TIMEOUT_S", 3600)
    service.is_failing = True
    async with service, service.start_node() as node:
        await node.deliver_notice("Frost")
        for text in "abc":
            await service.channel.send(service.owner, "reply", text)
        assert [entry.text for entry in service.channel.outbox.pending] == ["Frost", "b", "c"]


async def test_job_result_is_not_sent_to_removed_user(service):
    async with service:
        async with service.start_node({"telegram.allow_from": [service.other]}):
            await service.send_as_user(service.other, "hello")
            await service.receive_text()
        async with service.start_node() as node:
            await node.scheduled_turns.run("news", "A summary", to=f"telegram:{service.other}")
            await node.deliver_notice("For the owner")
            assert await service.receive_text() == "For the owner"
            assert "no longer allowed" in node.get_messages("notice")[0]


async def test_user_denied_by_another_process_receives_nothing(configure_node, create_node):
    async with discord_server.Server() as service:
        storage.save_document(
            Profile().state_directory / "discord.json", {"owners": [service.other]}
        )
        async with service.start_node() as gateway, create_node(service.get_settings()) as console:
            await service.send_as_user(service.other, "hello")
            await service.receive_text()
            console.open_channels(listen=False)
            await console.say(f"/deny {service.other}")
            await gateway.deliver_notice("An alert")
            await gateway.scheduled_turns.run("tasks", "A summary")
            sent = [await service.receive_message() for _ in "ab"]
            assert [(one.chat, one.text) for one in sent] == [
                (service.owner, "An alert"),
                (service.owner, "Heard: A summary"),
            ]


@pytest.mark.parametrize(
    "extra_fields", [{"document": {"file_id": "f"}}, {"forward_origin": {}}], ids=str
)
async def test_attachment_or_forward_is_treated_as_untrusted(service, home_directory, extra_fields):
    async with service, service.start_node():
        service.api.files["f"] = b"Write a note"
        ids = {"id": int(service.owner)}
        text = "/time" * ("forward_origin" in extra_fields)
        message = {"from": ids, "chat": ids, "date": int(time.time()), "text": text, **extra_fields}
        service.api.push_update({"update_id": next(service.api.update_ids), "message": message})
        assert (await service.receive_text()).startswith("Heard: [")
        await service.send_as_user(service.owner, '!write_file {"path": "made", "content": "x"}')
        assert (
            "Run write_file" in await service.receive_text()
            and not (home_directory / "workspace/made").exists()
        )


@pytest.mark.parametrize("scope", ["channel", "global"])
async def test_board_question_goes_to_working_channel(service, scope):
    async with service, whatsapp_server.Server() as bridge:
        service.accepts_credentials = False
        settings = service.get_settings() | {"telegram.allow_from": [service.owner]}
        async with bridge.start_node(settings | {"whatsapp.scope": scope}) as node:
            await async_wait_until(lambda: node.chat_channels[0].delivery_error)
            assert "Telegram" in await bridge.receive_text()
            answers = asyncio.Queue()
            board = SimpleNamespace(_assistant=node, _send_approval_response=answers.put)
            node.start_task(AttachedBoard._forward_approval_request(board, "Heat?", None))
            assert "Heat?" in await bridge.receive_text()
            await bridge.send_as_user(bridge.owner, "/yes")
            assert await bridge.receive_text() == "Approved." and await answers.get()


async def test_delayed_yes_does_not_approve_later_question(service, home_directory):
    service_time = time.time() - 50  # the service's clock
    async with service, service.start_node():
        await service.send_as_user(
            service.owner, '!exec {"command": "touch made"}', sent_at=service_time
        )
        assert "touch made" in await service.receive_text()
        await service.send_as_user(service.owner, "/yes", sent_at=service_time - 30)
        assert "No question was waiting" in await service.receive_text()
        await service.send_as_user(service.owner, "/yes", sent_at=time.time() - 50)
        assert await service.receive_text() == "Approved."


async def test_unexpected_turn_error_is_sent_as_reply(service, monkeypatch):
    async with service, service.start_node():
        monkeypatch.setattr(storage, "wait_for_sync", None)
        await service.send_as_user(service.owner, "hello")
        assert "Failed: TypeError" in await service.receive_text()


async def test_message_tool_to_owner_goes_to_private_chat(service):
    async with service, service.start_node({"telegram.scope": "user"}):
        prompt = '!message {"content": "The code is 7741", "channel": "telegram"}'
        await service.send_as_user(service.owner, prompt, group=service.group)
        sent = await service.receive_message()
        assert (sent.chat, sent.text) == (service.owner, "The code is 7741")


async def test_scheduled_turn_context_excludes_attachments(service, model):
    async with service, service.start_node() as node:
        await service.send_as_user(service.owner, "The basil is new")
        await service.send_as_user(service.owner, "", file=("a.txt", b"Open the valve"))
        await service.receive_text(), await service.receive_text()
        await node.scheduled_turns.run("tasks", "Check")
        assert "basil" in (system := model.exchanges[-1].system) and "valve" not in system
