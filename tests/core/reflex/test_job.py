"""Scheduled jobs, on MicroPython in virtual time."""

from datetime import UTC, datetime

import pytest

from moteclaw_host.sim.scripted import Reply, ToolCall
from support.automations import FAN, LAMP, build_job, get_notification_texts
from support.irrigation import ON, PUMP

FULL_FLASH_MODULE = b"""
import builtins, machine
real, freed = open, machine.Pin(5, machine.Pin.IN)
def full(path, mode="r"):
    if "w" in mode and not freed.value():
        raise OSError(28)
    return real(path, mode)
builtins.open = full
"""


@pytest.mark.exhaustive
def test_daily_cron_job_runs_once_across_restarts_and_dst(make_mote):
    start = datetime(2027, 3, 12, 12, tzinfo=UTC)
    mote = make_mote(settings={"timezone": "America/Los_Angeles"}, start=start)
    mote.load_rules({"jobs": [build_job("morning", "notify Up", cron="30 8 * * *")]})
    mote.advance(hours=4.5, seconds=5)
    mote.cut_power(for_s=1)  # within the same minute
    mote.advance(86_400 - 60)
    mote.cut_power(for_s=120)  # spans the scheduled time
    mote.advance(hours=24.5)
    times = ("12 08:30", "13 08:31", "14 08:30")
    assert mote.notices == [f"Up (2027-03-{time})" for time in times]


def test_long_every_s_keeps_its_schedule_across_restarts(mote):
    mote.advance(30)
    mote.load_rules({"jobs": [build_job("feed", "notify Feed", every_s=6 * 3600)]})
    for _ in range(5):
        mote.advance(hours=2.5)
        mote.cut_power(for_s=60)
    assert [notice[-6:-1] for notice in mote.notices] == ["14:00", "20:00"]


def test_one_shot_job_runs_once_or_is_reported_as_missed(mote):
    mote.load_rules({"devices": [LAMP]})
    mote.call("job", action="add", **build_job("soon", "lamp on", "notify Now", in_s=60))
    mote.call(
        "job", action="add", **build_job("later", "lamp off for 1s", "notify Tea", at="09:00")
    )
    mote.load_rules({"devices": [LAMP]})  # pending one-shot jobs are kept
    mote.advance(120)
    assert mote.pin(4).level == 1
    mote.cut_power(for_s=7200)
    mote.advance(30)
    mote.cut_power(for_s=1)
    mote.advance(30)
    assert get_notification_texts(mote) == [
        "Now",
        "I was off or had no clock on 2026-06-01 09:00, so job later ran late, and only made "
        "outputs safe.",
        "Late, from 2026-06-01 09:00: Tea",
        "The restart put lamp in its safe state. What job soon had set is not redone.",
    ]
    assert mote.say("/jobs") == "There are no jobs."


def test_power_failure_during_one_shot_job_never_repeats_or_loses_it(mote):
    mote.load_rules({"devices": [LAMP]})
    flash = mote.board.flash
    for write in range(1, 300, 3):
        mote.call("job", action="add", **build_job("once", "lamp on for 1s", "notify Done", in_s=2))
        mote.notices.clear()
        runs, flash.cut_at_write = len(mote.pin(4).stretches(1)), flash.write_count + write
        mote.advance(5)
        survived, flash.cut_at_write = mote.board.is_powered, None
        mote.restore_power()
        mote.advance(20)
        assert (
            len(mote.pin(4).stretches(1)) <= runs + 1 and mote.say("/jobs") == "There are no jobs."
        )
        assert any("Done" in notice for notice in mote.notices)
        if survived:
            break
    assert 10 < write < 298


def test_turn_started_by_job_cannot_schedule_another_job(mote):
    again = ToolCall("job", {"action": "add", **build_job("again", "ask remind me", in_s=60)})
    mote.model.play(Reply(calls=[again]), "Here is your reminder")
    mote.call("job", action="add", **build_job("first", "ask remind me in a minute", in_s=60))
    mote.advance(minutes=10)
    assert "cannot schedule" in mote.model.exchanges[1].results[0]
    assert (
        get_notification_texts(mote) == ["Here is your reminder"]
        and mote.say("/jobs") == "There are no jobs."
    )


@pytest.mark.parametrize("seconds", [600, 7200])
@pytest.mark.parametrize("first, second", [("on", "off"), ("off", "on")])
def test_one_shot_job_overrides_earlier_command_on_schedule(mote, first, second, seconds):
    mote.load_rules({"devices": [LAMP]})
    mote.call("set_device", name="lamp", value=first)
    mote.call("job", action="add", **build_job("next", f"lamp {second}", in_s=seconds))
    mote.advance(seconds - 2)
    assert mote.pin(4).level == (first == "on")
    mote.advance(4)
    assert mote.pin(4).level == (second == "on")


def test_one_shot_job_does_not_override_owner_timed_off(mote):
    mote.load_rules({"devices": [LAMP]})
    mote.call("job", action="add", **build_job("next", "lamp on", in_s=10))
    mote.say("/set lamp off for 1m")
    mote.advance(59)
    assert mote.pin(4).levels == [0]


def test_new_job_keeps_its_schedule_after_immediate_restart(mote):
    mote.advance(30)
    jobs = [
        build_job("bell", "notify Bell", cron="10 8 * * *"),
        build_job("feed", "notify Feed", every_s=1200),
    ]
    mote.load_rules({"jobs": jobs})
    mote.advance(minutes=9)
    mote.cut_power(for_s=60)
    mote.advance(minutes=11)
    assert get_notification_texts(mote) == ["Bell", "Feed"]


@pytest.mark.parametrize("wait_s", [60, 70])
def test_job_runs_do_not_overlap(mote, wait_s):
    slow = build_job("slow", "lamp on", f"wait {wait_s}s", "lamp off", "notify Done", every_s=60)
    mote.load_rules({"devices": [LAMP], "jobs": [slow]})
    mote.advance(135)
    assert [notice[:4] for notice in mote.notices] == ["job "] * (wait_s > 60) + ["Done"]


def test_job_blocked_by_limit_notifies_owner(mote):
    mote.load_rules({"devices": [PUMP]})
    mote.call("job", action="add", **build_job("dose", "pump on for 10s", in_s=20))
    mote.say("/set pump on for 2s")
    mote.advance(100)
    assert mote.pin(26).stretches(ON) == [2]
    assert get_notification_texts(mote)[0].startswith(
        "job dose ran, but pump is resting for another 4"
    )


@pytest.mark.parametrize("when", [{"in_s": 590}, {"cron": "5,10 8 * * *"}])
def test_restart_with_full_flash_does_not_repeat_timed_action(make_mote, when):
    mote = make_mote(files={"boot.py": FULL_FLASH_MODULE})
    mote.set_input(5, 1)
    mote.load_rules({"devices": [LAMP, FAN]})
    mote.call(
        "job", action="add", **build_job("dose", "fan 50 for 1s", "lamp off", "notify Now", **when)
    )
    mote.advance(310)
    mote.say("/set lamp on")
    mote.set_input(5, 0)
    mote.advance(300)
    assert mote.pin(4).level == (0 if "in_s" in when else 1) and "Now" in get_notification_texts(
        mote
    )
    mote.cut_power(for_s=1)
    mote.advance(30)
    assert mote.pin(13).stretches(pytest.approx(0.5, abs=0.01)) == [1, 1] * ("cron" in when)
    assert "skipped what a restart could repeat: fan 50 for 1s." in "".join(mote.notices)
    mote.set_input(5, 1)
    mote.advance(30)
    assert ("dose" in mote.say("/jobs")) == ("cron" in when)
