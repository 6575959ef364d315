"""Fixtures and hooks shared by all tests."""

import gc
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from moteclaw.settings.loader import get_variable_name
from support.environment import list_user_variables

# A shell starts background jobs with SIGINT ignored, which commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

# By default, the collector traverses the imported SDKs' objects again and again.
gc.set_threshold(50_000)

pytest_plugins = [
    "moteclaw_host.sim.plugin",
    "support.node",
    "support.attached_board",
    "support.browser",
    "support.exhaustive",
    "support.file_devices",
    "support.fleet_server",
    "support.google_user",
    "support.scheduling",
    "support.timeouts",
]


@pytest.fixture(autouse=True)
def home_directory(tmp_path, monkeypatch):
    """Isolate each test from the developer's settings and API keys."""
    for name in list_user_variables():
        monkeypatch.delenv(name)
    monkeypatch.setenv("MOTECLAW_HOME", str(tmp_path / "home"))
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


@pytest.fixture
def model(mote_model):
    return mote_model


@pytest.fixture
def bot(mote_bot):
    return mote_bot


@pytest.fixture
def boot_board(mote_boot):
    return mote_boot


@pytest.fixture
def run_cli():
    """Return a function that runs the installed `moteclaw` command."""

    def run(*arguments, settings=None, **options):
        environment = os.environ | {
            get_variable_name(key): str(value) for key, value in (settings or {}).items()
        }
        command = [Path(sys.executable).with_name("moteclaw"), *arguments]
        options.setdefault("input", "")
        return subprocess.run(command, env=environment, capture_output=True, text=True, **options)

    return run
