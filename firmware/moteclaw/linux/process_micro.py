"""Process facilities that MicroPython's Unix port does not have, called through the C library.

A build without `ffi` has no output watchdog, so it activates no output. It also has no lock,
handles only SIGINT, and blocks on slow files and DNS.
"""

import os
import socket
import sys
import time
from array import array

from moteclaw.linux import watchdog
from moteclaw.runtime import micro

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_SIGNALS = (1, 2, 15)  # SIGHUP, SIGINT and SIGTERM
_SIG_BLOCK = (0, 1)  # the second value is for MIPS, which rejects the first
_LOCK_EX_NB = 6
_SIGKILL = 9
_CHILD_TIMEOUT_S = 60  # an orphaned child exits after this
_LOCK_ATTEMPTS, _LOCK_RETRY_S = 30, 0.05  # the watchdog's `run safe` holds the lock briefly
_SO_RCVTIMEO = (20, 0x1006)  # the second value is for MIPS
_MSG_DONTWAIT_NOSIGNAL = 0x4040
_DEFAULT_DESCRIPTOR_LIMIT = 1024
_parent_only_files: "list[Any]" = []  # a child closes these, so that they close when this exits


def _call_libc(name: str, signature: str, *arguments: object) -> "int | None":
    try:
        return __import__("ffi").open(None).func("i", name, signature)(*arguments)
    except (ImportError, OSError):
        return None


def has_ffi() -> bool:
    return _call_libc("getpid", "") is not None


def acquire_instance_lock() -> bool:
    """Lock the working directory for this process. Return False if another process holds it."""
    try:
        lock_file = open("run.lock", "ab")  # noqa: SIM115
    except OSError:  # a failing card turns read-only, and outputs must still be made safe
        lock_file = open("run.lock", "rb")  # noqa: SIM115
    _parent_only_files.append(lock_file)
    for _ in range(_LOCK_ATTEMPTS):
        if not _call_libc("flock", "ii", lock_file.fileno(), _LOCK_EX_NB):
            return True
        time.sleep(_LOCK_RETRY_S)
    return False


def open_signal_file() -> "Any":
    """Block the termination signals and return a signalfd file for them, or None if unsupported."""
    signals = bytearray(128)
    for number in _SIGNALS:
        _call_libc("sigaddset", "pi", signals, number)
    if (descriptor := _call_libc("signalfd", "ipi", -1, signals, 0) or -1) < 0:
        return None
    for how in _SIG_BLOCK:
        if not _call_libc("sigprocmask", "ipp", how, signals, None):
            break
    return open(descriptor, "rb")


async def run_in_child_process(function: "Callable[..., bytes]", *arguments: object) -> bytes:
    """Return the result of a blocking `function`, which may raise only OSError.

    A thread is unsuitable: each garbage collection signals it, and the kernel then aborts a 1-Wire
    conversion. `function` must not load a message string, because the child shares that file.
    """
    descriptors = array("i", (0, 0))
    if _call_libc("pipe", "p", descriptors) != 0:
        return function(*arguments)
    with open(descriptors[0], "rb") as pipe:
        with open(descriptors[1], "wb") as result_pipe:
            if (child_pid := _call_libc("fork", "") or 0) == 0:
                _run_child(result_pipe, function, arguments)
        try:
            await micro.wait_readable(pipe)
            data = pipe.read()
        finally:
            if child_pid > 0:
                _call_libc("kill", "ii", child_pid, _SIGKILL)
                micro.spawn(_reap_child(child_pid))
    if not data.startswith(b"="):
        raise OSError(int(data[1:].decode() or 5))
    return data[1:]


def _run_child(
    result_pipe: "Any", function: "Callable[..., bytes]", arguments: "tuple[object, ...]"
) -> None:
    try:
        for file in _parent_only_files:
            file.close()
        _call_libc("alarm", "i", _CHILD_TIMEOUT_S)
        result_pipe.write(b"=" + function(*arguments))
    except OSError as error:
        result_pipe.write(b"!" + str(error.errno).encode())
    finally:
        _call_libc("_exit", "i", 0)


