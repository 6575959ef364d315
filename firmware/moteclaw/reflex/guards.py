"""Installs an output's guards: its `inhibit`, `interlock` and `min_on_s`."""

from moteclaw.reflex.binding import bind_code, get_noise_ms
from moteclaw.reflex.conditions import parse_condition
from moteclaw.reflex.inhibit import Inhibit
from moteclaw.reflex.interlock_group import InterlockGroup
from moteclaw.reflex.minimum_run import MinimumRun
from moteclaw.reflex.state import DEFAULT_DEAD_TIME_S
from moteclaw.reflex.validation import list_input_names

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.reflex.engine import Engine
    from moteclaw.reflex.output import Output
    from moteclaw.storage import Record


def configure_guards(engine: "Engine", output: "Output", fields: "Record") -> None:
    """Install the guards in `fields`. An unchanged one keeps its state."""
    if "inhibit" not in fields:
        output.inhibit_guard = None
    elif not output.inhibit_guard:
        output.inhibit_guard = Inhibit()
    if "min_on_s" in fields:
        output.minimum_run = minimum_run = output.minimum_run or MinimumRun()
        minimum_run.min_run_ms = round(fields["min_on_s"] * 1000)
        minimum_run.ends_at = min(minimum_run.ends_at, engine.now_ms + minimum_run.min_run_ms)
    else:
        output.minimum_run = None
    output.interlock_group = _join_group(engine, output, fields) if "interlock" in fields else None
    output.guard_fields = fields


def _join_group(engine: "Engine", output: "Output", fields: "Record") -> InterlockGroup:
    name, group = "interlock " + fields["interlock"], None
    for device in engine.devices.values():
        if device.is_output and device.interlock_group and device.interlock_group.name == name:
            group = device.interlock_group
    group = group or InterlockGroup(name)
    group.dead_time_ms = max(group.dead_time_ms, _get_dead_time_ms(fields))
    group.dead_time_ends.setdefault(output, 0)  # so the dead time also holds across a restart
    return group


def _get_dead_time_ms(fields: "Record") -> int:
    return round(fields.get("dead_time_s", DEFAULT_DEAD_TIME_S) * 1000)


def link_guards(engine: "Engine") -> None:
    """Bind each inhibit to the running devices, and remove former members from each group."""
    for output in engine.outputs:
        if inhibit := output.inhibit_guard:
            code = parse_condition(output.guard_fields["inhibit"], engine.devices)
            operands: dict[str, Any] = {}
            names = list_input_names([it for it in code if isinstance(it, str)], engine.devices)
            inhibit.inputs = bind_code(engine, names, operands)
            inhibit.condition_code = bind_code(engine, code, operands)
            inhibit.noise_ms = get_noise_ms(inhibit.condition_code)
        if group := output.interlock_group:
            members = [it for it in engine.outputs if it.interlock_group is group]
            for former_member in set(group.dead_time_ends) - set(members):
                group.has_lost_member = True
                group.member_claims.pop(former_member, None)
                group.dead_time_ends = {member: 0 for member in members}
            group.dead_time_ms = max([_get_dead_time_ms(it.guard_fields) for it in members])
    # An inhibit that tests another output then sees a change of it in the same step.
    engine.outputs = tuple(sorted(engine.outputs, key=lambda it: (bool(it.inhibit_guard), it.name)))
