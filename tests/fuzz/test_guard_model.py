"""Checks guards, setpoints and dynamic actions on generated scenarios, with the real engine.

The scenarios run in the driver of `fuzz.output_model`. The checker here uses only their traces.
"""

import math
import random

import pytest

from fuzz.harness import SCALE, SEED
from fuzz.test_output_model import run_driver

SCENARIO_COUNT, STEP_COUNT = 12, 120
MOTORS, MIN_RUN_S, MAX_RUN_S = ("up", "down", "slow"), 20, 45
DEVICES = [
    {"name": "door", "kind": "button", "pin": 1},
    {"name": "tank", "kind": "analog", "pin": 2},
    {"name": "temp", "kind": "analog", "pin": 3},
    {"name": "target", "kind": "number", "value": 20},
    {"name": "excess", "kind": "formula", "expression": "max(temp - target, 0)"},
    {"name": "up", "kind": "switch", "pin": 4, "interlock": "g", "inhibit": "door"},
    {"name": "down", "kind": "switch", "pin": 5, "interlock": "g", "min_on_s": 5},
    {"name": "slow", "kind": "pwm", "pin": 6, "interlock": "g", "max_on_s": MAX_RUN_S, "rest_s": 2},
    {"name": "pump", "kind": "switch", "pin": 7, "min_on_s": MIN_RUN_S, "inhibit": "tank < 10"},
    {"name": "fan", "kind": "pwm", "pin": 8},
]
FIXED_RULES = [
    {"name": "chill", "when": "excess > 5", "then": ["pump on"]},
    {"name": "follow", "when": "temp >= 0", "then": ["fan = (temp - target) * 10"]},
]
CONDITIONS = ("door", "not door", "temp > target", "tank - temp > 20", "change(temp, 30s) > 4")
ACTIONS = (
    *("up on", "up on for 3s", "up blink every 4s", "up toggle", "up off"),
    *("down on", "down on for 9s", "down toggle", "down off"),
    *("slow 50", "slow 100 over 20s", "slow 0 over 10s", "slow 30 for 4s"),
)


def generate_automation(rng, index):
    actions = [rng.choice(ACTIONS)]
    actions += [f"wait {rng.randint(1, 4)}s", rng.choice(ACTIONS)] * (rng.random() < 0.5)
    fields = {"name": f"a{index}", "then": actions, "when": rng.choice(CONDITIONS)}
    if index == 3:
        return "job", fields | {"every_s": rng.randint(20, 90)}
    return "rule", fields | {"after": [rng.choice(ACTIONS)]} if rng.random() < 0.3 else fields


def generate_step(rng):
    approval = {"answer_s": 0, "is_approved": True}
    match rng.choices(("input", "owner", "model", "edit", "cut", "wait"), (9, 4, 2, 2, 1, 2))[0]:
        case "input":
            sensor = rng.choice(("door", "tank", "temp"))
            raw = rng.randint(0, 1) if sensor == "door" else rng.choice((None, *range(0, 50, 4)))
            step = {"kind": "input", "sensor": sensor, "raw": raw}
        case "owner":
            texts = (*ACTIONS, "up auto", "down auto", "slow auto", f"target {rng.randint(10, 30)}")
            step = {"kind": "set", "source": "owner", "text": "/set " + rng.choice(texts)}
        case "model":
            output, value = rng.choice(MOTORS), rng.choice(("on", "off", "auto"))
            step = {"kind": "set", "source": "model", "output": output, "value": value, "for_s": 0}
        case "edit":
            record_type, fields = generate_automation(rng, rng.randrange(4))
            if rng.random() < 0.4:
                record_type, fields = (
                    "device",
                    {"name": rng.choice(MOTORS), "pin": rng.randint(9, 99)},
                )
            step = {"kind": "edit", "source": "owner", "action": "add", "name": fields["name"]}
            step |= {"record_type": record_type, "fields": fields}
        case "cut":
            trigger = rng.choice(("now", "after_pin", "after_write"))
            step = {"kind": "cut", "trigger": trigger, "off_s": 0, "keeps_clock": True}
        case _:
            step = {"kind": "wait"}
    return step | approval | {"wait_s": rng.choice((1, 1, 2, 5, 12, 40))}


