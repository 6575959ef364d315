"""Decides which of the model's edits need the owner's approval."""

from moteclaw.errors import Fault
from moteclaw.reflex.actions import EFFECT_INTERLOCK, get_action_effect
from moteclaw.reflex.arbitration import PRIORITY_INTERLOCK, PRIORITY_INTERLOCK_FAULT
from moteclaw.reflex.conditions import evaluate_condition
from moteclaw.reflex.dependencies import expand_operands, find_derived_sensors, list_read_words
from moteclaw.reflex.lexer import (
    get_short_name,
    parse_output_value,
    split_action,
)
from moteclaw.reflex.output import Output
from moteclaw.reflex.state import DEFAULT_DEAD_TIME_S
from moteclaw.storage import read_records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    from moteclaw.reflex.automation import Automation
    from moteclaw.reflex.editor import Proposal
    from moteclaw.reflex.engine import Engine
    from moteclaw.reflex.sensor import Sensor
    from moteclaw.storage import Record


_UPPER_LIMIT_FIELDS = ("max_on_s", "max_off_s", "max_daily_s")
_LOWER_LIMIT_FIELDS = ("rest_s", "ask")


def find_affected_outputs(
    engine: "Engine", proposals: "list[Proposal]", request: "Record"
) -> "list[str]":
    """Return the outputs that these changes could make less safe.

    An output whose safe state is not off runs from power-on, so a model cannot choose that alone:
    the owner approves it, or has said so in the prompt.
    """
    needs_explicit_request = request.get("unattended") or (
        "text" in request and not _is_default_on_requested(request)
    )
    names = set()
    for _, old, new in proposals:
        if old and new and old.get("kind") == "number" and "valid" in old:  # noqa: SIM102
            if dict(old, value=new.get("value")) == new:  # the owner has allowed that range
                if old["valid"][0] <= new["value"] <= old["valid"][1]:
                    continue
                names.add(get_short_name(new))
        if request and new and new.get("kind") == "number" and _widens_range(old, new):
            names.add(get_short_name(new))  # within `valid`, later changes need no approval
        names.update(_find_protected_outputs(engine, old, new))
        if request and new and "then" in new and new != old:  # an owner's script has no request
            names.update(_find_activated_outputs(engine, new, request))
        if old and new != old and request.get("unattended"):
            names.update(_find_interlocked_outputs(engine, old["name"]))
        if (
            needs_explicit_request
            and new
            and new.get("safe") not in (None, (old or {}).get("safe"))
        ):
            names.add(get_short_name(new))
    return sorted(names)


def _widens_range(old: "Record | None", new: "Record") -> bool:
    before, after = old and old.get("valid"), new.get("valid")
    return bool(after and not (before and before[0] <= after[0] and after[1] <= before[1]))


def record_created_outputs(engine: "Engine", request: "Record", names: "list[str]") -> None:
    """Record that the turn of `request` has created the devices `names`."""
    turn = request.setdefault("turn", -engine.reload_count)
    engine.created_outputs = turn, _get_created_names(engine, request) + names


def _get_created_names(engine: "Engine", request: "Record") -> "list[str]":
    turn, names = engine.created_outputs or (None, [])
    return names if turn == request.get("turn") else []


def _find_activated_outputs(engine: "Engine", record: "Record", request: "Record") -> "list[str]":
    """Invariant 4: return the guarded outputs that `record` activates, unless they are new."""
    actions = [split_action(action) for action in record["then"] + record.get("after", [])]
    return [
        output.name
        for output in engine.outputs
        for name, arguments in actions
        if name == output.name
        and _is_activation(output, arguments)
        and is_protected(output)
        and name not in _get_created_names(engine, request)
    ]


def _is_activation(output: Output, arguments: str) -> bool:
    word = arguments.lower().partition(" for ")[0]
    try:
        return parse_output_value(output.name, word, output.highest, output.unit) != output.safe
    except Fault:  # the same edit changes the output's range or unit
        return True


def _find_interlocked_outputs(engine: "Engine", name: str) -> "list[str]":
    """Return the outputs of the interlock rule `name`, or of those that read the device `name`."""
    return [
        output.name
        for rule in engine.automations
        for output in rule.outputs
        if rule.is_rule
        and rule.interlock_mask
        and name in [rule.name] + ["device " + it.name for it in expand_operands(rule.inputs)]
    ]


def _is_default_on_requested(request: "Record") -> bool:
    text = request["text"].lower()
    phrases = "safe when on,safe state is on,on by default".split(",")  # noqa: SIM905
    return any([phrase in text and "not " + phrase not in text for phrase in phrases])


def _find_protected_outputs(
    engine: "Engine", old: "Record | None", new: "Record | None"
) -> "list[str]":
    if old == new:
        return []
    record_type, name = (old or new or {})["name"].split()
    if record_type != "device":
        changed, added = _get_action_targets(old), _get_action_targets(new)
    elif not old:
        return []
    elif new and engine.devices[name].highest and _is_stricter(old, new):
        # Keeping this output safe can end an interlock that tests it.
        return (
            find_at_risk_outputs(engine, [name]) if is_tested(engine, engine.devices[name]) else []
        )
    else:
        changed, added = _find_device_dependents(engine, name), []
    affected_names = [
        output.name for output in engine.outputs if output.name in changed and is_protected(output)
    ]
    affected_names += [
        output.name
        for output in engine.outputs
        if output.name in added and output.requires_approval
    ]
    if old:  # invariant 3: an edit must not release an output that a rule is holding safe
        affected_names += [
            output.name
            for output in engine.outputs
            for request in output.requests
            if output.name in changed
            and request.priority & (PRIORITY_INTERLOCK | PRIORITY_INTERLOCK_FAULT)
            and (record_type == "device" or request.source == old["name"])
        ]
    changed_outputs = [output for output in engine.outputs if output.name in changed + added]
    if any([is_tested(engine, output) for output in changed_outputs]):
        affected_names += find_dependent_outputs(engine, changed) + find_at_risk_outputs(
            engine, added
        )
    return affected_names


