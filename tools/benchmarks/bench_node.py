"""Measures the node against its budgets, with baselines from the same run. Needs Linux.

--nanobot and --freeclaw add those agents, on the same server. To isolate them, run this in a
separate network namespace: unshare --map-root-user --net sh -c 'ip link set lo up; ...'
"""

import argparse
import compileall
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil

from moteclaw_host.sim.hardware.board import VirtualBoard
from moteclaw_host.sim.mote import build_isolated_settings
from moteclaw_host.sim.servers.telegram_api import FakeTelegramServer
from moteclaw_host.usb import rules
from moteclaw_host.usb.link import Link
from node_process import (
    BASELINE_COMMAND,
    MOTECLAW,
    BenchmarkSubject,
    InstantModelServer,
    compile_packages,
    measure_command,
    run_gateway,
    set_up_moteclaw,
)
from support import populated_node
from timing import RUN_COUNT

IDLE_S = 20
CONCURRENT_CHAT_COUNT, CONCURRENT_DELAY_S = 100, 1.0


def set_up_nanobot(program: str, home: Path, url: str) -> BenchmarkSubject:
    (home / ".nanobot").mkdir(parents=True)
    settings = {
        "agents": {"defaults": {"model": "m", "provider": "custom"}},
        "providers": {"custom": {"apiKey": "none", "apiBase": url}},
    }
    (home / ".nanobot" / "config.json").write_text(json.dumps(settings))
    serve = [program, "gateway", "--foreground"]
    return BenchmarkSubject("nanobot", [program, "agent", "-m", "hi"], serve, {"HOME": str(home)})


def set_up_freeclaw(checkout: str, home: Path, url: str) -> BenchmarkSubject:
    compileall.compile_dir(checkout, quiet=2)
    program = [sys.executable, "-m", "freeclaw", "--no-onboard"]
    variables = {"PYTHONPATH": checkout, "HOME": str(home), "NVIDIA_API_KEY": "none"}
    variables |= {"FREECLAW_BASE_URL": url, "FREECLAW_MODEL": "m", "FREECLAW_LOG_LEVEL": "error"}
    serve = [*program, "timer-api", "--host", "127.0.0.1", "--port", "38417"]
    return BenchmarkSubject("freeclaw", [*program, "run", "hi"], serve, variables)


def benchmark_single_prompt(subjects: list[BenchmarkSubject], model: InstantModelServer) -> None:
    baseline = BenchmarkSubject("bare import", BASELINE_COMMAND, [], {})
    first_request_sizes, samples = (
        {baseline.name: 0},
        {subject.name: list[Any]() for subject in (baseline, *subjects)},
    )
    for subject in subjects:
        model.request_sizes.clear()
        measure_command(subject.prompt_command, subject.variables)
        first_request_sizes[subject.name] = model.request_sizes[0]
    for _ in range(RUN_COUNT):  # interleaved, so that background load affects all equally
        for subject in (baseline, *subjects):
            samples[subject.name].append(measure_command(subject.prompt_command, subject.variables))
    medians = {
        name: [*map(statistics.median, zip(*runs, strict=True))] for name, runs in samples.items()
    }
    print("One prompt. Budgets: 1.4x CPU, 1.2x RSS, 8192 bytes in the first request")
    for name, (cpu, peak) in medians.items():
        ratios = [
            measured / base
            for measured, base in zip((cpu, peak), medians[baseline.name], strict=True)
        ]
        print(
            f"  {name:24}{cpu:8.1f} ms {ratios[0]:6.2f}x{peak:8.1f} MiB {ratios[1]:5.2f}x"
            f"{first_request_sizes[name] or '':>8}"
        )


def get_telegram_variables(bot: FakeTelegramServer) -> dict[str, str]:
    values = {"TOKEN": bot.token, "URL": bot.origin, "ALLOW_FROM": "1"}
    variables = {f"MOTECLAW_TELEGRAM_{key}": value for key, value in values.items()}
    return variables | {"MOTECLAW_CA_FILE": bot.ca_file}


