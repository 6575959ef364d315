"""Unattended operation: network recovery, the watchdog, safe mode and the heartbeat."""

import time

import pytest

from moteclaw import Fault
from moteclaw_host.sim.scripted import Reply
from moteclaw_host.sim.servers.loopback import LoopbackHandler, LoopbackServer
from support import workload
from support.heap_drift import TURN_COUNT, HeapDriftMonitor
from support.polling import wait_until

# Adds a command that advances the clock, as in `/skip 600`.
SKIP_COMMAND_SOURCE = b"""
def setup(board):
    def skip(seconds):
        board.uptime_s += int(seconds)
    board.dispatcher.commands["skip"] = "", skip
    board.dispatcher.commands["hang"] = "", lambda _: __import__("time").sleep(3600)
"""
SKIP_COMMAND_FILES = {"user/skip.py": SKIP_COMMAND_SOURCE}


def test_status_reports_board_health(boot_board):
    _, link = boot_board(files=SKIP_COMMAND_FILES)
    link.say(f"/skip {86400 + 3 * 3600 + 120}")
    wait_until(lambda: "signal -58 dBm" in link.say("/status"))
    for output_text in (
        "uptime: 1 d 3 h 2 min",
        "reset_cause: power",
        "free_heap: ",
        "tokens_in: 0",
    ):
        assert output_text in link.say("/status")


def test_fallback_network_is_joined_when_primary_is_down(boot_board, model):
    wifi = {"ssid": "house", "password": "a", "others": {"shed": "b"}}
    board, link = boot_board(settings=model.get_settings() | {"wifi": wifi})
    board.radio.networks = {"shed": "b"}
    model.play("Hello")
    assert link.say("hi") == "Hello"
    assert link.request("status")["wifi"].startswith("shed")


def test_radio_without_traffic_is_restarted(boot_board, model):
    board, link = boot_board(settings=model.get_settings())
    model.play("Before", "After")
    link.say("hi")
    board.radio.is_stalled = True
    model.drop_connections()
    assert link.say("hi") == "After" and board.boot_count == 1


def test_dns_timeout_does_not_block_and_cached_address_is_used(boot_board, model):
    settings = model.get_settings() | {"base_url": model.url.replace("127.0.0.1", "localhost")}
    board, link = boot_board("pico-w", settings)
    model.play("Before", "After")
    link.say("hi")
    board.radio.dns_silent = True
    model.drop_connections()
    turn = link.submit_request("say", text="hi")
    assert link.say("/pin 4 high") == "Pin 4 is 1." and not turn.done()
    assert turn.result(60) == "After" and board.boot_count == 1


def test_clock_is_resynchronized_periodically(boot_board):
    board, link = boot_board(files=SKIP_COMMAND_FILES)
    wait_until(lambda: abs(board.radio.read_clock() - time.time()) < 60)
    board.radio.set_clock(int(time.time()) - 500)
    link.say("/skip 30000")
    wait_until(lambda: abs(board.radio.read_clock() - time.time()) < 60)


def test_watchdog_tolerates_slow_model_and_resets_on_hang(boot_board, model, bot):
    board, link = boot_board(
        "pico-w", model.get_settings() | bot.get_settings(1), files=SKIP_COMMAND_FILES
    )
    bot.heard()
    model.play(Reply("Slow", delay_s=20))
    assert link.say("think") == "Slow" and board.boot_count == 1
    link.say("/pin 4 high")
    link.submit_request("say", text="/hang")
    assert bot.heard() == "I have restarted: it hung, and the watchdog reset it."
    assert board.gpio.get_output_levels() == {}


def test_watchdog_does_not_reset_active_repl(boot_board):
    board, link = boot_board("pico-w")
    link.say("/help")
    link._serial.write(b"\x03")
    assert link.program_stopped.wait(30)
    time.sleep(9)
    assert board.boot_count == 1


@pytest.mark.parametrize("program", [None, b"1 // 0"])
def test_idle_repl_restarts_firmware(boot_board, program):
    fast_clock_script = b"""
import machine
init = machine.Timer.init
machine.Timer.init = lambda self, period, **more: init(self, period=period // 1000, **more)
"""
    files = {"boot.py": fast_clock_script} | ({"moteclaw_program.py": program} if program else {})
    board, link = boot_board("pico-w", files=files)
    if not program:
        link.say("/help")
        link._serial.write(b"\x03")
    wait_until(lambda: board.boot_count > 1, 30)


def test_user_program_with_console_enables_watchdog(make_mote):
    program = b"""
import asyncio, time
from moteclaw import Agent
from moteclaw.channels.console import Console
time.sleep(30)
console = Console(Agent())
console.dispatcher.commands["hang"] = "", lambda _: time.sleep(3600)
asyncio.run(console.run())
"""
    mote = make_mote("pico-w", files={"moteclaw_program.py": program})
    mote.advance(90)
    assert mote.board.boot_count == 1
    mote.link.submit_request("say", text="/hang")
    assert mote.advance_until(lambda: mote.board.boot_count == 2, 20) < 10


