"""Loads the user's modules. One that fails is left out, and the others still load."""

import os
import sys

from moteclaw.app.kind_validation import register_kinds
from moteclaw.reflex.safe_hold import SAFE_HOLD_FILE
from moteclaw.runtime.tracebacks import (
    USER_DIRECTORY,
    describe_user_error,
    print_traceback,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.app.supervisor import Board


def load_user_modules(board: "Board") -> None:
    """Load each module in `USER_DIRECTORY`. Report failures to the owners and in the status."""
    sys.path.extend((USER_DIRECTORY, USER_DIRECTORY + "/lib"))
    messages = []
    called_setups: list[object] = []
    for file_name in sorted(os.listdir(USER_DIRECTORY)):
        name = file_name.rsplit(".", 1)[0]
        is_module = file_name.endswith((".py", ".mpy"))
        if is_module and (reason := _load_module(board, name, called_setups)):
            messages.append(
                f"The module {name} failed to load, so its tools and kinds are unavailable: "
                f"{reason}."
            )
    if messages:
        status_fields: dict[str, object] = {"module_errors": " ".join(messages)}
        board.dispatcher.status_providers.append(status_fields.copy)
    for message in messages:
        board.dispatcher.get_engine().queue_notification(message)


def _load_module(board: "Board", name: str, called_setups: "list[object]") -> str:
    """Return "", or the reason for a failure after undoing what the module had registered."""
    agent, dispatcher, pins = board.agent, board.dispatcher, board.pins
    tools, kinds, commands = agent.tools, dict(board.custom_kinds), dict(dispatcher.commands)
    driven_pins = list(pins.levels) + list(pins.pwms)
    try:
        module = __import__(name)
        # A module may import another's TOOLS, KINDS or setup, which then count once.
        agent.add(*[tool for tool in getattr(module, "TOOLS", ()) if tool not in tools])
        if hasattr(module, "KINDS"):
            register_kinds(board.custom_kinds, module.KINDS)
        if hasattr(module, "setup") and module.setup not in called_setups:
            module.setup(board)
            called_setups.append(module.setup)
        if SAFE_HOLD_FILE in os.listdir():  # the engine, which refuses raw writes, starts later
            pins.release_outputs()
        return ""
    except (Exception, SystemExit) as error:
        agent.tools, board.custom_kinds, dispatcher.commands = tools, kinds, commands
        for gpio in list(pins.levels) + list(pins.pwms):
            if gpio not in driven_pins:
                pins.release_output(gpio)
        print_traceback(name, error)
        return describe_user_error(error)
