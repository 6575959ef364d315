"""Each I2C protocol against its simulated part, and both against the published test vectors."""

import contextlib
import itertools
import operator
import random
import struct

import pytest

from moteclaw import Fault
from moteclaw.parts import (
    ads1115,
    aht20,
    bh1750,
    bme280,
    font,
    ina219,
    scd4x,
    sht3x,
    sht4x,
)
from moteclaw.parts.identification import identify_part
from moteclaw.runtime import system
from moteclaw_host.sim import parts
from moteclaw_host.sim.clock import VirtualClock
from moteclaw_host.sim.parts.bosch import RawSample


class RecordingBus:
    """A bus with one simulated part. `before_transfer` is called with each transfer's index."""

    def __init__(self, part, clock):
        self.part, self.clock, self.writes, self.responses = part, clock, [], []
        self.before_transfer = lambda index: None
        self._transfer_indexes = itertools.count()

    def writeto(self, address, data):
        self._transfer(address, data, 0)
        self.writes.append(data.hex())
        return len(data)

    def readfrom(self, address, size):
        self.responses.append((data := self._transfer(address, b"", size)).hex())
        return data

    def _transfer(self, address, data, size):
        assert address == self.part.address
        self.before_transfer(next(self._transfer_indexes))
        return self.part.transfer_bytes(data, size)


@pytest.fixture
def connect_part(monkeypatch):
    """Return a function that powers a part up in virtual time, and returns its bus."""
    clock = VirtualClock()

    async def sleep_ms(duration_ms):
        clock.move_to(clock.elapsed_ms + duration_ms)

    def connect(part):
        part.connect(clock, 0)
        clock.move_to(clock.elapsed_ms + 100)
        return RecordingBus(part, clock)

    monkeypatch.setattr(system, "sleep_ms", sleep_ms)
    monkeypatch.setattr("time.sleep", lambda s: clock.move_to(clock.elapsed_ms + round(s * 1000)))
    return connect


def open_driver(module, bus, **fields):
    options = dict(module.Declaration.options)
    defaults = {name: schema["default"] for name, schema in options.items()}
    spec = {"i2c": bus, "address": bus.part.address, "measures": [0]} | defaults | fields
    return module.Declaration(None, spec)


async def read_values(driver):
    if hasattr(driver, "read_measures"):
        return await driver.read_measures()
    return (await driver.read(),)


def create_bosch_part(part_type, *raw_values):
    part = part_type()
    part.raw_sample = RawSample(*raw_values)
    return part


VECTORS = {  # the protocol, the part, a command, the response and the values
    "bme280": (
        bme280,
        lambda: create_bosch_part(parts.BME280, 0x8096C, 0x4A52C, 0x7A76),
        "f425",
        "4a52c08096c07a76",
        (23.72, 65.31, 1009.43),
    ),
    "aht20": (
        aht20,
        lambda: parts.AHT20(19.4458, 45.82825),
        "ac3300",
        "187552058e407f",
        (19.45, 45.83),
    ),
    "sht3x": (sht3x, lambda: parts.SHT3x(25, 50), "2400", "6666938000a2", (25, 50)),
    "sht4x": (sht4x, lambda: parts.SHT4x(22.821, 38.182), "fd", "63369a5a7c0d", (22.82, 38.18)),
    "scd4x": (
        scd4x,
        lambda: parts.SCD4x(500, 25.003, 37.002),
        "ec05",
        "01f4336667a25eb93c",
        (500, 25, 37),
    ),
    "bh1750": (bh1750, lambda: parts.BH1750(28067), "20", "8390", (28066.67,)),
    "ina219": (ina219, lambda: parts.INA219(4.808, -0.5), "02", "2592", (4.808, -0.5, -2.404)),
    "ads1115": (ads1115, lambda: parts.ADS1115([4.09575]), "01c38b", "7ffe", (4.09575,)),
}


