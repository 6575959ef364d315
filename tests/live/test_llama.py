"""A real model on llama.cpp operates the virtual board. Run by `make test-live`."""

import os
import re
from pathlib import Path

import pytest

from moteclaw_host.sim.mote import Mote, build_isolated_settings
from moteclaw_host.sim.runner.experiment import Experiment
from moteclaw_host.sim.servers.local_model import LocalModel, find_model

README = Path(__file__).parents[2] / "README.md"
SAMPLING = {"temperature": 0, "max_tokens": 250}
MAX_FIRST_REQUEST_TOKENS = 1000
PUMP_PIN = 26


@pytest.fixture(scope="module")
def llama():
    with LocalModel(find_model(os.environ.get("LIVE_MODEL", ""), lambda question: True)) as server:
        yield server


def print_event(kind, text):
    print(text, end="" if kind == "text" else "\n")


@pytest.mark.parametrize("provider", ["llama.cpp", "openai", "anthropic"])
def test_model_switches_a_pin_on_and_off(boot_board, llama, provider):
    board, link = boot_board(settings=llama.get_settings(provider) | SAMPLING)
    for word, level in (("HIGH", 1), ("LOW", 0)):  # the second turn sends the first one back
        link.say(f"Set GPIO 4 to {word}", print_event)
        assert board.gpio.get_output_levels() == {"4": level}
    status = link.request("status")
    assert status["tokens_in"] > 0
    assert status["tokens_out"] > 0


def test_first_request_is_within_the_token_budget(boot_board, llama):
    _, link = boot_board(settings=llama.get_settings() | SAMPLING)
    link.say("Hello", print_event)
    status = link.request("status")
    assert status["model_calls"] == 1
    assert 0 < status["tokens_in"] <= MAX_FIRST_REQUEST_TOKENS


def test_readme_sentence_keeps_the_soil_in_range_for_a_day_offline(llama):
    """Only the soil probe is stored beforehand."""
    sentence = " ".join(re.search(r'Say "([^"]+)"', README.read_text())[1].split())
    with Mote(
        "esp32", build_isolated_settings(llama.get_settings() | SAMPLING | {"timezone": "UTC"})
    ) as mote:
        mote.clock.server_timeout_s = 900
        wiring = mote.wire("greenhouse")
        devices = {device["name"]: device for device in wiring.rules["devices"]}
        devices["pump"]["active_low"] = False  # the sentence does not say that it is
        mote.load_rules({"devices": [devices["soil"]]})
        mote.advance(5)
        mote.link.say(sentence, print_event)
        experiment = Experiment(mote, wiring, [])
        experiment.start_measurement(offline=True)
        experiment.run(86_400)
        run_lengths = mote.pin(PUMP_PIN).stretches(1)
        print(mote.notices, run_lengths)
        assert wiring.recording.out_of_range_s["soil"] == 0
        assert run_lengths
        assert max(run_lengths) <= 120.1
        assert experiment.build_report()["model_calls"] == 0
