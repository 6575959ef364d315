"""The aquarium's pins."""

from datetime import UTC, datetime
from pathlib import Path

import pytest

from moteclaw_host.sim.parts import DS18B20
from moteclaw_host.sim.scripted import Reply, ToolCall

PROBE_PIN, LIGHT_PIN, HEATER_PIN, DOSER_PIN = 4, 25, 26, 27


@pytest.fixture
def start_tank(make_mote):
    def start(hour, minute, temperature):
        mote = make_mote(telegram=True, start=datetime(2026, 6, 1, hour, minute, tzinfo=UTC))
        probe = mote.attach(DS18B20(temperature), PROBE_PIN)
        mote.load_rules(Path(__file__).with_name("rules.json"))
        mote.advance(30)
        return mote, probe

    return start


def test_thermostat_follows_the_setpoint_of_the_hour(start_tank):
    mote, probe = start_tank(7, 58, temperature=25)
    assert mote.pin(HEATER_PIN).level == 1  # 25 °C is above the night's 24
    assert 80 <= mote.advance_until(lambda: mote.pin(HEATER_PIN).level == 0) <= 100
    mote.model.play(Reply(calls=[ToolCall("control", {"when": "now", "do": "day_temp 24"})]), "OK")
    mote.say("Set day_temp to 24")
    mote.advance(5)
    assert mote.pin(HEATER_PIN).level == 1 and not mote.questions
    mote.cut_power(for_s=5)
    mote.advance(60)
    assert mote.readings()["day_temp"] == 24 and mote.pin(HEATER_PIN).level == 1
    probe.temperature = 23
    mote.advance_until(lambda: mote.pin(HEATER_PIN).level == 0, within_s=60)


def test_light_fades_in_and_the_pump_doses_once(start_tank):
    mote, _ = start_tank(7, 59, temperature=26)
    mote.advance(30, minutes=15)
    assert mote.pin(LIGHT_PIN).level == pytest.approx(0.4, abs=0.01)
    mote.advance(minutes=50)
    assert mote.pin(LIGHT_PIN).level == pytest.approx(0.8, abs=0.01)
    assert mote.pin(DOSER_PIN).stretches(0) == [pytest.approx(4, abs=0.05)]
