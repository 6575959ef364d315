"""Sunrise and sunset, against the astral library and on a board."""

import math
import operator
import random
import struct
from datetime import UTC, date, datetime, timedelta, timezone
from types import SimpleNamespace

import pytest
from astral import Observer
from astral import sun as astral_sun

from moteclaw import Fault
from moteclaw.reflex import sun
from moteclaw.reflex.sun_parser import SUNRISE, SUNSET
from support.automations import LAMP, build_job, build_rule

BERLIN = {"latitude": 52.52, "longitude": 13.4, "timezone": "Europe/Berlin", "watchdog": False}
LAMP_PIN = 4


class Float32(float):
    """A float whose arithmetic rounds as a board's does."""

    def __new__(cls, value):
        return super().__new__(cls, struct.unpack("f", struct.pack("f", value))[0])


class Int32(int):
    """An integer that becomes a `Float32` in arithmetic with a float."""


def _define_operators():
    def apply(function, left, right):
        if isinstance(left, int) and isinstance(right, int) and function is not operator.truediv:
            return Int32(function(int(left), int(right)))
        return Float32(function(float(Float32(left)), float(Float32(right))))

    for name in ("add", "sub", "mul", "truediv", "mod"):
        function = getattr(operator, name)
        for number_type in (Float32, Int32):
            setattr(number_type, f"__{name}__", lambda a, b, f=function: apply(f, a, b))
            setattr(number_type, f"__r{name}__", lambda a, b, f=function: apply(f, b, a))


@pytest.fixture
def single_precision(monkeypatch):
    _define_operators()
    functions = {
        it.__name__: lambda *arguments, function=it: Float32(function(*arguments))
        for it in (math.sin, math.cos, math.asin, math.acos, math.atan2, math.radians, math.degrees)
    }
    monkeypatch.setattr(sun, "math", SimpleNamespace(**functions))


def test_sun_times_are_within_two_minutes_of_astral(single_precision):
    rng, errors_minutes = random.Random(1), []
    for _ in range(1500):
        latitude = rng.choice((rng.uniform(0, 66.56), rng.uniform(64, 66.56))) * rng.choice((1, -1))
        longitude, day = rng.uniform(-180, 180), date(2026, 1, 1) + timedelta(rng.randrange(9000))
        event, get_event = rng.choice(((SUNRISE, astral_sun.sunrise), (SUNSET, astral_sun.sunset)))
        day_number = Int32((day - date(1970, 1, 1)).days)
        minutes = sun.compute_utc_minutes(event, day_number, Float32(latitude), Float32(longitude))
        assert isinstance(minutes, Float32)
        if abs((minutes + 720) % 1440 - 720) < 5:  # astral then returns an adjacent day's time
            continue
        actual = datetime(day.year, day.month, day.day, tzinfo=UTC) + timedelta(minutes=minutes)
        # A zone in which the event is at noon leaves no doubt about its date.
        zone = timezone(timedelta(minutes=720 - int(minutes) % 1440))
        try:
            expected = get_event(
                Observer(latitude, longitude), actual.astimezone(zone).date(), zone
            )
        except ValueError:  # midnight sun
            assert abs(latitude) > 65.7
            continue
        errors_minutes.append(abs((actual - expected).total_seconds()) / 60)
    print(f"{len(errors_minutes)} events, largest error {max(errors_minutes):.2f} min")
    assert len(errors_minutes) > 1400 and max(errors_minutes) <= 2


def get_switch_times(mote):
    """Return the UTC time of day of each change of the lamp, after its first level."""
    changes = [it for it in mote.pin(LAMP_PIN).changes if it[1] is not None][1:]
    return [f"{mote.clock.start + timedelta(seconds=seconds):%H:%M}" for seconds, _ in changes]


@pytest.mark.parametrize(
    ("when", "times"),
    [
        ("time in sunset+20m to sunrise", ["19:39", "02:49"]),
        ("time in sunrise - 1h to 06:00", ["01:49", "04:00"]),
        ("time in sunset to 21:00", []),  # the sun sets later, at 21:19 local time
        ("time in 23:00-sunrise-30m", ["21:00", "02:19"]),
        ("time >= sunset", ["19:19", "22:00"]),
    ],
)
@pytest.mark.exhaustive(step=5)
def test_rule_follows_the_sun(make_mote, when, times):
    mote = make_mote(settings=BERLIN)
    mote.load_rules({"devices": [LAMP], "rules": [build_rule("night", when, "lamp on")]})
    mote.advance(hours=21)
    assert get_switch_times(mote) == times


@pytest.mark.parametrize(("latitude", "level"), [(78, 1), (-78, 0)])
@pytest.mark.exhaustive
def test_day_has_no_gap_under_midnight_sun_and_no_length_in_polar_night(make_mote, latitude, level):
    mote = make_mote(settings=BERLIN | {"latitude": latitude})
    rule = build_rule("day", "time in sunrise to sunset", "lamp on")
    mote.load_rules({"devices": [LAMP], "rules": [rule]})
    mote.advance(hours=25)
    assert mote.pin(LAMP_PIN).levels == [0] + [1] * level


@pytest.mark.exhaustive
def test_job_runs_at_sunset_once_despite_a_restart(make_mote):
    mote = make_mote(settings=BERLIN)
    job = build_job("dusk", "lamp on for 1m", cron="sunset-10m mon")
    mote.load_rules({"devices": [LAMP], "jobs": [job]})
    assert "On weekday mon at sunset-10m" in mote.say("/jobs")
    mote.advance_until(lambda: mote.pin(LAMP_PIN).level, 86_400)
    mote.advance(minutes=2)
    assert get_switch_times(mote) == ["19:09", "19:10"]
    assert "next sunset at 2026-06-01 21:19" in mote.say("/time")
    mote.cut_power(for_s=1)
    mote.advance(hours=25)
    assert len(mote.pin(LAMP_PIN).stretches(1)) == 1


def test_sun_needs_a_location(mote):
    for records in (
        {"rules": [build_rule("night", "time > sunset", "lamp on")]},
        {"jobs": [build_job("dusk", "lamp on", cron="sunset")]},
    ):
        with pytest.raises(Fault, match="need the settings latitude and longitude"):
            mote.load_rules({"devices": [LAMP], **records})
