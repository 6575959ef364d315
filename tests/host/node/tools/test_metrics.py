"""The `system_metrics` tool."""

import json
import os


async def test_system_metrics_match_freeclaw_format(harness, tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho '0, Tesla T4, 7, 10, 15360, [N/A]'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    metrics = json.loads(await harness("system_metrics"))
    assert metrics["cpu"]["count"] == os.cpu_count()
    assert 0 < metrics["memory"]["used_bytes"] < metrics["memory"]["total_bytes"]
    assert metrics["storage"][1]["path"] == str(harness.workspace)
    assert metrics["network"]["rx_rate_bps"] >= 0 and "sensor_count" in metrics["temperature"]
    assert metrics["uptime"]["seconds"] >= metrics["uptime"]["server_seconds"]
    process = metrics["processes"]["top_memory"][0]
    assert list(process) == ["pid", "name", "cpu_pct", "mem_pct", "rss_kb"] and process["rss_kb"]
    assert list(metrics["gpu"]["gpus"][0].values()) == [0, "Tesla T4", 7, 10, 15360, None]
