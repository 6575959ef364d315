"""Anthropic's Messages protocol."""

from moteclaw.codec.text import unescape_json
from moteclaw.llm.reply import Reply
from moteclaw.llm.turn import CALL, TEXT, Block, filter_blocks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.net.http_client import BodyParts

_NORMAL_STOP_REASONS = ("end_turn", "tool_use", "stop_sequence", "tool_calls")
_INPUT_TOKEN_KEYS = "input_tokens cache_read_input_tokens cache_creation_input_tokens"


class MessagesWriter:
    path = "/messages"
    tool_template = b'{"name":"%s","description":"%s","input_schema":%s}'
    prefix_template = b'"system":"%s","messages":['
    fixed_headers = "anthropic-version: 2023-06-01\r\n"
    key_header_prefix = "x-api-key: "

    def build_options(self, settings: "dict[str, Any]") -> "dict[str, Any]":
        effort = settings["reasoning_effort"]
        return {
            "max_tokens": settings["max_tokens"],
            "output_config": {"effort": effort} if effort else None,
        }

    def render_step(self, step: "list[Block]") -> "BodyParts":
        parts: BodyParts = []
        for block in step:
            parts.append(b"," if parts else b',{"role":"assistant","content":[')
            if block.kind == CALL:
                call = b'{"type":"tool_use","id":"%s","name":"%s","input":%s}'
                parts.append(
                    call % (block.id, block.name.encode(), unescape_json(block.body).encode())
                )
            elif block.kind == TEXT:
                parts += (b'{"type":"text","text":"', block.body, b'"}')
            else:
                parts.append(block.provider_data)
        for index, block in enumerate(filter_blocks(CALL, step)):
            parts.append(b"," if index else b']},{"role":"user","content":[')
            parts += (
                b'{"type":"tool_result","tool_use_id":"%s","content":"' % block.id,
                block.result,
            )
            parts.append(b'","is_error":true}' if block.has_failed else b'"}')
        parts.append(b"]}")
        return parts


class MessagesReader(Reply):
    selected_keys = _INPUT_TOKEN_KEYS + (
        " output_tokens usage content content_block delta index stop_reason text id name "
        "partial_json thinking signature data"
    )
    unfiltered_keys = "input"

    def __init__(self, *arguments: "Any") -> None:
        super().__init__(*arguments)
        self._blocks_by_index: dict[object, Block] = {}  # tool calls and reasoning

    def read_event(self, event: "dict[str, Any]") -> None:
        kind, delta = event.get("type"), event.get("delta") or {}
        if kind == "content_block_start":
            self._start_block(event.get("index"), event["content_block"])
        elif kind == "content_block_delta":
            self._extend_block(self._blocks_by_index.get(event.get("index")), delta)
        elif kind == "message":
            for block in event["content"]:
                self._start_block(None, block)
        if usage := event.get("usage") or (event.get("message") or {}).get("usage"):
            counts = [usage.get(key) or 0 for key in _INPUT_TOKEN_KEYS.split()]
            self.tokens_in = max(self.tokens_in, sum(counts))
            self.tokens_out = usage.get("output_tokens") or 0
        if reason := event.get("stop_reason") or delta.get("stop_reason"):
            reason = "length" if reason == "max_tokens" else reason
            self.finish_reason = "stop" if reason in _NORMAL_STOP_REASONS else reason

    def _start_block(self, index: object, content: "dict[str, Any]") -> None:
        kind, block = content["type"], None
        if kind == "tool_use":
            block = self.add_block(CALL)
            self.update_call(block, content.get("id"), content.get("name"), content.get("input"))
        elif kind in ("thinking", "redacted_thinking"):
            block = self.add_reasoning({"type": kind})
        if block and not self.is_oversized:
            self._blocks_by_index[index] = block
        self._extend_block(block, content)

    def _extend_block(self, block: "Block | None", delta: "dict[str, Any]") -> None:
        self.add_text(delta.get("text"))
        if block and block.kind == CALL:
            self.update_call(block, None, None, delta.get("partial_json"))
        elif block:
            for key in ("thinking", "signature", "data"):
                if delta.get(key) is not None:
                    self.append_reasoning_text(block.provider_data, key, delta[key])