def _find_device_dependents(engine: "Engine", name: str) -> "list[str]":
    """Return the device `name`, and the outputs of the rules, jobs and inhibits that use it."""
    dependent_names, names = [name], find_derived_sensors(engine.path, name)
    for record in read_records(engine.path):
        target_names = _get_action_targets(record) if "then" in record else [get_short_name(record)]
        # Rewiring an output restarts the rules that set it, including interlocks.
        words = list_read_words(record) + target_names * record["name"].startswith("rule ")
        if any([word in names for word in words]):
            dependent_names += target_names
    return dependent_names


def is_tested(engine: "Engine", output: "Output | Sensor") -> bool:
    """Return whether a rule, a job or an inhibit reads `output`."""
    inputs = sum([automation.inputs for automation in engine.automations], ())
    inputs = sum([it.inhibit_guard.inputs for it in engine.outputs if it.inhibit_guard], inputs)
    if output not in inputs and any([hasattr(operand, "inputs") for operand in inputs]):
        return output in expand_operands(inputs)
    return output in inputs


def _get_action_targets(record: "Record | None") -> "list[str]":
    """Return the first word of each action: an output name, or a verb such as `notify`."""
    actions = record["then"] + record.get("after", []) if record else []
    return [split_action(action)[0] for action in actions]


def _is_stricter(old: "Record", new: "Record") -> bool:
    for field in list(old) + list(new):
        before, after = old.get(field, 0), new.get(field, 0)
        if field == "dead_time_s":
            stricter = (after or DEFAULT_DEAD_TIME_S) >= (before or DEFAULT_DEAD_TIME_S)
        elif field in ("inhibit", "interlock"):
            stricter = before in (0, after)
        elif field in _UPPER_LIMIT_FIELDS:
            stricter = not before or 0 < after <= before
        else:
            stricter = after >= before if field in _LOWER_LIMIT_FIELDS else after == before
        if not stricter:
            return False
    return True


def find_dependent_outputs(engine: "Engine", names: "list[str]") -> "list[str]":
    """Return the names of the protected outputs that depend on the outputs in `names`."""
    return [output.name for _, output in _find_dependencies(engine, names)]


def find_at_risk_outputs(
    engine: "Engine", names: "list[str]", engaged_rules: "Sequence[Any]" = ()
) -> "list[str]":
    """Return the outputs that setting `names` could start without approval or free from an
    interlock.
    """
    return [
        output.name
        for rule, output in _find_dependencies(engine, names)
        if output.requires_approval
        or (
            rule not in engaged_rules
            and (rule is output.inhibit_guard or _is_interlock(rule, output))
        )
    ]


def find_at_risk_outputs_for_value(engine: "Engine", output: Output, value: float) -> "list[str]":
    """Like `find_at_risk_outputs`, but ignore the interlocks that `value` would activate."""
    simulated_output = Output(output.name)
    simulated_output.value = value
    conditions: list[tuple[Any, Any]] = [
        (rule, rule.when) for rule in engine.automations if output not in rule.until
    ]
    guards = [it.inhibit_guard for it in engine.outputs if it.inhibit_guard]
    engaged_rules = [
        rule
        for rule, code in conditions + [(guard, guard.condition_code) for guard in guards]
        if evaluate_condition(tuple([simulated_output if it is output else it for it in code]))
        and not any([hasattr(operand, "inputs") for operand in rule.inputs])  # not simulated
    ]
    return sorted(set(find_at_risk_outputs(engine, [output.name], engaged_rules)))


def _find_dependencies(engine: "Engine", names: "list[str]") -> "list[tuple[Any, Output]]":
    """Return each protected output that depends on `names`, with the rule, job or inhibit."""
    reachable = [candidate for candidate in engine.outputs if candidate.name in names]
    readers: list[tuple[Any, Any]] = [(rule, rule.outputs) for rule in engine.automations]
    readers += [(it.inhibit_guard, (it,)) for it in engine.outputs if it.inhibit_guard]
    dependencies: list[tuple[Any, Output]] = []
    for tested_output in reachable:  # the list grows during iteration
        for reader, outputs in readers:
            for output in outputs if tested_output in expand_operands(reader.inputs) else ():
                if is_protected(output) and output.name not in names:
                    dependencies.append((reader, output))
                if output not in reachable:
                    reachable.append(output)
    return dependencies


def _is_interlock(rule: "Automation", output: Output) -> bool:
    return (
        output in rule.then
        and get_action_effect(rule.then, rule.then.index(output), output.safe) == EFFECT_INTERLOCK
    )


def is_protected(output: Output) -> bool:
    """Return whether `output` has limits or guards, needs approval, or is safe when not off."""
    return bool(output.limits or output.guard_fields or output.requires_approval or output.safe)
