"""Collects system metrics, in the format of freeclaw's /api/system/metrics."""

import csv
import os
import shutil
import statistics
import subprocess
import threading
import time
from datetime import datetime
from pathlib import Path
from typing import Any

import psutil

from moteclaw_host.common.offload import run_in_thread

Metrics = dict[str, Any]  # None marks an unavailable value

_TOP_PROCESS_COUNT, _SAMPLE_INTERVAL_S, _MAX_SAMPLE_AGE_S = 5, 0.2, 60
_CPU_CHIPS = ("coretemp", "k10temp", "zenpower", "cpu", "soc")
_GPU_FIELDS = {
    "index": "index",
    "name": "name",
    "gpu_util_pct": "utilization.gpu",
    "vram_used_mb": "memory.used",
    "vram_total_mb": "memory.total",
    "temp_c": "temperature.gpu",
}


def collect_metrics(workspace: Path) -> Metrics:
    """Return the metrics, blocking briefly. Rates are since the last call, if within a minute."""
    cpu_count, load, memory = psutil.cpu_count() or 1, os.getloadavg(), psutil.virtual_memory()
    network, processes = _rate_sampler.measure_rates()
    return {
        "ok": True,
        "timestamp": datetime.now().astimezone().isoformat(timespec="seconds"),
        "cpu": {
            "count": cpu_count,
            **{
                f"load_{minutes}m": round(mean, 2)
                for minutes, mean in zip((1, 5, 15), load, strict=True)
            },
            "load_pct_1m": round(100 * load[0] / cpu_count, 1),
        },
        "memory": {
            "total_bytes": memory.total,
            "used_bytes": memory.total - memory.available,
            "available_bytes": memory.available,
            "used_pct": memory.percent,
        },
        "temperature": _read_temperatures(),
        "gpu": _read_gpu_metrics(),
        "uptime": {
            "seconds": int(time.time() - psutil.boot_time()),
            "server_seconds": int(time.time() - psutil.Process().create_time()),
        },
        "network": network,
        "storage": [_read_disk_usage("root", Path("/")), _read_disk_usage("workspace", workspace)],
        "processes": {
            "top_cpu": sorted(processes, key=lambda row: -row["cpu_pct"])[:_TOP_PROCESS_COUNT],
            "top_memory": sorted(processes, key=lambda row: -row["rss_kb"])[:_TOP_PROCESS_COUNT],
        },
    }


collect_metrics_async = run_in_thread(collect_metrics)


class _RateSampler:
    """Measures network and process rates, which need two samples."""

    def __init__(self) -> None:
        self._lock, self._sampled_at, self._byte_totals = threading.Lock(), -float("inf"), (0, 0)
        self._last_result: tuple[Metrics, list[Metrics]] = {}, []

    def measure_rates(self) -> tuple[Metrics, list[Metrics]]:
        with self._lock:
            if time.monotonic() - self._sampled_at > _MAX_SAMPLE_AGE_S:
                self._take_sample()
                time.sleep(_SAMPLE_INTERVAL_S)
            if time.monotonic() - self._sampled_at >= _SAMPLE_INTERVAL_S:
                self._take_sample()
            return self._last_result

    def _take_sample(self) -> None:
        interfaces = [
            counters
            for name, counters in psutil.net_io_counters(pernic=True).items()
            if name != "lo"
        ]
        now, network = time.monotonic(), {}
        byte_totals = (
            sum(counters.bytes_recv for counters in interfaces),
            sum(counters.bytes_sent for counters in interfaces),
        )
        for direction, total, previous_total in zip(
            ("rx", "tx"), byte_totals, self._byte_totals, strict=True
        ):
            network[f"{direction}_total_bytes"] = total
            network[f"{direction}_rate_bps"] = round(
                max(0, total - previous_total) / (now - self._sampled_at)
            )
        fields = ["pid", "name", "cpu_percent", "memory_percent", "memory_info"]
        processes = [
            {
                "pid": info["pid"],
                "name": info["name"],
                "cpu_pct": info["cpu_percent"] or 0.0,
                "mem_pct": round(info["memory_percent"] or 0, 1),
                "rss_kb": info["memory_info"].rss // 1024,
            }
            for info in (process.info for process in psutil.process_iter(fields))
            if info["memory_info"]
        ]
        self._sampled_at = now
        self._byte_totals = byte_totals
        self._last_result = (network, processes)


_rate_sampler = _RateSampler()


def _read_temperatures() -> Metrics:
    chips = psutil.sensors_temperatures() if hasattr(psutil, "sensors_temperatures") else {}
    cpu_chips = [name for name in chips if any(word in name for word in _CPU_CHIPS)]
    temperatures_c = [sensor.current for name in cpu_chips or chips for sensor in chips[name]]
    return {
        "cpu_temp_c_max": round(max(temperatures_c), 1) if temperatures_c else None,
        "cpu_temp_c_avg": round(statistics.fmean(temperatures_c), 1) if temperatures_c else None,
        "sensor_count": len(temperatures_c),
    }


def _read_gpu_metrics() -> Metrics:
    if not (program := shutil.which("nvidia-smi")):
        return {"available": False, "error": "nvidia-smi is not installed", "gpus": []}
    query = f"--query-gpu={','.join(_GPU_FIELDS.values())}"
    try:
        command = [program, query, "--format=csv,noheader,nounits"]
        table = subprocess.check_output(command, env={}, text=True, timeout=5).splitlines()
    except OSError, subprocess.SubprocessError:
        return {"available": False, "error": "nvidia-smi failed", "gpus": []}
    gpus = [
        {
            key: text if key == "name" else int(text) if text.isdigit() else None
            for key, text in zip(_GPU_FIELDS, row, strict=False)
        }
        for row in csv.reader(table, skipinitialspace=True)
    ]
    return {"available": bool(gpus), "error": None, "gpus": gpus}


def _read_disk_usage(label: str, path: Path) -> Metrics:
    usage = psutil.disk_usage(str(path))
    sizes = {"total_bytes": usage.total, "used_bytes": usage.used, "free_bytes": usage.free}
    return {"label": label, "path": str(path), **sizes, "used_pct": usage.percent}
