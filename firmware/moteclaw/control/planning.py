"""Turns the parsed parts of a call into edits and commands, and changes nothing."""

from collections import namedtuple

from moteclaw.control.actions import is_wait
from moteclaw.control.stated_wiring import count_pixels
from moteclaw.control.tokens import format_duration, get_pin_number, is_in
from moteclaw.errors import Fault, create_retry_fault
from moteclaw.reflex.editor import Edit
from moteclaw.reflex.lexer import parse_output_value, tokenize_expression

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NamedTuple

    from moteclaw.control.actions import Action
    from moteclaw.control.devices import Inventory
    from moteclaw.reflex.context import CallContext
    from moteclaw.storage import Record

    Command = tuple[str, Record]  # a built-in tool's name, and its arguments

    class Plan(NamedTuple):
        """The effects of a call, in the order in which they are applied."""

        edits: list[Edit]
        commands: list[Command]
        sensors: list[str]  # the names of the sensors to read

else:
    Plan = namedtuple("Plan", "edits commands sensors")

_PWM_HZ = 1000
_DEFAULT_PIXEL_COUNT = 60


def create_plan(
    context: "CallContext", inventory: "Inventory", fields: "Record", actions: "list[Action]"
) -> Plan:
    """For a rule or job, add `then` to `fields`, and plan only the devices that it needs."""
    devices, added_names = inventory.devices, inventory.added
    if fields.get("when") and fields["when"] == fields.get("until"):
        raise create_retry_fault("until is the same as when. Leave until out.")
    if not fields and any([is_wait(action) for action in actions]):
        fields["in_s"] = 0.01  # a sequence runs as a one-off job
    followed = [action.value for action in actions if action.value.startswith("=")]
    if followed and not fields:  # it follows for good, as far as its sensor works
        words = [word for word in tokenize_expression(followed[0]) if word in devices]
        fields["when"] = f"not {words[0]} failed"
    tested_names = fields.get("when", "").split()
    is_rule = "when" in fields and "cron" not in fields
    if (
        is_rule
        and not fields.get("for_s")
        and any([action.output in tested_names for action in actions])
    ):
        raise create_retry_fault(
            "Call set_limit instead: rest for a break after each run, or max_run for its length."
        )
    if fields and not actions:
        raise create_retry_fault("do needs an action, such as NAME on or notify TEXT.")
    for action in actions:  # a bare pin needs a device for a timer or a driver
        name, duration_s = action.output, action.duration_s
        device = devices.get(name, {})
        is_plain = device.get("kind") in ("switch", "pwm") and not device.get("active_low")
        is_dynamic = " " in action.value or is_in(action.value, "toggle blink")
        is_bare = is_plain and (name == "led" or get_pin_number(name) is not None)
        is_bare = is_bare and not is_dynamic
        if device.get("new") and name not in added_names and (fields or duration_s or not is_bare):
            added_names.append(name)
    if fields:
        fields["then"] = [_format_action(action) for action in actions]
        return Plan(plan_devices(inventory), [], [])
    commands = [_plan_command(context, action, inventory) for action in actions if action.output]
    texts = " ".join([action.value for action in actions if not action.output])
    sensor_names = [
        name
        for name, device in devices.items()
        if not device["highest"] and (name in added_names or "{" + name + "}" in texts)
    ]
    if not ((edits := plan_devices(inventory)) or commands or sensor_names):
        raise create_retry_fault("There is nothing to do now. Put the condition or time in when.")
    return Plan(edits, commands, sensor_names)


def build_run_on_actions(actions: "list[Action]", duration_s: float) -> "list[str]":
    """Return the `after` that keeps the outputs of `actions` on for `duration_s` after the end."""
    names = [it.output for it in actions if it.output and it.value != "off" and not it.duration_s]
    return ["wait " + format_duration(duration_s)] * bool(names) + [name + " off" for name in names]


def plan_devices(inventory: "Inventory") -> "list[Edit]":
    keys = ("kind", "pin", "active_low", "measure")
    edits: list[Edit] = []
    for name in inventory.added:
        fields = {key: value for key, value in inventory.devices[name].items() if key in keys}
        if not is_in(fields["kind"], "switch pwm button"):
            fields.pop("active_low", None)
        if fields["kind"] == "neopixel":  # a strip ignores the data for surplus pixels
            count = count_pixels(inventory.user_text or "")
            fields["count"] = 1 if fields["pin"] == "LED" else count or _DEFAULT_PIXEL_COUNT
        fields.update(inventory.devices[name].get("fields", {}))
        edits.append(Edit("device", "add", name, fields))
    for name, device in inventory.devices.items():
        if "fields" in device and name not in inventory.added:
            edits.append(Edit("device", "add", name, device["fields"]))
    return edits


def _format_action(action: "Action") -> str:
    name, value, duration_s = action
    suffix = " for " + format_duration(duration_s) if duration_s else ""
    return f"{name} {value}{suffix}" if name else value


def _plan_command(context: "CallContext", action: "Action", inventory: "Inventory") -> "Command":
    name, value, duration_s = action
    if name in inventory.added or not (device := inventory.devices[name]).get("new"):
        return "set_device", {"name": name, "value": value, "for_s": duration_s}
    tool_name = "gpio_digital_write" if value in ("on", "off") else "gpio_pwm_write"
    if tool_name not in [tool.name for tool in context.agent.find_tools(tool_name)]:
        raise Fault("Pins cannot be set directly here. Use a device's name.")
    if value in ("on", "off"):
        return tool_name, {"pin": device["pin"], "level": int(value == "on")}
    percent = parse_output_value(name, value, 100, "%")
    duty = round(percent * 255 / 100)
    return tool_name, {"pin": device["pin"], "duty": duty, "frequency": _PWM_HZ}
