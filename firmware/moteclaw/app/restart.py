"""Restarts the board in an orderly way."""

import asyncio

from moteclaw.app.boot import reset_board
from moteclaw.reflex import snapshot

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.app.supervisor import Board


async def restart_board(board: "Board", cause: str, **extra_fields: object) -> None:
    """Stop the agent and the engine, release the pins, and reset with `cause`."""
    board.agent.stop()
    if engine := board.pins.engine:
        snapshot.shut_down_engine(engine)
    await asyncio.sleep(0.6 if engine else 0.2)  # lets the reply flush and servos return
    while board.agent.busy:  # a tool may be switching something off
        await asyncio.sleep(0.1)
    board.pins.__exit__()
    reset_board(cause, **extra_fields)
