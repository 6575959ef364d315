"""Tracks a profile's hourly actions and daily tokens.

The counts are stored on disk, so a restart or a second process does not reset the limits.
"""

import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from moteclaw import Fault
from moteclaw_host.common import storage
from moteclaw_host.node.base.config import SettingValues

HOUR_S, DAY_S, WEEK_S = 3600, 86_400, 604_800

BucketCounts = dict[str, int]  # keyed by each bucket's start, in Unix time


class _BucketSpec(NamedTuple):
    width_s: int
    retention_s: int


_BUCKET_SPECS = {"actions": _BucketSpec(60, HOUR_S), "tokens": _BucketSpec(900, WEEK_S)}


class UsageTracker:
    requests = tokens_in = tokens_out = 0  # in this process only

    def __init__(
        self, settings: SettingValues, state_directory: Path, get_local_time: Callable[[], datetime]
    ) -> None:
        self._settings, self._get_local_time = settings, get_local_time
        self._path = state_directory / "usage.json"

    def record_action(self) -> None:
        """Count one action, or raise Fault if the hourly limit is reached."""
        limit = self._settings["autonomy.max_actions_per_hour"]
        with storage.edit_document(self._path, best_effort=True) as usage:
            recent = _filter_since(usage.get("actions", {}), time.time() - HOUR_S)
            if sum(recent.values()) >= limit:
                minutes = (min(map(int, recent)) + HOUR_S - int(time.time())) // 60 + 1
                raise Fault(
                    f"The limit of {limit} actions an hour is reached "
                    f"(autonomy.max_actions_per_hour). Try again in {minutes} min."
                )
            _add_to_bucket(usage, "actions", 1)

    def record_tokens(self, input_tokens: int, output_tokens: int) -> None:
        self.requests += 1
        self.tokens_in += input_tokens
        self.tokens_out += output_tokens
        with storage.edit_document(self._path, best_effort=True) as usage:
            _add_to_bucket(usage, "tokens", input_tokens + output_tokens)

    def check_token_limit(self) -> None:
        """Raise Fault if the daily token limit is reached."""
        limit = self._settings["autonomy.max_tokens_per_day"]
        if self.get_tokens_today() >= limit:
            raise Fault(
                f"Today's {limit} tokens are used up (autonomy.max_tokens_per_day). "
                "The model is off until midnight; direct commands, rules and reminders still work."
            )

    def get_tokens_today(self) -> int:
        midnight = self._get_local_time().replace(hour=0, minute=0, second=0, microsecond=0)
        return self.get_total("tokens", time.time() - midnight.timestamp() + 1)

    def get_status(self) -> dict[str, object]:
        settings = self._settings
        actions, tokens = self.get_total("actions", HOUR_S), self.get_tokens_today()
        return {
            "autonomy": settings["autonomy.level"],
            "actions": f"{actions} of {settings['autonomy.max_actions_per_hour']} this hour",
            "tokens": f"{tokens} of {settings['autonomy.max_tokens_per_day']} today",
        }

    def get_total(self, kind: str, window_s: float) -> int:
        """Return the total of `kind` ("actions" or "tokens") in the last `window_s` seconds."""
        return sum(_filter_since(self.get_bucket_counts(kind), time.time() - window_s).values())

    def get_bucket_counts(self, kind: str) -> BucketCounts:
        return dict(storage.read_document(self._path).get(kind, {}))


def _filter_since(counts: BucketCounts, start: float) -> BucketCounts:
    return {bucket: count for bucket, count in counts.items() if int(bucket) >= start}


def _add_to_bucket(usage: storage.Document, kind: str, count: int) -> None:
    now, spec = int(time.time()), _BUCKET_SPECS[kind]
    counts = usage[kind] = _filter_since(usage.get(kind, {}), now - spec.retention_s)
    bucket = str(now - now % spec.width_s)
    counts[bucket] = counts.get(bucket, 0) + count
