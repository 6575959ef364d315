"""`moteclaw sim` with rules, questions, plants and virtual time."""

import json
import os
import sys
from pathlib import Path

import pexpect
import pytest

from moteclaw.settings.loader import get_variable_name
from moteclaw_host.sim.scripted import Reply, ToolCall

LAMP = {"name": "lamp", "kind": "switch", "pin": 4, "ask": True}
SWITCH_ON = Reply(calls=[ToolCall("set_device", {"name": "lamp", "value": "on"})])


@pytest.fixture
def rules_path(tmp_path):
    soil = {"name": "soil", "kind": "analog", "pin": 34}
    pump = {"name": "pump", "kind": "switch", "pin": 26}
    water = {"name": "water", "when": "soil > 2000", "for_s": 3600, "then": ["pump on"]}
    path = tmp_path / "rules.json"
    path.write_text(json.dumps({"devices": [soil, pump, LAMP], "rules": [water]}))
    return path


@pytest.mark.parametrize(
    "flags, level",
    [
        (["--wait", "0.1"], 0),
        (["--duration", "61m"], 1),
        (["--duration", "61m", "--power-cut", "10m+1m"], 0),
        (["--duration", "61m", "--offline", "--speed", "1e5"], 1),
    ],
)
def test_rules_option_runs_without_plant(run_cli, rules_path, flags, level):
    result = run_cli("sim", "--json", "--rules", rules_path, "--set", "34=3000", *flags)
    assert json.loads(result.stdout)["pins"] == {"4": 0, "26": level}


@pytest.mark.parametrize("clock", [[], ["--duration", "1s"]], ids=["real", "virtual"])
@pytest.mark.parametrize(
    "extra_flags, level, replies",
    [
        (["-m", "/yes"], 1, ["Done", "Approved."]),
        (["--yes"], 1, ["Done"]),
        (["-m", "/pin 13"], 0, ["Done", "Pin 13 is 0."]),
    ],
)
def test_question_is_shown_and_answered_immediately(
    run_cli, model, rules_path, clock, extra_flags, level, replies
):
    model.play(SWITCH_ON, "Done")
    flags = ["--json", "--rules", rules_path, *clock, "-m", "lamp on", *extra_flags]
    result = run_cli("sim", *flags, settings=model.get_settings(), timeout=50)
    report = json.loads(result.stdout)
    assert (report["replies"], report["pins"]["4"]) == (replies, level)
    assert "/yes or /no" in result.stderr and ("The answer is no" in result.stderr) == (not level)


def test_piped_yes_answers_question(run_cli, model, rules_path):
    model.play(SWITCH_ON, "Done")
    lines = "lamp on\n/yes\n"
    result = run_cli(
        "sim", "--rules", rules_path, settings=model.get_settings(), input=lines, timeout=50
    )
    assert "pin 4 is HIGH" in result.stdout


@pytest.mark.exhaustive
def test_seed_makes_run_reproducible_and_plot_is_saved(run_cli, tmp_path):
    def run(seed, *extra_flags):
        flags = ["--plant", "greenhouse", "--duration", "3h", "--offline", "--power-cut", "1h"]
        result = run_cli(
            "sim", *flags, "--fault", "noise:temp@2h", "--seed", seed, "--json", *extra_flags
        )
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)["run"]

    first = run("1", "--plot", tmp_path / "run.svg")
    assert first == run("1") != run("2")
    assert (first["seconds"], first["starts"], first["model_calls"]) == (10_800, 2, 0)
    svg = (tmp_path / "run.svg").read_text()
    assert "1 power cut, no model calls, always in range" in svg and "noise: temp" in svg


def test_setup_sends_wiring_to_model_and_telegram_is_disabled(run_cli, model, bot):
    model.play("Devices", "Rules")
    settings = model.get_settings() | {"telegram.token": bot.token, "telegram.url": bot.origin}
    lines = "/setup\n/power\n/fault dead:soil\n/wait 12h\n/fault flood\n"
    output = run_cli("sim", "--plant", "greenhouse", settings=settings, input=lines).stdout
    wiring = "pump: a relay on pin 26, active low"
    assert wiring in output and wiring in model.exchanges[0].turn[0].text
    assert "soil dead" in output and "OUT OF 12 to 32" in output and "no fault flood" in output
    assert bot.calls == [] and "model calls 2, starts 2" in output


def test_interactive_prompt_shows_live_panel_and_accepts_commands(model, rules_path):
    model.play(SWITCH_ON, "Lit")
    environment = os.environ | {
        get_variable_name(key): str(value) for key, value in model.get_settings().items()
    }
    command = str(Path(sys.executable).with_name("moteclaw"))
    flags = ["sim", "--plant", "pond", "--rules", str(rules_path), "--speed", "3000"]
    terminal = pexpect.spawn(command, flags, env=environment | {"TERM": "xterm"}, timeout=30)

    def wait_for_text(text):  # the panel requires cursor position reports
        while terminal.expect_exact(["\x1b[6n", text]) == 0:
            terminal.send("\x1b[10;1R")

    wait_for_text("within 5 to 15")
    for line, answer in [
        ("lamp on", "/yes or /no"),
        ("/yes", "Lit"),
        ("/fault dead:water", "DEAD"),
        ("/quit", "model calls 2"),
    ]:
        terminal.sendline(line)
        wait_for_text(answer)
    terminal.expect(pexpect.EOF)


@pytest.mark.parametrize(
    "flags, expected_error",
    [
        ("--fault dead", "need --plant"),
        ("--plant pond --fault empty-tank", "The pond has no fault empty-tank"),
        ("--duration 7", "Give it a unit"),
        ("--power-cut 1h+", "Give it a unit"),
        ("--plant pond --plot a.gif", ".svg, .png or .pdf"),
        ("--plant pond --plot nowhere/a.svg", "no directory"),
        ("--plant pond --serve", "leaves the port to you"),
    ],
)
def test_invalid_flags_print_specific_error(run_cli, flags, expected_error):
    result = run_cli("sim", *flags.split())
    assert (
        result.returncode and expected_error in result.stderr and "Traceback" not in result.stderr
    )


@pytest.mark.parametrize("source, status", [("print('done')", 0), ("1 // 0", 1)])
def test_program_exit_ends_virtual_time_run(run_cli, tmp_path, source, status):
    (tmp_path / "mine.py").write_text(source)
    result = run_cli("sim", "--program", tmp_path / "mine.py", "--offline", timeout=30)
    assert result.returncode == status and ("ZeroDivision" if status else "done") in result.stdout
