"""The chip's real-time clock, which is reset by a power failure."""

import time

import machine

from moteclaw.runtime import micro

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.net.micro.network import Network


def write_rtc(timestamp: int) -> None:
    year, month, day, hour, minute, second, weekday = time.gmtime(timestamp - micro.EPOCH)[:7]
    machine.RTC().datetime((year, month, day, weekday, hour, minute, second, 0))


def adjust_clock(network: "Network", timestamp: int) -> None:
    """Set the clock to a Unix time from the network or the owner, and have an RTC chip follow."""
    write_rtc(timestamp)
    network.clock_adjustment_count += 1
