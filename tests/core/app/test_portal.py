"""The fallback portal on a virtual board, also in headless Chromium."""

import asyncio
import json
import random
import socket
from urllib.parse import urlencode, urlsplit

import dns.message
import h11
import pytest
from playwright.sync_api import expect

from moteclaw.net import portal_page
from moteclaw.settings import loader
from moteclaw_host.sim.hardware.access_point import ADDRESS, Credentials
from support import capacity_board
from support.release_server import PUMP_PIN, RULES

CREDENTIALS = Credentials("moteclaw-test", "abcd2345efgh")
PORTAL_FILES = {"portal.json": json.dumps({"version": 1} | CREDENTIALS._asdict()).encode()}
WIFI = {"wifi": {"ssid": "shed", "password": "old-password", "others": {"spare": "spare-password"}}}
MARKUP_SSID = '<img src=x id=hit>"&amp;</label>'
NON_ASCII_SSID = "Café 温室 🌱"
NEW_PASSWORD = "p&ss +%41 wörd"


@pytest.fixture
def start_portal(make_mote):
    """Return a board whose router has a new password, once its portal is open."""

    def start_portal(name="esp32", set_up=lambda mote: mote.load_rules(RULES), **options):
        mote = make_mote(name, WIFI, files=PORTAL_FILES, **options)
        set_up(mote)
        mote.advance(1)
        mote.drop_wifi()
        mote.board.radio.networks = {
            "shed": NEW_PASSWORD,
            MARKUP_SSID: "",
            NON_ASCII_SSID: NEW_PASSWORD,
            "W" * 32: "",
            "": "hidden",
            "Latin-1 \udce9": "",
        }
        assert 120 < mote.advance_until(lambda: mote.board.radio.access_point.is_up) < 240
        mote.advance(0.2)
        return mote

    return start_portal


def exchange_bytes(mote, request):
    """Send `request` to the portal, and return all that it answers."""
    with socket.create_connection(mote.board.radio.access_point.get_loopback_address(80)) as client:
        client.sendall(request)
        client.setblocking(False)
        response = b""
        for _ in range(100):
            mote.advance(0.1)
            try:
                while data := client.recv(4096):
                    response += data
            except BlockingIOError:
                continue
            except ConnectionResetError:
                pass
            return response
    raise TimeoutError("The portal did not close the connection.")


def send_request(mote, target="/", headers=(), body=b""):
    """Return the status, the headers and the body, as h11 parses them."""
    connection = h11.Connection(h11.CLIENT)
    headers = {"host": ADDRESS, "content-length": str(len(body))} | dict(headers)
    head = h11.Request(method="POST" if body else "GET", target=target, headers=[*headers.items()])
    request = connection.send(head) + connection.send(h11.Data(body))
    connection.receive_data(exchange_bytes(mote, request))
    connection.receive_data(b"")
    response, data = connection.next_event(), connection.next_event()
    headers = {name.decode(): value.decode() for name, value in response.headers}
    return response.status_code, headers, bytes(data.data).decode()


def read_settings(mote):
    return loader.validate_settings(json.loads(mote.board.flash.read("config.json")), "the board")


def submit_form(mote, headers=(), **fields):
    return send_request(mote, "/", headers, urlencode(fields).encode())


def test_phone_chooses_a_network_in_chromium(start_portal, page):
    mote = start_portal()
    old_settings = read_settings(mote)

    def forward_request(route, request):
        """The board runs in virtual time, so each request is passed to it from this thread."""
        address = urlsplit(request.url)
        headers = request.all_headers() | {"host": address.netloc}
        status, headers, body = send_request(
            mote, address.path, headers, request.post_data_buffer or b""
        )
        if status == 302:  # Playwright does not route a redirect's request
            status, headers, body = send_request(mote, urlsplit(headers["location"]).path)
        route.fulfill(status=status, headers=headers, body=body)

    def choose_network(ssid, password):
        page.get_by_label(ssid).check()
        page.get_by_label("Password").fill(password)
        page.get_by_role("button", name="Join").click()

    page.route("**/*", forward_request)
    page.goto(f"http://{ADDRESS}/")
    expect(page.locator("bdi")).to_have_text(["shed", MARKUP_SSID, NON_ASCII_SSID, "W" * 32])
    assert page.locator("img, #hit").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert not [it for it in ("old-password", "spare", mote.model.key) if it in page.content()]

    choose_network(NON_ASCII_SSID, "short")
    expect(page.get_by_role("alert")).to_contain_text("8 to 63 characters")
    choose_network(NON_ASCII_SSID, "wrong-password")
    expect(page.get_by_role("status")).to_contain_text("Joining")
    mote.advance(60)
    page.goto(f"http://{ADDRESS}/")
    expect(page.get_by_role("alert")).to_contain_text("Could not join")
    assert read_settings(mote) == old_settings

    choose_network(NON_ASCII_SSID, NEW_PASSWORD)
    expect(page.get_by_role("status")).to_contain_text("Joining")
    page.close()
    mote.advance(60)
    changes = {"wifi.ssid": NON_ASCII_SSID, "wifi.password": NEW_PASSWORD}
    assert read_settings(mote) == old_settings | changes
    assert mote.request("status")["wifi"].startswith(NON_ASCII_SSID)
    assert (mote.board.radio.access_point.is_up, mote.board.boot_count) == (False, 1)


