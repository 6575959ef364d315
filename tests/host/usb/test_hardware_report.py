"""`moteclaw doctor --hardware`: the board's measurements, and their evaluation."""

import re

import pytest
from click.testing import CliRunner

from moteclaw.settings import loader
from moteclaw_host.cli.doctor import run_doctor
from moteclaw_host.sim.hardware.board import VirtualBoard
from moteclaw_host.usb import hardware_report

WIFI = {"wifi.ssid": "garden-shed", "wifi.password": "hunter22"}
PUMP = {"name": "pump", "kind": "switch", "pin": 4, "max_on_s": 3}
ESP32_IDF_HEAPS = [[180_000, 33_000, 32_768, 900], [15_000, 14_000, 13_000, 9_000]]


def get_findings(result):
    measurements = hardware_report.parse_measurements(result)
    return {it.name: it for it in hardware_report.evaluate_measurements(measurements)}


def build_esp32_result(
    gc_size=112_000,
    idf_heaps=ESP32_IDF_HEAPS,
    stack_limit=15_300,
    idle_ms=20,
    handshake=(1900, 2400),
):
    """Return a physical ESP32's reply. Its `gc.mem_free()` includes the largest IDF block."""
    free_bytes = 20_480 + max(region[2] for region in idf_heaps)
    memory = [2100, stack_limit, gc_size - 20_480, free_bytes, idf_heaps]
    flash = [45, [16_384, 250_000, 16_000, 1 << 20]]
    return ["esp32", "esp32", [idle_ms, None], flash, list(handshake), memory]


@pytest.mark.parametrize("is_online", [True, False], ids=["online", "offline"])
@pytest.mark.parametrize("name", ["esp32", "pico-w"])
def test_measurement_drives_no_output_and_keeps_limits(make_mote, name, is_online):
    mote = make_mote(name, WIFI)
    mote.load_rules({"devices": [PUMP, {"name": "lamp", "kind": "switch", "pin": 13}]})
    if not is_online:
        mote.drop_wifi()
    mote.say("/set pump on")
    lamp_changes = mote.pin(13).changes
    findings = get_findings(mote.request("measure", for_s=hardware_report.IDLE_S))
    assert mote.pin(4).stretches(1) == [pytest.approx(3, abs=0.05)]
    assert mote.pin(13).changes == lamp_changes
    assert mote.board.gpio.get_output_levels() == {"4": 0, "13": 0}
    assert findings.pop("handshake").verdict == ("ok" if is_online else "skipped")
    assert {finding.verdict for finding in findings.values()} == {"ok"}, findings
    assert ("IDF heap" in findings) == (name == "esp32")
    assert mote.board.boot_count == 1 and mote.model.exchanges == []


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"provider": "openai", "base_url": ""}, "unreachable"),
        ({"base_url": "http://127.0.0.1:1/v1"}, "neither a model nor Telegram"),
    ],
)
def test_handshake_needs_a_server_on_https(make_mote, settings, expected):
    mote = make_mote("pico", settings)  # it has no radio, so it contacts nothing
    assert expected in get_findings(mote.request("measure", for_s=0))["handshake"].measured


def test_blocking_task_is_reported_as_a_stall(make_mote):
    module = (
        b"import asyncio, time\n"
        b"async def block_loop():\n"
        b"    while True:\n"
        b"        await asyncio.sleep(1)\n"
        b"        time.sleep_ms(300)\n"
        b"def setup(board):\n"
        b"    asyncio.create_task(block_loop())\n"
    )
    mote = make_mote(files={"user/blocking.py": module})
    result = mote.request("measure", for_s=2)
    assert 290 <= hardware_report.parse_measurements(result).idle.stall_ms <= 300
    assert get_findings(result)["event loop"].verdict == "DIFFERS"


def test_one_socket_board_resumes_telegram_after_the_handshake(make_mote, mote_bot):
    mote = make_mote(telegram=True)
    mote.advance(5)
    mote_bot.heard()  # the start-up notice
    assert get_findings(mote.request("measure", for_s=1))["handshake"].verdict == "ok"
    mote_bot.write(1, "/pin 4 high")
    mote.advance_until(lambda: mote.pin(4).level, 10)


@pytest.mark.parametrize("has_fault", [False, True], ids=["online", "untrusted"])
def test_report_has_no_secrets(model, monkeypatch, has_fault):
    monkeypatch.setattr(hardware_report, "IDLE_S", 0.1)
    settings = WIFI | model.get_settings() | ({"ca_file": ""} if has_fault else {})
    with VirtualBoard("esp32", loader.load_settings(settings)) as board:
        board.radio.loopback_only = True
        board.start()
        output = CliRunner().invoke(run_doctor, ["--hardware", "--port", board.port]).output
    assert "esp32, virtual" in output
    assert ("FAILED  handshake: the certificate" if has_fault else "ok      handshake") in output
    for secret in (*WIFI.values(), model.key, board.port, "localhost", "02005e", "02:00"):
        assert secret not in output
    assert not re.search(r"\d+\.\d+\.\d+\.\d+", output)


def test_physical_esp32_is_compared_on_32_bits():
    findings = get_findings(build_esp32_result())
    assert {finding.verdict for finding in findings.values()} == {"ok"}
    assert findings["GC heap"].measured.startswith("20 KB free of 109.4 KB")
    assert findings["flash"].measured.startswith("writes 64 KB/s, reads 1,000 KB/s")


@pytest.mark.parametrize(
    ("fields", "name", "verdict"),
    [
        ({"gc_size": 56_000}, "GC heap", "DIFFERS"),
        ({"gc_size": 56_000, "idf_heaps": [[200_000, 110_000, 90_000, 0]]}, "GC heap", "ok"),
        ({"idf_heaps": [[180_000, 40_000, 9_000, 0]]}, "IDF heap", "DIFFERS"),
        ({"stack_limit": 6000}, "stack", "DIFFERS"),
        ({"idle_ms": 270}, "event loop", "DIFFERS"),
        ({"handshake": (15_500, 16_000)}, "handshake", "DIFFERS"),
        (
            {"handshake": (0, "There is no memory for a connection to my.host.")},
            "handshake",
            "FAILED",
        ),
        (
            {"handshake": (0, "The TLS certificate of my.host is not trusted.")},
            "handshake",
            "FAILED",
        ),
        ({"handshake": (0, "Could not look up my.host.")}, "handshake", "skipped"),
        ({"handshake": (0, None)}, "handshake", "skipped"),
    ],
)
def test_verdict_follows_the_measurement(fields, name, verdict):
    findings = get_findings(build_esp32_result(**fields))
    assert findings[name].verdict == verdict and "my.host" not in str(findings)
