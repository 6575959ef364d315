"""Scheduled jobs: one-shot, interval and cron."""

__lazy_modules__ = ["moteclaw.reflex.editor"]  # an idle node need not load the editor

from moteclaw.reflex.actions import ACTION_SIZE
from moteclaw.reflex.activity import restore_job_outputs
from moteclaw.reflex.automation import RETRY_MS, Automation
from moteclaw.reflex.conditions import evaluate_condition
from moteclaw.reflex.editor import remove_finished_job
from moteclaw.reflex.event_log import JOB_RAN
from moteclaw.reflex.job_conditions import has_unread_sensor, report_skipped_run
from moteclaw.reflex.job_exceptions import (
    get_idempotent_mask,
    handle_missed_run,
    report_blocked_job,
    report_overlap,
    schedule_cron_job,
)
from moteclaw.reflex.snapshot import save_snapshot
from moteclaw.reflex.state import GRACE_S, MIN_PERSISTED_MS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal

    from moteclaw.reflex.engine import Engine
    from moteclaw.storage import Record

_DAY_S = 86_400


class Job(Automation):
    """A scheduled automation. Each run is persisted first, so that a restart cannot repeat it."""

    is_rule: "Literal[False]" = False
    every_ms = 0
    cron = ""

    due_at = 0  # engine time for an interval, otherwise Unix time; 0 until scheduled
    last_run_at = 0  # Unix time up to which the schedule has been processed
    has_fired = False  # a one-shot job that has started
    is_overlap_reported = False
    pending_restores: "tuple[Record, ...]" = ()  # output records waiting for the clock

    def update_state(self, engine: "Engine") -> None:
        unix_time = engine.clock.unix_time if engine.clock else 0
        for operand in self.inputs:  # `change` takes its samples when it is read
            operand.read()
        self.run_pending_actions(engine)
        if self.every_ms:
            needs_update = (unix_time and self.last_run_at) or engine.check_deadline(self.due_at)
        else:
            needs_update = (unix_time and not self.has_fired) and (
                self.last_run_at > unix_time + _DAY_S
                or engine.check_deadline(engine.now_ms + (self.due_at - unix_time) * 1000)
            )
        if needs_update:
            try:
                update_schedule(engine, self, unix_time)
            except MemoryError:
                engine.check_deadline(engine.now_ms + RETRY_MS)
            self.run_pending_actions(engine)
        if self.pending_restores and unix_time:
            engine.call_soon(restore_job_outputs, self)
        if (
            self.has_fired
            and self.due_at
            and not self.pending_mask
            and engine.check_deadline(self.resume_at)
        ):
            self.due_at = 0
            engine.call_soon(remove_finished_job, self)


def update_schedule(engine: "Engine", job: Job, unix_time: int) -> None:
    """Start `job` if it is due, and compute when it is due next."""
    if job.inputs and has_unread_sensor(job):
        return
    if job.every_ms:
        _update_interval(engine, job, unix_time)
        engine.check_deadline(job.due_at)
        return
    engine.check_deadline(engine.now_ms + 1)
    if job.cron and not (job.due_at and job.last_run_at <= unix_time + _DAY_S):
        schedule_cron_job(engine, job, unix_time)
        return
    for other in engine.automations:  # late jobs run in the order of their times
        if not (other.is_rule or other.every_ms or other.has_fired) and other.due_at < job.due_at:
            return
    if unix_time - job.due_at > GRACE_S:
        handle_missed_run(engine, job, unix_time)
        return
    job.last_run_at, job.has_fired = unix_time, not job.cron
    if job.cron:
        job.due_at = 0
    _start_job(engine, job, is_persisted=True)


def _update_interval(engine: "Engine", job: Job, unix_time: int) -> None:
    if unix_time and job.last_run_at:  # restored; the downtime is known only now
        remaining_ms = job.every_ms - max(unix_time - job.last_run_at, 0) * 1000
        job.due_at, job.last_run_at = min(job.due_at, engine.now_ms + remaining_ms), 0
    if job.due_at <= engine.now_ms:
        is_late = engine.now_ms - job.due_at > job.every_ms // 2
        job.due_at = (engine.now_ms if is_late else job.due_at) + job.every_ms
        job.last_run_at = 0
        _start_job(engine, job, job.every_ms >= MIN_PERSISTED_MS)


def _start_job(engine: "Engine", job: Job, is_persisted: bool) -> None:
    has_values = None not in [operand.read() for operand in job.inputs]
    mask = (1 << len(job.then) // ACTION_SIZE) - 1
    if is_persisted:
        try:
            save_snapshot(engine)
        except MemoryError:  # transient
            engine.call_soon(save_snapshot)
        except OSError:  # the run could be duplicated
            if job.is_one_shot or engine.now_ms < GRACE_S * 1000:
                mask = get_idempotent_mask(engine, job)
    if job.pending_mask:
        engine.call_soon(report_overlap, job)
        return
    if job.when and not (has_values and evaluate_condition(job.when)):
        if not has_values:  # invariant 8: as in a missed run, outputs are still made safe
            job.start_actions(job.interlock_mask)
        engine.call_soon(report_skipped_run, job, is_persisted)
        return
    job.start_actions(mask)
    engine.log_event(job.name, JOB_RAN)
    if is_persisted and job.outputs:
        engine.call_soon(report_blocked_job, job)
