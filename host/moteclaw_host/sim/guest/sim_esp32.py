"""Simulates the IDF heap of `esp32`, and its temperature functions, of which a chip has one."""

import sim_gc
from sim_host import board, call

HEAP_DATA = 4
_MALLOC_CAP_SPIRAM = 1 << 10
_REGIONS = [
    [180_000, 33_000, 0, 12_000],
    [15_000, 14_000, 2000, 0],
]  # reused, so that no call allocates


def idf_heap_info(capabilities: int) -> "list[list[int]]":
    """Return each region's size, free bytes, largest block and lowest free bytes, with WiFi up."""
    _REGIONS[0][2] = sim_gc.get_idf_block_bytes()
    return [] if capabilities & _MALLOC_CAP_SPIRAM else _REGIONS


if board["chip"] == "ESP32":

    def raw_temperature() -> int:
        return round(call("chip_temperature_read") * 1.8 + 32)

else:

    def mcu_temperature() -> int:
        return int(call("chip_temperature_read"))
