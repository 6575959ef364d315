"""The model's device tools: one set for all boards, with a `board` parameter.

The first request offers `control` without its wiring, `read_devices` and `device_tools`. The last
offers more tools while its call is in the history. Every tool is callable at all times.
"""

import functools
import json
from collections.abc import Collection
from typing import Any

from moteclaw import Fault, Tool, param
from moteclaw.codec.text import unescape_json
from moteclaw.runtime import maybe_await
from moteclaw_host.node.agent.conversation import Conversation, get_current_conversation
from moteclaw_host.node.hardware.request_context import get_turn_fields
from moteclaw_host.node.hardware.router import BoardRouter, run_on_boards
from moteclaw_host.node.hardware.types import STORE_CONTROL

_UNLOCK_TOOL_NAME = "device_tools"
_NOT_FORWARDED = ("memory", "get_current_time", "more_tools", "read_devices", "set_device")
_BOARD_PARAMETER = param("board", str, required=False)
_TOOLS_BY_TOPIC = {
    "rules": ("control", "set_limit", "edit_rule", "device", "rule", "job", "read_log"),
    "pins": (
        "gpio_digital_write", "gpio_digital_read", "gpio_pwm_write", "gpio_analog_read",
        "gpio_pulse_in", "wifi_get_ip", "wifi_get_rssi", "wifi_get_ssid", "wifi_get_mac",
    ),
}  # fmt: skip


def create_tools(router: BoardRouter) -> list[Tool]:
    conversation = get_current_conversation()
    topics = _get_unlocked_topics(conversation) if conversation else set()
    forwarded = {tool.name: tool for tool in _create_forwarded_tools(router, topics)}
    set_device = Tool(
        "set_device",
        "Set an output: on, off, a number, #rrggbb, or auto (by its rules).",
        functools.partial(_call_board_tool, router, "set_device", False),
        param("name", str),
        param("value", str),
        param("for_s", float, required=False),
        _BOARD_PARAMETER,
    )
    tools = [
        Tool(
            "read_devices",
            "Values now.",
            functools.partial(_read_devices, router),
            param("name", str, required=False),
            _BOARD_PARAMETER,
            harmless=True,
        ),
        set_device,
        Tool(
            _UNLOCK_TOOL_NAME,
            "Tools for rules (wiring, limits, logs) or pins.",
            functools.partial(_unlock_tools, router),
            param("topic", tuple(_TOOLS_BY_TOPIC), required=False),
            harmless=True,
        ),
    ]
    store_tool = forwarded.pop("control", None)
    can_write = not (router.profile.is_read_only or (conversation and conversation.read_only))
    if (
        store_tool
        and can_write
        and all(_has_control(router, board_name) for board_name in router.list_boards())
    ):
        tools.insert(0, _create_control_tool(router, store_tool, is_complete="rules" in topics))
        store_tool.name, store_tool.is_offered, set_device.is_offered = STORE_CONTROL, False, False
        store_tool.run = functools.partial(_call_board_tool, router, STORE_CONTROL, False)
        tools.append(store_tool)
    return tools + list(forwarded.values())


def _has_control(router: BoardRouter, board_name: str) -> bool:
    """Return whether the board has `control`. Older firmware is offered `set_device` instead."""
    return router.inventory.get_entry(board_name).has_tool("control")


def _create_control_tool(router: BoardRouter, declared: Tool, *, is_complete: bool) -> Tool:
    """Create `control`. It is marked harmless because each effect runs through a guarded tool."""
    tool = Tool(
        "control",
        "Set outputs, or store a rule.",
        functools.partial(_run_control, router),
        param("when", str, "now, flow < 5, daily 18:30, in 5m"),
        param("do", str, "valve on for 9s; notify TEXT"),
        param("until", str, required=False),
        param("replaces", str, required=False),
        _BOARD_PARAMETER,
        harmless=True,
    )
    if is_complete:
        tool.description, tool.schema = declared.description, declared.schema
    return tool


