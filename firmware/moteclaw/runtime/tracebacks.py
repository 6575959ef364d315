"""Reports where an exception was raised on a board. The host translates the core's frames."""

import io
import os
import sys

from moteclaw.errors import DRIVER_CODE_ERROR, Fault

USER_DIRECTORY = "user"  # the user's modules
_ENOENT = 2
_MAX_MESSAGE_LENGTH = 160


def print_traceback(source: str, error: BaseException) -> None:
    """Print the traceback of a handled `error`. The prefix distinguishes it from a crash."""
    if hasattr(sys, "print_exception"):  # only MicroPython has it
        print(source, "failed: ", end="")
        sys.print_exception(error)


def print_user_traceback(source: str, error: object) -> None:
    """Call `print_traceback` if `error` is an unexpected exception from a user module."""
    if (
        isinstance(error, Exception)
        and not isinstance(error, Fault)
        and _select_user_frames(_list_frames(error))
    ):
        print_traceback(source, error)


def format_error(error: BaseException) -> str:
    """Return the message of a Fault, or the type and message of any other exception."""
    return str(error) if isinstance(error, Fault) else f"{type(error).__name__}: {error}"


def describe_location(error: BaseException) -> str:
    """Return " at " and the innermost frame of `error`, and the last one in a user module."""
    frames = _list_frames(error)
    callers = [frame for frame in _select_user_frames(frames)[-1:] if frame != frames[-1]]
    return " at " + ", called from ".join(frames[-1:] + callers) if frames else ""


def describe_user_error(error: BaseException) -> str:
    """Return the message of `error`, and its innermost frame in a user module if it has one."""
    message = format_error(error)[:_MAX_MESSAGE_LENGTH].rstrip(".: ")
    if frames := _select_user_frames(_list_frames(error)):
        _, file_name, position = frames[-1].split('"', 2)
        message += f", at {file_name}{position}"
    return message


def describe_code_error(error: object) -> str:
    """Return the message and location of a driver's `error` if its code is the cause, or "".

    A Fault is deliberate, and an OSError or a bad checksum comes from a part that does not answer.
    """
    if isinstance(error, Fault):
        return str(error) if error.code == DRIVER_CODE_ERROR else ""
    if not isinstance(error, Exception) or isinstance(error, MemoryError):
        return ""
    frames = _list_frames(error)
    user_frames = _select_user_frames(frames)
    if isinstance(error, OSError):
        is_code_error = bool(user_frames) and error.errno == _ENOENT
    elif type(error).__name__ in ("Exception", "OneWireError"):  # as in MicroPython's own drivers
        is_code_error = bool(user_frames) and user_frames[-1] == frames[-1]
    else:  # a call of a method that has the wrong parameters leaves no frame of that method
        is_code_error = bool(user_frames or (frames and isinstance(error, TypeError)))
    return describe_user_error(error) if is_code_error else ""


def _list_frames(error: BaseException) -> "list[str]":
    """Return each `File "name", line N, in function` of `error`, outermost first."""
    if not hasattr(sys, "print_exception"):
        return []
    buffer = io.StringIO()
    sys.print_exception(error, buffer)
    return [line[2:] for line in buffer.getvalue().split("\n") if line.startswith('  File "')]


def _select_user_frames(frames: "list[str]") -> "list[str]":
    if not frames or USER_DIRECTORY not in os.listdir():
        return []
    names = [USER_DIRECTORY] + [_get_top_level_name(name) for name in os.listdir(USER_DIRECTORY)]
    return [frame for frame in frames if _get_top_level_name(frame.split('"')[1]) in names]


def _get_top_level_name(path: str) -> str:
    return path.split("/")[0].split(".")[0]
