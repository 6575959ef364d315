"""Orders one channel's output commands, which otherwise race on their way to a board."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from moteclaw import Fault

_OUTPUT_COMMANDS = ("/set", "/pin", "/safe", "/resume")
_SAFE_COMMAND_WAIT_S = 1  # for earlier commands


def is_output_command(text: str) -> bool:
    return "".join(text.lower().split()[:1]) in _OUTPUT_COMMANDS


class OutputCommandQueue:
    """Runs commands in the order of the calls, so that an earlier one cannot undo a later one."""

    def __init__(self) -> None:
        self._output_names: dict[asyncio.Future[None], str] = {}  # of each unfinished command

    async def run_command[Result](
        self, execute: Callable[[], Awaitable[Result]], is_safe: bool, output_name: str = ""
    ) -> Result:
        """Await `execute` after the earlier commands for `output_name`, or for all if it is "".

        If `is_safe` and they are slow, it runs both before and after they finish.
        """
        earlier = {
            future
            for future, name in self._output_names.items()
            if name == output_name or not (name and output_name)
        }
        finished = asyncio.get_running_loop().create_future()
        self._output_names[finished] = output_name
        try:
            if earlier and is_safe:
                _, earlier = await asyncio.wait(earlier, timeout=_SAFE_COMMAND_WAIT_S)
                if earlier:
                    with contextlib.suppress(Fault):  # the second run reports it
                        await execute()
            if earlier:
                await asyncio.wait(earlier)
            return await execute()
        finally:
            del self._output_names[finished]
            finished.set_result(None)
