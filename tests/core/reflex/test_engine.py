"""The engine as part of a board: input latency, the clock, `/test` and notes."""

import pytest

from moteclaw import Fault
from moteclaw_host.sim import parts
from moteclaw_host.sim.scripted import Reply
from support.automations import DOOR, LAMP, build_job, build_rule, get_notification_texts
from support.irrigation import OFF, PUMP, SOIL, WATER, WET


def test_button_rule_fires_within_50_ms_during_model_request(mote):
    mote.load_rules({"devices": [DOOR, LAMP], "rules": [build_rule("porch", "door", "lamp on")]})
    mote.model.play(Reply("Slow", delay_s=20))
    pending = mote.link.submit_request("say", text="think")
    mote.advance_until(lambda: mote.model.exchanges)
    for level in (1, 0, 1, 0):
        mote.advance(0.123)
        mote.set_input(14, level)
        assert mote.advance_until(lambda level=level: mote.pin(4).level == level) <= 0.05
    assert not pending.done()


def test_test_command_changes_no_output(mote):
    mote.set_input(34, WET)
    mote.load_rules({"devices": [SOIL, PUMP], "rules": [WATER]})
    mote.advance(1)
    assert "Now soil is 83.3 %; its condition is false" in mote.say("/test water")
    mote.say("/test alert")
    mote.advance(2)
    assert get_notification_texts(mote) == ["Test: Soil is at 83.3 %", "ALERT: This is a test."]
    assert mote.pin(26).levels == [OFF]


def test_notes_persist_across_restart(mote):
    mote.call("memory", action="store", name="Basil", text="Likes it at 25°C 🌱")
    mote.call("memory", action="store", name="cat", text="Is called Pixel")
    mote.cut_power(for_s=1)
    assert mote.call("memory", action="recall", text="BASIL") == "basil: Likes it at 25°C 🌱"
    mote.call("memory", action="forget", name="basil")
    mote.model.play("Hi")
    mote.say("Hi")
    assert "\nNotes in memory: cat.\n" in mote.model.exchanges[0].system
    with pytest.raises(Fault, match="The notes are: cat"):
        mote.call("memory", action="forget", name="dog")


def test_ds3231_restores_time_without_network(mote):
    chip = mote.attach(parts.DS3231(), 21, scl=22)
    clock = {"name": "clock", "kind": "ds3231", "pin": 21, "scl": 22}
    mote.drop_wifi()
    mote.load_rules(
        {"devices": [clock], "jobs": [build_job("bell", "notify Ding", cron="0 10 * * *")]}
    )
    mote.advance(20)
    assert "unknown" in mote.say("/time")  # the chip's own has never been set
    mote.restore_wifi()
    mote.advance(minutes=10)
    mote.drop_wifi()
    mote.cut_power(for_s=3600)
    mote.advance(hours=1)
    assert mote.notices == ["Ding (2026-06-01 10:00)"] and chip.is_connected
