"""Loads the user's modules on a virtual board, to find their errors before a real board does.

An error refuses the modules only if the real board must have it too. One that can come from a
missing part, file or network, or from a gap in the simulator, is a warning.
"""

import contextlib
import json
import os
import re
import select
import time
from collections.abc import Generator, Iterable
from dataclasses import dataclass, field
from typing import TypedDict

from moteclaw import Fault
from moteclaw.settings import loader
from moteclaw_host.bundle.build_cache import Files
from moteclaw_host.bundle.source_tree import MODULE_SUFFIXES
from moteclaw_host.bundle.user_modules import RESERVED_MODULE_NAMES, USER_PREFIX, get_import_name
from moteclaw_host.common.boards import BoardProfile
from moteclaw_host.common.formatting import escape_unprintable
from moteclaw_host.sim.clock import VirtualClock
from moteclaw_host.sim.hardware.board import VirtualBoard

MODULE_TIMEOUT_S = 15  # real time. Sleeps take none, so only an endless loop reaches this
_EXTRA_HEAP_KB = 512  # so that neither the probe nor 64-bit pointers cause a MemoryError
_LINUX_SUBSTITUTE = "esp32-psram"  # the `linux` board has no simulator
_EVENT_PREFIX = "@module-probe "
_END_NAME = "\uffff"  # an empty module that sorts last
_MAX_OUTPUT_LINES = 200  # of each module, and so of its traceback

# In each port's stock image, and not in the simulator.
_PORT_MODULES = {
    "esp32": "esp espnow _espnow aioespnow apa106 btree flashbdev inisetup umqtt upysh _onewire",
    "rp2": "rp2 _rp2 _onewire",
    "unix": "ffi",
}
_RADIO_MODULES = {
    "esp32": "bluetooth ubluetooth ntptime urequests webrepl _webrepl",
    "rp2": "bluetooth ubluetooth ntptime urequests webrepl _webrepl aioble lwip",
}
_UNIX_MODULES = ["argparse", "ffi", "termios"]

_FRAME_PATTERN = re.compile(r'  File "(?P<file>[^"]*)", line \d+.*')
_INTERNAL_FILE_PATTERN = re.compile(r"moteclaw-\w+|sim_\w+\.py")
# A shim has only some of the members and parameters of the real class, and the processor differs.
_SIMULATOR_GAP_PATTERN = re.compile(
    r"""
    AttributeError:.*'(Pin|PWM|ADC|RTC|WDT|Timer|(Soft)?I2C|WLAN|NeoPixel|OneWire|DS18X20|DHT\d+)'
    | SyntaxError:\ invalid\ micropython\ decorator
    | ValueError:\ (incompatible\ \.mpy\ arch|native\ code)
    """,
    re.VERBOSE,
)
# Any other error in `setup` can come from the board's settings, which the check does not have.
_PROGRAMMING_ERRORS = ("AttributeError", "NameError", "TypeError", "ZeroDivisionError")


class _ProbeConfig(TypedDict):
    event_prefix: str
    startup_names: list[str]  # in the order in which the firmware imports them
    user_names: list[str]
    stub_names: list[str]
    unavailable_names: list[str]


@dataclass
class _ModuleRun:
    """What the board printed and the probe observed while one module was loading."""

    name: str
    lines: list[str] = field(default_factory=list)
    dependency: str = ""  # the first thing that it used and that only the real board has
    missing_file: str = ""  # the last that could not be opened
    interruption: str = ""  # why the board got no further

    def get_traceback(self) -> list[str]:
        """Return the lines after the heading of the firmware's traceback, or none."""
        heading = f"{self.name} failed: Traceback (most recent call last):"
        starts = [index for index, line in enumerate(self.lines) if line.endswith(heading)]
        return self.lines[starts[-1] + 1 :] if starts else []


