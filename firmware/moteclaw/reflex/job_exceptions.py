"""Handles and reports a job's run that is missed, overlapping, blocked or interrupted."""

from moteclaw import timezone
from moteclaw.errors import Fault
from moteclaw.reflex.actions import get_message_indexes, unpack_actions
from moteclaw.reflex.descriptions import get_block_reason
from moteclaw.reflex.events import report_skipped_actions, run_message_action
from moteclaw.reflex.notification_queue import LEVEL_PERSISTENT, enqueue_notification
from moteclaw.reflex.schedule import get_next_scheduled_run
from moteclaw.reflex.snapshot import save_snapshot
from moteclaw.reflex.state import GRACE_S
from moteclaw.storage import STORAGE_FULL_MESSAGE, find_record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.reflex.engine import Engine
    from moteclaw.reflex.job import Job

_DAY_S = 86_400
_NEVER = 1 << 33  # a Unix time


def schedule_cron_job(engine: "Engine", job: "Job", unix_time: int) -> None:
    """Set `job.due_at` to the first time after its last run."""
    if not 0 < job.last_run_at <= unix_time + _DAY_S:  # it is new, or the clock was far ahead
        job.last_run_at = unix_time
        engine.call_soon(save_snapshot)  # so that a restart can detect a missed first run
    try:
        job.due_at = get_next_scheduled_run(job.cron, engine.context.settings, job.last_run_at)
    except Fault as fault:  # the location was removed from the settings
        job.due_at = _NEVER
        engine.queue_notification(f"{job.name} has stopped. {fault}")


def handle_missed_run(engine: "Engine", job: "Job", unix_time: int) -> None:
    """Invariant 8: run only the actions that make outputs safe, and report the missed run."""
    mask = 0
    for index, (output, _, duration_ms) in enumerate(unpack_actions(job.then)):
        is_wait = duration_ms and not output
        mask |= bool(is_wait and mask and job.interlock_mask >> index) << index
        mask |= job.interlock_mask & 1 << index
    engine.call_soon(report_missed_run, job, job.due_at)
    engine.call_soon(save_snapshot)
    if not job.pending_mask:
        job.start_actions(mask)
    if job.cron:
        job.last_run_at, job.due_at = unix_time - GRACE_S - 1, 0
    else:
        job.last_run_at, job.has_fired = unix_time, True


def report_missed_run(engine: "Engine", job: "Job", due_at: int) -> None:
    """Tell the owners. A one-shot job's messages are sent late, because it has no next run."""
    time_text = timezone.get_time_zone(engine.context.settings).format_short(due_at)
    if job.outputs or job.cron:
        outcome = "set nothing" if job.outputs else "was skipped"
        if job.interlock_mask:
            outcome = "ran late, and only made outputs safe"
        enqueue_notification(
            engine,
            f"I was off or had no clock on {time_text}, so {job.name} {outcome}.",
            LEVEL_PERSISTENT,
        )
    for action_index in () if job.cron else get_message_indexes(job):
        run_message_action(engine, job, action_index, f"Late, from {time_text}: ")
    engine.log_event(job.name, "was missed")


def get_idempotent_mask(engine: "Engine", job: "Job") -> int:
    """Return the actions of `job` that are safe to repeat, for a run that cannot be persisted."""
    texts, skipped_mask = find_record(engine.path, job.name)["then"], 0
    for index, (output, value, _) in enumerate(unpack_actions(job.then)):
        is_skipped = value != output.safe if output else texts[index].lower().startswith("ask")
        skipped_mask |= is_skipped << index
    if skipped_mask:
        engine.call_soon(report_skipped_actions, job, skipped_mask, STORAGE_FULL_MESSAGE)
    return (1 << len(texts)) - 1 & ~skipped_mask


def report_overlap(engine: "Engine", job: "Job") -> None:
    engine.log_event(job.name, "was still running")
    if not job.is_overlap_reported:
        job.is_overlap_reported = True
        engine.queue_notification(
            f"{job.name} skipped a run, because the previous one was still in a wait. "
            "Shorten the wait, or run it less often."
        )


def report_blocked_job(engine: "Engine", job: "Job") -> None:
    """Notify the owners if a limit or `/safe` blocks an output that `job` has just set."""
    for output in job.outputs:
        is_requested = any(
            [
                request.source == job.name and request.value != output.safe
                for request in output.requests
            ]
        )
        block_reason = get_block_reason(engine, output)
        if (group := output.interlock_group) and group.get_winner() is not output:
            block_reason = block_reason or "waiting for another output of its " + group.name
        if is_requested and block_reason:
            engine.queue_notification(f"{job.name} ran, but {output.name} is {block_reason}.")