def generate_scenario(seed):
    rng = random.Random(seed)
    dead_time_s = rng.randint(1, 4)
    devices = [it | {"dead_time_s": dead_time_s} if "interlock" in it else it for it in DEVICES]
    records = [("device", it) for it in devices] + [("rule", it) for it in FIXED_RULES]
    return {
        "dead_time_s": dead_time_s,
        "settings": {"timezone": "UTC", "timezone_rule": "UTC0", "override_s": 60},
        "unix_time": 1_800_000_000,
        "inputs": {"door": 0, "tank": 30, "temp": 20},
        "records": records + [generate_automation(rng, index) for index in range(4)],
        "steps": [generate_step(rng) for _ in range(STEP_COUNT)],
    }


class GuardChecker:
    def __init__(self, scenario):
        self.dead_time_s, self.steps, self.now = scenario["dead_time_s"], scenario["steps"], 0
        self.pins, self.changed_at, self.raw, self.target = {}, {}, {}, 20
        self.disturbed_at = 0  # the last restart, or failure of the pump's sensor
        self.reversal_count, self.last_motor = 0, None

    def handle_event(self, time, kind, *arguments):
        if time > self.now:
            self.check_settled_state()
            self.now = time
        match kind, *arguments:
            case "error", message:
                raise AssertionError(message)
            case "boot", _:
                self.pins, self.raw, self.disturbed_at = {}, {}, time
                self.changed_at = dict.fromkeys((*MOTORS, "pump", "fan"), time)
            case "records", records:
                self.target = next((it["value"] for it in records if "value" in it), 20)
            case "result", index, "" if "target" in self.steps[index].get("text", ""):
                self.target = int(self.steps[index]["text"].split()[-1])
            case "read", name, raw:
                self.raw[name] = raw
                self.disturbed_at = time if name == "temp" and raw is None else self.disturbed_at
            case "pin", name, value:
                self.check_write(name, value)
                if bool(value) != bool(self.pins.get(name)):
                    self.changed_at[name] = time
                self.pins[name] = value

    def check_write(self, name, value):
        assert 0 <= value <= (100 if name in ("slow", "fan") else 1)
        if name in MOTORS and value and not self.pins.get(name):
            for other in set(MOTORS) - {name}:
                assert not self.pins.get(other), f"{name} and {other} are both active"
                assert self.now - self.changed_at[other] >= self.dead_time_s, "no dead time"
            self.reversal_count += self.last_motor != name
            self.last_motor = name
        if name == "pump" and not value and self.pins.get(name) and not self.is_pump_inhibited():
            is_complete = self.now - self.changed_at[name] >= MIN_RUN_S
            assert is_complete or self.disturbed_at >= self.changed_at[name], "a short run"

    def is_pump_inhibited(self):
        return self.raw.get("tank") is None or self.raw["tank"] < 10

    def check_settled_state(self):
        pins, temp = self.pins, self.raw.get("temp")
        assert not (pins.get("up") and self.raw.get("door", 1)), "up ignores its inhibit"
        assert not (pins.get("pump") and self.is_pump_inhibited()), "pump ignores its inhibit"
        assert not (pins.get("pump") and temp is None), "pump ignores a failed sensor"
        assert not pins.get("slow") or self.now - self.changed_at["slow"] < MAX_RUN_S
        if pins.get("pump") and temp - self.target <= 5:
            assert self.now - self.changed_at["pump"] <= MIN_RUN_S, "pump outlasts its minimum"
        expected = 0 if temp is None else min(max((temp - self.target) * 10, 0), 100)
        assert math.isclose(pins.get("fan", 0), expected), f"fan is not at {expected}"


@pytest.mark.parametrize("interpreter", ["CPython", "MicroPython"])
@pytest.mark.parametrize("batch_index", range(max(SCALE // 10, 1)))
def test_generated_scenarios_keep_guards(batch_index, interpreter):
    seeds = [f"{SEED} {interpreter} {batch_index} {index}" for index in range(SCENARIO_COUNT)]
    scenarios, reversal_count = list(map(generate_scenario, seeds)), 0
    for seed, scenario, trace in zip(
        seeds, scenarios, run_driver(interpreter, scenarios), strict=True
    ):
        checker = GuardChecker(scenario)
        for index, event in enumerate(trace):
            try:
                checker.handle_event(*event)
            except AssertionError as error:
                events = [
                    [*it, scenario["steps"][it[2]]] if it[1] == "step" else it
                    for it in trace[max(index - 25, 0) : index + 1]
                    if it[1] not in ("readings", "records", "stored", "write")
                ]
                pytest.fail("\n".join(map(str, [f"Seed {seed!r}: {error}", *events])), False)
        reversal_count += checker.reversal_count
    assert reversal_count > 10 * SCENARIO_COUNT
