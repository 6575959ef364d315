import pytest

from moteclaw_host.common.durations import format_duration


@pytest.mark.parametrize(
    ("seconds", "expected", "expected_approximate"),
    [
        (-3, "0 s", "0 s"),
        (57.3, "57.3 s", "57 s"),
        (90, "90 s", "90 s"),
        (150, "2.5 min", "2.5 min"),
        (672, "11.2 min", "11 min"),
        (7200, "2 h", "2 h"),
        (216_000, "2.5 d", "2.5 d"),
    ],
)
def test_format_duration_uses_the_largest_unit_that_fits_twice(
    seconds, expected, expected_approximate
):
    assert format_duration(seconds) == expected
    assert format_duration(seconds, approximate=True) == expected_approximate
