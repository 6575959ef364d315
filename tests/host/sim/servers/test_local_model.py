"""`--local`: fetching a model, selecting a build of llama.cpp, and running its server."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
import urllib.request
import zipfile
from types import SimpleNamespace

import psutil
import pytest

from moteclaw import Fault
from moteclaw_host.common import conda, paths, pypi
from moteclaw_host.sim.servers import llama_build
from moteclaw_host.sim.servers.local_model import LocalModel
from moteclaw_host.sim.servers.loopback import LoopbackHandler, LoopbackServer

COMMIT = "a" * 40
WEIGHTS = b"GGUF" + bytes(60)
# The hub client reads its variables at import, so each attempt runs in a subprocess.
FIND_MODEL_SCRIPT = """
import sys
from moteclaw import Fault
from moteclaw_host.sim.servers import local_model
local_model._CONFIRMATION_THRESHOLD_BYTES = 10
def confirm(question):
    print(question)
    return sys.argv[2] == "yes"
try:
    print(local_model.find_model(sys.argv[1], confirm).read_bytes()[:4])
except Fault as fault:
    print(fault)
"""


class FakeHubHandler(LoopbackHandler):
    def do_GET(self):
        self.owner.paths.append(self.path)
        names = ["README.md", "tiny-Q8_0.gguf", "tiny-Q4_K_M.gguf", "mmproj-Q4_K_M.gguf"]
        files = [{"rfilename": name, "size": len(WEIGHTS)} for name in names]
        listing = json.dumps({"id": "maker/tiny", "sha": COMMIT, "siblings": files}).encode()
        body = listing if self.path.startswith("/api/") else WEIGHTS
        headers = {"Content-Length": str(len(body)), "X-Repo-Commit": COMMIT, "ETag": '"tag"'}
        self.send_response_head(200 if "maker/tiny" in self.path else 404, headers)
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET


@pytest.fixture
def hub():
    with LoopbackServer(FakeHubHandler, tls=False) as server:
        server.paths = []
        yield server


def test_large_model_requires_confirmation_and_is_cached(hub, tmp_path):
    def run_find_model(name, answer):
        variables = {"HF_ENDPOINT": hub.origin, "HF_HOME": str(tmp_path), "PATH": os.defpath}
        command = [sys.executable, "-c", FIND_MODEL_SCRIPT, name, answer]
        return subprocess.run(command, env=variables, capture_output=True, text=True).stdout

    assert "Could not get other/model" in run_find_model("other/model", "yes")
    assert "It has: tiny-Q8_0.gguf, tiny-Q4_K_M.gguf." in run_find_model("maker/tiny:Q2_K", "yes")
    assert "Add --yes" in run_find_model("maker/tiny", "no")
    assert not any("/resolve/" in path for path in hub.paths)
    assert run_find_model("maker/tiny", "yes").splitlines() == [
        "Download tiny-Q4_K_M.gguf (0.0 GB) from huggingface.co?",
        "b'GGUF'",
    ]
    hub.paths.clear()
    assert run_find_model("maker/tiny", "no") == "b'GGUF'\n" and hub.paths == []


AVX2_CPUINFO = "processor\t: 0\nflags\t\t: sse4_2 fma avx f16c avx2 bmi2\n"
# A fake of the bindings. Slots reject unknown fields, and the server reports its parameters.
FAKE_XLLAMACPP = """
import http.server, json, threading

class Model:
    __slots__ = ("path",)

class CpuParams:
    __slots__ = ("n_threads",)

class CommonParams:
    __slots__ = (
        "model", "cpuparams", "hostnames", "port", "api_keys", "n_ctx", "n_parallel", "use_jinja",
        "ctx_shift", "offline", "ui", "chat_template",
    )
    def __init__(self):
        self.model, self.cpuparams, self.chat_template = Model(), CpuParams(), ""
        self.cpuparams.n_threads = -1

def get_fields(struct):
    return {name: getattr(struct, name) for name in struct.__slots__}

class Server:
    def __init__(self, params):
        if open(params.model.path, "rb").read(4) != b"GGUF":
            raise RuntimeError("invalid magic")
        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(json.dumps(params, default=get_fields).encode())
        (host,) = params.hostnames
        self.server = http.server.HTTPServer((host, params.port), Handler)
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def __del__(self):
        self.server.shutdown()
"""
RUN_SERVER_SCRIPT = """
import sys, time
from pathlib import Path
from moteclaw_host.common import paths
from moteclaw_host.sim.servers.llama_build import ServerBuild
from moteclaw_host.sim.servers.local_model import LocalModel
model, script, library_directory = sys.argv[1:]
paths.get_cache_directory = lambda: Path(model).parent
build = ServerBuild("fake", [sys.executable, script], {"PYTHONPATH": library_directory})
with LocalModel(Path(model), build) as server:
    print(server.pid, flush=True)
    time.sleep(60)
