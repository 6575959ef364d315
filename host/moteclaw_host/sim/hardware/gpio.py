"""Virtual pins, with the chip's restrictions."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from moteclaw import Fault
from moteclaw_host.common.boards import BoardProfile
from moteclaw_host.sim.clock import Clock
from moteclaw_host.sim.hardware.ledc import Ledc
from moteclaw_host.sim.hardware.probe import Color, Level, Probe

PinId = int | str
_CORE_TEMP = "CORE_TEMP"  # a Pico's fifth analog input


class ChipCrashError(Exception):
    """The program did something that crashes a physical chip."""


@dataclass
class _PinState:
    mode: str = ""  # IN, OUT, OPEN_DRAIN or PWM; empty from reset, and for analog input
    pull: str | None = None
    latch: int = 0
    duty: float = 0.0
    frequency: int = 0


class Gpio:
    def __init__(self, profile: BoardProfile, clock: Clock) -> None:
        self._board_name, self._pin_profile = profile["name"], profile["pins"]
        self._is_pico = profile["port"] == "rp2"
        self._ledc = None if self._is_pico else Ledc(profile)
        self._min_frequency = 8 if self._is_pico else profile["pwm"]["min_hz"]
        self._supply_counts = 3350 if profile["chip"] == "ESP32-C6" else 4095  # of the ADC
        self._pins: dict[PinId, _PinState] = {}
        self._output_levels: dict[PinId, Level] = {}
        self.inputs: dict[PinId, int] = {}
        self.pulled_up_pins: set[PinId] = set()  # by an external resistor
        self.pulses: dict[PinId, int] = {}  # the length in microseconds of pulses on an input
        self.analog_sources: dict[PinId, Callable[[], float]] = {}  # a fraction of the supply
        self.on_input_change: Callable[[PinId], None] = lambda pin: None
        self.chip_temperature = 40.0
        self.probes: dict[PinId, Probe] = defaultdict(lambda: Probe(clock))
        self.on_change: Callable[[PinId, Level | None], None] = lambda pin, level: None

    def get_output_levels(self) -> dict[str, Level]:
        """Return the level of every driven pin."""
        return {str(pin): round(level, 3) for pin, level in self._output_levels.items()}

    def require_pin(self, pin: PinId) -> None:
        if pin not in self._pin_profile["all"] and pin != self._pin_profile["led"]:
            raise Fault(f"{self._board_name} has no pin {pin}.")

    def set_input(self, pin: int, value: int) -> None:
        self.require_pin(pin)
        if not 0 <= value <= 4095:
            raise Fault("An input reads 0 or 1, or 0 to 4095 as analog.")
        self.inputs[pin] = value
        self.on_input_change(pin)

    def power_off(self) -> None:
        self._pins.clear()
        self.clear_pwm_allocations()
        self._publish_changes()

    def clear_pwm_allocations(self) -> None:
        """Reset the state of MicroPython's PWM driver, which changes no waveform."""
        if self._ledc:
            self._ledc.clear_allocations()

    def stop_all_pwms(self) -> None:
        """Stop each PWM output, as a soft reset does."""
        for pin, state in list(self._pins.items()):
            if state.mode == "PWM":
                self.stop_pwm(pin)
        self.clear_pwm_allocations()

    def find_pin(self, pin: PinId) -> PinId:
        if pin == "LED" and self._is_pico:
            return self._pin_profile["led"]  # type: ignore[no-any-return]
        if type(pin) is not int or pin not in self._pin_profile["all"]:
            raise ValueError("invalid pin")
        return pin

    def init_pin(self, pin: PinId, mode: str | None, pull: str | int | None, level: int) -> None:
        if mode in ("OUT", "OPEN_DRAIN") and pin in self._pin_profile["input_only"]:
            raise ValueError("pin can only be input")
        state = self._acquire_pin(pin)
        if level is not None:
            state.latch = level
        elif mode == "OPEN_DRAIN" and self._is_pico:
            state.latch = 1
        if pull != -1 or self._is_pico:  # a Pico clears the pulls unless it is given one
            state.pull = pull if isinstance(pull, str) else None
        state.mode = mode or state.mode
        self._publish_changes()

    def set_open_drain(self, pin: PinId) -> None:
        """Release `pin` as a bus driver does, which leaves its pull unchanged."""
        self.init_pin(pin, "OPEN_DRAIN", self._acquire_pin(pin).pull, 1)

    def write_pin(self, pin: PinId, level: int) -> None:
        self._pins.setdefault(pin, _PinState()).latch = level
        self._publish_changes()

    def read_pin(self, pin: PinId) -> int:
        state = self._pins.get(pin, _PinState())
        released = state.mode == "OPEN_DRAIN" and state.latch
        if state.mode != "IN" and not released:  # an unconfigured pad's input is off
            return state.latch if state.mode == "OUT" else 0
        value = self.inputs.get(pin, int(state.pull == "PULL_UP" or pin in self.pulled_up_pins))
        return int(value == 1 or value >= 2048)

    def describe_pin(self, pin: PinId) -> str:
        if not self._is_pico:
            return f"Pin({pin})"
        mode = self._pins.get(pin, _PinState(mode="IN" if pin == "LED" else "")).mode
        described = {"": "ALT, alt=31", "PWM": "ALT, alt=PWM"}.get(mode, mode)
        return f"Pin({'WL_GPIO0' if pin == 'LED' else f'GPIO{pin}'}, mode={described})"

    def read_register(self, address: int) -> int:
        word, misaligned = divmod(address - self._pin_profile.get("output_enable_register", 0), 12)
        if word not in (0, 1) or misaligned:
            raise NotImplementedError("the simulator has no such register")
        enabled_pins = [int(pin) for pin, it in self._pins.items() if it.mode not in ("", "IN")]
        return sum(1 << pin % 32 for pin in enabled_pins if pin // 32 == word)

    def start_pwm(self, pin: PinId, frequency: int, duty: int, is_new_object: bool) -> None:
        if pin == "LED" or pin in self._pin_profile["input_only"]:
            raise ValueError("pin cannot do PWM")
        if not self._min_frequency <= frequency <= 40_000_000:
            raise ValueError("freq too small" if frequency < 10 else "freq too large")
        if self._ledc:
            self._ledc.allocate_timer(pin, frequency, is_new_object)
        state = self._acquire_pin(pin)
        state.mode, state.duty, state.frequency = "PWM", duty / 65535, frequency
        self._publish_changes()

    def stop_pwm(self, pin: PinId) -> None:
        if self._ledc:
            self._ledc.free_channel(pin)
        self._acquire_pin(pin).duty = 0.0
        self._publish_changes()

    def write_neopixels(self, pin: PinId, colors: list[list[int]]) -> None:
        pixel_colors: list[Color] = [
            tuple(component % 256 for component in color) for color in colors
        ]
        self.probes[pin].colours = pixel_colors
        self.write_pin(pin, int(any(map(any, pixel_colors))))

    def start_adc(self, pin: PinId, is_pin: bool) -> PinId:
        if self._is_pico and not is_pin and pin in range(5):  # the number of a channel
            pin = (26, 27, 28, 29, _CORE_TEMP)[int(pin)]
            if pin == _CORE_TEMP:
                return pin
        if pin not in self._pin_profile["analog"]:  # ADC2 included, since WiFi is on
            raise ValueError("invalid pin")
        self._acquire_pin(pin).mode = ""
        self._publish_changes()
        return pin

    def read_adc(self, pin: PinId) -> int:
        if pin == _CORE_TEMP:  # a diode: 0.706 V at 27 °C, and 1.721 mV less for each degree
            return round((0.706 - 0.001721 * (self.chip_temperature - 27)) / 3.3 * 4095)
        if source := self.analog_sources.get(pin):
            return round(source() * self._supply_counts)
        return self.inputs.get(pin, 0)

    def read_microvolts(self, pin: PinId) -> int:
        return self.read_adc(pin) * 3_300_000 // self._supply_counts

    def read_chip_temperature(self) -> float:
        return self.chip_temperature

    def measure_pulse(self, pin: PinId, level: int, timeout_us: int) -> int:
        length = self.pulses.get(pin, timeout_us + 1)
        return length if length <= timeout_us else -1 if self.read_pin(pin) == level else -2

    def _acquire_pin(self, pin: PinId) -> _PinState:
        for reason, members in self._pin_profile["never"].items():
            if pin in members:
                raise ChipCrashError(f"pin {pin} {reason}")
        return self._pins.setdefault(pin, _PinState())

    def _publish_changes(self) -> None:
        before = self._output_levels
        self._output_levels = {
            pin: state.latch if state.mode == "OUT" else state.duty
            for pin, state in self._pins.items()
            if state.mode in ("OUT", "PWM")
        }
        for pin in before | self._output_levels:
            state = self._pins.get(pin, _PinState())
            self.probes[pin].frequency = state.frequency if state.mode == "PWM" else 0
            if before.get(pin) != self._output_levels.get(pin):
                self.probes[pin].record_level(self._output_levels.get(pin))
                self.on_change(pin, self._output_levels.get(pin))
