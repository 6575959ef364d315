"""Administrative requests for the board. Of these, a chat can issue /update and /settings."""

from moteclaw.app.diagnostics import run_diagnostics
from moteclaw.app.measurements import measure_hardware
from moteclaw.app.node_attachment import dispatch_attachment_request
from moteclaw.app.restart import restart_board
from moteclaw.app.settings_command import run_settings_command
from moteclaw.app.settings_file import redact_secrets, update_settings
from moteclaw.app.trial import require_no_switch
from moteclaw.app.update_command import run_update_command
from moteclaw.errors import Fault
from moteclaw.runtime import system
from moteclaw.runtime.heap import EDIT_PEAK_BYTES, wait_for_heap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.app.supervisor import Board

_MAX_IDLE_S = 60


def dispatch_operation(board: "Board", request: "dict[str, Any]") -> "Any":
    """Return the awaitable that handles `request`."""
    if request.get("op") == "say":  # only `commands.builtin` passes this on, for an owner
        name, text = (request["text"].split(None, 1) + [""])[:2]
        if name.lower() == "/update":
            return run_update_command(board, text.strip(), request["chat"])
        return run_settings_command(board, text.strip(), request["chat"])
    if request.get("op") == "node":
        return dispatch_attachment_request(board, request)
    if request.get("op") == "measure":
        return measure_hardware(board, min(request.get("for_s", 1), _MAX_IDLE_S))
    return _run_operation(board, request)


async def _run_operation(board: "Board", request: "dict[str, Any]") -> object:
    operation = request.get("op")
    if operation == "check":
        return await run_diagnostics(board)
    if operation == "logs":
        board.agent.client.network.log = lambda text: system.spawn(
            board.console.write((f"log: {text}\n".encode(),))  # `print` can block on USB
        )
    elif operation == "maintenance":
        timeout_s = min(max(int(request.get("patience_s", 30)), 1), 600)
        system.spawn(restart_board(board, "", maintenance=timeout_s))
    elif operation == "restart":
        system.spawn(restart_board(board, "it was asked to"))
    elif operation == "settings":
        await wait_for_heap(board.agent.client, EDIT_PEAK_BYTES)
        if not request.get("changes"):
            return redact_secrets(board.agent.settings)
        require_no_switch()  # a rollback would undo the change
        update_settings(request["changes"], board.pins.device_pins, system.get_settings_path())
        system.spawn(restart_board(board, "a setting was changed"))
    else:
        raise Fault(
            "op must be say, call, status, readings, rules, node, check, measure, logs, settings, "
            "restart or maintenance."
        )
    return None
