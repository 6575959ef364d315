"""Runs each program in `examples/`."""

import os
import queue
import re
import subprocess
import sys
from pathlib import Path

import pytest

from moteclaw.settings.loader import get_variable_name
from moteclaw_host.sim.scripted import Reply, ToolCall

EXAMPLES = Path("examples")
WATER_REPLY = Reply(calls=[ToolCall("water", {"seconds": 10})])


@pytest.fixture
def run_example(boot_board, model):
    """Run an example on the virtual board until it prints `last_line`."""

    def start_example(name, last_line):
        lines, output_lines = queue.SimpleQueue(), []
        files = {"moteclaw_program.py": (EXAMPLES / name).read_bytes()}
        board, link = boot_board(
            "esp32", model.get_settings(), lambda _, line: lines.put(line), files=files
        )
        while last_line and last_line not in output_lines:
            output_lines.append(lines.get(timeout=30))
            assert not output_lines[-1].startswith("Traceback")
        return board, link, output_lines

    return start_example


def test_every_example_has_a_test():
    source = Path(__file__).read_text() + Path("tests/host/sim/test_plugin.py").read_text()
    assert [path.name for path in EXAMPLES.glob("*.py") if f'"{path.name}"' not in source] == []


def test_quick_start_runs_on_both_runtimes_and_matches_readme(run_example, model, run_cli):
    model.play(*[WATER_REPLY, "Watered."] * 3)
    assert run_example("quick_start.py", "Watered.")[2] == ["Watering for 10 s", "Watered."]
    path = EXAMPLES / "quick_start.py"
    environment = os.environ | {
        get_variable_name(key): value for key, value in model.get_settings().items()
    }
    output = subprocess.check_output([sys.executable, path], env=environment, text=True)
    assert output == "Watering for 10 s\nWatered.\n"
    assert run_cli("sim", "--program", path, settings=model.get_settings()).stdout == output
    readme_code = re.search(r"```python\n(.*?)```", Path("README.md").read_text(), re.DOTALL)[1]
    assert readme_code in path.read_text() and len(path.read_text().splitlines()) <= 15


def test_set_pin_example_drives_pin(run_example, model):
    model.play(Reply(calls=[ToolCall("gpio_digital_write", {"pin": 4, "level": 1})]), "Done")
    assert run_example("set_pin.py", "AI: Done")[0].gpio.get_output_levels() == {"4": 1}


def test_custom_tool_example_sets_led_color(run_example, model):
    model.play(Reply(calls=[ToolCall("set_led_color", {"color": "Blue"})]), "It is blue")
    assert run_example("custom_tool.py", "It is blue")[0].gpio.get_output_levels() == {
        "25": 0,
        "26": 0,
        "27": 1,
    }
    assert model.exchanges[0].tools["set_led_color"]["properties"]["color"]["enum"][0] == "red"


def test_system_message_example_sends_its_prompt(run_example, model):
    model.play("Hello")
    assert run_example("system_message.py", None)[1].say("hi") == "Hello"
    assert model.exchanges[0].system.startswith("You look after a small house")
    assert len(model.exchanges[0].tools) == 6


def test_all_tools_example_offers_ten_tools(run_example, model):
    model.play(Reply(calls=[ToolCall("wifi_get_ip"), ToolCall("get_current_time")]), "Here")
    board, _, _ = run_example("all_tools.py", "To 42 -> Here")
    assert model.exchanges[1].results[0] == "192.0.2.42" and len(model.exchanges[0].tools) == 10
    assert board.gpio.get_output_levels() == {}
