"""Behaviour shared by Feishu, DingTalk and QQ, and isolation of their SDKs' side effects."""

import asyncio
import importlib
import logging
import subprocess
import sys
from collections import defaultdict
from urllib.parse import urlsplit

import pytest

from moteclaw.settings.node_cpython import CHAT_SERVICES
from moteclaw_host.node.channels.adapter import OutgoingMessage
from moteclaw_host.node.channels.chat_channel import ChatChannel
from moteclaw_host.sim.scripted import Reply
from support.polling import async_wait_until
from support.servers.whisper_server import FakeWhisperServer

SERVICE_NAMES = ("feishu", "dingtalk", "qq")


def create_server(name):
    return importlib.import_module(f"support.servers.{name}_server").Server()


@pytest.fixture(params=SERVICE_NAMES)
def service(request, configure_node):
    return create_server(request.param)


async def test_token_is_reused_until_revoked(service, model, home_directory):
    model.script = lambda exchange: Reply("[[send_file:a.txt as 第1周.txt]]")
    async with service, service.start_node() as node:
        (home_directory / "workspace/a.txt").write_text("dry")
        for text in ("one", "two"):
            await node.deliver_notice(text)
            assert await service.receive_text() == text
        assert len(service.tokens) == 1
        service.revoke_tokens()
        await service.send_as_user(service.owner, "The log", group=service.group)
        sent = await service.receive_message()
        assert (sent.chat, sent.text, sent.data) == (service.group, "第1周.txt", b"dry")
        assert len(service.tokens) == 2 and not service.channel.connection.failure_count


async def test_tls_rejects_certificate_unless_in_ca_file(service, tmp_path):
    async with service:
        await service.enable_tls(ca_file := str(tmp_path / "root.pem"))
        async with service.start_node(wait=False):
            await async_wait_until(lambda: service.channel.delivery_error)
            assert "ca_file" in service.channel.delivery_error
            assert not (service.tokens or service.tickets)
        async with service.start_node({"ca_file": ca_file}):
            await service.send_as_user(service.owner, "/time")
            assert "UTC" in await service.receive_text()


async def test_websocket_certificate_is_verified(service, tmp_path):
    async with service:
        http_origin = service.origin
        await service.enable_tls(str(tmp_path / "root.pem"))
        async with service.start_node({f"{service.name}.url": http_origin}, wait=False):
            await async_wait_until(lambda: service.channel.delivery_error)
            assert "ca_file" in service.channel.delivery_error and not service.connection_count


async def test_logs_contain_no_token_or_ticket(service, caplog, capfd, monkeypatch):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "botpy")  # botpy does this when it sees --debug
    caplog.set_level(logging.WARNING, "aiohttp.access")  # the fake server's log
    async with service, service.start_node():
        await service.send_as_user(service.owner, "hello")
        await service.receive_text()
        monkeypatch.setattr(service, "redeem_ticket", lambda ticket: False)
        service.close_code = 4014
        await service.drop_connections()
        await async_wait_until(lambda: service.channel.connection.failure_count > 1)
        output = caplog.text + service.channel.delivery_error + "".join(capfd.readouterr())
    assert not [
        secret for secret in (service.secret, *service.tokens, *service.tickets) if secret in output
    ]


async def test_two_profiles_are_isolated_and_leak_no_tasks(
    service, create_node, configure_node, model
):
    second, before = create_server(service.name), asyncio.all_tasks()
    second.secret = "another-secret-for-another-bot"
    configure_node(model.get_settings(), "second")
    async with service, second, service.start_node():
        settings = second.get_settings() | {f"{second.name}.allow_from": [second.owner]}
        async with create_node(settings, "second") as other:
            other.open_channels(listen=True)
            await async_wait_until(
                lambda: other.resolve_chat(second.name)[0].connection.connected_at
            )
            for server, text in ((service, "first"), (second, "second")):
                await server.send_as_user(server.owner, text)
                assert await server.receive_text() == f"Heard: {text}"
    remaining_tasks = [repr(task) for task in asyncio.all_tasks() - before]
    # `_close_when_idle` is the model client's task.
    assert not [task for task in remaining_tasks if "_close_when_idle" not in task]


async def test_audio_file_is_transcribed(service):
    async with service, FakeWhisperServer() as whisper, service.start_node(whisper.get_settings()):
        await service.send_as_user(service.owner, "", file=("memo.mp3", b"Water the basil"))
        assert (await service.receive_text()).endswith("transcribed] Water the basil")


async def test_wrong_url_error_names_setting(service):
    async with service:
        wrong_settings = {f"{service.name}.url": f"{service.origin}/console/"}
        async with service.start_node(wrong_settings, wait=False):
            await async_wait_until(lambda: service.channel.delivery_error)
            assert f"check {service.name}.url" in service.channel.delivery_error


def test_sdk_imports_have_no_side_effects(tmp_path):
    program = f"""
import importlib, logging, sys
for name in {SERVICE_NAMES}:
    importlib.import_module("moteclaw_host.node.channels.adapters." + name)
assert not logging.root.handlers and not logging.getLogger("Lark").handlers
assert len(sys.modules) < 1500 and "lark_oapi.api" not in sys.modules
import lark_oapi
assert lark_oapi.Client.builder and lark_oapi.EventDispatcherHandler.builder
"""
    result = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")
    assert not list(tmp_path.glob("*.log"))


@pytest.mark.parametrize(
    ("name", "url", "hosts"),
    [
        ("feishu", "https://open.larksuite.com/", ["open.larksuite.com"] * 3),
        ("dingtalk", "", ["api.dingtalk.com", "oapi.dingtalk.com", "api.dingtalk.com"]),
        ("qq", "", ["bots.qq.com", "api.sgroup.qq.com", "api.sgroup.qq.com"]),
        ("qq", "https://api.bot.qq.com", ["api.bot.qq.com"] * 3),
    ],
)
async def test_requests_use_vendor_hosts(create_node, name, url, hosts):
    requested_hosts = []

    async def record_request(url, **options):
        requested_hosts.append(urlsplit(url).hostname)
        return (
            defaultdict(lambda: 7200, data={"file_key": "key"}) if len(requested_hosts) < 3 else {}
        )

    service = create_server(name)
    service.origin = url or CHAT_SERVICES[name][1]
    async with create_node(service.get_settings()) as assistant:
        adapter = await ChatChannel(assistant, name).connection.get_adapter()
        adapter.send_request, adapter.session = record_request, None  # prevents real requests
        await adapter.send_file(OutgoingMessage(service.owner, "a.txt", "key"), b"dry")
    assert requested_hosts == hosts
