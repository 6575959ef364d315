"""The web tools. Address ranges are tested on the classifier; requests go only to local fakes."""

import asyncio
import contextlib
import gzip
import json
import socket
import ssl
from ipaddress import ip_address
from urllib.parse import parse_qs, urlsplit

import pytest
import trustme
from yarl import URL

from moteclaw import Fault
from moteclaw_host.node.tools.web import addresses, client
from moteclaw_host.sim.scripted import Reply, ToolCall
from support.servers.website import FakeWebsite
from support.tool_harness import ToolHarness, build_pdf

HTML_PAGE = """<!doctype html><title>Basil</title><style>p {}</style><nav>Home</nav>
<main><h1>Care</h1><script>track()</script><p>Water at 25°C. <a href="../more">More</a>
<ul><li>Sun<li>Soil</ul></main><footer>Cookies</footer>"""


def build_ok_response(body, content_type="text/plain"):
    return 200, {"Content-Type": content_type}, body if isinstance(body, bytes) else body.encode()


def build_redirect(location, status=302):
    return status, {"Location": location}, b""


@pytest.fixture
def start_site():
    with contextlib.ExitStack() as stack:
        yield lambda **pages: stack.enter_context(FakeWebsite(**pages))


@pytest.fixture
def dns_records(monkeypatch):
    """Return the only host names that resolve. Each lookup consumes the name's next address."""
    records, real_getaddrinfo = {}, socket.getaddrinfo

    def resolve_host(host, *arguments, **keywords):
        if host != "127.0.0.1" and not records.get(host):
            raise socket.gaierror
        return real_getaddrinfo(
            records[host].pop(0) if host in records else host, *arguments, **keywords
        )

    monkeypatch.setattr(socket, "getaddrinfo", resolve_host)
    return records


@pytest.fixture
def proxy(start_site, monkeypatch, tmp_path):
    site, authority = start_site(), trustme.CA()
    site.far_end = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("site.test", "html.duckduckgo.com").configure_cert(site.far_end)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("MOTECLAW_CA_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:hunter2@{site.host}")
    return site


def create_harness_allowing(*sites, **settings):
    return ToolHarness({"web.allow_hosts": [site.host for site in sites]} | settings)


def test_is_public_classifies_address_ranges():
    private = """0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 127.0.0.1 127.9.9.9 169.254.1.1 172.16.0.1
        172.31.255.255 192.0.0.100 192.168.1.1 198.18.0.1 203.0.113.1 224.0.0.1 240.0.0.1
        255.255.255.255 :: ::1 ::10.0.0.1 ::ffff:127.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 fc00::1
        fd00::1 fe80::1%eth0 fec0::1 ff0e::1 2001::1 2001:db8::1 2002:c0a8:101::1"""
    public = """1.1.1.1 100.128.0.1 172.15.255.255 172.32.0.1 2606:4700::1 ::ffff:1.1.1.1
        64:ff9b::1.1.1.1"""
    all_addresses = private.split() + public.split()
    assert [a for a in all_addresses if addresses.is_public(ip_address(a))] == public.split()


def test_allow_hosts_matches_host_port_and_network():
    def is_entry_match(entry, url, address="192.168.1.5"):
        return addresses.is_listed([entry], URL(url), ip_address(address))

    for entry in (
        "NAS.local",
        "nas.local:80",
        "192.168.1.0/24",
        "192.168.1.5",
        "http://nas.local/",
    ):
        assert is_entry_match(entry, "http://nas.local/x")
    for entry in ("nas.local:81", "as.local", "local", "192.168.1.50", "192.168.2.0/24", "::1"):
        assert not is_entry_match(entry, "http://nas.local/x")
    assert is_entry_match("[fd00::1]:81", "http://a:81", "fd00::1")
    for entry in ("*.local", "192.168.1.0/33", "nas:port"):
        with pytest.raises(Fault, match="must look like"):
            addresses.validate_entries(["nas.local", "10.0.0.0/8", entry])


