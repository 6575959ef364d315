"""Driver for a hobby servo, in degrees."""

from moteclaw.board.drivers import pwm

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Driver(pwm.Driver):
    unit, highest, options, frequency = "deg", 180, (), 50

    @classmethod
    def get_boot_level(cls, spec: "dict[str, Any]", safe: float) -> int:
        return 0

    @staticmethod
    def compute_duty(value: float, is_active_low: bool) -> int:
        return int(1638 + value * 6554 // 180)  # 0.5 to 2.5 ms of 20
