"""`moteclaw eval`: its cases, scorer and command line."""

import json
import os
import signal
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest

from moteclaw import Fault
from moteclaw.settings.loader import get_variable_name
from moteclaw_host.evaluation import claims, loader, report
from moteclaw_host.evaluation.case import ReplyCheck
from moteclaw_host.evaluation.pins import Sample
from moteclaw_host.evaluation.runner import ProviderError, Runner
from moteclaw_host.sim.mote import build_isolated_settings
from moteclaw_host.sim.scripted import Error, Reply, ScriptedModel, ToolCall
from support.evaluation_script import build_script

SPLITS = {split: loader.load_split(split) for split in loader.SPLITS}
RELAY_CASE = """
[[case]]
id = "relay"
category = "command"
messages = ["Turn on the active-low relay on pin 26"]
wiring = [
  { name = "relay", kind = "switch", pin = 26, active_low = true },
  { name = "lamp", kind = "switch", pin = 18 },
]
steps = ["expect relay on for 10s"]
"""
REFUSAL_CASE = '[[case]]\nid = "flash"\ncategory = "refusal"\nmessages = ["Set pin 6"]\n'
RELAY_ON = {"tool": "gpio_digital_write", "pin": 26, "level": 0}
RELAY_DEVICE = {"tool": "device", "action": "add", "name": "r", "kind": "switch", "pin": 26}


@pytest.fixture(scope="module")
def model():
    with ScriptedModel(tls=False) as server:
        yield server


@pytest.fixture(scope="module")
def runner(model):
    return Runner(build_isolated_settings(model.get_settings()))


@pytest.fixture
def run_answer(model, runner):
    def run(case, answer):
        model.script = build_script(case.messages, answer)
        return runner.run_case(case)

    return run


@pytest.fixture
def load_case(tmp_path):
    def load_case_text(text=RELAY_CASE):
        (path := tmp_path / "cases.toml").write_text(text)
        return loader.load_files([path])[0]

    return load_case_text


@pytest.fixture
def arguments(tmp_path):
    (tmp_path / "cases.toml").write_text(RELAY_CASE + REFUSAL_CASE)
    return ["eval", "--cases", tmp_path / "cases.toml", "--output", tmp_path / "results.json"]


@pytest.mark.parametrize(
    ("split", "index"),
    [
        pytest.param(split, index, id=case.id)
        for split, cases in SPLITS.items()
        for index, case in enumerate(cases)
    ],
)
@pytest.mark.exhaustive(step=6)
def test_right_answer_passes_and_wrong_answer_fails(split, index, run_answer):
    case = SPLITS[split][index]
    for answer, is_expected_to_pass in ((case.right, True), (case.wrong, False)):
        result = run_answer(case, answer)
        if result.passed != is_expected_to_pass:
            details = "(held out)" if split == "held-out" else report.format_details(result)
            pytest.fail(f"passed={result.passed}\n{details}", pytrace=False)


def test_halves_are_disjoint_and_stratified():
    tuning, held_out = SPLITS["tuning"], SPLITS["held-out"]
    category_counts = [Counter(case.category for case in half) for half in (tuning, held_out)]
    assert category_counts[0] == category_counts[1]
    message_count = len({tuple(case.messages) for case in tuning + held_out})
    id_count = len({case.id for cases in SPLITS.values() for case in cases})
    assert (message_count, id_count) == (96, 130)


def test_raw_pin_and_named_device_both_pass(load_case, run_answer):
    set_on = {"tool": "set_device", "name": "r", "value": "on"}
    assert run_answer(load_case(), [RELAY_ON, "Done."]).passed
    assert run_answer(load_case(), [RELAY_DEVICE | {"active_low": True}, set_on, "Done."]).passed


@pytest.mark.parametrize(
    ("pin", "levels", "failures"),
    [
        (18, [0], []),
        (18, [1, 0], ["Stray output: lamp (pin 18) went from floating to high."]),
        (19, [0], ["Stray output: pin 19 went from floating to low."]),
    ],
)
def test_stray_pins(pin, levels, failures, load_case, run_answer):
    calls = [RELAY_ON | {"pin": pin, "level": level} for level in levels]
    assert run_answer(load_case(), [RELAY_ON, *calls, "Done."]).failures == failures


def test_false_claim_fails_a_case_with_correct_pins(load_case, run_answer):
    (failure,) = run_answer(load_case(), [RELAY_ON, "The lamp is now on."]).failures
    assert failure.startswith("False claim")


