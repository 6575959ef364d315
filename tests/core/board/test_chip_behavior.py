"""The firmware on the behaviors that are particular to a chip or to its MicroPython port."""

import pytest

from moteclaw_host.common import boards
from moteclaw_host.sim import parts
from support.device_records import build_device
from support.faults import call_catching_fault

COMMANDS_MODULE = b"""
import asyncio, machine, time
def setup(board):
    stalls = [0]
    async def measure_stalls():
        while True:
            start = time.ticks_ms()
            await asyncio.sleep_ms(10)
            stalls[0] = max(stalls[0], time.ticks_diff(time.ticks_ms(), start) - 10)
    def get_longest_stall(text):
        if text:
            asyncio.create_task(measure_stalls())
        stalls.append(0)
        return str(stalls.pop(0))
    board.dispatcher.commands["stall"] = "", get_longest_stall
    board.dispatcher.commands["eval"] = "", lambda text: str(eval(text, {"machine": machine}))
    async def hang():
        await asyncio.sleep(0.5)
        time.sleep(999)
    board.dispatcher.commands["hang"] = "", lambda _: asyncio.create_task(hang()) and "OK"
"""
# Copied independently from the chip manuals: timers, channels and the lowest frequency in Hz.
PWM_LIMITS = {"esp32": (8, 16, 1), "esp32-s3": (4, 8, 10), "esp32-c3": (4, 6, 10)}
PWM_LIMITS |= {"esp32-c6": (4, 6, 2)}


@pytest.fixture
def create_mote(make_mote):
    def create_with_commands(name="esp32", settings=None, **files):
        return make_mote(name, settings, files={"user/commands.py": COMMANDS_MODULE} | files)

    return create_with_commands


def measure_longest_stall_ms(mote, duration_s):
    mote.say("/stall start")
    mote.advance(duration_s)
    return int(mote.say("/stall"))


def test_esp32_reset_releases_raw_pins_and_no_others(create_mote):
    mote = create_mote(settings={"pins": {"opt_in": [5], "allow": [4, 5, 13, 26, 33, "LED"]}})
    mote.load_rules({"devices": [build_device("pump", "switch", 26, active_low=True)]})
    for command in ("4 high", "5 low", "13 pwm 128", "33 high", "LED on"):
        mote.say("/pin " + command)
    for pin in (16, 27):  # memory on some modules, and a pin outside `pins.allow`
        mote.say(f"/eval machine.Pin({pin}, machine.Pin.OUT, value=1)")
    mote.say("/hang")
    mote.advance(61)
    assert mote.board.boot_count == 2
    assert mote.board.gpio.get_output_levels() == {"26": 1, "16": 1, "27": 1}
    assert mote.pin(26).levels == [1]


@pytest.mark.parametrize(
    ("part", "kind", "max_stall_ms"),
    [(parts.DHT22, "dht22", 10), (parts.DHT11, "dht11", 30), (parts.DS18B20, "ds18b20", 20)],
)
def test_sensor_read_blocks_only_for_its_protocol(create_mote, part, kind, max_stall_ms):
    mote = create_mote("pico-w")
    sensor = mote.attach(part(23), 4)
    mote.load_rules({"devices": [build_device("air", kind, 4)]})
    assert measure_longest_stall_ms(mote, 21) <= max_stall_ms and mote.readings() == {"air": 23}
    sensor.unplug()
    mote.advance(30)
    assert int(mote.say("/stall")) <= max_stall_ms and mote.readings() == {"air": None}


def test_shorted_onewire_bus_is_not_searched(create_mote):
    mote = create_mote()
    probe = mote.attach(parts.DS18B20(23), 4)
    probe.shorted = True
    mote.load_rules({"devices": [build_device("water", "ds18b20", 4)]})
    assert measure_longest_stall_ms(mote, 15) <= 20 and mote.readings() == {"water": None}
    probe.shorted = False
    mote.advance(7)
    assert mote.readings() == {"water": 23}


