"""A virtual board: the deployed bundle on MicroPython's Unix port, with simulated hardware."""

import contextlib
import queue
import select
import socket
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Self, TypedDict

from moteclaw import Fault
from moteclaw.mqtt import config
from moteclaw.settings import loader as core_settings
from moteclaw_host.bundle import boot_script, builder
from moteclaw_host.bundle.build_cache import Files
from moteclaw_host.bundle.config_files import build_config_files, load_inherited_settings
from moteclaw_host.common import boards
from moteclaw_host.sim.clock import Clock
from moteclaw_host.sim.hardware.buses import Buses
from moteclaw_host.sim.hardware.chip import Chip
from moteclaw_host.sim.hardware.flash import Flash
from moteclaw_host.sim.hardware.gpio import Gpio
from moteclaw_host.sim.hardware.radio import Radio

_PAGE_SIZES = {"esp32": 32, "rp2": 256}  # the write size that each port gives littlefs
_DEFAULT_WIFI = {"wifi.ssid": "moteclaw-sim", "wifi.password": "simulated"}


class BoardOptions(TypedDict):
    """The keyword arguments of `VirtualBoard` that `moteclaw sim` has options for."""

    files: Files
    state: Path | None
    heap_kb: int | None


class VirtualBoard:
    """A simulated board whose `port` is opened like a serial port. `start` powers it on.

    `settings` must be complete. `files` extend or override the bundle. `state` is a directory that
    persists the flash between runs. With a `VirtualClock`, the board runs only during `advance`.
    With `can_grow_heap`, a full ESP32 takes the memory that TLS needs, as a physical one does.
    Otherwise it raises MemoryError at that point, which shows the cause sooner.
    """

    def __init__(
        self,
        name: str = "esp32",
        settings: dict[str, Any] | None = None,
        *,
        files: Files | None = None,
        state: Path | None = None,
        heap_kb: int | None = None,
        can_grow_heap: bool = False,
        wrap_after_ms: int = 50,
        clock: Clock | None = None,
    ) -> None:
        self.clock = clock or Clock()
        self.profile = boards.load_profile(name)
        settings = settings or core_settings.apply_defaults(
            core_settings.merge_layers(load_inherited_settings(), None)
        )
        config.require_resources(settings, self.profile)
        if not settings["wifi.ssid"]:
            settings = settings | _DEFAULT_WIFI
        contents = (
            builder.build_firmware(self.profile) | build_config_files(settings) | (files or {})
        )
        contents["boot.py"] = boot_script.add_hook_call(contents.get("boot.py", b""))

        with contextlib.ExitStack() as stack:
            temp_directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            page_size = _PAGE_SIZES[self.profile["port"]]
            self.flash = Flash(state or temp_directory, self.profile["flash_kb"], page_size)
            stack.callback(self.flash.close)
            self.user_modified_files = self.flash.install_files(contents)
            self.gpio = Gpio(self.profile, self.clock)
            self.buses = Buses(self.profile, self.gpio, self.clock)
            networks = {settings["wifi.ssid"]: settings["wifi.password"]}
            self.radio = Radio(self.profile, networks, self.clock)
            stack.enter_context(self.radio.ntp)
            stack.enter_context(self.radio.dns)
            stack.callback(self.radio.access_point.close)
            peripherals = self.flash, self.gpio, self.buses, self.radio
            heap_kb = heap_kb or self.profile["heap_kb"]
            self._chip = Chip(
                self.profile,
                self.clock,
                temp_directory,
                peripherals,
                heap_kb,
                can_grow_heap,
                wrap_after_ms,
            )
            stack.callback(self._chip.uart.close)
            self._wake_sender, self._wake_receiver = map(stack.enter_context, socket.socketpair())
            self._resources = stack.pop_all()

        self.port, self.runtime = self._chip.uart.port, self._chip.runtime
        self._jobs: queue.SimpleQueue[tuple[Callable[[], None] | None, Future[None]]]
        self._jobs = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run_event_loop, daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self._run_on_board_thread(None)
        self._thread.join()
        self._resources.close()

    @property
    def is_powered(self) -> bool:
        return self._chip.is_powered

    @property
    def boot_count(self) -> int:
        return self._chip.boot_count

    def start(self) -> None:
        self._run_on_board_thread(self._chip.power_on)

    def cut_power(self) -> None:
        self._run_on_board_thread(self._chip.cut_power)

    def advance(self, seconds: float | None = None) -> None:
        """Run for `seconds` of virtual time, or to the next task if None. Return when idle."""
        if not (time_controller := self._chip.time_controller):
            raise Fault("This board runs in real time. Give it a VirtualClock.")
        if seconds is not None and not seconds >= 0:
            raise Fault(f"Time only goes forward, so it cannot advance by {seconds} s.")
        completion = Future[None]()
        self._run_on_board_thread(lambda: time_controller.request_advance(seconds, completion))
        self._wait_for_future(completion)
        if not completion.done():
            raise Fault("The simulator has stopped.")

    def set_reader_stopped(self, is_stopped: bool) -> None:
        """Simulate a terminal that holds a USB port open, and stops or resumes reading it."""
        self._chip.uart.is_reader_stopped = is_stopped

    def write_output_marker(self, line: bytes) -> None:
        """Append `line` to the serial output, after everything that the board has printed."""
        self._run_on_board_thread(lambda: self._chip.uart.inject_line(line))

    @property
    def output_byte_count(self) -> int:
        """The number of bytes written to the serial port."""
        return self._chip.uart.sent_byte_count

    def _run_on_board_thread(self, job: Callable[[], None] | None) -> None:
        """Run `job` on the board's thread, which owns the chip. None stops the thread."""
        done = Future[None]()
        self._jobs.put((job, done))
        self._wake_sender.send(b".")
        self._wait_for_future(done)

    def _wait_for_future(self, done: Future[None]) -> None:
        while self._thread.is_alive():
            with contextlib.suppress(TimeoutError):
                return done.result(1)

    def _run_event_loop(self) -> None:
        chip = self._chip
        try:
            while True:
                timeout_s = 0.01 if chip.uart.pending_input or chip.time_controller else 0.25
                ready = select.select(
                    [self._wake_receiver, *chip.get_readers()], [], [], timeout_s
                )[0]
                chip.handle_ready(ready)
                if self._wake_receiver in ready and self._wake_receiver.recv(1):
                    job, done = self._jobs.get()
                    if job:
                        job()
                    done.set_result(None)
                    if not job:
                        return
                chip.update_time()
        finally:
            self.gpio.on_change = lambda pin, level: None
            chip.shut_down()
