"""The workload on which the benchmarks and the tests measure memory and speed."""

import contextlib
from collections.abc import Iterator
from typing import Any

from moteclaw import Fault
from moteclaw.settings import loader
from moteclaw_host.sim.hardware.board import VirtualBoard
from moteclaw_host.sim.scripted import Exchange, Reply, ScriptedModel, ToolCall
from moteclaw_host.sim.servers.telegram_api import FakeTelegramServer
from moteclaw_host.usb.link import Link
from support.polling import wait_until

Testbed = tuple[ScriptedModel, VirtualBoard, Link]
PROTOCOLS = {"Chat Completions": "custom", "Responses": "openai", "Messages": "anthropic"}
_CALLS = (
    ToolCall("gpio_digital_write", {"pin": 4, "level": "HIGH"}),
    ToolCall("gpio_analog_read", {"pin": 34}),
    ToolCall("get_current_time"),
    ToolCall("wifi_get_rssi"),
    ToolCall("gpio_pwm_write", {"pin": 13, "duty": 128, "frequency": 1000}),
)


def generate_reply(exchange: Exchange, reasoning: int = 0) -> Reply:
    """Reply to "turn N with K tools" with K sequential tool calls, and then an answer."""
    _, number, _, count, *_ = exchange.turn[0].text.split()
    if errors := [result for result in exchange.results if result.startswith("Error")]:
        return Reply(errors[0])
    if (completed_count := len(exchange.results)) < int(count):
        return Reply(
            calls=[_CALLS[(int(number) + completed_count) % len(_CALLS)]], reasoning="r" * reasoning
        )
    return Reply("Done: it is 25°C 🌱. " + "All is well. " * (int(number) % 12))


def run_turn(link: Link, number: int, tool_count: int) -> None:
    answer = link.say(f"turn {number} with {tool_count} tools")
    if not answer.startswith("Done: it is 25°C 🌱."):
        raise Fault(answer)


def run_soak(model: ScriptedModel, link: Link, turn_numbers: range) -> None:
    """Run turns of zero to two tool calls. The server drops the connection every tenth turn."""
    for number in turn_numbers:
        run_turn(link, number, number % 3)
        model.exchanges.clear()
        if number % 10 == 9:
            model.drop_connections()


@contextlib.contextmanager
def start_testbed(
    provider: str,
    reasoning: int = 0,
    extra_settings: dict[str, Any] | None = None,
    authority: Any = None,
    **options: Any,
) -> Iterator[Testbed]:
    """Start a virtual ESP32 and its model over TLS. Only the hourly call limit is non-default."""
    with ScriptedModel(
        lambda exchange: generate_reply(exchange, reasoning), authority=authority
    ) as model:
        values = (
            loader.get_defaults() | model.get_settings(provider) | {"limits.calls_per_hour": 10**6}
        )
        values |= extra_settings or {}
        with VirtualBoard("esp32", values, **options) as board, Link(board.port) as link:
            board.start()
            yield model, board, link


@contextlib.contextmanager
def start_telegram_testbed(
    provider: str, settings: dict[str, Any] | None = None, **options: Any
) -> Iterator[tuple[FakeTelegramServer, Testbed]]:
    with FakeTelegramServer() as bot:
        extra_settings = {
            "telegram.token": bot.token,
            "telegram.url": bot.origin,
            "telegram.allow_from": (1,),
        } | (settings or {})
        with start_testbed(provider, 0, extra_settings, bot.authority, **options) as testbed:
            bot.heard(20)  # the start-up notice
            yield bot, testbed


def run_telegram_soak(bot: FakeTelegramServer, testbed: Testbed, turn_numbers: range) -> None:
    """Run two turns in three over Telegram, with dropped connections and WiFi disconnects."""
    model, board, link = testbed
    for number in turn_numbers:
        if number % 3 == 0:
            run_turn(link, number, number % 4 % 3)
        else:
            bot.write(1, f"turn {number} with {number % 4 % 3} tools")
            if not (answer := bot.heard(20)).startswith("Done: it is 25°C 🌱."):
                raise Fault(answer)
        model.exchanges.clear()
        wait_until(
            lambda: bot.calls[-1][0] == "getUpdates", interval_s=0.001
        )  # an unacknowledged reply would be resent
        if number % 30 == 29:
            board.radio.disconnect_wifi()
        if number % 10 == 8 or number % 30 == 29:
            model.drop_connections()
            bot.drop_connections()