def test_repeated_crashes_enter_safe_mode_and_report_cause(boot_board, model, bot):
    files = {"user/broken.py": b"def setup(board): board.console.run = lambda: 1 // 0"}
    board, link = boot_board("pico-w", model.get_settings() | bot.get_settings(1), files=files)
    notifications = bot.heard()
    assert (
        "Safe mode" in notifications
        and "ZeroDivisionError" in notifications
        and board.boot_count == 4
    )
    for text in ("turn it on", "/pin 4 high"):
        with pytest.raises(Fault, match=r"Safe mode.*3 starts in a row"):
            link.say(text)


def test_crash_is_recorded_when_user_directory_is_unreadable(make_mote):
    mote = make_mote(files={"user": b"a file, not a directory"})
    assert "it crashed with OSError" in mote.request("status")["safe_mode"]


def test_safe_mode_retries_normal_boot(make_mote):
    repairable = b"import os\ndef setup(board):\n if 'fixed' not in os.listdir(): board.console = 0"
    repair_script = b"'leaving' in open('boot.json').read() and open('fixed', 'w').close()"
    mote = make_mote(
        files={"user/flaky.py": repairable, "boot.json": b'{"version":1}', "boot.py": repair_script}
    )
    mote.advance(minutes=9)
    assert "safe_mode" in mote.request("status")
    mote.advance(minutes=2)
    status = mote.request("status")
    assert "safe_mode" not in status and "leaving safe mode" in status["reset_cause"]


def test_power_cuts_and_network_outage_do_not_count_as_failed_boots(boot_board):
    board, link = boot_board("pico-w")
    board.radio.networks.clear()
    for _ in range(5):
        link.say("/help")
        board.cut_power()
        board.start()
    assert "safe_mode" not in link.request("status") and board.flash.write_count == 0


def test_corrupt_settings_are_preserved_reported_and_repairable(boot_board, model, bot):
    board, link = boot_board(
        settings=model.get_settings() | bot.get_settings(1), files=SKIP_COMMAND_FILES
    )
    bot.heard()
    link.say("/skip 100")
    wait_until(lambda: board.flash.read("config.good"))
    half = board.flash.read("config.json")[:90]
    board.cut_power()
    board.flash.write("config.json", half)
    board.start()
    assert "config.json is not valid JSON" in bot.heard()
    assert board.flash.read("config.json") == half
    link.request("settings", changes={"max_tokens": "999"})
    assert bot.heard() == "I have restarted: a setting was changed."
    assert board.flash.read("config.json.kept") == half
    model.play("Fixed")
    assert link.say("hi") == "Fixed"


def test_repairing_one_setting_keeps_pin_restrictions(boot_board):
    _, link = boot_board(files={"config.json": b'{"pins": {"alow": [4]}}'})
    assert "Did you mean pins.allow" in link.request("status")["safe_mode"]
    link.request("settings", changes={"max_tokens": "999"})
    link.wait_for_restart()
    assert link.request("status")["pins_usable"] == "none"


def test_heartbeat_is_sent_to_heartbeat_url(boot_board, bot, model):
    heartbeats = []

    class Monitor(LoopbackHandler):
        def do_GET(self):
            heartbeats.append(self.path)
            self.send_response_head(200, {"Content-Length": "0"})

    with LoopbackServer(Monitor, authority=model.authority) as monitor:
        heartbeat = {"heartbeat_url": monitor.origin + "/ping/abc?x=1", "heartbeat_s": 1}
        boot_board(settings=model.get_settings() | bot.get_settings(1) | heartbeat)
        wait_until(lambda: len(heartbeats) >= 2)
        bot.write(1, "/pin 4")
        assert [bot.heard() for _ in range(2)][1] == "Pin 4 is 0."
    assert set(heartbeats) == {"/ping/abc?x=1"} and model.exchanges == []


@pytest.mark.slow(130)
@pytest.mark.timeout(900)
@pytest.mark.exhaustive
def test_console_and_telegram_run_in_128_kb_without_heap_drift():
    with workload.start_telegram_testbed("openai", heap_kb=128) as (bot, parts):
        model, board, link = parts
        drift = HeapDriftMonitor(board, link)
        for start in range(0, TURN_COUNT, 60):
            workload.run_telegram_soak(bot, parts, range(start, start + 60))
            drift.record_sample()
        assert drift.get_leaked_bytes() <= 128
        assert model.rejections == bot.rejections == [] and board.boot_count == 1
