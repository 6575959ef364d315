"""Runs a turn for each due task in tasks.md, and for the heartbeat."""

import asyncio
import contextlib
import time
from pathlib import Path
from typing import Any

from moteclaw import Fault
from moteclaw_host.common import storage
from moteclaw_host.node.agent.assistant import Assistant
from moteclaw_host.node.agent.extension import Extension
lazy from moteclaw.runtime.backoff import compute_backoff_s
lazy from moteclaw_host.node.agent.scheduled_turns import TurnOutcome
lazy from moteclaw_host.node.workspace import context_files, tasks

TickReport = dict[str, Any]

POLL_INTERVAL_S = 15
_HEARTBEAT_KEY = "heartbeat"
_NOT_DONE = "NOT DONE"  # the keyword that the prompt asks the model for
_MAX_BACKOFF_FACTOR = 64  # times tasks.interval_minutes


class TickInProgressError(Fault):
    """A tick is already running, in this process or another."""


class TaskScheduler(Extension):
    """Runs each task in its own turn, and records the run only if that turn succeeds."""

    def __init__(self, assistant: Assistant) -> None:
        super().__init__(assistant)
        self.enabled = True
        self.interval_minutes: int = self.profile.settings["tasks.interval_minutes"]
        self.last_report: TickReport = {}
        self._lock = self.profile.create_lock("timer")

    @property
    def state_path(self) -> Path:
        return tasks.get_state_path(self.profile)

    @property
    def is_ticking(self) -> bool:
        return self._lock.is_locked()

    async def run(self) -> None:
        while True:
            if self.enabled:
                with contextlib.suppress(TickInProgressError):
                    await self.run_tick()
            await asyncio.sleep(POLL_INTERVAL_S)

    async def run_tick(self, force: bool = False) -> TickReport:
        """Run everything that is due, and return a report. `force` ignores failure backoff."""
        if not self._lock.try_acquire():
            raise TickInProgressError("A tick is running already.")
        report: TickReport = {"now": int(time.time()), "due_tasks": [], "results": [], "errors": []}
        report["summary"] = {"total": 0, "enabled": 0, "due": 0}
        try:
            for run_phase in (self._run_due_tasks, self._run_heartbeat):
                try:
                    await run_phase(force, report)
                except Fault as fault:  # its file cannot be read
                    report["errors"].append(str(fault))
                    if str(fault) not in self.last_report.get("errors", ()):
                        await self.assistant.notify_owners(str(fault))
        finally:
            self._lock.release()
        self.last_report = report
        return report

    async def _run_due_tasks(self, force: bool, report: TickReport) -> None:
        self._mark_finished_tasks()
        all_tasks, state = tasks.read_tasks(self.profile), storage.read_document(self.state_path)
        enabled = {task.key: task for task in all_tasks if task.enabled}
        due = [task for task in enabled.values() if self._is_due(task, state)]
        report["summary"] = {"total": len(all_tasks), "enabled": len(enabled), "due": len(due)}
        for task in due if self.interval_minutes or force else ():
            if not force and self.assistant.scheduled_turns.is_backing_off(f"task {task.text}"):
                continue
            if any(
                current_task.enabled and current_task.key == task.key
                for current_task in tasks.read_tasks(self.profile)
            ):
                await self._run_task(task, report)

    def _is_due(self, task: tasks.Task, state: storage.Document) -> bool:
        if task.key in state.get("finished", ()):
            return False
        attempt_count = state.get("tries", {}).get(task.key, 1)
        initial_s = 60 * self.interval_minutes
        retry_delay_s = compute_backoff_s(attempt_count, initial_s, initial_s * _MAX_BACKOFF_FACTOR)
        return _has_interval_elapsed(state, task.key, 60 * task.minutes or retry_delay_s)

    async def _run_task(self, task: tasks.Task, report: TickReport) -> None:
        prompt, started_at = f"Task: {task.text}", int(time.time())
        if not task.minutes:
            prompt += f"\n\nIf you cannot finish it, begin your answer with {_NOT_DONE}."
        if not (outcome := await self._run_turn(f"task {task.text}", prompt, report)):
            return
        report["due_tasks"].append(
            {"task": task.text, "key": task.key, "dotime_minutes": task.minutes}
        )
        is_done = (
            not task.minutes
            and outcome.is_approved
            and _NOT_DONE not in outcome.answer[:20].upper()
        )
        with storage.edit_document(self.state_path, best_effort=True) as state:
            last_runs = state.setdefault("last_run", {})
            attempt_counts = state.setdefault("tries", {})
            last_runs[task.key] = started_at
            if not task.minutes:
                attempt_counts[task.key] = attempt_counts.get(task.key, 0) + 1
            if is_done:
                del last_runs[task.key], attempt_counts[task.key]
                state.setdefault("finished", []).append(task.key)
        if is_done:
            self.assistant.scheduled_turns.delete_transcript(f"task {task.text}")
            self._mark_finished_tasks()

    def _mark_finished_tasks(self) -> None:
        """Check off finished tasks. If tasks.md is unwritable, the state file prevents reruns."""
        for key in storage.read_document(self.state_path).get("finished", ()):
            with contextlib.suppress(Fault):
                if any(task.enabled and task.key == key for task in tasks.read_tasks(self.profile)):
                    tasks.update_task(self.profile, key, enabled=False)
                with storage.edit_document(self.state_path, best_effort=True) as state:
                    state["finished"].remove(key)

    async def _run_heartbeat(self, force: bool, report: TickReport) -> None:
        minutes, started_at = self.profile.settings["heartbeat.interval_minutes"], int(time.time())
        names = ("HEARTBEAT.md", "memory/HEARTBEAT.md")
        checks = "\n\n".join(
            context_files.read_prompt_text(self.profile, name) for name in names
        ).strip()
        if not (
            checks
            and minutes
            and _has_interval_elapsed(
                storage.read_document(self.state_path), _HEARTBEAT_KEY, 60 * minutes
            )
        ):
            return
        if force or not self.assistant.scheduled_turns.is_backing_off(_HEARTBEAT_KEY):
            prompt = f"Heartbeat. Check these, and report only what needs attention:\n{checks}"
            if await self._run_turn(_HEARTBEAT_KEY, prompt, report):
                with storage.edit_document(self.state_path, best_effort=True) as state:
                    state.setdefault("last_run", {})[_HEARTBEAT_KEY] = started_at

    async def _run_turn(self, name: str, prompt: str, report: TickReport) -> TurnOutcome | None:
        try:
            should_report = name == _HEARTBEAT_KEY or self.profile.settings["tasks.notify"]
            timed_prompt = f"It is {self.profile.get_local_time():%H:%M}. {prompt}"
            outcome = await self.assistant.scheduled_turns.run(
                name, timed_prompt, should_report=should_report
            )
        except Fault as fault:
            report["errors"].append(f"{name}: {fault}")
            return None
        report["results"].append(outcome.answer)
        return outcome


def _has_interval_elapsed(state: storage.Document, key: str, interval_s: float) -> bool:
    """Count a future timestamp as elapsed: the clock has been corrected since it was saved."""
    last_run_at = state.get("last_run", {}).get(key)
    return last_run_at is None or not -60 <= time.time() - last_run_at < interval_s
