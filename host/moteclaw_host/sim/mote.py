"""The test API for a virtual board in virtual time."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, Self

from moteclaw import Fault
from moteclaw.reflex.kind import ADC_NOISE
from moteclaw.runtime.tracebacks import USER_DIRECTORY
from moteclaw.settings import loader as core_settings
from moteclaw_host.bundle.user_modules import compile_user_modules
from moteclaw_host.sim.clock import DEFAULT_START_TIME, VirtualClock
from moteclaw_host.sim.hardware.board import VirtualBoard
from moteclaw_host.sim.hardware.buses import PartType
from moteclaw_host.sim.hardware.gpio import PinId
from moteclaw_host.sim.hardware.probe import Probe
from moteclaw_host.sim.plants import Plant, find_plant
from moteclaw_host.sim.scripted import ScriptedModel
from moteclaw_host.sim.servers.loopback import LoopbackServer
from moteclaw_host.sim.wiring import PlantWiring
from moteclaw_host.usb import rules as rule_files
from moteclaw_host.usb.link import EventCallback, Link

_SYNC_MARKER = "\x00caught up"
_REQUEST_TIMEOUT_S = 3600

SubmitCallback = Callable[[], Future[Any]]


class _WifiState(NamedTuple):
    networks: dict[str, str]
    accepts_any_network: bool


def build_isolated_settings(settings: dict[str, Any] | None) -> dict[str, Any]:
    """Return complete settings without reading the host's settings file."""
    return core_settings.apply_defaults(core_settings.validate_settings(settings or {}, "the test"))