@pytest.mark.parametrize("name", VECTORS)
async def test_part_sends_and_driver_decodes_test_vector(connect_part, name):
    module, create_part, command, response, expected = VECTORS[name]
    bus = connect_part(create_part())
    values = await read_values(open_driver(module, bus))
    assert command in bus.writes
    assert response in bus.responses
    assert list(values[: len(expected)]) == pytest.approx(expected, abs=0.011)


async def test_bmp280_matches_datasheet_example_and_has_no_humidity(connect_part):
    part = create_bosch_part(parts.BMP280, 519888, 415148, 0)
    celsius, humidity, pressure = await read_values(open_driver(bme280, connect_part(part)))
    assert (celsius, pressure) == pytest.approx((25.08, 1006.5327), abs=0.003)
    assert part.compensate_sample(part.raw_sample)[:2] == pytest.approx(
        (25.08, 1006.5327), abs=0.003
    )
    assert "does not measure humidity" in str(humidity)


async def test_bme280_accepts_a_true_reading_that_equals_the_power_on_value(connect_part):
    part = create_bosch_part(parts.BME280, 0x80000, 0x4A52C, 0x8000)
    celsius, humidity, _ = await read_values(open_driver(bme280, connect_part(part)))
    assert (celsius, humidity) == pytest.approx(
        part.compensate_sample(part.raw_sample)[::2], abs=0.02
    )


class Float32(float):
    """Rounds the result of each operation to 32 bits, as a board does."""

    def __new__(cls, value):
        return super().__new__(cls, *struct.unpack("f", struct.pack("f", value)))


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod"):
    _apply = getattr(operator, _name)
    setattr(Float32, f"__{_name}__", lambda a, b, apply=_apply: Float32(apply(float(a), float(b))))
    setattr(Float32, f"__r{_name}__", lambda a, b, apply=_apply: Float32(apply(float(b), float(a))))


def test_bme280_formulas_in_32_bit_floats_match_the_integer_ones():
    part, rng = parts.BME280(), random.Random(1)
    calibration = tuple(map(Float32, struct.unpack("<HhhHhhhhhhhhBB", part.CALIBRATION)))
    registers = tuple(map(Float32, struct.unpack("<hBbBbb", part.HUMIDITY_CALIBRATION)))
    for _ in range(300):
        raw = RawSample(
            *(
                rng.randrange(*it)
                for it in ((330_000, 720_000), (250_000, 650_000), (20_000, 38_000))
            )
        )
        t_fine = bme280.compute_t_fine(Float32(raw.temperature), calibration)
        pascals = bme280.compute_pressure(Float32(raw.pressure), t_fine, calibration)
        percent = bme280.compute_humidity(Float32(raw.humidity), t_fine, calibration[13], registers)
        assert isinstance(pascals, Float32)
        assert (t_fine / 5120, pascals / 100, percent) == pytest.approx(
            part.compensate_sample(raw), abs=0.03
        )


@pytest.mark.parametrize("name", VECTORS)
async def test_brownout_before_any_transfer_gives_a_true_value_or_none(connect_part, name):
    module, create_part, _, _, expected = VECTORS[name]
    for reset_index in range(30):
        bus = connect_part(create_part())

        def reset_part(index, bus=bus, reset_index=reset_index):
            if index == reset_index:
                bus.part.plug_in()
                bus.clock.move_to(bus.clock.elapsed_ms + 100)

        bus.before_transfer, driver, results = reset_part, open_driver(module, bus), []
        for _ in range(3):
            try:
                values = await read_values(driver)
            except OSError, Fault:
                continue
            if values and values[0] is not None:
                results.append(list(values[: len(expected)]))
        assert len(results) >= 2
        assert results == [pytest.approx(expected, abs=0.011)] * len(results)


@pytest.mark.parametrize("name", [name for name in VECTORS if name != "bh1750"])
async def test_corrupt_data_gives_no_value(connect_part, name):
    module, create_part, *_ = VECTORS[name]
    bus = connect_part(create_part())
    bus.part.garbled = True
    try:
        values = await read_values(open_driver(module, bus))
    except ValueError, Fault:
        values = None
    assert not values or values[0] is None


