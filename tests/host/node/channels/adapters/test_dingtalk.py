"""DingTalk-specific adapter behaviour."""

import json

import pytest

from support.polling import async_wait_until
from support.servers.chat_service import UserMessage
from support.servers.dingtalk_server import TOPIC, Server


@pytest.fixture
def dingtalk(configure_node):
    return Server()


async def test_sends_to_group_without_prior_message(dingtalk):
    async with dingtalk, dingtalk.start_node() as node:
        await node.deliver_notice("Dry", f"dingtalk:group:{dingtalk.group}")
        sent = await dingtalk.receive_message()
        assert (sent.chat, sent.text) == (dingtalk.group, "Dry")


async def test_echoes_ping_and_reconnects_on_disconnect_frame(dingtalk, caplog):
    async with dingtalk, dingtalk.start_node():
        message_id = await dingtalk.send_frame("SYSTEM", "ping", {"opaque": "123-abc"})
        await async_wait_until(lambda: dingtalk.acks)
        assert dingtalk.acks[0]["headers"]["messageId"] == message_id
        assert json.loads(dingtalk.acks[0]["data"]) == {"opaque": "123-abc"}
        await dingtalk.send_frame("SYSTEM", "disconnect", {"reason": "connection is expired"})
        await async_wait_until(lambda: dingtalk.connection_count == 2)
    assert not [record for record in caplog.records if record.name.startswith("dingtalk_stream")]


async def test_rich_text_is_parsed_and_malformed_message_is_skipped(dingtalk):
    content = {"richText": [{"text": "bed A"}, {"text": "\n"}, {"text": "bed B"}]}
    async with dingtalk, dingtalk.start_node():
        await dingtalk.send_frame("CALLBACK", TOPIC, {})
        await dingtalk.send_callback(
            UserMessage(dingtalk.owner, "", 90), msgtype="richText", content=content
        )
        assert (
            await dingtalk.receive_text() == "Heard: bed A\nbed B"
            and dingtalk.connection_count == 1
        )


async def test_provided_transcript_skips_transcription_service(dingtalk):
    content = {"downloadCode": "unused", "recognition": "给罗勒浇水"}
    async with dingtalk, dingtalk.start_node():
        await dingtalk.send_callback(
            UserMessage(dingtalk.owner, "", 90), msgtype="audio", content=content
        )
        assert (await dingtalk.receive_text()).endswith("transcribed] 给罗勒浇水")


async def test_external_user_receives_only_replies(dingtalk):
    guest = "$:LWCP_v1:$gzXDEXQDiM8piyLH4HRRcg=="
    async with dingtalk, dingtalk.start_node({"dingtalk.allow_from": [guest]}) as node:
        await dingtalk.send_as_user(guest, "hello")
        sent = await dingtalk.receive_message()
        assert (sent.chat, sent.text) == (guest, "Heard: hello")
        await node.deliver_notice("Dry", f"dingtalk:{guest}")
        await async_wait_until(
            lambda: any("app is visible" in text for text in node.get_messages("notice"))
        )


async def test_message_throttled_with_status_200_is_retried(dingtalk):
    dingtalk.throttled_count = 1
    async with dingtalk, dingtalk.start_node() as node:
        await node.deliver_notice("Dry")
        assert await dingtalk.receive_text() == "Dry" and not dingtalk.throttled_count


async def test_missing_permission_is_reported_and_message_stays_queued(dingtalk):
    dingtalk.queued_errors.append(
        ("Forbidden.AccessDenied.AccessTokenPermissionDenied", "没有权限", 403)
    )
    async with dingtalk, dingtalk.start_node() as node:
        await node.deliver_notice("Dry")
        await async_wait_until(lambda: "qyapi_robot_sendmsg" in dingtalk.channel.delivery_error)
        assert dingtalk.channel.outbox.pending.pop().text == "Dry"
