import os
import subprocess
from pathlib import Path

import pytest

from moteclaw_host.usb import link, maintenance, ports, repl

TIMEOUT_SCALE = 20


@pytest.fixture(autouse=True)
def scale_host_timeouts(monkeypatch):
    """Lengthen the host's real-time timeouts, because the emulated board is slow."""
    for module, name in (
        (repl, "RESPONSE_TIMEOUT_S"),
        (link, "_RESEND_INTERVAL_S"),
        (maintenance, "IDLE_TIMEOUT_S"),
        (maintenance, "_RESTART_TIMEOUT_S"),
        (ports, "_READ_TIMEOUT_S"),
    ):
        monkeypatch.setattr(module, name, getattr(module, name) * TIMEOUT_SCALE)


@pytest.fixture(scope="session")
def image():
    path = os.environ.get("EMULATED_IMAGE", "")
    if not Path(path).is_file():
        pytest.exit(
            f"There is no firmware file at IMAGE={path!r}. Get a Pico W .uf2 from "
            "micropython.org, and run: make test-emulated IMAGE=that-file",
            returncode=pytest.ExitCode.USAGE_ERROR,
        )
    return path


@pytest.fixture(scope="session")
def address():
    """The host's IP address as seen by the emulated board.

    The board can reach whatever this process can, so the tests require a new network namespace,
    which is recognized by having no addresses.
    """
    if subprocess.check_output(["ip", "-oneline", "address"]):
        pytest.fail("WiFi needs a network namespace of its own. Use make test-emulated.", False)
    address = "192.0.2.1"
    subprocess.check_call(["ip", "link", "set", "lo", "up"])
    subprocess.check_call(["ip", "address", "add", f"{address}/32", "dev", "lo"])
    return address
