"""Access to sysfs and other device files, and parsing of their values."""

import errno
import os

from moteclaw.codec.text import load_json
from moteclaw.errors import Fault

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_READ_BYTES = 65_536
_BOOLEAN_VALUES = {"true": 1, "on": 1, "false": 0, "off": 0}


def read_file(path: str) -> bytes:
    with open(path, "rb") as file:
        data = b""
        while len(data) <= MAX_READ_BYTES and (chunk := file.read(512)):
            data += chunk
        return data


def write_file(path: str, value: object) -> None:
    """Write `value` to an existing file. It is never created, so a mistyped `path` fails."""
    os.stat(path)
    with open(path, "wb") as file:
        file.write(str(value).encode())


def path_exists(path: str) -> bool:
    try:
        return bool(os.stat(path))
    except OSError:
        return False


def get_channel_number(path: str, prefix: str) -> str:
    """Return "17" for /sys/class/gpio/gpio17 and `prefix` "gpio", or "" if they do not match."""
    name = path.rpartition("/")[2]
    return name[len(prefix) :] * (name.startswith(prefix) and name[len(prefix) :].isdigit())


def export_channel(path: str, prefix: str) -> None:
    """Make the kernel create the directory of a GPIO or a PWM channel."""
    if not path_exists(path):
        write_file(path.rpartition("/")[0] + "/export", get_channel_number(path, prefix))


def describe_os_error(error: OSError) -> str:
    descriptions = {
        errno.ENOENT: "its file is missing",
        errno.EACCES: "this user may not use its file",
        16: "something else is using it",  # EBUSY, for which MicroPython has no name
        24: "the process has too many open files",  # EMFILE
    }
    return descriptions.get(error.errno or 0) or f"the system gave error {error.errno}"


def parse_value(data: bytes, pick: str = "") -> float:
    """Parse `data` as a number, or as JSON with a number at the path `pick`, such as racks.0.temp.

    A Fault never quotes `data`, which is untrusted and would be shown to a model.
    """
    if len(data) > MAX_READ_BYTES:
        raise Fault(f"gives more than {MAX_READ_BYTES} bytes")
    data = data.replace(b"\xef\xbb\xbf", b"")
    try:
        selected: Any = load_json(data) if pick else data.decode()
        for key in pick[1:].split("/") if pick.startswith("/") else pick.split(".") * bool(pick):
            selected = selected[int(key)] if isinstance(selected, list) else selected[key]
    except (ValueError, LookupError, TypeError, RuntimeError):
        raise Fault(f"gives no JSON with {pick}" if pick else "gives no number")
    text = str(selected).strip().lower()
    try:
        if text in _BOOLEAN_VALUES or (text[-1].isdigit() and "_" not in text):
            return _BOOLEAN_VALUES[text] if text in _BOOLEAN_VALUES else float(text)
    except (ValueError, IndexError):
        pass
    raise Fault("gives no number")
