"""A simulator session in virtual time, with an optional plant."""

import contextlib
import functools
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

import click
lazy from rich.live import Live

from moteclaw import Fault
from moteclaw_host.common.durations import parse_duration
from moteclaw_host.console import chat
from moteclaw_host.console.chat import MessageResult
from moteclaw_host.console.screen import Screen
from moteclaw_host.sim.hardware.board import BoardOptions
from moteclaw_host.sim.hardware.gpio import PinId
from moteclaw_host.sim.hardware.probe import Level
from moteclaw_host.sim.mote import Mote, build_isolated_settings
from moteclaw_host.sim.plants import PLANTS
from moteclaw_host.sim.runner import panel, plot, setup_script
from moteclaw_host.sim.runner.experiment import Experiment, ExperimentOptions, parse_power_cut
from moteclaw_host.sim.runner.session import SimulatorSession
from moteclaw_host.sim.scripted import ScriptedModel
from moteclaw_host.sim.wiring import PlantWiring

# An accelerated board must not send Telegram messages or heartbeats.
_ISOLATION_SETTINGS = {
    "telegram.token": "",
    "heartbeat_url": "",
    "timezone": "UTC",
    "timezone_rule": "",
}
_DEFAULT_PROMPT_SPEED = 300
_NETWORK_SETUP_S = 0.2  # WiFi and NTP complete before the board goes offline
_QUESTION_TIMEOUT_S = 60
_STATUS_LINE_COUNT = 14  # for output that is not a terminal
_MODEL_TIMEOUT_S = 180


