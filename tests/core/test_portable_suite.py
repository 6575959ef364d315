import pytest
import serial

from moteclaw_host.sim.hardware.board import VirtualBoard
from support import portable_suite


@pytest.mark.parametrize("module", portable_suite.MODULES)
def test_portable_suite_passes_on_micropython_bundle(module):
    files = portable_suite.build_files(module) | {
        "main.py": portable_suite.build_program(module).encode(),
        "config.json": b"{}",
    }
    with (
        VirtualBoard("pico-w", files=files) as board,
        serial.Serial(board.port, timeout=120) as port,
    ):
        board.start()
        portable_suite.assert_all_passed(module, port.read_until(b"\n>>> ").decode())
