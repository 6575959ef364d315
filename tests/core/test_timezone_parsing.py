"""`parse_timestamp`: ISO 8601 and local times."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from moteclaw import Fault
from moteclaw.runtime.cpython import get_zone_rule
from moteclaw.timezone import TimeZone, parse_timestamp


def test_time_in_repeated_dst_hour_resolves_to_future():
    now = int(datetime.fromisoformat("2027-10-31T01:30Z").timestamp())
    assert parse_timestamp("1:45", TimeZone(get_zone_rule("Europe/Lisbon")), now) == now + 900


def test_parse_timestamp_accepts_common_formats():
    zone, reference_zone = TimeZone(get_zone_rule("Europe/Lisbon")), ZoneInfo("Europe/Lisbon")
    now = int(datetime(2027, 7, 1, 12, tzinfo=reference_zone).timestamp())
    for text, expected_time in (
        ("18:30", "2027-07-01T18:30+01:00"),
        ("9:05", "2027-07-02T09:05+01:00"),
        (" 2027-12-01 08:00", "2027-12-01T08:00Z"),
        ("2027-07-01t08:00:30.5z", "2027-07-01T08:00:30Z"),
        ("2027-07-01T08:00-05:30", "2027-07-01T13:30Z"),
        ("2027-07-01T08:00+0545", "2027-07-01T02:15Z"),
        ("2027-03-28 01:30", "2027-03-28T01:00Z"),  # skipped by DST
    ):
        assert parse_timestamp(text, zone, now) == datetime.fromisoformat(expected_time).timestamp()
    for text in (
        "6pm", "24:00", "2027-02-30 08:00", "01/02/2027 08:00", "2027-07-01", "", "6:30:00.0pm",
        "8:5", "1:3:050", "2027-01-" + "9" * 20 + " 08:00",
    ):  # fmt: skip
        with pytest.raises(Fault, match="24-hour"):
            parse_timestamp(text, zone, now)
