"""A model at a provider: its request parameters, its usage, and the loop that gets one reply."""

__lazy_modules__ = ["moteclaw.llm.model_selection", "moteclaw.llm.retry"]

import asyncio
from collections import namedtuple

from moteclaw.errors import Fault, TransientError
from moteclaw.llm.model_selection import select_model
from moteclaw.llm.protocols.registry import PROTOCOLS
from moteclaw.llm.providers import configure_model
from moteclaw.llm.reply import finalize_reply
from moteclaw.llm.request import build_request
from moteclaw.llm.retry import plan_retry
from moteclaw.net.event_stream import EventDecoder, LineDecoder
from moteclaw.net.http_client import HttpRequest
from moteclaw.runtime import partial, system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable
    from typing import Any, NamedTuple

    from moteclaw.llm.protocols.registry import RequestWriter
    from moteclaw.llm.reply import Reply
    from moteclaw.llm.request import CompletionRequest
    from moteclaw.llm.turn import Block
    from moteclaw.net.url import Address

    class CallBucket(NamedTuple):
        """The model calls of up to five minutes."""

        first_ms: Any  # ticks
        last_ms: Any
        call_count: int

else:
    CallBucket = namedtuple("CallBucket", "first_ms last_ms call_count")

_DRAIN_TIMEOUT_S = 2  # for the end of the response, once the model has finished
_MIN_TEXT_BYTES = 512  # stored on a full heap; the progress events still have the whole text
_HOUR_MS = 3_600_000
_BUCKET_MS = 300_000


class Model:
    """The provider's protocol and address, the request parameters, and usage since start-up."""

    # Set on the first turn:
    protocol = ""  # a key of PROTOCOLS
    address: "Address"
    options: "dict[str, Any]"  # request parameters, adjusted when the provider rejects them
    sends_reasoning: bool
    extra_headers = ""
    omits_think_tag = False  # its last reply had `</think>` without `<think>`
    lacks_ollama_api = False
    unavailable_models: "tuple[str, ...]" = ()  # listed by the provider, but refused

    def __init__(self, settings: "dict[str, Any]") -> None:
        self.settings = settings
        self.calls = self.tokens_in = self.tokens_out = 0
        self.recent_calls: list[CallBucket] = []  # of the last hour, oldest first

    def get_writer(self) -> "RequestWriter":
        """Return the protocol's request writer, configuring the model on first use."""
        if not self.protocol:
            configure_model(self)
        return PROTOCOLS[self.protocol].create_writer()

    def request_completion(self, request: "CompletionRequest") -> "Awaitable[list[Block]]":
        """Return an awaitable for the model's next step in the turn."""
        return complete_step(self, request)


async def complete_step(model: Model, request: "CompletionRequest") -> "list[Block]":
    """Return the model's next step. No tool runs here, so a retry has no side effects."""
    read_timeout_s = model.settings["limits.silence_s"]
    request_builder = partial(build_request, model, request)
    retry_state: dict[str, Any] = {}
    while True:
        request.deadline.raise_if_expired()
        if not model.protocol:
            configure_model(model)
        if not model.options["model"]:
            await select_model(model, request)
        while request.client.is_claimed():
            await asyncio.sleep(0.05)
        record_call(model)
        http_request = HttpRequest(request.client, model.address, request_builder, read_timeout_s)
        reply: Any = await _stream_reply(http_request, model, request)
        model.tokens_in += reply.tokens_in
        model.tokens_out += reply.tokens_out
        if reply.finish_reason and not reply.error:
            return await finalize_reply(reply, request)
        error, reply = reply.error, None
        if isinstance(error, MemoryError):  # a command that was waiting runs, and frees its memory
            await asyncio.sleep(0.5)
        delay_s, note = plan_retry(model, request, retry_state, http_request.response, error)
        await request.emit_progress("note", note)
        await asyncio.sleep(delay_s)


async def _stream_reply(
    http_request: HttpRequest, model: Model, request: "CompletionRequest"
) -> "Reply":
    """Send `http_request`. The reply's `error` holds any provider, network or parse error."""
    reply = None
    try:
        with await http_request.open():
            reply = _create_reader(model, request)
            status = http_request.response.status
            content_type = http_request.response.headers.get("content-type", "")
            decoder: Any = EventDecoder(
                status == 200 and "event-stream" in content_type,
                reply.accepts_event,
                reply.create_parser,
            )
            if "ndjson" in content_type:
                decoder = LineDecoder(decoder)
            data = b"start"
            while data:
                data = await http_request.read(
                    _DRAIN_TIMEOUT_S if reply.finish_reason or reply.error else 0
                )
                for event in decoder.feed(data):
                    reply.handle_event(event, status)
                for event in reply.drain_progress_events():
                    await request.emit_progress(*event)
    except (
        TransientError,
        MemoryError,
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
    ) as error:
        if not (
            isinstance(error, (TransientError, MemoryError)) or http_request.response.has_headers
        ):
            raise  # nothing had been parsed, so this is a bug
        reply = reply or _create_reader(model, request)
        if not (reply.finish_reason or reply.error or http_request.response.status > 200):
            reply.error = error
    return reply


def _create_reader(model: Model, request: "CompletionRequest") -> "Reply":
    reply = PROTOCOLS[model.protocol].create_reader(request.get_spool, model)
    max_text_bytes = min(reply.max_text_bytes, max(request.spare_bytes, _MIN_TEXT_BYTES))
    reply.remaining_text_bytes = reply.max_text_bytes = max_text_bytes
    return reply


def record_call(model: Model) -> None:
    """Count one model call. Raise Fault at limits.calls_per_hour."""
    now, limit = system.ticks_ms(), model.settings["limits.calls_per_hour"]
    buckets = model.recent_calls
    while buckets and not 0 <= system.ticks_diff(now, buckets[0].last_ms) < _HOUR_MS:
        buckets.pop(0)
    if sum(bucket.call_count for bucket in buckets) >= limit:
        minutes = 60 - system.ticks_diff(now, buckets[0].last_ms) // 60_000
        raise Fault(
            f"The model was called {limit} times this hour (limits.calls_per_hour). "
            f"Try again in {minutes} min; direct commands still work."
        )
    if not buckets or system.ticks_diff(now, buckets[-1].first_ms) >= _BUCKET_MS:
        buckets.append(CallBucket(now, now, 0))
    buckets[-1] = CallBucket(buckets[-1].first_ms, now, buckets[-1].call_count + 1)
    model.calls += 1
