"""Cron expressions."""

import pytest

from moteclaw import Fault
from moteclaw.reflex import cron
from moteclaw.runtime.cpython import get_zone_rule
from moteclaw.timezone import TimeZone


def test_cron_accepts_names_and_rejects_invalid_fields():
    assert cron.parse_cron("0 8 * JAN-mar Sat-Sun")[3:5] == cron.parse_cron("0 8 * 1-3 6,7")[3:5]
    for expression in (
        "* * * *",
        "1-0 * * * *",
        "*/0 * * * *",
        "0 0 L * *",
        "-1 * * * *",
        "@daily",
        "*/90 * * * *",
    ):
        with pytest.raises(Fault, match="cron"):
            cron.parse_cron(expression)


def test_cron_time_always_skipped_by_dst_is_rejected():
    zone = TimeZone(get_zone_rule("America/New_York"))
    with pytest.raises(Fault, match="never comes"):
        cron.get_next_run("* 2 8-14 3 */7", zone, 1_800_000_000)
    first = cron.get_next_run("* 2 8-15 3 */7", zone, 1_800_000_000)
    assert zone.format_short(first) == "2037-03-15 02:00"
