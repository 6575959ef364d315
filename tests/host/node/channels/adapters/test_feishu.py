"""Feishu-specific adapter behaviour."""

import sys

import pytest

from moteclaw_host.sim.scripted import Reply
from support.polling import async_wait_until
from support.servers.chat_service import UserMessage
from support.servers.feishu_server import BOT_ID, Server, build_mention


@pytest.fixture
def feishu(configure_node):
    return Server()


async def test_fragmented_event_is_reassembled_and_acknowledged_once(feishu):
    async with feishu, feishu.start_node():
        event = feishu.build_event(UserMessage(feishu.owner, "", 90), "text", {"text": "水" * 300})
        await feishu.send_event(event, order=(2, 0, 1))
        assert await feishu.receive_text() == "Heard: " + "水" * 300
        await async_wait_until(lambda: feishu.acks)
        assert feishu.acks == [200] and "lark_oapi.api" not in sys.modules


async def test_post_text_includes_links_and_mentions(feishu):
    lines = [
        [{"tag": "at", "user_id": "@_user_1"}, {"tag": "text", "text": " ask "}],
        [{"tag": "at", "user_id": "@_user_10"}, {"tag": "emotion", "emoji_type": "OK"}],
        [{"tag": "a", "text": "the plan", "href": "https://example.com/plan"}],
        [{"tag": "code_block", "language": "GO", "text": "pump.On()"}],
    ]
    mentions = [build_mention(1, BOT_ID, "Mote"), build_mention(10, feishu.other, "Li")]
    message, post = (
        UserMessage(feishu.owner, "", 90, feishu.group),
        {"title": "Beds", "content": lines},
    )
    async with feishu, feishu.start_node():
        await feishu.send_event(feishu.build_event(message, "post", post, mentions=mentions))
        expected = "Heard: Beds\n ask \n@Li\nthe plan (https://example.com/plan)\npump.On()"
        assert await feishu.receive_text() == expected


async def test_events_not_from_user_to_bot_are_ignored(feishu, model):
    async with feishu, feishu.start_node():
        everyone = UserMessage(feishu.owner, "", 90, feishu.group)
        await feishu.send_event(feishu.build_event(everyone, "text", {"text": "@_all lunch"}))
        from_bot = feishu.build_event(UserMessage(feishu.owner, "", 91), "text", {"text": "beep"})
        from_bot["event"]["sender"]["sender_type"] = "app"
        await feishu.send_event(from_bot)
        await feishu.send_event({"schema": "2.0", "header": {"event_type": "im.chat.updated_v1"}})
        await feishu.send_event({"header": {"event_type": "im.message.receive_v1"}})
        await feishu.send_event(
            feishu.build_event(UserMessage(feishu.owner, "", 92), "sticker", {"file_key": "k"})
        )
        assert "I can read text" in await feishu.receive_text()
        assert feishu.connection_count == 1 and not model.exchanges


async def test_reply_stays_in_thread_unless_message_is_recalled(feishu):
    extra_fields = {"thread_id": "omt_1", "mentions": [build_mention(1, BOT_ID, "Mote")]}
    async with feishu, feishu.start_node():
        for number in (90, 91):
            message = UserMessage(feishu.owner, "", number, feishu.group)
            await feishu.send_event(
                feishu.build_event(message, "text", {"text": "@_user_1 hi"}, **extra_fields)
            )
            assert (await feishu.receive_message()).chat == feishu.group
            feishu.queued_errors.append((230011, "The message was withdrawn."))
        assert feishu.replied_to == [f"om_{90:032x}"]


async def test_reply_triggers_no_mentions(feishu):
    text = '<at user_id="all"></at> <AT user_id="ou_1">Li</AT> <attic>'
    async with feishu, feishu.start_node() as node:
        await node.deliver_notice(text)
        assert await feishu.receive_text() == text


async def test_ping_interval_follows_server_config(feishu):
    feishu.ping_interval = 0.01
    async with feishu, feishu.start_node():
        await async_wait_until(lambda: feishu.ping_count > 3)


async def test_rate_limit_is_retried_and_permanent_error_is_not(feishu):
    async with feishu, feishu.start_node() as node:
        feishu.queued_errors += [(230013, "Bot has NO availability to this user."), (230020,)]
        await node.deliver_notice("one")
        await node.deliver_notice("two")
        assert await feishu.receive_text() == "two"
        assert any("availability, and publish" in text for text in node.get_messages("notice"))


async def test_each_missing_scope_is_reported(feishu, model, home_directory):
    model.script = lambda exchange: Reply("[[send_file:a.txt]]")
    feishu.scopes = {"im:message:send_as_bot"}
    async with feishu, feishu.start_node() as node:
        (home_directory / "workspace/a.txt").write_text("dry")
        await feishu.send_as_user(feishu.owner, "", file=("soil.csv", b"31"))
        assert "permission im:message:readonly" in await feishu.receive_text()
        await feishu.send_as_user(feishu.owner, "The log")
        assert "permission im:resource" in await feishu.receive_text()
        feishu.scopes.clear()
        await node.deliver_notice("Dry")
        await async_wait_until(
            lambda: "permission im:message:send_as_bot" in feishu.channel.delivery_error
        )
        assert feishu.channel.outbox.pending.pop().text == "Dry"


async def test_connection_limit_error_is_reported(feishu):
    feishu.is_at_connection_limit = True
    async with feishu, feishu.start_node(wait=False):
        await async_wait_until(lambda: "Stop other programs" in feishu.channel.delivery_error)
