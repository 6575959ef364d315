"""Checks a compiled call against the user's message, which small models often misread.

Each mismatch is rejected once per turn, so a model that intends its call can repeat it.
"""

from moteclaw.control.actions import Action, format_placeholders, is_message, is_wait, takes_time
from moteclaw.control.hints import find_guard_hint, find_hints
from moteclaw.control.tokens import (
    MAX_PROMPT_CHARACTERS,
    get_unit_seconds,
    split_number,
    tokenize_text,
)
from moteclaw.errors import create_retry_fault

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.control.devices import Inventory
    from moteclaw.storage import Record

_DRY_PERCENT, _MOIST_PERCENT = 35, 60
_NO_THRESHOLD, _NEEDS_LIMIT, _NEEDS_RULE, _NEEDS_MESSAGE, _WRONG_LIMIT, _NEEDS_GUARD = range(6)
_NEEDS_PART = 6


def check_intent(
    request: "Record", fields: "Record", actions: "list[Action]", inventory: "Inventory"
) -> None:
    """Raise a correctable Fault if the compiled call contradicts the prompt."""
    text = _get_prompt(request)
    if not any(["fields" in device for device in inventory.devices.values()]):
        _require_guard(request)
    output_names = [action.output for action in actions if action.output]
    sensor_name, *condition = fields.get("when", "time").split()
    sensor_unit = inventory.devices.get(sensor_name, {}).get("unit")
    if sensor_unit == "%" and len(condition) == 2 and " dry" in text and condition[1] not in text:
        _reject_once(
            request,
            _NO_THRESHOLD,
            f'The user gave no number for dry. Use "when": "{sensor_name} < {_DRY_PERCENT}", '
            f'"until": "{sensor_name} > {_MOIST_PERCENT}".',
        )
    is_switching_on = any([action.output and action.value != "off" for action in actions])
    is_invented = not fields or (
        sensor_name == "time" and not _has_phrase(text, _get_time_phrases())
    )
    if is_switching_on and is_invented and _has_phrase(text, _get_limit_phrases()):
        _reject_once(
            request,
            _NEEDS_LIMIT,
            f'The user asks for a limit. Call set_limit with "name": "{output_names[0]}", '
            f'"limit": "{_find_limit(text)}" and the duration, or none to remove it.',
        )
    if not fields and output_names and _has_phrase(text, "whenever|every |each time|automatically"):
        _reject_once(
            request, _NEEDS_RULE, "The user asks for a rule. Put its condition or time in when."
        )
    if _omits_message(text, fields, actions) and not _mentions_output(text, actions):
        _reject_once(
            request, _NEEDS_MESSAGE, 'The user asks for a message. Use "do": "notify TEXT".'
        )


def add_requested_message(
    request: "Record", fields: "Record", actions: "list[Action]", inventory: "Inventory"
) -> "list[Action]":
    """Return `actions`, plus a notification if the prompt asks for both them and a message."""
    text = _get_prompt(request)
    if not (_omits_message(text, fields, actions) and _mentions_output(text, actions)):
        return actions
    names = [word for word in fields.get("when", "").split() if word in inventory.devices]
    return actions + [Action("", "notify " + (format_placeholders(names) or "It is {time}"), 0)]


def _omits_message(text: str, fields: "Record", actions: "list[Action]") -> bool:
    """Return whether `text` asks for a message that the rule or job does not send."""
    is_silent = bool(fields) and not any([is_message(action) for action in actions])
    return is_silent and _has_phrase(text, _get_message_phrases())


def _mentions_output(text: str, actions: "list[Action]") -> bool:
    return any([action.output.split("_")[-1] in text for action in actions if action.output])


def check_limit(request: "Record", limit: str, stated_duration_count: int) -> None:
    """Reject a `limit` that contradicts the prompt, unless the prompt has several durations."""
    _require_guard(request)
    stated_limit = _find_limit(_get_prompt(request))
    if stated_duration_count < 2 and limit == "max_run" != stated_limit:
        _reject_once(request, _WRONG_LIMIT, f'The user means "limit": "{stated_limit}".')


def _require_guard(request: "Record") -> None:
    """Reject a first call that has nothing to do with the guard that the prompt asks for."""
    if not request.get("changes") and (hint := find_guard_hint(request["text"])):
        _reject_once(request, _NEEDS_GUARD, hint)


def require_new_part(request: "Record") -> None:
    """Reject a first reading if the prompt describes a part or formula that has yet to be added."""
    if hints := [hint for hint in find_hints(request["text"]) if hint.startswith("Add ")]:
        _reject_once(request, _NEEDS_PART, "It is not stored yet. " + hints[0])