def check_user_modules(
    files: Files, profile: BoardProfile, board_paths: Iterable[str] = ()
) -> list[str]:
    """Return a warning for each module in `files` that only the real board can check.

    Raise `Fault`, with the tracebacks, if any would fail on it. `board_paths` are the files that
    the real board already has, among which may be libraries.
    """
    config = _build_probe_config(files, profile, board_paths)
    if config["startup_names"] == [_END_NAME]:
        return []
    runs = _load_modules(files, profile, config)
    errors, warnings = [], []
    for run in runs:
        if not (run.interruption or run.get_traceback()):
            continue
        if reason := _find_uncertainty(run, files, profile):
            summary = run.interruption or _split_traceback(run)[1]
            warnings.append(
                f"The module {run.name} {reason}, so only the board can check it. "
                f"On the virtual board: {summary}"
            )
        else:
            errors.append(_format_failure(run))
    if errors:
        raise Fault(escape_unprintable("\n".join(errors)))
    if unchecked_names := config["startup_names"][len(runs) : -1]:
        warnings.append(f"The virtual board stopped before {', '.join(unchecked_names)}.")
    return list(map(escape_unprintable, warnings))


def _build_probe_config(
    files: Files, profile: BoardProfile, board_paths: Iterable[str]
) -> _ProbeConfig:
    module_paths = [
        path.removeprefix(USER_PREFIX)
        for path in files
        if path.startswith(USER_PREFIX) and path.endswith(MODULE_SUFFIXES)
    ]
    installed_names = {get_import_name(it) for it in board_paths if it.endswith(MODULE_SUFFIXES)}
    stub_names = _PORT_MODULES[profile["port"]].split()
    stub_names += _RADIO_MODULES[profile["port"]].split() if profile["wifi"] else []
    stub_names += sorted(installed_names.difference(RESERVED_MODULE_NAMES))
    return {
        "event_prefix": _EVENT_PREFIX,
        "startup_names": [get_import_name(it) for it in sorted(module_paths) if "/" not in it]
        + [_END_NAME],
        "user_names": sorted(set(map(get_import_name, module_paths))),
        "stub_names": stub_names,
        "unavailable_names": [
            name for name in _UNIX_MODULES if profile["port"] != "unix" and name not in stub_names
        ],
    }


def _load_modules(files: Files, profile: BoardProfile, config: _ProbeConfig) -> list[_ModuleRun]:
    """Start the standard firmware, and return a run for each module that it began to load."""
    boot_script = (
        f"__import__('sim_frozen').Module('module_probe').Probe({json.dumps(config)!r})"
        ".install_hooks()"
    )
    board_files = {path: data for path, data in files.items() if path.startswith(USER_PREFIX)}
    board_files |= {"boot.py": boot_script.encode(), f"{USER_PREFIX}{_END_NAME}.py": b""}
    runs = [_ModuleRun("")]  # the firmware's own start
    with VirtualBoard(
        _LINUX_SUBSTITUTE if profile["port"] == "unix" else profile["name"],
        loader.get_defaults(),
        files=board_files,
        heap_kb=profile["heap_kb"] + _EXTRA_HEAP_KB,
        clock=VirtualClock(),
    ) as board:
        board.radio.loopback_only = True
        deadline = time.monotonic() + MODULE_TIMEOUT_S
        board.start()
        with contextlib.closing(_read_lines(board.port)) as lines:
            for line in lines:
                run = runs[-1]
                match json.loads(line[len(_EVENT_PREFIX) :]) if _is_event(line) else line:
                    case ["start", name] if name == _END_NAME:
                        break
                    case ["start", name]:
                        runs.append(_ModuleRun(name))
                        deadline = time.monotonic() + MODULE_TIMEOUT_S
                    case ["dependency", description]:
                        run.dependency = description
                    case ["missing_file", path]:
                        run.missing_file = path
                    case str() if line.startswith(("The chip crashed", "MicroPython died")):
                        run.interruption = line
                        break
                    case str() if line:
                        run.lines = [*run.lines[-_MAX_OUTPUT_LINES:], line]
                if time.monotonic() > deadline:
                    runs[-1].interruption = (
                        f"It is still running after {MODULE_TIMEOUT_S} s. "
                        "Move its loop to an asyncio task."
                    )
                    break
    return runs[1:]


def _is_event(line: str) -> bool:
    return line.startswith(_EVENT_PREFIX) and line.endswith('"]')


