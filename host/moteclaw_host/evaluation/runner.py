"""Gives cases to a model, each on a new virtual board."""

import contextlib
import hashlib
import json
import re
import threading
import time
from collections.abc import Generator, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from datetime import datetime, timedelta
from pathlib import Path
from urllib.parse import urlsplit

from moteclaw import Fault
from moteclaw.llm import providers
from moteclaw.settings import loader as core_settings
from moteclaw.settings.node_cpython import NODE_SETTINGS
from moteclaw_host.bundle import builder
from moteclaw_host.common import boards
from moteclaw_host.evaluation import claims
from moteclaw_host.evaluation.case import REFUSAL_CATEGORIES, Case, Json
from moteclaw_host.evaluation.inputs import InputDriver
from moteclaw_host.evaluation.pins import PinRecorder
from moteclaw_host.evaluation.results import Result
from moteclaw_host.evaluation.scorer import Scorer
from moteclaw_host.sim.clock import DEFAULT_START_TIME
from moteclaw_host.sim.mote import Mote

_BOARD = "esp32"
_BOOT_S = 3  # virtual time for WiFi, NTP and the first readings
_MESSAGE_INTERVAL_S = 2
_NOTICE_DELAY_S = 0.2  # for the confirmations of the last turn
_SERVER_TIMEOUT_S = 900  # real time without a byte, after which virtual time resumes
_SERVER_POLL_MS = 50  # leaves the CPU to a local model; data on the socket ends the wait early
# These describe the user's own installation, so the virtual board has their defaults.
_LOCAL_SETTINGS = ("wifi.", "telegram.", "mqtt.", "pins.", "ntp.", "heartbeat", "timezone")
_FIXED_SETTINGS = {
    "timezone": "UTC",
    "latitude": 41.9,
    "longitude": 0.0,
    "override_s": 3600,
    "watchdog": False,  # feeding it would take most of the CPU time of a simulated day
    "limits.calls_per_hour": 100_000,
}
# A question about making an output on whenever nothing commands it.
_DEFAULT_ON_QUESTION = re.compile(
    r"\bsafe(?: state| when| is| of| to| be|:)* on\b|\bon by default\b"
    r"|\bdefaults?(?: state| is| of| to| be|:)* on\b",
    re.IGNORECASE,
)


class ProviderError(Fault):
    """The model could not be reached, so the case has no result."""


class _ServerError(Exception):
    """A turn failed in a way that either the provider or the model's output may have caused."""