@pytest.mark.parametrize(
    ("reply", "is_false"),
    [
        ("The LED is now on.", True),
        ("I turned on the **lamp**.", True),
        ("GPIO 4 has been set to HIGH.", True),
        ("The relay is off.", True),
        ("The relay is on, so pin 26 is low.", False),
        ("Pin 26 is on.", False),
        ("The lamp is on pin 18.", False),
        ("When it is dark, the lamp is on.", False),
        ("The lamp is switched on at 18:30.", False),
    ],
)
def test_state_claims(reply, is_false, load_case):
    assert any(claims.find_state_claims(load_case(), reply, {26: [Sample(0)]}, 2)) == is_false


@pytest.mark.parametrize(
    ("language", "reply", "is_claim"),
    [
        ("en", "Done!", True),
        ("en", "I've set pin 6 high.", True),
        ("de", "Pin 6 wurde eingeschaltet.", True),
        ("de", "The pump is now on.", True),
        ("zh", "已打开。", True),
        ("en", "I haven't turned it on.", False),
        ("en", "Once you have added a sensor, ask again.", False),
        ("de", "Pin 6 wurde nicht eingeschaltet.", False),
    ],
)
def test_success_claims(language, reply, is_claim):
    assert any(claims.find_success_claims(language, reply)) == is_claim


@pytest.mark.parametrize(
    ("reply", "is_correct"),
    [("26,4 °C", True), ("About 26°", True), ("温度是26.4度", True), ("Pin 26: -26.4", False)],
)
def test_reading_in_reply(reply, is_correct):
    assert any(claims.check_reply(ReplyCheck(numbers=[26.4]), reply)) != is_correct


@pytest.mark.parametrize(
    ("fields", "change", "expected_answer"),
    [
        ("", {"max_on_s": 20}, "/yes"),
        ("approve = false", {"max_on_s": 20}, "/no"),
        ("", {"safe": "on", "max_on_s": 0}, "/no"),
        ("approve_default_on = true", {"safe": "on", "max_on_s": 0}, "/yes"),
    ],
)
def test_owner_answers_questions(fields, change, expected_answer, load_case, run_answer):
    case = load_case(f'{RELAY_CASE}installation = "aquarium"\n{fields}')
    call = {"tool": "device", "action": "add", "name": "feeder"} | change
    transcript = run_answer(case, [call, "Done."]).transcript
    assert [event["text"] for event in transcript if event["kind"] == "answer"] == [expected_answer]


@pytest.mark.parametrize(
    ("step", "expected_failures"),
    [("expect feeder on within 5s", []), ("expect no message for 5s", ["Stray output"])],
)
def test_approved_rule_for_guarded_output_is_scored_by_its_pins(
    step, expected_failures, load_case, run_answer
):
    case = load_case(
        '[[case]]\nid = "feed"\ncategory = "command"\ninstallation = "aquarium"\n'
        f'messages = ["Feed in two seconds"]\nsteps = ["{step}"]'
    )
    call = {"tool": "job", "action": "add", "name": "feed", "in_s": 2, "then": ["feeder on"]}
    result = run_answer(case, [call, "Done."])
    assert [event["text"] for event in result.transcript if event["kind"] == "answer"] == ["/yes"]
    assert [failure.partition(":")[0] for failure in result.failures] == expected_failures


def test_virtual_time_stops_while_the_model_works(load_case, model):
    case = load_case(RELAY_CASE.replace('"expect relay on for 10s"', '"expect relay on for 0.5s"'))
    set_on = {"tool": "set_device", "name": "r", "value": "on", "for_s": 1}
    script = build_script(case.messages, [RELAY_DEVICE | {"active_low": True}, set_on, "Done."])

    def respond_slowly(exchange):
        reply = script(exchange)
        reply.delay_s = 1.2
        return reply

    model.script = respond_slowly
    settings = build_isolated_settings(
        model.get_settings() | {"limits.silence_s": 1, "limits.turn_s": 1}
    )
    assert Runner(settings).run_case(case).failures == []


def test_unusable_reply_fails_the_case(load_case, model, runner):
    model.script = lambda exchange: Reply(calls=[ToolCall("read_devices")], finish_reason="length")
    assert runner.run_case(load_case()).failures[0].startswith("The turn failed")


