"""The virtual board behaves like hardware, and standard serial tools work on its port."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import serial

from moteclaw import Fault
from moteclaw_host.common import conda
from moteclaw_host.sim.hardware.board import VirtualBoard
from moteclaw_host.sim.hardware.chip import IDF_BLOCK_BYTES
from moteclaw_host.usb.link import Link
from support.polling import wait_until


def run_tool(name, *arguments):
    command = [Path(sys.executable).with_name(name), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def run_program(program, name="esp32", **options):
    with VirtualBoard(name, files={"main.py": program.encode()}, **options) as board:
        board.radio.loopback_only = True
        with serial.Serial(board.port, timeout=30) as port:
            board.start()
            return port.read_until(b">>> ").decode().partition("MicroPython")[0]


@pytest.fixture
def running_board():
    with VirtualBoard() as board:
        with Link(board.port) as link:
            board.start()
            link.say("/pin 4 high")
        yield board


def test_mpremote_interrupts_copies_mounts_and_resets(running_board, tmp_path):
    def run_mpremote(*arguments):
        return run_tool("mpremote", "connect", running_board.port, *arguments)

    assert run_mpremote("exec", "print(6 * 7)").strip() == "42"
    assert running_board.gpio.get_output_levels() == {}  # Ctrl-C released the output
    data = bytes(range(256)) * 40
    (tmp_path / "data.bin").write_bytes(data)
    run_mpremote(
        "cp", tmp_path / "data.bin", ":data.bin", "+", "cp", ":data.bin", tmp_path / "back"
    )
    assert (tmp_path / "back").read_bytes() == running_board.flash.read("data.bin") == data
    assert "main.py" in run_mpremote("ls")
    mounted = run_mpremote("mount", tmp_path, "exec", "print(sum(open('back', 'rb').read()))")
    assert str(sum(data)) in mounted
    boot_count = running_board.boot_count
    run_mpremote("reset")
    # the soft reset on connecting, then the hard one
    wait_until(lambda: running_board.boot_count >= boot_count + 2)
    with Link(running_board.port) as link:
        assert link.say("/pin 4 high") == "Pin 4 is 1."


def test_ampy_puts_gets_and_runs(running_board, tmp_path):
    script = tmp_path / "hello.py"
    script.write_text("print('hello from', 'the board')\n")
    run_tool("ampy", "--port", running_board.port, "put", script)
    assert "print('hello from'" in run_tool("ampy", "--port", running_board.port, "get", "hello.py")
    assert "hello from the board" in run_tool("ampy", "--port", running_board.port, "run", script)


def test_serial_terminal_can_type_interrupt_and_soft_reset(running_board):
    with serial.Serial(running_board.port, timeout=30) as port:
        port.write(b"/pin 13 high\r")
        assert port.read_until(b"\r\n> ").endswith(b"/pin 13 high\r\nPin 13 is 1.\r\n> ")
        port.write(b"\x03")
        assert b"KeyboardInterrupt" in port.read_until(b">>> ")
        port.write(b"import machine; machine.Pin(14, machine.Pin.OUT, value=1)\r")
        port.read_until(b">>> ")
        port.write(b"\x04")
        assert b"soft reboot\r\nmoteclaw is ready" in port.read_until(b"\r\n> ")
    assert running_board.gpio.get_output_levels() == {"14": 1}  # a soft reset keeps levels


def test_free_heap_matches_plain_micropython():
    """Compared after interning as many strings as moteclaw does."""
    names = "any(hasattr(gc, str(n)) for n in range(500))"
    probe = f"import gc; {names}; gc.collect(); print(gc.mem_free())"
    command = [conda.find_micropython()[0], "-X", "heapsize=104K", "-c", probe]
    plain_free_bytes = int(subprocess.check_output(command))
    assert 0 <= int(run_program(probe, heap_kb=104)) - IDF_BLOCK_BYTES - plain_free_bytes <= 1024


def test_all_shims_fit_in_their_heap_reserve(make_mote):
    source = """
import dht, ds18x20, esp32, machine, neopixel, onewire, sim_frozen
for module in (dht, ds18x20, esp32, neopixel, onewire):
    hasattr(module, "unknown")
machine.I2C, machine.SoftI2C
def setup(board):
    board.dispatcher.commands["reserve"] = "", lambda _: str(bool(sim_frozen.reserved_blocks))
"""
    assert make_mote(files={"user/reserve.py": source.encode()}).say("/reserve") == "True"


@pytest.mark.parametrize("name, epoch, year", [("esp32", 2000, 2000), ("pico-w", 1970, 2021)])
def test_clock_has_board_epoch_whole_seconds_and_tick_wrap(name, epoch, year):
    program = """
import time
start = time.ticks_ms()
time.sleep_ms(1100)
print(time.gmtime(0)[0], time.gmtime()[0], type(time.time()).__name__, time.ticks_ms() < start)
"""
    assert run_program(program, name, wrap_after_ms=1000).split() == [
        str(epoch), str(year), "int", "True"
    ]  # fmt: skip


def test_sockets_require_wifi_and_tls_requires_clock_and_free_slot():
    program = """
