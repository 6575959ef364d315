"""The `/calibrate` command: two-point sensor calibration and relay polarity checks."""

from moteclaw.errors import Fault
from moteclaw.reflex import editor
from moteclaw.reflex import lexer as words_module
from moteclaw.reflex.kind import ADC_NOISE
from moteclaw.reflex.lexer import get_short_name
from moteclaw.reflex.units import convert_temperature
from moteclaw.runtime import partial
from moteclaw.storage import find_record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.reflex.engine import Engine

_SAMPLE_COUNT = 16


def run_calibration(engine: "Engine", arguments: "list[str]") -> "Any":
    """Return the reply to `/calibrate`, or a function that produces it."""
    if not arguments:
        raise Fault("Write /calibrate NAME, for a sensor or a switch.")
    device = words_module.get_device(arguments[0], engine.devices)
    record = find_record(engine.path, "device " + device.name)
    if device.highest > 1 or device.driver.is_setpoint or not (device.is_output or device.every_ms):
        raise Fault(f"A {record['kind']} has nothing to calibrate.")
    return (_calibrate_polarity if device.highest else _record_calibration_point)(
        engine, device, record, " ".join(arguments[1:])
    )


def _calibrate_polarity(
    engine: "Engine", switch: "Any", record: "Any", observed_state: str
) -> "Any":
    name, expected_state = switch.name, "on" if switch.value else "off"
    if observed_state not in ("on", "off"):
        return (
            f"{name} should be {expected_state} now. Look at what it switches, and tell me what "
            f"you see: /calibrate {name} on, or /calibrate {name} off."
        )
    test_hint = f"To see it move: /set {name} {'off' if switch.safe else 'on'} for 2s"
    if observed_state == expected_state:
        return f"The polarity is correct. {test_hint}"
    reply_suffix = " The polarity was inverted, and is now corrected. " + test_hint
    return _update_device(engine, record, reply_suffix, active_low=not record.get("active_low"))


def _record_calibration_point(engine: "Engine", sensor: "Any", record: "Any", text: str) -> "Any":
    name = sensor.name
    if not text:
        engine.calibration_point = None
        return (
            f"Put {name} where you know the true value, let it settle, and send /calibrate {name} "
            f"VALUE. For a soil probe, hold it in dry air and send /calibrate {name} 0%."
        )
    unit = text.lstrip("-0123456789. ")
    if (value := words_module.parse_number(text, unit)) is None:
        raise Fault(f"Write the true value as a number, as in /calibrate {name} 0%.")
    raw = _read_raw_value(sensor, record)
    point, typed_unit = engine.calibration_point, unit
    unit = record.get("unit") or (point[3] if point and point[0] == name else "") or unit
    value = convert_temperature(value, typed_unit, unit)
    if (
        not engine.calibration_point
        or engine.calibration_point[0] != name
        or engine.calibration_point[2] == value
    ):
        engine.calibration_point = name, raw, value, unit
        return (
            f"{name} reads a raw {raw} at {value}. Now move it to a very different value, and "
            f"send that. For a soil probe, stand it in water up to its line: "
            f"/calibrate {name} 100%."
        )
    _, first_raw, first_value, first_unit = engine.calibration_point
    if abs(raw - first_raw) <= ADC_NOISE * (record["kind"] == "analog"):
        raise Fault(
            f"{name} reads {raw}, too close to the first point's {first_raw}. "
            "Check its wiring, and send the value again."
        )
    engine.calibration_point = None
    scale = [[first_raw, first_value], [raw, value]]
    dependent_names = [
        automation.name for automation in engine.automations if sensor in automation.inputs
    ]
    reply_suffix = (
        f" Its values are no longer raw, so check the numbers in {', '.join(dependent_names)}."
    )
    reply_suffix *= bool(dependent_names) and "scale" not in record
    return _update_device(
        engine, record, reply_suffix, scale=scale, unit=unit or first_unit, offset=0
    )


def _read_raw_value(sensor: "Any", record: "Any") -> float:
    if record["kind"] == "analog":
        return sorted([sensor.driver.read() for _ in range(_SAMPLE_COUNT)])[_SAMPLE_COUNT // 2]
    if sensor.raw_value is None:
        problem = sensor.code_problem or "gives no reading. Check its wiring"
        raise Fault(f"{sensor.name} {problem}.")
    return sensor.raw_value


def _update_device(engine: "Engine", record: "Any", reply_suffix: str, **fields: object) -> "Any":
    name = get_short_name(record)
    return partial(editor.edit_as_owner, engine, "device", "add", name, fields, reply_suffix)