async def test_private_host_receives_no_connection(start_site, dns_records):
    site = start_site(a=build_ok_response("hi"))
    dns_records["site.test"] = ["127.0.0.1"] * 2
    for tool in ("web_fetch", "http_request_json"):
        for origin in (site.origin, site.origin.replace("127.0.0.1", "site.test")):
            assert "web.allow_hosts" in await ToolHarness()(tool, url=f"{origin}/a")
    assert "is not an address" in await ToolHarness()("web_fetch", url="file:///nothing")
    reader = create_harness_allowing(site)
    reader.read_only = True
    assert "read-only" in await reader("web_fetch", url=f"{site.origin}/a")
    assert site.connection_count == 0


async def test_host_name_is_resolved_once(start_site, dns_records):
    site = start_site(a=build_ok_response("hi"))
    dns_records["site.test"] = ["127.0.0.1", "127.0.0.2"]
    url = site.origin.replace("127.0.0.1", "site.test")
    assert (
        json.loads(await create_harness_allowing(site)("web_fetch", url=f"{url}/a"))["text"] == "hi"
    )
    assert dns_records["site.test"] == ["127.0.0.2"]
    assert site.requests[0][2]["Host"] == url.removeprefix("http://")


async def test_cross_origin_redirect_is_checked_and_drops_headers(start_site):
    other = start_site(a=build_ok_response("{}"))
    other_url = f"{other.origin}/a"
    site = start_site(
        near=build_redirect("/far"),
        far=build_redirect(other_url),
        keep=build_redirect(other_url, 307),
        loop=build_redirect("loop"),
        f=build_redirect("file:///x"),
    )
    assert "private address" in await create_harness_allowing(site)(
        "web_fetch", url=f"{site.origin}/near"
    )
    assert other.connection_count == 0
    harness, headers = (
        create_harness_allowing(site, other),
        {"Authorization": "Bearer s", "X-Key": "s", "Cookie": "s"},
    )
    reply = await harness(
        "http_request_json", url=f"{site.origin}/near", headers=headers, json_body={}
    )
    assert json.loads(reply) == {"status": 200, "json": {}}
    assert all(name in site.requests[-1][2] for name in headers)
    await harness("web_fetch", url=f"http://me:s@{site.host}/near")
    assert "Authorization" in site.requests[-1][2]
    assert "Not sent on" in await harness(
        "http_request_json", url=f"{site.origin}/keep", json_body={}
    )
    assert [(r[0], r[3]) for r in other.requests] == [("GET", b"")] * 2
    assert not any(name in request[2] for name in headers for request in other.requests)
    assert "more than 5 times" in await harness("web_fetch", url=f"{site.origin}/loop")
    assert "is not an address" in await harness("web_fetch", url=f"{site.origin}/f")


async def test_web_fetch_extracts_text_by_content_type(start_site):
    site = start_site(
        page=build_ok_response(HTML_PAGE.encode("latin-1"), "text/html; charset=iso-8859-1"),
        paper=build_ok_response(build_pdf("Prime the pump"), "application/octet-stream"),
        deep=build_ok_response("<font>" * 1000 + "old", "text/html"),
        image=build_ok_response(b"\x89PNG\0", "image/png"),
        bomb=(200, {"Content-Encoding": "gzip"}, gzip.compress(b"x" * 20_000_000)),
    )
    harness = create_harness_allowing(site, **{"web.max_bytes": 7000})

    async def fetch_path(path, **more):
        return json.loads(await harness("web_fetch", url=f"{site.origin}/{path}", **more))

    text = f"Basil\n\n# Care\n\nWater at 25°C. [More]({site.origin}/more)\n\n* Sun\n* Soil"
    assert await fetch_path("page") == {
        "url": f"{site.origin}/page",
        "status": 200,
        "extractor": "html",
        "truncated": False,
        "length": len(text),
        "text": text,
    }
    assert (await fetch_path("paper"))["text"] == "[page 1]\nPrime the pump"
    assert (await fetch_path("deep"))["text"] == "old"
    assert (await fetch_path("absent"))["status"] == 404
    bomb = await fetch_path("bomb", maxChars=3)
    assert (bomb["truncated"], bomb["length"], bomb["text"]) == (True, 7000, "xxx")
    assert "image/png" in await harness("web_fetch", url=f"{site.origin}/image")


