"""The simulated sensors reproduce the timing and the failures of the physical parts."""

import ast

import pytest

from moteclaw import Fault
from moteclaw_host.sim import parts
from moteclaw_host.sim.clock import VirtualClock
from moteclaw_host.sim.parts import base, thermometers
from support.polling import wait_until

EVAL_MODULE = b"""
def setup(board):
    names = {}

    def run(source):
        *statements, expression = source.split("; ")
        try:
            exec("\\n".join(statements), names)
            return repr(eval(expression, names))
        except Exception as error:
            return repr(repr(error))

    run("import gc, machine, time; from machine import Pin; 0")
    board.dispatcher.commands["run"] = "", run
"""


@pytest.fixture
def make_eval_mote(make_mote):
    """Create a mote and a function that evaluates Python on it. An exception returns its repr."""

    def create_mote(name="esp32"):
        mote = make_mote(name, files={"user/bench.py": EVAL_MODULE})
        return mote, lambda source: ast.literal_eval(mote.say("/run " + source))

    return create_mote


def test_checksums_match_datasheet_examples():
    assert base.compute_sensirion_crc(b"\xbe\xef") == 0x92
    assert thermometers._compute_onewire_crc(bytes.fromhex("021cb801000000")) == 0xA2


def test_ds18b20_shared_bus_conversion_time_and_failures(make_eval_mote):
    mote, evaluate = make_eval_mote()
    cold, warm = (mote.attach(parts.DS18B20(degrees), 4) for degrees in (-10.125, 25.0625))
    evaluate("import onewire, ds18x20; bus = ds18x20.DS18X20(onewire.OneWire(Pin(4))); 0")
    assert set(evaluate("[rom.hex() for rom in bus.scan()]")) == {cold.address, warm.address}
    read_both = f"[bus.read_temp(rom) for rom in {(cold.rom, warm.rom)}]"
    assert evaluate(f"bus.convert_temp(); time.sleep_ms(720); {read_both}") == [85, 85]
    assert evaluate(f"time.sleep_ms(10); {read_both}") == [-10.125, 25.0625]
    warm.plug_in()
    assert evaluate(read_both) == [-10.125, 85]
    warm.garbled = True
    assert "CRC error" in evaluate(read_both)
    cold.shorted = True
    assert evaluate(read_both) == [0, 0]
    cold.unplug()
    assert "CRC error" in evaluate(read_both)
    warm.unplug()
    assert "OneWireError" in evaluate(read_both) and evaluate("bus.scan()") == []


@pytest.mark.parametrize(
    ("celsius", "register"), [(25, "3200"), (0.5, "0100"), (-0.5, "ffff"), (-55, "92ff")]
)
def test_ds18s20_scratchpad_matches_datasheet(celsius, register):
    clock, probe = VirtualClock(), parts.DS18S20(celsius)
    probe.connect(clock, 1)
    probe.transfer_bytes(True, b"\xcc\x4e\x01\x02\x1f", 0)  # it has no third writable byte
    probe.transfer_bytes(True, b"\xcc\x44", 0)
    clock.move_to(749)
    assert probe.transfer_bytes(True, b"\xcc\xbe", 8).hex() == "aa000102ffff0c10"
    clock.move_to(750)
    assert probe.transfer_bytes(True, b"\xcc\xbe", 2).hex() == register and probe.rom[0] == 0x10


@pytest.mark.parametrize("kind, expected", [("DHT22", (-3.4, 61.2)), ("DHT11", (0, 61))])
def test_dht_enforces_read_interval_and_checksum(make_eval_mote, kind, expected):
    mote, evaluate = make_eval_mote()
    part = mote.attach(getattr(parts, kind)(-3.4, 61.2), 4)
    measure = "sensor.measure(); (sensor.temperature(), sensor.humidity())"
    assert "OSError(110" in evaluate(f"import dht; sensor = dht.{kind}(Pin(4)); {measure}")
    mote.advance(1)
    assert evaluate(measure) == pytest.approx(expected)
    assert "OSError(110" in evaluate(measure)
    part.garbled = True
    mote.advance(2)
    assert "checksum" in evaluate(measure)
    assert "only be input" in evaluate(f"dht.{kind}(Pin(34)).measure()")


def test_sht3x_measurement_is_readable_once_after_delay(make_eval_mote):
    mote, evaluate = make_eval_mote()
    part = mote.attach(parts.SHT3x(25, 50), 21, scl=22)
    assert evaluate("machine.SoftI2C(scl=Pin(21), sda=Pin(22)).scan()") == []
    assert evaluate("bus = machine.SoftI2C(scl=Pin(22), sda=Pin(21)); bus.scan()") == [0x44]
    assert "OSError(19" in evaluate("bus.writeto(0x44, b'\\x24\\0'); bus.readfrom(0x44, 6)")
    assert evaluate("time.sleep_ms(15); bus.readfrom(0x44, 6).hex()") == "6666938000a2"
    assert "OSError(19" in evaluate("bus.readfrom(0x44, 6)")
    part.unplug()
    assert "OSError(19" in evaluate("bus.writeto(0x44, b'\\x24\\0')")
    with pytest.raises(Fault, match="needs scl"):
        mote.attach(parts.SHT3x(), 21)


