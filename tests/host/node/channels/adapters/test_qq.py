"""QQ-specific adapter behaviour."""

import base64
import logging
import random

import pytest

from moteclaw_host.sim.scripted import Reply
from support.polling import async_wait_until
from support.servers.chat_service import UserMessage
from support.servers.qq_server import Server


@pytest.fixture
def qq(configure_node):
    return Server()


async def test_message_sent_while_disconnected_arrives_after_resume(qq):
    async with qq, qq.start_node():
        await async_wait_until(lambda: qq.heartbeats)
        await qq.drop_connections()
        await qq.send_as_user(qq.owner, "meanwhile")
        assert await qq.receive_text() == "Heard: meanwhile"
        await async_wait_until(lambda: qq.channel.connection.connected_at)
        for socket in qq.sockets:
            await socket.send_json({"op": 7})
        await async_wait_until(lambda: len(qq.handshakes) == 3)
        assert qq.handshakes == ["identify", "resume", "resume"]


async def test_invalid_session_triggers_new_identify(qq):
    async with qq, qq.start_node():
        qq.session = None
        await qq.drop_connections()
        await async_wait_until(lambda: qq.session and qq.channel.connection.connected_at)
        assert qq.handshakes == ["identify", "resume", "identify"]


async def test_token_rejected_by_gateway_is_renewed(qq):
    qq.close_code = 4004
    async with qq, qq.start_node():
        assert len(qq.tokens) == 2


async def test_read_timeout_triggers_reconnect(qq, monkeypatch):
    monkeypatch.setattr("moteclaw_host.node.channels.adapters.qq.READ_TIMEOUT_S", 0.1)
    qq.acknowledges_heartbeats = False
    async with qq, qq.start_node(wait=False):
        await async_wait_until(lambda: "resume" in qq.handshakes)


@pytest.mark.parametrize(("code", "expected_hint"), [(4014, "Turn on private"), (4914, "sandbox")])
async def test_close_code_error_includes_hint(qq, code, expected_hint):
    qq.close_code = code
    async with qq, qq.start_node(wait=False):
        await async_wait_until(lambda: expected_hint in qq.channel.delivery_error)


async def test_long_reply_falls_back_to_unsolicited_after_reply_limit(qq, model):
    model.script = lambda exchange: Reply("\n".join(c * 3900 for c in "abcdef"), chunk_size=4000)
    async with qq, qq.start_node({"limits.text_bytes": 64_000}):
        await qq.send_as_user(qq.owner, "go on")
        assert [(await qq.receive_text()).strip()[0] for _ in range(6)] == list("abcdef")
        assert qq.replies == {"ROBOT1.0_1!": 4, None: 2}


async def test_notice_replies_to_last_message_if_unsolicited_is_denied(qq):
    qq.allows_unsolicited = False
    async with qq, qq.start_node() as node:
        await node.deliver_notice("Too soon")
        await async_wait_until(
            lambda: any("another channel" in text for text in node.get_messages("notice"))
        )
        await qq.send_as_user(qq.owner, "hello")
        assert await qq.receive_text() == "Heard: hello"
        await node.deliver_notice("Dry")
        assert await qq.receive_text() == "Dry"


async def test_retry_after_lost_response_posts_once(qq):
    qq.drops_next_response = True
    async with qq, qq.start_node():
        await qq.send_as_user(qq.owner, "one")
        assert await qq.receive_text() == "Heard: one"
        await async_wait_until(lambda: not len(qq.channel.outbox))
        assert qq.sent.empty()


async def test_reply_escapes_mentions_and_replaces_rejected_links(qq):
    mentions = '<@123> <qqbot-at-user id="1" /> <qqbot-at-everyone /> @everyone'
    qq.allows_links = False
    async with qq, qq.start_node() as node:
        await node.deliver_notice(f"{mentions} 21.5 C, 见https://example.com/a?b=1和example.org")
        link_placeholder = "[a link, which QQ refused]"
        assert (
            await qq.receive_text()
            == f"{mentions} 21.5 C, 见{link_placeholder}和{link_placeholder}"
        )


async def test_provided_transcript_skips_transcription_service(qq):
    async with qq, qq.start_node():
        voice = UserMessage(qq.owner, "", 90, file=("", b""), is_voice=True)
        await qq.push_message(voice, asr_refer_text="给罗勒浇水")
        assert (await qq.receive_text()).endswith("transcribed] 给罗勒浇水")


async def test_image_suffix_selects_image_file_type(qq, model, home_directory):
    model.script = lambda exchange: Reply("[[send_file:a as Plot.PNG]]\n[[send_file:a as a.csv]]")
    async with qq, qq.start_node():
        (home_directory / "workspace/a").write_text("1")
        await qq.send_as_user(qq.owner, "The plot")
        assert [await qq.receive_text(), await qq.receive_text()] == ["Plot.PNG", "a.csv"]
        assert qq.file_types == [1, 4]


async def test_unlisted_group_member_id_is_logged(qq, caplog):
    caplog.set_level(logging.INFO, "moteclaw")
    async with qq, qq.start_node():
        await qq.send_as_user(qq.other, "hello", group=qq.group)
        await async_wait_until(lambda: qq.other in caplog.text)
        assert qq.sent.empty()


async def test_large_file_is_encoded_in_chunks(qq, home_directory, monkeypatch):
    sizes, encode = [], base64.b64encode
    monkeypatch.setattr(base64, "b64encode", lambda data: sizes.append(len(data)) or encode(data))
    async with qq, qq.start_node() as node:
        (home_directory / "workspace/a.bin").write_bytes(
            data := random.Random(1).randbytes(1_000_001)
        )
        await node.deliver_notice("[[send_file:a.bin]]")
        assert (await qq.receive_message()).data == data and max(sizes) < 200_000
