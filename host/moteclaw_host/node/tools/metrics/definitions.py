"""Declares the `system_metrics` tool. psutil is imported on the first call."""

from moteclaw import Tool
lazy from moteclaw_host.node.base.profile import Profile
lazy from moteclaw_host.node.tools.metrics import collector


def create_tools(profile: Profile) -> list[Tool]:
    return [
        Tool(
            "system_metrics",
            "CPU, RAM, disk, heat, processes",
            lambda: collector.collect_metrics_async(profile.workspace),
            harmless=True,
        )
    ]