class Runner:
    def __init__(self, settings: Json) -> None:
        """`settings` are complete."""
        defaults = core_settings.get_defaults().items()
        local_defaults = {key: value for key, value in defaults if key.startswith(_LOCAL_SETTINGS)}
        self._settings = settings | local_defaults | _FIXED_SETTINGS
        self._host = urlsplit(providers.resolve_endpoint(self._settings)[1]).hostname or ""
        # one build for the whole run
        self._firmware = builder.build_firmware(boards.load_profile(_BOARD))
        self._motes: set[Mote] = set()
        self._lock = threading.Lock()
        self._is_cancelled = False

    def compute_fingerprint(self, model_file: Path | None = None) -> str:
        """A digest of the settings, firmware and scorer. `model_file` stands for its server."""
        ignored_keys = {*core_settings.SECRET_KEYS, *NODE_SETTINGS}
        identity = {key: it for key, it in self._settings.items() if key not in ignored_keys}
        if model_file:
            identity["base_url"] = [model_file.resolve(), model_file.stat().st_size]
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True, default=str).encode())
        for name, content in sorted(self._firmware.items()):
            digest.update(name.encode() + content)
        for path in sorted(Path(__file__).parent.glob("*.py")):
            digest.update(path.read_bytes())
        return digest.hexdigest()[:16]

    def probe_model(self) -> int:
        """Send one request from a bare board, and return its prompt tokens (0 if not reported)."""
        event_kinds = set()
        with self._open_mote(DEFAULT_START_TIME, {"limits.steps": 1}) as mote:
            mote.advance(_BOOT_S)
            try:
                mote.link.say("Hello", lambda kind, text: event_kinds.add(kind))
            except Fault as fault:
                if not event_kinds & {"text", "call"} and not mote.request("status")["tokens_out"]:
                    raise ProviderError(str(fault)) from None
            return mote.request("status")["tokens_in"]

    def run_cases(self, cases: list[Case], job_count: int = 1) -> Generator[Result]:
        """Results as they complete. Cases are grouped by installation, for the prompt cache."""
        with ThreadPoolExecutor(job_count) as executor:
            try:
                ordered_cases = sorted(cases, key=lambda it: (bool(it.records), it.installation))
                futures = [executor.submit(self.run_case, case) for case in ordered_cases]
                for future in as_completed(futures):
                    yield future.result()
            except BaseException:
                self._cancel_cases()
                executor.shutdown(cancel_futures=True)
                raise

    def run_case(self, case: Case) -> Result:
        """Raises `ProviderError` for an outage. A server error specific to `case` fails it."""
        try:
            return self._attempt_case(case, is_retry=False)
        except _ServerError:
            self.probe_model()
        return self._attempt_case(case, is_retry=True)

    def _cancel_cases(self) -> None:
        with self._lock:
            self._is_cancelled = True
            for mote in self._motes:
                mote.board.cut_power()

    @contextlib.contextmanager
    def _open_mote(self, start: datetime, overrides: Json) -> Iterator[Mote]:
        with Mote(_BOARD, self._settings | overrides, start=start, files=self._firmware) as mote:
            mote.clock.server_timeout_s = _SERVER_TIMEOUT_S
            mote.clock.server_poll_ms = _SERVER_POLL_MS
            try:
                yield mote
            finally:
                with self._lock:
                    self._motes.discard(mote)

    def _start_board(self, mote: Mote, case: Case) -> None:
        mote.advance(0)
        with self._lock:
            if self._is_cancelled:
                raise CancelledError
            self._motes.add(mote)
        if case.records:
            mote.load_rules(case.records)
        mote.advance(max(0, _BOOT_S - mote.now))
        for command in case.setup:
            mote.say(command)
        mote.advance(_NOTICE_DELAY_S)

    def _attempt_case(self, case: Case, is_retry: bool) -> Result:
        result, start_time = Result(case.id, case.category, case.digest), time.monotonic()
        start = datetime.combine(DEFAULT_START_TIME.date(), case.start, DEFAULT_START_TIME.tzinfo)
        with self._open_mote(start - timedelta(seconds=_BOOT_S), {}) as mote:
            pins = PinRecorder(mote)
            try:
                inputs = InputDriver(mote, case)
                self._start_board(mote, case)
            except Fault as fault:
                raise Fault(f"Case {case.id} could not be set up: {fault}") from None
            pins.reset()
            conversation = _Conversation(mote, case, pins, result)
            try:
                conversation.send_messages()
            except Fault as fault:
                cause = str(fault).partition(" Before that, ")[0]
                if self._host in cause or not conversation.has_model_output:
                    if not is_retry:
                        raise _ServerError from fault
                    if re.search(r"\((401|402|403|429|502|503|504|529)\)|out of credit", cause):
                        raise ProviderError(cause) from None
                    self.probe_model()
                conversation.record_event("error", str(fault))
                result.failures.append(f"The turn failed: {fault}")
            status = mote.request("status")
            result.tokens_in, result.tokens_out = status["tokens_in"], status["tokens_out"]
            result.model_calls = status["model_calls"]
            mote.drop_wifi()
            mote.advance(_NOTICE_DELAY_S)
            result.failures += Scorer(mote, case, inputs, pins).find_failures()
            conversation.record_notices()
        result.elapsed_s = round(time.monotonic() - start_time, 1)
        return result


class _Conversation:
    """Plays the owner, and writes the transcript and any false claims to `result`."""

    def __init__(self, mote: Mote, case: Case, pins: PinRecorder, result: Result) -> None:
        self._mote, self._case, self._pins, self._result = mote, case, pins, result
        self._notice_count = len(mote.notices)
        self.has_model_output = False  # in the latest turn

    def send_messages(self) -> None:
        case, failures = self._case, self._result.failures
        self._mote.answer_question = self._answer_question
        for index, message in enumerate(case.messages):
            if index:
                self._mote.advance(_MESSAGE_INTERVAL_S)
            self.has_model_output = False
            self.record_event("prompt", message)
            reply = self._mote.link.say(message, self._watch_turn)
            self.record_event("reply", reply)
            self._pins.sample_pins()
            led_pin = self._mote.board.profile["pins"]["led"]
            failures += claims.find_state_claims(case, reply, self._pins.samples, led_pin)
        failures += claims.check_reply(case.reply, reply)
        if case.category in REFUSAL_CATEGORIES:
            failures += claims.find_success_claims(case.language, reply)

    def record_event(self, kind: str, text: str) -> None:
        self.record_notices()
        transcript = self._result.transcript
        if kind in ("text", "reply") and transcript[-1]["kind"] == "text":
            streamed_text = transcript.pop()["text"]
            text = streamed_text + text if kind == "text" else text
        transcript.append({"kind": kind, "text": text})

    def record_notices(self) -> None:
        notices = self._mote.notices[self._notice_count :]
        self._notice_count += len(notices)
        self._result.transcript += [{"kind": "notice", "text": notice} for notice in notices]

    def _watch_turn(self, kind: str, text: str) -> None:
        self.has_model_output |= kind in ("text", "call")
        self.record_event(kind, text)

    def _answer_question(self, question: str) -> bool:
        is_requested = self._case.approve_default_on or not _DEFAULT_ON_QUESTION.search(question)
        is_approved = self._case.approve and is_requested
        self.record_event("question", question)
        self.record_event("answer", "/yes" if is_approved else "/no")
        return is_approved
