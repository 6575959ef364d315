"""The virtual processor: a MicroPython process (the guest), its resets and its host calls."""

import contextlib
import json
import signal
import socket
import struct
import subprocess
from pathlib import Path
from typing import Any

from moteclaw.runtime.platform_sizes import TLS_BLOCK_BYTES
from moteclaw_host.bundle.compiler import compile_modules
from moteclaw_host.common import conda
from moteclaw_host.common.boards import BoardProfile
from moteclaw_host.sim.clock import Clock, VirtualClock
from moteclaw_host.sim.hardware.buses import Buses
from moteclaw_host.sim.hardware.flash import BLOCK_SIZE, Flash, PowerCutError
from moteclaw_host.sim.hardware.gpio import ChipCrashError, Gpio
from moteclaw_host.sim.hardware.guest_calls import CallHandlers, build_peripheral_handlers
from moteclaw_host.sim.hardware.radio import EPOCHS, STATUS_CODES, Radio
from moteclaw_host.sim.hardware.time_controller import TimeController
from moteclaw_host.sim.hardware.uart import Uart
from moteclaw_host.sim.hardware.watchdog import Watchdog

IDF_BLOCK_BYTES = 32_768  # the largest free block of an ESP32's system heap, with WiFi up
_SHIM_DIRECTORY = Path(__file__).parents[1] / "guest"
_SHIM_HEAP_KB = 64  # the guest allocates what the shims leave unused, which slows each collection
_RESET_POWER_ON, _RESET_HARD, _RESET_WATCHDOG = 1, 2, 3  # a Pico resets by watchdog
_RESET_SOFT = 5  # only an ESP32 reports it
_FLASH_PACKET = struct.Struct("<BqIH256s")  # serial, time, address, size or 0 to erase, data
_FROZEN_MODULES = {
    "esp32": "dht ds18x20 neopixel onewire esp32",
    "rp2": "dht ds18x20 neopixel onewire",
}


class _ResetRequestedError(Exception):
    def __init__(self, hard: bool) -> None:
        self.hard = hard