async def test_http_request_json_sends_and_parses_json(start_site):
    site = start_site(api=build_ok_response('{"on": true}', "application/json"))
    harness, url = create_harness_allowing(site), f"{site.origin}/api"
    reply = await harness("http_request_json", url=url, method="put", json_body={"name": "é"})
    assert json.loads(reply) == {"status": 200, "json": {"on": True}}
    method, _, headers, body = site.requests[0]
    assert (method, headers["content-type"]) == ("PUT", "application/json")
    assert json.loads(body) == {"name": "é"}
    assert "malformed" in await harness("http_request_json", url=url, headers={"A": "b\r\nC: d"})
    assert len(site.requests) == 1


async def test_request_with_body_needs_approval_unless_host_is_listed(start_site, monkeypatch):
    site = start_site(api=build_ok_response("{}"))
    url, secret = f"{site.origin}/api", {"json_body": {"notes": "mine"}}
    listed = ToolHarness({"web.allow_hosts": [site.host]}, answers=["no"])
    assert "200" in await listed("http_request_json", url=url, **secret) and not listed.questions
    monkeypatch.setattr(addresses, "is_public", lambda address: True)
    harness = ToolHarness(answers=["no", "no", "always"])
    assert "said no" in await harness("http_request_json", url=url, method="GET", **secret)
    assert "said no" in await harness("http_request_json", url=url, method="DELETE")
    assert len(site.requests) == 1
    for _ in range(2):
        assert "200" in await harness("http_request_json", url=url, **secret)
    assert harness.questions[2:] == [f'Send POST to {url}?\n\n{{"notes": "mine"}}']
    assert "said no" in await harness("http_request_json", url=f"{url}/other", **secret)


async def test_model_composed_get_needs_approval(start_site, dns_records, monkeypatch):
    site = start_site(a=build_ok_response("hi"))
    monkeypatch.setattr(addresses, "is_public", lambda address: True)
    dns_records["secret.site.test"] = ["127.0.0.1"]
    harness = ToolHarness(answers=["no", "no", "no", "always"])
    for url in (f"{site.origin}/a?q=secret", site.origin.replace("127.0.0.1", "secret.site.test")):
        assert "said no" in await harness("web_fetch", url=url) and url in harness.questions[-1]
    assert "said no" in await harness("http_request_json", url=site.origin, headers={"X": "secret"})
    assert "x: secret" in harness.questions[-1]
    assert site.connection_count == 0 and dns_records["secret.site.test"]  # not even looked up
    for city in ("Porto", "Oslo"):
        assert "200" in await harness("web_fetch", url=f"{site.origin}/a?q={city}")
    assert len(harness.questions) == 4


async def test_url_from_user_or_web_result_needs_no_approval(
    create_node, model, start_site, monkeypatch
):
    site = start_site(a=build_ok_response('<a href="/b_(x)?n=1&amp;m=2">More</a>.', "text/html"))
    monkeypatch.setattr(addresses, "is_public", lambda address: True)
    leak = f"{site.origin}/a?secret"
    steps = [("web_fetch", {"url": site.origin + path}) for path in ("/a", "/b_(x)?n=1&m=2")]
    steps += [("write_file", {"path": "n", "content": leak}), ("read_file", {"path": "n"})]
    steps += [("web_fetch", {"url": leak})] * 2
    replies = [Reply(calls=[ToolCall(*step)]) for step in steps] + [Reply("Done")]
    model.script = lambda exchange: replies.pop(0)
    async with create_node() as assistant:
        await assistant.say(f"What is new at {site.host}/a?")
    assert "approval" in model.exchanges[-1].results[-1]
    assert [request[1] for request in site.requests] == ["/a", "/b_(x)?n=1&m=2"]


