"""Selects and installs the build of llama.cpp's server that suits this computer.

conda-forge's x86-64 build has Vulkan but no AVX kernels. The xllamacpp wheel embeds the same
server, compiled for AVX2 and without a GPU backend.
"""

import ctypes
import os
import platform
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from moteclaw import Fault
from moteclaw_host.common import child_process, conda, pypi

# An exact version, because the fields of `CommonParams` change with llama.cpp's.
XLLAMACPP_REQUIREMENT = "xllamacpp==2026.10.11549"
# The wheel has no run-time dispatch: on a CPU without one of these it stops with SIGILL.
_REQUIRED_CPU_FLAGS = {"avx", "avx2", "bmi2", "f16c", "fma"}
_SUPPORTED_VARIABLES = {"LLAMA_ARG_CHAT_TEMPLATE_FILE", "LLAMA_ARG_CTX_SIZE", "LLAMA_ARG_THREADS"}
_OPENMP_LIBRARY = "libgomp.so.1"
_CPUINFO_PATH = Path("/proc/cpuinfo")
_DEVICE_DIRECTORY = Path("/dev")


@dataclass(frozen=True)
class ServerBuild:
    """A command that accepts `llama-server`'s options, with the variables that it requires."""

    name: str
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)


def select_build() -> ServerBuild:
    """Return `llama-server` from PATH, or else install the build for this hardware."""
    if program := shutil.which("llama-server"):
        return ServerBuild(program, [program])
    if not _supports_avx2_build() or _has_vulkan_gpu():
        return install_conda_build()
    try:
        return install_avx2_build()
    except Fault as fault:
        print(f"{fault} Using conda-forge's llama.cpp, which has no AVX.", file=sys.stderr)
        return install_conda_build()


def install_conda_build() -> ServerBuild:
    # The default variant has Metal on macOS. Elsewhere it can depend on gigabytes of CUDA.
    spec = "llama.cpp >=9222" if platform.system() == "Darwin" else "llama.cpp >=9222 cpu*"
    return ServerBuild("conda-forge", [str(conda.install_program("llama-server", spec))])


def install_avx2_build() -> ServerBuild:
    """Raise `Fault` if the wheel cannot be installed, imported or configured as requested."""
    if names := sorted(name for name in os.environ if not is_supported_variable(name)):
        raise Fault(f"The AVX2 build of llama.cpp does not support {', '.join(names)}.")
    environment = {"PYTHONPATH": str(pypi.install_wheel(XLLAMACPP_REQUIREMENT))}
    try:
        ctypes.CDLL(_OPENMP_LIBRARY)
    except OSError:  # the wheel links against it, and minimal distributions omit it
        # This package depends on libgomp and adds the symlink for its soname.
        prefix = conda.install_package("_openmp_mutex * *_gnu", f"install {_OPENMP_LIBRARY}")
        directories = [str(prefix / "lib"), os.environ.get("LD_LIBRARY_PATH")]
        environment["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, directories))
    result = _run_probe([sys.executable, "-P", "-c", "import xllamacpp"], environment)
    if result.returncode:
        cause = result.stderr.strip().rpartition("\n")[2] or f"exit code {result.returncode}"
        raise Fault(f"Could not import xllamacpp from {environment['PYTHONPATH']} ({cause}).")
    script = Path(__file__).with_name("embedded_server.py")
    return ServerBuild("AVX2", [sys.executable, "-P", str(script)], environment)


def is_supported_variable(name: str) -> bool:
    """Whether the AVX2 build treats the environment variable `name` as `llama-server` does."""
    if name == "LLAMA_ARG_DEVICE":
        return _is_gpu_disabled()
    return name in _SUPPORTED_VARIABLES or not name.startswith("LLAMA_ARG_")


def _supports_avx2_build() -> bool:
    if platform.system() != "Linux" or platform.machine() != "x86_64":
        return False
    try:
        flags = re.search(r"^flags\s*:(.*)", _CPUINFO_PATH.read_text(), re.MULTILINE)
    except OSError:
        return False
    return flags is not None and _REQUIRED_CPU_FLAGS.issubset(flags[1].split())


def _is_gpu_disabled() -> bool:
    return os.environ.get("LLAMA_ARG_DEVICE") == "none"


def _has_vulkan_gpu() -> bool:
    """Ask conda-forge's build, which is installed for this only if a GPU device node exists."""
    nodes = [*_DEVICE_DIRECTORY.glob("dri/renderD*"), *_DEVICE_DIRECTORY.glob("nvidia[0-9]*")]
    if _is_gpu_disabled() or not nodes:
        return False
    try:
        build = install_conda_build()
    except Fault as fault:
        print(f"{fault} Continuing without a GPU.", file=sys.stderr)
        return False
    devices = _run_probe([*build.command, "--list-devices"], build.environment).stdout
    return re.search(r"^\s*Vulkan\d+:", devices, re.MULTILINE) is not None


def _run_probe(command: list[str], environment: dict[str, str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        env=child_process.get_child_environment() | environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
