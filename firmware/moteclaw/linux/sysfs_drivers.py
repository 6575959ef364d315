"""Drivers for the devices that the kernel exposes as files, mostly under /sys."""

from moteclaw.errors import Fault
from moteclaw.linux import sysfs
from moteclaw.linux.derived_drivers import FormulaDriver, SetpointDriver
from moteclaw.linux.driver import DeclaredDriver, InputDriver, OutputDriver, create_read_fault

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_NS_PER_S = 1_000_000_000


class SwitchDriver(OutputDriver):
    """A GPIO such as /sys/class/gpio/gpio17, or any file that accepts 1 and 0."""

    def write_value(self, value: float) -> None:
        if sysfs.get_channel_number(self.path, "gpio"):
            sysfs.export_channel(self.path, "gpio")
            # This makes it an output and sets its level in one step, so it cannot glitch.
            sysfs.write_file(
                self.path + "/direction", "high" if self.apply_polarity(value) else "low"
            )
        else:
            sysfs.write_file(self.path, self.apply_polarity(value))


class PwmDriver(OutputDriver):
    """A PWM channel such as /sys/class/pwm/pwmchip0/pwm0."""

    unit, highest, frequency = "%", 100, 1000
    options: "tuple[str, ...]" = ("active_low", "frequency")
    is_enabled = is_inverted = False

    @classmethod
    def validate_spec(cls, hardware: "Any", spec: "dict[str, Any]") -> None:
        if not sysfs.get_channel_number(spec["path"], "pwm"):
            raise Fault("path must be a channel, such as /sys/class/pwm/pwmchip0/pwm0.")
        if not 0 < spec.get("frequency", 1) <= 10_000_000:
            raise Fault("frequency must be from 1 to 10000000.")

    def write_value(self, value: float) -> None:
        period = _NS_PER_S // self.spec.get("frequency", self.frequency)
        was_running, self.is_enabled = self.is_enabled, False
        if not was_running:
            sysfs.export_channel(self.path, "pwm")
            polarity = self.path + "/polarity"  # some chips start inversed, where 0 is full power
            self.is_inverted = sysfs.path_exists(polarity) and b"inversed" in sysfs.read_file(
                polarity
            )
        duty = (
            period - self.compute_duty(value, period)
            if self.is_inverted
            else self.compute_duty(value, period)
        )
        if not was_running:
            if int(sysfs.read_file(self.path + "/duty_cycle").decode() or 0) > period:
                sysfs.write_file(self.path + "/duty_cycle", duty)  # must not exceed the period
            sysfs.write_file(self.path + "/period", period)
        sysfs.write_file(self.path + "/duty_cycle", duty)
        if not was_running:
            sysfs.write_file(self.path + "/enable", 1)
        self.is_enabled = True

    def compute_duty(self, value: float, period: int) -> int:
        return int(period * (100 - value if self.spec.get("active_low") else value) // 100)


class ServoDriver(PwmDriver):
    unit, highest, options, frequency = "deg", 180, (), 50

    def compute_duty(self, value: float, period: int) -> int:
        return int(500_000 + value * 2_000_000 // 180)


class ButtonDriver(InputDriver):
    """A GPIO, or any file that holds 1 or 0."""

    options, every_s, misses = ("active_low",), 0, 0
    max_raw_value = 1
    value_path = ""

    def read_value(self) -> float:
        if not self.value_path and sysfs.get_channel_number(self.path, "gpio"):
            sysfs.export_channel(self.path, "gpio")
            sysfs.write_file(self.path + "/direction", "in")
            self.value_path = self.path + "/value"
        # after a failure, it is set up again
        source, self.value_path = self.value_path or self.path, ""
        level = self.apply_polarity(sysfs.parse_value(sysfs.read_file(source)))
        self.value_path = source
        return level


class AnalogDriver(InputDriver):
    """An IIO channel, as /sys/bus/iio/devices/iio:device0/in_voltage0_raw."""

    _highest_reading: float = 0

    def is_at_rail(self, raw: float) -> bool:
        """The ADC's resolution is unknown, so accept each common full scale not yet exceeded."""
        full_scales = (255, 1023, 2047, 4095, 16383, 32767, 65535)
        return raw == 0 or (raw in full_scales and raw >= self._highest_reading)

    def read_value(self) -> float:
        reading = sorted([sysfs.parse_value(sysfs.read_file(self.path)) for _ in range(3)])[1]
        self._highest_reading = max(self._highest_reading, reading)
        return reading


class ChipTemperatureDriver(InputDriver):
    required_fields, optional_fields, unit, every_s = (), ("path",), "°C", 5

    def read_value(self) -> float:
        return (
            sysfs.parse_value(sysfs.read_file(self.path or "/sys/class/thermal/thermal_zone0/temp"))
            / 1000
        )


class FileDriver(DeclaredDriver):
    """Any file that contains a number. Some kernel drivers take a second to respond."""

    optional_fields: "tuple[str, ...]" = ("pick",)
    every_s, misses, suffix = 5, 2, ""

    async def read(self) -> "float | None":
        try:
            return self.parse_reading(await self.hardware.read_file_async(self.path + self.suffix))
        except OSError as error:
            raise create_read_fault(error)

    def parse_reading(self, data: bytes) -> "float | None":
        return sysfs.parse_value(data, self.spec.get("pick", ""))


class Ds18b20Driver(FileDriver):
    """A 1-Wire probe's directory, such as /sys/bus/w1/devices/28-0316a2794c1f."""

    optional_fields, unit, suffix = (), "°C", "/w1_slave"

    def parse_reading(self, data: bytes) -> "float | None":
        """Return °C, or None for a shorted bus (zeros pass the CRC) or the power-on value of 85."""
        if b"YES" not in data or b"t=" not in data or data.startswith(b"00 00 00 00 00"):
            return None
        degrees = sysfs.parse_value(data.split(b"t=")[1]) / 1000
        return degrees if -55 <= degrees <= 125 and degrees != 85 else None


DRIVERS: "list[tuple[str, Any]]" = [
    ("switch", SwitchDriver),
    ("pwm", PwmDriver),
    ("servo", ServoDriver),
    ("button", ButtonDriver),
    ("analog", AnalogDriver),
    ("ds18b20", Ds18b20Driver),
    ("chip_temperature", ChipTemperatureDriver),
    ("file", FileDriver),
    ("number", SetpointDriver),
    ("formula", FormulaDriver),
]
