import pytest

from emulated.pico import REPL_PROMPT, EmulatedPico
from support import portable_suite


@pytest.mark.parametrize("module", portable_suite.MODULES)
async def test_core_suite_passes_on_the_real_firmware(image, module):
    files = portable_suite.build_files(module) | {
        "main.py": portable_suite.build_program(module).encode(),
        "config.json": b"{}",
    }
    async with EmulatedPico(image, files) as pico:
        # Tests of failing tools print tracebacks, and the runner reports each test's result.
        output = await pico.read_until(REPL_PROMPT, timeout_s=120, failure_pattern=rb"STALL")
    portable_suite.assert_all_passed(module, output.decode())
