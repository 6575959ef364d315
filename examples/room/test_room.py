"""The room monitor's display and pins."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from moteclaw_host.sim.parts import BH1750, BME280, SSD1306, SCD4x

SDA_PIN, SCL_PIN, LAMP_PIN, MOTION_PIN = 21, 22, 26, 27


@pytest.fixture
def room(make_mote):
    mote = make_mote(telegram=True)
    parts = {
        "air": BME280(temperature=20, humidity=50),
        "co2": SCD4x(co2=800),
        "light": BH1750(illuminance=10),
        "display": SSD1306(),
    }
    for part in parts.values():
        mote.attach(part, SDA_PIN, SCL_PIN)
    mote.set_input(MOTION_PIN, 0)
    mote.load_rules(Path(__file__).with_name("rules.json"))
    mote.advance(30)
    return SimpleNamespace(mote=mote, **parts)


def test_display_shows_the_readings_and_a_fast_rise_is_an_alert(room):
    assert room.display.lines == ["Temp 20 °C", "RH 50 %", "CO2 800 ppm", "Dew 9.26 °C"]
    room.air.temperature = 24
    room.mote.advance_until(lambda: room.mote.notices, within_s=60)
    assert "It has quickly risen to 24" in room.mote.notices[0]


def test_lamp_stays_on_until_two_minutes_after_the_last_motion(room):
    for still_s in (60, 130):
        room.mote.set_input(MOTION_PIN, 1)
        room.mote.advance(5)
        room.mote.set_input(MOTION_PIN, 0)
        room.mote.advance(still_s)
    assert room.mote.pin(LAMP_PIN).stretches(0) == [pytest.approx(190, abs=0.5)]
