"""The functions of the compact tools, which `tools.control` declares."""

from moteclaw import timezone
from moteclaw.agent import tool_calls
from moteclaw.agent.tool import CONFIRMATION_HINT
from moteclaw.control.compiler import compile_control, compile_limit
from moteclaw.control.intent import require_new_part
from moteclaw.control.revisions import find_automation
from moteclaw.control.stated_wiring import find_sensor
from moteclaw.control.tokens import get_pin_number, tokenize_text
from moteclaw.errors import Fault, create_retry_fault
from moteclaw.reflex import confirmation, editor
from moteclaw.reflex.descriptions import format_device_status
from moteclaw.reflex.editor import Edit, free_heap, free_heap_for_edit
from moteclaw.reflex.lexer import get_short_name
from moteclaw.runtime import partial, system
from moteclaw.storage import read_records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from moteclaw.control.planning import Plan
    from moteclaw.reflex.context import CallContext
    from moteclaw.storage import Record

_POLL_MS = 100
_FIRST_READING_MS = 3000


async def handle_control(context: "CallContext", request: "Record", **arguments: "Any") -> str:
    """Nothing is stored or set unless the whole call compiles and its records are valid."""
    await free_heap_for_edit(context.get_engine())
    plan: Plan = await _run_task(partial(compile_control, context, request, arguments))
    lines = [await _store_edits(context, request, plan.edits)] if plan.edits else []
    try:
        for tool_name, tool_arguments in () if request.get("skip_commands") else plan.commands:
            system.collect_garbage()
            tools = context.agent.find_tools(tool_name)
            call = partial(tool_calls.call_tool, tools, tool_name, tool_arguments)
            lines.append(await call(request=request))
    except Fault as fault:
        raise Fault(" ".join([str(fault)] + ["Before that:"] * bool(lines) + lines))
    for name in plan.sensors:
        lines.append(await read_new_sensor(context, name))
    return _append_hint(request, "\n".join(lines))


async def preview_control(context: "CallContext", request: "Record") -> "list[Any]":
    """Compile a call for a node, which runs the commands itself so that its own checks apply.

    Return `[stores_or_reads, commands]`.
    """
    await free_heap(context.get_engine())
    plan: Plan = await _run_task(partial(compile_control, context, request, request["arguments"]))
    return [bool(plan.edits or plan.sensors), plan.commands]


async def handle_limit(context: "CallContext", request: "Record", **arguments: "Any") -> str:
    edit = await _run_task(partial(compile_limit, context, request, arguments))
    return _append_hint(request, await _store_edits(context, request, [edit]))


async def handle_rule_action(
    context: "CallContext", request: "Record", name: str, action: str
) -> str:
    engine = context.get_engine()
    record_type, name = find_automation(engine, name)
    edit = Edit(record_type, action.replace("delete", "remove"), name, {})
    return _append_hint(request, await _store_edits(context, request, [edit]))


def _append_hint(request: "Record", result: str) -> str:
    """Without this, a small model keeps calling tools until the turn fails."""
    is_last = "text" in request and not request.get("skip_commands")
    return result + CONFIRMATION_HINT * is_last


def _store_edits(context: "CallContext", request: "Record", edits: "list[Edit]") -> "Any":
    return _run_task(partial(editor.apply_edits, context, request, edits))


def _run_task(stage: "Callable[[], Any]") -> "Any":
    """Start a stage in a task of its own, because it needs all of a Pico's stack."""
    system.collect_garbage()
    return system.spawn(stage())


def handle_more_tools(context: "CallContext", request: "Record", topic: str) -> str:
    agent = context.agent
    tools = [
        candidate
        for candidate in agent.find_tools(topic, request.get("read_only"))
        if candidate not in agent.tools
    ]
    if not tools:
        raise Fault(f"No tools for {topic} are enabled for this user.")
    offered_tools = request.get("more_tools", [])
    if tools[0].name not in [tool.name for tool in offered_tools]:
        offered_tools.extend(tools)
    return f"You can now call: {', '.join([tool.name for tool in tools])}."


async def handle_read(context: "CallContext", request: "Record", name: str = "") -> str:
    engine, key = context.get_engine(), "_".join(name.lower().split())
    user_text = request.get("text", "").lower()
    if key in engine.devices:
        # Without the hint, a small model reads every device in turn and then starts to set them.
        hint = " [If this answers the user, reply now.]" * ("has_read" in request)
        request["has_read"] = True
        return format_device_status(engine, key) + hint
    if key in ("time", "date", "clock"):
        return await timezone.get_iso_time(context.agent.settings, context.agent.client.network)
    kind, sensor_pin = find_sensor(user_text) or ("", 0)
    if kind and not _find_device_names(context, sensor_pin):
        raise create_retry_fault(
            'That sensor is new. Call control with {"when": "now", "do": "read probe", '
            '"new_devices": [{"name": "probe", "kind": "%s", "pin": %d}]}.' % (kind, sensor_pin)
        )
    if not request.get("changes") and (
        "sda" in user_text or "pin" in user_text or "add " in user_text
    ):
        require_new_part(request)
    if key in ("", "all"):
        return format_device_status(engine)
    # A rule or job may be named after its pin, as in `pin16_once`.
    names = [record["name"] for record in read_records(engine.path) if record["name"].endswith(key)]
    is_record = f"rule {key}" in names or f"job {key}" in names
    if not is_record and (pin := _parse_pin(key)) is not None:
        hints = "analo adc volt raw аналог 模拟".split()  # noqa: SIM905
        is_analog = any([hint in key or hint in user_text for hint in hints])
        return await _read_pin(context, request, pin, is_analog)
    lines = []
    for record_type in ("rule", "job"):
        if key in ("rules", "jobs") or f"{record_type} {key}" in names:
            rule_name = "" if key in ("rules", "jobs") else key
            lines += await system.spawn(
                confirmation.list_records_async(engine, record_type, rule_name)
            )
    if lines:
        return "\n".join(lines)
    readings = format_device_status(engine)
    raise Fault(f"There is no device {key[:30]}.\n{readings}")


def _parse_pin(key: str) -> "int | str | None":
    for token in tokenize_text(key.replace("_", " ")):
        if (pin := get_pin_number("pin" * token.isdigit() + token)) is not None:
            return pin
    return "LED" if key == "led" else None


def _find_device_names(context: "CallContext", pin: object) -> "list[str]":
    records = read_records(context.get_engine().path)
    return [get_short_name(record) for record in records if record.get("pin") == pin]


async def read_new_sensor(context: "CallContext", name: str) -> str:
    """Wait for the first reading of a sensor that may have been stored a moment ago."""
    sensor = context.get_engine().devices[name]
    for _ in range(_FIRST_READING_MS // _POLL_MS):
        if not sensor.is_output and sensor.read() is None and not sensor.problem:
            await system.sleep_ms(_POLL_MS)
    return format_device_status(context.get_engine(), name)


async def _read_pin(context: "CallContext", request: "Record", pin: object, is_analog: bool) -> str:
    if names := _find_device_names(context, pin):
        return "\n".join([format_device_status(context.get_engine(), name) for name in names])
    tool_name = "gpio_analog_read" if is_analog else "gpio_digital_read"
    tools = context.agent.find_tools(tool_name, request.get("read_only"))
    value = await tool_calls.call_tool(tools, tool_name, {"pin": pin})
    if is_analog:
        return f"Pin {pin} reads {value}, on a scale of 0 to 4095."
    return f"Pin {pin} is {({'0': 'low (0)', '1': 'high (1)'}).get(value, value)}."