def pair_with_gateway(gateway: subprocess.Popen[str]) -> Callable[..., Any]:
    """Pair with `gateway`, and return a function that sends it authenticated requests."""
    assert gateway.stdout
    origin, code = gateway.stdout.readline().split()[2], gateway.stdout.readline().split()[-1]
    headers = {"X-Pairing-Code": code}

    def request_json(path: str, body: object = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(origin + path, data, headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
            return json.load(reply)

    headers["Authorization"] = f"Bearer {request_json('/pair', {})['token']}"
    return request_json


def benchmark_idle_gateway(
    node: BenchmarkSubject,
    competitors: list[BenchmarkSubject],
    model: InstantModelServer,
    bot: FakeTelegramServer,
) -> None:
    def measure_idle(label: str, process: subprocess.Popen[str], seconds: float = IDLE_S) -> None:
        model.request_sizes.clear()
        time.sleep(seconds)
        size = psutil.Process(process.pid).memory_info().rss / 2**20
        print(f"  {label:40}{size:8.1f} MiB{len(model.request_sizes):4} calls")

    print("An idle gateway. Budget: 35 MiB, no model calls")
    with (
        run_gateway(node, get_telegram_variables(bot) | {"MOTECLAW_GENE_EVERY_S": "5"}) as process,
        VirtualBoard("pico", build_isolated_settings({"timezone": "UTC"})) as board,
    ):
        measure_idle("moteclaw, polling Telegram", process)
        assert any(method == "getUpdates" for method, _ in bot.calls)
        board.start()
        with Link(board.port) as link:
            rules.push_rules(link, {"devices": [{"name": "chip", "kind": "chip_temperature"}]})
        measure_command([MOTECLAW, "attach", "--port", board.port, "shed"], node.variables)
        measure_idle("  with a board that genes monitor", process, 12)
        request_json = pair_with_gateway(process)
        for view in ("overview", "genes", "tasks", "usage", "chat"):
            request_json(f"/api/dashboard/{view}")
        measure_idle("  after dashboard requests", process, 3)
        measure_command([MOTECLAW, "detach", "shed"], node.variables)
    for competitor in competitors:
        with run_gateway(competitor, {}) as process:
            measure_idle(f"{competitor.name}, with no channel", process)


def benchmark_concurrency(subject: BenchmarkSubject, model: InstantModelServer) -> None:
    with run_gateway(subject, {}) as process:
        request_json = pair_with_gateway(process)
        model.delay_s = CONCURRENT_DELAY_S
        print(f"Concurrent conversations, with a model that takes {CONCURRENT_DELAY_S:g} s")
        for count in (1, CONCURRENT_CHAT_COUNT):
            bodies = [{"message": "hi", "session": f"{count}.{n}"} for n in range(count)]
            start = time.perf_counter()
            with ThreadPoolExecutor(count) as pool:
                replies = list(pool.map(lambda body: request_json("/webhook", body), bodies))
            assert replies == [{"response": "OK"}] * count
            size = psutil.Process(process.pid).memory_info().rss / 2**20
            print(f"  {count:<12}{time.perf_counter() - start:8.2f} s{size:8.1f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nanobot", metavar="PROGRAM", type=os.path.abspath)
    parser.add_argument("--freeclaw", metavar="CHECKOUT", type=os.path.abspath)
    arguments = parser.parse_args()
    compile_packages()
    with (
        tempfile.TemporaryDirectory() as directory,
        contextlib.chdir(directory),
        InstantModelServer() as model,
        FakeTelegramServer() as bot,
    ):
        url, competitors = model.origin + "/v1", []
        node, populated = (
            set_up_moteclaw(Path(directory, "new"), url),
            set_up_moteclaw(Path(directory, "old"), url),
        )
        for competitor, path in (
            (set_up_freeclaw, arguments.freeclaw),
            (set_up_nanobot, arguments.nanobot),
        ):
            competitors += (
                [competitor(path, Path(directory, f"{competitor.__name__}-home"), url)]
                if path
                else []
            )
        populated_node.populate_node(Path(directory, "old"), 1)
        variants = [
            subject._replace(name=name, variables=subject.variables | get_telegram_variables(bot))
            for name, subject in (("  with Telegram", node), ("  and populated", populated))
        ]
        benchmark_single_prompt([node, *variants, *competitors], model)
        benchmark_idle_gateway(node, competitors, model, bot)
        benchmark_concurrency(node, model)


if __name__ == "__main__":
    main()
