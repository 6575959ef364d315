"""`/settings`: shows the settings, or changes some on trial. No reply repeats a given value."""

from moteclaw import timezone
from moteclaw.app.settings_file import redact_secrets, update_settings
from moteclaw.app.trial import begin_switch, commit_switch, create_trial
from moteclaw.commands.secret_filter import is_key_like
from moteclaw.errors import Fault
from moteclaw.runtime import system
from moteclaw.runtime.heap import EDIT_PEAK_BYTES, wait_for_heap
from moteclaw.settings import loader
from moteclaw.update import staging

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.app.supervisor import Board

_MAX_TEXT_LENGTH = 1000
_USAGE = "Write it as /settings KEY VALUE, with more pairs if needed. A value may be in quotes."
_CHANNEL_KEYS = {"wifi": "wifi.ssid", "telegram": "telegram.token", "mqtt": "mqtt.url"}


async def run_settings_command(board: "Board", text: str, chat: str) -> str:
    """Return the reply to the command's arguments `text`. After a change, the board restarts."""
    if len(text) > _MAX_TEXT_LENGTH:
        raise Fault(f"That is over {_MAX_TEXT_LENGTH} characters. Use `moteclaw settings` by USB.")
    await wait_for_heap(board.agent.client, EDIT_PEAK_BYTES)
    if len(text.split(None, 1)) < 2:
        return _format_settings(board.agent.settings, text)
    changes, trial = parse_changes(text, board.agent.settings), create_trial(board, chat)
    begin_switch()
    try:
        settings = _stage_settings(board, changes)
        trial["title"], trial["restores_data"] = "the new " + ", ".join(sorted(changes)), False
        trial["channels"] = [
            channel
            for channel in trial["channels"]
            if settings[_CHANNEL_KEYS[channel]] or chat.startswith(channel)
        ]
        commit_switch(board, [["settings", system.get_settings_path()]], [], trial)
    except BaseException as error:
        staging.remove_staging_directory()
        if isinstance(error, OSError):
            raise Fault("The flash is full, so nothing was changed. Delete some files.")
        raise
    return f"Restarting to try {trial['title']}. If that cuts the board off, it is reverted."


def parse_changes(text: str, settings: "dict[str, Any]") -> "dict[str, str]":
    """Return the values in `text` by their keys in `settings`. Quotes around a value are removed.

    A value is one word, except that of `system`, which is the rest of `text`, and that of a
    `wifi.` key, which continues until the next word that resembles a key.
    """
    changes = {}
    while text := text.strip():
        key, text = (text.split(None, 1) + [""])[:2]
        key = _validate_key(key, settings)
        if not text or key in changes:
            raise Fault(_USAGE)
        end = text.find('"', 1) + 1 if text.startswith('"') else 0
        if end and not text[end : end + 1].strip():
            changes[key] = text[1 : end - 1]
        else:
            end = len(text) if key == "system" else _find_value_end(key, text, settings)
            changes[key] = text[:end].strip()
        text = text[end:]
    return changes


def _find_value_end(key: str, text: str, settings: "dict[str, Any]") -> int:
    end = 0
    for word in text.split():
        name = word.lower().split("=")[0].strip(":")
        is_key = is_key_like(name) or name == "password" or ("." in name and name in settings)
        if end and (is_key or not key.startswith("wifi.")):
            break
        end = text.find(word, end) + len(word)
    return end


def _validate_key(word: str, settings: "dict[str, Any]") -> str:
    """Return the setting that `word` names. The error omits `word`, which may be a secret."""
    if (key := word.lower()) in settings:
        return key
    nearest = loader.find_closest_match(key, settings)
    hint = f"Did you mean {nearest}?" if nearest else _USAGE
    raise Fault(f"That names no setting. {hint}")


def _format_settings(settings: "dict[str, Any]", word: str) -> str:
    defaults, values = loader.get_defaults(), redact_secrets(settings)
    keys = [key for key in sorted(settings) if settings[key] != defaults[key]]
    keys = [_validate_key(word, settings)] if word else keys
    lines = [f"{key} = {system.to_json(values[key]).decode()}" for key in keys]
    return "\n".join(lines) or "Every setting has its default."


def _stage_settings(board: "Board", changes: "dict[str, str]") -> "dict[str, Any]":
    """Write the changed settings file to the staging directory, and return its settings."""
    if changes.get("ca_file"):
        raise Fault("A root certificate is a file, so send it with `moteclaw flash --ca-file`.")
    if "timezone" in changes:  # or the old zone's rule would stay in effect
        changes["timezone_rule"] = changes.get("timezone_rule", "")
    system.collect_garbage()
    try:
        path = staging.STAGING_DIRECTORY + "/settings"
        settings = update_settings(changes, board.pins.device_pins, path)
    except Fault as fault:
        raise Fault(str(fault).split("; got ")[0].replace(" in the request", "").rstrip(".") + ".")
    if "timezone_rule" in changes:
        timezone.get_time_zone(settings)
    return settings
