"""A TLS handshake that blocks the event loop for 14 s makes no output late."""

import pytest

from moteclaw_host.sim.scripted import Raw, Reply, ToolCall

PUMP = {"name": "pump", "kind": "switch", "pin": 26}
LAMP = {"name": "lamp", "kind": "switch", "pin": 27}
DOOR = {"name": "door", "kind": "button", "pin": 14}
SLOW_TLS_MODULE = b"""
import time, tls
def set_attribute(self, name, value):
    def verify_slowly(certificate, depth):
        time.sleep(0 if depth else 14)
        return value(certificate, depth)
    setattr(self._context, name, verify_slowly if name == "verify_callback" and value else value)
tls.SSLContext.__setattr__ = set_attribute
"""


@pytest.fixture
def slow_mote(make_mote):
    mote = make_mote(files={"user/slow_tls.py": SLOW_TLS_MODULE})
    mote.model.script = lambda exchange: Reply("Hello")
    return mote


def run_turn(mote):
    started_at_s = mote.now
    assert mote.say("Hi") == "Hello"
    assert mote.now - started_at_s >= 14
    mote.advance(60)


@pytest.mark.parametrize(
    "limit, actions",
    [
        ({"max_on_s": 20, "rest_s": 600}, ["pump on"]),
        ({"max_daily_s": 20}, ["pump on"]),
        ({}, ["pump on for 20s"]),
        ({}, ["pump on", "wait 9s", "notify Half", "wait 11s", "pump off"]),
    ],
)
def test_handshake_waits_for_a_shutoff(slow_mote, limit, actions):
    rule = {"name": "run", "when": "door", "then": actions}
    slow_mote.load_rules({"devices": [PUMP | limit, DOOR], "rules": [rule]})
    slow_mote.set_input(14, 1)
    slow_mote.advance(7)
    run_turn(slow_mote)
    assert slow_mote.pin(26).stretches(1) == [pytest.approx(20, abs=0.1)]


def test_continuous_short_runs_delay_a_handshake_only_for_a_time(slow_mote):
    actions = ["pump on for 5s", "wait 5s", "lamp on for 5s"]
    rule = {"name": "swap", "when": "door", "then": actions, "repeat_s": 10}
    slow_mote.load_rules({"devices": [PUMP, LAMP, DOOR], "rules": [rule]})
    slow_mote.set_input(14, 1)
    slow_mote.advance(2)
    run_turn(slow_mote)
    assert max(slow_mote.pin(26).stretches(1) + slow_mote.pin(27).stretches(1)) <= 5.1
    assert any("ended up to 15 s early" in notice for notice in slow_mote.notices)


@pytest.mark.parametrize(
    "limit, command, notice",
    [
        ({"max_on_s": 38}, "/set pump on", "pump reached its limit"),
        ({}, "/set pump on for 38s", "The run of pump ended"),
        ({}, "/pin 4 high for 38s", "The run of pin 4 ended"),
    ],
)
@pytest.mark.exhaustive(step=3)
def test_due_telegram_poll_ends_a_run_early(make_mote, mote_bot, limit, command, notice):
    mote = make_mote(telegram=True)
    mote.load_rules({"devices": [PUMP | limit, LAMP]})
    mote.advance(10)
    mote.model.script = lambda exchange: Raw(then="hang")
    for text in ("/set lamp on", command):
        mote.say(text)
    mote_bot.write(1, "How is the soil?")
    mote.advance(0.5)
    mote_bot.write(1, "/set lamp off")
    assert mote.advance_until(lambda: mote.pin(27).level == 0) <= 35
    assert mote.pin(4 if "pin" in command else 26).stretches(1) == [pytest.approx(30, abs=1)]
    mote.advance(5)
    assert any(notice in text for text in mote.notices)


def test_short_run_that_a_turn_starts_is_not_ended_early(make_mote, mote_bot):
    mote = make_mote(telegram=True)
    mote.load_rules({"devices": [PUMP]})
    call = ToolCall("set_device", {"name": "pump", "value": "on", "for_s": 12})
    mote.model.play(Reply(calls=[call], delay_s=40), "Done")
    mote_bot.write(1, "Run the pump for 12 s")
    mote.advance(70)
    assert mote.pin(26).stretches(1) == [pytest.approx(12, abs=0.1)]
    assert mote_bot.sent[-1]["text"].startswith("Done")
