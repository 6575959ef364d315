"""Assembles and validates one model reply. Each protocol's reader subclasses `Reply`."""

__lazy_modules__ = ["moteclaw.llm.think_tags", "moteclaw.llm.truncation"]

from moteclaw.codec import json_parser
from moteclaw.codec.text import (
    append_escaped,
    escape_json,
    iter_text_chunks,
    truncate_text,
    unescape_json,
)
from moteclaw.errors import Fault
from moteclaw.llm.think_tags import ThinkTagFilter
from moteclaw.llm.truncation import truncate_block
from moteclaw.llm.turn import CALL, REASONING, TEXT, Block, filter_blocks
from moteclaw.schema import NAME_CHARACTERS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    from moteclaw.codec.json_parser import JsonParser
    from moteclaw.codec.spool import Blob, Spool
    from moteclaw.llm.model import Model
    from moteclaw.llm.request import CompletionRequest

MAX_BLOCKS = 24


class Reply:
    """The blocks, finish reason and token counts of a reply, built from the response's events."""

    selected_keys = ""  # space-separated JSON members that `read_event` uses
    unfiltered_keys = ""  # members that it needs with all their children
    tag_filter: "ThinkTagFilter | None" = None  # set once the text may contain a tag
    has_text = has_streamed = False
    pending_note = ""  # emitted before any further text

    def __init__(self, spool_factory: "Callable[[], Spool]", model: "Model") -> None:
        self.get_spool, self.model = spool_factory, model
        self.blocks: list[Block] = []
        # Once the model has finished: "stop", "length", "refusal" or the provider's own reason.
        self.finish_reason = ""
        self.error: Any = None  # the provider's error object, or an exception
        self.is_oversized = False  # a call did not fit
        self.tokens_in = self.tokens_out = 0
        self.max_text_bytes: int = model.settings["limits.text_bytes"]  # to store
        self.remaining_text_bytes = self._remaining_call_bytes = self.max_text_bytes
        self._pending_text: list[tuple[Block, Any]] = []
        self.is_buffering = model.omits_think_tag

    def handle_event(self, event: "Any", status: int) -> None:
        if isinstance(event, list):  # Gemini wraps its errors
            event = event[0]
        if status != 200 or event.get("error") or event.get("type") == "error":
            self.error = event.get("error") or event
        elif not self.error:
            self.read_event(event)

    def read_event(self, event: "dict[str, Any]") -> None:
        raise NotImplementedError

    def accepts_event(self, event_name: bytes) -> bool:
        return True

    def create_parser(self) -> "JsonParser":
        parser_class = json_parser.JsonParser
        keys = (
            self.selected_keys
            + " error message code type param metadata raw detail details retryDelay msg loc"
        )
        return parser_class(self.get_spool, keys, self.unfiltered_keys)

    def add_block(self, kind: int) -> Block:
        block = Block(kind)
        if len(self.blocks) < MAX_BLOCKS:
            self.blocks.append(block)
        else:
            self.is_oversized = True
        return block

    def add_text(self, chunk: "str | Blob | None") -> None:
        if chunk:
            ends_with_text = self.blocks and self.blocks[-1].kind == TEXT
            block = self.blocks[-1] if ends_with_text else self.add_block(TEXT)
            pending_text = self._pending_text
            if (
                pending_text
                and pending_text[-1][0] is block
                and type(pending_text[-1][1]) is type(chunk) is str
            ):
                chunk = pending_text.pop()[1] + chunk  # coalesce into one progress event
            pending_text.append((block, chunk))

    def drain_progress_events(self) -> "Iterator[tuple[str, str]]":
        """Yield progress events for all new text, even if the stored text is truncated."""
        pending_text, self._pending_text = self._pending_text, []
        for block, value in pending_text:
            for chunk in iter_text_chunks(value):
                may_have_tag = "<t" in chunk or "</" in chunk or chunk.endswith("<")
                if self.tag_filter or self.is_buffering or may_have_tag:
                    self.tag_filter = self.tag_filter or ThinkTagFilter(self)
                    chunk = self.tag_filter.feed(chunk)
                if self.pending_note:
                    yield "note", self.pending_note
                    self.pending_note = ""
                if not (chunk := chunk if self.has_text else chunk.lstrip()):
                    continue
                self.has_text = True
                if self.remaining_text_bytes >= 0:
                    limit = len(block.body) + self.remaining_text_bytes
                    try:
                        fits = append_escaped(block.body, chunk, limit)
                    except MemoryError:
                        truncate_block(block)
                        fits = False
                    self.remaining_text_bytes = limit - len(block.body) if fits else -1
                if not self.is_buffering:
                    self.has_streamed = True
                    yield "text", chunk

    def add_reasoning(self, value: object) -> Block:
        """Add reasoning data. A dict may still grow; it is stored when the reply is complete."""
        block = self.add_block(REASONING)
        block.provider_data = value
        return block

    def append_reasoning_text(
        self, container: "dict[str, Any]", key: str, chunk: "str | Blob"
    ) -> None:
        """Append `chunk` to the spooled string `container[key]`."""
        if not container.get(key):
            container[key] = self.get_spool().create_blob()
        container[key].append(chunk)

    def update_call(self, call: Block, call_id: object, name: object, arguments: "Any") -> None:
        """Add the parts of `call` that have arrived: its id, name or a fragment of arguments."""
        if call_id and isinstance(call_id, str) and len(call_id) <= 128:
            call.id = escape_json(call_id)
        if name and isinstance(name, str):  # a bad name would fail the next request
            call.name = name if len(name) <= 64 and not name.strip(NAME_CHARACTERS) else "invalid"
        if not arguments:
            return
        if isinstance(arguments, (dict, list)):
            stored = self.get_spool().store_json(arguments)
            if stored.is_truncated or len(stored) > self._remaining_call_bytes:
                self.is_oversized = True
                return
            arguments = b"".join(list(stored.iter_chunks())).decode()
        for chunk in iter_text_chunks(arguments):
            size = len(call.body)
            if self.is_oversized or not append_escaped(
                call.body, chunk, size + self._remaining_call_bytes
            ):
                self.is_oversized = True
                return
            self._remaining_call_bytes -= len(call.body) - size

    def finalize_blocks(self) -> None:
        """Add any blocks that could not be made until the reply was complete."""