class Mote:
    """A board that powers on at first use. Time passes in `advance` and during requests.

    `settings` must be complete. `start` is the initial true time. `options` go to `VirtualBoard`.
    """

    model: ScriptedModel  # set by the pytest plugin

    def __init__(
        self,
        name: str = "esp32",
        settings: dict[str, Any] | None = None,
        *,
        start: datetime = DEFAULT_START_TIME,
        listen: EventCallback = lambda kind, text: None,
        **options: Any,
    ) -> None:
        self.clock = VirtualClock(start)
        self.notices: list[str] = []
        self.questions: list[str] = []
        self.output: list[str] = []  # the lines that the board printed
        # Answers a question raised during a request. None leaves it unanswered.
        self.answer_question: Callable[[str], bool | None] = lambda question: None
        self.driver_thread: threading.Thread | None = None  # if set, only that thread moves time
        self.pending_requests: set[Future[Any]] = set()  # the requests of other threads
        self._seen_question_count = 0
        self._has_restarted = False
        self._on_event = listen
        self._servers: list[LoopbackServer] = []
        self._output_synced, self._synced_byte_count = threading.Event(), 0
        with contextlib.ExitStack() as stack:
            settings = settings or build_isolated_settings({"timezone": "UTC"})
            self.board = VirtualBoard(name, settings, clock=self.clock, **options)
            stack.enter_context(self.board)
            self.link: Link = _VirtualTimeLink(
                self.board.port, self._handle_event, self._run_request
            )
            stack.enter_context(self.link)
            self._resources = stack.pop_all()
        self.link.on_greeting = self._record_restart
        self._saved_wifi_state: _WifiState | None = None  # before `drop_wifi`

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self._resources.close()

    @property
    def now(self) -> float:
        """Seconds since the start."""
        return self.clock.elapsed_ms / 1000

    def attach_server(self, server: LoopbackServer) -> None:
        """Make a fake server follow the board's clock and WiFi state."""
        server.clock = self.clock
        self._servers.append(server)

    def load_tools(self, folder: str | Path) -> None:
        """Install the modules in `folder`, as `--tools` does. A running board restarts."""
        if not (modules := compile_user_modules(Path(folder))):
            raise Fault(f"There is no .py file in {folder}.")
        was_powered = self.board.is_powered
        self.board.cut_power()
        self.board.flash.replace_directory(USER_DIRECTORY, modules)
        if was_powered:
            self.restore_power()

    def load_rules(self, rules: str | Path | dict[str, Any]) -> None:
        """Replace the rules from a file or a document, as `moteclaw rules push` does."""
        document = rules if isinstance(rules, dict) else rule_files.read_document(Path(rules))
        self._connect_analog_sensors(document)
        rule_files.push_rules(self.link, document)

    def attach(
        self, part: PartType, pin: int, scl: int | None = None, *, echo: int | None = None
    ) -> PartType:
        """Wire a part from `moteclaw_host.sim.parts` to `pin`, or its SDA or TRIG to that pin."""
        return self.board.buses.attach(part, pin, scl, echo=echo)

    def wire(self, plant: str | Plant) -> PlantWiring:
        """Connect a plant to the board. The result has `plant`, `rules` and `recording`."""
        return PlantWiring(find_plant(plant)() if isinstance(plant, str) else plant, self.board)

    def set_input(self, pin: int, value: int) -> None:
        self.board.gpio.set_input(pin, value)

    def pin(self, pin: PinId) -> Probe:
        self.board.gpio.require_pin(pin)
        return self.board.gpio.probes[pin]

    def say(self, text: str, answer: bool | None = None) -> str:
        """Return the reply to a prompt or command. `answer` answers any approval question."""
        with self._use_answer(answer):
            return self.link.say(text)

    def call(self, tool: str, answer: bool | None = None, /, **arguments: object) -> str:
        """Run one of the model's tools, as the owner."""
        with self._use_answer(answer):
            return str(self.request("call", tool=tool, arguments=arguments))

    def answer(self, yes: bool) -> None:
        """Answer the question that is open."""
        self.say("/yes" if yes else "/no")

    def readings(self) -> dict[str, Any]:
        """Return each device's value, or None for a device that has failed."""
        return dict(self.request("readings"))

    def request(self, op: str, **fields: Any) -> Any:
        """Send a dispatcher request and return its result. Raise `Fault` if it fails."""
        return self.link.request(op, **fields)

    def advance(self, seconds: float = 0, *, minutes: float = 0, hours: float = 0) -> None:
        if not self.board.boot_count:
            self.restore_power()
        self._advance_and_sync(seconds + 60 * minutes + 3600 * hours)

    def advance_until(self, condition: Callable[[], object], within_s: float = 600) -> float:
        """Stop as soon as `condition()` holds, and return how many seconds that took."""
        self.advance(0)
        start_ms = self.clock.elapsed_ms
        while not condition():
            if self.clock.elapsed_ms - start_ms >= within_s * 1000:
                raise TimeoutError(f"That did not happen within {within_s} s of the board's time.")
            self._advance_and_sync(None)
        return (self.clock.elapsed_ms - start_ms) / 1000

    def cut_power(self, for_s: float | None = None) -> None:
        """Cut the power for `for_s` seconds, or until `restore_power` if that is None."""
        self.advance(0)
        self.board.cut_power()
        if for_s is not None:
            self.advance(for_s)
            self.restore_power()

    def restore_power(self) -> None:
        """Return once the board has started."""
        if not self.board.is_powered:
            self.board.start()
        self._advance_and_sync(0)

    def drop_wifi(self) -> None:
        radio = self.board.radio
        self._saved_wifi_state = self._saved_wifi_state or _WifiState(
            radio.networks,
            radio.accepts_any_network,
        )
        radio.networks, radio.accepts_any_network = {}, False
        for server in self._servers:
            server.drop_connections()

    def restore_wifi(self) -> None:
        if self._saved_wifi_state:
            self.board.radio.networks, self.board.radio.accepts_any_network = self._saved_wifi_state
        self._saved_wifi_state = None

    @contextlib.contextmanager
    def _use_answer(self, answer: bool | None) -> Iterator[None]:
        previous_callback, self.answer_question = (
            self.answer_question,
            self.answer_question if answer is None else lambda question: answer,
        )
        try:
            yield
        finally:
            self.answer_question = previous_callback

    def _connect_analog_sensors(self, document: dict[str, Any]) -> None:
        """Move each unset input off the low rail, where its sensor would report a broken wire."""
        with contextlib.suppress(LookupError, TypeError, AttributeError):  # the push reports these
            for device in document["devices"]:
                raw_values = [point[0] for point in device.get("scale", ())]
                is_rail_valid = min(raw_values) <= ADC_NOISE if raw_values else "valid" in device
                if device["kind"] == "analog" and not is_rail_valid:
                    self.board.gpio.inputs.setdefault(device["pin"], ADC_NOISE + 1)

    def _record_restart(self) -> None:
        self._has_restarted = True

    def _run_request(self, submit: SubmitCallback) -> Any:
        is_driver_thread = self.driver_thread in (None, threading.current_thread())
        if is_driver_thread:
            self.advance(0)
        if not self.board.is_powered:
            raise Fault("The board has no power.")
        future = submit()
        if not is_driver_thread:
            self.pending_requests.add(future)
            future.add_done_callback(self.pending_requests.discard)
            return future.result()
        self.advance_until(lambda: future.done() or not self.board.is_powered, _REQUEST_TIMEOUT_S)
        if not future.done():
            raise Fault("The power failed before the board answered.")
        return future.result()

    def _advance_and_sync(self, seconds: float | None) -> None:
        """Advance the board, and then process all the output that it has written."""
        self.board.advance(seconds)
        if self.board.output_byte_count != self._synced_byte_count:
            self._output_synced.clear()
            self.board.write_output_marker(_SYNC_MARKER.encode())
            self._synced_byte_count = self.board.output_byte_count
            self._output_synced.wait(self.link.timeout_s)
        if self._has_restarted and self.board.is_powered:
            self._has_restarted = False
            with contextlib.suppress(Fault):  # any frame makes the console send notices as frames
                self.request("recall")
        is_question_open = seconds is None or seconds < 1  # an older question may have timed out
        seen_count, self._seen_question_count = self._seen_question_count, len(self.questions)
        if (
            is_question_open
            and seen_count < self._seen_question_count
            and (yes := self.answer_question(self.questions[-1])) is not None
        ):
            self.answer(yes)

    def _handle_event(self, kind: str, text: str) -> None:
        if kind == "prompt":  # until it receives a frame, the console prints notifications
            self.notices.append(self.output.pop())
            return
        if kind == "mark":
            self._output_synced.set()
            return
        {"output": self.output, "question": self.questions}.get(kind, self.notices).append(text)
        self._on_event(kind, text)


class _VirtualTimeLink(Link):
    """Advances virtual time during requests, and also emits "prompt" and "mark" events."""

    _was_plain_output = False

    def __init__(
        self, port: str, listen: EventCallback, run_request: Callable[[SubmitCallback], Any]
    ) -> None:
        super().__init__(port, listen)
        self._run_request = run_request

    def request(self, op: str, on_event: EventCallback | None = None, **fields: object) -> Any:
        return self._run_request(lambda: self.submit_request(op, on_event, **fields))

    def _on_output(self, line: str) -> None:
        if self._was_plain_output and line.startswith("> "):
            self._on_event("prompt", "")
        before = self._recent_lines
        if line.endswith(_SYNC_MARKER):
            self._on_event("mark", "")
        else:
            super()._on_output(line)
        self._was_plain_output = self._recent_lines is not before
