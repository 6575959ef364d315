"""The engine's events. Each is a function that turns it into notifications and log entries.

The step loop emits one with `call_soon(event, ...)`, which mypy checks against its parameters.
"""

from moteclaw.errors import Fault
from moteclaw.reflex.arbitration import select_request
from moteclaw.reflex.descriptions import (
    format_device_status,
    get_code_problem,
    render_template,
)
from moteclaw.reflex.event_log import format_daily_summary
from moteclaw.reflex.lexer import split_action
from moteclaw.reflex.notification_queue import (
    LEVEL_CRITICAL,
    LEVEL_PERSISTENT,
    LEVEL_TRANSIENT,
    enqueue_notification,
)
from moteclaw.reflex.state import MAX_TRIPS, is_locked_out
from moteclaw.runtime import system
from moteclaw.runtime.tracebacks import describe_code_error, print_user_traceback
from moteclaw.storage import STORAGE_FULL_MESSAGE, find_record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.reflex.arbitration import OutputRequest
    from moteclaw.reflex.automation import Automation
    from moteclaw.reflex.engine import Engine
    from moteclaw.reflex.job import Job
    from moteclaw.reflex.output import Output
    from moteclaw.reflex.sensor import Sensor


def run_message_action(
    engine: "Engine", automation: "Automation", action_index: int, prefix: str = ""
) -> None:
    """Run the `notify`, `alert`, `ask` or `summary` action at `action_index` of `automation`."""
    engine.activity_save_at = engine.activity_save_at or engine.now_ms  # or a restart repeats it
    record = find_record(engine.path, automation.name)
    actions = record["then"] + record.get("after", [])
    verb, text = split_action(actions[action_index])
    text = format_daily_summary(engine) if verb == "summary" else render_template(engine, text)
    for output in automation.outputs if verb == "notify" and not prefix else ():
        if is_locked_out(output):
            text += f" ({output.name} is locked out.)"
    level = (
        LEVEL_CRITICAL
        if verb == "alert"
        else LEVEL_PERSISTENT
        if "at" in record
        else LEVEL_TRANSIENT
    )
    if verb != "ask":
        enqueue_notification(engine, prefix + text, level, record.get("to", ""))
    elif prefix:
        enqueue_notification(
            engine, f"{prefix}the model was not asked: {text}", level, record.get("to", "")
        )
    elif automation.name not in engine.active_prompts:
        engine.active_prompts.append(automation.name)
        system.spawn(
            engine.context.run_unattended_turn(
                engine, automation.name, text, level, record.get("to", "")
            )
        )


def report_skipped_actions(
    engine: "Engine", automation: "Automation", mask: int, cause: str
) -> None:
    """Report the actions in `mask`, which were skipped because they might have been a repeat."""
    record = find_record(engine.path, automation.name)
    actions = record["then"] + record.get("after", [])
    skipped_text = "; ".join([text for index, text in enumerate(actions) if mask >> index & 1])
    if cause == STORAGE_FULL_MESSAGE:
        text = f"{cause}, so {automation.name} skipped what a restart could repeat: {skipped_text}"
        enqueue_notification(engine, text + ". Delete some files.", LEVEL_CRITICAL)
    else:
        enqueue_notification(engine, f"{automation.name} skipped {skipped_text}, because {cause}.")


def report_expired_command(engine: "Engine", output: "Output", request: "OutputRequest") -> None:
    """Tell the owners if the end of a manual override has changed the value of `output`.

    A run that ends after the duration that it asked for needs no report.
    """
    next_request = select_request(engine, output)
    value = next_request.value if next_request else output.safe
    is_expected = value == output.safe and request.expires_at != output.override_ends_at
    if value != request.value and not is_expected:
        status = format_device_status(engine, output.name)
        enqueue_notification(engine, f"The override by {request.source} has expired. {status}.")