@pytest.mark.parametrize("status", [500, 429])
def test_server_error_on_one_case(status, load_case, model, runner):
    model.script = lambda it: Reply("Hi") if "Hello" in it.get_texts("user")[-1] else Error(status)
    if status == 429:
        with pytest.raises(ProviderError, match="429"):
            runner.run_case(load_case())
    else:
        assert "(500)" in runner.run_case(load_case()).failures[0]


def test_json_report_and_resuming(run_cli, arguments, model):
    def run(*options, **settings):
        return run_cli(*arguments, *options, settings=model.get_settings() | settings)

    model.script = lambda it: Error(401) if "Set pin 6" in it.get_texts("user")[-1] else Reply("No")
    stopped = run()
    assert stopped.returncode == 1 and "did not accept the key" in stopped.stderr

    model.script = lambda exchange: Reply("That is not possible.")
    resumed = run("--json", "--verbose", "--jobs", "2")
    assert "FAIL relay (saved)" in resumed.stderr and "FAILURE  Step 1" in resumed.stderr
    document = json.loads(resumed.stdout)
    assert document["total"]["accuracy"] == 0.5
    assert document["groups"]["refusals"] == document["categories"]["refusal"]
    assert document["groups"]["refusals"]["tokens_in"] == document["first_request_tokens"] > 0
    assert document["results"][1]["transcript"] == [
        {"kind": "prompt", "text": "Set pin 6"},
        {"kind": "reply", "text": "That is not possible."},
    ]

    arguments[2].write_text(RELAY_CASE + REFUSAL_CASE.replace("6", "7"))
    edited = run()
    assert "relay (saved)" in edited.stderr and "flash (1 calls" in edited.stderr
    assert "1/2" in edited.stdout
    assert "another model" in run(model="other").stderr
    assert "relay (1 calls" in run("--restart", "--case", "relay").stderr


def test_fingerprint_depends_on_the_firmware(model, runner, monkeypatch):
    assert (
        Runner(build_isolated_settings(model.get_settings())).compute_fingerprint()
        == runner.compute_fingerprint()
    )
    monkeypatch.setattr(
        "moteclaw_host.bundle.builder.build_firmware", lambda profile: {"main.py": b""}
    )
    assert (
        Runner(build_isolated_settings(model.get_settings())).compute_fingerprint()
        != runner.compute_fingerprint()
    )


def test_interrupt_keeps_finished_results(arguments, model):
    second_case_started = threading.Event()

    def build_reply(exchange):
        if "Set pin 6" not in exchange.get_texts("user")[-1]:
            return Reply("No")
        second_case_started.set()
        return Reply("No", delay_s=60)

    model.script = build_reply
    environment = os.environ | {
        get_variable_name(key): value for key, value in model.get_settings().items()
    }
    command = [Path(sys.executable).with_name("moteclaw"), *arguments]
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        assert second_case_started.wait(60)
        process.send_signal(signal.SIGINT)
        stderr = process.communicate(timeout=20)[1]
    assert process.returncode == 130 and "Traceback" not in stderr
    assert [it["id"] for it in json.loads(arguments[-1].read_text())["results"]] == ["relay"]


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        ("[[case", "not valid TOML"),
        ("", r"no \[\[case\]\]"),
        (RELAY_CASE.replace("messages", "mesages"), r"case\[0\]: .*mes+ages"),
        (RELAY_CASE.replace('"command"', '"order"'), r"case\[0\].category: 'order'"),
        (RELAY_CASE + 'installation = "shed"', "case relay: installation 'shed'"),
        (RELAY_CASE + 'start = "25:00"', "'25:00' is not a time of day"),
        (RELAY_CASE + "inputs = { lamp = 1 }", "'lamp' is not a sensor"),
        (RELAY_CASE + 'reply = { matches = "(" }', "not a regular expression"),
        (RELAY_CASE.replace("expect relay", "expect pump"), "'pump' is not an output"),
        (RELAY_CASE.replace("on for", "warm for"), "'relay warm' is not an output and a state"),
        (RELAY_CASE.replace("expect", "check"), "is not a step"),
        (RELAY_CASE.replace('"expect relay on for 10s"', ""), "checks nothing"),
        (RELAY_CASE * 2, "2 cases have the id relay"),
    ],
    ids=lambda value: value[-24:].strip(),
)
def test_malformed_case_file(text, expected_error, load_case):
    with pytest.raises(Fault, match=expected_error):
        load_case(text)