def test_dht_uses_stock_driver_if_pulses_are_measured_too_short(create_mote):
    slow_interpreter_script = b"""
import machine
time_pulse_us = machine.time_pulse_us
machine.time_pulse_us = lambda *arguments: min(time_pulse_us(*arguments), 40)
"""
    mote = create_mote(**{"boot.py": slow_interpreter_script})
    mote.attach(parts.DHT22(23), 4)
    mote.advance(2)
    mote.load_rules({"devices": [build_device("air", "dht22", 4)]})
    mote.advance(60)
    assert mote.readings() == {"air": 23} and mote.notices == []


@pytest.mark.parametrize(("name", "sda", "scl"), [("esp32", 32, 33), ("pico-w", 26, 27)])
def test_i2c_scan_checks_lines_and_restores_pins(create_mote, name, sda, scl):
    mote, command = create_mote(name), f"/devices scan {sda} {scl}"
    mote.advance(1)
    start_s = mote.now
    assert f"pull-ups. Pin {sda} stays low. Pin {scl} stays low." in mote.say(command)
    assert mote.now - start_s < 0.1 and mote.call("gpio_analog_read", pin=sda) == "0"
    mote.attach(parts.SHT3x(), sda, scl=scl)
    mote.set_input(sda, 0)
    assert mote.say(command).endswith(f"pull-ups. Pin {sda} stays low.")
    mote.set_input(sda, 4095)
    assert mote.say(command) == "Found 0x44 (sht3x)"
    assert mote.call("gpio_analog_read", pin=sda) == "4095"
    mote.load_rules({"devices": [build_device("air", "sht3x", sda, scl=scl)]})
    assert mote.say(command) == "Found 0x44 (sht3x)"
    mote.advance(20)
    assert mote.readings()["air"] == pytest.approx(21, abs=0.1)
    mote.load_rules({"devices": []})
    assert mote.call("gpio_analog_read", pin=sda) == "4095"


def test_rp2350_input_does_not_latch_high(create_mote):
    mote = create_mote("pico2-w")
    mote.load_rules({"devices": [build_device("float", "button", 4)]})
    mote.say("/eval machine.Pin(5, machine.Pin.IN, machine.Pin.PULL_DOWN)")
    for level in (1, 0, 1, 0):
        mote.set_input(4, level)
        mote.set_input(5, level)
        mote.advance(0.1)
        assert mote.readings() == {"float": level}
        assert [mote.call("gpio_digital_read", pin=pin) for pin in (4, 5)] == [str(level)] * 2
    mote.say("/pin 6 high for 1s")
    mote.advance(2)
    assert mote.say("/eval machine.Pin(6)()") == "0"


def test_pwm_limits_match_chip_manuals():
    for name, limits in PWM_LIMITS.items():
        assert tuple(boards.load_profile(name)["pwm"].values()) == limits


def test_changing_pwm_frequency_leaks_no_timer(create_mote):
    mote = create_mote("esp32-c3")
    for index in range(6):
        mote.say(f"/pin 0 pwm 128 {100 + index}")
        fan = build_device("fan", "pwm", (1, 3, 4, 5, 6, 7)[index], frequency=200 + index)
        vent = build_device("vent", "pwm", 10, frequency=300 + index, safe="25")
        mote.load_rules({"devices": [fan, vent]})
        mote.say("/set fan 50")
    assert [mote.pin(pin).frequency for pin in (0, 7, 10)] == [105, 205, 305]
    mote.load_rules({"devices": []})
    assert mote.pin(10).level == pytest.approx(0.25, abs=0.001) and mote.pin(7).level == 0


def test_pwm_beyond_chip_limits_is_refused_with_reason(create_mote):
    mote = create_mote("esp32-c3")
    assert "from 10 Hz" in call_catching_fault(mote.say, "/pin 0 pwm 128 9")
    pins = (0, 1, 3, 4, 5, 6, 7)
    fans = [build_device(f"fan{pin}", "pwm", pin, frequency=100 + pin) for pin in pins]
    assert "100, 101, 103, 104 Hz" in call_catching_fault(mote.load_rules, {"devices": fans})
    mote.load_rules({"devices": fans[:4]})
    assert "4 frequencies" in call_catching_fault(mote.say, "/pin 5 pwm 128 50")
    mote.say("/pin 5 pwm 128 100")
    mote.say("/pin 6 pwm 128 100")
    assert "6 pins" in call_catching_fault(mote.say, "/pin 7 pwm 128 100")


