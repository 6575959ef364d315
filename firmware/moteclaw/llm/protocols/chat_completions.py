"""OpenAI's Chat Completions protocol, which most providers and local servers accept."""

from moteclaw.codec.json_parser import parse_json
from moteclaw.codec.text import escape_json, iter_text_chunks, unescape_json
from moteclaw.llm.reply import MAX_BLOCKS, Reply
from moteclaw.llm.turn import CALL, REASONING, TEXT, Block, filter_blocks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.net.http_client import BodyParts

# Servers have many names for a normal stop, so it is the other finish reasons that are listed.
_REFUSAL_REASONS = "content_filter sensitive safety recitation"
_ABNORMAL_FINISH_REASONS = (
    "length abort repetition insufficient_system_resource function_call_filter "
    "malformed_function_call model_length model_context_window_exceeded"
)


class ChatCompletionsWriter:
    path = "/chat/completions"
    tool_template = (
        b'{"type":"function","function":{"name":"%s","description":"%s","parameters":%s}}'
    )
    prefix_template = b'"messages":[{"role":"system","content":"%s"},'
    fixed_headers = ""
    key_header_prefix = "Authorization: Bearer "

    def build_options(self, settings: "dict[str, Any]") -> "dict[str, Any]":
        limit_key = "max_completion_tokens" if settings["provider"] == "groq" else "max_tokens"
        return {
            limit_key: settings["max_tokens"],
            "reasoning_effort": settings["reasoning_effort"] or None,
            "stream_options": {"include_usage": True},
        }

    def render_step(self, step: "list[Block]") -> "BodyParts":
        parts: BodyParts = [b',{"role":"assistant","content":"']
        for text in filter_blocks(TEXT, step):
            parts.append(text.body)
        parts.append(b'"')
        for reasoning_block in filter_blocks(REASONING, step):  # body: the JSON key
            parts += (b',"%s":' % reasoning_block.body, reasoning_block.provider_data)
        calls = filter_blocks(CALL, step)
        for call in calls:
            parts.append(b',"tool_calls":[' if call is calls[0] else b"},")
            head = b'{"id":"%s","type":"function","function":{"name":"%s","arguments":"%s"}'
            parts.append(head % (call.id, call.name.encode(), call.body))
            if call.provider_data:
                parts += (b',"extra_content":', call.provider_data)
        parts.append(b"}]}" if calls else b"}")
        for call in calls:
            parts += (
                b',{"role":"tool","tool_call_id":"%s","content":"' % call.id,
                call.result,
                b'"}',
            )
        return parts


