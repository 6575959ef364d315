"""Links and compiles the core into the files that a board runs."""

import functools
import hashlib
import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from moteclaw_host.bundle import linker
from moteclaw_host.bundle.compiler import compile_source
from moteclaw_host.bundle.line_tables import replace_line_tables
from moteclaw_host.bundle.linker import interning
from moteclaw_host.bundle.source_map import SourceFrame, SourceMap, get_file_name
from moteclaw_host.common import paths

LAYOUT_PATH = paths.FIRMWARE_DIRECTORY / "layout.toml"
CODE_PATH, STRINGS_PATH = "lib/moteclaw/code.bin", "lib/moteclaw/strings.bin"
_WITHOUT_ASSERTS = "-O2"


def find_sources() -> dict[str, Path]:
    """Return each source file that runs on MicroPython, by its path in firmware/."""
    core_paths = sorted(paths.CORE_DIRECTORY.rglob("*.py"))
    sources = {
        path.relative_to(paths.CORE_DIRECTORY.parent).as_posix(): path for path in core_paths
    }
    sources |= {name: paths.FIRMWARE_DIRECTORY / name for name in ("main.py", "loader.py")}
    return {name: path for name, path in sources.items() if "cpython" not in name}


def link_core(*, is_linux: bool, test_names: frozenset[str] = frozenset()) -> linker.LinkedProgram:
    """Link the installed core. Without `is_linux`, the Linux board's code is left out."""
    sources = {name: path.read_text("utf-8") for name, path in find_sources().items()}
    layout = linker.load_layout(LAYOUT_PATH, is_linux=is_linux)
    return linker.link_program(sources, layout, test_names)


def compile_program(
    program: linker.LinkedProgram, *, has_line_numbers: bool = True
) -> tuple[dict[str, bytes], SourceMap]:
    """Return the program's files by their paths on the board, and the map for its tracebacks.

    All segments have one file name, which identifies the build, and disjoint line numbers.
    Without `has_line_numbers`, a number identifies only a function.
    """
    line_counts = (segment.source.count("\n") + 2 for segment in program.segments)
    line_offsets = list(itertools.accumulate(line_counts, initial=0))
    frames = {
        line_offset + line: SourceFrame(*origin)
        for segment, line_offset in zip(program.segments, line_offsets, strict=False)
        for line, origin in segment.origins.items()
    }
    build_inputs = json.dumps([frames, program.attribute_names, has_line_numbers])
    build_id = hashlib.sha256(build_inputs.encode()).hexdigest()[:8]
    compile_segment = functools.partial(_compile_segment, program, get_file_name(build_id))
    with ThreadPoolExecutor() as pool:
        segments = list(pool.map(compile_segment, program.segments, line_offsets))
        export_modules = pool.map(
            lambda source: compile_source(source, "moteclaw", "-O3"),
            program.export_modules.values(),
        )
    if not has_line_numbers:
        segments, frames = _number_functions(segments, frames)
    resident, *others = segments
    preloaded = itertools.compress(segments, [it.has_preloaded_names for it in program.segments])
    empty_module = compile_source("", get_file_name(build_id))
    name_module = interning.build_name_module(preloaded, empty_module)
    export_paths = [f"lib/{path.removesuffix('.py')}.mpy" for path in program.export_modules]
    files = dict(zip(export_paths, export_modules, strict=True))
    files["main.py"] = program.main_source.encode()
    files["lib/moteclaw/__init__.mpy"] = resident
    files[CODE_PATH] = _pack_segments([name_module, *others])
    files[STRINGS_PATH] = program.string_table
    return files, SourceMap(build_id, frames, program.attribute_names)


def _compile_segment(
    program: linker.LinkedProgram, file_name: str, segment: linker.LinkedSegment, line_offset: int
) -> bytes:
    def compile_at_offset(source: str) -> bytes:
        return compile_source("\n" * line_offset + source, file_name, _WITHOUT_ASSERTS)

    if segment.has_lasting_strings:
        return interning.compile_with_interning(segment.source, compile_at_offset)
    return interning.compile_with_string_objects(
        segment.source, program.interned_strings, compile_at_offset
    )


def _number_functions(
    segments: list[bytes], frames_by_line: dict[int, SourceFrame]
) -> tuple[list[bytes], dict[int, SourceFrame]]:
    """Return `segments` without line tables, and the frame of each function number."""
    frames: dict[int, SourceFrame] = {}
    numbers: dict[SourceFrame, int] = {}  # the latest of each frame

    def number_lines(lines: list[int]) -> list[int]:
        number, line_numbers = 1, list[int]()
        for line in lines:
            if line in frames_by_line:  # otherwise the linker generated it
                frame = frames_by_line[line]._replace(line=None)
                if numbers.get(frame, 0) < number:
                    numbers[frame] = len(frames) + 2
                number = numbers[frame]
                frames[number] = frame
            line_numbers.append(number)
        return line_numbers

    return [replace_line_tables(code, number_lines) for code in segments], frames


def _pack_segments(segments: list[bytes]) -> bytes:
    """Return a table with an offset of three bytes for each segment, followed by the segments."""
    offsets = itertools.accumulate(map(len, segments[:-1]), initial=3 * len(segments))
    return b"".join([*(offset.to_bytes(3) for offset in offsets), *segments])
