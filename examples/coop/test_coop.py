"""The coop's pins on 1 June in Berlin, where the sun rises at 04:50 and sets at 21:19."""

from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

UP_PIN, DOWN_PIN, TOP_PIN, BOTTOM_PIN = 26, 27, 32, 33
SETTINGS = {"latitude": 52.52, "longitude": 13.4, "timezone": "Europe/Berlin"}


@pytest.fixture
def start_coop(make_mote):
    def start(hour, minute, pressed_pin):
        start_time = datetime(2026, 6, 1, hour, minute, tzinfo=ZoneInfo("Europe/Berlin"))
        mote = make_mote("esp32", SETTINGS, telegram=True, start=start_time)
        mote.set_input(pressed_pin, 0)
        mote.load_rules(Path(__file__).with_name("rules.json"))
        return mote

    return start


def test_door_opens_at_sunrise_and_stops_at_the_top(start_coop):
    mote = start_coop(4, 48, BOTTOM_PIN)
    mote.advance(50)
    assert 0 not in mote.pin(UP_PIN).levels
    mote.advance_until(lambda: mote.pin(UP_PIN).level == 0, within_s=75)
    mote.set_input(BOTTOM_PIN, 1)
    mote.advance(8)
    mote.set_input(TOP_PIN, 0)
    assert mote.advance_until(lambda: mote.pin(UP_PIN).level == 1) < 0.2
    assert 0 not in mote.pin(DOWN_PIN).levels


def test_door_closes_after_a_power_cut_and_reports_a_jam(start_coop):
    mote = start_coop(21, 37, TOP_PIN)
    mote.advance(10)
    assert 0 not in mote.pin(DOWN_PIN).levels
    mote.cut_power(for_s=3600)
    mote.advance(60)
    assert mote.pin(DOWN_PIN).stretches(0) == [pytest.approx(30, abs=0.2)]
    assert any("The door is not shut" in notice for notice in mote.notices)


def test_motor_rests_before_it_reverses(start_coop):
    mote = start_coop(12, 0, BOTTOM_PIN)
    mote.set_input(BOTTOM_PIN, 1)
    mote.advance_until(lambda: mote.pin(UP_PIN).level == 0)
    mote.say("/set door_down on for 5s")
    mote.advance(2)
    up_stopped_at, down_started_at = mote.pin(UP_PIN).changes[-1], mote.pin(DOWN_PIN).changes[-1]
    assert (up_stopped_at[1], down_started_at[1]) == (1, 0)
    assert down_started_at[0] - up_stopped_at[0] >= 0.499
