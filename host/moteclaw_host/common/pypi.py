"""Installs large, platform-specific wheels from PyPI into the cache at first use."""

import importlib.util
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from moteclaw import Fault
from moteclaw_host.common import cache, child_process, paths


def install_wheel(requirement: str) -> Path:
    """Install `requirement` once, without dependencies, and return the directory to import from."""
    target = paths.get_cache_directory() / re.sub(r"\W+", "-", requirement)
    with cache.lock_entry(target):
        if not target.exists():
            print(f"Installing {requirement} from PyPI into {target}", file=sys.stderr)
            # The rename is atomic, so an interrupted installation leaves no `target`.
            with tempfile.TemporaryDirectory(dir=target.parent) as temporary_directory:
                staging_directory = Path(temporary_directory, "site-packages")
                _run_installer(requirement, staging_directory)
                staging_directory.rename(target)
    return target


def get_install_command() -> list[str]:
    """Return the start of a command that installs packages for this Python."""
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-P", "-m", "pip", "install", "--disable-pip-version-check"]
    if uv := shutil.which("uv"):  # uv's environments have no pip
        return [uv, "pip", "install", "--python", sys.executable]
    raise Fault(f"This Python has no pip. Run `{sys.executable} -m ensurepip`, and try again.")


def _run_installer(requirement: str, target: Path) -> None:
    command = get_install_command()
    command += ["--only-binary", ":all:", "--no-deps", "--target", str(target), requirement]
    result = subprocess.run(
        command,
        env=child_process.get_child_environment(),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if result.returncode:
        cause = result.stderr.strip().rpartition("\n")[2] or f"exit code {result.returncode}"
        raise Fault(f"Could not install {requirement} from PyPI ({cause}).")
