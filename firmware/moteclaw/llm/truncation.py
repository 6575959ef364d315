"""Shortens and joins the JSON-escaped text of turns, without copying a long text whole."""

from moteclaw.codec.text import TRUNCATION_MARKER, escape_json, unescape_json
from moteclaw.llm.turn import CALL, TEXT, Block, Turn, filter_blocks
from moteclaw.runtime import system

NOTE_BYTES = 600  # of a text that replaces an answer
MAX_LISTED_CALLS = 6
_CHUNK_BYTES = 200


def join_text_blocks(texts: "list[Block]", history_bytes: int = 0) -> str:
    """Unescape and join `texts` in chunks, to avoid three temporary copies of a long answer.

    With little free heap, a block over `history_bytes` is shortened in place, unless that is 0.
    On MemoryError, return only a prefix. The `watch` callback has already received the full text.
    """
    chunks = []
    try:
        for text in texts:
            start = 0
            while start < len(text.body):
                end = start + _CHUNK_BYTES
                while end < len(text.body) and not _is_safe_boundary(text.body, end):
                    end += 1
                chunks.append(unescape_json(text.body[start:end]))
                start = end
            if 0 < history_bytes < len(text.body) and not system.has_spare_heap:
                # It exceeds the history limit, and the joined answer needs its memory.
                text.body = _elide_middle(text.body, history_bytes // 3)
                system.collect()
        chunks[-1] = chunks[-1].rstrip()
        return "".join(chunks).strip()
    except MemoryError:
        chunks.clear()
        return _unescape_prefix(texts[0].body, NOTE_BYTES) + TRUNCATION_MARKER


def truncate_block(text: Block) -> None:
    """Mark a block that cannot grow, in place. The `watch` callback still gets the full text."""
    end = max(len(text.body) - len(TRUNCATION_MARKER), 0)
    while end and not _is_safe_boundary(text.body, end):
        end -= 1
    text.body[end:] = TRUNCATION_MARKER.encode()


def condense_turn(turn: Turn, history_bytes: int) -> Turn:
    """Return `turn` with its tool log summarised, small enough for a history of `history_bytes`.

    The answer has a budget of its own, and keeps its end, which is where a question would be.
    """
    unit = history_bytes // 16
    condensed_turn, text = Turn(turn.chat, _elide_middle(turn.prompt, 4 * unit)), Block(TEXT)
    answer = b"".join([_elide_middle(block.body, 6 * unit) for block in turn.steps[-1]])
    text.body = _elide_middle(answer, 6 * unit)
    if call_summary := summarize_calls(turn):
        text.body = b"[Ran: %s] %s" % (
            _elide_middle(escape_json(call_summary), 3 * unit),
            text.body,
        )
    condensed_turn.steps.append([text])
    return condensed_turn


def summarize_calls(turn: Turn) -> str:
    started_calls = [call for call in filter_blocks(CALL, turn.get_blocks()) if call.has_started]
    entries = (
        [f"{len(started_calls) - MAX_LISTED_CALLS} earlier calls"]
        if len(started_calls) > MAX_LISTED_CALLS
        else []
    )
    for call in started_calls[-MAX_LISTED_CALLS:]:
        arguments, result = _unescape_prefix(call.body, 80), _unescape_prefix(call.result, 60)
        entries.append(f"{call.name} {arguments} -> {result}")
    return "; ".join(entries)


def _elide_middle(escaped: "bytes | bytearray", max_bytes: int) -> bytes:
    if len(escaped) <= max_bytes:
        return bytes(escaped)
    head_end = max_bytes // 2 - 4
    tail_start = len(escaped) - head_end
    while head_end and not _is_safe_boundary(escaped, head_end):
        head_end -= 1
    while tail_start < len(escaped) and not _is_safe_boundary(escaped, tail_start):
        tail_start += 1
    return bytes(escaped[:head_end] + b" [...] " + escaped[tail_start:])


def _unescape_prefix(escaped: "bytes | bytearray", max_bytes: int) -> str:
    """Return up to `max_bytes` from the start of `escaped`, without copying all of it."""
    while len(escaped) > max_bytes:
        if _is_safe_boundary(escaped, max_bytes):
            return unescape_json(escaped[:max_bytes]) + "..."
        max_bytes -= 1
    return unescape_json(escaped)


def _is_safe_boundary(escaped: "bytes | bytearray", index: int) -> bool:
    """Return whether `index` is certainly outside a UTF-8 sequence and an escape sequence."""
    return escaped[index] >> 6 != 2 and b"\\" not in bytes(escaped[max(index - 5, 0) : index])