class ChatCompletionsReader(Reply):
    selected_keys = (
        "choices delta content refusal finish_reason reasoning reasoning_content tool_calls index "
        "id function name text usage prompt_tokens completion_tokens"
    )
    unfiltered_keys = "arguments extra_content reasoning_details"
    _has_repeated_name = False  # since the last arguments
    _is_fragmented = False  # whether the last call's arguments came in several deltas

    def __init__(self, *arguments: "Any") -> None:
        super().__init__(*arguments)
        self._calls: dict[object, Block] = {}  # the latest for each index
        self._reasoning: dict[str, Any] = {}

    def read_event(self, event: "dict[str, Any]") -> None:
        if event.get("type") == "done":
            # With no finish reason, a call that has no arguments yet may have been cut off.
            has_all_arguments = all(call.body for call in filter_blocks(CALL, self.blocks))
            self.finish_reason = self.finish_reason or ("stop" if has_all_arguments else "")
        if usage := event.get("usage"):
            self.tokens_in = usage.get("prompt_tokens") or 0
            self.tokens_out = usage.get("completion_tokens") or 0
        for choice in (event.get("choices") or ())[:1]:
            self._read_message(
                choice.get("delta") or choice.get("message") or {}, "delta" in choice
            )
            reason = choice.get("finish_reason") or ("message" in choice and "stop")
            if choice.get("error") or reason in ("error", "network_error"):
                self.error = choice.get("error") or {"code": 502, "message": "generation failed"}
            elif reason and self.finish_reason in ("", "stop"):
                # Gemini says "content_filter: SAFETY"
                reason = reason.split(":")[0].lower()
                self.finish_reason = "refusal" if reason in _REFUSAL_REASONS.split() else "stop"
                if reason in _ABNORMAL_FINISH_REASONS.split():
                    self.finish_reason = reason

    def _read_message(self, message: "dict[str, Any]", is_streamed: bool) -> None:
        if self.model.sends_reasoning:
            self._read_reasoning(message)
        content = message.get("content")
        for part in content if isinstance(content, list) else ({"text": content},):
            self.add_text(part.get("text"))
        if message.get("refusal"):
            self.add_text(message["refusal"])
            self.finish_reason = "refusal"
        for delta in message.get("tool_calls") or ():
            self._read_call(delta, is_streamed)

    def _read_reasoning(self, message: "dict[str, Any]") -> None:
        """Store the reasoning. If a server sends it in several fields, keep the most detailed."""
        fields = self._reasoning
        if details := message.get("reasoning_details"):
            merge_reasoning_details(self, fields.setdefault("reasoning_details", []), details)
        elif "reasoning_details" not in fields:
            text = message.get("reasoning")
            if text and not (message.get("reasoning_content") or isinstance(text, (dict, list))):
                self.append_reasoning_text(fields, "reasoning", text)
            elif message.get("reasoning_content") is not None:
                self.append_reasoning_text(
                    fields, "reasoning_content", message["reasoning_content"]
                )

    def _read_call(self, delta: "dict[str, Any]", is_streamed: bool) -> None:
        """Apply a tool call delta. Servers omit and reuse indexes and ids, so neither is a key."""
        function, call_id = delta.get("function") or {}, delta.get("id")
        index, name = delta.get("index"), function.get("name")
        call, arguments = self._calls.get(index), function.get("arguments")
        if call and name and call.name:
            if call_id and call.id:
                is_new = not isinstance(call_id, str) or escape_json(call_id) != call.id
            else:
                is_new = index is None
            self._has_repeated_name = not (is_new or name != call.name)
            call = call if self._has_repeated_name else None
        if call and arguments and self._has_repeated_name and is_streamed:
            self._has_repeated_name = False
            if call.body.rstrip().endswith(b"}"):
                if self._is_fragmented and is_echo(call, arguments):
                    arguments = None
                elif starts_new_call(call, arguments):
                    name, call = call.name, None
        if not (call and is_streamed):
            call = self.add_block(CALL)
        if not self.is_oversized:
            self._calls[index] = self._calls[None] = call
        if arguments:
            self._is_fragmented = bool(call.body)
        self.update_call(call, call_id, name, arguments)
        if delta.get("extra_content"):
            call.provider_data = self.get_spool().store_json(delta["extra_content"])

    def finalize_blocks(self) -> None:
        for key, value in self._reasoning.items():
            if key == "reasoning_details" or "reasoning_details" not in self._reasoning:
                self.add_reasoning(self.get_spool().store_json(value)).body = key.encode()


def merge_reasoning_details(
    reply: Reply, details: "list[dict[str, Any]]", new_details: "list[dict[str, Any]]"
) -> None:
    """Merge OpenRouter's `new_details` into `details`, joining the deltas of one text."""
    for detail in new_details:
        last = details[-1] if details else {}
        is_same_entry = all(last.get(key) == detail.get(key) for key in ("type", "index"))
        if (
            not is_same_entry
            or "data" in detail
            or last.get("signature")
            or detail is not new_details[0]
        ):
            last = {}
            if len(details) < MAX_BLOCKS:
                details.append(last)
            else:
                reply.is_oversized = True
        for key, value in detail.items():
            if value and key in ("text", "summary", "signature", "data"):
                reply.append_reasoning_text(last, key, value)
            elif not last.get(key):
                last[key] = value


def is_echo(call: Block, arguments: object) -> bool:
    """Return whether `arguments` restates all the fragments of `call`, as some servers end."""
    return isinstance(arguments, str) and escape_json(arguments) == bytes(call.body)


def starts_new_call(call: Block, arguments: "Any") -> bool:
    """Return whether the arguments of `call` are complete, and `arguments` opens another object."""
    if (
        not isinstance(arguments, dict)
        and next(iter(iter_text_chunks(arguments))).lstrip()[:1] != "{"
    ):
        return False
    try:  # MicroPython's json.loads accepts an unclosed object
        parse_json(unescape_json(call.body).encode())
    except ValueError:
        return False
    return True
