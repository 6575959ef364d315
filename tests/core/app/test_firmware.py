"""The firmware on the virtual board, against a model over TLS."""

import datetime
import os
import re
import ssl
import subprocess
import time
from pathlib import Path

import certifi
import pytest
import trustme

from moteclaw import Fault
from moteclaw_host.bundle import root_certificates
from moteclaw_host.common import conda
from moteclaw_host.sim.scripted import Error, Raw, Reply, ToolCall
from support import workload
from support.heap_drift import TURN_COUNT, HeapDriftMonitor
from support.polling import wait_until

PROVIDERS = ["custom", "openai", "anthropic"]
SET_PIN = ToolCall("gpio_digital_write", {"pin": 4, "level": "HIGH"})


def call_tool(link, tool, **arguments):
    return link.request("call", tool=tool, arguments=arguments)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_prompt_sets_pin_high(boot_board, model, provider):
    board, link = boot_board(settings=model.get_settings(provider))
    model.play(Reply(calls=[SET_PIN], reasoning="signed"), "It is 25°C 🌱", "Yes")
    assert link.say("Set GPIO 4 to HIGH at 25°C 🌱") == "It is 25°C 🌱"
    assert board.gpio.get_output_levels() == {"4": 1}
    link.say("Sure?")
    assert model.exchanges[-1].get_texts("user")[0] == "Set GPIO 4 to HIGH at 25°C 🌱"
    assert model.exchanges[-1].get_texts("assistant")[-1] == "It is 25°C 🌱"
    status = link.request("status")
    assert (status["model_calls"], status["tokens_in"], status["tokens_out"]) == (3, 300, 30)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_five_tool_calls_share_connection_and_first_request_is_small(provider):
    with workload.start_testbed(provider) as (model, board, link):
        workload.run_turn(link, 0, 5)
        assert (len(model.exchanges), model.connection_count, board.radio.handshake_count) == (
            6,
            1,
            1,
        )
        assert len(model.exchanges[0].tools) == 5
        assert model.exchanges[0].size <= 3000


@pytest.mark.parametrize(
    "provider, dialect",
    [(provider, "deepseek") for provider in PROVIDERS]
    + [("gemini", "gemini"), ("openrouter",) * 2],
)
def test_reasoning_larger_than_free_heap_is_sent_back_intact(boot_board, model, provider, dialect):
    board, link = boot_board(settings=model.get_settings(provider))
    reasoning = "".join(f'{number} "é\\\n' for number in range(5000))
    model.play(Reply(calls=[SET_PIN], reasoning=reasoning, dialect=dialect, chunk_size=900), "Done")
    assert link.say("go") == "Done"
    assert model.exchanges[1].turn[1].reasoning == reasoning
    assert board.flash.read("scratch.tmp") is None


@pytest.mark.parametrize("provider", PROVIDERS)
def test_board_survives_replies_of_any_size(boot_board, model, provider):
    board, link = boot_board(settings=model.get_settings(provider))
    text = "0123456789" * 10_000
    model.play(Reply(text, chunk_size=len(text)), Reply(text * 5, chunk_size=len(text) * 5))
    assert link.say("one 100 KB event") == text
    cut = link.say("one 500 KB event")
    assert cut.endswith(" [cut: too long]") and text.startswith(cut[:50_000])
    model.play(
        Reply(calls=[SET_PIN], reasoning=text * 2, chunk_size=5000), Reply(calls=[SET_PIN] * 200)
    )
    for cause in ("reasoning is too large", "reply is too large"):
        with pytest.raises(Fault, match=cause):
            link.say("go")
    model.play("Still here")
    assert link.say("well?") == "Still here"
    assert board.gpio.get_output_levels() == {} and board.boot_count == 1


def test_full_flash_truncates_oversized_event(boot_board, model):
    _, link = boot_board("pico-w", model.get_settings(), files={"filler": bytes(390_000)})
    model.play(Reply("x" * 120_000, chunk_size=120_000), "Fine")
    assert link.say("go").endswith("x [cut: too long]")
    assert link.say("go") == "Fine"


@pytest.mark.slow(50)
@pytest.mark.timeout(500)
@pytest.mark.parametrize("provider", PROVIDERS if os.environ.get("LONG_RUNS") else ["custom"])
@pytest.mark.exhaustive
def test_turns_run_in_104_kb_without_heap_drift(provider):
    with workload.start_testbed(provider, heap_kb=104) as (model, board, link):
        drift = HeapDriftMonitor(board, link)
        for start in range(0, TURN_COUNT, 60):  # the workload repeats every 60 turns
            workload.run_soak(model, link, range(start, start + 60))
            drift.record_sample()
        assert drift.get_leaked_bytes() <= 128
        assert model.rejections == []


