"""OpenAI's Responses protocol, without server-side storage."""

from moteclaw.codec.text import escape_json
from moteclaw.llm.reply import Reply
from moteclaw.llm.turn import CALL, TEXT, Block, filter_blocks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.net.http_client import BodyParts

_FINAL_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_TEXT_EVENTS = ("response.output_text.delta", "response.refusal.delta")
_ITEM_DONE_EVENT = "response.output_item.done"


class ResponsesWriter:
    path = "/responses"
    tool_template = (
        b'{"type":"function","strict":false,"name":"%s","description":"%s","parameters":%s}'
    )
    prefix_template = b'"input":[{"role":"system","content":"%s"},'
    fixed_headers = ""
    key_header_prefix = "Authorization: Bearer "

    def build_options(self, settings: "dict[str, Any]") -> "dict[str, Any]":
        effort = settings["reasoning_effort"]
        return {
            "max_output_tokens": settings["max_tokens"],
            "reasoning": {"effort": effort} if effort else None,
            "store": False,
            "include": ["reasoning.encrypted_content"],
        }

    def render_step(self, step: "list[Block]") -> "BodyParts":
        parts: BodyParts = []
        for block in step:
            if block.kind == CALL:
                call = b',{"type":"function_call","call_id":"%s","name":"%s","arguments":"%s"}'
                parts.append(call % (block.id, block.name.encode(), block.body))
            elif block.kind == TEXT:
                parts += (b',{"type":"message","role":"assistant","content":"', block.body)
                parts += (block.phase, b'"}')
            else:
                parts += (b",", block.provider_data)
        for block in filter_blocks(CALL, step):
            parts.append(b',{"type":"function_call_output","call_id":"%s","output":"' % block.id)
            parts += (block.result, b'"}')
        return parts


class ResponsesReader(Reply):
    unfiltered_keys = "arguments"
    _event_name = ""
    _default_finish_reason = "stop"  # unless the final event overrides it
    _has_items = False
    _has_text_deltas = False  # the open item is a message whose text has come as deltas
    _is_text_done = False  # so the next finished item is that message

    def accepts_event(self, event_name: bytes) -> bool:
        self._event_name = event_name.decode()
        if self._event_name == "response.output_text.done":
            self._is_text_done = self._has_text_deltas
        return self._event_name in _FINAL_EVENTS + _TEXT_EVENTS + (
            _ITEM_DONE_EVENT,
            "error",
            "message",
        )

    def create_parser(self) -> "Any":
        # Finished items, and then the finished response, repeat all that came before.
        if (self._has_items and self._event_name == "response.completed") or (
            self._is_text_done and self._event_name == _ITEM_DONE_EVENT
        ):
            return _EchoScanner(self._event_name)
        self.selected_keys = (
            "response item delta status incomplete_details reason id call_id name phase text "
            "refusal summary encrypted_content usage input_tokens output_tokens"
        )
        self.selected_keys += " content" * (not self._has_text_deltas) + " output" * (
            not self._has_items
        )
        return super().create_parser()

    def read_event(self, event: "dict[str, Any]") -> None:
        kind = event.get("type")
        if kind in _TEXT_EVENTS:
            if not self._has_text_deltas:
                self.add_block(TEXT)
            self._has_text_deltas = True
            self.add_text(event["delta"])
            if kind == "response.refusal.delta":
                self._default_finish_reason = "refusal"
        elif kind == _ITEM_DONE_EVENT:
            self._has_items, self._is_text_done = True, False
            self._read_item(event["item"])
        elif kind in _FINAL_EVENTS:
            self._read_response(event["response"])
        elif kind is None and "output" in event:
            self._read_response(event)

    def _read_item(self, item: "dict[str, Any]") -> None:
        if item["type"] == "function_call":
            self.update_call(
                self.add_block(CALL), item.get("call_id"), item["name"], item.get("arguments")
            )
            if item.get("status") == "incomplete":
                self._default_finish_reason = "length"
        elif item["type"] == "message":
            if not self._has_text_deltas:
                self.add_block(TEXT)
                for part in item["content"]:
                    self.add_text(part.get("text") or part.get("refusal"))
                    if part.get("refusal"):
                        self._default_finish_reason = "refusal"
            self._has_text_deltas = False
            if isinstance(item.get("phase"), str):
                filter_blocks(TEXT, self.blocks)[-1].phase = b'","phase":"' + escape_json(
                    item["phase"], 40
                )
        elif item["type"] == "reasoning" and (item.get("encrypted_content") or item.get("content")):
            item.pop("status", None)  # output only: refused as input
            self.add_reasoning(self.get_spool().store_json(item))

    def _read_response(self, response: "dict[str, Any]") -> None:
        if not self._has_items:
            for item in response.get("output") or ():
                self._read_item(item)
        usage = response.get("usage") or {}
        self.tokens_in = usage.get("input_tokens") or 0
        self.tokens_out = usage.get("output_tokens") or 0
        if response.get("status") == "failed":
            self.error = response.get("error") or {"code": 502, "message": "generation failed"}
        elif response.get("status") == "incomplete":
            reason = (response.get("incomplete_details") or {}).get("reason")
            reason = "length" if reason in (None, "max_output_tokens", "max_tokens") else reason
            self.finish_reason = "refusal" if reason == "content_filter" else reason
        elif response.get("status") == "cancelled":
            self.finish_reason = "cancelled"
        self.finish_reason = self.finish_reason or self._default_finish_reason


class _EchoScanner:
    """Extracts the token counts or the phase from an event that is too large to be worth parsing.

    String contents cannot match, because a quote inside a string is preceded by a backslash.
    """

    def __init__(self, event_name: str) -> None:
        self._window = b""
        self._fields: dict[str, Any] = {"type": "message"}
        self._event = {
            "type": event_name,
            "item": self._fields,
            "response": {"usage": self._fields},
        }

    def feed(self, data: bytes) -> None:
        self._window = self._window[-48:] + data
        for key in ("input_tokens", "output_tokens", "phase"):
            if key.encode() not in self._window:  # `split` would copy the window
                continue
            for suffix in self._window.split(b'"%s":' % key.encode())[1:]:
                value = suffix[:32].lstrip()
                if digit_count := len(value) - len(value.lstrip(b"0123456789")):
                    self._fields[key] = int(value[:digit_count])
                elif key == "phase" and value.startswith(b'"') and value.count(b'"') > 1:
                    self._fields[key] = value.split(b'"')[1].decode()

    def close(self) -> "dict[str, Any]":
        return self._event