@pytest.mark.parametrize("name", ["esp32", "pico-w"])
@pytest.mark.exhaustive(step=2)
def test_portal_is_protected_and_open_for_ten_minutes_while_rules_run(start_portal, name):
    mote = start_portal(name)
    access_point = mote.board.radio.access_point
    assert access_point.credentials == CREDENTIALS
    if name == "pico-w":  # an ESP32 takes no option before it is up
        assert set(access_point.broadcast_history) == {CREDENTIALS}
    mote.say("/set pump on")
    assert mote.advance_until(lambda: not mote.pin(PUMP_PIN).level) == pytest.approx(30, abs=0.2)
    mote.advance(560)
    assert send_request(mote)[0] == 200
    mote.advance(15)
    broadcast_count = len(access_point.broadcast_history)
    mote.advance(hours=1)
    assert (access_point.is_up, len(access_point.broadcast_history)) == (False, broadcast_count)


def test_portal_closes_when_a_known_network_returns(start_portal):
    mote = start_portal()
    mote.board.radio.networks["spare"] = "spare-password"
    assert mote.advance_until(lambda: not mote.board.radio.access_point.is_up) < 340
    assert mote.request("status")["wifi"].startswith("spare")


def test_board_without_credentials_opens_no_access_point(mote):
    mote.drop_wifi()
    mote.advance(400)
    assert mote.board.radio.access_point.broadcast_history == []


def test_every_name_leads_to_the_page_and_bad_requests_change_nothing(start_portal):
    mote = start_portal()
    config = mote.board.flash.read("config.json")
    with socket.socket(type=socket.SOCK_DGRAM) as client:
        client.connect(mote.board.radio.access_point.get_loopback_address(53))
        for record_type, expected in (("A", [ADDRESS]), ("AAAA", [])):
            query = dns.message.make_query("captive.apple.com", record_type, use_edns=True)
            client.send(b"\0" * 5)
            client.send(query.to_wire())
            mote.advance(0.3)
            reply = dns.message.from_wire(client.recv(512))
            assert query.is_response(reply)
            assert [record.address for rrset in reply.answer for record in rrset] == expected
    status, headers, body = send_request(mote, "/generate_204", {"host": "example.test"})
    assert (status, headers["location"], bool(body)) == (302, f"http://{ADDRESS}/", True)
    submit_form(mote, {"origin": "http://example.test"}, network=1, password="")
    submit_form(mote, network=9, password="")
    for request in (
        b"GET / HTTP/1.1\r\nHost: \xff\r\n\r\n",
        b"GET /" + b"a" * 9000,
        b"POST / HTTP/1.1\r\nContent-Length: 99999\r\n\r\n",
        b"POST / HTTP/1.1\r\nContent-Length: -1\r\n\r\n",
    ):
        assert exchange_bytes(mote, request) == b""
    mote.advance(60)
    assert mote.board.flash.read("config.json") == config
    assert "Choose WiFi" in send_request(mote)[2]
    assert not [line for line in mote.output if "Traceback" in line]


@pytest.mark.slow(20)
@pytest.mark.exhaustive
def test_full_esp32_serves_the_portal_and_saves_only_wifi(start_portal, bot):
    mote = start_portal(set_up=capacity_board.set_up_board, telegram=True)
    old_settings = read_settings(mote)
    assert NON_ASCII_SSID in send_request(mote)[2]
    submit_form(mote, ssid="shed", password=NEW_PASSWORD, model="other")
    mote.advance_until(lambda: any("It is saved" in sent["text"] for sent in bot.sent), 200)
    assert read_settings(mote) == old_settings | {"wifi.password": NEW_PASSWORD}


def test_parsers_agree_with_the_standard_library_however_the_bytes_are_split():
    class ChunkedConnection:
        async def receive(self, size):
            chunk = bytes(remaining[: rng.randint(1, size)])
            del remaining[: len(chunk)]
            return chunk

    rng = random.Random(1)
    for _ in range(200):
        ssid, password = ("".join(rng.choices("a&=%+ é🌱\n", k=8)) for _ in range(2))
        body = urlencode({"ssid": ssid, "password": password}).encode()
        head = f"POST / HTTP/1.1\r\nCookie: {'x' * rng.randrange(900)}\r\nHOST: {ADDRESS}\r\n"
        remaining = bytearray(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        headers, parsed_body = asyncio.run(portal_page.read_request(ChunkedConnection()))
        assert headers["host"] == ADDRESS
        assert portal_page.parse_form(parsed_body, []) == (ssid, password)
        portal_page.build_dns_reply(rng.randbytes(rng.randrange(30)), ADDRESS)  # never raises
