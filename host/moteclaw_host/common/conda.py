"""Finds programs that pip cannot supply on PATH, or installs them from conda-forge."""

import asyncio
import re
import shutil
import subprocess
import sys
from pathlib import Path

lazy import rattler

from moteclaw import Fault
from moteclaw_host.common import cache, child_process, paths

_MICROPYTHON_SPEC = "micropython 1.29.*"
_VERSION_PROBE_SCRIPT = (
    "import sys, asyncio, ffi, tls, vfs; vfs.VfsLfs2; print(*sys.implementation.version[:3])"
)


def find_micropython() -> tuple[Path, str]:
    """Return the path and display name of a MicroPython 1.28+ that can run the simulator."""
    path = _find_micropython_on_path() or str(install_program("micropython", _MICROPYTHON_SPEC))
    return Path(path), "micropython " + ".".join(map(str, _get_micropython_version(path)))


def has_micropython() -> bool:
    """Return whether `find_micropython` needs no download."""
    return (_get_prefix(_MICROPYTHON_SPEC) / ".finished").exists() or bool(
        _find_micropython_on_path()
    )


def _find_micropython_on_path() -> str | None:
    path = shutil.which("micropython")
    return path if path and _get_micropython_version(path) >= (1, 28) else None


def _get_prefix(spec: str) -> Path:
    return paths.get_cache_directory() / re.sub(r"\W+", "-", spec).strip("-")


def _get_micropython_version(path: str) -> tuple[int, ...]:
    result = subprocess.run(
        [path, "-c", _VERSION_PROBE_SCRIPT], capture_output=True, text=True, env={}
    )
    return () if result.returncode else tuple(map(int, re.findall(r"\d+", result.stdout)))


def install_program(program: str, spec: str) -> Path:
    """Install the conda-forge package `spec` once and return the path of its `program`."""
    return install_package(spec, f"put {program} on PATH") / "bin" / program


def install_package(spec: str, alternative: str) -> Path:
    """Install `spec` once and return its prefix. A failure's message suggests `alternative`."""
    prefix = _get_prefix(spec)
    completion_marker = prefix / ".finished"
    with cache.lock_entry(prefix):
        if not completion_marker.exists():
            print(f"Installing {spec.split()[0]} from conda-forge into {prefix}", file=sys.stderr)
            # A subprocess, because rattler's threads make later forks unsafe.
            command = [sys.executable, "-m", __name__, spec, str(prefix)]
            result = subprocess.run(
                command, capture_output=True, text=True, env=child_process.get_child_environment()
            )
            if not completion_marker.exists():
                cause = (result.stderr.strip().splitlines() or ["no reason given"])[-1]
                raise Fault(
                    f"Could not install {spec} from conda-forge ({cause}). "
                    f"Check the network, or {alternative}."
                )
    return prefix


async def _solve_and_install(spec: str, prefix: Path) -> None:
    virtual_packages = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], [spec], virtual_packages=virtual_packages)
    await rattler.install(records, target_prefix=prefix, show_progress=False)
    (prefix / ".finished").touch()


if __name__ == "__main__":
    asyncio.run(_solve_and_install(sys.argv[1], Path(sys.argv[2])))
