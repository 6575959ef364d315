"""Persists the state of rules and the requests of outputs, and restores them after a restart.

Requests for the safe state are restored immediately. No output is activated from stale state.
"""

from moteclaw.errors import Fault
from moteclaw.reflex.actions import ACTION_SIZE, get_message_indexes
from moteclaw.reflex.arbitration import (
    COMMAND_PRIORITIES,
    PRIORITY_INTERLOCK,
    PRIORITY_LATCHED,
    PRIORITY_MODEL,
    PRIORITY_OWNER,
    PRIORITY_RULE,
    OutputRequest,
    add_request,
    cancel_requests,
    restore_request,
)
from moteclaw.reflex.events import report_skipped_actions
from moteclaw.reflex.state import GRACE_S, MIN_PERSISTED_MS, SAVED_DELAY, SAVED_NOTHING
from moteclaw.storage import STORAGE_FULL_MESSAGE, quarantine_file, read_records, write_records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from moteclaw.reflex.engine import Engine
    from moteclaw.reflex.job import Job
    from moteclaw.reflex.output import Output
    from moteclaw.reflex.rule import Rule
    from moteclaw.storage import Record


_FILE = "standing.jsonl"
_WRITE_INTERVAL_MS = 60_000
_BURST_MS = 20 * _WRITE_INTERVAL_MS


def get_ranked_priorities() -> "tuple[int, ...]":
    """Return the priorities that can be stored. The index of each is its stored "rank"."""
    return PRIORITY_LATCHED, PRIORITY_RULE, PRIORITY_MODEL, PRIORITY_INTERLOCK, PRIORITY_OWNER


def save_activity_throttled(engine: "Engine") -> None:
    """Call `save_activity` with a rate limit: a burst of 20 writes, then one per minute.

    An interlock's first record is not delayed.
    """
    if not _is_throttled(engine):
        _save_and_count(engine)
        return
    engine.schedule_activity_save()
    for rule in engine.automations:
        if rule.is_rule and rule.interlock_mask:  # noqa: SIM102
            if rule.saved_count < min(_get_persisted_count(engine, rule), 1):
                _save_and_count(engine)


def save_before_timed_run(engine: "Engine", rule: "Any", index: int) -> bool:
    """Record the action at `index` of `rule` as done, and return whether it may run.

    Invariant 5: the record comes first, because starting a pump may be what cuts the power.
    """
    if engine.is_safe_held:
        engine.call_soon(report_skipped_actions, rule, 1 << index, "/safe holds every output")
        return False
    then_count = len(rule.then) // ACTION_SIZE
    if index < then_count:
        is_recorded = rule.saved_count > 0 and rule.timed_mask & (1 << rule.saved_count) - 1
    elif rule.done_count > then_count:  # it may have run before the restart
        return False
    else:
        is_recorded = not 0 < rule.saved_count <= then_count
    if is_recorded:
        return True
    saved_count = index + 1 if index < then_count else SAVED_NOTHING
    if _is_throttled(engine):  # one record covers the rule until the next regular write
        saved_count = then_count + len(rule.after) // ACTION_SIZE
    try:
        _save_and_count(engine, rule, saved_count)
    except OSError:
        if engine.now_ms < GRACE_S * 1000:  # it may have run just before this start
            engine.call_soon(report_skipped_actions, rule, 1 << index, STORAGE_FULL_MESSAGE)
            return False
    return True


def save_activity(engine: "Engine") -> None:
    """Write the snapshot if it has changed."""
    _write_snapshot(engine, _get_persisted_counts(engine))


def _is_throttled(engine: "Engine") -> bool:
    return engine.now_ms < engine.write_budget_at - _BURST_MS


def _save_and_count(engine: "Engine", starting: "Rule | None" = None, saved_count: int = 0) -> None:
    """Write the snapshot, with `saved_count` for the rule `starting`, and charge the rate limit."""
    counts = _get_persisted_counts(engine)
    if _is_throttled(engine):  # records stay, so that each rule forces at most one write
        counts = {rule: max(count, rule.saved_count) for rule, count in counts.items()}
    if starting:
        counts[starting] = saved_count
    if _write_snapshot(engine, counts):
        engine.write_budget_at = max(engine.write_budget_at, engine.now_ms) + _WRITE_INTERVAL_MS


