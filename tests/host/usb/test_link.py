"""The serial link against a physical board's behaviour: its reset circuit and its panics."""

import pytest
import serial

from moteclaw import Fault
from moteclaw.channels.console import GREETING
from moteclaw_host.usb import link as link_module
from moteclaw_host.usb import maintenance, repl
from moteclaw_host.usb.link import Link
from support.esp_bootloader import FakeEspBootloader
from support.polling import wait_until

# What follows the first line of a panic: a register dump, a backtrace and the ROM's boot log.
PANIC_DETAILS = (
    "Core  1 register dump:\r\n"
    + "PC      : 0x400e1a2b  PS      : 0x00060030  A0      : 0x800e4c5d\r\n" * 6
    + "Backtrace: 0x400e1a28:0x3ffce8a0\r\nRebooting...\r\nrst:0xc (SW_CPU_RESET),boot:0x13\r\n"
    + "load:0x3fff0030,len:4892\r\n" * 5
    + "entry 0x400805b0\r\n"
)


@pytest.fixture
def reset_ports(monkeypatch):
    """The ports that were reset by RTS without DTR. Closing clears DTR first, as on Windows."""
    port_names, close = [], serial.Serial.close

    def update_lines(port):
        if port.rts and not port.dtr:
            port_names.append(port.name)

    def close_as_windows(port):
        if port.is_open:
            port.dtr = False
            port.rts = False
        close(port)

    monkeypatch.setattr(serial.Serial, "_update_dtr_state", update_lines)
    monkeypatch.setattr(serial.Serial, "_update_rts_state", update_lines)
    monkeypatch.setattr(serial.Serial, "close", close_as_windows)
    return port_names


def test_closing_the_port_does_not_reset_an_esp32(reset_ports):
    with FakeEspBootloader(running=("micropython", (1, 29, 0), "esp32", "", "", "")) as board:
        with Link(board.port):
            pass
        assert repl.probe_runtime(board.port)
        maintenance.wait_for_port(board.port)
        assert reset_ports == []
        serial.Serial(board.port).close()
        assert reset_ports == [board.port]


@pytest.mark.parametrize(
    ("panic_line", "expected"),
    [
        ("Guru Meditation Error: Core  1 panic'ed (LoadProhibited).", "LoadProhibited"),
        ("abort() was called at PC 0x40085f1b on core 1", r"abort\(\)"),
        ("assert failed: tcp_write tcp_out.c:402 (pcb != NULL)", "tcp_write"),
        ("***ERROR*** A stack overflow in task mp_task has been detected.", "stack overflow"),
        ("E BOD: Brownout detector was triggered", "(?s)power supply.*Brownout"),
        ("*** PANIC ***", "PANIC"),
    ],
)
def test_fault_names_the_panic(panic_line, expected, monkeypatch):
    monkeypatch.setattr(link_module, "_RESEND_INTERVAL_S", 0.01)
    lines = []
    with FakeEspBootloader() as board, Link(board.port, lambda _, text: lines.append(text)) as link:
        board.print_output(f"{panic_line}\r\n{PANIC_DETAILS}".encode())
        wait_until(lambda: lines and lines[-1].startswith("entry"))
        assert link.get_crash_error()
        link.timeout_s = 0
        with pytest.raises(Fault, match=expected):
            link.request("status")
        board.print_output(f"{GREETING}\r\n".encode())
        assert link.console_started.wait(5) and link.get_crash_error() is None