import machine, network, socket, time, tls
def attempt(action):
    try:
        action()
        print("ok")
    except Exception as error:
        print(repr(error))
def wrap():
    context = tls.SSLContext(tls.PROTOCOL_TLS_CLIENT)
    context.wrap_socket(socket.socket(), server_hostname="a", do_handshake_on_connect=False)
attempt(lambda: socket.getaddrinfo("localhost", 80))
attempt(wrap)
machine.RTC().datetime((2099, 1, 1, 0, 0, 0, 0, 0))
attempt(wrap)
attempt(wrap)
"""
    lines = run_program(program).splitlines()
    assert lines[0].startswith("OSError") and "future" in lines[1]
    assert lines[2:] == ["ok", "OSError(12,)"]


def test_invalid_pin_use_fails_as_on_hardware():
    assert "invalid pin" in run_program("import machine; machine.Pin(20)")
    assert "only be input" in run_program("import machine; machine.Pin(34, machine.Pin.OUT)")
    assert "chip crashed" in run_program("import machine; machine.Pin(6, machine.Pin.OUT)")


def test_host_files_and_environment_are_not_visible(monkeypatch):
    monkeypatch.setenv("PRIVATE", "x")
    output = run_program("import os; print(sorted(os.listdir('/')), os.getenv('PRIVATE'))")
    assert output.strip() == "['boot.py', 'config.json', 'lib', 'main.py'] None"


def test_power_cut_at_any_write_leaves_old_or_new_file(tmp_path):
    program = b"""
import os
with open("note.tmp", "w") as file:
    file.write("new" * 500)
os.rename("note.tmp", "note")
"""
    contents, cut_at = set(), 0
    while True:
        cut_at += 1
        with VirtualBoard(files={"main.py": program, "note": b"old"}) as board:
            board.flash.cut_at_write = cut_at
            with serial.Serial(board.port, timeout=0.02) as port:
                board.start()
                output = b""
                while board.is_powered and b">>> " not in output:
                    output += port.read(1000)
            contents.add(board.flash.read("note"))
            if board.is_powered:
                break
    assert contents == {b"old", b"new" * 500} and cut_at > 5


def test_state_directory_is_private_locked_and_keeps_user_changes(tmp_path):
    state = tmp_path / "flash"
    with VirtualBoard(state=state) as board:
        with pytest.raises(Fault, match="Another virtual board"):
            VirtualBoard(state=state)
        board.start()
        edit = "for name in 'main.py', 'mine': f = open(name, 'w'); f.write('# mine'); f.close()"
        run_tool("mpremote", "connect", board.port, "exec", edit)
    assert (state / "flash.img").stat().st_mode & 0o077 == 0
    for _ in range(2):
        with VirtualBoard(state=state, files={"config.json": b'{"model": "new"}'}) as board:
            assert board.user_modified_files == ["main.py"]
            assert board.flash.read("main.py") == board.flash.read("mine") == b"# mine"
            assert json.loads(board.flash.read("config.json")) == {"model": "new"}
    (state / "flash.img").write_bytes(b"damaged" * 9999)
    with pytest.raises(Fault, match="damaged"):
        VirtualBoard(state=state)
    assert (state / "flash.img").read_bytes() == b"damaged" * 9999


def test_restart_fails_pending_request(boot_board, model):
    from moteclaw_host.sim.scripted import Raw

    board, link = boot_board(settings=model.get_settings())
    model.play(Raw(then="hang"))
    pending = link.submit_request("say", text="think")
    wait_until(lambda: model.exchanges)
    board.cut_power()
    board.start()
    with pytest.raises(Fault, match="restarted"):
        pending.result(30)


def test_lost_reply_is_recalled(boot_board, monkeypatch):
    monkeypatch.setattr("moteclaw_host.usb.link._RECALL_INTERVAL_S", 0.1)
    _, link = boot_board()
    handle_message, dropped_messages = link._on_message, []
    link._on_message = lambda message: (
        handle_message(message) if dropped_messages else dropped_messages.append(message)
    )
    assert link.request("say", text="/pin 4 high") == dropped_messages[0]["result"] == "Pin 4 is 1."


def test_dotted_imports_work_on_the_linked_bundle():
    program = (
        "import moteclaw.board.pins as p, moteclaw.channels.console as c; print(p.Pins, c.Console)"
    )
    assert run_program(program).strip() == "<class 'Pins'> <class 'Console'>"


def test_link_resends_input_discarded_during_boot(boot_board):
    input_discarding_boot = b"""
import select, sys, time
time.sleep_ms(1500)
poller = select.poll()
poller.register(sys.stdin, select.POLLIN)
while poller.poll(0):
    sys.stdin.buffer.read(1)
"""
    assert (
        boot_board(files={"boot.py": input_discarding_boot})[1].say("/pin 4 high") == "Pin 4 is 1."
    )
