"""Observes the standard firmware while it loads the user's modules, for `sim/module_check.py`.

It reports where each module starts, and whether its outcome can depend on something that only the
real board has. It blocks the network, and skips every sleep.
"""

import builtins
import errno
import json

import sim_clock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MAX_LOAD_MS = 60_000  # the longest watchdog timeout of any board
_MAX_DEPENDENCY_COUNT = 2000  # ends a loop that waits for a part
_PLATFORM_MODULES = "machine network esp32 time os sys gc micropython socket select"
_COMPUTER_SPECIFIC_ATTRIBUTES = ("platform", "implementation", "unique_id")
_BLOCKED_ATTRIBUTES = ("socket", "getaddrinfo", "system")
_UNSIMULATED_CLASSES = "UART SPI SoftSPI I2S Signal TouchPad DAC SDCard Counter Encoder"
_DETERMINISTIC_CALLS = ("pin_find", "adc_start", "bus_i2c_start", "serial_reader_stopped")

_import_module, _open_file, _call_host = builtins.__import__, builtins.open, sim_clock._call_host


class _Stub:
    """Replaces a module or class that the board has and the simulator lacks."""

    def __init__(self, probe: "Probe", name: str) -> None:
        self._probe, self._name = probe, name

    def __getattr__(self, name: str) -> "_Stub":
        return self()

    def __call__(self, *arguments: object, **keywords: object) -> "_Stub":
        self._probe.record_dependency(self._name)
        return self


class _PlatformModule:
    """Forwards to a module whose contents differ between the simulator and a board."""

    def __init__(self, probe: "Probe", name: str) -> None:
        self._probe, self._name, self._module = probe, name, _import_module(name)

    def __getattr__(self, name: str) -> object:
        full_name = self._name + "." + name
        if name in _BLOCKED_ATTRIBUTES:
            return lambda *arguments, **keywords: self._probe.refuse_call(full_name)
        is_missing = not hasattr(self._module, name)
        if is_missing and self._name == "machine" and name in _UNSIMULATED_CLASSES.split():
            return _Stub(self._probe, full_name)
        if is_missing or name in _COMPUTER_SPECIFIC_ATTRIBUTES:
            self._probe.record_dependency(full_name)
        return getattr(self._module, name)


class Probe:
    """`config` is the JSON form of `module_check._ProbeConfig`."""

    def __init__(self, config: str) -> None:
        self._config = json.loads(config)
        self._pending_names = self._config["startup_names"]
        self._dependencies: dict[str, str] = {}  # by the name of a user's module
        self._imported_names: list[str] = []  # the user's, since the current module started
        self._dependency, self._dependency_count, self._started_ms = "", 0, 0

    def install_hooks(self) -> None:
        builtins.__import__, builtins.open = self._import_module, self._open_file  # type: ignore[assignment]
        sim_clock._call_host, sim_clock._wait_for_event = self._call_host, self._skip_wait

    def record_dependency(self, description: str) -> None:
        if not self._dependency:
            self._dependency = description
            self._report_event("dependency", description)
        self._dependency_count += 1
        if self._dependency_count == _MAX_DEPENDENCY_COUNT:
            raise SystemExit("it is still waiting for " + description)

    def refuse_call(self, name: str) -> None:
        self.record_dependency(name)
        raise OSError(errno.EHOSTUNREACH)

    def _report_event(self, event: str, value: str) -> None:
        print("\n" + self._config["event_prefix"] + json.dumps((event, value)))

    def _start_module(self, name: str) -> None:
        for imported_name in self._imported_names if self._dependency else ():
            self._dependencies[imported_name] = self._dependency
        self._imported_names, self._started_ms = [], sim_clock._now
        self._dependency, self._dependency_count = "", 0
        self._report_event("start", name)

    def _import_module(self, name: str, *arguments: "Any") -> object:
        if not arguments and self._pending_names[:1] == [name]:  # the firmware's call
            self._start_module(self._pending_names.pop(0))
        namespace, _, imported_names, level = (arguments + (None,) * 4)[:4]
        if level:
            return _import_module(name, *arguments)
        top_name = name.split(".")[0]
        is_from_user = (namespace or {}).get("__file__", "").startswith("user/")
        platform_name = name[1:] if name.startswith("u") else name  # such as utime
        if top_name in self._config["user_names"]:
            self._imported_names.append(top_name)
            if top_name in self._dependencies:
                self.record_dependency(self._dependencies[top_name])
        elif is_from_user and top_name in self._config["unavailable_names"]:
            raise ImportError("no module named '" + top_name + "'")
        elif top_name in self._config["stub_names"] and (is_from_user or not arguments):
            return _Stub(self, top_name)
        elif platform_name == "socket":
            return _PlatformModule(self, platform_name)
        elif is_from_user and platform_name in _PLATFORM_MODULES.split():
            if "*" not in (imported_names or ()):
                return _PlatformModule(self, platform_name)
            self.record_dependency("all of " + platform_name)
            return _import_module(platform_name)
        return _import_module(name, *arguments)

    def _open_file(self, path: "Any", *arguments: "Any", **keywords: "Any") -> "Any":
        try:
            return _open_file(path, *arguments, **keywords)
        except OSError:
            self._report_event("missing_file", str(path))
            raise

    def _call_host(self, tag: str, now_ms: int, fed_ms: int, name: str, arguments: "Any") -> "Any":
        if name in ("reset", "soft_reset"):
            self.record_dependency("a restart")
            raise SystemExit("it restarts the board")
        if name == "watchdog_start":  # `_skip_wait` has its own limit, which shows the line
            name, arguments = "serial_reader_stopped", ()
        try:
            reply = _call_host(tag, now_ms, fed_ms, name, arguments)
        except Exception:
            if not (name == "pin_find" and isinstance(arguments[0], int)):
                self.record_dependency("hardware")
            raise
        is_input = reply[-1] is not None or name.startswith("bus_")  # where None is a timeout
        if is_input and name not in _DETERMINISTIC_CALLS:
            self.record_dependency("hardware")
        reply[-2] = False  # not cached, so that each read is counted
        return reply

    def _skip_wait(self, duration_ms: int, poller: object) -> None:
        sim_clock._now += min(duration_ms, _MAX_LOAD_MS)
        if self._pending_names and sim_clock._now - self._started_ms >= _MAX_LOAD_MS:
            raise SystemExit("it is still running after 60 s. Move its loop to an asyncio task")
