from fakes import raises
from moteclaw.timezone import TimeZone


def test_local_time_is_correct_around_dst_transitions():
    for rule, timestamp, expected in (
        ("<+07>-7", 1777618989, "2026-05-01T14:03:09+07:00"),
        ("PST8PDT,M3.2.0,M11.1.0", 1805018399, "2027-03-14T01:59:59-08:00"),
        ("PST8PDT,M3.2.0,M11.1.0", 1805018400, "2027-03-14T03:00:00-07:00"),
        ("CET-1CEST,M3.5.0,M10.5.0/3", 1824944399, "2027-10-31T02:59:59+02:00"),
        ("CET-1CEST,M3.5.0,M10.5.0/3", 1824944400, "2027-10-31T02:00:00+01:00"),
        ("NST3:30NDT,M3.2.0,M11.1.0", 1798761600, "2026-12-31T20:30:00-03:30"),
        ("AEST-10AEDT,M10.1.0,M4.1.0/3", 1798761600, "2027-01-01T11:00:00+11:00"),
    ):
        assert TimeZone(rule).format_iso(timestamp) == expected


def test_invalid_posix_rules_are_rejected():
    for rule in (
        "", "Europe/Lisbon", "UTC", "EST5EDT", "EST5EDT,J1,J2", "EST5EDT,M13.1.0,M1.1.0",
        "UTC+7", "GMT-3", "ICT-700", "ICT-7:60", "EST" + "9" * 20, "EST5EDT,M3.2.0,M11.1.0\n",
    ):  # fmt: skip
        with raises(kind=ValueError):
            TimeZone(rule)
