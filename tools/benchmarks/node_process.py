"""Sets up, runs and measures a node's processes, against a model that replies immediately."""

import compileall
import contextlib
import json
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import moteclaw
import moteclaw_host
from moteclaw_host.sim.servers.loopback import LoopbackHandler, LoopbackServer

MOTECLAW = str(Path(sys.executable).with_name("moteclaw"))
BASELINE_COMMAND = [sys.executable, "-c", "import asyncio, ssl, json"]

# A child's peak RSS starts at its parent's RSS, so a small launcher process spawns it.
_LAUNCHER = """
import os, sys
redirects = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in (0, 1)]
child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=redirects)
_, status, usage = os.wait4(child, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(bool(status))
"""


class InstantModelServer(LoopbackServer):
    """Replies "OK" to any Chat Completions request, streamed or not."""

    delay_s = 0.0

    def __init__(self) -> None:
        self.request_sizes: list[int] = []
        super().__init__(_CompletionHandler, tls=False)


class _CompletionHandler(LoopbackHandler):
    def do_GET(self) -> None:
        body = b'{"data": [{"id": "m"}]}'
        self.send_response_head(200, {"content-length": str(len(body))})
        self.wfile.write(body)

    def do_POST(self) -> None:
        data = self.rfile.read(int(self.headers["content-length"]))
        self.owner.request_sizes.append(len(data))
        time.sleep(self.owner.delay_s)
        is_streaming = json.loads(data).get("stream")
        choice = {"index": 0, "finish_reason": "stop"}
        choice["delta" if is_streaming else "message"] = {"role": "assistant", "content": "OK"}
        usage = {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 10}
        body = json.dumps({"id": "1", "model": "m", "choices": [choice], "usage": usage})
        body = f"data: {body}\n\ndata: [DONE]\n\n" if is_streaming else body
        content_type = "text/event-stream" if is_streaming else "application/json"
        self.send_response_head(
            200, {"content-type": content_type, "content-length": str(len(body))}
        )
        self.wfile.write(body.encode())


class BenchmarkSubject(NamedTuple):
    name: str
    prompt_command: list[str]
    gateway_command: list[str]
    variables: dict[str, str]


def set_up_moteclaw(home: Path, url: str) -> BenchmarkSubject:
    variables = {"MOTECLAW_HOME": str(home)}
    account = ["--base-url", url, "--model", "m"]
    subprocess.run(
        [MOTECLAW, "onboard", *account],
        env=build_environment(variables),
        **_NULL_STREAMS,
        check=True,
    )
    return BenchmarkSubject(
        "moteclaw", [MOTECLAW, "agent", "-m", "hi"], [MOTECLAW, "gateway", "-p", "0"], variables
    )


_NULL_STREAMS: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}


def build_environment(variables: dict[str, str]) -> dict[str, str]:
    inherited = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    return inherited | {"PYTHONUNBUFFERED": "1"} | variables


def compile_packages() -> None:
    """Compile the packages to bytecode, as an installer does."""
    for package in (moteclaw, moteclaw_host):
        compileall.compile_dir(package.__path__[0], quiet=2)


def measure_command(command: list[str], variables: dict[str, str]) -> tuple[float, float]:
    """Return the CPU milliseconds and peak MiB of `command`."""
    launcher = [sys.executable, "-S", "-c", _LAUNCHER, *command]
    result = subprocess.run(
        launcher, env=build_environment(variables), capture_output=True, text=True
    )
    if result.returncode:
        sys.exit(f"{shlex.join(command)} failed:\n{result.stderr}")
    seconds, kibibytes = result.stdout.split()
    return float(seconds) * 1000, int(kibibytes) / 1024


@contextlib.contextmanager
def run_gateway(
    subject: BenchmarkSubject, extra_variables: dict[str, str]
) -> Iterator[subprocess.Popen[str]]:
    pipes: dict[str, Any] = _NULL_STREAMS | {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.DEVNULL,
    }
    with subprocess.Popen(
        subject.gateway_command,
        env=build_environment(subject.variables | extra_variables),
        text=True,
        **pipes,
    ) as process:
        try:
            yield process
        finally:
            process.terminate()
