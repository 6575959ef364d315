"""Measures the AVX2 build of llama.cpp against conda-forge's on one model. Needs x86-64 Linux.

Both run on the CPU. LLAMA_ARG_THREADS sets the thread count. Tokens per CPU-second with one thread
is the figure that other load affects least.
"""

import json
import os
import statistics
import time
import urllib.request
from pathlib import Path

import click
import psutil

from moteclaw_host.sim.servers.llama_build import (
    ServerBuild,
    install_avx2_build,
    install_conda_build,
)
from moteclaw_host.sim.servers.local_model import LocalModel, find_model


def measure_request(server: LocalModel, prompt: list[int], output_count: int) -> tuple[float, ...]:
    """Return the wall-clock and CPU seconds of one completion."""
    settings = server.get_settings()
    body = {"prompt": prompt, "n_predict": output_count, "ignore_eos": True, "temperature": 0}
    request = urllib.request.Request(
        settings["base_url"].removesuffix("/v1") + "/completion",
        json.dumps(body).encode(),
        {"Authorization": f"Bearer {settings['api_key']}", "Content-Type": "application/json"},
    )
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    process = psutil.Process(server.pid)
    start_s, start_cpu_s = time.perf_counter(), sum(process.cpu_times()[:2])
    with opener.open(request) as response:
        assert json.load(response)["timings"]["predicted_n"] == output_count
    return time.perf_counter() - start_s, sum(process.cpu_times()[:2]) - start_cpu_s


def measure_build(
    build: ServerBuild, model: Path, prompt_count: int, output_count: int, run_count: int
) -> list[float]:
    """Return median rates: prompt tokens per second and per CPU-second, then generated tokens."""
    rates = []
    with LocalModel(model, build) as server:
        for run_index in range(run_count):
            # Token ids. The first differs between runs, so that no run reuses a cached prefix.
            prompt = [1000 + run_index + offset for offset in range(prompt_count)]
            prompt_times = measure_request(server, prompt, 1)
            output_times = measure_request(server, prompt, output_count)  # the prompt is cached
            rates.append(
                [prompt_count / seconds for seconds in prompt_times]
                + [output_count / seconds for seconds in output_times]
            )
    return [statistics.median(column) for column in zip(*rates, strict=True)]


@click.command(help=__doc__)
@click.argument("model")
@click.option("--prompt-tokens", default=512, type=click.IntRange(16), show_default=True)
@click.option("--output-tokens", default=64, type=click.IntRange(8), show_default=True)
@click.option("--runs", default=3, type=click.IntRange(1), show_default=True)
def main(model: str, prompt_tokens: int, output_tokens: int, runs: int) -> None:
    os.environ["LLAMA_ARG_DEVICE"] = "none"
    path = find_model(model, click.confirm)
    avx2_rates, baseline_rates = (
        measure_build(build, path, prompt_tokens, output_tokens, runs)
        for build in (install_avx2_build(), install_conda_build())
    )
    print(f"{'':32}{'AVX2':>12}{'conda-forge':>12}{'Ratio':>8}")
    labels = [f"{phase} tokens/{unit}" for phase in ("Prompt", "Output") for unit in ("s", "CPU-s")]
    for label, rate, baseline in zip(labels, avx2_rates, baseline_rates, strict=True):
        print(f"{label:32}{rate:12.1f}{baseline:12.1f}{rate / baseline:8.1f}")


if __name__ == "__main__":
    main()
