"""Parses `[[send_file:path]]` and `[[send_file:path as name]]` in replies, and reads the files."""

import asyncio
import re
from pathlib import PurePosixPath

from moteclaw import Fault
from moteclaw_host.node.base.profile import Profile
from moteclaw_host.node.channels.adapter import MAX_FILE_BYTES, PermanentDeliveryError
from moteclaw_host.node.workspace.path_policy import PathPolicy, translate_os_errors

_DIRECTIVE = re.compile(r"\[\[send_file:([^\]\n]{1,1200})\]\]\n?", re.IGNORECASE)
_MAX_FILES = 5


def extract_directives(text: str) -> tuple[str, list[tuple[str, str]]]:
    """Return `text` without its directives, and the `(path, name)` of each file."""
    files = list(dict.fromkeys(map(_parse_directive, _DIRECTIVE.findall(text))))
    if not files:
        return text, []
    overflow_notice = f"\nOnly the first {_MAX_FILES} files are sent." * (len(files) > _MAX_FILES)
    return _DIRECTIVE.sub("", text).strip() + overflow_notice, files[:_MAX_FILES]


async def read_workspace_file(profile: Profile, path: str) -> bytes:
    """Return the file's bytes, or raise `PermanentDeliveryError` if it cannot be sent."""
    path_policy = PathPolicy(profile)
    path_policy.roots = [profile.workspace]
    try:
        if not path_policy.is_allowed((profile.workspace / path).resolve()):
            raise Fault("Only a file in the workspace can be sent.")
        with translate_os_errors(path):
            data = await asyncio.to_thread(path_policy.read_bytes, path, MAX_FILE_BYTES)
    except (Fault, ValueError, RuntimeError, OSError) as error:  # a NUL byte or a symlink loop
        raise PermanentDeliveryError(str(error)) from None
    if not data:
        raise PermanentDeliveryError("The file is empty.")
    return data


def _parse_directive(directive: str) -> tuple[str, str]:
    path, separator, name = directive.rpartition(" as ")
    path = (path if separator else name).strip(" \"'`")
    name = PurePosixPath(name.strip(" \"'`")).name
    return path, re.sub(r"[^\w .()+-]", "_", name)[-120:] or "file"