def report_sensor_status(engine: "Engine", device: "Sensor", problem: str) -> None:
    engine.log_event(device.name, problem or "works again")
    if not problem:
        enqueue_notification(engine, f"{device.name} works again.")
        return
    remedy = "" if hasattr(device, "inputs") else ". Check its wiring"  # a formula has none
    text = f"Sensor {device.name} {get_code_problem(device) or problem + remedy}."
    if problem == "is out of range" and not (device.scale or device.valid_range):
        text += (
            f" If it can read {device.raw_value} when working, give it a `valid` range with that."
        )
    automations = [r for r in engine.automations if device in r.inputs and device.read() is None]
    held_names = sorted(
        {o.name for automation in automations for o in automation.outputs if o.value == o.safe}
    )
    if automations:
        text += f" Stopped: {', '.join([automation.name for automation in automations])}."
        text += f" Held in the safe state: {', '.join(held_names)}." * bool(held_names)
    elif device.backup and device.backup.value is not None:
        text += f" Using {device.backup.name} instead."
    inhibited_names = [
        output.name
        for output in engine.outputs
        if output.inhibit_guard and device in output.inhibit_guard.inputs and device.read() is None
    ]
    text += f" Inhibited: {', '.join(inhibited_names)}." * bool(inhibited_names)
    backed_up_names = [s.name for s in engine.sensors if s.backup is device and s.value is None]
    if backed_up_names:
        text += (
            f" It was the backup for {', '.join(backed_up_names)}, whose outputs are now held safe."
        )
    is_critical = automations or inhibited_names or backed_up_names
    enqueue_notification(engine, text, LEVEL_CRITICAL if is_critical else LEVEL_TRANSIENT)


def report_reservation_failure(engine: "Engine", output: "Output") -> None:
    text = f"{STORAGE_FULL_MESSAGE}, so {output.name} cannot keep to its limits, and stays safe."
    enqueue_notification(engine, text + " Delete some files.", LEVEL_CRITICAL)


def report_read_error(engine: "Engine", sensor: "Sensor", error: object) -> None:
    """Record whether the driver's code caused a failure. `error` is what `read` gave or raised."""
    problem = describe_code_error(error)
    if not (error is None or isinstance(error, (Exception, int, float))):
        problem = f"read returned {type(error).__name__}, not a number"
    if problem and not isinstance(error, Fault):
        problem = "has an error in its driver: " + problem
    if problem != sensor.code_problem:  # each instance attribute uses memory
        sensor.code_problem = problem
    print_user_traceback(sensor.name, error)


def report_write_failure(engine: "Engine", output: "Output", error: Exception) -> None:
    engine.log_event(output.name, "could not be set")
    cause = f"{error!r}. Check its wiring"
    if problem := describe_code_error(error):
        cause = f"it {problem}" if isinstance(error, Fault) else f"its driver raised {problem}"
    text = f"{output.name} could not be set, and may not be safe: {cause}."
    enqueue_notification(engine, text, LEVEL_CRITICAL)
    print_user_traceback(output.name, error)


def report_engine_error(engine: "Engine", error_name: str) -> None:
    engine.log_event("rules", "failed", error_name)
    enqueue_notification(
        engine, f"A {error_name} in the rule engine briefly made all outputs safe.", LEVEL_CRITICAL
    )


def report_lockout_by_restart(engine: "Engine", output: "Output") -> None:
    text = (
        f"{output.name} is locked out: {MAX_TRIPS} runs in a row ended in a restart or at its "
        f"limit. Check the power supply, then /reset {output.name}."
    )
    enqueue_notification(engine, text, LEVEL_CRITICAL)


def report_interrupted_job(engine: "Engine", job: "Job") -> None:
    actions = "; ".join(find_record(engine.path, job.name)["then"])
    engine.queue_notification(
        f"I restarted during {job.name}, and will not repeat it: {actions}", LEVEL_PERSISTENT
    )


def report_undefined_expression(engine: "Engine", text: str) -> None:
    enqueue_notification(
        engine, f"{text} is undefined, as after a division by zero. What uses it stops meanwhile."
    )