async def _run_control(router: BoardRouter, /, board: str = "", **arguments: Any) -> str:
    """Have the board compile the call, then run the resulting calls through the turn's tools."""
    conversation = get_current_conversation()
    if not (conversation and conversation.active_runner):
        raise Fault("control is for a model's turn. Call set_device, rule or job.")
    functions: dict[str, Any] = {tool.name: tool.run for tool in conversation.active_runner.tools}
    board_name = await router.inventory.select_board(board, "control", arguments)
    preview = {"op": "node", "step": "preview", "arguments": arguments} | get_turn_fields()
    has_records, commands = await router.send_request(board_name, preview)
    calls = [(STORE_CONTROL, arguments)] * has_records + commands
    if any(name not in functions for name, _ in calls):
        raise Fault("This turn may not do that. It can set an existing output, with when now.")
    results: list[str] = []
    for name, call_arguments in calls:
        try:
            results.append(await maybe_await(functions[name](**call_arguments, board=board_name)))
        except Fault as fault:
            raise Fault(
                " ".join([str(fault), *["Before that:"] * bool(results), *results])
            ) from None
    return "\n".join(results)


def _get_unlocked_topics(conversation: Conversation) -> set[str]:
    """Return the topics of the `device_tools` calls in the history and the current turn."""
    steps = (step for record in conversation.transcript.records for step in record["steps"])
    calls = [
        call["arguments"]
        for step in steps
        for call in step
        if call.get("tool") == _UNLOCK_TOOL_NAME
    ]
    if runner := conversation.active_runner:
        calls += [
            unescape_json(block.body)
            for block in runner.turn.get_blocks()
            if block.name == _UNLOCK_TOOL_NAME
        ]
    return {topic for call in calls for topic in _parse_topics(call)}


def _parse_topics(text: str) -> list[str]:
    return [topic for topic in _TOOLS_BY_TOPIC if topic in text.lower()] or list(_TOOLS_BY_TOPIC)


def _create_forwarded_tools(router: BoardRouter, topics: Collection[str]) -> list[Tool]:
    """Return the boards' tools, with those outside `topics` hidden.

    Each board validates a call against its own declaration, in case two differ.
    """
    tools: dict[str, Tool] = {}
    hidden_names = [
        name for topic in _TOOLS_BY_TOPIC.keys() - topics for name in _TOOLS_BY_TOPIC[topic]
    ]
    for board_name in router.list_boards():
        for name, description, schema_json, harmless in router.inventory.get_entry(
            board_name
        ).tools:
            if name in (*tools, *_NOT_FORWARDED):
                continue
            schema = json.loads(schema_json)
            if "board" not in schema["properties"]:
                schema["properties"]["board"] = {"type": "string"}
                run = functools.partial(_call_board_tool, router, name, harmless)
                tools[name] = Tool(name, description, run, harmless=harmless)
                tools[name].schema = json.dumps(schema, separators=(",", ":")).encode()
                tools[name].is_offered = bool(topics) and name not in hidden_names
    return list(tools.values())


async def _unlock_tools(router: BoardRouter, topic: str = "") -> str:
    await router.readings()  # also fetches a new board's tools
    tools = [
        tool for tool in _create_forwarded_tools(router, _parse_topics(topic)) if tool.is_offered
    ]
    names = [tool.name for tool in tools if tool.harmless or not router.profile.is_read_only]
    return (
        f"You now have: {', '.join(names) or 'no more, since no board answers'}. "
        "A rule or job can use only the devices of the board that it is on."
    )


async def _call_board_tool(
    router: BoardRouter, tool: str, harmless: bool, /, board: str = "", **arguments: Any
) -> str:
    is_general = arguments.get("action") == "list" or (
        tool == "read_log" and not arguments.get("name")
    )
    if is_general and not board and tool in ("device", "rule", "job", "read_log"):
        return await run_on_boards(
            router.list_boards(),
            lambda board_name: router.call_tool(tool, harmless, board_name, **arguments),
        )
    return await router.call_tool(tool, harmless, board, **arguments)


async def _read_devices(router: BoardRouter, name: str = "", board: str = "") -> str:
    if name or board:
        return await router.call_tool("read_devices", True, board, name=name)
    return await run_on_boards(
        router.list_boards(), lambda board_name: router.call_tool("read_devices", True, board_name)
    )