async def finalize_reply(reply: Reply, request: "CompletionRequest") -> "list[Block]":
    """Return the blocks of `reply`. Mark truncated text; raise Fault if a call may be truncated."""
    if reply.tag_filter:
        for text in reply.tag_filter.flush_text():
            await request.emit_progress("text", text)
    is_truncated = reply.finish_reason in ("length", "model_context_window_exceeded")
    if is_truncated and reply.has_text:
        limit = "max_tokens" if reply.finish_reason == "length" else "its context limit"
        reply.add_text(f" [cut: the model reached {limit}]")
    for event in reply.drain_progress_events():
        await request.emit_progress(*event)
    reply.finalize_blocks()
    step = _normalize_blocks(reply, request)
    has_truncated_reasoning = any(
        block.provider_data is not None and block.provider_data.is_truncated for block in step
    )
    is_complete = reply.finish_reason == "stop" and not reply.is_oversized
    if filter_blocks(CALL, step):
        is_usable = is_complete and not (has_truncated_reasoning and reply.model.sends_reasoning)
    else:
        is_usable = is_complete or (is_truncated and bool(filter_blocks(TEXT, step)))
    if not is_usable:
        raise create_unusable_reply_error(reply, has_truncated_reasoning)
    return step


def _normalize_blocks(reply: Reply, request: "CompletionRequest") -> "list[Block]":
    """Fix missing and duplicate call ids and drop blank text, which providers send but reject."""
    step = []
    used_ids = [block.id for block in request.turn.get_blocks()]
    for block in reply.blocks:
        if block.kind == CALL:
            block.name = block.name or "unnamed"
            block.body = bytes(block.body).strip() or b"{}"
            count = 0
            while block.id in used_ids + [b""] or request.history.contains_bytes(
                b'"%s"' % block.id
            ):
                count += 1
                block.id = b"call%05d" % count
            used_ids.append(block.id)
        elif isinstance(block.provider_data, dict):
            block.provider_data = reply.get_spool().store_json(block.provider_data)
        if block.kind != TEXT or not _is_blank(block.body):
            step.append(block)
    return step


def _is_blank(text: bytearray) -> bool:
    """Return whether `text` is only spaces and newlines, without copying it."""
    return text.count(b" ") + 2 * text.count(b"\\n") == len(text)


def create_unusable_reply_error(reply: Reply, has_truncated_reasoning: bool) -> Fault:
    """Return the Fault for a reply that was refused, truncated or too large."""
    skipped_calls_note = (
        " Its tool calls were not run." if filter_blocks(CALL, reply.blocks) else ""
    )
    if reply.finish_reason == "refusal":
        provider_message = "".join(
            [unescape_json(block.body) for block in filter_blocks(TEXT, reply.blocks)]
        )
        return Fault(
            f"The model or its content filter refused to answer.{skipped_calls_note} "
            "Rephrase the prompt, or send /new."
            + (f" Its message: {truncate_text(provider_message, 240)}" if provider_message else "")
        )
    if has_truncated_reasoning:
        return Fault(
            f"The model's reasoning is too large to send back.{skipped_calls_note} "
            "Lower reasoning_effort, or free some flash."
        )
    if reply.is_oversized:
        return Fault(
            f"The model's reply is too large (limits.text_bytes).{skipped_calls_note} "
            "Ask for less at once."
        )
    if reply.finish_reason == "length":
        return Fault(
            f"The model's reply was cut off at max_tokens.{skipped_calls_note} Raise max_tokens."
        )
    reason = truncate_text(extract_text(reply.finish_reason), 64)
    hint = "Try again, or try another model."
    if "reasoning" in reason:
        hint = "Lower reasoning_effort, or ask for less at once."
    elif "context" in reason or "length" in reason:
        hint = "The model's context is full. Send /new to clear the history."
    return Fault(f"The provider ended the reply early: {reason}.{skipped_calls_note} {hint}")


def extract_text(value: "Any", max_depth: int = 3) -> str:
    """Return the text in `value`. A container gives its values, and the key retryDelay."""
    if isinstance(value, dict):
        value = ("retryDelay", value["retryDelay"]) if "retryDelay" in value else value.values()
        value = list(value)
    if isinstance(value, list) and max_depth:
        return " ".join([extract_text(item, max_depth - 1) for item in value])
    if hasattr(value, "iter_chunks"):
        return next(iter_text_chunks(value))
    return str(value) if isinstance(value, (str, int)) else ""