@pytest.mark.slow(75)
@pytest.mark.timeout(500)
@pytest.mark.exhaustive
def test_repeated_failing_requests_do_not_leak(boot_board, model):
    failures = [Error(500, headers={"retry-after-ms": "0"}), Error(400), Raw(b"HTTP/1.1 200 O")]
    count = iter(range(10**6))

    def build_reply(exchange):
        number = next(count)
        if number % 7 == 0:
            return failures[number // 7 % 2 if number % 700 else 2]
        return Reply("r" * (number * 37 % 1500 + 1), chunk_size=700)

    model.script = build_reply
    big = b"def setup(board): board.dispatcher.commands['big'] = '', lambda _: len(bytes(17408))"
    settings = model.get_settings() | {"limits": {"calls_per_hour": 10**6}}
    _, link = boot_board(settings=settings, files={"user/big.py": big})
    while len(model.exchanges) < 3600:
        try:
            link.say("p" * (len(model.exchanges) * 13 % 900 + 1))
        except Fault as fault:
            assert "(400)" in str(fault)
    assert len(model.sockets) <= 1
    assert link.say("/big") == str(17 * 1024)


def test_dead_idle_connection_is_reopened_without_error(boot_board, model):
    _, link = boot_board(settings=model.get_settings())
    model.play("one", "two")
    link.say("a")
    model.drop_connections()
    kinds = []
    assert link.say("b", lambda kind, text: kinds.append(kind)) == "two"
    assert set(kinds) == {"text"} and model.connection_count == 2


def test_untrusted_certificate_prevents_request(boot_board, model):
    _, link = boot_board(settings=model.get_settings() | {"ca_file": ""})
    for _ in range(3):  # a leaked TLS socket would turn this into ENOMEM
        with pytest.raises(Fault, match=r"not trusted.*ca_file"):
            link.say("go")
    assert model.exchanges == []


@pytest.mark.parametrize(
    "name, options, expected_message",
    [
        ("other.test", {}, "for another name"),
        ("127.0.0.1", {"not_after": datetime.datetime(2020, 1, 1)}, "not valid at this date"),
    ],
)
def test_invalid_certificate_from_trusted_root_is_rejected(
    boot_board, model, tmp_path, name, options, expected_message
):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert(name, **options).configure_cert(model.context)
    _, link = boot_board(settings=model.get_settings() | {"ca_file": str(tmp_path / "ca.pem")})
    with pytest.raises(Fault, match=expected_message):
        link.say("go")
    assert model.exchanges == []


@pytest.mark.parametrize("encode_roots", [bytes, root_certificates.compress_roots])
def test_shipped_root_is_discovered_once_and_cached(boot_board, model, encode_roots):
    authority = trustme.CA()
    model.context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.create_child_ca().issue_cert("127.0.0.1").configure_cert(model.context)
    shipped = root_certificates.pack_roots(
        Path(certifi.where()).read_bytes() + authority.cert_pem.bytes()
    )
    files = {"lib/moteclaw/roots.bin": encode_roots(shipped)}
    board, link = boot_board(settings=model.get_settings() | {"ca_file": ""}, files=files)
    model.play("one", "two")
    assert (link.say("a"), board.radio.handshake_count) == ("one", 2)
    model.drop_connections()
    assert (link.say("b"), board.radio.handshake_count) == ("two", 3)


def test_root_with_only_matching_subject_is_rejected(boot_board, model):
    names = {"organization_name": "Same", "organization_unit_name": "Same"}
    trusted_authority, same_name_authority = trustme.CA(**names), trustme.CA(**names)
    same_name_authority.issue_cert("127.0.0.1").configure_cert(model.context)
    shipped = root_certificates.pack_roots(
        Path(certifi.where()).read_bytes() + trusted_authority.cert_pem.bytes()
    )
    _, link = boot_board(
        settings=model.get_settings() | {"ca_file": ""}, files={"lib/moteclaw/roots.bin": shipped}
    )
    with pytest.raises(Fault, match="not trusted"):
        link.say("go")


def test_every_expected_root_is_in_certifi():
    pem = Path(certifi.where()).read_text()
    for name in {
        name for names in root_certificates.EXPECTED_ROOTS_BY_HOST.values() for name in names
    }:
        assert f"CN={name} " in pem


def test_blocked_ntp_is_reported_and_verification_stays_enabled(boot_board, model):
    board, link = boot_board(settings=model.get_settings() | {"ntp": {"servers": ["time.test"]}})
    board.radio.ntp_blocked = True
    board.cut_power()
    board.start()
    with pytest.raises(Fault, match="clock is not set"):
        link.say("go")
    assert model.connection_count == 0
    board.radio.ntp_blocked = False
    model.play("Now it is")
    assert link.say("go") == "Now it is"


def test_wrong_key_url_port_host_or_wifi_password_is_named_in_error(boot_board, model):
    for change, expected_message in (
        ({"api_key": "wrong-secret"}, r"did not accept the key.*Bearer \*\*\*"),
        ({"base_url": model.url + "/v2"}, "base_url"),
        ({"base_url": model.url.replace("https", "http")}, "Check the address"),
        ({"base_url": "https://nowhere.test/v1"}, "Could not look up nowhere.test"),
    ):
        with pytest.raises(Fault, match=expected_message):
            boot_board(settings=model.get_settings() | change)[1].say("go")
    board, link = boot_board(settings=model.get_settings())
    board.radio.networks["moteclaw-sim"] = "changed"
    with pytest.raises(Fault, match=r"wifi\.password"):
        link.say("go")
    board.radio.networks["moteclaw-sim"] = "simulated"
    model.play("Back")
    assert link.say("go") == "Back"


@pytest.mark.parametrize("name", ["esp32", "pico-w"])
def test_time_is_correct_for_each_board_epoch(boot_board, name):
    _, link = boot_board(name, {"timezone": "Asia/Kathmandu"})
    iso_time = call_tool(link, "get_current_time")
    assert iso_time.endswith("+05:45")
    assert abs(datetime.datetime.fromisoformat(iso_time).timestamp() - time.time()) < 60


def test_wifi_tools_report_network_state(boot_board):
    _, link = boot_board(settings={"wifi": {"ssid": "shed", "password": "hunter22"}})
    call_tool(link, "get_current_time")
    assert call_tool(link, "wifi_get_ssid") == "shed"
    assert call_tool(link, "wifi_get_ip") == "192.0.2.42"
    assert call_tool(link, "wifi_get_rssi") == "-58 dBm"
    assert re.fullmatch(r"([0-9A-F]{2}:){5}[0-9A-F]{2}", call_tool(link, "wifi_get_mac"))


def test_tools_setting_selects_tool_sets(boot_board):
    _, link = boot_board(settings={"tools": ["time"]})
    assert link.say("/tools") == "get_current_time: The local date and time."
    assert link.say("/pin 4 high") == "Pin 4 is 1."


def test_board_without_wifi_reports_error_and_runs_direct_commands(boot_board, model):
    board, link = boot_board("pico", model.get_settings())
    with pytest.raises(Fault, match="no WiFi"):
        link.say("go")
    link.say("/pin led on")
    assert board.gpio.get_output_levels() == {"25": 1}


def test_deadline_expires_across_ticks_wraparound(boot_board, model):
    settings = model.get_settings() | {"limits": {"silence_s": 1}}
    _, link = boot_board(settings=settings, wrap_after_ms=700)
    model.play(Raw(b"HTTP/1.1 200 OK\r\nConte", "hang"), "Second try")
    notes = []
    assert link.say("go", lambda kind, text: notes.append(text)) == "Second try"
    assert "timed out" in notes[0]


def test_stop_cancels_pending_reply(boot_board, model):
    _, link = boot_board(settings=model.get_settings())
    model.play(Raw(then="hang"), "Next")
    pending = link.submit_request("say", text="think")
    wait_until(lambda: model.exchanges)
    link.say("/stop")
    with pytest.raises(Fault, match="Stopped"):
        pending.result()
    assert link.say("go") == "Next"


def test_mbedtls_loads_every_shipped_root(tmp_path):
    path = tmp_path / "roots.bin"
    path.write_bytes(root_certificates.pack_roots(pem := Path(certifi.where()).read_bytes()))
    program = f"""
import struct, tls
count, file = 0, open({str(path)!r}, "rb")
file.readline()
while header := file.read(6):
    size = struct.unpack(">HHH", header)[2]
    tls.SSLContext(tls.PROTOCOL_TLS_CLIENT).load_verify_locations(file.read(size))
    count += 1
print(count)
"""
    output = subprocess.check_output([conda.find_micropython()[0], "-c", program], text=True)
    assert int(output) == pem.count(b"BEGIN CERTIFICATE")
