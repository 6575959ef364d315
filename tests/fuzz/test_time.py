"""Fuzzes time zones against zoneinfo and libc, cron against cronsim, dates against datetime."""

import functools
import re
import time
from datetime import UTC, datetime, timedelta
from importlib import resources
from zoneinfo import ZoneInfo

import pytest
from cronsim import CronSim, CronSimError

from fuzz.harness import REJECTED, SCALE, check_cases, fuzz_target, mutate_input
from moteclaw import timezone
from moteclaw.runtime.cpython import get_zone_rule

ZONE_NAMES = sorted({*(resources.files("tzdata") / "zones").read_text().split()} - {"Factory"})
ZONES = ("UTC", "America/Los_Angeles", "Europe/Dublin", "Australia/Sydney", "Asia/Kathmandu")
# Their clocks change at midnight or off the hour, where cronsim omits or adds runs.
IRREGULAR_ZONES = ("America/Santiago", "America/Nuuk", "Africa/Cairo", "Pacific/Chatham")
ZONES += IRREGULAR_ZONES
CRON_FIELD_RANGES = ((0, 59), (0, 23), (1, 31), (1, 12), (0, 7))
CRON_FIELD_NAMES = {
    12: "- jan feb mar apr may jun jul aug sep oct nov dec",
    7: "sun mon tue wed thu fri sat 7",
}


@functools.cache
def load_zoneinfo(name):
    """Load the zone from the tzdata package, which the rules also use, not from the system."""
    with (resources.files("tzdata") / "zoneinfo" / name).open("rb") as file:
        return ZoneInfo.from_file(file)


@functools.cache
def list_transitions(name, year):
    """Return the timestamps of the start of `year` and of each UTC offset change in it."""
    start = int(datetime(year, 1, 1, tzinfo=UTC).timestamp())
    transitions, step = [start], 7 * 86_400

    def get_offset(timestamp):
        return datetime.fromtimestamp(timestamp, load_zoneinfo(name)).utcoffset()

    for low in range(start, start + 52 * step, step):
        if get_offset(low) != get_offset(high := low + step):
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (
                    (middle, high) if get_offset(middle) == get_offset(low) else (low, middle)
                )
            transitions.append(high)
    return transitions


def find_first_occurrence(local, name):
    """Return the timestamp at which the wall clock first shows `local`, or skips it."""
    wall_time = datetime(1970, 1, 1) + timedelta(seconds=local)
    early, late = (
        int(wall_time.replace(tzinfo=load_zoneinfo(name), fold=n).timestamp()) for n in (0, 1)
    )
    return (
        early
        if early <= late
        else min(c for c in list_transitions(name, wall_time.year) if c >= late)
    )


def sample_transitions(name, year):
    timestamps = []
    for timestamp in list_transitions(name, year):
        offset = datetime.fromtimestamp(timestamp, load_zoneinfo(name)).utcoffset()
        timestamps += [timestamp - 1, timestamp, timestamp + int(offset.total_seconds()) - 60]
    return timestamps


def assert_matches_zoneinfo(readings, name, timestamps):
    for (iso, reached), timestamp in zip(readings, timestamps, strict=True):
        assert iso == datetime.fromtimestamp(timestamp, load_zoneinfo(name)).isoformat(), name
        assert reached == find_first_occurrence(timestamp, name), name


def test_tz_rule_matches_zoneinfo_after_last_explicit_transition():
    def check_outcome(actual, rule, timestamps, name):
        assert_matches_zoneinfo(actual, name, timestamps)

    years = range(2099, 2099 - min(SCALE, 12), -1)  # Gaza's list ends in 2086
    cases = [
        (get_zone_rule(name), sample_transitions(name, y), name)
        for y in years
        for name in ZONE_NAMES
    ]
    check_cases("convert_timestamps", cases, check_outcome)


def test_cpython_zone_follows_explicit_transitions():
    for name in ZONE_NAMES:
        zone = timezone.get_time_zone({"timezone": name, "timezone_rule": ""})
        for year in range(2027, 2027 + min(SCALE, 72)):
            timestamps = sample_transitions(name, year)
            assert_matches_zoneinfo(
                [(zone.format_iso(m), zone.to_timestamp(m)) for m in timestamps], name, timestamps
            )