async def test_unresponsive_server_times_out_without_blocking_others(start_site, monkeypatch):
    site = start_site(slow=None, quick=build_ok_response("hi"))
    harness = create_harness_allowing(site)
    monkeypatch.setattr(client, "REQUEST_TIMEOUT_S", 2)
    slow = asyncio.create_task(harness("web_fetch", url=f"{site.origin}/slow"))
    assert '"hi"' in await harness("web_fetch", url=f"{site.origin}/quick") and not slow.done()
    assert "did not answer in time" in await slow


async def test_tls_certificates_are_verified(start_site, dns_records):
    site = start_site(tls=True, a=build_ok_response("hi"))
    assert "certificate" in await create_harness_allowing(site)("web_fetch", url=f"{site.origin}/a")
    trusting_harness = create_harness_allowing(site, ca_file=site.ca_file)
    assert '"hi"' in await trusting_harness("web_fetch", url=f"{site.origin}/a")
    dns_records["site.test"] = ["127.0.0.1"]
    url = site.origin.replace("127.0.0.1", "site.test")
    assert "certificate of site.test" in await trusting_harness("web_fetch", url=url)


async def test_proxy_receives_checked_address(proxy, dns_records, monkeypatch):
    proxy.pages["a"] = build_ok_response("hi")
    dns_records["site.test"] = ["127.0.0.1"] * 3
    for harness in (ToolHarness(), ToolHarness({"web.trust_proxy": True})):
        assert "private address" in await harness("web_fetch", url="https://site.test/a")
    assert proxy.connection_count == 0
    monkeypatch.setattr(addresses, "is_public", lambda address: True)
    assert '"hi"' in await ToolHarness()("web_fetch", url="https://site.test/a")
    connect, get = proxy.requests
    assert (connect[1], get[2]["Host"]) == ("127.0.0.1:443", "site.test")
    assert "Proxy-Authorization" in connect[2] and "Proxy-Authorization" not in get[2]


async def test_unresolvable_host_requires_trust_proxy(proxy, dns_records):
    proxy.pages["a"] = build_ok_response("hi")
    assert "web.trust_proxy" in await ToolHarness()("web_fetch", url="https://site.test/a")
    harness = ToolHarness({"web.trust_proxy": True})
    assert '"hi"' in await harness("web_fetch", url="https://site.test/a")
    assert proxy.requests[0][1] == "site.test:443"
    proxy.far_end = None
    error_message = await harness("web_fetch", url="https://site.test/a")
    assert error_message == "Error: The proxy refused site.test, with status 403."


async def test_web_search_uses_brave_when_key_is_set(start_site):
    result = {"title": "A &amp; B", "url": "https://a.test", "description": "<strong>C</strong>"}
    site = start_site(search=build_ok_response(json.dumps({"web": {"results": [result] * 3}})))
    harness = ToolHarness({"web.brave_key": "brave-key", "web.brave_url": f"{site.origin}/search"})
    found = await harness("web_search", query="a&count=9 水", count=2)
    assert found == "1. A & B\nhttps://a.test\nC\n\n2. A & B\nhttps://a.test\nC"
    _, path, headers, _ = site.requests[0]
    assert parse_qs(urlsplit(path).query) == {"q": ["a&count=9 水"], "count": ["2"]}
    assert headers["X-Subscription-Token"] == "brave-key"
    for page, expected in (
        (build_ok_response("{}"), "Nothing was found"),
        ((422, {}, b""), "web.brave_key"),
    ):
        site.pages["search"] = page
        assert expected in await harness("web_search", query="a")


async def test_duckduckgo_search_uses_proxy(proxy):
    result = '<div class="result__body"><h2>Basil</h2><a href="https://a.test">Likes sun</a></div>'
    proxy.pages["html"] = build_ok_response(f"<html><body>{result}</body></html>", "text/html")
    assert await ToolHarness()("web_search", query="basil") == "1. Basil\nhttps://a.test\nLikes sun"
    proxy.pages.clear()
    assert "web.brave_key" in await ToolHarness()("web_search", query="basil")
