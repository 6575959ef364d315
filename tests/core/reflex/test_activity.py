"""Output safety across restarts, sensor failures and day boundaries."""

import pytest

from moteclaw_host.sim import parts
from support.faults import call_catching_fault
from support.irrigation import DRY, OFF, ON, PUMP, SOIL, WATER, WET

LAMP = {"name": "lamp", "kind": "switch", "pin": 4}
FLAG = {"name": "flag", "kind": "switch", "pin": 13}
SOIL_DAMP, SOIL_DISCONNECTED = 2200, 4095


def inject_fault(mote, fault_kind, reading):
    """Cut the power or disconnect the sensor, then resume with the soil at `reading`."""
    if fault_kind == "power":
        mote.cut_power()
        mote.set_input(34, reading)
        mote.restore_power()
    else:
        mote.set_input(34, SOIL_DISCONNECTED)
        mote.advance(5)
        mote.set_input(34, reading)
    mote.advance(10)


@pytest.fixture(params=["power", "sensor"])
def fault_kind(request):
    return request.param


LAMP_ON_RULE = {"name": "lit", "when": "soil > 0", "then": ["lamp on"]}


def test_interlock_stays_latched_after_a_fault(mote, fault_kind):
    cut = {"name": "cut", "when": "soil > 70", "until": "soil < 20", "then": ["lamp off"]}
    lit = {"name": "lit", "when": "soil > 0", "then": ["lamp on"]}
    mote.set_input(34, WET)
    mote.load_rules({"devices": [SOIL, LAMP], "rules": [cut, lit]})
    mote.advance(10)
    for _ in range(2):
        inject_fault(mote, fault_kind, SOIL_DAMP)
    assert 1 not in mote.pin(4).levels
    mote.set_input(34, DRY)
    mote.advance(2)
    assert mote.pin(4).level == 1


def test_then_and_after_actions_run_exactly_once_across_faults(mote, fault_kind):
    then = ["pump on for 10s", "lamp on", "notify dry", "wait 1m", "pump on for 9s", "notify still"]
    dose = {"name": "dose", "when": "soil < 30", "then": then, "after": ["notify over"]}
    mote.set_input(34, DRY)
    mote.load_rules({"devices": [SOIL, PUMP | {"rest_s": 1}, LAMP], "rules": [dose]})
    mote.advance(20)
    for _ in range(3):
        inject_fault(mote, fault_kind, DRY)
        mote.advance(45 * _)
    assert mote.pin(4).level == 1 and mote.pin(26).stretches(ON) == [10]
    inject_fault(mote, fault_kind, WET)
    inject_fault(mote, fault_kind, WET)
    first_words = [notice.split()[0] for notice in mote.notices]
    assert [word for word in first_words if word in ("dry", "still", "over")] == [
        "dry",
        "still",
        "over",
    ]


def test_restart_does_not_resume_an_output_on_a_stale_condition(mote):
    mote.set_input(34, DRY)
    mote.load_rules({"devices": [SOIL, PUMP], "rules": [WATER]})
    mote.advance(20)
    inject_fault(mote, "power", SOIL_DAMP)
    mote.advance(minutes=3)
    assert len(mote.pin(26).stretches(ON)) == 1 and mote.pin(26).level == OFF
    mote.set_input(34, DRY)
    mote.advance(10)
    assert mote.pin(26).level == ON


def test_manual_timed_off_persists_across_restart(mote):
    mote.set_input(34, WET)
    mote.load_rules({"devices": [SOIL, PUMP], "rules": [WATER]})
    mote.say("/set pump off for 10m")
    mote.advance(1)
    inject_fault(mote, "power", DRY)
    assert mote.advance_until(lambda: mote.pin(26).level == ON, 700) == pytest.approx(590, abs=5)


@pytest.mark.parametrize("outage_s, level", [(60, 1), (2 * 3600, 0)])
def test_job_output_is_restored_unless_a_later_job_was_missed(mote, outage_s, level):
    jobs = [
        {"name": "on", "in_s": 5, "then": ["lamp on"]},
        {"name": "off", "in_s": 3600, "then": ["lamp off"]},
    ]
    mote.load_rules({"devices": [LAMP]})
    for job in jobs:
        mote.call("job", action="add", **job)
    mote.advance(20)
    mote.cut_power(for_s=outage_s)
    mote.advance(30)
    assert mote.pin(4).level == level
    assert any("is not redone" in notice for notice in mote.notices) != level
    mote.advance(hours=1)
    assert mote.pin(4).level == 0


def test_toggling_rule_causes_no_flash_writes(mote):
    door = {"name": "door", "kind": "button", "pin": 14}
    light = {"name": "light", "when": "door", "then": ["lamp on"]}
    mote.load_rules({"devices": [door, LAMP], "rules": [light]})
    mote.advance(5)
    before = mote.board.flash.write_count
    for level in (1, 0, 1, 0):
        mote.set_input(14, level)
        mote.advance(5)
    assert mote.board.flash.write_count == before


