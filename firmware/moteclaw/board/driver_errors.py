"""Contains an exception in a driver's `validate_spec` or `close`, so that other devices run."""

from moteclaw.errors import Fault
from moteclaw.reflex.lexer import get_short_name
from moteclaw.runtime.tracebacks import describe_code_error, format_error, print_user_traceback
from moteclaw.storage import find_record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.reflex.engine import Engine
    from moteclaw.storage import Record


def handle_validation_error(engine: "Engine | None", record: "Record", error: Exception) -> None:
    """Raise Fault for a new or changed `record`. A stored one passed before, so it still loads."""
    assert engine
    if isinstance(error, (Fault, MemoryError)):
        raise error
    name, description = get_short_name(record), describe_code_error(error)
    if not description and not isinstance(error, OSError):  # a damaged record, in a built-in kind
        raise error
    text = f"The driver of {name} failed in validate_spec: {description or format_error(error)}."
    is_stored = find_record(engine.path, record["name"]) == record
    if is_stored and name in engine.devices:  # it was reported when the device was loaded
        return
    print_user_traceback(name, error)
    if not is_stored:
        raise Fault(text)
    engine.queue_notification(text)


def handle_close_error(engine: "Engine | None", name: str, error: Exception) -> None:
    """Notify the owners. The device is removed or replaced all the same."""
    assert engine
    if isinstance(error, MemoryError):
        raise error
    print_user_traceback(name, error)
    description = describe_code_error(error) or format_error(error) + ". Check its wiring"
    engine.queue_notification(f"The driver of {name} failed to close: {description}.")
