"""Runs are timed from the write to the pin, and engine time stays a small integer on 32 bits."""

import importlib
import re
from pathlib import Path

import pytest

from fuzz import output_model
from fuzz.output_model.generator import generate_scenario
from moteclaw import storage
from moteclaw.reflex import event_log, timestamps
from moteclaw.runtime import system
from support.device_records import build_device

BUTTON_PIN, PUMP_PIN, FAN_PIN = 14, 15, 16
DAY_S = 86_400
UNIX_TIME_ATTRIBUTES = {"last_run_at"}


def build_rule(*actions):
    return {"rules": [{"name": "dose", "when": "button on", "then": list(actions)}]}


def build_job(*actions):
    return {"jobs": [{"name": "dose", "every_s": 600, "then": list(actions)}]}


def start_board_with_slow_flash(make_mote, automations, **pump_fields):
    mote = make_mote("pico-w")
    mote.board.flash.write_delay_ms = 30
    devices = [build_device("pump", "switch", PUMP_PIN, **pump_fields)]
    devices += [build_device("fan", "switch", FAN_PIN, max_on_s=60)]
    devices += [build_device("button", "button", BUTTON_PIN)] * ("rules" in automations)
    mote.load_rules({"devices": devices} | automations)
    mote.advance(5)
    mote.set_input(BUTTON_PIN, 1)
    return mote


@pytest.mark.parametrize(
    ("automations", "pump_fields", "command"),
    [
        ({}, {"max_on_s": 60}, "/set pump on for 1s"),
        ({}, {"max_on_s": 1}, "/set pump on"),
        ({}, {"max_daily_s": 1}, "/set pump on"),
        (build_rule("pump on for 1s"), {}, ""),
        (build_rule("pump on for 1s", "fan on for 2s"), {"max_on_s": 60}, ""),
        (build_rule("fan on", "pump on", "wait 1s", "pump off"), {"max_on_s": 60}, ""),
        (build_rule("pump on"), {"max_on_s": 1, "rest_s": 60}, ""),
        (build_job("pump on for 1s"), {}, ""),
        (build_job("pump on", "wait 1s", "pump off"), {"max_on_s": 60}, ""),
    ],
)
def test_run_is_timed_from_pin_write(make_mote, automations, pump_fields, command):
    mote = start_board_with_slow_flash(make_mote, automations, **pump_fields)
    if command:
        assert "for at most 1 s" in mote.say(command)
    mote.advance(605 if "jobs" in automations else 5)
    assert mote.pin(PUMP_PIN).stretches(1) == [pytest.approx(1, abs=0.02)]


@pytest.fixture
def create_driver(monkeypatch, tmp_path_factory):
    """Return a factory of the output model's driver, whose global changes are undone afterwards."""
    monkeypatch.syspath_prepend(Path(output_model.__file__).parent)
    driver = importlib.import_module("fuzz.output_model.driver")
    for name, value in list(vars(system).items()):
        monkeypatch.setattr(system, name, value)
    for module in (event_log, storage):
        monkeypatch.setattr(module, "open", open, raising=False)
    for name in ("collect", "free_heap_bytes"):
        monkeypatch.setattr(system, name, getattr(system, name, None), raising=False)

    def create_in_new_directory(scenario):
        monkeypatch.chdir(tmp_path_factory.mktemp("state"))
        return driver.Driver(scenario)

    return create_in_new_directory


def list_integers(value):
    if isinstance(value, list | tuple):
        return [number for item in value for number in list_integers(item)]
    return [value] * isinstance(value, int)


def test_rebasing_changes_no_behavior(create_driver, monkeypatch):
    origins_ms = set()

    def run_with_rebasing(runner):
        def rebase_and_advance(duration_s):
            timestamps.rebase_time(runner.engine)
            origins_ms.add(runner.engine.time_origin_ms)
            type(runner).advance_time(runner, duration_s)

        runner.advance_time = rebase_and_advance
        return runner.run_scenario()

    for seed in range(8):
        scenario = generate_scenario(f"rebase {seed}", 100)
        for step in scenario["steps"][::8]:
            step["wait_s"] += 350
        expected_trace = create_driver(scenario).run_scenario()
        with monkeypatch.context() as patch:
            patch.setattr(timestamps, "_BASE_MS", 301_000)  # just over `GRACE_S`
            assert run_with_rebasing(create_driver(scenario)) == expected_trace
    assert len(origins_ms) > 20


