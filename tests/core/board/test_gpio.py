"""The pin policy and the GPIO tools, on every board."""

import pytest

from moteclaw import Fault
from moteclaw_host.common import boards

# Copied independently from the chip manuals, to detect errors in boards/.
FORBIDDEN_PINS = {
    "esp32": [1, 3, *range(6, 12), 20, 24, 28, 40],
    "esp32-s3": [19, 20, 22, *range(26, 33), 43, 44, 49],
    "esp32-c3": [*range(11, 23)],
    "esp32-c6": [12, 13, 16, 17, *range(24, 32)],
    "pico-w": [23, 24, 25, 29, 30],
    "pico2-w": [23, 24, 25, 29, 30],
    "pico": [23, 24, 29, 30],
}
STRAPPING_PINS = {
    "esp32": [0, 2, 5, 12, 15],
    "esp32-s3": [0, 3, 45, 46],
    "esp32-c3": [2, 8, 9],
    "esp32-c6": [4, 5, 8, 9, 15],
}
LED_PINS = {"esp32": "2", "esp32-s3": "48", "esp32-c3": "8", "esp32-c6": "8", "pico": "25"}
for variant, base, psram_pins in (
    ("esp32-psram", "esp32", [16, 17]),
    ("esp32-s3-psram", "esp32-s3", []),
    ("esp32-s3-octal-psram", "esp32-s3", [*range(33, 38)]),
):
    FORBIDDEN_PINS[variant] = FORBIDDEN_PINS[base] + psram_pins
    STRAPPING_PINS[variant], LED_PINS[variant] = STRAPPING_PINS[base], LED_PINS[base]


def call_tool(link, tool, **arguments):
    return link.request("call", tool="gpio_" + tool, arguments=arguments)


@pytest.mark.parametrize("name", boards.list_board_names())
def test_forbidden_pins_are_never_touched_and_all_others_work(boot_board, name):
    real = [pin for pin in FORBIDDEN_PINS[name] if pin in boards.load_profile(name)["pins"]["all"]]
    board, link = boot_board(name, {"pins": {"opt_in": real}})  # no opt-in reaches them
    for pin in [-1, *FORBIDDEN_PINS[name], *STRAPPING_PINS.get(name, ())]:
        for tool, arguments in (
            ("digital_write", {"level": 1}),
            ("digital_read", {}),
            ("analog_read", {}),
            ("pwm_write", {"duty": 1, "frequency": 1000}),
            ("pulse_in", {"state": 1, "timeout_us": 10}),
        ):
            with pytest.raises(Fault, match=rf"Pin {pin} .*Pins that would work: \d"):
                call_tool(link, tool, pin=pin, **arguments)
    assert board.gpio.get_output_levels() == {}
    for pin in link.request("status")["pins_usable"].split(", "):
        assert call_tool(link, "digital_read", pin=pin) == "0"
    link.say("/pin LED on")
    assert board.gpio.get_output_levels() == {LED_PINS.get(name, "LED"): 1}
    link.say("/pin led off")
    assert (
        board.gpio.get_output_levels() == {LED_PINS.get(name, "LED"): 0} and board.boot_count == 1
    )


@pytest.mark.parametrize("name", boards.list_board_names())
def test_analog_reads_span_0_to_4095(boot_board, name):
    board, link = boot_board(name)
    pin = board.profile["pins"]["analog"][1]
    for value in (0, 1, 2048, 4095):
        board.gpio.set_input(pin, value)
        assert call_tool(link, "analog_read", pin=pin) == str(value)


def test_rejected_pin_error_includes_reason(boot_board):
    _, link = boot_board()
    for command, reason in (
        ("6 high", "flash"),
        ("1 high", "console"),
        ("34 high", "input only"),
        ("25 analog", "WiFi. Pins that would work: 32, 33, 34"),
        ("5 high", "strapping pin.*pins.opt_in"),
        ("4 maybe", "one of 0, 1"),
        ("4 pwm 300", "at most 255"),
    ):
        with pytest.raises(Fault, match=reason):
            link.say("/pin " + command)


def test_pins_opt_in_enables_and_pins_allow_restricts(boot_board):
    board, link = boot_board(settings={"pins": {"allow": [4, 5, 12], "opt_in": [5, 15]}})
    assert [link.say(f"/pin {pin} high") for pin in (4, 5)] == ["Pin 4 is 1.", "Pin 5 is 1."]
    for pin in (12, 13, 15, "LED"):
        with pytest.raises(Fault, match=r"would work: 4, 5\."):
            link.say(f"/pin {pin} high")
    assert board.gpio.get_output_levels() == {"4": 1, "5": 1}
    with pytest.raises(Fault, match="would work: none"):
        boot_board(settings={"pins": {"allow": []}})[1].say("/pin 4 high")


def test_unknown_pin_in_settings_enters_safe_mode_with_reason(boot_board):
    with pytest.raises(Fault, match="pin 44, which does not exist on esp32"):
        boot_board(settings={"pins": {"allow": [4, 44]}})[1].say("/pin 4 high")


@pytest.mark.parametrize("name, agent_pin, program_pin", [("esp32", 32, 33), ("pico-w", 26, 27)])
def test_reading_never_disturbs_an_output_or_a_pull_up(boot_board, name, agent_pin, program_pin):
    own_code = (
        f"from machine import Pin; Pin({program_pin}, Pin.OUT, value=1); "
        "Pin(4, Pin.IN, Pin.PULL_UP)"
    )
    board, link = boot_board(name, files={"boot.py": own_code.encode()})
    link.say(f"/pin {agent_pin} high")
    link.say("/pin 13 pwm 64")
    changes = []
    board.gpio.on_change = lambda pin, level: changes.append(pin)
    for pin in (agent_pin, program_pin):
        assert call_tool(link, "digital_read", pin=pin) == "1"
        assert call_tool(link, "pulse_in", pin=pin, state=0, timeout_us=10) == "TIMEOUT"
        with pytest.raises(Fault, match="is an output"):
            call_tool(link, "analog_read", pin=pin)
    assert call_tool(link, "digital_read", pin=13) == "PWM 64/255 at 1000 Hz"
    assert call_tool(link, "digital_read", pin=4) == "1"
    assert changes == []


def test_digital_write_starts_at_its_level_and_stops_pwm(boot_board):
    board, link = boot_board()
    changes = []
    board.gpio.on_change = lambda pin, level: changes.append(level)
    link.say("/pin 4 high")
    link.say("/pin 4 pwm 51 500")
    assert changes == [1, 0.2]
    link.say("/pin 4 low")
    assert board.gpio.get_output_levels() == {"4": 0} and "4=0" in link.say("/pin")


def test_pico_pins_that_share_a_pwm_do_not_disturb_each_other(boot_board):
    board, link = boot_board("pico-w")
    link.say("/pin 0 pwm 51 1000")
    for conflicting_arguments in ("16 pwm 51 1000", "1 pwm 51 50"):
        with pytest.raises(Fault, match="shares its PWM with pin 0"):
            link.say("/pin " + conflicting_arguments)
    link.say("/pin 1 pwm 102 1000")
    assert board.gpio.get_output_levels() == {"0": 0.2, "1": 0.4}


def test_pulse_in_measures_duration_and_caps_timeout_us(boot_board):
    board, link = boot_board()
    board.gpio.pulses = {4: 580, 13: 200_000}
    assert call_tool(link, "pulse_in", pin=4, state=1, timeout_us=30_000) == "580 us"
    capped = call_tool(link, "pulse_in", pin=13, state=1, timeout_us=60_000_000)
    assert capped == "TIMEOUT (capped at 100000 us)"
