"""A turn of a conversation. All text here is JSON-escaped (see `codec.text`).

A turn is a prompt and its steps. A step is the blocks of one model reply, in order. A tool call
stores its own result, so trimming or a failure cannot separate the two.
"""

from moteclaw.errors import NO_CODE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

TEXT, CALL, REASONING = 0, 1, 2


class Block:
    """One part of a reply: text, a tool call, or reasoning data that only the provider can read."""

    provider_data: "Any" = None  # JSON to send back unchanged for the rest of the turn
    phase = b""  # OpenAI's label for a text, as JSON to follow it
    # Tool calls only:
    id = b""
    name = ""
    result = b"Not run: the turn ended first."
    has_failed = True
    fault_code = NO_CODE  # of its failure
    has_started = False
    has_changed_state = False  # it set an output or stored a record

    def __init__(self, kind: int) -> None:
        self.kind = kind
        self.body: Any = bytearray()  # the text, or a call's arguments


def filter_blocks(kind: int, blocks: "list[Block]") -> "list[Block]":
    return [block for block in blocks if block.kind == kind]


class Turn:
    """A prompt and the steps that answer it."""

    def __init__(self, chat: str, prompt: "bytes | bytearray") -> None:
        self.chat = chat
        self.prompt = prompt
        self.steps: list[list[Block]] = []

    def get_blocks(self) -> "list[Block]":
        return sum(self.steps, [])  # noqa: RUF017

    def drop_reasoning(self) -> None:
        for step in self.steps:
            for reasoning_block in filter_blocks(REASONING, step):
                step.remove(reasoning_block)
            for block in step:
                block.provider_data = None
