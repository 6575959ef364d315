"""Virtual time is exact, and the board and its environment follow it."""

import pytest

from moteclaw import Fault
from moteclaw_host.sim.clock import DEFAULT_START_TIME
from moteclaw_host.sim.scripted import Raw, Reply, ToolCall

BLINK_MODULE = b"""
import asyncio, time
from moteclaw import Tool

def setup(board):
    async def blink():
        while True:
            board.pins.write(4, 1)
            await asyncio.sleep(2.5)
            board.pins.write(4, 0)
            await asyncio.sleep(57.5)

    async def ask(_):
        return await board.dispatcher.request_approval("Sure?")

    def spin(_):
        start = time.ticks_ms()
        while time.ticks_diff(time.ticks_ms(), start) < 30:
            pass

    asyncio.create_task(blink())
    commands = board.dispatcher.commands
    commands["ask"], commands["spin"] = ("", ask), ("", spin)
    commands["hang"] = "", lambda _: time.sleep(3600)
    commands["now"] = "", lambda _: time.gmtime()[:6]
    commands["tell"] = "", board.dispatcher.notify
"""
FILES = {"user/blink.py": BLINK_MODULE}


def test_durations_are_exact_and_requests_take_no_time(make_mote):
    mote = make_mote(files=FILES)
    mote.advance(61)
    for _ in range(20):
        mote.say("/status")
    assert mote.now == 61 and mote.pin(4).changes == [(0, 1), (2.5, 0), (60, 1)]
    mote.advance(hours=1)
    assert set(mote.pin(4).stretches(1)[:-1]) == {2.5} and mote.board.boot_count == 1
    assert mote.advance_until(lambda: mote.pin(4).level == 0) == 1.5
    with pytest.raises(TimeoutError):
        mote.advance_until(lambda: False, within_s=5)
    with pytest.raises(Fault, match="only goes forward"):
        mote.advance(-1)


def test_time_passes_during_power_cut_and_ntp_restores_clock(make_mote):
    mote = make_mote(files=FILES)
    mote.advance(1)
    mote.cut_power()
    with pytest.raises(Fault, match="no power"):
        mote.say("/now")
    mote.advance(hours=48)
    mote.drop_wifi()
    mote.restore_power()
    mote.advance(599)
    assert mote.say("/now") == "(2000, 1, 1, 0, 9, 59)"
    assert mote.pin(4).changes[:3] == [(0, 1), (1, None), (48 * 3600 + 1, 1)]
    mote.restore_wifi()
    mote.advance(600.5)
    assert mote.say("/now").startswith(f"(2026, 6, 3, {DEFAULT_START_TIME.hour}, ")
    assert abs(mote.board.radio.read_clock() - mote.clock.time()) < 2


@pytest.mark.parametrize("name, timeout_s", [("esp32", 60), ("pico-w", 8)])
def test_watchdog_resets_at_its_timeout(make_mote, name, timeout_s):
    mote = make_mote(name, files=FILES)
    mote.advance(10)
    with pytest.raises(Fault, match="restarted"):
        mote.say("/hang")
    assert mote.pin(4).changes[2:] == [(10 + timeout_s, None), (10 + timeout_s, 1)]
    assert "watchdog" in mote.request("status")["reset_cause"]


def test_busy_wait_on_ticks_terminates(make_mote):
    mote = make_mote(files=FILES)
    mote.say("/spin")
    assert mote.now == 0.03


def test_model_delay_uses_virtual_time_and_hang_times_out(make_mote):
    mote = make_mote(settings={"limits": {"silence_s": 5, "turn_s": 8}}, files=FILES)
    mote.advance(10)
    call = ToolCall("gpio_digital_write", {"pin": 13, "level": 1})
    mote.model.play(Reply(calls=[call], delay_s=4), "Done")
    assert mote.say("go") == "Done"
    assert mote.pin(13).changes == [(pytest.approx(14, abs=0.01), 1)]
    mote.model.script = lambda exchange: Raw(then="hang")
    with pytest.raises(Fault):
        mote.say("again")
    assert 19 <= mote.now < 23 and mote.board.boot_count == 1


def test_questions_are_answered_or_time_out_and_notices_are_recorded(make_mote):
    mote = make_mote(files=FILES)
    assert mote.say("/ask", answer=True) == "True" and mote.now < 1
    assert mote.say("/ask", answer=False) == "False" and mote.now < 1
    assert mote.say("/ask") == "False" and 60 <= mote.now < 61
    mote.say("/tell hello")
    assert mote.notices == ["hello"] and len(mote.questions) == 3


def test_telegram_polls_follow_the_clock_without_timeouts(make_mote, mote_bot):
    mote = make_mote(telegram=True)
    mote.advance(minutes=20)
    assert (
        mote_bot.heard(0).startswith("I have restarted") and mote.board.radio.handshake_count == 1
    )
    mote.model.play("Hello")
    mote_bot.write(1, "hi")
    mote.advance(1)
    assert mote_bot.heard(0) == "Hello"


def test_time_passes_at_the_prompt_after_ctrl_c(make_mote):
    mote = make_mote("pico-w", files=FILES)
    mote.advance(1)
    mote.link._serial.write(b"\x03")
    assert mote.link.program_stopped.wait(30)
    mote.advance(hours=1)
    assert mote.pin(4).changes == [(0, 1), (1, None)] and mote.board.boot_count == 1


def test_infinite_loop_triggers_watchdog_reset(make_mote, monkeypatch):
    loop = b"import machine, time\nmachine.WDT(timeout=5000)\ntime.sleep(1)\nwhile True: pass"
    mote = make_mote(files={"main.py": loop})
    mote.advance(0)
    monkeypatch.setattr("moteclaw_host.sim.hardware.time_controller._BUSY_LOOP_TIMEOUT_S", 0.5)
    mote.advance(5.5)
    assert mote.board.boot_count == 2 and mote.now == 5.5


def test_power_cut_during_write_fails_request(mote):
    mote.advance(1)
    mote.board.flash.cut_at_write = mote.board.flash.write_count + 2
    with pytest.raises(Fault, match="power failed"):
        mote.call("device", action="add", name="pump", kind="switch", pin=26)
    mote.restore_power()
    assert mote.readings() == {}


def test_user_module_import_error_is_reported(mote, tmp_path):
    (tmp_path / "broken.py").write_text("TOOLS = []\n1 // 0")
    mote.load_tools(tmp_path)
    mote.advance(10)
    assert "ZeroDivisionError" in mote.notices[0]
    assert mote.say("/pin 4 high") == "Pin 4 is 1."
