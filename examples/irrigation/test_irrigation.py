"""The irrigation's pins."""

from datetime import UTC, datetime
from pathlib import Path

import pytest

from moteclaw_host.sim.parts import HCSR04, PulseTrain

ZONE_PINS = (25, 26, 27)
RAIN_PIN, FLOW_PIN, TRIG_PIN, ECHO_PIN = 32, 33, 18, 19


@pytest.fixture
def start_garden(make_mote):
    def start(gap_cm=40):
        mote = make_mote(telegram=True, start=datetime(2026, 6, 1, 5, 57, tzinfo=UTC))
        rain = mote.attach(PulseTrain(bounce_count=2), RAIN_PIN)
        flow = mote.attach(PulseTrain(), FLOW_PIN)
        mote.attach(HCSR04(gap_cm), TRIG_PIN, echo=ECHO_PIN)
        mote.load_rules(Path(__file__).with_name("rules.json"))
        mote.advance(10)
        return mote, rain, flow

    return start


def test_zones_run_in_turn(start_garden):
    mote, rain, _ = start_garden()
    rain.send(10)  # 2 mm
    mote.advance(minutes=35)
    previous_end_s = 0
    for pin in ZONE_PINS:
        (start_s, _), (end_s, _) = mote.pin(pin).changes[-2:]
        assert start_s > previous_end_s and end_s - start_s == pytest.approx(600, abs=0.1)
        previous_end_s = end_s


@pytest.mark.parametrize(("tip_count", "gap_cm"), [(20, 40), (0, 110)])
def test_run_is_skipped_after_rain_or_with_an_empty_tank(start_garden, tip_count, gap_cm):
    mote, rain, _ = start_garden(gap_cm)
    rain.send(tip_count)
    mote.advance(minutes=4)
    assert 0 not in mote.pin(ZONE_PINS[0]).levels


def test_flow_with_closed_valves_raises_an_alert(start_garden):
    mote, _, flow = start_garden()
    flow.frequency_hz = 15  # 2 litres a minute
    assert 60 <= mote.advance_until(lambda: mote.notices) <= 80
    assert "There is a leak of 2" in mote.notices[0]
