"""End-to-end tests of `moteclaw sim`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pexpect
import pytest

from moteclaw.settings.loader import get_variable_name
from moteclaw_host.sim.scripted import Error, Raw, Reply, ToolCall
from moteclaw_host.usb.link import Link

COMMAND = str(Path(sys.executable).with_name("moteclaw"))
SET_PIN = Reply("Let me.", [ToolCall("gpio_digital_write", {"pin": "4", "level": True})])


def test_json_output_has_one_reply_per_message_and_pin_levels(run_cli, model):
    model.play(SET_PIN, "It is high.")
    messages = ["-m", "Set GPIO 4 to HIGH", "-m", "/pin 34 analog", "-m", "/pin 13"]
    result = run_cli("sim", "--json", "--set", "34=1234", "--set", "13=1", *messages,
                 settings=model.get_settings())  # fmt: skip
    assert result.returncode == 0
    report = json.loads(result.stdout)
    assert report.pop("runtime").startswith("micropython 1.")
    replies = ["It is high.", "Pin 34 is 1234.", "Pin 13 is 1."]
    assert report == {"replies": replies, "pins": {"4": 1}}


def test_failed_turn_is_reported_as_reply_with_exit_status_1(run_cli, model):
    model.play(SET_PIN, Error(402), "Fine")
    result = run_cli(
        "sim", "--json", "-m", "a", "-m", "x" * 20_000, "-m", "b", settings=model.get_settings()
    )
    first, second, third = json.loads(result.stdout)["replies"]
    assert "out of credit" in first and "gpio_digital_write" in first
    assert "too long" in second and third == "Fine" and result.returncode == 1


def test_message_without_model_fails_instead_of_using_scripted_model(run_cli):
    result = run_cli("sim", "-m", "Set GPIO 4 to HIGH")
    assert result.returncode == 1 and "No model is set up" in result.stdout


def test_provider_api_key_is_read_from_environment(run_cli, model, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", model.key)
    assert "claude-haiku-4-5 (anthropic)" in run_cli("sim", "-m", "/model").stdout
    model.play("Hello")
    settings = {"provider": "anthropic", "base_url": model.url, "ca_file": model.ca_file}
    assert run_cli("sim", "-m", "hi", settings=settings).stdout == "Hello\n"


@pytest.mark.parametrize("board", ["esp32", "esp32-c6", "pico-w"])
def test_tour_is_labelled_scripted_and_ends_at_prompt(run_cli, board):
    result = run_cli("sim", "--board", board, input="/pin 13 high\n/pin 0\n")
    assert result.returncode == 0 and result.stdout.count("[scripted]") == 3
    for expected_text in (
        "SCRIPTED",
        "is HIGH",
        "reads 2750",
        "Pins that would work",
        "--local",
        "> /pin 13",
    ):
        assert expected_text in result.stdout


@pytest.mark.parametrize(
    "arguments, expected_message",
    [
        (["--board", "uno"], "esp32-c3"),
        (["--set", "4"], "PIN=VALUE"),
        (["--set", "99=1", "--json"], "no pin 99"),
        (["--set", "34=5000", "--json"], "0 to 4095"),
        (["--serve", "-m", "a"], "drop -m"),
        (["--heap", "40", "-m", "/help"], "MemoryError"),
        (["--heap", "40", "--wait", "5", "--json"], "MemoryError"),
        (["--local", "missing.gguf"], "no file missing.gguf"),
    ],
)
def test_invalid_options_print_error_without_traceback(run_cli, arguments, expected_message):
    result = run_cli("sim", *arguments)
    assert result.returncode != 0 and expected_message in result.stdout + result.stderr
    assert "moteclaw_host" not in result.stderr


def test_serve_prints_port_first_and_exits_0_on_sigterm():
    with subprocess.Popen([COMMAND, "sim", "--serve"], stdout=subprocess.PIPE, text=True) as server:
        try:
            with Link(server.stdout.readline().strip()) as link:
                assert link.say("/pin 4 high") == "Pin 4 is 1."
        finally:
            server.terminate()
    assert server.returncode == 0


def test_interactive_session_supports_history_interrupt_and_commands(model):
    model.play(SET_PIN, "Done\x1b[2J.", Raw(then="hang"), Raw(then="hang"))
    environment = os.environ | {
        get_variable_name(key): value for key, value in model.get_settings().items()
    }
    environment |= {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    with pexpect.spawn(COMMAND, ["sim"], env=environment, encoding="utf-8", timeout=30) as terminal:

        def enter_line(line, *expected):
            terminal.expect_exact("\x1b[?2004h")  # the line editor is listening
            terminal.send(line + "\r")
            for text in expected:
                terminal.expect_exact(text)

        enter_line("Set GPIO 4 to HIGH", "Done[2J.")
        # The serial port and the pins have separate readers, so their output order varies.
        assert "-> gpio_digital_write" in terminal.before and "pin 4 is HIGH" in terminal.before
        enter_line("/input 34 900", "pin 34 reads 900")
        enter_line("/pin 34 analog", "Pin 34 is 900.")
        enter_line("\x1b[A", "Pin 34 is 900.")  # from the history
        for count, stop in ((3, terminal.sendintr), (4, lambda: terminal.sendline("/stop"))):
            enter_line("think")
            while len(model.exchanges) < count:
                terminal.expect([pexpect.TIMEOUT], timeout=0.02)
            stop()
            terminal.expect_exact("Stopped.")
        enter_line("/power", "pin 4 is released")
        enter_line("/quit")
        terminal.expect(pexpect.EOF)
    assert terminal.exitstatus == 0
