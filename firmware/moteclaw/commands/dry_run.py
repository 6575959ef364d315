"""The `/test` command, which tests a rule, job or alert without changing any output."""

from moteclaw.errors import Fault
from moteclaw.reflex import confirmation
from moteclaw.reflex.actions import get_message_indexes
from moteclaw.reflex.conditions import evaluate_condition
from moteclaw.reflex.descriptions import format_value, get_block_reason
from moteclaw.reflex.events import run_message_action
from moteclaw.reflex.notification_queue import LEVEL_CRITICAL
from moteclaw.storage import find_record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.reflex.engine import Engine


def run_dry_run(engine: "Engine", name: str) -> str:
    """Describe the current state of automation `name`, and send its messages marked as a test."""
    if name == "alert":
        engine.queue_notification("This is a test.", LEVEL_CRITICAL)
        return "A test alert is on its way to the owners."
    matches = [
        candidate
        for candidate in engine.automations
        if name in (candidate.name, candidate.name.split()[1])
    ]
    if not matches:
        names = ", ".join([automation.name for automation in engine.automations]) or "none"
        raise Fault(f"Write /test alert, or /test NAME for one of these: {names}.")
    automation = matches[0]
    engine.run_step()
    engine.request_step()
    record = find_record(engine.path, automation.name)
    lines = [confirmation.describe_record(engine, record)]
    if "when" in record:
        missing_names = [operand.name for operand in automation.inputs if operand.read() is None]
        values = [
            f"{s.name} is {format_value(s)}" for s in automation.inputs if s.name in engine.devices
        ]
        if missing_names:
            values.append(f"{', '.join(missing_names)} has no value, so its outputs stay safe")
        else:
            condition_text = "true" if evaluate_condition(automation.when) else "false"
            values.append("its condition is " + condition_text)
            if automation.is_rule:
                values[-1] += f", and the rule is {'active' if automation.state else 'inactive'}"
        lines.append(f"Now {'; '.join(values)}.")
    for output in automation.outputs:
        if block_reason := get_block_reason(engine, output):
            lines.append(f"{output.name} is {block_reason}.")
    for action_index in get_message_indexes(automation):
        engine.call_soon(run_message_action, automation, action_index, "Test: ")
    return "\n".join(lines + ["No output was changed. Its messages are sent, marked as a test."])