"""


def write_wheel(directory, source):
    version = llama_build.XLLAMACPP_REQUIREMENT.partition("==")[2]
    files = {
        "METADATA": f"Metadata-Version: 2.1\nName: xllamacpp\nVersion: {version}\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(directory / f"xllamacpp-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr("xllamacpp.py", source)
        for name, text in files.items():
            wheel.writestr(f"xllamacpp-{version}.dist-info/{name}", text)


def write_executable(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def get_server_params(server):
    with urllib.request.urlopen(server.get_settings()["base_url"] + "/params") as response:
        return json.load(response)


def wait_until_stopped(processes):
    deadline = time.monotonic() + 10
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline, f"{process} is still running"
                time.sleep(0.02)


@pytest.fixture(autouse=True)
def clear_llama_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith("LLAMA_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def computer(tmp_path, monkeypatch):
    """x86-64 Linux with AVX2 and no GPU. The fake bindings are already in its cache."""
    root = tmp_path / "with space"
    computer = SimpleNamespace(root=root, model=root / "tiny.gguf", conda_specs=[])
    computer.library = root / re.sub(r"\W+", "-", llama_build.XLLAMACPP_REQUIREMENT)
    computer.library.mkdir(parents=True)
    (computer.library / "xllamacpp.py").write_text(FAKE_XLLAMACPP)
    (root / "cpuinfo").write_text(AVX2_CPUINFO)
    (root / "dev/dri").mkdir(parents=True)
    computer.model.write_bytes(WEIGHTS)

    def install_package(spec, alternative):
        computer.conda_specs.append(spec)
        return root / "conda"

    monkeypatch.setenv("PATH", str(root / "bin"))
    monkeypatch.setattr(paths, "get_cache_directory", lambda: root)
    monkeypatch.setattr(conda, "install_package", install_package)
    monkeypatch.setattr(
        llama_build, "platform", SimpleNamespace(system=lambda: "Linux", machine=lambda: "x86_64")
    )
    monkeypatch.setattr(llama_build, "_CPUINFO_PATH", root / "cpuinfo")
    monkeypatch.setattr(llama_build, "_DEVICE_DIRECTORY", root / "dev")
    monkeypatch.setattr(llama_build, "_OPENMP_LIBRARY", None)  # dlopen(NULL) always succeeds
    return computer


@pytest.fixture
def wheel_directory(computer, monkeypatch):
    """pip's only source, with the bindings removed from the cache."""
    shutil.rmtree(computer.library)
    (directory := computer.root / "wheels").mkdir()
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", directory.as_uri())
    return directory


def test_avx2_server_binds_to_loopback_with_a_key_and_no_context_shift(computer):
    with LocalModel(computer.model) as server:
        params, settings = get_server_params(server), server.get_settings("anthropic")
    assert settings["base_url"] == f"http://127.0.0.1:{params.pop('port')}/v1"
    assert params == {
        "model": {"path": str(computer.model)},
        "cpuparams": {"n_threads": -1},
        "hostnames": ["127.0.0.1"],
        "api_keys": [settings["api_key"]],
        "n_ctx": 8192,
        "n_parallel": 1,
        "use_jinja": True,
        "ctx_shift": False,
        "offline": True,
        "ui": False,
        "chat_template": "",
    }
    assert computer.conda_specs == []


def test_supported_variables_configure_the_avx2_server(computer, monkeypatch):
    (template_path := computer.root / "chat.jinja").write_text("{{ messages }}")
    monkeypatch.setenv("LLAMA_ARG_CHAT_TEMPLATE_FILE", str(template_path))
    monkeypatch.setenv("LLAMA_ARG_CTX_SIZE", "16384")
    monkeypatch.setenv("LLAMA_ARG_THREADS", "3")
    with LocalModel(computer.model) as server:
        params = get_server_params(server)
    assert params["chat_template"] == "{{ messages }}"
    assert (params["n_ctx"], params["cpuparams"]) == (16384, {"n_threads": 3})


@pytest.mark.parametrize("value", ["4096", "0", "8k"])
def test_context_size_below_the_minimum_is_rejected(computer, monkeypatch, value):
    monkeypatch.setenv("LLAMA_ARG_CTX_SIZE", value)
    with pytest.raises(Fault, match=f"at least 8192, not '{value}'"), LocalModel(computer.model):
        pass


@pytest.mark.parametrize("name", ["LLAMA_ARG_N_GPU_LAYERS", "LLAMA_ARG_DEVICE"])
def test_unsupported_variable_selects_the_conda_build(computer, monkeypatch, capsys, name):
    monkeypatch.setenv(name, "1")
    assert llama_build.select_build().command == [str(computer.root / "conda/bin/llama-server")]
    assert f"does not support {name}. Using conda-forge's" in capsys.readouterr().err


def test_llama_server_on_path_is_preferred_and_inherits_its_variables(computer, monkeypatch):
    write_executable(computer.root / "bin/llama-server", 'echo "$LLAMA_ARG_MLOCK $*"')
    monkeypatch.setenv("LLAMA_ARG_MLOCK", "1")
    with pytest.raises(Fault, match="could not load"), LocalModel(computer.model):
        pass
    output = (computer.root / "llama-server.log").read_text()
    assert output.startswith(f"1 --model {computer.model} --host 127.0.0.1 --port ")
    assert output.endswith(" --ctx-size 8192 --no-context-shift --parallel 1 --jinja\n")