def generate_tz_rule(rng):
    """Return a POSIX TZ rule whose transitions are months apart and away from the new year."""

    def generate_transition(months):
        clock = rng.choice(("", "/0", "/3", "/2:45", "/-1", "/24", "/50", "/1:07:30"))
        return f",M{rng.choice(months)}.{rng.randint(1, 5)}.{rng.randrange(7)}{clock}"

    hours = rng.randint(-13, 12)
    standard = rng.choice(("CET", "<+07>", "<-0330>")) + rng.choice(("{}", "{:+03}", "{}:30"))
    saving = rng.choice(("CEST", "<+08>")) + rng.choice(("", "", f"{hours - 2}", f"{hours + 1}"))
    ends = rng.sample((generate_transition((2, 3, 4)), generate_transition((9, 10, 11))), 2)
    return standard.format(hours) + rng.choice(("", *[saving + "".join(ends)] * 4))


@pytest.fixture
def get_libc_offset():
    with pytest.MonkeyPatch.context() as patch:

        def get_offset(rule, timestamp):
            patch.setenv("TZ", rule)
            time.tzset()
            return time.localtime(timestamp).tm_gmtoff

        yield get_offset
    time.tzset()


def test_accepted_tz_rule_matches_libc(get_libc_offset):
    def generate_timestamps(rng):
        return [rng.randrange(1_767_225_600, 4_102_444_800) for _ in range(8)]

    def generate_valid(rng):
        return generate_tz_rule(rng), generate_timestamps(rng)

    def generate_mutated(rng):
        return mutate_input(rng, generate_tz_rule(rng), *",/:<>MJ", "9"), generate_timestamps(rng)

    def assert_matches(actual, rule, timestamps):
        assert actual != REJECTED
        for (iso, _), timestamp in zip(actual, timestamps, strict=True):
            offset = get_libc_offset(rule, timestamp)
            assert (
                iso[:19] == f"{datetime.fromtimestamp(timestamp + offset, UTC):%Y-%m-%dT%H:%M:%S}"
            )

    def assert_matches_or_rejected(actual, rule, timestamps):
        if actual != REJECTED:
            assert_matches(actual, rule, timestamps)

    fuzz_target("convert_timestamps", generate_valid, assert_matches, 200)
    fuzz_target("convert_timestamps", generate_mutated, assert_matches_or_rejected, 800)


def generate_time_near_transition(rng):
    name = rng.choice(ZONES)
    timestamp = rng.choice(list_transitions(name, rng.randint(2027, 2032)))
    return get_zone_rule(name), timestamp + rng.randint(-1, 1) * rng.randrange(
        10 ** rng.randint(1, 7)
    )


def find_zone_name(rule):
    return next(name for name in ZONES if get_zone_rule(name) == rule)


def generate_cron_expression(rng):
    fields = []
    for low, high in CRON_FIELD_RANGES:
        first, last = sorted(rng.randint(low, min(high, rng.choice((3, 59)))) for _ in "ab")
        if high in CRON_FIELD_NAMES and rng.random() < 0.3:
            first, last = (CRON_FIELD_NAMES[high].upper().split()[end] for end in (first, last))
        step = rng.randint(2, 8)
        forms = [first, f"{first}-{last}", f"*/{step}", f"{first},{last}", f"{first}-{high}/{step}"]
        fields.append(str(rng.choice(forms + ["*"] * (1 if low == 0 and high > 7 else 8))))
    return " ".join(fields)