class Chip:
    """Used only on the board's thread."""

    def __init__(
        self,
        profile: BoardProfile,
        clock: Clock,
        working_directory: Path,
        peripherals: tuple[Flash, Gpio, Buses, Radio],
        heap_kb: int,
        can_grow_heap: bool,
        wrap_after_ms: int,
    ) -> None:
        self._profile, self._clock, self._working_directory = profile, clock, working_directory
        self._flash, self._gpio, self._buses, self._radio = peripherals
        self._heap_kb, self._wrap_after_ms = heap_kb, wrap_after_ms
        self._can_grow_heap = can_grow_heap
        self._micropython, self.runtime = conda.find_micropython()
        for shim, data in compile_modules(sorted(_SHIM_DIRECTORY.glob("*.py"))).items():
            (working_directory / shim).write_bytes(data)
        self.boot_count = 0
        self.uart, self._watchdog = Uart(self._interrupt_program), Watchdog(profile, clock)
        self.time_controller: TimeController | None = None
        if isinstance(clock, VirtualClock):
            self.time_controller = TimeController(clock, self._watchdog, self._radio, self.uart)
        self._call_handlers: CallHandlers = {
            **build_peripheral_handlers(self._gpio, self._buses, self._radio, self._watchdog),
            "describe": self._describe_board,
            "ready": self._handle_guest_ready,
            "entering_repl": self._handle_repl_entry,
            "binary_serial": self._set_binary_serial,
            "serial_reader_stopped": lambda: self.uart.is_reader_stopped,
            "reset_cause": self._get_reset_cause,
            "reset": self._request_hard_reset,
            "soft_reset": self._request_soft_reset,
        }
        self._process: subprocess.Popen[bytes] | None = None
        self._reset_cause = _RESET_POWER_ON
        self._accepts_input = False  # whether the guest has booted far enough

    @property
    def is_powered(self) -> bool:
        return self._process is not None

    def get_readers(self) -> list[Any]:
        """Return the objects to pass to `select` before the next `handle_ready`."""
        readers: list[Any] = [self._radio.ntp, self._radio.dns, self.uart.inner_fd]
        readers += [self._call_socket, self._flash_socket] if self._process else []
        return readers + ([self.uart.outer_fd] if self._accepts_input else [])

    def handle_ready(self, ready: list[Any]) -> None:
        if self.uart.inner_fd in ready:
            self.uart.forward_output()
        if self._radio.ntp in ready or self._radio.dns in ready:
            self._radio.answer_queries()
        if self._process and self._flash_socket in ready:
            self._write_flash()
        if self._process and self._call_socket in ready:
            self._read_guest_calls()
        if self._accepts_input and (self.uart.pending_input or self.uart.outer_fd in ready):
            has_input = self.uart.forward_input()
            if self.time_controller and has_input:
                self.time_controller.must_wake_guest = True

    def update_time(self) -> None:
        if self._watchdog.has_expired():
            self._reset_chip(_RESET_WATCHDOG)
        if self.time_controller and (answer := self.time_controller.poll(self.is_powered)):
            with contextlib.suppress(ConnectionError):
                self._send_reply(None, answer)

    def shut_down(self, keeps_pins: bool = False) -> None:
        self._stop_process()
        if keeps_pins:
            self._gpio.clear_pwm_allocations()
        else:
            self._gpio.power_off()
        self._radio.power_off()
        self._watchdog.timeout_ms, self._reset_cause = 0, _RESET_POWER_ON

    def power_on(self) -> None:
        self._radio.power_off()  # the chip's clock has not run meanwhile
        self._buses.set_power(True)
        self._boot_interpreter()

    def cut_power(self) -> None:
        """Shut down. Unlike a reset, this also powers off the attached parts."""
        self.shut_down()
        self._buses.set_power(False)

    def _boot_interpreter(
        self, scripts: tuple[str, ...] = ("boot.py", "main.py"), raw: bool = False
    ) -> None:
        self._stop_process()
        self.uart.reset()
        self._scripts, self._is_raw_repl, self._receive_buffer = scripts, raw, b""
        self._call_socket, guest_socket = socket.socketpair()
        self._flash_socket, guest_flash = socket.socketpair()
        descriptors = {"SIM_FD": guest_socket.fileno(), "SIM_FLASH_FD": guest_flash.fileno()}
        variables = {name: str(number) for name, number in descriptors.items()}
        growth_kb = IDF_BLOCK_BYTES // 1000 * self._can_grow_heap
        heap = f"heapsize={self._heap_kb + growth_kb + _SHIM_HEAP_KB}K"
        program = "__import__('sim_boot').power_on(globals())"
        with guest_socket, guest_flash:
            self._process = subprocess.Popen(
                [self._micropython, "-X", heap, "-i", "-c", program],
                stdin=self.uart.guest_fd,
                stdout=self.uart.guest_fd,
                stderr=self.uart.guest_fd,
                cwd=self._working_directory,
                env=variables | {"TZ": "UTC"},  # excludes the host's secrets
                pass_fds=list(descriptors.values()),
                start_new_session=True,
            )
        self.boot_count += 1

    def _stop_process(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self._call_socket.close()
            self._flash_socket.close()
            self.uart.forward_output()
        self._buses.interrupts.reset()
        self._process, self._accepts_input = None, False
        if self.time_controller:
            self.time_controller.clear_guest_wait()

    def _reset_chip(self, cause: int) -> None:
        self.shut_down(keeps_pins=self._profile["port"] == "esp32")  # it resets only its CPU
        self._reset_cause = cause
        self._boot_interpreter()

    def _interrupt_program(self) -> None:
        if self._process:
            self._process.send_signal(signal.SIGINT)

    def _read_guest_calls(self) -> None:
        try:
            if not (data := self._call_socket.recv(65536)):
                raise ConnectionError
            *lines, self._receive_buffer = (self._receive_buffer + data).split(b"\n")
            for line in lines:
                self._tag, _, call = line.partition(b" ")
                self._dispatch_call(*json.loads(call.decode(errors="surrogatepass")))
        except ConnectionError:
            self._handle_process_exit()
        except PowerCutError:
            self.cut_power()
        except ChipCrashError as crash:
            self.shut_down()
            self.uart.transmit(f"\r\nThe chip crashed: {crash}.\r\n".encode())
            self._boot_interpreter(scripts=())  # a physical chip would enter a crash loop
        except _ResetRequestedError as reset:
            if reset.hard:
                self._reset_chip(_RESET_WATCHDOG if self._profile["port"] == "rp2" else _RESET_HARD)
            else:
                self._soft_reset(raw=False)

    def _write_flash(self) -> None:
        try:
            packet = self._flash_socket.recv(_FLASH_PACKET.size, socket.MSG_WAITALL)
            serial, now, address, size, data = _FLASH_PACKET.unpack(packet)
            if isinstance(self._clock, VirtualClock):
                self._clock.move_to(now)
                # The guest reports its feeds only with calls, and makes one before it can expire.
                watchdog = self._watchdog
                if watchdog.has_expired():
                    watchdog.last_feed_ms = now - watchdog.timeout_ms + 1
            if size:
                self._flash.program_page(address, data[:size])
            else:
                self._flash.erase_block(address // BLOCK_SIZE)
            self._flash_socket.sendall(bytes([serial]))
        except PowerCutError:
            self.cut_power()
        except ConnectionError, struct.error:
            self._handle_process_exit()

    def _handle_process_exit(self) -> None:
        assert self._process
        status = self._process.wait()
        self.uart.forward_output()
        if status >= 0 and self._accepts_input:  # Ctrl-D
            self._soft_reset(self.uart.has_exited_from_raw_repl())
        elif status == -signal.SIGINT:  # Ctrl-C, in the instant before the REPL took over
            self._boot_interpreter(scripts=())
        else:
            self.shut_down()
            self.uart.transmit(f"\r\nMicroPython died with status {status}.\r\n>>> ".encode())

    def _soft_reset(self, raw: bool) -> None:
        self._stop_process()
        self._gpio.stop_all_pwms()
        if self._profile["port"] == "esp32":
            self._reset_cause = _RESET_SOFT
        self.uart.transmit(b"MPY: soft reboot\r\n")
        self._boot_interpreter(("boot.py",) if raw else ("boot.py", "main.py"), raw)

    def _dispatch_call(self, name: str, arguments: list[Any]) -> None:
        result: object
        try:
            if self.time_controller and name == "timed":
                if not (
                    result := self.time_controller.handle_call(self._call_handlers, *arguments)
                ):
                    return  # the time controller replies when the wait ends
            else:
                result = self._call_handlers[name](*arguments)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            self._send_reply(type(error).__name__, error.args[0])
        else:
            self._send_reply(None, result)

    def _send_reply(self, error: str | None, result: object) -> None:
        reply = json.dumps((error, result), ensure_ascii=False)  # the guest joins no surrogates
        line = b"%s %s" % (self._tag, reply.encode(errors="surrogatepass"))
        self._call_socket.sendall(line.ljust(len(line) | 63) + b"\n")

    def _describe_board(self) -> dict[str, Any]:
        port = self._profile["port"]
        return {
            "image": str(self._flash.path.absolute()),
            "directory": str(self._working_directory),
            "frozen_modules": _FROZEN_MODULES[port],
            "chip": self._profile["chip"],
            "virtual_ms": self._clock.elapsed_ms if self.time_controller else None,
            "page": self._flash.page_size,
            "write_delay_ms": self._flash.write_delay_ms,
            "heap_kb": self._heap_kb,
            "usb_cdc": self._profile.get("usb_cdc", False),
            "can_grow_heap": self._can_grow_heap,
            "idf_block_bytes": IDF_BLOCK_BYTES if port == "esp32" else 0,
            "wifi": self._profile["wifi"],
            "tls_sockets": self._profile["tls_sockets"],
            "tls_block_bytes": TLS_BLOCK_BYTES,
            "epoch": EPOCHS[port],
            "statuses": STATUS_CODES[port],
            "wrap_after_ms": self._wrap_after_ms,
            "mac": "02005e00002a",
        }

    def _handle_guest_ready(self) -> tuple[str, ...]:
        self._accepts_input = not self._is_raw_repl
        return self._scripts

    def _handle_repl_entry(self) -> None:
        if self._is_raw_repl:
            self.uart.enter_raw_repl()
        self._accepts_input = True

    def _set_binary_serial(self, binary: bool) -> None:
        self.uart.forward_output()
        self.uart.is_binary = binary

    def _get_reset_cause(self) -> int:
        return self._reset_cause

    def _request_hard_reset(self) -> None:
        raise _ResetRequestedError(hard=True)

    def _request_soft_reset(self) -> None:
        raise _ResetRequestedError(hard=False)
