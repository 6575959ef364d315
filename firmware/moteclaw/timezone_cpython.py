"""IANA time zones by name. CPython only."""

import functools
import os
from datetime import datetime
from zoneinfo import ZoneInfo

import tzdata

from moteclaw.runtime.cpython import get_zone_rule, resolve_zone_name
from moteclaw.timezone import TimeZone

_SAMPLE_TIMESTAMPS = range(1_577_836_800, 2_524_608_000, 28 * 86_400)  # from 2020 to 2050


class IanaTimeZone(TimeZone):
    """A zone that uses tzdata's transitions, as its POSIX rule applies only after the last one."""

    def __init__(self, name: str) -> None:
        super().__init__(get_zone_rule(name))
        path = f"{os.path.dirname(tzdata.__file__)}/zoneinfo/{resolve_zone_name(name)}"
        with open(path, "rb") as file:
            self._zone_info = ZoneInfo.from_file(file)
        self.offsets = sorted({*self.offsets, *map(self.get_utc_offset, _SAMPLE_TIMESTAMPS)})

    def get_utc_offset(self, timestamp: int) -> int:
        utc_offset = datetime.fromtimestamp(timestamp, self._zone_info).utcoffset()
        return int(utc_offset.total_seconds()) if utc_offset else 0


@functools.cache
def get_iana_time_zone(name: str) -> IanaTimeZone:
    return IanaTimeZone(name)
