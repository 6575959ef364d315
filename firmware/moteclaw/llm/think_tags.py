"""Removes reasoning that a server leaves in a reply's text."""

from moteclaw.llm.truncation import join_text_blocks
from moteclaw.llm.turn import TEXT, filter_blocks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from moteclaw.llm.reply import Reply

_OPENING_TAGS = ("<think>", "<thinking>")
_CLOSING_TAGS = ("</think>", "</thinking>")


class ThinkTagFilter:
    """Drops a leading `<think>` section, and all text before a closing tag that has no opening one.

    The opening tag is missing when the chat template puts it in the prompt. Such reasoning cannot
    be recognised until it ends, so `Model.omits_think_tag` makes later replies buffer their text.
    """

    def __init__(self, reply: "Reply") -> None:
        self._reply = reply
        self._partial_tag = ""
        is_after_backtick = any(
            block.body[-1:] == b"`" for block in filter_blocks(TEXT, reply.blocks)[-1:]
        )
        self._previous_character = "`" if is_after_backtick else ""
        self._is_in_section = False
        self._is_disabled = False

    def feed(self, chunk: str) -> str:
        """Return the part of `chunk` that may belong to the answer."""
        text, self._partial_tag = self._partial_tag + chunk, ""
        while not self._is_disabled:
            index, tag = _find_tag(text)
            if tag in _CLOSING_TAGS and (self._is_in_section or not self._is_quoted(text, index)):
                if not self._is_in_section and (self._reply.has_text or text[:index].strip()):
                    self._reply.model.omits_think_tag = True
                self._end_section()
            elif not tag:
                text, self._partial_tag = text[:index], text[index:]
                self._previous_character = text[-1:] or self._previous_character
                return "" if self._is_in_section else text
            elif self._is_in_section or (
                tag in _OPENING_TAGS and not (self._reply.has_text or text[:index].strip())
            ):
                self._is_in_section = True
            else:  # the answer itself mentions a tag
                self._is_disabled = True
                break
            text = text[index + len(tag) :]
        return text

    def flush_text(self) -> "Iterator[str]":
        """Yield the buffered text, which was the answer, and queue an incomplete tag as text."""
        reply = self._reply
        if reply.is_buffering and reply.finish_reason == "length":  # the reasoning did not end
            self._end_section()
            self._partial_tag = ""
        elif reply.is_buffering and reply.has_text:
            reply.model.omits_think_tag = False
            yield join_text_blocks(filter_blocks(TEXT, reply.blocks))
        reply.is_buffering, self._is_disabled = False, True
        partial_tag, self._partial_tag = self._partial_tag, ""
        if not self._is_in_section:
            reply.add_text(partial_tag)

    def _is_quoted(self, text: str, index: int) -> bool:
        return (text[index - 1 : index] if index else self._previous_character) == "`"

    def _end_section(self) -> None:
        reply = self._reply
        if reply.has_streamed:
            reply.pending_note = "That was the model's reasoning. Its answer follows."
        for block in filter_blocks(TEXT, reply.blocks):
            block.body = bytearray()
        reply.remaining_text_bytes = reply.max_text_bytes
        self._is_in_section = reply.has_text = reply.has_streamed = reply.is_buffering = False


def _find_tag(text: str) -> "tuple[int, str]":
    """Return (index, tag) for the first tag, or (index, "") where an incomplete one may start."""
    index = text.find("<")
    while index >= 0:
        candidate = text[index : index + 11]
        for tag in _OPENING_TAGS + _CLOSING_TAGS:
            if candidate.startswith(tag):
                return index, tag
            if tag.startswith(candidate):
                return index, ""
        index = text.find("<", index + 1)
    return len(text), ""
