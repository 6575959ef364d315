"""Exponential back-off for retries."""

import os

_MAX_DOUBLINGS = 16
_MAX_JITTER = 0.2


def compute_backoff_s(
    failure_count: int, initial_s: float, max_s: float, *, has_jitter: bool = False
) -> float:
    """Return `initial_s` for the first failure, doubled for each further one, up to `max_s`.

    `has_jitter` shortens the delay by up to 20%, so that a fleet does not retry simultaneously.
    """
    delay_s: float = min(initial_s * 2 ** min(failure_count - 1, _MAX_DOUBLINGS), max_s)
    return delay_s * (1 - _MAX_JITTER * os.urandom(1)[0] / 255) if has_jitter else delay_s
