"""A rotating log, in text or JSON lines, with secrets redacted."""

import contextlib
import json
import logging
import sys
from collections.abc import Sequence
lazy from logging.handlers import RotatingFileHandler

from moteclaw_host.common.redaction import redact_secrets  # eager: an import needs a descriptor
from moteclaw_host.node.base import config
from moteclaw_host.node.base.profile import Profile


class _RedactingFormatter(logging.Formatter):
    def __init__(self, secrets: list[str], log_format: str) -> None:
        super().__init__(datefmt="%Y-%m-%dT%H:%M:%S%z")
        self._secrets, self._log_format = secrets, log_format

    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage()
        if record.exc_info:
            message += "\n" + self.formatException(record.exc_info)
        message = redact_secrets(message, self._secrets)
        time, source = self.formatTime(record, self.datefmt), record.name.removeprefix("moteclaw.")
        if self._log_format == "jsonl":
            level = record.levelname.lower()
            return json.dumps({"time": time, "level": level, "source": source, "message": message})
        # Indent and filter, so that model output cannot forge entries or send escape codes.
        lines = ("".join(filter(str.isprintable, line)) for line in message.splitlines())
        prefix = f"{time} {record.levelname} {source}: " if self._log_format == "text" else ""
        return prefix + "\n    ".join(lines)


class _SharedFileHandler(logging.Handler):
    """Opens the file for each entry, so that several processes can share and rotate it.

    concurrent-log-handler does the same, but importing it slows `moteclaw agent -m` measurably.
    """

    _is_failing = False

    def __init__(self, profile: Profile) -> None:
        super().__init__()
        self._settings = profile.settings
        self._path = profile.resolve_path(self._settings["log.file"] or "state/moteclaw.log")

    def emit(self, record: logging.LogRecord) -> None:
        max_bytes, backup_count = self._settings["log.max_bytes"], self._settings["log.backups"]
        try:
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._path.touch(0o600)
            file = RotatingFileHandler(
                self._path, "a", max_bytes, backup_count, "utf-8", errors="replace"
            )
            file.setFormatter(self.formatter)
            with contextlib.closing(file):  # its own `emit` would print a traceback for each entry
                if file.shouldRollover(record):
                    file.doRollover()
                print(self.format(record), file=file.stream)
            self._is_failing = False
        except OSError as error:
            if not self._is_failing:
                print(f"Cannot write the log {self._path}: {error.strerror}.", file=sys.stderr)
            self._is_failing = True


def configure_logging(profiles: Sequence[Profile], log_to_stderr: bool) -> None:
    """Set up logging from the first profile's settings.

    Standard error gets warnings, or every entry with `log_to_stderr` or at level debug.
    """
    settings = profiles[0].settings
    secrets = [
        key
        for profile in profiles
        for key in config.collect_secrets(profile.settings, profile.environment)
    ]
    stderr_handler = logging.StreamHandler()
    stderr_handler.setFormatter(
        _RedactingFormatter(secrets, settings["log.format"] if log_to_stderr else "bare")
    )
    is_verbose = log_to_stderr or settings["log.level"] == "debug"
    stderr_handler.setLevel(logging.DEBUG if is_verbose else logging.WARNING)
    handlers: list[logging.Handler] = [stderr_handler]
    if settings["log.file"].lower() != "none":
        handlers.append(_SharedFileHandler(profiles[0]))
        handlers[1].setFormatter(_RedactingFormatter(secrets, settings["log.format"]))
    logging.basicConfig(handlers=handlers, level=logging.WARNING, force=True)
    logging.getLogger("moteclaw").setLevel(settings["log.level"].upper())