class VirtualTimeSession(SimulatorSession):
    def __init__(
        self,
        stack: contextlib.ExitStack,
        options: ExperimentOptions,
        name: str,
        settings: dict[str, Any],
        board_options: BoardOptions,
        *,
        uses_scripted_model: bool,
        quiet: bool,
        auto_approve: bool,
    ) -> None:
        if not options.plant and (options.faults or options.plot_path or options.seed is not None):
            raise click.UsageError("--fault, --plot and --seed need --plant.")
        if options.plot_path:
            plot.validate_plot_path(options.plot_path)
        cuts = [parse_power_cut(text) for text in options.power_cuts]
        model = stack.enter_context(ScriptedModel()) if uses_scripted_model else None
        settings = (
            build_isolated_settings(model.get_settings()) if model else settings
        ) | _ISOLATION_SETTINGS
        self._mote = stack.enter_context(
            Mote(name, settings, listen=self.handle_event, **board_options)
        )
        self._mote.clock.server_timeout_s = _MODEL_TIMEOUT_S
        self._mote.answer_question = self._answer_synchronously
        self.link = self._mote.link
        super().__init__(self._mote.board, quiet=quiet, auto_approve=auto_approve)

        self._wiring = (
            PlantWiring(PLANTS[options.plant](seed=options.seed or 0), self.board)
            if options.plant
            else None
        )
        self._experiment = Experiment(self._mote, self._wiring, cuts)
        self._experiment.on_event = functools.partial(self.handle_event, "note")
        self._options, self._speed = options, options.speed or _DEFAULT_PROMPT_SPEED
        self._uses_scripted_model = uses_scripted_model  # to set the plant up
        self._is_measuring = self._is_setting_up = False
        self._shown_alerts: set[str] = set()
        self._real_speed_until_s = self._skip_s = 0.0
        self.get_status = functools.partial(panel.format_live_panel, self._experiment)
        self.help_text = "/wait TIME skips ahead; /speed N; /wifi on or off; " + self.help_text
        if self._wiring:
            self.help_text = (
                "/setup; /fault KIND[:SENSOR]; /mend ends the faults; " + self.help_text
            )
            for fault in options.faults:
                self._wiring.plant.inject_fault(fault)
            if model:
                self._mote.attach_server(model)
                model.script = functools.partial(setup_script.build_setup_reply, self._wiring)

    def start(self, rules: dict[str, Any] | None = None) -> None:
        self._mote.advance(_NETWORK_SETUP_S)
        if rules is not None:
            self._mote.load_rules(rules)
        elif self._wiring and self.link.console_started.is_set() and not self._mote.readings():
            if self._uses_scripted_model:
                self.screen.show_event("", f"A SCRIPTED model sets up the {self._options.plant}.")
                if not setup_script.is_setup_successful(
                    replies := self._set_up_plant(self._wiring)
                ):
                    raise Fault(
                        f"The {self._options.plant} could not be set up: {' '.join(replies)}"
                    )
            else:
                prompts = "\n".join(setup_script.build_setup_prompts(self._wiring))
                self.screen.show_event(
                    "", f"Tell the model this in your own words, or by /setup:\n{prompts}"
                )

    def handle_event(self, kind: str, text: str) -> None:
        if text.startswith("ALERT"):  # alerts repeat until acknowledged; show each once
            if text in self._shown_alerts:
                return
            self._shown_alerts.add(text)
        needs_timestamp = (
            self._is_measuring and kind != "output" and not self._mote.pending_requests
        )
        super().handle_event(
            kind,
            f"{panel.format_virtual_time(self._mote.now)}  {text}" if needs_timestamp else text,
        )

    def run_interactive(self) -> None:
        self._start_measurement()
        super().run_interactive()

    def run_for(self, seconds: float) -> None:
        self._start_measurement()
        with contextlib.suppress(KeyboardInterrupt), self._open_display(seconds) as show:
            self._experiment.run(seconds, self._options.speed, show)

    def finish_run(self) -> dict[str, Any]:
        report = self._experiment.build_report()
        self.screen.show_event("", panel.format_summary(report, self._wiring))
        if self._options.plot_path:
            plot.save_plot(self._experiment, report, self._options.plot_path)
            self.screen.show_event("", f"Saved {self._options.plot_path}.")
        return super().finish_run() | {"run": report}

    def _start_measurement(self) -> None:
        if not self._is_measuring:
            self._is_measuring = True
            self._experiment.start_measurement(self._options.offline)

    def _set_up_plant(self, wiring: PlantWiring) -> list[str]:
        """Send the setup prompts to the scripted model, and approve the plant's own rules."""
        replies, self._is_setting_up = [], True
        for message in setup_script.build_setup_prompts(wiring):
            self.screen.show_event("", "> " + message.replace("\n", "\n  "))
            replies.append(self.link.say(message))  # the board reports each stored record
            self.screen.show_event("", replies[-1])
        self._is_setting_up = False
        return replies

    @contextlib.contextmanager
    def _open_display(self, duration_s: float) -> Iterator[Callable[[], object]]:
        """Yield a callback that displays the current state."""
        if self._quiet or duration_s < 1:
            yield lambda: None
        elif sys.stdout.isatty():
            try:
                with Live(transient=True, refresh_per_second=10) as live:
                    self.screen = Screen(sys.stdout)  # which now prints above the panel
                    yield lambda: live.update(panel.format_live_panel(self._experiment))
            finally:
                self.screen = Screen()
        else:
            due_s = self._mote.now

            def show_status() -> None:
                nonlocal due_s
                if self._wiring and self._mote.now >= due_s + duration_s / _STATUS_LINE_COUNT - 1:
                    due_s = self._mote.now
                    self.screen.show_event(
                        "", panel.format_status_line(self._mote.now, self._wiring)
                    )

            yield show_status

    def _run_prompt(self) -> None:
        stop_event = threading.Event()
        self._mote.driver_thread = threading.Thread(
            target=self._drive_clock, args=(stop_event,), daemon=True
        )
        self._mote.driver_thread.start()
        try:
            super()._run_prompt()
        finally:
            stop_event.set()
            self._mote.driver_thread.join()
            self._mote.driver_thread = None

    def _drive_clock(self, stop_event: threading.Event) -> None:
        """Advance the clock: at real speed during a request or a question, else at `_speed`."""
        last = time.monotonic()
        while not stop_event.wait(0 if self._skip_s > 0 else 0.02):
            real_s, last = min(time.monotonic() - last, 0.2), time.monotonic()
            is_slow = self._mote.pending_requests or self._mote.now < self._real_speed_until_s
            skip_s = min(self._skip_s, 600)
            self._skip_s -= skip_s
            self._experiment.run(skip_s or real_s * (1 if is_slow else self._speed))

    def _on_question(self) -> None:
        self._real_speed_until_s = self._mote.now + _QUESTION_TIMEOUT_S

    def _answer_synchronously(self, question: str) -> None:
        if self._is_setting_up:
            self.screen.show_event("", "> /yes")
            self._mote.answer(True)
        elif self._script:
            self._answers.append(Future[MessageResult | None]())
            self._answers[-1].set_result(self._answer_from_script(self._script))

    def _handle_command(self, line: str) -> bool:
        try:
            return self._handle_virtual_time_command(
                line.lower().split()
            ) or super()._handle_command(line)
        except Fault as fault:
            self.screen.show_event("error", str(fault))
            return True

    def _handle_virtual_time_command(self, words: list[str]) -> bool:
        match words, self._wiring:
            case ["/wait", *duration], _ if self._mote.driver_thread:
                self._skip_s = parse_duration("".join(duration))
            case ["/wait", *duration], _:
                self.run_for(parse_duration("".join(duration)))
            case ["/speed", factor], _ if factor.isdecimal() and len(factor) < 6:
                self._speed = int(factor)
            case ["/wifi", "on" | "off" as state], _:
                self._experiment.set_wifi(state == "on")
            case ["/speed" | "/wifi", *_], _:
                raise Fault("Write it as /speed 600, /wifi on or /wifi off.")
            case ["/setup"], PlantWiring() as wiring:
                for message in setup_script.build_setup_prompts(wiring):
                    chat.send_message(self.link, self.screen, message)
            case ["/fault", *fault], PlantWiring() as wiring:
                wiring.plant.inject_fault("".join(fault))
            case ["/mend"], PlantWiring() as wiring:
                wiring.plant.clear_faults()
            case ["/power"], _:
                self._experiment.update_model_call_count()
                return False
            case ["/yes" | "/no"], _:
                self._real_speed_until_s = 0
                return False
            case _:
                return False
        return True

    def _show_pin(self, pin: PinId, level: Level | None) -> None:
        if not self._wiring:
            super()._show_pin(pin, level)
