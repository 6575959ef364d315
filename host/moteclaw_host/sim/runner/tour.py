"""A scripted demonstration for users who have not configured a model."""

import sys

from moteclaw.settings import loader
from moteclaw_host.console import chat
from moteclaw_host.sim.hardware.board import VirtualBoard
from moteclaw_host.sim.runner.session import SimulatorSession
from moteclaw_host.sim.scripted import Exchange, Reply, ScriptedModel, ToolCall

_INTRODUCTION = """\
No model is set up, so here is a tour with a SCRIPTED model: its replies are predefined.
The rest is real: the firmware, on MicroPython, reaches it over verified HTTPS.
"""
_CONCLUSION = """
That was the scripted tour. To use a real model, start again in one of these ways:
  OPENAI_API_KEY=sk-... moteclaw sim      (or ANTHROPIC_API_KEY, GEMINI_API_KEY, GROQ_API_KEY)
  MOTECLAW_BASE_URL=http://localhost:11434/v1 MOTECLAW_MODEL=qwen3 moteclaw sim   (your server)
  moteclaw sim --local                    (no account: downloads a model and runs it here)

Direct commands need no model. Try /pin LED on, or /status.
To watch rules keep a greenhouse alive, start `moteclaw sim --plant greenhouse`.
"""


def run_tour(name: str) -> None:
    steps: dict[str, tuple[ToolCall, str]] = {}
    event_interval_s = 0.02 if sys.stdout.isatty() else 0

    def build_reply(exchange: Exchange) -> Reply:
        call, answer = steps[exchange.turn[0].text]
        if not exchange.results:
            return Reply(calls=[call])
        return Reply(
            "[scripted] " + answer.format(exchange.results[0]), event_interval_s=event_interval_s
        )

    with (
        ScriptedModel(build_reply) as model,
        VirtualBoard(name, loader.get_defaults() | model.get_settings()) as board,
    ):
        if not board.profile["wifi"]:
            return
        steps |= _build_steps(board)
        session = SimulatorSession(board)
        with session.connect() as link:
            board.start()
            session.screen.show_event("", _INTRODUCTION)
            for prompt in steps:
                session.screen.show_event("", "> " + prompt)
                chat.send_message(link, session.screen, prompt)
            session.screen.show_event("", _CONCLUSION)


def _build_steps(board: VirtualBoard) -> dict[str, tuple[ToolCall, str]]:
    """Return the scripted tool call and reply for each prompt."""
    pins = board.profile["pins"]
    opt_in_pins = [pin for members in pins["opt_in"].values() for pin in members]
    output, sensor = 4 if 4 not in opt_in_pins else 18, pins["analog"][2]
    sensor = pins["analog"][0] if sensor in opt_in_pins else sensor
    forbidden = next(iter(pins["never"].values()))[0]
    board.gpio.set_input(sensor, 2750)
    return {
        f"Set GPIO {output} to HIGH": (
            ToolCall("gpio_digital_write", {"pin": output, "level": "HIGH"}),
            f"GPIO {output} is high.",
        ),
        f"What does the sensor on pin {sensor} read?": (
            ToolCall("gpio_analog_read", {"pin": sensor}),
            "It reads {} out of 4095.",
        ),
        f"Now switch on pin {forbidden}": (
            ToolCall("gpio_digital_write", {"pin": forbidden, "level": 1}),
            "The board refused: the model proposes, and the firmware decides.",
        ),
    }
