"""freeclaw's /timer/* routes, which control every profile's task scheduler."""

import asyncio
import time

from aiohttp import web

from moteclaw_host.node.agent import task_scheduler
from moteclaw_host.node.agent.assistant import Assistant
from moteclaw_host.node.http.requests import (
    HttpError,
    JsonObject,
    build_ok_response,
    read_json_body,
)
from moteclaw_host.node.workspace import tasks


class TimerRoutes:
    def __init__(self, assistants: list[Assistant]) -> None:
        self._schedulers = [
            assistant.part(task_scheduler.TaskScheduler) for assistant in assistants
        ]
        self._settings, self._started_at = assistants[0].settings, int(time.time())

    def list_routes(self) -> list[web.RouteDef]:
        return [
            web.get("/timer/status", self._handle_status),
            web.post("/timer/tick", self._handle_tick),
            web.post("/timer/{switch:enable|disable}", self._handle_switch),
            web.post("/timer/config", self._handle_config),
        ]

    async def _handle_status(self, request: web.Request) -> web.Response:
        primary_scheduler, port = self._schedulers[0], request.get_extra_info("sockname")[1]
        errors = [
            error
            for scheduler in self._schedulers
            for error in scheduler.last_report.get("errors", [])
        ]
        return build_ok_response(
            **self._build_overview(),
            **_describe_target(primary_scheduler),
            host=self._settings["gateway.host"],
            port=port,
            web_ui_enabled=self._settings["dashboard.enabled"],
            mode="single" if len(self._schedulers) == 1 else "all_agents",
            targets=[_describe_target(scheduler) for scheduler in self._schedulers],
            started_at=self._started_at,
            last_tick_at=primary_scheduler.last_report.get("now"),
            last_error="; ".join(errors) or None,
            last_result=_describe_tick(primary_scheduler, primary_scheduler.last_report)
            if primary_scheduler.last_report
            else None,
        )

    async def _handle_tick(self, request: web.Request) -> web.Response:
        if any(item.is_ticking for item in self._schedulers):
            raise HttpError(409, "a tick is running already")
        tick_tasks = [
            item.assistant.start_task(item.run_tick(force=True)) for item in self._schedulers
        ]
        ticks = list(
            map(_describe_tick, self._schedulers, await asyncio.gather(*tick_tasks), strict=True)
        )
        tick = ticks[0]
        if len(ticks) > 1:
            tick = {
                "ok": all(item["ok"] for item in ticks),
                "ran": any(item["ran"] for item in ticks),
                "due_count": sum(item["due_count"] for item in ticks),
                "targets": [
                    _describe_target(item) | {"tick": target_tick}
                    for item, target_tick in zip(self._schedulers, ticks, strict=True)
                ],
            }
        body = {"ok": tick["ok"], "trigger": "manual", **self._build_overview(), "tick": tick}
        if not tick["ok"]:
            body["error"] = "; ".join(filter(None, (item["error"] for item in ticks)))
        return web.json_response(body, status=200 if tick["ok"] else 500)

    async def _handle_switch(self, request: web.Request) -> web.Response:
        for scheduler in self._schedulers:
            scheduler.enabled = request.match_info["switch"] == "enable"
        return build_ok_response(enabled=self._schedulers[0].enabled)

    async def _handle_config(self, request: web.Request) -> web.Response:
        minutes = (await read_json_body(request)).get("minutes")
        if type(minutes) is not int or not 0 <= minutes <= 999_999:
            raise HttpError(400, "minutes must be an integer from 0 to 999999")
        for scheduler in self._schedulers:
            scheduler.interval_minutes = minutes
        return build_ok_response(interval_minutes=minutes, target_count=len(self._schedulers))

    def _build_overview(self) -> JsonObject:
        return {
            "enabled": self._schedulers[0].enabled,
            "poll_seconds": task_scheduler.POLL_INTERVAL_S,
            "interval_minutes": self._schedulers[0].interval_minutes,
            "target_count": len(self._schedulers),
        }


def _describe_target(scheduler: task_scheduler.TaskScheduler) -> JsonObject:
    directory = scheduler.profile.workspace
    return {
        "agent": scheduler.profile.name,
        "workspace": str(directory),
        "tasks_path": str(directory / tasks.FILE_NAME),
    }


def _describe_tick(scheduler: task_scheduler.TaskScheduler, report: JsonObject) -> JsonObject:
    return {
        "ok": not report["errors"],
        "error": "; ".join(report["errors"]) or None,
        "now": report["now"],
        "ran": bool(report["results"]),
        "tasks_path": _describe_target(scheduler)["tasks_path"],
        "state_path": str(scheduler.state_path),
        "summary": report["summary"],
        "enabled": report["summary"]["enabled"],
        "due_count": report["summary"]["due"],
        "due_tasks": report["due_tasks"],
        "result_text": "\n\n".join(report["results"]),
    }
