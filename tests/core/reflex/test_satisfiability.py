"""Refusal of new conditions that can never hold."""

import json

import pytest

from moteclaw import Fault
from moteclaw_host.sim.mote import Mote
from support.automations import DOOR, FAN, LAMP, build_rule
from support.device_records import build_device
from support.irrigation import SOIL

HEATER = build_device("heater", "switch", 25)
DEVICES = [
    SOIL,
    DOOR,
    LAMP,
    FAN,
    build_device("light", "analog", 35),
    build_device("tank", "analog", 32, valid=[100, 900]),
    build_device("level", "analog", 33, backup="light"),
]
NIGHT = "time >= 21:30 and time < 05:00"


@pytest.fixture(scope="module")
def shared_board():
    with Mote() as mote:
        mote.load_rules({"devices": DEVICES})
        yield mote


def test_unsatisfiable_condition_is_rejected(mote):
    rule = {"name": "night", "when": "time >= 21:30 and time < 05:00", "then": ["heater on"]}
    mote.load_rules({"devices": [HEATER]})
    with pytest.raises(Fault, match="21:30"):
        mote.call("rule", action="add", **rule)


@pytest.mark.parametrize(
    "when, until, expected",
    [
        (NIGHT, "", "when can never hold, because `time >= 21:30` contradicts `time < 05:00`. "
         "For a period that spans midnight, write time in 21:30-05:00."),
        ("door and soil < 30 and light > 5 and soil > 60", "",
         "`soil < 30` contradicts `soil > 60`. Correct one of them, or join them with `or`."),
        ("day in mon-fri and day in sat,sun", "",
         "`day in mon,tue,wed,thu,fri` contradicts `day in sun,sat`"),
        ("soil > light and light > soil", "", "`soil > light` contradicts `light > soil`"),
        ("soil > light and light > 200", "", "`soil > light` contradicts `light > 200`"),
        ("door and not door", "", "`door is on` contradicts `not door is on`"),
        ("soil failed and soil < 30", "", "`soil failed` contradicts `soil < 30`"),
        ("door == 2", "", "`door == 2` is never true. Write `door is on` or `door is off`."),
        ("lamp == 0.5", "", "Write `lamp is on` or `lamp is off`."),
        ("soil > 2000", "", "Compare soil with a value within its range, 0 to 100 %."),
        ("fan > 100", "", "within its range, 0 to 100 %."),
        ("light > 4095", "", "within its range, 0 to 4095."),
        ("tank < 100", "", "within its range, 100 to 900."),
        ("time >= 24:00", "", "`time >= 24:00` is never true"),
        ("soil < 30", "soil > 100", "until can never hold, because `soil > 100` is never true"),
        ("soil < 30", "soil < 60",
         "until `soil < 60` holds whenever when `soil < 30` does, so the rule can never begin."),
        ("time >= 22:00", "time >= 06:00", "Write a period as when"),
    ],
)  # fmt: skip
def test_error_quotes_conflict_and_remedy(shared_board, when, until, expected):
    with pytest.raises(Fault) as error:
        shared_board.call("rule", action="add", **build_rule("r", when, "notify A", until=until))
    assert expected in str(error.value) and "rule r: " in str(error.value)


@pytest.mark.parametrize(
    "when, until",
    [
        ("time >= 21:30 or time < 05:00", ""),
        ("soil >= 100", "soil <= 0"),
        ("soil > 30 and soil < 30.5", ""),
        ("soil < 60", "soil < 30"),
        ("soil > 200 or door", ""),
        ("soil failed or soil < 30", "soil > 60"),
        ("soil failed and not soil < 30", ""),
        ("level failed and level < 30", ""),  # the value is its backup's
    ],
)
def test_satisfiable_condition_is_stored(shared_board, when, until):
    rule = build_rule("r", when, "notify A", until=until)
    assert shared_board.call("rule", action="add", **rule).startswith("Stored rule r")


def test_push_checks_conditions_against_pushed_devices(mote):
    mote.load_rules({"devices": [build_device("soil", "analog", 34)]})
    with pytest.raises(Fault, match=r"rule wet: .* 0 to 100 %"):
        mote.load_rules({"devices": [SOIL], "rules": [build_rule("wet", "soil > 900", "notify A")]})


def test_stored_contradiction_survives_until_its_condition_changes(mote):
    rule = build_rule("night", "time >= 21:30", "lamp on")
    mote.load_rules({"devices": [LAMP], "rules": [rule]})
    mote.cut_power()
    stored = mote.board.flash.read("rules.jsonl")
    mote.board.flash.write(
        "rules.jsonl", stored.replace(b'"time >= 21:30"', json.dumps(NIGHT).encode())
    )
    mote.restore_power()
    assert "is below 05:00" in mote.say("/rules")
    mote.call("device", action="add", **DOOR)
    assert "(paused)" in mote.say("/rules pause night")
    mote.load_rules({"devices": [LAMP], "rules": [rule | {"when": NIGHT}]})
    mote.call("rule", action="add", **rule | {"when": NIGHT, "then": ["lamp on for 5s"]})
    with pytest.raises(Fault, match="21:30-04:00"):
        mote.call("rule", action="add", **rule | {"when": NIGHT.replace("05", "04")})


def test_upgrade_reports_stored_contradiction_beside_rule_that_mixes_units(mote):
    devices = [build_device(name, "chip_temperature", unit="°C") for name in ("inside", "outside")]
    rules = [
        build_rule("compare", "inside > outside", "notify A"),
        build_rule("night", "time >= 21:30", "notify B"),
    ]
    mote.load_rules({"devices": devices, "rules": rules})
    mote.cut_power()
    header, inside, *others = map(json.loads, mote.board.flash.read("rules.jsonl").splitlines())
    del header["semantics"]
    inside["unit"], others[-2]["when"] = "°F", NIGHT
    lines = [
        json.dumps(it, separators=(",", ":"), ensure_ascii=False)
        for it in (header, inside, *others)
    ]
    mote.board.flash.write("rules.jsonl", "\n".join([*lines, ""]).encode())
    mote.restore_power()
    mote.advance(5)
    assert any("can never hold" in it and "rule night" in it for it in mote.notices), mote.notices