def _write_snapshot(engine: "Engine", counts: "dict[Rule, int]") -> bool:
    if engine.is_stopped:
        return False
    records = list(_build_rule_records(engine, counts)) + list(_build_output_records(engine))
    path = engine.state_directory + _FILE
    try:
        has_changed = records != list(read_records(path))
    except Fault:
        has_changed = True
    if has_changed:
        write_records(path, records, engine.context.commit_file)
    for rule, count in counts.items():
        if rule.saved_count != count:  # each instance attribute uses memory
            rule.saved_count = count
    return has_changed


def _get_persisted_counts(engine: "Engine") -> "dict[Rule, int]":
    return {rule: _get_persisted_count(engine, rule) for rule in engine.automations if rule.is_rule}


def _get_persisted_count(engine: "Engine", rule: "Rule") -> int:
    """Return the `saved_count` for `rule`. One that only follows its condition needs no record."""
    has_delayed_interlock = rule.hold_ms and rule.interlock_mask
    if not rule.state:
        is_true = rule.false_since is None
        may_be_noise = not is_true and engine.now_ms < (rule.false_since or 0) + rule.noise_ms
        # Invariant 5: a rule that noise has ended stays recorded, unless `after` would run twice.
        may_resume = rule.done_count and (is_true or (may_be_noise and not rule.after))
        if may_be_noise and (may_resume or has_delayed_interlock):
            engine.schedule_activity_save()
        if not may_resume:
            is_delaying = has_delayed_interlock and (is_true or may_be_noise)
            return SAVED_DELAY if is_delaying else SAVED_NOTHING
    has_duration = any([rule.then[start + 2] for start in range(0, len(rule.then), ACTION_SIZE)])
    if (
        rule.until
        or rule.after
        or has_duration
        or "toggle" in rule.then
        or has_delayed_interlock
        or get_message_indexes(rule)
    ):
        return rule.get_done_count()
    return SAVED_NOTHING


def has_placeholder_request(engine: "Engine", record: "Record") -> bool:
    """Return whether the output of `record` still has the placeholder for its pending restore."""
    matches = [output for output in engine.outputs if output.name == record["name"]]
    return any(
        [
            OutputRequest(PRIORITY_LATCHED, output.safe, 0, record["whose"], None)
            in output.requests
            for output in matches
        ]
    )


def _build_rule_records(engine: "Engine", counts: "dict[Rule, int]") -> "Iterator[Record]":
    for rule in engine.automations:
        if not rule.is_rule:
            yield from [r for r in rule.pending_restores if has_placeholder_request(engine, r)]
            continue
        record: Record = {"name": rule.name, "digest": rule.digest}
        if counts[rule] == SAVED_DELAY:
            record["delaying"] = True
        elif counts[rule] != SAVED_NOTHING:
            record["done"] = counts[rule] * ACTION_SIZE
        # `snapshot` stores a long cooldown's remaining time.
        is_short_cooldown = rule.timed_mask and rule.cooldown_ms < MIN_PERSISTED_MS
        if is_short_cooldown and not engine.check_deadline(rule.cooldown_ends_at):
            record["cooling"] = True
        if len(record) > 2:
            yield record


def _build_output_records(engine: "Engine") -> "Iterator[Record]":
    priorities = get_ranked_priorities()
    for output in engine.outputs:
        for request in output.requests:
            priority, value, expires_at, source, waveform = request
            if waveform and waveform.final_value == output.safe:
                continue
            if value == output.safe and not (expires_at or priority & COMMAND_PRIORITIES):
                continue
            record = {
                "name": output.name,
                "digest": output.digest,
                "rank": priorities.index(priority),
                "whose": source,
            }
            if value == output.safe:
                yield dict(record, left_ms=expires_at and max(expires_at - engine.now_ms, 1))
            elif request == max(output.requests) and _should_persist_request(
                engine, output, priority, expires_at
            ):
                final_value = waveform.final_value if waveform else value
                can_restore = priority == PRIORITY_LATCHED and final_value is not None
                until = can_restore and _get_next_job_time(engine, output)
                yield dict(record, value=final_value, until=until)


def _should_persist_request(
    engine: "Engine", output: "Output", priority: int, expires_at: int
) -> bool:
    """Return False if the request expires soon, or if a rule or a frequent job will renew it."""
    if expires_at:
        return expires_at - engine.now_ms > MIN_PERSISTED_MS
    is_frequent = [0 < job.every_ms < MIN_PERSISTED_MS for job in _find_output_jobs(engine, output)]
    return priority != PRIORITY_RULE and not any(is_frequent)


