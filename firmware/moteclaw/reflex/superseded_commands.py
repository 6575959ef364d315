"""Keeps the turn of an earlier prompt from undoing an owner's command to the safe state."""

from moteclaw.errors import Fault
from moteclaw.reflex.actions import parse_output_command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any


def reject_superseded_command(
    devices: "Mapping[str, Any]",
    name: str,
    value: str,
    commanded_at: float,
    prompted_at: "float | None",
) -> None:
    """Raise Fault if `name` was commanded safe after the prompt, and `value` is not safe.

    `commanded_at` and `prompted_at` are on one scale: a board's count of such commands, or a node's
    monotonic clock, which its processes share. `prompted_at` is None outside a turn.
    """
    if prompted_at is None or commanded_at <= prompted_at:
        return
    if (
        value.strip().lower() == "auto"
        or parse_output_command(f"{name} {value}", devices)[1] != devices[name].safe
    ):
        raise Fault(f"The owner set {name} to its safe state after this prompt. Leave it.")