def test_max_daily_s_applies_to_any_24_hour_window(mote):
    mote.load_rules({"devices": [LAMP | {"max_daily_s": 60}]})
    mote.advance(minutes=50)
    mote.say("/set lamp on")
    mote.advance(hours=23, minutes=58)
    assert "daily total" in call_catching_fault(mote.say, "/set lamp on")
    mote.advance(minutes=2)
    assert "lamp: on" in mote.say("/set lamp on")


def test_slow_sensor_fails_within_seconds_of_a_missed_reading(mote):
    probe = mote.attach(parts.SHT3x(), 21, 22)
    air = {"name": "air", "kind": "sht3x", "pin": 21, "scl": 22, "every_s": 600}
    mote.load_rules({"devices": [air]})
    mote.advance(5)
    assert mote.readings()["air"] is not None
    probe.unplug()
    mote.advance(605)
    assert mote.readings()["air"] is None


@pytest.mark.parametrize(
    "fields, readings",
    [
        ({"then": ["lamp off for 10m"]}, [WET, SOIL_DAMP]),
        ({"then": ["lamp off"], "for_s": 30}, [WET]),
        (
            {"then": ["lamp off"], "until": "soil < 20", "cooldown_s": 900},
            [WET, DRY, WET, SOIL_DAMP],
        ),
    ],
    ids=["timed", "slow to begin", "in its cooldown"],
)
def test_every_interlock_variant_persists_after_a_fault(mote, fault_kind, fields, readings):
    cut = {"name": "cut", "when": "soil > 70"} | fields
    mote.load_rules({"devices": [SOIL, LAMP], "rules": [cut, LAMP_ON_RULE]})
    for reading in readings:
        mote.set_input(34, reading)
        mote.advance(40)
    level_count = len(mote.pin(4).levels)
    inject_fault(mote, fault_kind, readings[-1])
    assert 1 not in mote.pin(4).levels[level_count - 1 :]
    mote.set_input(34, DRY)
    mote.advance_until(lambda: mote.pin(4).level == 1, 600)


def test_interlock_stays_active_after_timeout_if_its_sensor_failed(mote):
    cut = {"name": "cut", "when": "soil > 70", "then": ["lamp off for 10s"]}
    lit = {"name": "lit", "when": "not flag", "then": ["lamp on"]}
    mote.set_input(34, WET)
    mote.load_rules({"devices": [SOIL, LAMP, FLAG], "rules": [cut, lit]})
    mote.advance(2)
    mote.set_input(34, SOIL_DISCONNECTED)
    mote.advance(20)
    assert 1 not in mote.pin(4).levels


def test_dose_with_wait_is_not_repeated_after_a_fault(mote, fault_kind):
    dose = {"name": "dose", "when": "soil < 30", "then": ["lamp on", "wait 30s", "lamp off"]}
    mote.set_input(34, DRY)
    mote.load_rules({"devices": [SOIL, LAMP], "rules": [dose]})
    mote.advance(25)
    inject_fault(mote, fault_kind, DRY)
    mote.advance(60)
    assert len(mote.pin(4).stretches(1)) == 1


def test_model_timed_off_persists_across_restart(mote):
    mote.set_input(34, DRY)
    mote.load_rules({"devices": [SOIL, LAMP], "rules": [LAMP_ON_RULE]})
    mote.say("/set lamp off for 1m")
    mote.call("set_device", name="lamp", value="off", for_s=300)
    mote.advance(1)
    inject_fault(mote, "power", DRY)
    assert mote.advance_until(lambda: mote.pin(4).level == 1) == pytest.approx(290, abs=5)


@pytest.mark.parametrize("superseded_by", ["paused before", "paused after", "set since"])
def test_superseded_job_output_is_not_restored(mote, superseded_by):
    on = {"name": "on", "cron": "1 8 * * *", "then": ["lamp on"]}
    off = {"name": "off", "cron": "0 20 * * *", "then": ["lamp off"]}
    dry = {"name": "dry", "when": "soil < 30", "then": ["flag on"], "after": ["lamp off"]}
    mote.set_input(34, DRY)
    mote.load_rules({"devices": [SOIL, LAMP, FLAG], "rules": [dry], "jobs": [off, on]})
    mote.advance(90)
    assert mote.pin(4).level == 1
    if superseded_by == "paused before":
        mote.say("/jobs pause on")
        mote.advance(0.5)
    mote.drop_wifi()
    inject_fault(mote, "power", WET if superseded_by == "set since" else DRY)
    if superseded_by == "paused after":
        mote.say("/jobs pause on")
    mote.say("/time 2026-06-01 08:05")
    mote.advance(5)
    assert mote.pin(4).level == 0


def test_toggling_persisted_rule_throttles_flash_writes(mote):
    light = {"name": "light", "when": "soil < 30", "then": ["lamp on"], "after": ["lamp off"]}
    mote.load_rules({"devices": [SOIL, LAMP], "rules": [light]})

    def writes_in_two_minutes():
        before = mote.board.flash.write_count
        for reading in (DRY, WET) * 15:
            mote.set_input(34, reading)
            mote.advance(4)
        return mote.board.flash.write_count - before

    assert writes_in_two_minutes() > 3 * writes_in_two_minutes()
