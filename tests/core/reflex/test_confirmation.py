"""The text of confirmations. tests/fuzz/test_confirmation.py compares it with the pins."""

import pytest

from moteclaw_host.sim.mote import Mote
from support.automations import DOOR, FAN, LAMP, build_job, build_rule
from support.device_records import build_device
from support.irrigation import SOIL

DEVICES = [
    SOIL,
    DOOR,
    LAMP,
    FAN,
    build_device("zone1", "switch", 21),
    build_device("zone2", "switch", 22),
    build_device("pump", "switch", 26, max_on_s=120),
    build_device("vent", "servo", 18, safe="90"),
    build_device("strip", "neopixel", 19),
]
LOCKOUT = (
    "At its limit of 2 min, pump rests 1 min and retries; the 4th time in a row it is locked out"
)


@pytest.fixture(scope="module")
def shared_board():
    with Mote() as mote:
        mote.load_rules({"devices": DEVICES})
        yield mote


def store_record(mote, tool, record):
    """Return the confirmation of `record` without its prefix, and remove the record."""
    confirmation = mote.call(tool, True, action="add", **record)
    mote.call(tool, True, action="remove", name=record["name"])
    return confirmation.partition(": ")[2]


@pytest.mark.parametrize(
    "then, expected",
    [
        (["zone1 on for 10m", "zone2 on for 600s"],
         "turn zone1 on for 10m and at the same time turn zone2 on for 10m."),
        (["zone1 on for 10m", "wait 10m", "zone2 on for 1.5h"],
         "turn zone1 on for 10m and meanwhile wait 10m, then turn zone2 on for 90m."),
        (["lamp on for 0.25s", "notify Done"],
         'turn lamp on for 0.25s and at the same time say "Done".'),
        (["lamp on", "wait 5s", "lamp off"], "turn lamp on, then wait 5s, then turn lamp off."),
        (["lamp on for 10s", "lamp off"], "turn lamp off."),
        (["lamp off for 1h"], "hold lamp off for 1h."),
        (["lamp 1", "fan 60"],
         "turn lamp on and set fan to 60 %. This leaves fan at 60 % until something else sets it. "
         "This leaves lamp on until something else sets it."),
        (["strip red for 1s"], "set strip to red for 1s."),
        (["pump on"], "turn pump on. This leaves pump on for at most 2 min."),
        (["pump on", "wait 5m", "pump off"],
         "turn pump on, then wait 5m, then turn pump off. At its limit of 2 min, pump stops."),
    ],
)  # fmt: skip
def test_job_confirmation(shared_board, then, expected):
    job = build_job("j", *then, every_s=86_400)
    assert store_record(shared_board, "job", job) == "Every 1 d, " + expected


@pytest.mark.parametrize(
    "then, fields, expected",
    [
        (["lamp on"], {}, "turn lamp on. When that stops, let lamp go back to off."),
        (["lamp on", "wait 5m"], {}, "turn lamp on. When that stops, let lamp go back to off."),
        (["lamp off", "notify Hot"], {},
         'hold lamp off, then say "Hot". When that stops, release lamp.'),
        (["vent 90"], {"cooldown_s": 60},
         "hold vent at 90 deg. When that stops, release vent. "
         "It starts at most once in 1 min, but that never delays a hold."),
        (["pump on for 30s"], {},
         "turn pump on for 30s. This finishes even if the condition stops."),
        (["lamp on", "wait 5m", "notify Open"], {},
         'turn lamp on, then wait 5m, then say "Open". This finishes even if the condition stops. '
         "When it has stopped and the waits are over, let lamp go back to off."),
        (["lamp on for 5m"], {"until": "soil > 60"},
         "turn lamp on for 5m. When soil is above 60 %, cancel what is left, "
         "and let lamp go back to off."),
        (["lamp on", "fan on"], {"after": ["wait 5m", "lamp off"]},
         "turn lamp on and turn fan on. When that stops, let fan go back to 0 %, and wait 5m, "
         "then turn lamp off. During the wait, lamp continues as before."),
        (["notify Open"], {"after": ["lamp on"]},
         'say "Open". When that stops, turn lamp on. '
         "This leaves lamp on until something else sets it."),
    ],
)  # fmt: skip
def test_rule_confirmation(shared_board, then, fields, expected):
    rule = build_rule("r", "door", *then, **fields)
    assert store_record(shared_board, "rule", rule) == "When door is on, " + expected


@pytest.mark.parametrize(
    "then, fields, can_lock_out",
    [
        (["pump on"], {}, True),
        (["pump on", "wait 3m", "pump off"], {}, True),
        (["pump on", "wait 1m", "pump off"], {}, False),
        (["pump on for 1m"], {"repeat_s": 30}, True),
        (["pump on for 1m"], {"repeat_s": 600}, False),
        (["pump off"], {}, False),
    ],
)
def test_lockout_is_mentioned_only_if_possible(shared_board, then, fields, can_lock_out):
    confirmation = store_record(shared_board, "rule", build_rule("r", "door", *then, **fields))
    assert (LOCKOUT in confirmation) == can_lock_out


def test_paused_rule_has_the_same_description(mote):
    mote.load_rules({"devices": DEVICES, "rules": [build_rule("r", "when soil < 30", "pump on")]})
    description = mote.say("/rules r")
    assert description.startswith("rule r: When soil is below 30 %, turn pump on.")
    assert mote.say("/rules pause r") == "Stored " + description.replace("r:", "r (paused):", 1)


def test_approval_question_uses_devices_of_the_same_batch(mote):
    mote.load_rules({"devices": [LAMP | {"ask": True}]})
    new_devices = [
        {"name": "door", "kind": "button", "pin": 14},
        {"name": "fan", "kind": "pwm", "pin": 13},
    ]
    result = mote.call(
        "control", True, when="door is on", do="lamp on and fan 60", new_devices=new_devices
    )
    description = (
        "When door is on, turn lamp on and set fan to 60 %. "
        "When that stops, let fan go back to 0 %, and let lamp go back to off."
    )
    assert description in mote.questions[0] and description in result


@pytest.mark.parametrize(
    "when, can_improve",
    [
        ("door", False),
        ("door > 0", False),
        ("time >= 18:30", False),
        ("fan > 50", False),
        ("soil == 0", False),
        ("door and not soil>=30", True),
    ],
)
def test_progress_is_mentioned_only_for_a_threshold(shared_board, when, can_improve):
    rule = {"name": "fill", "when": when, "then": ["pump on"]}
    ending = LOCKOUT + ", unless the reading is improving" * can_improve + "."
    assert store_record(shared_board, "rule", rule).endswith(ending)


def test_listing_is_a_prefix_of_each_confirmation(mote):
    rules = [
        {"name": f"r{'x' * count}", "when": "door", "then": [f"notify {'a' * count}", "pump on"]}
        for count in range(1, 17)
    ]
    mote.load_rules({"devices": DEVICES, "rules": rules})
    for rule, line in zip(rules, mote.say("/rules").splitlines()[:-1], strict=True):
        assert line == mote.say("/rules " + rule["name"]).removeprefix("rule ")[:62] + "..."