def test_timestamps_stay_small_and_long_durations_stay_exact(create_driver):
    scenario = generate_scenario("rebase", 1) | {"steps": []}
    scenario["records"] = [
        ("device", build_device("pump", "switch", 4, max_on_s=10 * DAY_S)),
        ("device", build_device("fan", "switch", 5, max_daily_s=3600)),
        (
            "rule",
            {"name": "late", "when": "pump on", "for_s": 9 * DAY_S, "then": ["fan on for 9s"]},
        ),
    ]
    runner = create_driver(scenario)
    runner.run_scenario()
    engine = runner.engine
    command = {"kind": "set", "source": "owner", "text": "/set pump on"}
    runner.system.spawn(runner.run_step(0, command))
    pump, fan = engine.devices["pump"], engine.devices["fan"]
    for duration_s, expected_values in (
        (9 * DAY_S - 1, (1, 0)),
        (5, (1, 1)),
        (DAY_S - 5, (1, 0)),
        (2, (0, 0)),
        (4 * DAY_S, (0, 0)),
    ):
        runner.advance_time(duration_s)
        assert (pump.value, fan.value) == expected_values
    assert engine.time_origin_ms + engine.now_ms > 1 << 30
    for owner in (engine, pump, fan, pump.limits, fan.limits, *engine.automations):
        for name, value in vars(owner).items():
            if name not in ("time_origin_ms", "digest", "events", "notifications"):
                assert all(abs(number) < 1 << 30 for number in list_integers(value)), name


def test_memory_error_leaves_timestamps_unchanged(create_driver, monkeypatch):
    runner = create_driver(generate_scenario("rebase", 5))
    runner.run_scenario()
    engine, call_count = runner.engine, 0

    def fail_fifth_call(value, shift_ms, max_age_ms):
        nonlocal call_count
        if (call_count := call_count + 1) == 5:
            raise MemoryError
        return -1

    engine.now_ms += 1 << 28
    expected_times = engine.now_ms, engine.next_step_at, engine.time_origin_ms
    monkeypatch.setattr(timestamps, "_shift_value", fail_fifth_call)
    with pytest.raises(MemoryError):
        timestamps.rebase_time(engine)
    assert (engine.now_ms, engine.next_step_at, engine.time_origin_ms) == expected_times


def test_rule_whose_delay_was_removed_still_starts_after_a_rebase(create_driver):
    rule = {"name": "follow", "when": "pump on", "then": ["fan on"]}
    devices = [build_device("pump", "switch", 4), build_device("fan", "switch", 5)]
    records = [*(("device", device) for device in devices), ("rule", rule | {"for_s": 60})]
    runner = create_driver(generate_scenario("rebase", 1) | {"steps": [], "records": records})
    runner.run_scenario()

    def run_for_hours(hours, step):
        runner.system.spawn(runner.run_step(0, step | {"source": "owner"}))
        runner.advance_time(hours * 3600)

    edit = {"kind": "edit", "record_type": "rule", "action": "add", "name": "follow"}
    run_for_hours(70, {"kind": "wait"})
    run_for_hours(2, {"kind": "set", "text": "/set pump on for 1h"})
    run_for_hours(5, edit | {"fields": {"when": "pump on", "then": ["fan on"], "for_s": 0}})
    assert runner.engine.time_origin_ms and not runner.engine.automations[0].hold_ms
    run_for_hours(1, {"kind": "set", "text": "/set pump on"})
    assert runner.engine.devices["fan"].value == 1


def test_every_timestamp_attribute_is_rebased():
    path = Path(timestamps.__file__)
    source = "".join(module.read_text() for module in path.parent.glob("*.py"))
    names = set(re.findall(r"(?<!agent)\.(\w+_(?:at|until|since))\b(?!\()", source))
    rebased_names = set(re.findall(r"\.(\w+) = convert_timestamp\(", path.read_text())) | {
        "expires_at"
    }
    assert names - rebased_names == UNIX_TIME_ATTRIBUTES
