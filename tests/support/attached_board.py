"""A virtual board that is attached to a node by USB."""

import contextlib

import pytest

from moteclaw_host.node.base import config
from moteclaw_host.node.hardware import attached_board
from moteclaw_host.sim.hardware.board import VirtualBoard
from moteclaw_host.sim.mote import build_isolated_settings
from moteclaw_host.usb import rules
from moteclaw_host.usb.link import Link


class UsbPort:
    """A USB port, whose device path exists while a board is plugged in."""

    def __init__(self, directory, kind, files):
        self.port, self.board = directory / "port", None
        self._create_board = lambda: VirtualBoard(
            kind,
            build_isolated_settings({"timezone": "UTC"}),
            state=directory / "flash",
            files=files,
        )
        (directory / "flash").mkdir(parents=True)

    def plug_in(self, **document):
        self.board = self._create_board()
        self.board.radio.loopback_only = True
        self.board.start()
        if document:
            with Link(self.board.port) as link:
                rules.push_rules(link, document)
        self.port.symlink_to(self.board.port)

    def unplug(self):
        if self.board:
            self.port.unlink(missing_ok=True)
            self.board.__exit__()
        self.board = None

    def get_pin_level(self, pin):
        return self.board.gpio.get_output_levels().get(str(pin))


@pytest.fixture
def attach_board(configure_node, tmp_path, monkeypatch):
    """Return a function that plugs in a board, by default a Pico, and adds it to `boards`."""
    monkeypatch.setattr(attached_board, "RETRY_INTERVAL_S", 0.05)
    with contextlib.ExitStack() as stack:

        def attach_board(name="shed", kind="pico", files=None, listed=True, **document):
            socket = UsbPort(tmp_path / name, kind, files)
            stack.callback(socket.unplug)
            socket.plug_in(**document)
            if listed:
                before = config.read_stored_settings("default").get("boards", ())
                configure_node({"boards": [*before, f"{name}={socket.port}"]})
            return socket

        yield attach_board