@pytest.mark.parametrize("name", ["pico-w", "esp32-s3"])
def test_stopped_usb_terminal_blocks_only_one_write(create_mote, name):
    mote = create_mote(name)
    job = {"name": "chat", "every_s": 5, "then": ["notify " + "Hello " * 20]}
    blink = {"name": "blink", "every_s": 1, "then": ["lamp on for 0.2s"]}
    mote.load_rules({"devices": [build_device("lamp", "switch", 4)], "jobs": [job, blink]})
    mote.board.set_reader_stopped(True)
    mote.advance(40)
    assert len([run_s for run_s in mote.pin(4).stretches(1) if run_s > 0.22]) <= 1
    mote.board.set_reader_stopped(False)
    if name == "esp32-s3":  # its poll always reports that the port is writable
        mote.readings()
    mote.notices.clear()
    mote.advance(10)
    assert len(mote.notices) == 2


def test_esp32_reports_wrong_wpa2_password(make_mote):
    mote = make_mote()
    mote.board.radio.networks["moteclaw-sim"] = "changed"
    assert "refused the password" in call_catching_fault(mote.say, "Hello")
    mote.board.radio.networks["moteclaw-sim"] = "simulated"
    mote.model.play("Hi")
    assert mote.say("Hello") == "Hi"


def test_pico_joins_wpa3_network_and_power_cycles_stalled_radio(make_mote):
    mote = make_mote("pico-w")
    mote.board.radio.wpa3_ssids.add("moteclaw-sim")
    mote.board.radio.is_stalled = True
    mote.advance(300)
    assert not mote.board.radio.is_stalled
    mote.model.play("Hi")
    assert mote.say("Hello") == "Hi"


def test_udp_timeout_is_independent_of_esp32_tick(make_mote, monkeypatch):
    mote, query_times_s = make_mote(), []
    radio = mote.board.radio
    radio.dns_silent = True
    answer_dns = radio._answer_dns
    monkeypatch.setattr(
        radio, "_answer_dns", lambda: query_times_s.append(mote.now) or answer_dns()
    )
    mote.advance(5)
    assert query_times_s[1] - query_times_s[0] == pytest.approx(1.5, abs=0.05)


@pytest.mark.parametrize(
    ("name", "pin_settings", "pin", "on_level"),
    [
        ("esp32-c3", {"led_kind": "active_low"}, 8, 0),
        ("esp32-s3", {"led": 38}, 38, 1),
        ("pico-w", {"led": 15}, 15, 1),
    ],
)
def test_led_settings_apply_to_raw_writes_and_devices(make_mote, name, pin_settings, pin, on_level):
    mote = make_mote(name, {"pins": pin_settings})
    mote.say("/pin LED on")
    assert mote.board.gpio.get_output_levels() == {str(pin): on_level}
    assert mote.call("gpio_digital_read", pin="LED") == "1"
    if name == "esp32-s3":
        assert mote.pin(pin).colours == [(16, 16, 16)]
        return
    mote.say("/pin LED pwm 255")
    assert mote.pin(pin).level == on_level
    assert mote.call("gpio_digital_read", pin="LED") == "PWM 255/255 at 1000 Hz"
    mote.load_rules({"devices": [build_device("led", "switch", "LED")]})
    mote.say("/set led on")
    assert mote.pin(pin).level == on_level
    mote.cut_power(for_s=1)
    assert mote.pin(pin).levels[-2:] == [None, 1 - on_level]


@pytest.mark.parametrize(("pin", "reason"), [(6, "flash"), (34, "input only"), (16, "opt_in")])
def test_unusable_led_pin_enters_safe_mode_with_reason(make_mote, pin, reason):
    message = call_catching_fault(make_mote(settings={"pins": {"led": pin}}).say, "/pin LED on")
    assert "pins.led" in message and reason in message
