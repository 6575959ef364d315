"""Translates the linked core's frames in a board's output to source files, lines and functions."""

import contextlib
import functools
import re

from moteclaw import Fault
from moteclaw_host.bundle.source_map import (
    FRAME_PATTERN,
    MANGLED_NAME_PATTERN,
    SourceMap,
    load_source_map,
)
lazy from moteclaw_host.bundle.builder import VARIANTS, Variant, build_source_map

_FRAME_OR_NAME_PATTERN = re.compile(f"{FRAME_PATTERN.pattern}|{MANGLED_NAME_PATTERN.pattern}")
_FRAME_PREFIX = 'File "moteclaw-'
_OTHER_BUILD_NOTE = " [no source map: the board runs another build of moteclaw than this computer]"


class TracebackTranslator:
    """Translates the text from one board, in the order of its arrival."""

    def __init__(self) -> None:
        self._source_maps: dict[str, SourceMap | None] = {}  # by build id
        # Of the latest frame's file, because an exception's message follows its frames.
        self._attribute_names: dict[str, str] = {}

    def translate_text(self, text: str) -> str:
        """Return `text` with source frames and attribute names. No frame may be incomplete."""
        return _FRAME_OR_NAME_PATTERN.sub(self._translate_match, text)

    def translate_value(self, value: object) -> object:
        """Apply `translate_text` to each string in the JSON `value`."""
        match value:
            case str():
                return self.translate_text(value)
            case list():
                return [self.translate_value(item) for item in value]
            case dict():
                return {key: self.translate_value(item) for key, item in value.items()}
        return value

    def _translate_match(self, match: re.Match[str]) -> str:
        if not (build_id := match["build_id"]):
            return self._attribute_names.get(match[0], match[0])
        self._attribute_names = {}
        if is_new_build := build_id not in self._source_maps:
            self._source_maps[build_id] = _find_source_map(build_id)
        if not (source_map := self._source_maps[build_id]):
            return match[0] + _OTHER_BUILD_NOTE * is_new_build
        if not (frame := source_map.frames.get(int(match["line"]))):
            return match[0]
        self._attribute_names = source_map.attribute_names[frame.path]
        return frame.format_entry()


class ChunkTranslator:
    """Translates streamed text, in which a chunk may end inside a frame."""

    def __init__(self, translator: TracebackTranslator) -> None:
        self._translator = translator
        self._pending_text = ""

    def translate_chunk(self, chunk: str) -> str:
        """Return the translated text so far, except from the possible start of a frame onward."""
        text = self._pending_text + chunk
        end = _find_incomplete_frame(text)
        self._pending_text = text[end:]
        return self._translator.translate_text(text[:end])

    def flush_text(self) -> str:
        """Return the rest of the text, at the end of the stream."""
        text, self._pending_text = self._pending_text, ""
        return self._translator.translate_text(text)


def _find_incomplete_frame(text: str) -> int:
    """Return the index from which to wait for more text, or `len(text)`.

    A line with a frame waits for its end, because the function name may be incomplete.
    """
    line_start = text.rfind("\n") + 1
    if (index := text.find(_FRAME_PREFIX, line_start)) >= 0:
        return index
    indexes = range(max(line_start, len(text) - len(_FRAME_PREFIX)), len(text) + 1)
    return next(index for index in indexes if _FRAME_PREFIX.startswith(text[index:]))


def _find_source_map(build_id: str) -> SourceMap | None:
    """Return the cached map of `build_id`, or the installed firmware's if it has that id."""
    if source_map := load_source_map(build_id):
        return source_map
    installed_maps = map(_build_installed_map, VARIANTS)
    return next((it for it in installed_maps if it and it.build_id == build_id), None)


@functools.cache
def _build_installed_map(variant: Variant) -> SourceMap | None:
    with contextlib.suppress(Fault, OSError):  # an untranslated traceback is still useful
        return build_source_map(variant)
    return None
