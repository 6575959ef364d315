"""Persists active time, rest periods, lockouts, cooldowns and job run times across restarts."""

from moteclaw.errors import Fault
from moteclaw.reflex.activity import save_activity
from moteclaw.reflex.event_log import flush_events, log_hourly_statistics
from moteclaw.reflex.events import report_interrupted_job, report_lockout_by_restart
from moteclaw.reflex.notification_queue import restore_notifications
from moteclaw.reflex.state import MAX_TRIPS, MIN_PERSISTED_MS
from moteclaw.reflex.timestamps import rebase_time
from moteclaw.runtime import system
from moteclaw.storage import quarantine_file, read_records, write_records

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from moteclaw.reflex.engine import Engine
    from moteclaw.reflex.job import Job
    from moteclaw.reflex.rule import Rule
    from moteclaw.storage import Record

_FILE = "state.jsonl"
_HOUR_MS = 3_600_000
_DAY_MS = 86_340_000  # one minute short, so tick drift cannot shorten a daily job's run


def save_snapshot(engine: "Engine") -> None:
    """Write the snapshot if it has changed."""
    if engine.is_stopped:
        return
    path = engine.state_directory + _FILE
    records = list(_build_records(engine))
    try:
        if records == list(read_records(path)):
            return
    except Fault:
        pass
    write_records(path, records, engine.context.commit_file)


def restore_snapshot(engine: "Engine") -> None:
    """Load the snapshot. If it is corrupt, every limited output starts with a rest period."""
    path = engine.state_directory + _FILE
    automations = {automation.name: automation for automation in engine.automations}
    try:
        for record in read_records(path):
            device = engine.devices.get(record["name"])
            if device and device.is_output and (limits := device.limits):
                limits.rest_ends_at, limits.trip_count = (
                    engine.now_ms + record["rest_ms"],
                    record["trips"] + record.get("running", 0),
                )
                if record["trips"] < MAX_TRIPS <= limits.trip_count:
                    engine.call_soon(report_lockout_by_restart, device)
                    engine.call_soon(save_snapshot)
                limits.hourly_active_ms, device.active_ms = record["hours"], record["away_ms"]
                limits.hourly_expiries, limits.reserved_until = (
                    [engine.now_ms + ms for ms in record["lapses"]],
                    0,
                )
            elif (automation := automations.get(record["name"])) and (
                automation.is_rule or automation.digest == record["digest"]
            ):
                _restore_automation(engine, automation, record)
    except (Fault, KeyError, TypeError):
        kept_path = quarantine_file(path)
        engine.queue_notification(
            f"{path} was damaged and is kept as {kept_path}. Daily totals start again."
        )
        for output in engine.outputs:
            if output.limits:
                output.limits.rest_ends_at = engine.now_ms + output.limits.rest_ms
    restore_notifications(engine)


def shut_down_engine(engine: "Engine") -> None:
    """Put the outputs in their safe state, persist their exact usage, and stop the engine."""
    engine.update_time()
    for output in engine.outputs:
        if limits := output.limits:
            limits.reserved_until = 0
            # The last trip is left to the limit, so that a planned restart locks nothing out.
            if output.value != output.safe and limits.max_active_ms and limits.rules:
                limits.trip_count = min(limits.trip_count + 1, MAX_TRIPS - 1)
        output.write_value(engine, output.safe, "a restart")
    try:
        if engine.outputs or engine.automations:
            save_snapshot(engine)
            save_activity(engine)
        if engine.events:
            flush_events(engine)
        for sensor in engine.sensors:
            if sensor.driver.save_state:
                sensor.driver.save_state()
    except (OSError, MemoryError):  # the existing snapshot is conservative
        pass
    engine.stop()


def roll_over_hour(engine: "Engine") -> None:
    """Log the past hour's statistics, and move its active time into the 24-hour window."""
    engine.update_time()
    statistics: Record = {
        sensor.name: [sensor.hour_minimum, sensor.hour_maximum] for sensor in engine.sensors
    }
    for sensor in engine.sensors:
        sensor.hour_minimum = sensor.hour_maximum = sensor.value
    for output in engine.outputs:
        if (limits := output.limits) and limits.max_daily_ms and output.active_ms:
            # Treat the hour's activity as one period, which expires a day after its start.
            ended_at = (
                engine.now_ms
                if output.value != output.safe
                else limits.rest_ends_at - limits.rest_ms
            )
            started_at = max(ended_at - output.active_ms, engine.now_ms - _HOUR_MS)
            limits.hourly_active_ms = limits.hourly_active_ms + [output.active_ms]
            limits.hourly_expiries = limits.hourly_expiries + [started_at + _DAY_MS]
        statistics[output.name], output.active_ms = output.active_ms // 1000, 0
    engine.call_soon(log_hourly_statistics, statistics)
    engine.call_soon(save_snapshot)
    engine.call_soon(save_activity)
    engine.call_soon(rebase_time)
    engine.request_step()


def _build_records(engine: "Engine") -> "Iterator[Record]":
    now = engine.now_ms
    for output in engine.outputs:
        if limits := output.limits:
            reserved_ms = max(limits.reserved_until - now, 0)
            is_active = reserved_ms or output.value != output.safe
            record = {
                "rest_ms": limits.rest_ms if is_active else max(limits.rest_ends_at - now, 0),
                "trips": limits.trip_count,
                "hours": limits.hourly_active_ms,
                "lapses": [timestamp - now for timestamp in limits.hourly_expiries],
                "away_ms": output.active_ms + reserved_ms if limits.max_daily_ms else 0,
            }
            # Invariant 5: a run that a restart cuts short counts as one that reached its limit.
            if is_active and limits.max_active_ms and limits.rules:
                record["running"] = int(limits.trip_count < MAX_TRIPS)
            if any(record.values()):
                yield dict(record, name=output.name)
    for automation in engine.automations:
        record = {"name": automation.name, "digest": automation.digest}
        if automation.is_rule:
            if automation.cooldown_ms >= MIN_PERSISTED_MS and automation.cooldown_ends_at > now:
                yield dict(record, left_ms=automation.cooldown_ends_at - now)
        elif automation.every_ms >= MIN_PERSISTED_MS:
            remaining_ms, unix_time = (
                automation.due_at - now,
                system.is_clock_set() and system.get_unix_time(),
            )
            last_run_at = automation.last_run_at or (
                unix_time and unix_time - (automation.every_ms - remaining_ms) // 1000
            )
            yield dict(record, left_ms=remaining_ms, ran=last_run_at or 0)
        elif automation.last_run_at and not automation.every_ms:
            yield dict(record, ran=automation.last_run_at)


def _restore_automation(engine: "Engine", automation: "Rule | Job", record: "Record") -> None:
    if automation.is_rule:
        automation.cooldown_ends_at = engine.now_ms + min(record["left_ms"], automation.cooldown_ms)
        return
    automation.last_run_at = record["ran"]
    if automation.every_ms:
        automation.due_at = engine.now_ms + record["left_ms"]
    elif not automation.cron:
        automation.has_fired = True
        engine.call_soon(report_interrupted_job, automation)
