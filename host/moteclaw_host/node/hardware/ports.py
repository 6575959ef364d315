"""Parses the `boards` setting."""

import re
from collections.abc import Iterable

from moteclaw import Fault
from moteclaw_host.node.hardware.types import LOCAL_BOARD


def is_valid_board_name(name: str) -> bool:
    return bool(re.fullmatch("[a-z][a-z0-9_]{0,23}", name))


def parse_board_ports(entries: Iterable[str]) -> dict[str, str]:
    """Parse the `boards` setting into ports by board. Raise Fault for a bad or repeated entry."""
    ports_by_board: dict[str, str] = {}
    for entry in entries:
        name, _, port = (part.strip() for part in entry.partition("="))
        if not (port and is_valid_board_name(name := name.lower())):
            raise Fault(
                f"A board is NAME=PORT, with a name of up to 24 letters, digits and _; got {entry}."
            )
        if name == LOCAL_BOARD or name in ports_by_board or port in ports_by_board.values():
            raise Fault(f"The name or the port in {entry} is taken.")
        ports_by_board[name] = port
    return ports_by_board