def test_ds3231_keeps_time_through_power_cut_only_with_battery(make_eval_mote):
    mote, evaluate = make_eval_mote("pico-w")
    part = mote.attach(parts.DS3231(), 4, scl=5)
    assert "bad SCL" in evaluate("machine.I2C(1, scl=Pin(5), sda=Pin(4))")
    read = "bus = machine.I2C(0, scl=Pin(5), sda=Pin(4)); bus.readfrom_mem(0x68, 0, 16).hex()"
    initial_registers = evaluate(read)
    assert initial_registers.startswith("00000001010100") and initial_registers.endswith("88")
    evaluate("bus.writeto_mem(0x68, 0, bytes.fromhex('50592307281227'))")
    evaluate("bus.writeto_mem(0x68, 15, b'\\0')")
    mote.cut_power(for_s=4 * 86400)
    assert evaluate(read) == "50592304010128" + "00" * 7 + "1c00"
    part.battery = False
    mote.cut_power(for_s=5)
    assert evaluate(read) == initial_registers


@pytest.mark.parametrize(
    "name, source",
    [
        ("esp32", "import esp32; (esp32.raw_temperature() - 32) / 1.8"),
        ("esp32-c3", "import esp32; esp32.mcu_temperature()"),
        ("pico-w", "raw = machine.ADC(4).read_u16(); 27 - (raw * 3.3 / 65535 - 0.706) / 0.001721"),
    ],
)
def test_chip_temperature_uses_each_chips_api(make_eval_mote, name, source):
    mote, evaluate = make_eval_mote(name)
    mote.board.gpio.chip_temperature = 55
    assert evaluate(source) == pytest.approx(55, abs=0.5)
    assert evaluate("hasattr(machine.ADC, 'CORE_TEMP')") == (name == "pico-w")
    assert (evaluate("import esp32; hasattr(esp32, 'raw_temperature')") is True) == (
        name == "esp32"
    )


def test_probe_records_colors_pulse_width_and_glitches(make_eval_mote):
    mote, evaluate = make_eval_mote()
    evaluate(
        "import neopixel; strip = neopixel.NeoPixel(Pin(4), 2); strip[1] = 1, 2, 3; strip.write()"
    )
    assert mote.pin(4).colours == [(0, 0, 0), (1, 2, 3)]
    evaluate("machine.PWM(Pin(13), freq=50, duty_u16=4915); 0")
    assert mote.pin(13).pulse_us == pytest.approx(1500, abs=0.5)
    evaluate("Pin(26, Pin.OUT).on(); Pin(27, Pin.OUT, value=1); 0")
    assert mote.pin(26).levels == [0, 1] and mote.pin(27).levels == [1]


def test_driver_shims_use_no_more_heap_than_frozen_modules(make_eval_mote):
    _, evaluate = make_eval_mote()
    measure_free = "gc.collect(); gc.mem_free()"
    load_drivers = (
        "import dht, ds18x20, onewire; dht.DHT22, ds18x20.DS18X20, onewire.OneWire, machine.I2C"
    )
    evaluate(measure_free)
    before = evaluate(measure_free)
    evaluate(load_drivers + "; 0")
    assert before - evaluate(measure_free) <= 2048


RECORD_EDGES = (
    "edges = []; pin = Pin(4, Pin.IN); "
    "pin.irq(lambda it: edges.append((time.ticks_ms(), it.value()))%s)"
)


def test_interrupt_handler_runs_at_each_edge_in_virtual_time(make_eval_mote):
    mote, evaluate = make_eval_mote()
    mote.advance(1)  # past the wrap of the ticks
    evaluate(RECORD_EDGES % "")
    mote.set_input(4, 1)
    mote.advance(1)
    mote.attach(parts.PulseTrain(), 4).send(2, frequency_hz=20)
    mote.advance(1)
    times, levels = zip(*evaluate("edges"), strict=True)
    assert levels == (1, 0, 1, 0, 1)
    assert [time - times[0] for time in times] == [0, 1001, 1026, 1051, 1076]
    evaluate("pin.irq(None)")
    mote.set_input(4, 0)
    assert evaluate("len(edges)") == 5
    assert "TypeError" in evaluate("pin.irq(print, hard=True)")


def test_hard_interrupt_handler_cannot_allocate(make_eval_mote):
    mote, evaluate = make_eval_mote("pico-w")
    evaluate(RECORD_EDGES % ", Pin.IRQ_RISING, hard=True")
    mote.set_input(4, 1)
    mote.advance(1)
    assert evaluate("edges") == [] and "MemoryError" in "".join(mote.output)
    assert evaluate("hasattr(machine, 'Counter')") is False


def test_interrupt_handler_runs_in_real_time(mote_boot):
    board, link = mote_boot(files={"user/bench.py": EVAL_MODULE})
    train = board.buses.attach(parts.PulseTrain(), 4)
    link.say("/run " + RECORD_EDGES % ", Pin.IRQ_FALLING")
    train.send(3, frequency_hz=200)
    wait_until(lambda: link.say("/run len(edges)") == "3")
    assert [level for _, level in ast.literal_eval(link.say("/run edges"))] == [0, 0, 0]
