"""Recognizes a command to the safe state on a node, whose devices are on several boards."""

from moteclaw import Fault
from moteclaw.commands import safe_state
from moteclaw.commands.node_requests import DeviceRow
from moteclaw_host.node.hardware.inventory import DeviceInventory
from moteclaw_host.node.hardware.router import BoardRouter


def is_safe_command(router: BoardRouter, text: str) -> bool:
    """Return whether `text` is /safe, or sets an output to its safe value. No board is queried.

    The output may be written as `pump`, `shed pump` or `shed.pump`.
    """
    text = " ".join(text.lower().split())
    if not text.startswith("/set "):
        return safe_state.is_safe_command(text, {})
    arguments = text.removeprefix("/set ")
    return any(
        is_safe_on_board(router.inventory, board_name, "/set " + arguments.removeprefix(prefix))
        for board_name in router.list_boards()
        for prefix in ("", f"{board_name} ", f"{board_name}.")
    )


def is_safe_on_board(inventory: DeviceInventory, board_name: str, text: str) -> bool:
    """Return whether `text` is a command to the safe state on `board_name`."""
    return safe_state.is_safe_command(text, get_board_devices(inventory, board_name))


def get_board_devices(inventory: DeviceInventory, board_name: str) -> dict[str, DeviceRow]:
    """Return the board's devices as the core's parsers take them, with no readings."""
    try:
        entry = inventory.get_entry(board_name)
    except Fault:  # the other boards' entries may be readable
        return {}
    return {
        name: DeviceRow(name, None, unit, "", max_value, safe_value)
        for name, unit, max_value, safe_value in entry.devices
    }
