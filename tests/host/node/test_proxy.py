"""HTTPS_PROXY, using a local proxy that connects only to the scripted model."""

import select
import socket

import pytest
from yarl import URL

from moteclaw import Agent, Fault
from moteclaw_host.node.base.profile import Profile
from moteclaw_host.node.tools.web import client
from moteclaw_host.sim.servers.loopback import LoopbackHandler, LoopbackServer


@pytest.fixture
def proxy(model):
    target = model.origin.removeprefix("https://")

    class Tunnel(LoopbackHandler):
        def do_CONNECT(self):
            self.owner.connect_requests.append((self.path, self.headers.get("Proxy-Authorization")))
            self.close_connection = True
            if self.path != target or self.owner.error_status:
                return self.send_response_head(
                    self.owner.error_status or 403, {"content-length": "0"}
                )
            with socket.create_connection(("127.0.0.1", int(target.split(":")[1]))) as upstream:
                self.send_response_head(200, {})
                peers = {upstream: self.request, self.request: upstream}
                while data := (ready := select.select(peers, [], [])[0][0]).recv(65536):
                    peers[ready].sendall(data)

    with LoopbackServer(Tunnel, tls=False) as server:
        server.connect_requests, server.error_status, server.target = [], 0, target
        yield server


async def test_model_requests_use_https_proxy_with_credentials(create_node, proxy, home_directory):
    (home_directory / ".env").write_text(
        f"HTTPS_PROXY={proxy.origin.replace('//', '//ana:p%40ss@')}\n"
    )
    async with create_node() as assistant:
        assert await assistant.say("hi") == "Heard: hi"
    assert proxy.connect_requests == [(proxy.target, "Basic YW5hOnBAc3M=")]


async def test_proxy_keeps_tls_verification_and_explains_errors(configure_node, proxy, monkeypatch):
    monkeypatch.setenv("https_proxy", proxy.origin.removeprefix("http://"))
    configure_node({"ca_file": None})
    with pytest.raises(Fault, match="not trusted"):
        await Agent().ask("hi")
    proxy.error_status = 407
    with pytest.raises(Fault, match=r"HTTPS_PROXY.*407.*password"):
        await Agent().ask("hi")
    monkeypatch.setenv("https_proxy", "socks5://ana:secret@127.0.0.1")
    with pytest.raises(Fault, match="must look like") as raised:
        await Agent().ask("hi")
    assert "secret" not in str(raised.value)


async def test_no_proxy_bypasses_the_proxy(configure_node, proxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", proxy.origin)
    monkeypatch.setenv("NO_PROXY", "example.test, 127.0.0.1")
    assert await Agent().ask("hi") == "Heard: hi" and proxy.connection_count == 0


@pytest.mark.parametrize("exempt", ["example.test", "example.test:443", ".test"])
def test_web_tools_parse_no_proxy_like_the_model_client(configure_node, monkeypatch, exempt):
    monkeypatch.setenv("https_proxy", "127.0.0.1:1")
    monkeypatch.setenv("no_proxy", exempt)
    assert client.get_proxy_url(Profile(), URL("https://example.test/")) is None
    assert client.get_proxy_url(Profile(), URL("https://example.invalid/")) == "http://127.0.0.1:1"