def _find_output_jobs(engine: "Engine", output: "Output") -> "list[Job]":
    return [job for job in engine.automations if output in job.outputs and not job.is_rule]


def _get_next_job_time(engine: "Engine", output: "Output") -> int:
    """Return the Unix time at which a job may next set `output`, or 0 if never or unknown."""
    unix_time = engine.clock and engine.clock.unix_time
    if not unix_time or any(
        [item.pending_mask for item in engine.automations if output in item.outputs]
    ):
        return 0
    return min(
        [
            _get_due_unix_time(engine, job, unix_time)
            for job in _find_output_jobs(engine, output)
            if not job.has_fired
        ]
        or [0]
    )


def _get_due_unix_time(engine: "Engine", job: "Job", unix_time: int) -> int:
    return unix_time + (job.due_at - engine.now_ms) // 1000 if job.every_ms else job.due_at


def restore_activity(engine: "Engine") -> None:
    """Restore the activity snapshot. A corrupt file is renamed with `.kept` and reported."""
    path = engine.state_directory + _FILE
    targets = {candidate.name: candidate for candidate in engine.outputs + engine.automations}
    try:
        for record in read_records(path):
            if target := targets.get(record["name"]):
                (_restore_request if "rank" in record else _restore_rule)(engine, target, record)
    except (Fault, LookupError, TypeError, AttributeError):
        kept_path = quarantine_file(path)
        engine.queue_notification(
            f"{path} was damaged and is kept as {kept_path}. No rule resumes its earlier state."
        )
    engine.activity_save_at = engine.now_ms + 1


def restore_job_outputs(engine: "Engine", job: "Job") -> None:
    """Restore latched values once the clock is set, unless a job for that output was missed."""
    for record in job.pending_restores:
        if has_placeholder_request(engine, record):
            output = engine.devices[record["name"]]
            assert output.is_output and engine.clock
            cancel_requests(output, PRIORITY_LATCHED, record["whose"])
            if engine.clock.unix_time < record["until"]:
                add_request(
                    output,
                    OutputRequest(PRIORITY_LATCHED, record["value"], 0, record["whose"], None),
                )
                continue
        _report_not_restored(engine, record)
    job.pending_restores = ()
    engine.request_step()


def _restore_rule(engine: "Engine", rule: "Any", record: "Record") -> None:
    if "cooling" in record:
        rule.cooldown_ends_at = engine.now_ms + rule.cooldown_ms
    if "delaying" in record:  # invariant 5: its elapsed part is unknown, so it counts as over
        rule.true_since, rule.false_since = engine.now_ms - rule.hold_ms, None
        rule.saved_count = SAVED_DELAY
    elif "done" in record:
        rule.done_count = rule.saved_count = record["done"] // ACTION_SIZE
        if rule.done_count and rule.digest != record["digest"]:  # the restart followed an edit
            rule.done_count = len(rule.then) // ACTION_SIZE
        rule.enter_standby()


def _restore_request(engine: "Engine", output: "Any", record: "Record") -> None:
    if "left_ms" in record:
        priority = get_ranked_priorities()[record["rank"]]
        expires_at = record["left_ms"] and engine.now_ms + record["left_ms"]  # 0 for never
        restore_request(
            output, OutputRequest(priority, output.safe, expires_at, record["whose"], None)
        )
        return
    jobs = [job for job in engine.automations if output in job.outputs and not job.is_rule]
    # Reactivating an output with a limit would grant a second maximum active period.
    is_limited = output.limits and output.limits.max_active_ms
    if jobs and record["until"] and output.digest == record["digest"] and not is_limited:
        jobs[0].pending_restores += (record,)  # type: ignore[union-attr]
        # Anything that would have cancelled the request cancels this placeholder.
        add_request(output, OutputRequest(PRIORITY_LATCHED, output.safe, 0, record["whose"], None))
    else:
        _report_not_restored(engine, record)


def _report_not_restored(engine: "Engine", record: "Record") -> None:
    name, source = record["name"], record["whose"]
    engine.queue_notification(
        f"The restart put {name} in its safe state. What {source} had set is not redone."
    )
