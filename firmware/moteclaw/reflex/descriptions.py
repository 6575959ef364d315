"""Text for users and models: device status, values and message templates."""

from moteclaw import timezone
from moteclaw.reflex.arbitration import PRIORITY_OWNER, get_hold_sources, select_request
from moteclaw.reflex.kind import MAX_COLOR
from moteclaw.reflex.lexer import get_device
from moteclaw.reflex.state import MAX_TRIPS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.reflex.engine import Engine
    from moteclaw.reflex.output import Output
    from moteclaw.reflex.sensor import Sensor


def format_device_status(engine: "Engine", name: str = "") -> str:
    """Return the status line of device `name`, or of every device if `name` is empty."""
    name = name.strip().lower()
    if name and name not in engine.devices:
        get_device(name, engine.devices)  # raises Fault
    engine.run_step()
    engine.update_time()  # the step may have written to flash
    engine.request_step()
    lines = [
        format_status_line(engine, engine.devices[key])
        for key in ([name] if name else sorted(engine.devices))
    ]
    return "\n".join(lines) or "There are no devices yet. Say what is wired to which pin."


def get_block_reason(engine: "Engine", output: "Output") -> str:
    """Return what keeps `output` in its safe state regardless of requests, or ""."""
    if engine.is_safe_held:
        return "held safe until the owner sends /resume"
    if output.inhibit_guard and output.inhibit_guard.is_blocking:
        return f"inhibited by `{output.guard_fields['inhibit']}`"
    if limits := output.limits:
        if limits.trip_count >= MAX_TRIPS:
            return f"locked out until its condition clears or the owner sends /reset {output.name}"
        if limits.get_daily_remaining_ms(output) <= 0:
            return f"at its daily total of {format_duration(limits.max_daily_ms)}"
        if output.value == output.safe and limits.rest_ends_at > engine.now_ms:
            return f"resting for another {_format_time_until(engine, limits.rest_ends_at)}"
    return ""


def _format_time_until(engine: "Engine", timestamp: int) -> str:
    return format_duration((timestamp - engine.now_ms + 999) // 1000 * 1000)


def get_code_problem(sensor: "Sensor") -> str:
    """Return the error in the driver's code that has made `sensor` fail, or ""."""
    return sensor.code_problem if sensor.raw_value is None else ""


def format_status_line(engine: "Engine", device: "Sensor | Output") -> str:
    details = []
    if not device.is_output:
        if device.problem:
            raw = "" if device.raw_value is None else f" at a raw {format_number(device.raw_value)}"
            details.append(f"it {get_code_problem(device) or device.problem}{raw}")
        if device.value is None and device.backup and device.read() is not None:
            details.append("this is from " + device.backup.name)
    else:
        if request := select_request(engine, device):
            priority, value, expires_at, source, waveform = request
            if waveform and waveform.final_value is not None:
                details.append("fading to " + format_value(device, waveform.final_value))
            elif waveform and not isinstance(waveform.value, str):
                details.append("blinking")
            details.append(("set by " if value == device.value else "requested by ") + source)
            for rule in engine.automations:
                if rule.name == source and rule.is_rule and rule.fault:
                    missing_names = [
                        operand.name for operand in rule.inputs if operand.read() is None
                    ]
                    details[-1] = (
                        f"held by {source}, which has no value for {', '.join(missing_names)}"
                    )
            expires_at = device.ends_at or expires_at
            if expires_at > engine.now_ms and value == device.value:
                details[-1] += f", for at most {_format_time_until(engine, expires_at)}"
            # Invariant 3. A hold is another request.
            if priority == PRIORITY_OWNER and value != device.safe and len(device.requests) > 1:
                details += ["this overrides " + name for name in get_hold_sources(device)]
        details += [get_block_reason(engine, device), device.driver.problem]
        if device.interlock_group and device.interlock_group.get_winner() is device:
            is_waiting = (
                device.value == device.safe and device.interlock_group.dead_time_ends[device]
            )
            details += ["it starts after the dead time"] * bool(is_waiting)
        elif device.interlock_group and device in device.interlock_group.member_claims:
            details.append(f"another output has {device.interlock_group.name}")
    detail_text = "; ".join([detail for detail in details if detail])
    return f"{device.name}: {format_value(device)}" + (detail_text and f" ({detail_text})")


def format_readings(engine: "Engine", operands: "Any") -> str:
    """Return the name and value of each device among `operands`."""
    return ", ".join(
        [f"{it.name} {format_value(it)}" for it in operands if it.name in engine.devices]
    )


def format_number(number: float) -> str:
    decimal_count = 0 if abs(number) >= 1000 else 1 if abs(number) >= 10 else 2
    decimal_count += abs(number) < 0.1  # milliamperes
    text = "%.*f" % (decimal_count, number)
    return text.rstrip("0").rstrip(".") if decimal_count else text


def format_duration(duration_ms: float) -> str:
    seconds = duration_ms / 1000
    for unit, unit_s in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= unit_s and (seconds % unit_s == 0 or seconds >= 10 * unit_s):
            return f"{format_number(seconds / unit_s)} {unit}"
    return format_number(seconds) + " s"


def format_value(device: "Any", value: "Any" = None) -> str:
    """Format `value` in the unit of `device`. `value` defaults to the device's current value."""
    value = device.read() if value is None else value
    if value is None:
        return "failed" if device.problem else "not read yet"
    if not device:
        return format_number(value)
    if device.highest == MAX_COLOR:
        return "#%06x" % value if value else "off"
    if device.highest == 1:
        return "on" if value else "off"
    return (format_number(value) + " " + device.unit).strip()


def render_template(engine: "Engine", text: str) -> str:
    """Replace placeholders such as `{soil}` with values, omitting a unit that `text` supplies."""
    if "{{" in text:  # the escape for a literal {
        return "{".join([render_template(engine, segment) for segment in text.split("{{")])
    parts = text.split("{")
    for index, part in enumerate(parts):
        name, closing_brace, rest = part.partition("}")
        if index and closing_brace and (device := engine.devices.get(name.lower())):
            value = device.read()
            has_own_unit = (
                value is not None and device.unit and rest.lstrip().startswith(device.unit[:1])
            )
            parts[index] = (format_number(value) if has_own_unit else format_value(device)) + rest
        elif index and closing_brace and name == "time":
            parts[index] = timezone.format_current_time(engine.context.settings) + rest
        elif index:
            parts[index] = "{" + part
    return "".join(parts)
