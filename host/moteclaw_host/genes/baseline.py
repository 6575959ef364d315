"""Computes a sensor's normal range, stuck threshold and correlations from the last week."""

import itertools
import math
import statistics
from typing import NamedTuple

from moteclaw_host.genes.readings import BUCKET_S, Bucket, ReadingHistory

DAY_S = 86_400
WEEK_S = 7 * DAY_S

_MIN_DAYS = 3
_TIME_OF_DAY_WINDOW_S = 5400  # either side of a time of day
_RANGE_MARGIN = 0.75  # fraction of the week's range
_MIN_STUCK_S = 3600
_MIN_CORRELATION, _MIN_SHARED_BUCKETS = 0.9, 72


class Correlation(NamedTuple):
    """A linear regression of another sensor's readings on this sensor's."""

    slope: float
    intercept: float
    mean: float
    residual_stdev: float

    def matches_prediction(self, value: float, other_value: float) -> bool | None:
        """Return whether `other_value` moved as predicted, or None if `value` moved too little."""
        expected_change = self.slope * value + self.intercept - self.mean
        return (
            None
            if abs(expected_change) <= 4 * self.residual_stdev
            else (other_value - self.mean) / expected_change > 0.3
        )


def is_same_time_of_day(timestamp: float, other_timestamp: float) -> bool:
    """Return whether two Unix times are at about the same time of day."""
    return (
        timestamp - other_timestamp + _TIME_OF_DAY_WINDOW_S
    ) % DAY_S <= 2 * _TIME_OF_DAY_WINDOW_S


def compute_normal_range(readings: ReadingHistory, name: str, now: float) -> tuple[float, float]:
    """Return `(low, high)` for this time of day. It is unbounded if history is insufficient."""
    week = readings.query_buckets(name, now - WEEK_S - _TIME_OF_DAY_WINDOW_S, now - DAY_S / 2)
    same_time_buckets = [bucket for bucket in week if is_same_time_of_day(bucket.started_at, now)]
    if len(
        {round((now - bucket.started_at) / DAY_S) for bucket in same_time_buckets}
    ) < _MIN_DAYS or _is_discrete(week):
        return -math.inf, math.inf
    margin = _RANGE_MARGIN * (
        max(bucket.mean for bucket in week) - min(bucket.mean for bucket in week)
    )
    return min(bucket.low for bucket in same_time_buckets) - margin, max(
        bucket.high for bucket in same_time_buckets
    ) + margin


def compute_stuck_threshold_s(readings: ReadingHistory, name: str, unchanged_since: float) -> float:
    """Return how long the value may stay unchanged. A low-resolution sensor may do so for hours."""
    week = readings.query_buckets(name, unchanged_since - WEEK_S, unchanged_since - BUCKET_S)
    if len(week) < 144 or week[-1].started_at - week[0].started_at < DAY_S or _is_discrete(week):
        return math.inf
    runs = itertools.groupby(
        week, lambda bucket: bucket.low if bucket.low == bucket.high else bucket
    )
    longest_s = max(len(list(run)) for _, run in runs) * BUCKET_S
    return max(4 * longest_s, _MIN_STUCK_S)


def fit_correlation(
    readings: ReadingHistory, name: str, other: str, now: float
) -> Correlation | None:
    """Return the regression of `other` on `name` up to an hour ago, or None if it is weak."""
    means, other_means = (
        {
            bucket.started_at: bucket.mean
            for bucket in readings.query_buckets(sensor_name, now - WEEK_S, now - 3600)
        }
        for sensor_name in (name, other)
    )
    xs, ys = (
        [series[timestamp] for timestamp in means if timestamp in other_means]
        for series in (means, other_means)
    )
    if len(xs) < _MIN_SHARED_BUCKETS or min(len(set(xs)), len(set(ys))) < 3:
        return None
    if abs(r := statistics.correlation(xs, ys)) < _MIN_CORRELATION:
        return None
    residual_stdev = statistics.stdev(ys) * math.sqrt(max(1 - r * r, 0))
    return Correlation(*statistics.linear_regression(xs, ys), statistics.fmean(ys), residual_stdev)


def _is_discrete(buckets: list[Bucket]) -> bool:
    """Return whether there are too few distinct values for a baseline, as with a door sensor."""
    return len({value for bucket in buckets for value in (bucket.low, bucket.high)}) < 5
