"""Translation of a board's tracebacks, and the locations of errors in the user's code."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from moteclaw import Fault
from moteclaw_host.bundle import linux, source_map, tracebacks
from moteclaw_host.bundle.builder import VARIANTS, build_source_map
from moteclaw_host.bundle.tracebacks import ChunkTranslator, TracebackTranslator
from moteclaw_host.bundle.user_modules import compile_user_modules
from moteclaw_host.common import conda, paths
from moteclaw_host.sim.hardware.board import VirtualBoard
from moteclaw_host.sim.mote import build_isolated_settings
from moteclaw_host.usb.link import Link
from support.polling import wait_until

USER_MODULE = """\
from moteclaw import Tool
from moteclaw.reflex.kind import Kind
def divide():
    return 1 // 0
class Probe(Kind):
    uses, every_s = "", 1
    def read(self):
        raise OSError(5)
class AsyncProbe(Probe):
    async def read(self):
        raise OSError(5)
class Relay(Kind):
    uses, highest = "", 1
    def write(self, value):
        assert not value
class Absent(Probe):
    def __init__(self, board, spec):
        raise OSError(19)
TOOLS = [Tool("divide", "Divide", divide)]
KINDS = {"probe": Probe, "async_probe": AsyncProbe, "relay_board": Relay, "absent": Absent}
"""
# The exception is raised in the core, below the user's frame.
CRASHING_MODULE = "def setup(board):\n    board.console.run = lambda: board.agent.add(None)\n"
CRASHING_PROGRAM = "from moteclaw import Agent\nAgent().add(None, None)\n"
UNKNOWN_FRAME = 'File "moteclaw-00000000", line 7, in _3'
CORE_FRAME_PATTERN = re.compile(
    r'File "(moteclaw/agent/agent.py)", (?:line (\d+), )?in (?:Agent\.)?add\b'
)


def write_tools(directory, source):
    (directory := directory / "tools").mkdir()
    (directory / "mine.py").write_text(source)
    return directory


def assert_core_frame_is_translated(text, has_line=False):
    assert 'File "moteclaw-' not in text
    match = CORE_FRAME_PATTERN.search(text)
    assert match, text
    assert bool(match[2]) == has_line
    if has_line:
        source_lines = (paths.CORE_DIRECTORY.parent / match[1]).read_text().splitlines()
        assert "tool.name" in source_lines[int(match[2]) - 1]


@pytest.fixture(scope="module")
def frames():
    """One frame of the installed firmware, as a board prints it and as translated."""
    installed_map = build_source_map(VARIANTS[0])
    line = max(installed_map.frames)
    linked_frame = f'File "{source_map.get_file_name(installed_map.build_id)}", line {line}, in _3a'
    return linked_frame, installed_map.frames[line].format_entry()


@pytest.fixture
def crashing_board(tmp_path):
    files = compile_user_modules(write_tools(tmp_path, CRASHING_MODULE))
    with VirtualBoard("esp32", build_isolated_settings({}), files=files) as board:
        board.radio.loopback_only = True
        yield board


@pytest.fixture
def board_in_safe_mode(crashing_board):
    lines = []
    with Link(crashing_board.port, lambda kind, text: lines.append(text)) as link:
        crashing_board.start()
        wait_until(link.console_started.is_set, 60)
    return crashing_board


@pytest.mark.parametrize("chunk_size", [1, 2, 7, 16, 40, 1000])
def test_frames_split_across_chunks_are_translated(frames, chunk_size):
    template = 'File "mine.py" at {0}, called from {0}.\n  {0}\nFile {0}'
    text, translator = template.format(frames[0]), ChunkTranslator(TracebackTranslator())
    chunks = [text[start : start + chunk_size] for start in range(0, len(text), chunk_size)]
    output = "".join(map(translator.translate_chunk, chunks)) + translator.flush_text()
    assert output == template.format(frames[1])


def test_chunk_without_a_frame_is_not_delayed():
    assert ChunkTranslator(TracebackTranslator()).translate_chunk("File it") == "File it"


def test_attribute_name_is_restored_by_the_file_of_the_preceding_frame():
    installed_map, translator = build_source_map(VARIANTS[0]), TracebackTranslator()
    file_name = source_map.get_file_name(installed_map.build_id)
    for line, frame in installed_map.frames.items():
        translator.translate_text(f'File "{file_name}", line {line}, in _3a')
        names = installed_map.attribute_names[frame.path]
        assert translator.translate_text(repr([*names])) == repr([*names.values()])
    assert any(installed_map.attribute_names.values())


@pytest.mark.parametrize("content", [None, b"{"])
def test_missing_or_corrupt_map_is_rebuilt(frames, content, tmp_path, monkeypatch):
    monkeypatch.setattr(source_map, "_get_path", lambda build_id: tmp_path / "map.json")
    if content:
        (tmp_path / "map.json").write_bytes(content)
    tracebacks._build_installed_map.cache_clear()
    assert TracebackTranslator().translate_text(frames[0]) == frames[1]


@pytest.mark.exhaustive
def test_other_build_is_reported_once():
    first, second = TracebackTranslator().translate_text(f"{UNKNOWN_FRAME}\n" * 2).splitlines()
    assert first.startswith(UNKNOWN_FRAME) and "runs another build" in first
    assert second == UNKNOWN_FRAME


def test_board_with_ample_heap_shows_the_core_line(make_mote, tmp_path):
    mote = make_mote("pico2-w")
    mote.load_tools(write_tools(tmp_path, USER_MODULE))
    with pytest.raises(Fault):
        mote.call("divide")
    assert any(re.search(r'File "moteclaw/agent/\w+.py", line \d+', it) for it in mote.output)


def test_tool_exception_prints_file_and_line(mote, tmp_path):
    mote.load_tools(write_tools(tmp_path, USER_MODULE))
    with pytest.raises(Fault, match="divide failed: ZeroDivisionError"):
        mote.call("divide")
    assert '  File "mine.py", line 4, in divide' in mote.output
    assert any('File "moteclaw/agent/' in line for line in mote.output)


@pytest.mark.parametrize(("kind", "line"), [("probe", 8), ("async_probe", 11)])
def test_sensor_exception_prints_file_and_line_once(mote, tmp_path, kind, line):
    mote.load_tools(write_tools(tmp_path, USER_MODULE))
    mote.load_rules({"devices": [{"name": "level", "kind": kind}]})
    mote.advance(minutes=2)
    assert mote.output.count(f'  File "mine.py", line {line}, in read') == 1


def test_output_exception_prints_file_and_line_once(mote, tmp_path):
    mote.load_tools(write_tools(tmp_path, USER_MODULE))
    devices = [{"name": "pump", "kind": "relay_board"}]
    jobs = [{"name": "start", "every_s": 60, "then": ["pump on"]}]
    mote.load_rules({"devices": devices, "jobs": jobs})
    mote.advance(90)
    assert mote.output.count('  File "mine.py", line 15, in write') == 1


def test_driver_constructor_exception_prints_file_and_line(mote, tmp_path):
    mote.load_tools(write_tools(tmp_path, USER_MODULE))
    with pytest.raises(Fault, match="The driver of level"):
        mote.load_rules({"devices": [{"name": "level", "kind": "absent"}]})
    assert '  File "mine.py", line 18, in __init__' in mote.output


def test_built_in_driver_failure_prints_no_traceback(mote, tmp_path):
    mote.load_tools(write_tools(tmp_path, USER_MODULE))
    mote.load_rules({"devices": [{"name": "air", "kind": "dht22", "pin": 4}]})
    mote.advance(minutes=5)
    assert mote.readings() == {"air": None}
    assert not any("Traceback" in line for line in mote.output)


def test_link_error_has_the_translated_traceback(mote_boot):
    _, link = mote_boot(files={"moteclaw_program.py": CRASHING_PROGRAM.encode()})
    wait_until(link.program_stopped.is_set, 60)
    assert 'File "moteclaw_program.py", line 2' in str(link.get_crash_error())
    assert_core_frame_is_translated(str(link.get_crash_error()))


@pytest.mark.parametrize("arguments", [("doctor",), ("console", "-m", "/status")])
def test_restart_cause_has_the_translated_location(board_in_safe_mode, run_cli, arguments):
    output = run_cli(*arguments, "--port", board_in_safe_mode.port).stdout
    assert 'called from File "mine.py", line 2, in <lambda>' in output
    assert_core_frame_is_translated(output)


def test_sim_prints_the_translated_traceback(run_cli, tmp_path):
    (tmp_path / "crash.py").write_text(CRASHING_PROGRAM)
    result = run_cli("sim", "--program", tmp_path / "crash.py")
    assert result.returncode == 1
    assert_core_frame_is_translated(result.stdout)


def test_handled_tool_exception_is_not_a_crash(mote_boot):
    program = """import asyncio
