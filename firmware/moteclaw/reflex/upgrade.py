"""Tells the owners, once, which records from an earlier release now behave differently."""

from moteclaw.reflex.actions import find_activations, unpack_actions
from moteclaw.reflex.device_info import read_device_infos
from moteclaw.reflex.lexer import get_short_name
from moteclaw.reflex.notification_queue import LEVEL_PERSISTENT, enqueue_notification
from moteclaw.reflex.satisfiability import find_contradiction
from moteclaw.reflex.state import SEMANTICS_VERSION, read_semantics_version
from moteclaw.reflex.unit_checks import is_uncalibrated
from moteclaw.reflex.units import converts_unit
from moteclaw.storage import load_document, read_records, save_document

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.reflex.engine import Engine
    from moteclaw.reflex.rule import Rule

_FILE = "reported.json"  # the semantics up to which changes have been reported


def report_upgrade(engine: "Engine") -> None:
    """Queue the reports, unless this release created the rules file or has reported on it."""
    version = read_semantics_version(engine.path)
    path = engine.state_directory + _FILE
    if version < SEMANTICS_VERSION and load_document(path).get("semantics", 1) < SEMANTICS_VERSION:
        for text in list_changes(engine):
            enqueue_notification(engine, "Since the upgrade, " + text, LEVEL_PERSISTENT)
        save_document(path, {"semantics": SEMANTICS_VERSION})


def list_changes(engine: "Engine") -> "list[str]":
    """Return one text for each type of change, so that all fit in the notification queue."""
    converted, releasing, lingering, sharing, impossible = [], [], [], [], []
    unscaled, devices = [], read_device_infos(engine)
    rules = {rule.name: rule for rule in engine.automations if rule.is_rule}
    for record in read_records(engine.path):
        name = record["name"]
        if "kind" in record:
            device = engine.devices[get_short_name(record)]
            converted += [device.name] * converts_unit(record, device.driver)
            unscaled += [device.name] * is_uncalibrated(record)
        elif rule := rules.get(name):
            releasing += [name] * _releases_shared_output(engine, rule)
            lingering += [name] * _waits_in_after(rule)
            sharing += [name] * _shares_output(rule, list(rules.values()))
            impossible += [name] * bool(find_contradiction(record, devices))
    changes = (
        (converted, "these are converted to their unit. Check their rules' numbers and `valid`"),
        (unscaled, "these read raw counts, and not their unit, until /calibrate"),
        (releasing, "`on`, `wait`, `off` no longer holds the output off afterwards in"),
        (lingering, "an output keeps its value during the wait in `after` in"),
        (sharing, "a failed sensor or unset clock no longer stops other rules for the outputs of"),
        (impossible, "a condition that can never hold is refused. Correct"),
    )
    return [f"{text}: {', '.join(names)}." for names, text in changes if names]


def _releases_shared_output(engine: "Engine", rule: "Rule") -> bool:
    return any(
        [
            other is not rule and action[0] in other.outputs
            for index, action in enumerate(unpack_actions(rule.then))
            if rule.release_mask >> index & 1
            for other in engine.automations
        ]
    )


def _waits_in_after(rule: "Rule") -> bool:
    has_waited = False
    for output, _, duration_ms in unpack_actions(rule.after):
        if has_waited and output and output in rule.then:
            return True
        has_waited = has_waited or bool(duration_ms and not output)
    return False


def _shares_output(rule: "Rule", rules: "list[Rule]") -> bool:
    """Return whether another rule activates an output of `rule` without one of its inputs."""
    return any(
        [
            any([item not in other.inputs + rule.outputs for item in rule.inputs])
            and find_activations(rule.then, output, output.safe)
            and find_activations(other.then, output, output.safe)
            for output in rule.outputs
            for other in rules
            if output in other.outputs
        ]
    )
