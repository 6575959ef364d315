"""Describes the optional parts of a record: guards, filters, derived sensors and dynamic values."""

from moteclaw.reflex.condition_descriptions import describe_condition
from moteclaw.reflex.descriptions import format_duration, format_value
from moteclaw.reflex.dynamic_values import BLINK, RAMP, TOGGLE, parse_dynamic_value
from moteclaw.reflex.state import DEFAULT_DEAD_TIME_S

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.reflex.device_info import DeviceTable
    from moteclaw.storage import Record


def describe_device_features(record: "Record") -> "list[str]":
    """Return a sentence for each guard, filter, expression or stored value of a device."""
    sentences = []
    if record["kind"] == "number":
        value_text = f"{record['value']} {record.get('unit', '')}".strip()
        low, high = record.get("valid", [record["value"]] * 2)
        sentences.append(f"It is a setpoint, now {value_text}")
        sentences[-1] += ", which is outside that range" * (not low <= record["value"] <= high)
    if "expression" in record:
        sentences.append("It is computed as " + record["expression"])
    filters = [f"add {record.get('offset')}"] * ("offset" in record)
    filters += [f"take the median of {record.get('median')}"] * ("median" in record)
    if "average_s" in record:
        filters.append("average over " + format_duration(record["average_s"] * 1000))
    if filters:
        sentences.append("For each reading, " + ", then ".join(filters))
    if "interlock" in record:
        dead_time = format_duration(record.get("dead_time_s", DEFAULT_DEAD_TIME_S) * 1000)
        sentences.append(
            f"It is never active together with another output of interlock {record['interlock']}, "
            f"nor within {dead_time} of one"
        )
    if "inhibit" in record:
        sentences.append(f"It stays safe while `{record['inhibit']}` is true or cannot be tested")
    if "min_on_s" in record:
        sentences.append(
            f"A rule or job cannot end a run before {format_duration(record['min_on_s'] * 1000)}, "
            "except by holding it safe"
        )
    return sentences


def describe_guards(name: str, devices: "DeviceTable") -> "list[str]":
    """Return how the guards of the output `name` affect a rule or job that activates it."""
    device, sentences = devices[name], []
    fields, safe_text = device.guard_fields, format_value(device, device.safe)
    if "interlock" in fields:
        sentences.append(f"Starting {name} stops the rest of interlock {fields['interlock']}")
    if "inhibit" in fields:
        condition = describe_condition(fields["inhibit"], devices)
        sentences.append(f"While {condition}, {name} stays {safe_text}")
    if "min_on_s" in fields:
        duration = format_duration(fields["min_on_s"] * 1000)
        sentences.append(f"Once started, {name} runs for at least {duration}")
    return sentences


def describe_dynamic_value(name: str, text: str, devices: "DeviceTable") -> str:
    device, (kind, value, duration_ms) = devices[name], parse_dynamic_value(name, text, devices)
    if kind == TOGGLE:
        return f"toggle {name} and leave it so"
    if kind == RAMP:
        return f"fade {name} to {format_value(device, value)} over {format_duration(duration_ms)}"
    if kind == BLINK:
        value_text = "" if value is None else " at " + format_value(device, value)
        return f"blink {name}{value_text} once every {format_duration(duration_ms)}"
    return f"keep {name} at {value}, within 0 to {format_value(device, device.highest)}"
