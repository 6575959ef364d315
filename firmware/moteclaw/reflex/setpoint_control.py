"""Changes a setpoint, which is an edit of its record."""

from moteclaw.codec.text import truncate_text
from moteclaw.errors import Fault
from moteclaw.reflex import editor
from moteclaw.reflex.lexer import parse_number
from moteclaw.reflex.units import convert_temperature, is_same_unit, parse_temperature_unit
from moteclaw.runtime import partial, system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.reflex.context import CallContext
    from moteclaw.reflex.engine import Engine
    from moteclaw.storage import Record


def set_setpoint_as_owner(engine: "Engine", name: str, text: str) -> "Any":
    """Implement `/set`. Return a function that the caller must call to get the reply."""
    edit = _create_edit(engine, name, text)
    return partial(editor.free_heap, engine, partial(editor.edit_as_owner, engine, *edit))


def set_setpoint(context: "CallContext", request: "Record", name: str, text: str) -> "Any":
    """Implement `set_device`. Return a task, because an edit needs all of a Pico's stack."""
    edit = _create_edit(context.get_engine(), name, text)
    return system.spawn(editor.apply_edits(context, request, [edit]))


def _create_edit(engine: "Engine", name: str, text: str) -> "editor.Edit":
    text, unit = text.strip().lstrip("= "), engine.devices[name].unit
    given_unit = text.lstrip("-0123456789. ")
    value = parse_number(text, given_unit)
    is_convertible = parse_temperature_unit(given_unit) and parse_temperature_unit(unit)
    if value is None or (given_unit and not (is_convertible or is_same_unit(given_unit, unit))):
        raise Fault(
            f"{name} is a setpoint, which takes a number{unit and ' in ' + unit} and keeps it; "
            f"got {truncate_text(text, 30) or 'nothing'}."
        )
    fields = {"value": convert_temperature(value, given_unit, unit)}
    return editor.Edit("device", "add", name, fields)
