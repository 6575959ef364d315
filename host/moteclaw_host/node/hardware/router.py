"""The interface through which tools and commands reach boards."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from moteclaw import Fault
from moteclaw_host.node.base.profile import Profile
from moteclaw_host.node.hardware.inventory import DeviceInventory
from moteclaw_host.node.hardware.safe_hold import SafeHold
from moteclaw_host.node.hardware.types import Fields, Reading


class BoardRouter(Protocol):
    """The members of `Hands` that the tools and the slash commands use."""

    profile: Profile
    ports: dict[str, str]  # by board name

    @property
    def inventory(self) -> DeviceInventory: ...
    @property
    def safe_hold(self) -> SafeHold: ...
    def list_boards(self) -> list[str]: ...
    async def readings(self) -> list[Reading]: ...
    async def send_request(self, board_name: str, fields: Fields) -> Any: ...
    async def call_tool(
        self, tool: str, harmless: bool, board: str, /, **arguments: Any
    ) -> str: ...


async def run_on_boards(board_names: list[str], operation: Callable[[str], Awaitable[str]]) -> str:
    """Run `operation` on each board, and join the results under the boards' names.

    A Fault becomes that board's result, and is raised only if every board gives the same one.
    """

    async def run_on_board(board_name: str) -> str | Fault:
        try:
            return await operation(board_name)
        except Fault as fault:
            return fault

    results = await asyncio.gather(*map(run_on_board, board_names))
    if len(set(map(str, results))) == 1 and isinstance(results[0], Fault):
        raise results[0]
    sections = [
        f"[{board_name}]\n{result}" for board_name, result in zip(board_names, results, strict=True)
    ]
    return "\n".join(sections) if len(board_names) > 1 else str(results[0])
