"""Finding and opening ports, and the commands that list ports and boards."""

import errno
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import serial
from click.testing import CliRunner

from moteclaw import Fault
from moteclaw_host.cli import boards as boards_cli
from moteclaw_host.cli import ports as ports_cli
from moteclaw_host.usb import ports, uf2
from support.esp_bootloader import FakeEspBootloader


@pytest.fixture
def add_port(monkeypatch):
    port_infos = [
        SimpleNamespace(device="built-in", vid=None),
        SimpleNamespace(device="gps", vid=1),
    ]
    monkeypatch.setattr(ports.list_ports, "comports", lambda: port_infos)
    monkeypatch.setattr(uf2, "MOUNT_PATTERNS", [])
    return lambda device, vid: port_infos.append(SimpleNamespace(device=device, vid=vid))


def test_select_port_requires_exactly_one_board(add_port):
    with pytest.raises(Fault, match=r"carries data.*driver.*BOOTSEL"):
        ports.select_port(None)
    add_port("COM4", 0x10C4)
    assert ports.select_port(None) == "COM4"
    add_port("COM3", 0x2E8A)
    with pytest.raises(Fault, match=r"COM3 \(Raspberry Pi Pico\), COM4 \(CP210x.*--port"):
        ports.select_port(None)
    assert ports.select_port("unlisted") == "unlisted"


@pytest.mark.parametrize("opener", [ports.open_port, ports.open_transport])
def test_missing_busy_or_invalid_port_raises_specific_fault(opener, tmp_path):
    with pytest.raises(Fault, match="There is no port"):
        opener(str(tmp_path / "absent"))
    (tmp_path / "file").touch()
    with pytest.raises(Fault, match="Could not use"):
        opener(str(tmp_path / "file"))
    with FakeEspBootloader() as bootloader:
        with ports.open_port(bootloader.port) as port, pytest.raises(Fault, match="is busy"):
            assert (port.baudrate, port.timeout) == (115200, None)
            opener(bootloader.port)
        opener(bootloader.port).close()


def test_permission_error_names_the_port_group(monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(Path, "group", lambda path: "uucp")
    error = serial.SerialException(errno.EACCES, os.strerror(errno.EACCES))
    assert "sudo usermod -aG uucp $USER" in str(ports.translate_open_error("port", error))
    monkeypatch.setattr(Path, "group", lambda path: "root")
    assert "usermod" not in str(ports.translate_open_error("port", error))


@pytest.mark.parametrize(
    ("cause", "meaning"),
    [("PermissionError(13, 'Access is denied.')", "busy"), ("FileNotFoundError(2)", "no port")],
)
def test_windows_error_text_is_translated(cause, meaning):
    error = serial.SerialException(f"could not open port 'COM3': {cause}")
    assert meaning in str(ports.translate_open_error("COM3", error))


def test_ports_command_lists_boards(add_port):
    result = CliRunner().invoke(ports_cli.list_ports)
    assert (result.exit_code, result.stdout) == (0, "") and "No board" in result.stderr
    add_port("COM4", 0x1A86)
    assert CliRunner().invoke(ports_cli.list_ports).stdout.split()[:2] == ["COM4", "CH34x"]


def test_boards_command_lists_profiles_and_pins():
    assert "pico: Raspberry Pi Pico, no WiFi" in CliRunner().invoke(boards_cli.list_boards).stdout
    assert CliRunner().invoke(boards_cli.list_boards, ["esp32"]).stdout.splitlines()[:5] == [
        "esp32: ESP32 DevKit",
        "  usable      4 13 14 18 19 21 22 23 25 26 27 32 33 LED",
        "  input only  34 35 36 37 38 39",
        "  analog      32 33 34 35 36 37 38 39",
        "  opt-in      0 2 5 12 15 16 17",
    ]