def list_runs_with_cronsim(expression, rule, timestamp):
    start, run_times = (
        datetime.fromtimestamp(timestamp, load_zoneinfo(name := find_zone_name(rule))),
        set(),
    )
    if name in IRREGULAR_ZONES:  # give cronsim a naive time
        start = start.replace(tzinfo=None) - timedelta(hours=1)
    try:
        runs = CronSim(expression, start)
    except CronSimError:
        return REJECTED
    for run in runs:
        timestamps = [run.timestamp()] if run.tzinfo else resolve_wall_time(run, name, expression)
        run_times.update(run_time for run_time in timestamps if run_time > timestamp)
        if len(run_times) > 2 and (
            run.tzinfo or min(timestamps, default=0) >= sorted(run_times)[2]
        ):
            return sorted(run_times)[:3]
    return REJECTED


def resolve_wall_time(wall_time, name, expression):
    """Return the run times: once for a fixed-time job, otherwise each time `wall_time` occurs."""
    if not any(field.startswith("*") for field in expression.split()[:2]):
        return [find_first_occurrence(int(wall_time.replace(tzinfo=UTC).timestamp()), name)]
    early, late = (
        wall_time.replace(tzinfo=load_zoneinfo(name), fold=n).timestamp() for n in (0, 1)
    )
    return [early, late] if early <= late else []


def test_cron_run_times_match_cronsim():
    """cronsim rejects 30 February even with a weekday. The parser has no L, # or seconds field."""

    def generate_valid(rng):
        return generate_cron_expression(rng), *generate_time_near_transition(rng)

    def generate_mutated(rng):
        return mutate_input(
            rng, generate_cron_expression(rng), *"*,/L#"
        ), *generate_time_near_transition(rng)

    def assert_matches(actual, *case):
        assert (expected := list_runs_with_cronsim(*case)) in (actual, REJECTED), expected

    def assert_matches_or_rejected(actual, *case):
        if actual != REJECTED:
            assert_matches(actual, *case)

    fuzz_target("list_cron_runs", generate_valid, assert_matches, 800)
    fuzz_target("list_cron_runs", generate_mutated, assert_matches_or_rejected, 600)


def generate_date(rng):
    rule, now = generate_time_near_transition(rng)
    wall_time = datetime.fromtimestamp(now, load_zoneinfo(find_zone_name(rule))) + timedelta(
        minutes=rng.randrange(99)
    )
    clock = rng.choice(("%H:%M", "%H:%M:%S", "%H:%M:%S.250"))
    offset = rng.choice(("", "", "", "Z", "z", "+05:30", "-08:00", "+0545", "-03"))
    form = rng.choice((clock, *(f"%Y-%m-%d{gap}{clock}{offset}" for gap in "Tt ")))
    return wall_time.strftime(form), rule, now


def parse_with_datetime(text, rule, now):
    name, text = find_zone_name(rule), " ".join(text.upper().replace("T", " ").split())
    # The parser also accepts 9:05, 2027-7-1 and extra leading zeros.
    text = re.sub(r"(?<![\d.])(?!\d{3,4}$)\d+", lambda number: f"{int(number[0]):02}", text)
    today = datetime.fromtimestamp(now, load_zoneinfo(name)).replace(tzinfo=None)
    try:
        wall_time = datetime.fromisoformat(text if "-" in text else f"{today.date()} {text}")
    except ValueError:
        return REJECTED
    wall_time = wall_time.replace(microsecond=0)
    if wall_time.tzinfo:
        return wall_time.timestamp()
    wall_time += timedelta(days="-" not in text and wall_time <= today)
    first = find_first_occurrence(int(wall_time.replace(tzinfo=UTC).timestamp()), name)
    second = wall_time.replace(tzinfo=load_zoneinfo(name), fold=1).timestamp()
    return first if "-" in text or first > now else second


def test_accepted_date_matches_datetime():
    def generate_mutated(rng):
        text, *rest = generate_date(rng)
        return mutate_input(rng, text, ":", "Z", "T", "pm"), *rest

    def assert_matches(actual, *case):
        assert actual == parse_with_datetime(*case), parse_with_datetime(*case)

    def assert_matches_or_rejected(actual, *case):
        if actual != REJECTED:
            assert_matches(actual, *case)

    fuzz_target("parse_date", generate_date, assert_matches, 400)
    fuzz_target("parse_date", generate_mutated, assert_matches_or_rejected, 1500)
