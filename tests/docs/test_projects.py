"""The four projects in `examples/`: their pin tests, their messages and their heap."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from moteclaw_host.sim import parts
from moteclaw_host.sim.scripted import Reply, ToolCall
from moteclaw_host.usb import rules as rule_files

EXAMPLES = Path("examples")


def build_control(when, do, *new_devices, until=""):
    """Each of `new_devices` is a name, a kind and a pin, and is active low if it ends in `!`."""
    devices = [
        {"name": name, "kind": kind, "pin": int(pin.rstrip("!")), "active_low": "!" in pin}
        for name, kind, pin in map(str.split, new_devices)
    ]
    optional = {"new_devices": devices, "until": until}
    return ToolCall("control", {"when": when, "do": do} | {k: v for k, v in optional.items() if v})


def build_thermostat(period, setpoint, *new_devices):
    when, until = f"{period} and water < {setpoint} - 0.3", f"water > {setpoint} + 0.3"
    return build_control(when, "heater on", *new_devices, until=until)


def build_valid_range(name):
    return ToolCall("device", {"action": "add", "name": name, "valid": [22, 28]})


ZONES = ("zone1 relay 25!", "zone2 relay 26!", "zone3 relay 27!")
# For each message in a project's README, the calls of each model step.
CALLS = {
    "coop": [
        [
            build_control(
                "now", "interlock door_up door_down", "door_up relay 26!", "door_down relay 27!"
            )
        ],
        [build_control("now", "inhibit door_up while top", "top button 32!")],
        [build_control("now", "inhibit door_down while bottom", "bottom button 33!")],
        [build_control("sunrise", "door_up on for 30s", until="sunset+20m")],
        [build_control("sunset+20m", "door_down on for 30s", until="sunrise")],
        [build_control("sunset+25m to sunrise and bottom off", "alert The door is not shut")],
    ],
    "tank": [
        [build_control("now", "setpoint day_temp 26 °C; setpoint night_temp 24 °C")],
        [
            ToolCall("more_tools", {"topic": "devices"}),
            *map(build_valid_range, ("day_temp", "night_temp")),
        ],
        [build_thermostat("08:00-20:00", "day_temp", "water ds18b20 4", "heater relay 26!")],
        [build_thermostat("20:00-08:00", "night_temp")],
        [build_control("water > 30", "heater off; alert The water is at {water}")],
        [build_control("daily 08:00", "light 80 over 30 minutes", "light pwm 25")],
        [build_control("daily 19:30", "light 0 over 30 minutes")],
        [build_control("daily 09:00", "doser on for 4 seconds", "doser relay 27!")],
    ],
    "irrigation": [
        [build_control("now", "interlock zone1 zone2 zone3", *ZONES)],
        [
            build_control(
                "now",
                "add pulse_counter rain pin 32 measure total unit mm "
                "debounce_ms 20 pulses_per_unit 5",
            )
        ],
        [build_control("now", "add pulse_counter flow pin 33 pulses_per_unit 450")],
        [build_control("now", "add hcsr04 gap pin 18 echo 19")],
        [build_control("now", "formula level = 120 - gap")],
        [
            build_control(
                "daily 06:00 if change(rain, 1d) < 3 and level > 20",
                "zone1 on for 10m then zone2 on for 10m then zone3 on for 10m",
            )
        ],
        [
            build_control(
                "flow > 0.5 and zone1 off and zone2 off and zone3 off for 1 minute",
                "alert There is a leak of {flow}",
            )
        ],
    ],
    "room": [
        [
            build_control(
                "now", "add bme280 sda 21 scl 22; add scd41 sda 21 scl 22; add bh1750 sda 21 scl 22"
            )
        ],
        [build_control("now", "formula dew = dew_point(temperature, humidity)")],
        [
            build_control(
                "now",
                "add ssd1306 sda 21 scl 22 "
                "lines Temp {temperature}|RH {humidity}|CO2 {co2}|Dew {dew}",
            )
        ],
        [
            build_control(
                "motion on and illuminance < 30",
                "lamp on",
                "motion button 27",
                "lamp relay 26!",
                until="motion off for 2 minutes",
            )
        ],
        [
            build_control(
                "change(temperature, 5m) > 3", "alert It has quickly risen to {temperature}"
            )
        ],
    ],
}


def attach_parts(mote, project):
    if project == "tank":
        mote.attach(parts.DS18B20(25), 4)
    elif project == "irrigation":
        mote.attach(parts.HCSR04(40), 18, echo=19)
    elif project == "room":
        for part in (parts.BME280(), parts.SCD4x(), parts.BH1750(), parts.SSD1306()):
            mote.attach(part, 21, 22)


def list_records(document):
    """Return the records in a fixed order, without the names that the board gives automations."""
    automations = [record | {"name": ""} for record in document["rules"] + document["jobs"]]
    return sorted(json.dumps(it, sort_keys=True) for it in document["devices"] + automations)


def send_over_telegram(mote, bot, message):
    """Approve each question, and return when the turn has ended."""
    index = len(bot.sent)
    bot.write(1, message)
    while True:
        mote.advance_until(lambda: len(bot.sent) > index)  # noqa: B023
        text, index = bot.sent[index]["text"], index + 1
        if text.startswith("Finished"):
            return
        assert "memory" not in text
        if text.endswith("/yes or /no."):
            bot.write(1, "/yes")


@pytest.mark.parametrize("project", CALLS)
def test_messages_over_telegram_give_the_rules_file(make_mote, mote_bot, project):
    mote = make_mote(settings={"latitude": 52.5, "longitude": 13.4}, telegram=True)
    attach_parts(mote, project)
    mote.advance(5)
    messages = re.findall(r"^\d\. (.*)", (EXAMPLES / project / "README.md").read_text(), re.M)
    for message, calls in zip(messages, CALLS[project], strict=True):
        mote.model.play(*[Reply(calls=[call]) for call in calls], "Finished")
        send_over_telegram(mote, mote_bot, message)
        assert not [it for it in mote.model.exchanges[-1].results if it.startswith("Error")]
    expected = rule_files.read_document(EXAMPLES / project / "rules.json")
    assert list_records(rule_files.pull_rules(mote.link)) == list_records(expected)
    assert mote.board.boot_count == 1


@pytest.mark.parametrize("project", CALLS)
@pytest.mark.exhaustive(step=2)
def test_pin_tests_pass_outside_the_checkout(tmp_path, project):
    shutil.copytree(EXAMPLES / project, tmp_path, dirs_exist_ok=True)
    result = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True)
    assert b" passed" in result.stdout and not result.returncode, result.stdout.decode()
