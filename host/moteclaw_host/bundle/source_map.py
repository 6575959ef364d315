"""Maps the file names, line numbers and names in a board's tracebacks back to the source."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from moteclaw_host.common import cache, paths

FRAME_PATTERN = re.compile(
    r'File "moteclaw-(?P<build_id>[0-9a-f]{8})", line (?P<line>\d+), in (?:\w+|<\w+>)'
)
MANGLED_NAME_PATTERN = re.compile(r"(?<=')_[A-Z][a-zA-Z](?=')")


class SourceFrame(NamedTuple):
    """A position in the source. `line` is None in a build without line numbers."""

    path: str
    line: int | None
    function: str

    def format_entry(self) -> str:
        """Return the frame as a traceback shows it."""
        line_text = "" if self.line is None else f"line {self.line}, "
        return f'File "{self.path}", {line_text}in {self.function}'


@dataclass(frozen=True)
class SourceMap:
    build_id: str
    frames: dict[int, SourceFrame]  # by the line number in a traceback; generated code has none
    attribute_names: dict[str, dict[str, str]]  # by path and mangled name

    @classmethod
    def from_json(cls, data: bytes) -> Self:
        document = json.loads(data)
        frames = {int(line): SourceFrame(*frame) for line, frame in document["frames"].items()}
        return cls(document["build_id"], frames, document["attribute_names"])

    def to_json(self) -> bytes:
        document = {
            "build_id": self.build_id,
            "frames": self.frames,
            "attribute_names": self.attribute_names,
        }
        return json.dumps(document).encode()


def get_file_name(build_id: str) -> str:
    """Return what a board's tracebacks show in place of the core's file names."""
    return f"moteclaw-{build_id}"


def save_source_map(data: bytes) -> None:
    """Store the JSON of a source map in the cache directory, under its build id."""
    cache.ensure_file(_get_path(json.loads(data)["build_id"]), lambda: data)


def load_source_map(build_id: str) -> SourceMap | None:
    """Return the map of a build that was made on this computer, unless it is lost or corrupt."""
    try:
        return SourceMap.from_json(_get_path(build_id).read_bytes())
    except OSError, ValueError, KeyError:
        return None


def _get_path(build_id: str) -> Path:
    return paths.get_cache_directory() / "source_maps" / f"{build_id}.json"
