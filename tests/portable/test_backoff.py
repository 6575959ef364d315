from moteclaw.runtime.backoff import compute_backoff_s


def test_delay_doubles_from_initial_s_up_to_max_s():
    delays_s = [compute_backoff_s(failure_count, 0.5, 3) for failure_count in (1, 2, 3, 4, 5000)]
    assert delays_s == [0.5, 1, 2, 3, 3]


def test_jitter_shortens_delay_by_at_most_20_percent():
    delays_s = [compute_backoff_s(9, 1, 100, has_jitter=True) for _ in range(50)]
    assert 79.9 < min(delays_s) < max(delays_s) <= 100
