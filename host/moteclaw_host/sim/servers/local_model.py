"""Serves a local model with llama.cpp."""

import contextlib
import http.client
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Self

lazy import huggingface_hub as hub

from moteclaw import Fault
from moteclaw_host.common import child_process, paths
from moteclaw_host.common.callbacks import ConfirmCallback
from moteclaw_host.sim.servers.llama_build import ServerBuild, select_build

# 2.5 GB, Apache-2.0, trained for tools
DEFAULT_MODEL = "unsloth/Qwen3-4B-Instruct-2507-GGUF:Q4_K_M"
_CONFIRMATION_THRESHOLD_BYTES = 200_000_000  # larger downloads require confirmation
_LOAD_TIMEOUT_S = 300
_MIN_CONTEXT_SIZE = 8192
# Runs its arguments, and kills their process group at end of file on stdin. The parent holds the
# pipe's other end, so the server stops even if the parent is killed before it can clean up.
_WATCHDOG_SCRIPT = 'exec 3<&0; (read line <&3; kill -s KILL 0) & exec "$@" </dev/null 3<&-'


def find_model(name: str, confirm: ConfirmCallback) -> Path:
    """Return the GGUF file for `name`: a path, or OWNER/REPO[:QUANT] on Hugging Face."""
    name = name or DEFAULT_MODEL
    if (path := Path(name).expanduser()).is_file():
        return path
    if name.lower().endswith(".gguf") or name.count("/") != 1:
        raise Fault(
            f"There is no file {name}. Give a GGUF file, or a model such as {DEFAULT_MODEL}."
        )
    repository, _, quantisation = name.partition(":")
    tag = (quantisation or "Q4_K_M").lower()
    with contextlib.suppress(OSError):
        directory = Path(hub.snapshot_download(repository, local_files_only=True))
        if found := [file for file in directory.glob("*.gguf") if tag in file.name.lower()]:
            return found[0]
    try:
        siblings = hub.model_info(repository, files_metadata=True).siblings or []
        sizes = {file.rfilename: file.size or 0 for file in siblings}
        offered = [file for file in sizes if file.endswith(".gguf") and "mmproj" not in file]
        matching = [file for file in offered if tag in file.lower()]
        if not (matching or (len(offered) == 1 and not quantisation)):
            raise Fault(f"{repository} has no {tag} file. It has: {', '.join(offered) or 'none'}.")
        file = min(matching or offered, key=len)
        question = f"Download {file} ({sizes[file] / 1e9:.1f} GB) from huggingface.co?"
        if sizes[file] > _CONFIRMATION_THRESHOLD_BYTES and not confirm(question):
            raise Fault(f"{file} was not downloaded. Add --yes to fetch it, or give a GGUF file.")
        return Path(hub.hf_hub_download(repository, file))
    except Fault:
        raise
    except Exception as error:  # the hub's errors have no common base but this
        cause = str(error).strip().partition("\n")[0]
        raise Fault(
            f"Could not get {name} from Hugging Face ({cause}). Give a GGUF file."
        ) from None


class LocalModel:
    """llama.cpp's server on the loopback address. `build` defaults to `select_build()`."""

    def __init__(self, model: Path, build: ServerBuild | None = None) -> None:
        self._model, self._build, self._key = model, build, secrets.token_hex(16)
        self._log_path = paths.get_cache_directory() / "llama-server.log"

    def __enter__(self) -> Self:
        context_size = _get_context_size()
        build = self._build or select_build()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        # Without context shift, a prompt that exceeds the context is an error and is not truncated.
        options = (
            f"--host 127.0.0.1 --port {self._port} --ctx-size {context_size} --no-context-shift "
            "--parallel 1 --jinja"
        )
        command = [*build.command, "--model", str(self._model.absolute()), *options.split()]
        print(f"Loading {self._model.name} into llama.cpp ({build.name})", file=sys.stderr)
        with self._log_path.open("w") as log:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHDOG_SCRIPT, "sh", *command],
                env=child_process.get_child_environment()
                | build.environment
                | {"LLAMA_API_KEY": self._key},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C stops a turn, not the server
            )
        try:
            self._wait_until_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *details: object) -> None:
        # macOS reports EPERM for a process group that has only zombies.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()  # closes stdin and waits

    @property
    def pid(self) -> int:
        return self._process.pid

    def get_settings(self, provider: str = "llama.cpp") -> dict[str, Any]:
        return {
            "provider": provider,
            "model": self._model.stem,
            "api_key": self._key,
            "base_url": f"http://127.0.0.1:{self._port}/v1",
            "limits": {"silence_s": 600, "turn_s": 1800},  # a CPU reads a prompt slowly
        }

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + _LOAD_TIMEOUT_S
        while self._process.poll() is None and time.monotonic() < deadline:
            connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=5)
            with contextlib.suppress(OSError), contextlib.closing(connection):
                connection.request("GET", "/health")
                if connection.getresponse().status == 200:
                    return
            time.sleep(0.1)
        raise Fault(f"llama.cpp could not load {self._model}. {self._log_path} says why.")


def _get_context_size() -> int:
    value = os.environ.get("LLAMA_ARG_CTX_SIZE") or str(_MIN_CONTEXT_SIZE)
    if not value.isdecimal() or int(value) < _MIN_CONTEXT_SIZE:
        raise Fault(
            f"LLAMA_ARG_CTX_SIZE must be an integer of at least {_MIN_CONTEXT_SIZE}, not {value!r}."
        )
    return int(value)
