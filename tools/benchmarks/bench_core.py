"""Measures the core against its budgets, with baselines from the same run. Needs Linux."""

import resource
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import serial

from moteclaw.settings import loader
from moteclaw_host.sim.hardware.board import VirtualBoard
from moteclaw_host.sim.scripted import Raw, Reply, ScriptedModel
from support import full_board, workload
from timing import RUN_COUNT, measure_median_ms, print_row

_PRINT_PEAK_RSS = (
    "print([line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line][0])"
)
_BASELINE_PROGRAM = """
import network, requests, time
wlan = network.WLAN(); wlan.active(True); wlan.connect("moteclaw-sim", "simulated")
while not wlan.isconnected():
    time.sleep_ms(5)
for _ in range({runs}):
    start = time.ticks_us()
    for _ in range(6):
        requests.post({url!r}, json={body!r}, headers={headers!r}).json()
    print(time.ticks_diff(time.ticks_us(), start) / 1000)
"""


def measure_process(command: list[str | Path], **environment: str) -> tuple[float, float]:
    """Return the mean CPU ms and median peak MiB of `command`, which must print its peak in KiB."""
    peaks, before = [], resource.getrusage(resource.RUSAGE_CHILDREN)
    for _ in range(RUN_COUNT):
        output = subprocess.check_output(command, env=environment, stdin=subprocess.DEVNULL)
        peaks.append(int(output.split()[-1]) / 1024)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return cpu * 1000 / RUN_COUNT, statistics.median(peaks)


def measure_stock_requests(body: dict[str, object]) -> tuple[float, float]:
    """Return the ms and handshakes for six requests with MicroPython's unverified TLS client."""
    response_body = b'{"choices":[{"message":{"content":"Done"}}]}'
    raw = Raw(
        b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(response_body), response_body)
    )
    with ScriptedModel(lambda exchange: raw) as model:
        headers = {"Authorization": f"Bearer {model.key}", "Content-Type": "application/json"}
        url = model.url + "/chat/completions"
        program = _BASELINE_PROGRAM.format(
            runs=RUN_COUNT, url=url, body=body, headers=headers
        ).encode()
        with (
            VirtualBoard("esp32", loader.get_defaults(), files={"main.py": program}) as board,
            serial.Serial(board.port, timeout=60) as port,
        ):
            board.start()
            durations_ms = [float(port.readline()) for _ in range(RUN_COUNT)]
            return statistics.median(durations_ms), board.radio.handshake_count / RUN_COUNT


def benchmark_turns() -> None:
    print("\nA turn of six requests on the virtual ESP32, against a loop on stock `requests`")
    baseline = None
    for title, provider in workload.PROTOCOLS.items():
        with workload.start_testbed(provider) as (model, board, link):
            workload.run_turn(link, 0, 5)
            first, handshakes = model.exchanges[0], board.radio.handshake_count
            warm_ms = measure_median_ms(lambda: workload.run_turn(link, 0, 5))
        baseline = baseline or measure_stock_requests(first.body)
        print_row(f"  {title}: TLS handshakes", str(handshakes), f"{baseline[1]:.0f}", "1")
        print_row(f"  {title}: warm time", f"{warm_ms:.0f} ms", f"{baseline[0]:.0f} ms")
        print_row(f"  {title}: first request", f"{first.size} B", "", "3 KB")


def benchmark_telegram() -> None:
    print("\nA turn of six requests, from a Telegram message to its reply, against the console")
    with workload.start_telegram_testbed("custom") as (bot, (_, board, link)):

        def run_telegram_turn() -> None:
            bot.write(1, "turn 0 with 5 tools")
            bot.heard()

        run_telegram_turn()
        before, telegram_ms = board.radio.handshake_count, measure_median_ms(run_telegram_turn)
        handshakes = (board.radio.handshake_count - before) / RUN_COUNT
        console_ms = measure_median_ms(lambda: workload.run_turn(link, 0, 5))
    print_row("  TLS handshakes, with one socket", f"{handshakes:.0f}", "", "2")
    print_row("  Time", f"{telegram_ms:.0f} ms", f"{console_ms:.0f} ms")


def benchmark_rules() -> None:
    print("\nA virtual ESP32 with 10 devices and 16 rules, against a bare request on its link")
    with full_board.start_testbed("custom") as (_, (model, board, link)):
        baseline = f"{measure_median_ms(lambda: link.request('readings')):.1f} ms"
        lamp = board.gpio.probes[full_board.LAMP_PIN]

        def toggle_door_and_wait() -> None:
            level = int(not lamp.level)
            board.gpio.set_input(full_board.DOOR_PIN, level)
            while lamp.level != level:
                time.sleep(0.0002)

        model.script = lambda exchange: Reply("Slow", delay_s=RUN_COUNT * 0.2)
        pending, delays = link.submit_request("say", text="think"), []
        for count in range(RUN_COUNT):
            time.sleep(0.1 + count / 1500)
            delays.append(measure_median_ms(toggle_door_and_wait, 1))
        pending.result()
        print_row(
            "  Button to lamp, reply pending: maximum", f"{max(delays):.0f} ms", baseline, "50 ms"
        )
        for command in ("/read", "/set fan 50", "/rules", "/rules pause mist"):
            print_row(
                "  " + command, f"{measure_median_ms(partial(link.say, command)):.0f} ms", baseline
            )


def benchmark_large_replies() -> None:
    print("\nA reply through the virtual ESP32's console, against one of 1 KB")
    with workload.start_testbed("custom") as (model, _, link):

        def time_reply(size: int, chunk_size: int) -> str:
            model.script = lambda exchange: Reply("word " * (size // 5), chunk_size=chunk_size)
            return f"{measure_median_ms(lambda: link.say('go'), 3):.0f} ms"

        print_row("  100 KB in one event", time_reply(100_000, 100_000), time_reply(1000, 1000))
        print_row("  10 KB, four characters an event", time_reply(10_000, 4), time_reply(1000, 4))


def benchmark_cpython() -> None:
    print(
        '\nOne prompt over plain HTTP on CPython, against `python -c "import asyncio, ssl, json"`'
    )
    with ScriptedModel(lambda exchange: Reply("Done"), tls=False) as model:
        program = f"import moteclaw; moteclaw.Agent(**{model.get_settings()}).ask_blocking('go'); "
        program += _PRINT_PEAK_RSS
        cpu, peak = measure_process([sys.executable, "-c", program], MOTECLAW_HOME="/nonexistent")
    baseline_cpu, baseline_peak = measure_process(
        [sys.executable, "-c", f"import asyncio, ssl, json; {_PRINT_PEAK_RSS}"]
    )
    print_row(
        "  CPU", f"{cpu:.0f} ms", f"{baseline_cpu:.0f} ms", f"1.8x; is {cpu / baseline_cpu:.2f}x"
    )
    print_row(
        "  RSS",
        f"{peak:.1f} MiB",
        f"{baseline_peak:.1f} MiB",
        f"1.35x; is {peak / baseline_peak:.2f}x",
    )


if __name__ == "__main__":
    print_row(f"Medians of {RUN_COUNT} runs", "moteclaw", "baseline", "budget")
    for section in (
        benchmark_turns,
        benchmark_telegram,
        benchmark_rules,
        benchmark_large_replies,
        benchmark_cpython,
    ):
        section()
