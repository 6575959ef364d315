"""One run of `moteclaw sim`: serving the port, an interactive session, or a script."""

import contextlib
import json
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import click

from moteclaw_host.sim.hardware.board import BoardOptions, VirtualBoard
from moteclaw_host.sim.runner.session import SimulatorSession
from moteclaw_host.usb.deploy import PROGRAM_FILE_NAME
from moteclaw_host.usb.rules import RulesDocument
lazy from moteclaw_host.sim.runner.experiment import ExperimentOptions
lazy from moteclaw_host.sim.runner.tour import run_tour
lazy from moteclaw_host.sim.runner.virtual_time_session import VirtualTimeSession


@dataclass(kw_only=True)
class Simulation:
    board_name: str
    settings: dict[str, Any]
    board_options: BoardOptions
    rules: RulesDocument | None
    pin_inputs: dict[int, int]
    messages: Sequence[str]
    wait_s: float | None  # after the last message
    as_json: bool
    auto_approve: bool
    experiment: ExperimentOptions | None  # None runs the board in real time

    def serve_port(self) -> None:
        """Print the serial port's path, and run the board until Ctrl-C."""
        with VirtualBoard(self.board_name, self.settings, **self.board_options) as board:
            session = SimulatorSession(board, sys.stderr, auto_approve=self.auto_approve)
            self._configure_board(board)
            with contextlib.nullcontext() if self.rules is None else session.connect():
                session.start(self.rules)
            click.echo(board.port)
            if sys.stdout.isatty():
                hint = f"In another terminal: moteclaw console --port {board.port}."
                click.echo(f"{hint} Ctrl-C stops it.", err=True)
            with contextlib.suppress(KeyboardInterrupt):
                threading.Event().wait()

    def run_interactive(self) -> bool:
        """Run a console session, and return whether the board's program ended without a crash."""
        if not (self.experiment or self._has_user_logic or self._has_model):
            run_tour(self.board_name)
        with contextlib.ExitStack() as stack:
            session = self._start_session(stack, needs_model=True)
            session.run_interactive()
            session.finish_run()
            return not session.link.get_crash_error()

    def run_script(self) -> bool:
        """Send `messages`, run for `wait_s`, and return whether every message succeeded."""
        needs_model = any(not text.lstrip().startswith("/") for text in self.messages)
        with contextlib.ExitStack() as stack:
            session = self._start_session(stack, needs_model=needs_model)
            results = session.run_script(self.messages)
            if not self.messages and self.wait_s is None:
                session.wait_for_program()
            session.run_for(self.wait_s or 0)
            if not self.messages and (crash := session.link.get_crash_error()):
                raise crash
            replies = [result.text for result in results]
            report = {"runtime": session.board.runtime, "replies": replies} | session.finish_run()
            if self.as_json:
                click.echo(json.dumps(report))
            return all(result.is_ok for result in results)

    @property
    def _has_model(self) -> bool:
        return bool(self.settings["model"] or self.settings["api_key"])

    @property
    def _has_user_logic(self) -> bool:
        return self.rules is not None or PROGRAM_FILE_NAME in self.board_options["files"]

    def _start_session(self, stack: contextlib.ExitStack, *, needs_model: bool) -> SimulatorSession:
        session: SimulatorSession
        if self.experiment:
            uses_default_rules = not (self._has_user_logic or (self._has_model and needs_model))
            session = VirtualTimeSession(
                stack,
                self.experiment,
                self.board_name,
                self.settings,
                self.board_options,
                uses_scripted_model=uses_default_rules and bool(self.experiment.plant),
                quiet=self.as_json,
                auto_approve=self.auto_approve,
            )
        else:
            board = VirtualBoard(self.board_name, self.settings, **self.board_options)
            session = SimulatorSession(
                stack.enter_context(board), quiet=self.as_json, auto_approve=self.auto_approve
            )
            stack.enter_context(session.connect())
        self._configure_board(session.board)
        session.start(self.rules)
        return session

    def _configure_board(self, board: VirtualBoard) -> None:
        board.radio.accepts_any_network = not self.settings["wifi.ssid"]
        for path in board.user_modified_files:
            click.echo(f"Keeping {path} as you changed it on the board.", err=True)
        for pin, value in self.pin_inputs.items():
            board.gpio.set_input(pin, value)