@pytest.mark.parametrize(
    ("system", "machine", "cpuinfo", "expected_spec"),
    [
        ("Darwin", "arm64", AVX2_CPUINFO, "llama.cpp >=9222"),
        ("Darwin", "x86_64", AVX2_CPUINFO, "llama.cpp >=9222"),
        ("Linux", "aarch64", "Features\t: fp asimd\n", "llama.cpp >=9222 cpu*"),
        ("Linux", "x86_64", "flags\t\t: sse4_2 avx f16c\n", "llama.cpp >=9222 cpu*"),
    ],
)
def test_other_hardware_uses_the_conda_build(computer, system, machine, cpuinfo, expected_spec):
    llama_build.platform.system, llama_build.platform.machine = lambda: system, lambda: machine
    (computer.root / "cpuinfo").write_text(cpuinfo)
    assert llama_build.select_build().name == "conda-forge"
    assert computer.conda_specs == [expected_spec]


@pytest.mark.parametrize(
    ("device", "variables", "expected_build"),
    [
        ("Vulkan0: AMD Radeon RX 6600 (8176 MiB, 8000 MiB free)", {}, "conda-forge"),
        ("Vulkan0: AMD Radeon RX 6600 (8176 MiB, 8000 MiB free)", {"DEVICE": "none"}, "AVX2"),
        ("BLAS: MKL (0 MiB, 0 MiB free)", {}, "AVX2"),
    ],
)
def test_vulkan_gpu_selects_the_conda_build(
    computer, monkeypatch, device, variables, expected_build
):
    (computer.root / "dev/dri/renderD128").touch()
    script = f'[ "$*" = --list-devices ] && printf "Available devices:\\n  {device}\\n"'
    write_executable(computer.root / "conda/bin/llama-server", script)
    for name, value in variables.items():
        monkeypatch.setenv(f"LLAMA_ARG_{name}", value)
    assert llama_build.select_build().name == expected_build


def test_missing_openmp_runtime_is_installed(computer, monkeypatch):
    monkeypatch.setattr(llama_build, "_OPENMP_LIBRARY", "libmissing.so.1")
    monkeypatch.setenv("LD_LIBRARY_PATH", "/opt/lib")
    environment = llama_build.select_build().environment
    assert environment["LD_LIBRARY_PATH"] == f"{computer.root}/conda/lib:/opt/lib"
    assert computer.conda_specs == ["_openmp_mutex * *_gnu"]


def test_import_error_selects_the_conda_build(computer, capsys):
    (computer.library / "xllamacpp.py").write_text("raise ImportError('GLIBCXX not found')")
    assert llama_build.select_build().name == "conda-forge"
    assert "(ImportError: GLIBCXX not found)" in capsys.readouterr().err


def test_failed_wheel_installation_falls_back_and_is_retried(computer, wheel_directory, capsys):
    assert llama_build.select_build().name == "conda-forge"
    assert "No matching distribution" in capsys.readouterr().err

    write_wheel(wheel_directory, FAKE_XLLAMACPP)
    assert llama_build.select_build().environment == {"PYTHONPATH": str(computer.library)}

    shutil.rmtree(wheel_directory)
    assert pypi.install_wheel(llama_build.XLLAMACPP_REQUIREMENT) == computer.library


def test_no_process_outlives_the_context_manager(computer):
    with LocalModel(computer.model) as server:
        process = psutil.Process(server.pid)
        processes = [process, *process.children()]
    assert not process.is_running()
    wait_until_stopped(processes)


def test_server_stops_when_its_parent_is_killed(computer):
    script = llama_build.select_build().command[-1]
    command = [sys.executable, "-c", RUN_SERVER_SCRIPT, computer.model, script, computer.library]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
        process = psutil.Process(int(parent.stdout.readline()))
        processes = [process, *process.children()]
        parent.kill()
    wait_until_stopped(processes)


@pytest.mark.skipif(not llama_build._supports_avx2_build(), reason="needs x86-64 Linux with AVX2")
def test_real_bindings_accept_the_parameters_and_report_an_invalid_model(tmp_path, monkeypatch):
    (model := tmp_path / "invalid.gguf").write_bytes(b"HTML" + bytes(60))
    (template_path := tmp_path / "chat.jinja").write_text("{{ messages }}")
    monkeypatch.setenv("LLAMA_ARG_CHAT_TEMPLATE_FILE", str(template_path))
    monkeypatch.setenv("LLAMA_ARG_THREADS", "1")
    build = llama_build.install_avx2_build()
    monkeypatch.setattr(paths, "get_cache_directory", lambda: tmp_path)
    with pytest.raises(Fault, match="could not load"), LocalModel(model, build):
        pass
    assert "invalid magic" in (tmp_path / "llama-server.log").read_text()
