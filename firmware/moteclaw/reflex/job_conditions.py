"""Reports a run of a job whose `when` is false or cannot be tested."""

from moteclaw.reflex.descriptions import format_readings
from moteclaw.reflex.notification_queue import LEVEL_PERSISTENT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.reflex.engine import Engine
    from moteclaw.reflex.job import Job


def has_unread_sensor(job: "Job") -> bool:
    """Return whether `job` must wait for a first reading, which comes or fails within seconds."""
    return any([it.read() is None and getattr(it, "problem", None) == "" for it in job.inputs])


def report_skipped_run(engine: "Engine", job: "Job", is_infrequent: bool) -> None:
    """Log the run, and tell the owners if its condition was unknown or it has no next run."""
    missing_names = [operand.name for operand in job.inputs if operand.read() is None]
    readings = format_readings(engine, job.inputs)
    if is_infrequent:  # any other job would fill the log
        engine.log_event(job.name, "was skipped", readings)
        if missing_names:
            outcome = "only made outputs safe" if job.interlock_mask else "was skipped"
            text = f"{job.name} {outcome}, because {', '.join(missing_names)} has no value."
            engine.queue_notification(text, LEVEL_PERSISTENT)
        elif job.is_one_shot:
            text = f"{job.name} was skipped, because its condition was false: {readings}."
            engine.queue_notification(text, LEVEL_PERSISTENT)