async def _reap_child(child_pid: int) -> None:
    while _call_libc("waitpid", "ipi", child_pid, None, 1) == 0:  # with WNOHANG
        await micro.sleep_ms(50)


class ServiceWatchdog(watchdog.OutputWatchdog):
    """The output watchdog, whose recovery command is `./run safe`."""

    _socket_file: "Any" = None
    _child_pid = 0

    def start_process(self) -> None:
        sockets: Any = socket
        descriptors = array("i", (0, 0))
        status = _call_libc(
            "socketpair", "iiip", sockets.AF_UNIX, socket.SOCK_STREAM, 0, descriptors
        )
        if status is None:
            raise OSError("this MicroPython has no ffi module, which the output watchdog needs")
        if status:
            raise OSError(os.errno())  # type: ignore[attr-defined]
        self._socket_file = open(descriptors[0], "wb")  # noqa: SIM115
        _parent_only_files.append(self._socket_file)
        timeval = bytes(array("l", (watchdog.TIMEOUT_S, 0)))
        for option in _SO_RCVTIMEO:
            arguments = descriptors[1], socket.SOL_SOCKET, option, timeval, len(timeval)
            if not _call_libc("setsockopt", "iiiPi", *arguments):
                break
        os.putenv(watchdog.COMMAND_VARIABLE, "./run safe")  # type: ignore[attr-defined]
        argv = ("/bin/sh", "-c", watchdog.SCRIPT, "output-watchdog", str(watchdog.TIMEOUT_S))
        if (child_pid := _call_libc("fork", "") or 0) == 0:
            _exec_in_new_session(descriptors[1], argv)
        self._child_pid, error_number = child_pid, os.errno()  # type: ignore[attr-defined]
        _call_libc("close", "i", descriptors[1])
        if child_pid < 0:
            raise OSError(error_number)

    def stop_process(self) -> None:
        if self._child_pid > 0:
            _call_libc("kill", "ii", self._child_pid, _SIGKILL)
            _call_libc("waitpid", "ipi", self._child_pid, None, 0)
        if self._socket_file:
            _parent_only_files.remove(self._socket_file)
            self._socket_file.close()
        self._socket_file, self._child_pid = None, 0

    def send_heartbeat(self) -> bool:
        if not self._socket_file:
            return False
        descriptor = self._socket_file.fileno()
        return _call_libc("send", "iPLi", descriptor, b"\n", 1, _MSG_DONTWAIT_NOSIGNAL) == 1


def _exec_in_new_session(input_descriptor: int, argv: "tuple[str, ...]") -> None:
    """Replace this forked child with `argv`, which inherits only the standard streams."""
    try:
        _call_libc("setsid", "")
        _call_libc("dup2", "ii", input_descriptor, 0)
        for file in _parent_only_files:
            file.close()
        close_descriptor = __import__("ffi").open(None).func("i", "close", "i")
        for descriptor in range(3, _DEFAULT_DESCRIPTOR_LIMIT):
            close_descriptor(descriptor)
        _call_libc("execl", "s" * (len(argv) + 1) + "p", *(argv[:1] + argv + (None,)))
    finally:
        _call_libc("_exit", "i", 1)


class SystemdWatchdog:
    """The systemd watchdog. The first `feed()` also reports that the service is ready."""

    def __init__(self) -> None:
        self._socket_name = os.getenv("NOTIFY_SOCKET") or ""  # type: ignore[attr-defined]

    def feed(self) -> None:
        if not self._socket_name:
            return
        family: int = socket.AF_UNIX  # type: ignore[attr-defined]
        name = self._socket_name.encode()
        address: Any = family.to_bytes(2, sys.byteorder) + (
            b"\0" + name[1:] if name[0] == 64 else name
        )
        notify_socket = socket.socket(family, socket.SOCK_DGRAM)
        try:
            notify_socket.setblocking(False)
            notify_socket.sendto(b"READY=1\nWATCHDOG=1", address)
        except OSError:  # it is busy, and the next feed is a second away
            pass
        finally:
            notify_socket.close()