def _read_lines(port: str) -> Generator[str]:
    """Yield the lines from the serial `port`, and "" whenever it is silent for 0.2 s."""
    descriptor, pending_data = os.open(port, os.O_RDONLY | os.O_NOCTTY), b""
    try:
        while True:
            if select.select([descriptor], [], [], 0.2)[0]:
                pending_data = pending_data[-4096:] + os.read(descriptor, 4096)
            *lines, pending_data = pending_data.split(b"\n")
            yield from [line.decode(errors="replace").rstrip() for line in lines] or [""]
    finally:
        os.close(descriptor)


def _split_traceback(run: _ModuleRun) -> tuple[list[re.Match[str]], str]:
    """Return the traceback's frames, outermost first, and the exception's type and message."""
    lines = run.get_traceback()
    frames = [match for line in lines if (match := _FRAME_PATTERN.fullmatch(line))]
    return frames, "\n".join(line for line in lines if not line.startswith('  File "'))


def _find_uncertainty(run: _ModuleRun, files: Files, profile: BoardProfile) -> str:
    """Return why the real board may not have the failure of `run`, or "" if it must."""
    dependency_reason = run.dependency and f"depends on {run.dependency}"
    if run.interruption:
        has_died = run.interruption.startswith("MicroPython died")
        return "uses the processor directly" if has_died else dependency_reason
    frames, message = _split_traceback(run)
    error_type = message.partition(":")[0]
    user_frames = [it[0] for it in frames if not _INTERNAL_FILE_PATTERN.fullmatch(it["file"])]
    if message.startswith("ImportError: no module named") or (
        error_type == "Fault" and not user_frames  # about its KINDS or TOOLS
    ):
        return ""
    if run.dependency:
        return dependency_reason
    if error_type == "OSError":
        is_deployed_file = "ENOENT" in message and _is_about_user_file(run.missing_file, files)
        return "" if is_deployed_file else "depends on the board's files or hardware"
    if _is_simulator_gap(frames, message, files):
        return "uses a feature that the simulator lacks"
    if error_type == "MemoryError" and (profile.get("psram") or profile["port"] == "unix"):
        return "needs more memory than the virtual board has"
    is_in_setup = bool(user_frames) and user_frames[0].endswith(", in setup")
    if is_in_setup and error_type not in (*_PROGRAMMING_ERRORS, "ImportError", "SystemExit"):
        return "may depend on the board's settings"
    return ""


def _is_simulator_gap(frames: list[re.Match[str]], message: str, files: Files) -> bool:
    if _SIMULATOR_GAP_PATTERN.match(message):
        return True
    if not message.startswith(("TypeError", "AttributeError")):
        return False
    # A call with a parameter that a shim lacks leaves no frame of that shim.
    uses_shims = any(
        re.search(rb"machine|network|neopixel|onewire|esp32", data)
        for path, data in files.items()
        if path.endswith(MODULE_SUFFIXES)
    )
    return frames[-1]["file"].startswith("sim_") or (uses_shims and " argument" in message)


def _is_about_user_file(path: str, files: Files) -> bool:
    """Return whether `path` is in the user's directory, or is a wrong path to one of its files."""
    path = path.removeprefix("./").lstrip("/")
    return path.startswith(USER_PREFIX) or any(
        name.startswith(USER_PREFIX) and name.endswith("/" + path) for name in files
    )


def _format_failure(run: _ModuleRun) -> str:
    heading = f"The module {run.name} does not load."
    if run.interruption:
        return f"{heading} {run.interruption}"
    frames, message = _split_traceback(run)
    lines = [it[0] for it in frames if not _INTERNAL_FILE_PATTERN.fullmatch(it["file"])]
    if not lines:
        return f"{heading} {message.removeprefix('Fault: ')}"
    lines = [heading, "Traceback (most recent call last):", *lines, message]
    if message.startswith("ImportError: no module named 'moteclaw"):
        lines.append("A board has only the names of moteclaw that the manual shows.")
    elif message.startswith("ImportError: no module named"):
        lines.append("If it is a MicroPython library, add it with `moteclaw mip install`.")
    elif "ENOENT" in message:
        lines.append(
            f"There is no {run.missing_file}. The working directory is /, and your files are in "
            f"/{USER_PREFIX}. Build the path from __file__."
        )
    return "\n".join(lines)