@pytest.mark.parametrize("name", [name for name in VECTORS if name != "scd4x"])
async def test_part_has_no_result_before_its_conversion_time(connect_part, monkeypatch, name):
    module, create_part, _, response, _ = VECTORS[name]
    bus = connect_part(create_part())

    async def sleep_briefly(duration_ms):
        bus.clock.move_to(bus.clock.elapsed_ms + duration_ms // 4)

    monkeypatch.setattr(system, "sleep_ms", sleep_briefly)
    with contextlib.suppress(OSError):  # a Sensirion part does not acknowledge
        await read_values(open_driver(module, bus))
    assert response not in bus.responses


async def test_scd4x_that_is_already_measuring_gets_its_options(connect_part):
    bus = connect_part(parts.SCD4x(800))
    bus.writeto(0x62, b"\x21\xb1")
    with pytest.raises(OSError):
        bus.writeto(0x62, bytes.fromhex("2427000081"))
    driver = open_driver(scd4x, bus, altitude_m=1950, self_calibration=False)
    assert (await driver.read_measures())[0] == 800
    assert "2427079e09" in bus.writes  # the datasheet's example
    assert (bus.part.altitude_m, bus.part.self_calibration) == (1950, False)
    bus.part.co2 = 0
    assert await driver.read_measures() is None


async def test_bh1750_reads_from_darkness_to_direct_sunlight(connect_part):
    bus = connect_part(parts.BH1750())
    driver = open_driver(bh1750, bus)
    for bus.part.illuminance in (0, 5, 54_000, 100_000, 300):
        assert await driver.read() == pytest.approx(bus.part.illuminance, abs=1)
    bus.part.illuminance = 130_000
    with pytest.raises(Fault, match="more light"):
        await driver.read()


async def test_ina219_fails_only_current_and_power_when_the_shunt_saturates(connect_part):
    bus = connect_part(parts.INA219(16, 4))
    volts, amperes, watts = await open_driver(ina219, bus).read_measures()
    assert (volts, "7d02") == (16, bus.responses[1])  # 0x7D00, and the conversion-ready bit
    assert isinstance(amperes, Fault) and isinstance(watts, Fault)


async def test_ads1115_converts_each_used_input_and_fails_at_full_scale(connect_part):
    bus = connect_part(parts.ADS1115([0.5, 1.25, 4.095875, 2]))
    values = await open_driver(ads1115, bus, measures=[2]).read_measures()
    assert "7fff" in bus.responses and "range_mv of 4096" in str(values[2])
    assert values.count(None) == 7
    values = await open_driver(ads1115, bus, measures=range(8), range_mv=6144).read_measures()
    assert values == pytest.approx([0.5, 1.25, 4.096, 2, -0.75, -1.5, -0.75, 2.096], abs=3e-4)


@pytest.mark.parametrize(
    ("part", "expected"),
    [
        (parts.BME280(), "bme280"),
        (parts.BMP280(address=0x77), "a BMP280: use bme280, without humidity"),
        (parts.SHT3x(), "sht3x"),
        (parts.SHT4x(), "sht4x"),
        (parts.INA219(address=0x44), "ina219"),
        (parts.INA219(address=0x48), "ina219"),
        (parts.ADS1115(), "ads1115"),
        (parts.SHT3x(address=0x50), ""),
    ],
)
def test_identification_distinguishes_parts_that_share_an_address(connect_part, part, expected):
    assert identify_part(connect_part(part), part.address) == expected


@pytest.mark.parametrize("address", [*range(0x20, 0x28), *range(0x38, 0x40)])
def test_identification_sends_nothing_to_a_possible_port_expander(address):
    assert identify_part(None, address) in ("", "bh1750?", "aht20?", "ssd1306?")


def test_font_draws_a_letter_upright():
    row = font.render_row("L")
    picture = ["".join(" #"[column >> y & 1] for column in row[:5]) for y in range(7)]
    assert picture == ["#    "] * 6 + ["#####"]
