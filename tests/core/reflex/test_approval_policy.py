"""Approval of commands that reach a protected output through a chain of rules."""

import pytest

from moteclaw_host.sim.scripted import Reply, ToolCall
from support.faults import call_catching_fault
from support.irrigation import DRY, ON, PUMP, SOIL, WET

LAMP = {"name": "lamp", "kind": "switch", "pin": 4}
FLAG = {"name": "flag", "kind": "switch", "pin": 13}
SOIL_DAMP, SOIL_DISCONNECTED = 2200, 4095


def test_approval_is_required_through_a_chain_of_unguarded_outputs(mote):
    chain = [
        {"name": "first", "when": "soil < 30", "then": ["flag on"]},
        {"name": "second", "when": "flag", "then": ["lamp on"]},
        {"name": "last", "when": "lamp", "then": ["pump on"]},
    ]
    mote.set_input(34, WET)
    mote.load_rules({"devices": [SOIL, FLAG, LAMP, PUMP | {"ask": True}], "rules": chain})
    for tool, change in [
        ("device", {"action": "add", "name": "soil", "scale": [[1000, 0], [900, 100]]}),
        ("rule", {"action": "add", "name": "first", "when": "soil < 99", "then": ["flag on"]}),
        ("job", {"action": "add", "name": "sly", "in_s": 1, "then": ["flag on"]}),
        ("set_device", {"name": "flag", "value": "on"}),
    ]:
        assert "approv" in call_catching_fault(mote.call, tool, False, **change)
        assert "pump" in mote.questions[-1]
    assert "flag: off" in mote.call("set_device", False, name="flag", value="off")
    assert ON not in mote.pin(26).levels


@pytest.mark.parametrize("when, asked", [("not flag", True), ("flag", False)])
def test_model_may_engage_but_not_bypass_an_interlock(mote, when, asked):
    lock = {"name": "lock", "when": when, "then": ["pump off"]}
    mote.load_rules({"devices": [FLAG, PUMP], "rules": [lock]})
    assert (
        "approve" in call_catching_fault(mote.call, "set_device", False, name="flag", value="on")
    ) == asked


def test_read_only_user_cannot_reconfigure_a_pin_for_analog_read(mote):
    assert "needs an owner" in call_catching_fault(
        mote.request, "say", text="/pin 32 analog", read_only=True
    )
    calls = [ToolCall("more_tools", {"topic": "pins"}), ToolCall("read_devices", {"name": "32"})]
    mote.model.play(Reply(calls=calls), "No")
    mote.request("say", text="What is the analog value of pin 32?", read_only=True)
    assert mote.model.exchanges[-1].results[1].startswith("Error: There is no tool")
    offered = mote.model.exchanges[-1].tools
    assert "gpio_digital_read" in offered and "gpio_analog_read" not in offered


def test_model_cannot_clear_a_manual_off_that_feeds_a_guarded_output(mote):
    chain = [
        {"name": "first", "when": "soil < 30", "then": ["flag on"]},
        {"name": "last", "when": "flag", "then": ["pump on"]},
    ]
    mote.set_input(34, WET)
    mote.load_rules({"devices": [SOIL, FLAG, PUMP | {"ask": True}], "rules": chain})
    mote.say("/set flag off")
    mote.set_input(34, DRY)
    assert "approv" in call_catching_fault(
        mote.call, "set_device", False, name="flag", value="auto"
    )
    mote.advance(30)
    assert ON not in mote.pin(26).levels


def test_approval_is_required_through_an_output_with_a_limit(mote):
    chain = {"name": "chain", "when": "flag", "then": ["pump on"]}
    mote.load_rules({"devices": [FLAG, PUMP | {"ask": True}], "rules": [chain]})
    mote.call("device", True, action="add", name="flag", max_on_s=9999)
    assert "approv" in call_catching_fault(mote.call, "set_device", False, name="flag", value="on")
    assert ON not in mote.pin(26).levels


@pytest.mark.parametrize(
    "value, is_asked", [("false", False), ("0.0", False), ("OFF for 5s", False), ("true", True)]
)
def test_any_spelling_of_the_safe_value_needs_no_approval(mote, value, is_asked):
    mote.load_rules({"devices": [FLAG, PUMP]})
    fields = {"action": "add", "name": "stop", "when": "flag", "then": [f"pump {value}"]}
    mote.model.play(Reply(calls=[ToolCall("rule", fields)]), "Done")
    mote.say("Add the rule", answer=True)
    assert "stop" in mote.say("/rules")
    assert bool(mote.questions) == is_asked
