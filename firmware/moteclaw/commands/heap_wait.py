"""Holds back a slash command that would not fit in the heap beside a running request."""

from moteclaw.commands.safe_state import is_safe_command
from moteclaw.errors import Fault
from moteclaw.runtime.heap import COMMAND_PEAK_BYTES, wait_for_request_end, would_overlap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.commands.context import CommandContext

# These may stop something, or must keep their order with one that does.
_IMMEDIATE_COMMANDS = ("/stop", "/pin", "/safe", "/resume")


async def wait_for_command_heap(context: "CommandContext", text: str, is_applied: bool) -> None:
    """Return when `text` can run. `is_applied` means that it has already made an output safe.

    Raises Fault if the output that `text` sets has had another command meanwhile.
    """
    name, output_name = (text.lower().split() + [""])[:2]
    client = context.agent.client
    if name in _IMMEDIATE_COMMANDS or not would_overlap(client, COMMAND_PEAK_BYTES):
        return
    devices = context.engine.devices if context.engine else {}
    output = devices.get(output_name) if name == "/set" and not is_applied else None
    if not (output and output.is_output):
        await wait_for_request_end(client)
    elif not is_safe_command(text, devices):  # as another spelling, such as `0 %`, would be
        requests = output.requests
        await wait_for_request_end(client)
        if output.requests is not requests or output.is_stop_requested:
            raise Fault(f"Not run: {output_name} was set while this waited. Send it again.")
