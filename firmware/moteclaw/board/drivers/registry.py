"""The built-in kinds of device. A new kind needs a module here or in `parts`, and a row."""

from moteclaw.board.drivers import (
    analog,
    button,
    chip_temperature,
    dht,
    ds18b20,
    ds3231,
    hcsr04,
    neopixel,
    ntc,
    pulse_counter,
    pwm,
    servo,
    switch,
)
from moteclaw.parts import ads1115, aht20, bh1750, bme280, ina219, scd4x, sht3x, sht4x, ssd1306
from moteclaw.reflex.formula import Formula
from moteclaw.reflex.setpoint import Setpoint

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from moteclaw.reflex.kind import Kind

    DriverTable = tuple[tuple[str, Callable[[], type[Kind]]], ...]

# Each row has a function, so that a board loads only the drivers that it uses.
_DRIVERS: "DriverTable" = (
    ("switch", lambda: switch.Driver),
    ("pwm", lambda: pwm.Driver),
    ("servo", lambda: servo.Driver),
    ("neopixel", lambda: neopixel.Driver),
    ("button", lambda: button.Driver),
    ("analog", lambda: analog.Driver),
    ("ds18b20", lambda: ds18b20.Driver),
    ("dht11", lambda: dht.Driver),
    ("dht22", lambda: dht.Driver),
    ("ds3231", lambda: ds3231.Driver),
    ("chip_temperature", lambda: chip_temperature.Driver),
    ("number", lambda: Setpoint),
    ("formula", lambda: Formula),
)
# A separate table, which a board loads only for a name that is not in the first.
PART_DRIVERS: "DriverTable" = (
    ("sht3x", lambda: sht3x.Declaration),
    ("sht4x", lambda: sht4x.Declaration),
    ("aht20", lambda: aht20.Declaration),
    ("bme280", lambda: bme280.Declaration),
    ("scd4x", lambda: scd4x.Declaration),
    ("bh1750", lambda: bh1750.Declaration),
    ("ina219", lambda: ina219.Declaration),
    ("ads1115", lambda: ads1115.Declaration),
    ("ssd1306", lambda: ssd1306.Declaration),
    ("ntc", lambda: ntc.Declaration),
    ("hcsr04", lambda: hcsr04.Declaration),
    ("pulse_counter", lambda: pulse_counter.Declaration),
)


def list_kind_names() -> "list[str]":
    return [name for name, _ in _DRIVERS + PART_DRIVERS]


def find_driver_class(name: str) -> "type[Kind] | None":
    return _search_table(_DRIVERS, name) or _search_table(PART_DRIVERS, name)


def _search_table(table: "DriverTable", name: str) -> "type[Kind] | None":
    for kind_name, get_driver_class in table:
        if kind_name == name:
            return get_driver_class()
    return None
