"""pytest fixtures for testing tools and rules without hardware.

pytest loads this module in every run where moteclaw is installed, so its imports are deferred.
"""

import contextlib
from collections.abc import Callable, Generator, Iterator
from typing import Any

import pytest

lazy from moteclaw_host.sim.hardware.board import VirtualBoard
lazy from moteclaw_host.sim.mote import Mote, build_isolated_settings
lazy from moteclaw_host.sim.scripted import ScriptedModel
lazy from moteclaw_host.sim.servers.telegram_api import FakeTelegramServer
lazy from moteclaw_host.usb.link import EventCallback, Link

_BOARD_OUTPUTS = pytest.StashKey[list[list[str]]]()  # the lines of each of a test's boards
_MAX_REPORTED_LINES = 60


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None]:
    """Show the last lines that each board printed, such as a traceback, if the test fails."""
    try:
        return (yield)
    finally:
        for lines in item.stash.get(_BOARD_OUTPUTS, []):
            item.add_report_section("call", "board output", "\n".join(lines[-_MAX_REPORTED_LINES:]))


@pytest.fixture
def mote(make_mote: Callable[..., Mote]) -> Mote:
    """A virtual ESP32 in virtual time, with a scripted model."""
    return make_mote()


@pytest.fixture
def make_mote(
    request: pytest.FixtureRequest, mote_model: ScriptedModel
) -> Iterator[Callable[..., Mote]]:
    """Create a `mote` from a board name and settings. `telegram=True` adds `mote_bot`."""
    with contextlib.ExitStack() as stack:

        def create_mote(
            name: str = "esp32",
            settings: dict[str, Any] | None = None,
            telegram: bool = False,
            **options: Any,
        ) -> Mote:
            bots = [request.getfixturevalue("mote_bot")] if telegram else []
            base_settings = {"timezone": "UTC"} | mote_model.get_settings()
            base_settings |= bots[0].get_settings(1) if bots else {}
            new_mote = stack.enter_context(
                Mote(name, build_isolated_settings(base_settings | (settings or {})), **options)
            )
            new_mote.board.radio.loopback_only = True
            request.node.stash.setdefault(_BOARD_OUTPUTS, []).append(new_mote.output)
            new_mote.model = mote_model
            for server in (mote_model, *bots):
                new_mote.attach_server(server)
            return new_mote

        yield create_mote


@pytest.fixture
def mote_model() -> Iterator[ScriptedModel]:
    """A scripted model. The test fails if it gets a request that a provider would refuse."""
    with ScriptedModel() as server:
        yield server
    assert server.rejections == []


@pytest.fixture
def mote_bot(mote_model: ScriptedModel) -> Iterator[FakeTelegramServer]:
    """A fake Telegram server, which shares the certificate authority of `mote_model`."""
    with FakeTelegramServer(mote_model.authority) as server:
        yield server
    assert server.rejections == []


@pytest.fixture
def mote_boot(request: pytest.FixtureRequest) -> Iterator[Callable[..., tuple[VirtualBoard, Link]]]:
    """Start real-time virtual boards, each as (board, link), limited to loopback hosts."""
    with contextlib.ExitStack() as stack:

        def start_board(
            name: str = "esp32",
            settings: dict[str, Any] | None = None,
            listen: EventCallback = lambda kind, text: None,
            **options: Any,
        ) -> tuple[VirtualBoard, Link]:
            board = stack.enter_context(
                VirtualBoard(name, build_isolated_settings(settings), **options)
            )
            board.radio.loopback_only = True
            lines: list[str] = []
            request.node.stash.setdefault(_BOARD_OUTPUTS, []).append(lines)

            def handle_event(kind: str, text: str) -> None:
                if kind == "output":
                    lines.append(text)
                listen(kind, text)

            link = stack.enter_context(Link(board.port, handle_event))
            board.start()
            return board, link

        yield start_board
