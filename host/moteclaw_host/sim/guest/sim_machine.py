"""Simulates the pins, counters, I2C, RTC, watchdog and resets of `machine`."""

import _thread

import ffi
import sim_frozen
import sim_time
from sim_host import board, call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


_SIGINT = 2
PWRON_RESET, HARD_RESET, WDT_RESET = 1, 2, 3
if board["chip"].startswith("ESP"):
    SOFT_RESET = 5
_dht_response: "list[Any]" = [None, 0, 0]  # the pin, its 40 bits, and the pulses that remain
current_edge: "list[Any]" = [None, 0]  # the pin whose interrupt handler is running, and its level


class Pin:
    IN, OUT, OPEN_DRAIN = "IN", "OUT", "OPEN_DRAIN"
    PULL_UP, PULL_DOWN = "PULL_UP", "PULL_DOWN"
    IRQ_RISING, IRQ_FALLING = 1, 2

    def __init__(self, id: "int | str", *arguments: "Any", **options: "Any") -> None:
        self._id = call("pin_find", id)
        if arguments or options:
            self.init(*arguments, **options)

    def init(self, mode: "Any" = None, pull: "Any" = -1, *, value: "Any" = None) -> None:
        call("pin_init", self._id, mode, pull, None if value is None else int(bool(value)))

    def value(self, level: object = None) -> "Any":
        if level is None:
            return current_edge[1] if current_edge[0] == self._id else call("pin_read", self._id)
        frame = call("pin_write", self._id, int(bool(level)), sim_time.ticks_us())
        if frame is not None:
            _dht_response[:] = self._id, frame, 42
        return None

    __call__ = value

    def on(self) -> None:
        self.value(1)

    def off(self) -> None:
        self.value(0)

    def toggle(self) -> None:
        self.value(not self.value())

    def irq(self, handler: "Any" = None, trigger: int = 3, **options: bool) -> None:
        sim_frozen.Module("irq").set_handler(self, handler, trigger, **options)

    def __repr__(self) -> str:
        return call("pin_describe", self._id)


def _get_pin_id(pin: "Pin | int") -> "Any":
    return (pin if isinstance(pin, Pin) else Pin(pin))._id


class PWM:
    def __init__(self, pin: "Pin | int", *, freq: int = 5000, duty_u16: int = 32768) -> None:
        self._id = _get_pin_id(pin)
        self._set_waveform(freq, duty_u16, True)

    def _set_waveform(self, frequency: int, duty: int, is_new: bool = False) -> None:
        call("pwm_start", self._id, frequency, duty, is_new)
        self._frequency, self._duty = frequency, duty

    def freq(self, value: "int | None" = None) -> "Any":
        return self._frequency if value is None else self._set_waveform(value, self._duty)

    def duty_u16(self, value: "int | None" = None) -> "Any":
        return self._duty if value is None else self._set_waveform(self._frequency, value)

    def deinit(self) -> None:
        call("pwm_stop", self._id)


class ADC:
    ATTN_11DB = 3
    if board["chip"].startswith("RP"):
        CORE_TEMP = 4

    def __init__(self, pin: "Pin | int", *, atten: int = ATTN_11DB) -> None:
        self._id = call("adc_start", _get_pin_id(pin), isinstance(pin, Pin))

    def read_u16(self) -> int:
        raw = call("adc_read", self._id)
        return raw << 4 | raw >> 8

    if board["chip"].startswith("ESP"):

        def read_uv(self) -> int:
            return call("adc_read_uv", self._id)


class RTC:
    def datetime(self, time_tuple: "tuple[int, ...] | None" = None) -> "Any":
        if time_tuple is None:
            now = sim_time.gmtime()
            return now[:3] + (now[6],) + now[3:6] + (0,)
        return call(
            "clock_set", sim_time.mktime(time_tuple[:3] + time_tuple[4:7] + (0, 0)) + board["epoch"]
        )


class _Registers:
    def __getitem__(self, address: int) -> int:
        return call("register_read", address)

    def __setitem__(self, address: int, value: int) -> None:
        call("register_write", address, value)


class WDT:
    def __init__(self, id: int = 0, timeout: int = 5000) -> None:
        call("watchdog_start", timeout)

    def feed(self) -> None:
        call("watchdog_feed")


class Timer:
    """A one-shot timer. A thread simulates the interrupt, so it also fires at the REPL."""

    ONE_SHOT = 0

    def __init__(self, id: int = -1) -> None:
        self._serial = 0

    def init(self, *, mode: int, period: int, callback: "Any") -> None:
        self.deinit()
        libc = ffi.open(None)  # the thread must inherit a blocked SIGINT, which would kill it
        libc.func("i", "sighold", "i")(_SIGINT)
        _thread.start_new_thread(self._run_timer, (self._serial, period, callback))
        libc.func("i", "sigrelse", "i")(_SIGINT)

    def deinit(self) -> None:
        self._serial += 1

    def _run_timer(self, serial: int, period: int, callback: "Any") -> None:
        while period > 0 and serial == self._serial:
            sim_time._time.sleep_ms(50)  # real time, whatever the clock
            period -= 50
        if serial == self._serial:
            callback(self)


mem32 = _Registers()


def __getattr__(name: str) -> object:
    if name == "dht_readinto":
        return sim_frozen.Module("dht").dht_readinto
    if name == "Counter" and board["chip"] in ("ESP32", "ESP32-S3", "ESP32-C6"):
        return sim_frozen.Module("irq").Counter
    if not name.endswith("I2C"):
        raise AttributeError(name)
    return getattr(sim_frozen.Module("i2c"), name)


def time_pulse_us(pin: Pin, level: int, timeout_us: int = 1_000_000) -> int:
    if _dht_response[2] and _dht_response[0] == pin._id and level:
        index = _dht_response[2] = _dht_response[2] - 1  # after the idle level and the preamble
        length = (80, 30)[index - 40] if index >= 40 else (26, 70)[_dht_response[1] >> index & 1]
        sim_time.sleep_us(50 + length)
        return length if length <= timeout_us else -1
    length = call("pulse_time", pin._id, level, timeout_us)
    sim_time.sleep_us(timeout_us if length < 0 else length)
    return length


def disable_irq() -> int:
    return 1


def enable_irq(state: int) -> None:
    pass


def unique_id() -> bytes:
    return bytes.fromhex(board["mac"])


def reset_cause() -> int:
    return call("reset_cause")


def reset() -> None:
    call("reset")


def soft_reset() -> None:
    call("soft_reset")
