"""The conversation history: finished turns in a fixed number of bytes.

When it is full, tool logs are removed first, which keeps prompts and answers for longer.
"""

__lazy_modules__ = ["moteclaw.llm.truncation"]

from moteclaw.llm.request import render_turn
from moteclaw.llm.truncation import condense_turn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from moteclaw.llm.protocols.registry import RequestWriter
    from moteclaw.llm.turn import Turn

# In every protocol, a turn starts with {"role":"user","content":"PROMPT"} and then its tool log.
_PROMPT_END = b'"},{"'
_MARKER = b' [The tool calls of this turn are omitted.]"}'


class History:
    """The finished turns of every chat, oldest first, serialized as they are sent to the provider.

    They share one preallocated buffer, to avoid heap fragmentation.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.size = 0
        self.buffer = bytearray(limit)
        self.turn_sizes: list[int] = []
        # For each turn, the size of the steps between its prompt and its answer.
        self.tool_log_sizes: list[int] = []
        self.turn_chats: list[str] = []

    def iter_turns(self, chat: str) -> "Iterator[memoryview]":
        """Yield the serialized turns of `chat`, oldest first."""
        start = 0
        for turn_chat, size in zip(self.turn_chats, self.turn_sizes):
            if turn_chat == chat:
                yield memoryview(self.buffer)[start : start + size]
            start += size

    def count_turns(self, chat: str) -> int:
        return self.turn_chats.count(chat)

    def contains_bytes(self, data: bytes) -> bool:
        """Return whether any turn contains `data`, such as a call id."""
        return self.buffer.find(data, 0, self.size) >= 0

    def drop_turns(self, chat: str, keep: int = 0) -> None:
        """Drop all but the last `keep` turns of `chat`."""
        while self.count_turns(chat) > keep:
            self.remove_turn(self.turn_chats.index(chat))

    def trim_tool_logs(self) -> bool:
        """Trim every tool log after a context overflow. Return whether the history shrank."""
        return trim_all_tool_logs(self)

    def remove_turn(self, index: int) -> None:
        view, start = memoryview(self.buffer), sum(self.turn_sizes[:index])
        size = self.turn_sizes.pop(index)
        view[start : self.size - size] = view[start + size : self.size]
        self.size -= size
        del self.tool_log_sizes[index], self.turn_chats[index]


def save_turn(history: History, turn: "Turn", writer: "RequestWriter") -> None:
    """Add the finished turn to the history, serialized as later requests send it."""
    turn.drop_reasoning()
    turn_size = sum(map(len, render_turn(writer, turn)))
    log_size = sum([sum(map(len, writer.render_step(step))) for step in turn.steps[:-1]])
    if history.size + turn_size > history.limit:
        _free_space(history, turn_size)
        if _needs_condensing(history, turn_size, log_size):
            turn = condense_turn(turn, history.limit)
            turn_size, log_size = sum(map(len, render_turn(writer, turn))), 0
    _append_turn(history, turn.chat, render_turn(writer, turn), turn_size, log_size)


def _append_turn(
    history: History, chat: str, parts: "Iterable[bytes]", size: int, tool_log_size: int
) -> None:
    """Append a turn, evicting the oldest. `size` is the total of `parts`, at most the limit."""
    while history.size + size > history.limit:
        history.remove_turn(0)
    end, chats = history.size, history.turn_chats
    for part in parts:
        history.buffer[end : end + len(part)] = part
        end += len(part)
    chats.append(chats[chats.index(chat)] if chat in chats else chat)  # one string per chat
    history.turn_sizes.append(size)
    history.tool_log_sizes.append(tool_log_size)
    history.size = end


def _free_space(history: History, turn_size: int) -> None:
    """Remove tool logs, oldest first, until `turn_size` bytes are free.

    Logs under an eighth of the limit stay with their turns. They free little, and a history of
    confirmations without calls would prompt a model to confirm without calling.
    """
    for index, log_size in enumerate(history.tool_log_sizes):
        if history.size + turn_size > history.limit and log_size > history.limit // 8:
            _remove_tool_log(history, index)


def _needs_condensing(history: History, turn_size: int, log_size: int) -> bool:
    """Return whether a new turn exceeds the limit, or would evict others for a large tool log."""
    evicts_turns = history.size + turn_size > history.limit
    return turn_size > history.limit or (evicts_turns and log_size > history.limit // 2)


def trim_all_tool_logs(history: History) -> bool:
    previous_size = history.size
    for index, log_size in enumerate(history.tool_log_sizes):
        if log_size > len(_MARKER):
            _remove_tool_log(history, index)
    return history.size < previous_size


def _remove_tool_log(history: History, index: int) -> None:
    buffer = history.buffer
    start = buffer.find(_PROMPT_END, sum(history.turn_sizes[:index]))
    # The last quote of a match is unescaped, so only a prompt's last four bytes can imitate one.
    if buffer[start + len(_PROMPT_END)] == ord("}"):
        start += 4
    old_end, new_end = start + 2 + history.tool_log_sizes[index], start + len(_MARKER)
    freed_bytes, view = old_end - new_end, memoryview(buffer)
    view[start:new_end] = _MARKER
    view[new_end : history.size - freed_bytes] = view[old_end : history.size]
    history.size -= freed_bytes
    history.turn_sizes[index] -= freed_bytes
    history.tool_log_sizes[index] = 0
