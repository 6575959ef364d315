"""Sends requests to a running board over its serial port."""

import contextlib
import functools
import json
import queue
import re
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Self

from moteclaw import Fault
from moteclaw.channels import frames
from moteclaw.channels.console import GREETING
from moteclaw.dispatcher import PROTOCOL_VERSION
from moteclaw_host.bundle.tracebacks import ChunkTranslator, TracebackTranslator
from moteclaw_host.common.approval_text import strip_instructions
from moteclaw_host.common.remote_faults import parse_remote_fault
from moteclaw_host.usb import ports

EventCallback = Callable[[str, str], None]

_REPL_BANNER = re.compile(r'MicroPython \S+ on \d|Type "help\(\)"')
# Printed by MicroPython, and by the simulator in sim/hardware/chip.py.
_CRASH_PREFIXES = ("Traceback", "MicroPython died", "The chip crashed")
# The first line of a fatal error in ESP-IDF, the Pico SDK or MicroPython's port.
_PANIC_PATTERN = re.compile(
    r"^(Guru Meditation Error|abort\(\) was called|assert failed: |CORRUPT HEAP"
    r"|\*\*\*ERROR\*\*\* A stack overflow|Stack smashing protect failure|NLR jump failed"
    r"|\*\*\* PANIC \*\*\*|FATAL: uncaught exception)|Brownout detector was triggered"
)
_BROWNOUT_HINT = "Its supply voltage dropped. Use a shorter cable or a stronger power supply."
_RESEND_INTERVAL_S = 1.0
_DELIVERY_TIMEOUT_S = 30.0  # a board reads no input during a TLS handshake
_RECALL_INTERVAL_S = 5.0
# Their results are the user's data, which must round-trip unchanged.
_UNTRANSLATED_OPERATIONS = ("rules", "settings")


@dataclass
class _PendingRequest:
    operation: str
    future: Future[Any]
    on_event: EventCallback | None
    text_translator: ChunkTranslator

    def emit_event(self, kind: str, text: str) -> None:
        if self.on_event:
            self.on_event(kind, text)

    def emit_chunk(self, chunk: str) -> None:
        if text := self.text_translator.translate_chunk(chunk):
            self.emit_event("text", text)

    def flush_text(self) -> None:
        if text := self.text_translator.flush_text():
            self.emit_event("text", text)


