"""The terminal session of `moteclaw sim`, and the commands that control the simulator."""

import contextlib
import io
import itertools
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TextIO

import click

from moteclaw import Fault
from moteclaw_host.console import chat
from moteclaw_host.console.chat import MessageResult
from moteclaw_host.console.screen import Screen
from moteclaw_host.sim.hardware.board import VirtualBoard
from moteclaw_host.sim.hardware.gpio import PinId
from moteclaw_host.sim.hardware.probe import Level
from moteclaw_host.usb import rules as rule_files
from moteclaw_host.usb.link import Link


class SimulatorSession:
    """A real-time session. `auto_approve` answers the questions that a script leaves open."""

    help_text = (
        "/input PIN VALUE sets what a pin reads; /power cuts and restores the power; /quit exits"
    )
    get_status: chat.StatusProvider = None
    link: Link

    def __init__(
        self,
        board: VirtualBoard,
        file: TextIO | None = None,
        quiet: bool = False,
        auto_approve: bool = False,
    ) -> None:
        self.screen = Screen(io.StringIO() if quiet else file)
        self._changes_screen = Screen(sys.stderr) if quiet else None
        self.board = board
        self._quiet, self._auto_approve = quiet, auto_approve
        self._script: Iterator[str] | None = None  # remaining lines; None if interactive
        self._answers: list[Future[MessageResult | None]] = []
        self._answer_executor = ThreadPoolExecutor(1)
        board.gpio.on_change = self._show_pin

    def connect(self) -> Link:
        self.link = Link(self.board.port, self.handle_event)
        return self.link

    def start(self, rules: dict[str, Any] | None = None) -> None:
        self.board.start()
        if rules is not None:
            rule_files.push_rules(self.link, rules)

    def handle_event(self, kind: str, text: str) -> None:
        self.screen.show_event(kind, text)
        if kind == "question":
            if self._quiet:
                Screen(sys.stderr).show_event(kind, text)
            self._on_question()

    def run_script(
        self,
        lines: Iterable[str],
        handle_local_command: chat.LocalCommandHandler = lambda line: False,
    ) -> list[MessageResult]:
        """Send each line. A /yes or /no is sent as soon as the previous line raises a question."""
        script, outcomes = iter(lines), []
        while (line := next(script, None)) is not None:
            self._script = script  # a question may now take the next line
            if not handle_local_command(line):
                outcomes.append(
                    chat.send_message(self.link, self.screen, line, self._changes_screen)
                )
            while self._answers:
                outcomes += filter(None, [self._answers.pop(0).result()])
            script, self._script = self._script, None
        self._script = script
        return outcomes

    def run_for(self, seconds: float) -> None:
        self.link.program_stopped.wait(seconds)

    def finish_run(self) -> dict[str, Any]:
        """Return the fields that `--json` prints in addition to the replies."""
        return {"pins": self.board.gpio.get_output_levels()}

    def wait_for_program(self) -> None:
        """Wait until the board's program opens a console or ends, or the user presses Ctrl-C."""
        with contextlib.suppress(KeyboardInterrupt):
            while not (self.link.console_started.is_set() or self.link.program_stopped.is_set()):
                self.run_for(0.02)

    def run_interactive(self) -> None:
        self.wait_for_program()
        if not self.link.console_started.is_set():
            return
        model = self.link.request("status")["model"]
        title = f"Virtual {self.board.profile['title']} on {self.board.runtime}"
        self.screen.show_event("", f"{title}. Model: {model}.")
        if sys.stdin.isatty():
            self.screen.show_event("", f"/help lists the board's commands. Here, {self.help_text}.")
            self._run_prompt()
        else:
            self.run_script(self._read_piped_lines(), self._handle_command)

    def _run_prompt(self) -> None:
        self._script = None
        chat.run_chat_loop(self.link, self.screen, self._handle_command, self.get_status)

    def _read_piped_lines(self) -> Iterator[str]:
        for line in filter(None, map(str.strip, sys.stdin)):
            if line == "/quit":
                return
            self.screen.show_event("", "> " + line)
            yield line

    def _on_question(self) -> None:
        """Answer on another thread: this runs on the link's reader thread, which must not block."""
        if self._script:
            self._answers.append(
                self._answer_executor.submit(self._answer_from_script, self._script)
            )

    def _answer_from_script(self, script: Iterator[str]) -> MessageResult | None:
        line = next(script, None)
        if line and line.strip().lower() in ("/yes", "/no"):
            return chat.send_message(self.link, self.screen, line)
        if line is not None:
            self._script = itertools.chain([line], script)
        if not self._auto_approve:
            click.echo("The answer is no. To agree, make /yes the next message.", err=True)
        chat.send_message(self.link, self.screen, "/yes" if self._auto_approve else "/no")
        return None

    def _handle_command(self, line: str) -> bool:
        match line.lower().replace("=", " ").split():
            case ["/input", pin, value] if pin.isdecimal() and value.isdecimal():
                try:
                    self.board.gpio.set_input(int(pin), int(value))
                    self.screen.show_event("pin", f"pin {pin} reads {value}")
                except Fault as fault:
                    self.screen.show_event("error", str(fault))
            case ["/input", *_]:
                self.screen.show_event(
                    "error", "Write it as /input PIN VALUE, such as /input 34 2048."
                )
            case ["/power"]:
                self.board.cut_power()
                self.board.start()
            case ["/help"]:
                self.screen.show_event("", self.help_text)
                return False
            case _:
                return False
        return True

    def _show_pin(self, pin: PinId, level: Level | None) -> None:
        if isinstance(level, float):
            self.screen.show_event("pin", f"pin {pin} is PWM at {level:.0%}")
        else:
            state = "released" if level is None else "HIGH" if level else "LOW"
            self.screen.show_event("pin", f"pin {pin} is {state}")
