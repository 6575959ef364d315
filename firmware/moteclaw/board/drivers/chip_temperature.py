"""Driver for the processor's die temperature, which is well above ambient."""

import machine

from moteclaw.reflex.kind import Kind

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Driver(Kind):
    unit, every_s, misses = "°C", 5, 2

    def read(self) -> float:
        adc: Any = machine.ADC
        if hasattr(adc, "CORE_TEMP"):  # a Pico's diode: 0.706 V at 27 °C, less 1.721 mV a degree
            return 27 - (adc(adc.CORE_TEMP).read_u16() * 3.3 / 65535 - 0.706) / 0.001721
        esp32 = __import__("esp32")  # only that port has the module, or a stub for it
        if hasattr(esp32, "mcu_temperature"):
            return esp32.mcu_temperature()
        return (esp32.raw_temperature() - 32) / 1.8
