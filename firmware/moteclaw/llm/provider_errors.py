"""Interprets a provider's error response: a rejected model, or the delay before a retry."""

import re

from moteclaw.runtime import system
from moteclaw.timezone import date_to_days

_NO_TOOLS = (
    "support tool", "tool use is not supported", "tools is not supported",
    "tools are not supported", "calling is not supported", "calling is not enabled",
)  # fmt: skip
_RETIRED = (
    "no longer available", "no longer supported", "end of life", "decommissioned", "retired",
    "been deprecated", "model_deprecated",
)  # fmt: skip
_UNKNOWN = ("not found", "not_found", "not exist", "not a valid", "invalid model", "unknown")
_NOT_SERVED = ("no endpoints found", "no allowed providers", "not found for account")
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


def describe_model_error(model_name: str, status: int, error_text: str) -> str:
    """Return the cause as a predicate whose subject is the host, or "" for any other error."""
    if any(fragment in error_text for fragment in _NO_TOOLS):
        return f"cannot use tools with the model {model_name}"
    names_model = "model" in error_text or model_name.lower() in error_text.split()
    is_retired = any(fragment in error_text for fragment in _RETIRED)
    if status == 410 or (is_retired and (names_model or status == 404)):
        return f"has retired the model {model_name}"
    is_unknown = names_model and any(fragment in error_text for fragment in _UNKNOWN)
    if status in (400, 404) and (
        is_unknown or any(fragment in error_text for fragment in _NOT_SERVED)
    ):
        return f"has no model {model_name}"
    return ""


def parse_retry_delay_s(headers: "dict[str, str]", error_text: str) -> "float | None":
    """Return the delay from `headers`, else from the lower-case `error_text`, else None."""
    for name, unit in (("retry-after-ms", 1000), ("retry-after", 1)):
        try:
            if 0 <= (seconds := float(headers[name]) / unit) < 1e9:
                return seconds
        except (KeyError, ValueError):
            pass
    try:
        retry_at = _parse_http_date(headers["retry-after"])
        now = _parse_http_date(headers["date"]) if "date" in headers else system.get_unix_time()
        return max(0, retry_at - now)
    except (KeyError, ValueError):
        pass
    # Google's RetryInfo, and the messages of Gemini, Groq, OpenAI and Azure.
    for marker in ("retrydelay", "retry in", "try again in", "retry after"):
        if seconds := _parse_duration(error_text.partition(marker)[2][:40].lstrip('\\": ')):
            return min(seconds, 1e9)
    return None


def _parse_duration(text: str) -> float:
    """Return the seconds of a leading duration such as 9s, 1m3.5s or 20 seconds, else 0."""
    seconds = 0.0
    while match := re.match(r"(\d+\.?\d*) ?(ms|milli|s|m|h)", text):
        seconds += float(match.group(1)) * _UNIT_SECONDS.get(match.group(2), 0.001)
        text = text[len(match.group(0)) :]
    return seconds


def _parse_http_date(text: str) -> int:
    _, day, month, year, clock, _ = text.split()
    number = "janfebmaraprmayjunjulaugsepoctnovdec".index(month) // 3 + 1
    hour, minute, second = [int(field) for field in clock.split(":")]
    return date_to_days(int(year), number, int(day)) * 86400 + hour * 3600 + minute * 60 + second
