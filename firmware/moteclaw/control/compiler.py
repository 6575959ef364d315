"""Runs the stages that compile a call of `control` or `set_limit`."""

from moteclaw.control.actions import parse_actions
from moteclaw.control.conditions import create_unknown_fault, parse_triggers
from moteclaw.control.declarations import bind_labels, create_inventory
from moteclaw.control.devices import DeviceTable, Inventory
from moteclaw.control.hints import find_guard_hint
from moteclaw.control.intent import (
    add_requested_message,
    add_requested_waits,
    check_intent,
    check_limit,
    correct_duration,
    correct_units,
    find_durations,
)
from moteclaw.control.planning import build_run_on_actions, create_plan, plan_devices
from moteclaw.control.revisions import plan_edits
from moteclaw.control.schedules import build_fields
from moteclaw.control.statements import apply_statements
from moteclaw.control.sun_triggers import build_sun_fields
from moteclaw.control.tokens import is_in, pop_duration, tokenize_text
from moteclaw.errors import Fault, create_retry_fault
from moteclaw.reflex.editor import Edit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.control.planning import Plan
    from moteclaw.reflex.context import CallContext
    from moteclaw.reflex.engine import Engine
    from moteclaw.storage import Record


async def compile_control(context: "CallContext", request: "Record", arguments: "Record") -> "Plan":
    """Compile the arguments of `control`. Changes nothing, and raises Fault if they are invalid."""
    when, until, do = arguments["when"], arguments.get("until", ""), arguments["do"]
    declarations = arguments.get("new_devices", ())
    _reject_rule_as_output(context.get_engine(), do)
    inventory = create_inventory(context, request, declarations)
    statements, do = _split_statements(do, inventory)
    if request.get("text"):
        bind_labels(when, do, inventory)
    if statements:
        trigger = f"{when} until {until}" if until else "" if when in ("now", "always") else when
        has_actions = bool(do.strip(" ;"))
        apply_statements(context.get_engine(), statements, trigger, has_actions, inventory)
        if not has_actions:
            return create_plan(context, inventory, {}, [])
    fields: Record = {}
    if when != "now" or until:
        start, end = parse_triggers(when, until, do, inventory)
        time_text = " ".join(start.tokens + end.tokens)
        if any([word in time_text for word in ("sunrise", "sunset", "dawn", "dusk")]):
            fields = build_sun_fields(start, end, context.agent.settings)
        else:
            fields = build_fields(start, end, context.agent.settings)
    if token := fields.get("unknown_token"):
        raise create_unknown_fault(token, inventory)
    actions = parse_actions(do, inventory, fields.pop("duration_s", 0))
    if request.get("text"):
        check_intent(request, fields, actions, inventory)
        actions = add_requested_message(request, fields, actions, inventory)
        actions = correct_units(request["text"], fields, actions)
        actions = add_requested_waits(request, actions)
    if fields.get("until") and end.for_s:
        fields["after"] = build_run_on_actions(actions, end.for_s)
    plan = create_plan(context, inventory, fields, actions)
    if fields:
        engine, replaces = context.get_engine(), arguments.get("replaces", "")
        plan.edits.extend(plan_edits(engine, fields, replaces, request))
    return plan


async def compile_limit(context: "CallContext", request: "Record", arguments: "Record") -> Edit:
    """Compile the arguments of `set_limit` to an edit of the output's record."""
    inventory = create_inventory(context, request, ())
    stated = find_durations(request.get("text", ""))
    field_names = {"max_run": "max_on_s", "max_per_day": "max_daily_s", "rest": "rest_s"}
    if request.get("text"):
        # Small models answer a request for a minimum run with the only limit that they know.
        is_run = arguments["limit"] == "max_run" and len(stated) == 1
        if (
            is_run
            and "max" not in request["text"]
            and "min_run" in find_guard_hint(request["text"])
        ):
            field_names["max_run"] = "min_on_s"
        else:
            check_limit(request, arguments["limit"], len(stated))
        bind_labels("", arguments["name"], inventory)
    name, seconds = parse_limit(arguments["name"], arguments["duration"], inventory)
    fields = {field_names[arguments["limit"]]: correct_duration(stated, seconds)}
    for edit in plan_devices(inventory):
        if edit.name == name:
            fields.update(edit.fields)
    return Edit("device", "add", name, fields)


def _split_statements(do: str, inventory: Inventory) -> "tuple[list[str], str]":
    """Return the segments of `do` that configure a device, and the rest of `do`."""
    statements: list[str] = []
    others: list[str] = []
    has_message = False  # whose text may have a semicolon
    for segment in do.replace("\n", ";").split(";"):
        verb, _, rest = segment.lower().strip().partition(" ")
        if verb == "add" and not has_message and rest.startswith(("alarm ", "alert ", "notif")):
            raise create_retry_fault('For a message, use "do": "notify TEXT".')
        has_message = has_message or verb.rstrip(":") in ("notify", "alert", "ask")
        verbs = "interlock inhibit min_run"
        verbs += "" if has_message else " add setpoint formula average median offset"
        is_statement = verb in verbs.split() and verb not in inventory.devices
        (statements if is_statement else others).append(segment)
    return statements, ";".join(others)


def _reject_rule_as_output(engine: "Engine", do: str) -> None:
    name, *words = do.lower().split() or [""]
    rule_names = [automation.name.split()[1] for automation in engine.automations]
    if name in rule_names and name not in engine.devices and words in (["on"], ["off"]):
        action = "resume" if "on" in words else "pause"
        raise create_retry_fault(
            f'{name} is a rule. Call edit_rule with "name": "{name}", "action": "{action}".'
        )


def parse_limit(name: str, duration: str, inventory: Inventory) -> "tuple[str, float]":
    """Return the name of the output that `name` refers to, and `duration` in seconds."""
    table, tokens = DeviceTable(inventory), tokenize_text(name)
    if not (output_name := table.pop_device(tokens + ["limit"])):
        raise table.create_unknown_fault(tokens)
    if not table.devices[output_name]["highest"]:
        raise Fault(f"{output_name} is a sensor, and only an output has limits.")
    # A bare number counts as seconds, which the user's own unit then corrects.
    duration_tokens = tokenize_text(duration + "s" * duration.isdigit()) or ["?"]
    is_removal = is_in(duration_tokens[0], "0 0s 0m none never unlimited infinite off")
    if not ((seconds := pop_duration(duration_tokens, 0)) or is_removal):
        raise create_retry_fault("duration needs a number and a unit, such as 90s, or else none.")
    table.require_stored(output_name)
    return output_name, seconds