def add_requested_waits(request: "Record", actions: "list[Action]") -> "list[Action]":
    """Return `actions` with a wait after each timed run, if the prompt wants them in turn."""
    phrases = "one after| in turn|in sequence|sequentially|one at a time"
    if any([is_wait(it) for it in actions]) or not _has_phrase(_get_prompt(request), phrases):
        return actions
    sequence = actions[:1]
    for action in actions[1:]:
        sequence += [Action("", "wait", 0)] * takes_time(sequence[-1]) + [action]
    return sequence


def _get_prompt(request: "Record") -> str:
    """Return the latest message. A node appends earlier messages after a NUL."""
    text = request["text"][:MAX_PROMPT_CHARACTERS].partition("\0")[0]
    return " " + text.lower().replace(",", " ") + " "


def _find_limit(text: str) -> str:
    phrases = " a day|per day|daily|each day|pro tag|am tag|al día|por d|par jour|в день|сутки|每天"
    if _has_phrase(text, phrases):
        return "max_per_day"
    phrases = " break| rest |cool down|cooldown|between|again|pause|pausa|descans|перерыв|休息"
    return "rest" if _has_phrase(text, phrases) else "max_run"


def _reject_once(request: "Record", code: int, message: str) -> None:
    rejections = request.setdefault("rejections", [])
    if code not in rejections:
        rejections.append(code)
        fault = create_retry_fault(message)
        fault.rejections = rejections  # a node sends them back with the turn's later requests
        raise fault


def _has_phrase(text: str, phrases: str) -> bool:
    return any([phrase in text for phrase in phrases.split("|")])


def _get_limit_phrases() -> str:
    return (
        " never | at most|longer than|no more|limit| cap |cutoff|cut off|cuts out|maximum|"
        " nie |niemals|höchstens|maximal|länger als|nunca|máximo|jamais|никогда|не дольше|"
        "не больше|не более|最多|不能超过|不要超过"
    )


def _get_time_phrases() -> str:
    return ":|am |pm | at 0| at 1| at 2|every|each|morning|evening|night|noon| uhr| in "


def _get_message_phrases() -> str:
    return (
        "let me know|tell me|notify|message me|text me|ping me|warn me|alert me|send me|remind me"
    )


def correct_units(text: str, fields: "Record", actions: "list[Action]") -> "list[Action]":
    """Correct the durations in `fields` and `actions` that have the user's number in another unit.

    Updates `fields`, and returns the new actions.
    """
    if any([is_wait(action) for action in actions]):
        return actions  # the user's duration may be that of the wait
    keys = [key for key in fields if key.endswith("_s") and fields[key]]
    text = text.partition("\0")[0].lower()
    stated, durations_s = find_durations(text), [action.duration_s for action in actions]
    has_stated_end = any([word in text for word in (" unti", " till ", " while ")])
    unit_count = sum([text.count(unit) for unit in ("sec", "min", "hour")])
    if "when" in fields and has_stated_end and max(len(stated), unit_count) <= len(keys):
        durations_s = [0] * len(actions)  # the model invented them
    corrections = _find_corrections(stated, [fields[key] for key in keys] + durations_s)
    for key in keys:
        fields[key] = corrections.get(fields[key], fields[key])
    return [
        Action(action.output, action.value, corrections.get(seconds, seconds))
        for action, seconds in zip(actions, durations_s)
    ]


def correct_duration(stated: "list[tuple[float, float]]", seconds: float) -> float:
    """Return `seconds`, or the `stated` duration that has the same number in another unit."""
    return _find_corrections(stated, [seconds]).get(seconds, seconds)


def _find_corrections(
    stated: "list[tuple[float, float]]", durations_s: "list[float]"
) -> "dict[float, float]":
    """Return the right seconds for each duration that has the user's number in another unit.

    A duration of the user's that the call already has is never the correction of a second one.
    """
    stated_s = [count * unit_s for count, unit_s in stated]
    corrections: dict[float, float] = {}
    for seconds in durations_s:
        for count, unit_s in () if seconds in stated_s else stated:
            if seconds / count in (1, 60, 3600) and count * unit_s not in durations_s:
                corrections[seconds] = count * unit_s
    return corrections


def find_durations(text: str) -> "list[tuple[float, float]]":
    """Return `(count, seconds per unit)` for each duration in the latest message of `text`."""
    text = text.partition("\0")[0]
    tokens = tokenize_text(text[:MAX_PROMPT_CHARACTERS].replace("-", " "))
    durations = []
    for token, next_token in zip(tokens, tokens[1:] + [""]):
        count, unit = split_number(token)
        if count and (unit_s := get_unit_seconds((unit or next_token).rstrip(".?"))):
            durations.append((count, unit_s))
    return durations
