"""Shares one conversion between the devices that are the measures of one part."""

import asyncio

from moteclaw.reflex.kind import Kind
from moteclaw.runtime import maybe_await, system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MAX_SAMPLE_AGE_MS = 1000


class SharedPart:
    """A driver that has `read_measures`, and its latest result."""

    latest_sample: "Any" = None  # a value for each measure, None or an exception
    sample_count = sampled_at = 0

    def __init__(self, driver: "Any", location: str, measure_indexes: "list[int]") -> None:
        """`measure_indexes` gets an entry for each open device. The driver may read it."""
        self.driver, self.part_location, self.measure_indexes = driver, location, measure_indexes
        self.conversion_lock = asyncio.Lock()


class MeasureDriver(Kind):
    """The driver of one device. It uses each sample at most once, so one failure is one miss."""

    def __init__(self, part: SharedPart, index: int) -> None:
        self.shared_part, self._index, self._used_sample_count = part, index, part.sample_count
        part.measure_indexes.append(index)

    async def read(self) -> "Any":
        part = self.shared_part
        await part.conversion_lock.acquire()
        try:
            age_ms = system.ticks_diff(system.ticks_ms(), part.sampled_at)
            if part.sample_count == self._used_sample_count or not 0 <= age_ms < _MAX_SAMPLE_AGE_MS:
                try:
                    part.latest_sample = await maybe_await(part.driver.read_measures())
                except Exception as error:
                    part.latest_sample = error
                part.sample_count, part.sampled_at = part.sample_count + 1, system.ticks_ms()
        finally:
            part.conversion_lock.release()
        sample, self._used_sample_count = part.latest_sample, part.sample_count
        return sample[self._index] if isinstance(sample, (tuple, list)) else sample

    def close(self) -> None:
        self.shared_part.measure_indexes.remove(self._index)
        if not self.shared_part.measure_indexes:
            self.shared_part.driver.close()
