"""Starts the gateway's background recording for the dashboard and the fleet."""

import functools

from moteclaw import Fault
from moteclaw_host.node.agent.assistant import Assistant
lazy from moteclaw_host.gateway.dashboard.api import DashboardApi
lazy from moteclaw_host.gateway.fleet_monitor import FleetMonitor


class Recorder:
    """Creates the fleet monitor and the dashboard API lazily, to save memory until first use."""

    def __init__(self, assistant: Assistant) -> None:
        self._assistant, self._settings = assistant, assistant.settings
        self._monitor: FleetMonitor | None = None

    @property
    def monitor(self) -> FleetMonitor:
        self._monitor = self._monitor or FleetMonitor(self._assistant)
        return self._monitor

    @functools.cached_property
    def dashboard_api(self) -> DashboardApi:
        return DashboardApi(self.monitor)

    def start(self) -> None:
        """Start recording. A database error is only logged, so that it cannot stop the rules."""
        try:
            _ = self.dashboard_api if self._settings["dashboard.enabled"] else self.monitor
        except Fault as fault:
            self._assistant.log.error("%s Nothing is recorded until that is fixed.", fault)

    async def close(self) -> None:
        if self._monitor:
            await self._monitor.close()