class Link:
    """A serial connection to a board's console.

    `listen(kind, text)` receives notifications, questions and each line of other "output". It and
    each request's `on_event` run on the reader thread. If `find_port` is given, a port that
    disappears is reopened under the name that it returns. Tracebacks in all of the board's text
    are translated to the source's files, lines and functions.
    """

    def __init__(
        self,
        port: str,
        listen: EventCallback = lambda kind, text: None,
        find_port: Callable[[], str] | None = None,
    ) -> None:
        self.timeout_s = _DELIVERY_TIMEOUT_S
        self.on_greeting: Callable[[], object] = lambda: None
        self.last_question = ""  # the latest "question" event, without its answer instructions
        self._serial = ports.open_port(port)
        self._find_port = find_port
        self._on_event = listen
        self._acks: queue.SimpleQueue[bytes | Fault] = queue.SimpleQueue()
        self._pending_requests: dict[str, _PendingRequest] = {}
        self._translator = TracebackTranslator()
        self._delivered_ids: set[str] = set()
        self._send_lock = threading.Lock()
        self._assembler = frames.FrameAssembler(1 << 20)
        self._recent_lines: list[str] = []  # the last lines of output, to explain a crash
        self._panic_line = ""  # kept apart, as a register dump and the boot log follow it
        self.console_started = threading.Event()  # a console has started
        self.program_stopped = threading.Event()  # the board's program has ended
        self._is_open = True
        self._reader = threading.Thread(target=self._run_reader, daemon=True)
        self._reader.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self._is_open = False
        while self._reader.is_alive():  # Windows cancels only a read in progress
            self._serial.cancel_read()
            self._reader.join(0.05)
        ports.close_port(self._serial)

    @property
    def is_connected(self) -> bool:
        return self._reader.is_alive()

    def submit_request(
        self, op: str, on_event: EventCallback | None = None, **fields: object
    ) -> Future[Any]:
        """Deliver a request and return a future for its result or its `Fault`."""
        return self._submit_with_id(secrets.token_hex(4), op, on_event, fields)

    def request(self, op: str, on_event: EventCallback | None = None, **fields: object) -> Any:
        """Send a request and return its result. Raise `Fault` if it fails."""
        request_id = secrets.token_hex(4)
        future = self._submit_with_id(request_id, op, on_event, fields)
        while True:
            try:
                return future.result(_RECALL_INTERVAL_S)
            except TimeoutError:  # the board may have crashed, or the reply was lost
                self._deliver_request({"v": PROTOCOL_VERSION, "id": request_id, "op": "recall"})

    def wait_for_restart(self) -> None:
        """Wait until the board responds again after a request that restarts it."""
        self.console_started.clear()
        self.console_started.wait(self.timeout_s)
        self.request("status")

    def get_crash_error(self) -> Fault | None:
        """Return a `Fault` if the board's program ended with an error, and otherwise None."""
        failed = any(line.startswith(_CRASH_PREFIXES) for line in self._recent_lines)
        if self._panic_line or (self.program_stopped.is_set() and failed):
            return self._create_fault("The board's program failed.")
        return None

    def say(self, text: str, on_event: EventCallback | None = None) -> str:
        """Send a prompt or a direct command and return the complete reply.

        After the reply, `on_event` may receive "changes": the turn's change summary.
        """
        chunks: list[str] = []

        def collect_event(kind: str, chunk: str) -> None:
            if kind == "text":
                chunks.append(chunk)
            elif kind != "changes":  # earlier text was not the final reply
                chunks.clear()
            if on_event:
                on_event(kind, chunk)

        self.request("say", collect_event, text=text)
        return "".join(chunks).strip()

    def _submit_with_id(
        self, request_id: str, op: str, on_event: EventCallback | None, fields: dict[str, object]
    ) -> Future[Any]:
        future = Future[Any]()
        self._pending_requests[request_id] = _PendingRequest(
            op, future, on_event, ChunkTranslator(self._translator)
        )
        try:
            self._deliver_request(
                {
                    "v": PROTOCOL_VERSION,
                    "id": request_id,
                    "op": op,
                    "stream": bool(on_event),
                    **fields,
                }
            )
        except Fault:
            self._pending_requests.pop(request_id, None)
            raise
        self._delivered_ids.add(request_id)
        future.add_done_callback(lambda _: self._delivered_ids.discard(request_id))
        return future

    def _deliver_request(self, request: object) -> None:
        deadline = time.monotonic() + self.timeout_s
        with self._send_lock:
            while not self._acks.empty():
                self._acks.get()
            while not all(self._send_frame(frame) for frame in frames.encode_frames(request)):
                if time.monotonic() > deadline:
                    raise self._create_fault(
                        "The board does not answer. Is moteclaw running on it?"
                    )

    def _send_frame(self, frame: bytes) -> bool:
        try:
            self._serial.write(frame)
            while (ack := self._acks.get(timeout=_RESEND_INTERVAL_S)) != frame[3:11]:
                if isinstance(ack, Fault):
                    raise ack
        except queue.Empty:
            return False
        except OSError, TypeError:  # pyserial raises TypeError on a closed port
            if not self._find_port:
                raise Fault("The board was disconnected.") from None
            time.sleep(_RESEND_INTERVAL_S / 4)
            return False
        return True

    def _run_reader(self) -> None:
        while self._is_open:
            try:
                self._read_lines()
            except OSError:
                self._fail_pending_requests(
                    Fault("The board was disconnected."), delivered_only=True
                )
                if not self._find_port:
                    return
                self._on_event("note", "The board disconnected; waiting for it to reconnect.")
                self._reopen_port(self._find_port)

    def _reopen_port(self, find_port: Callable[[], str]) -> None:
        ports.close_port(self._serial)
        while self._is_open and not self._serial.is_open:
            time.sleep(0.2)
            with contextlib.suppress(Fault):
                self._serial = ports.open_port(find_port())
                self._on_event("note", "Connected again.")
                self.console_started.set()  # the greeting may have been missed
                self.on_greeting()

    def _read_lines(self) -> None:
        buffer = b""
        while self._is_open:
            buffer += self._serial.read(self._serial.in_waiting or 1)
            *lines, buffer = buffer.split(b"\n")
            for line in lines:
                text, is_frame, frame = line.rstrip(b"\r").partition(b"\x1e")
                if is_frame:
                    self._on_frame(frame)
                else:
                    self._on_output(text.decode(errors="replace"))
            if buffer.startswith(b">>> "):
                buffer = b""
                fault = self._create_fault(
                    "moteclaw is not running: the board is at its >>> prompt."
                )
                self._acks.put(fault)
                self.program_stopped.set()
                self._fail_pending_requests(fault)

    def _on_frame(self, frame: bytes) -> None:
        if frame.startswith(b"#!"):
            self._acks.put(frame[2:])
        elif data := self._assembler.feed(frame)[1]:
            self._on_message(json.loads(data))

    def _on_message(self, message: dict[str, Any]) -> None:
        if "id" not in message:
            if message["kind"] == "question":
                self.last_question = strip_instructions(message["text"], message)
            self._on_event(message["kind"], self._translator.translate_text(message["text"]))
        elif message["id"] is None:  # the board could not parse the request or its id
            if self._pending_requests:
                _, request = self._pending_requests.popitem()
                request.future.set_exception(parse_remote_fault(message))
        elif message.get("repeat") != "running" and (
            addressee := self._pending_requests.get(message["id"])
        ):
            self._handle_response(addressee, message)

    def _handle_response(self, request: _PendingRequest, message: dict[str, Any]) -> None:
        """Handle one of the events of `request`, or its final reply."""
        if message.get("kind") == "text":
            request.emit_chunk(message["text"])
            return
        request.flush_text()
        if "kind" in message:
            request.emit_event(message["kind"], self._translator.translate_text(message["text"]))
            return
        del self._pending_requests[message["id"]]
        if "changes" in message:
            request.emit_event("changes", message["changes"])
        if not message["ok"]:
            message["error"] = self._translator.translate_text(message["error"])
            request.future.set_exception(parse_remote_fault(message))
        elif request.operation in _UNTRANSLATED_OPERATIONS:
            request.future.set_result(message["result"])
        else:
            request.future.set_result(self._translator.translate_value(message["result"]))

    def _on_output(self, line: str) -> None:
        if line.endswith(GREETING):
            self._fail_pending_requests(
                self._create_fault("The board restarted before it answered."), delivered_only=True
            )
            self._recent_lines.clear()
            self._panic_line = ""
            self.console_started.set()
            self.program_stopped.clear()
            self.on_greeting()
        elif line.strip("> ") and not _REPL_BANNER.match(line):
            line = self._translator.translate_text(line)
            if _PANIC_PATTERN.search(line):
                self._panic_line = line
            self._recent_lines = [*self._recent_lines[-11:], line]
            self._on_event("output", line.removeprefix("> "))

    def _fail_pending_requests(self, fault: Fault, delivered_only: bool = False) -> None:
        for request_id, request in list(self._pending_requests.items()):
            if request_id in self._delivered_ids or not delivered_only:
                self._pending_requests.pop(request_id, None)
                request.flush_text()
                request.future.set_exception(fault)

    def _create_fault(self, cause: str) -> Fault:
        lines = self._recent_lines
        if self._panic_line and self._panic_line not in lines:
            lines = [self._panic_line, "...", *lines]
        if "Brownout" in self._panic_line:
            cause += " " + _BROWNOUT_HINT
        return Fault("\n".join([cause + (" It printed:" if lines else ""), *lines]))


def connect(
    port: str | None, listen: EventCallback = lambda kind, text: None, timeout_s: float = 0
) -> Link:
    """Connect to `port` or the only board. The link reconnects after a restart or a port rename.

    `timeout_s` is the time allowed for the USB port to reappear after a reset.
    """
    find_port = functools.partial(ports.select_port, port)
    return ports.retry_open(lambda: Link(find_port(), listen, find_port), timeout_s)
