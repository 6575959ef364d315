"""The interactive chat loop for a physical board, a virtual board or the node."""

import contextlib
import os
import select
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol, override
lazy import msvcrt

lazy from prompt_toolkit import PromptSession
lazy from prompt_toolkit.history import FileHistory
lazy from prompt_toolkit.patch_stdout import patch_stdout
lazy from prompt_toolkit.styles import Style

from moteclaw import Fault
from moteclaw.runtime.cpython import get_settings_path
from moteclaw_host.console.screen import Screen
lazy from moteclaw.commands.secret_filter import may_contain_secret

LocalCommandHandler = Callable[[str], bool]  # returns whether it handled the line on the host
StatusProvider = Callable[[], str] | None  # returns the toolbar text under the prompt

_EXIT_COMMANDS = ("/quit", "/exit")


class MessageResult(NamedTuple):
    is_ok: bool
    text: str  # the reply or the error message


class ChatConnection(Protocol):
    """The part of a board or node connection that the chat loop uses."""

    def say(self, text: str, on_event: Callable[[str, str], None], /) -> str: ...


def send_message(
    link: ChatConnection, screen: Screen, text: str, changes_screen: Screen | None = None
) -> MessageResult:
    """Send `text`, display the turn's events, and return its result.

    The turn's change summary goes to `changes_screen` if that is given.
    """

    def show_event(kind: str, event_text: str) -> None:
        ((kind == "changes" and changes_screen) or screen).show_event(kind, event_text)

    try:
        answer = link.say(text, show_event)
    except Fault as fault:
        screen.show_event("error", str(fault))
        return MessageResult(False, str(fault))
    screen.end_line()
    return MessageResult(True, answer)


def run_chat_loop(
    link: ChatConnection,
    screen: Screen,
    handle_local_command: LocalCommandHandler,
    get_status: StatusProvider = None,
) -> None:
    """Read and send lines until the input ends. Piped lines are processed sequentially."""
    if not sys.stdin.isatty():
        for line in filter(None, map(str.strip, sys.stdin)):
            if line in _EXIT_COMMANDS:
                break
            screen.show_event("", "> " + line)
            if not handle_local_command(line):
                send_message(link, screen, line)
        return
    read_line, buffered_input = _create_line_reader(get_status), list[str]()
    with ThreadPoolExecutor(1) as pool, contextlib.suppress(EOFError, KeyboardInterrupt):
        while (
            line := buffered_input.pop(0) if buffered_input else read_line()
        ) not in _EXIT_COMMANDS:
            if line and not handle_local_command(line):
                turn = pool.submit(send_message, link, screen, line)
                buffered_input += _handle_input_during_turn(
                    turn, link, screen, handle_local_command
                )


def send_interactive_message(
    link: ChatConnection, screen: Screen, text: str, on_event: Callable[[str, str], None]
) -> str:
    """Call `link.say` while accepting answers to questions and Ctrl-C from the terminal."""
    with ThreadPoolExecutor(1) as pool:
        turn = pool.submit(link.say, text, on_event)
        _handle_input_during_turn(turn, link, screen, lambda line: False)
    return turn.result()


def _handle_input_during_turn(
    turn: Future[Any],
    link: ChatConnection,
    screen: Screen,
    handle_local_command: LocalCommandHandler,
) -> list[str]:
    """Run commands immediately and stop `turn` on Ctrl-C. Return the other typed lines."""
    queued_lines = []
    while not turn.done():
        try:
            if line := _poll_input_line():
                if screen.has_open_question and line.lower() in ("yes", "always", "no"):
                    line = f"/{line.lower()}"
                if not line.startswith("/") or line in _EXIT_COMMANDS:
                    queued_lines.append(line)
                elif not handle_local_command(line):
                    send_message(link, screen, line)
        except KeyboardInterrupt:
            queued_lines.clear()
            send_message(link, screen, "/stop")
    return queued_lines


def _poll_input_line() -> str:
    """Wait 20 ms for terminal input and return it, or "" if there is none."""
    if sys.platform == "win32":
        time.sleep(0.02)
        return input().strip() if msvcrt.kbhit() else ""
    if not select.select([sys.stdin], [], [], 0.02)[0]:
        return ""
    return os.read(sys.stdin.fileno(), 4096).decode(errors="replace").strip()


def _create_line_reader(get_status: StatusProvider) -> Callable[[], str]:
    history_path = os.path.join(os.path.dirname(get_settings_path()), "console-history")
    os.makedirs(os.path.dirname(history_path), mode=0o700, exist_ok=True)

    class FilteredHistory(FileHistory):
        @override
        def store_string(self, string: str) -> None:
            if not may_contain_secret(string):
                super().store_string(string)

    session = PromptSession[str](
        "> ",
        history=FilteredHistory(history_path),
        bottom_toolbar=get_status,
        refresh_interval=0.2 if get_status else 0,
        style=Style.from_dict({"bottom-toolbar": "noreverse"}),
    )

    def read_line() -> str:
        with patch_stdout(raw=True):  # board output appears above the prompt
            return session.prompt().strip()

    return read_line
