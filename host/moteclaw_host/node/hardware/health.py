"""Checks a board's health, for `doctor` and `devices`."""

from moteclaw import Fault
from moteclaw_host.node.drivers import declarations
from moteclaw_host.node.hardware.extension import Hands
from moteclaw_host.node.hardware.types import LOCAL_BOARD
from moteclaw_host.node.rules.engine import OfflineEngine


async def check_board_health(hands: Hands, board_name: str) -> str:
    """Return a summary. Raise Fault if the board is unavailable or a device has failed."""
    if board_name == LOCAL_BOARD:
        declarations.load_records(OfflineEngine(hands.profile), hands.profile)
    snapshot = await hands.fetch_snapshot(board_name)
    if failed := [
        f"{device.name}: {device.problem}" for device in snapshot.devices if device.problem
    ]:
        raise Fault("; ".join(failed) + ".")
    return f"devices: {len(snapshot.devices)}, rules and jobs: {len(snapshot.automations)}"