from moteclaw import Agent, Tool
from moteclaw.dispatcher import Dispatcher
agent = Agent()
agent.add(Tool("divide", "Divide", lambda: 1 // 0))
request = {"v": 1, "id": "1", "op": "call", "tool": "divide", "arguments": {}, "role": "owner"}
asyncio.run(Dispatcher(agent).handle_request(request))
"""
    lines = []
    _, link = mote_boot(
        files={"moteclaw_program.py": program.encode()}, listen=lambda _, text: lines.append(text)
    )
    wait_until(link.program_stopped.is_set, 60)
    assert '  File "moteclaw_program.py", line 5, in <lambda>' in lines, lines
    assert link.get_crash_error() is None


def test_plugin_shows_the_traceback_of_a_failed_test(tmp_path):
    write_tools(tmp_path, USER_MODULE)
    test = "def test_divide(mote):\n    mote.load_tools('tools')\n    mote.call('divide')\n"
    Path(tmp_path, "test_mine.py").write_text(test)
    command = [sys.executable, "-m", "pytest"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert 'File "mine.py", line 4, in divide' in output
    assert 'File "moteclaw/agent/' in output


def test_traceback_command_translates_linux_board_output(run_cli, tmp_path):
    files = compile_user_modules(write_tools(tmp_path, CRASHING_MODULE))
    linux.write_directory(tmp_path / "board", build_isolated_settings({}), files)
    (tmp_path / "board" / "micropython").symlink_to(conda.find_micropython()[0])
    crash = subprocess.run([tmp_path / "board" / "run"], input="", capture_output=True, text=True)
    output = run_cli("traceback", input=crash.stdout + crash.stderr).stdout
    assert 'File "mine.py", line 2, in <lambda>' in output
    assert_core_frame_is_translated(output, has_line=True)
