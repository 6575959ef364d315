"""The event log and the daily summary."""

import pytest

from support.automations import DOOR, FAN, LAMP, build_job, build_rule, get_notification_texts
from support.irrigation import DRY, PUMP, SOIL, WATER, WET


def test_log_and_summary_persist_across_power_failure(mote):
    mote.set_input(34, WET)
    jobs = [build_job("digest", "summary", cron="0 12 * * *")]
    mote.load_rules({"devices": [SOIL | {"every_s": 5}, PUMP], "rules": [WATER], "jobs": jobs})
    for raw, minutes in ((WET, 30), (DRY, 1), (WET, 100)):
        mote.set_input(34, raw)
        mote.advance(minutes=minutes)
    mote.cut_power(for_s=1)
    assert mote.call("read_log", name="water").splitlines() == [
        "2026-06-01 08:30: pump on (rule water)",
        "2026-06-01 08:30: rule water began (soil 5.56 %)",
        "2026-06-01 08:31: rule water ended",
        "2026-06-01 08:31: pump off (rule water)",
    ]
    assert "the hour before, 5.56 to 83.3 %" in mote.say("/log soil")
    mote.advance(hours=2)
    assert (
        get_notification_texts(mote)[-1] == "The last day:\npump on for 55 s\nsoil 5.56 to 83.3 %"
    )


@pytest.mark.exhaustive
def test_last_change_of_an_output_and_its_cause_survive_a_burst_and_rotation(mote):
    rules = [build_rule("entry", "door", "lamp on")]
    rules += [build_rule("blink", "not fan", "fan on", for_s=1, until="fan")]
    mote.load_rules({"devices": [DOOR, LAMP, FAN], "rules": rules})
    for level in (1, 0):
        mote.set_input(14, level)
        mote.advance(1)
    mote.advance(minutes=40)
    assert b"lamp" not in mote.board.flash.read("events.log.old")
    assert mote.say("/log lamp").endswith("lamp off (released by rule entry)")
    assert "events of a burst" in mote.say("/log log")
