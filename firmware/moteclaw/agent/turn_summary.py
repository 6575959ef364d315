"""Summarizes the tool calls of a turn that ends without an answer."""

from moteclaw.codec.text import escape_json
from moteclaw.errors import Fault
from moteclaw.llm.truncation import MAX_LISTED_CALLS, NOTE_BYTES, summarize_calls
from moteclaw.llm.turn import TEXT, Block, Turn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.agent.turn_runner import TurnRunner


def record_failure(runner: "TurnRunner", error: BaseException, release_note: str) -> BaseException:
    """Return the error to raise. If tools ran, list them in the error and save the turn.

    `release_note` names the raw pins that were released, and may be empty.
    """
    if isinstance(error, MemoryError):
        error = Fault("The reply needed more memory than there is. Ask for less at once.")
    elif release_note and isinstance(error, Exception) and not isinstance(error, Fault):
        error = Fault(f"Failed: {error!r}.")  # only a Fault's message can carry the note
    if not (call_summary := summarize_calls(runner.turn)):
        return error
    cause = f"{error} {release_note}".strip()
    _append_text_step(runner.turn, f"[This turn did not finish. {cause}]", NOTE_BYTES)
    runner.save_to_history()
    return (
        Fault(f"{cause} Before that, this ran: {call_summary}")
        if isinstance(error, Fault)
        else error
    )


def build_fallback_answer(runner: "TurnRunner") -> str:
    """Return an answer for a turn that ended without one. Raise Fault if no tool ran."""
    turn = runner.turn
    if not (call_summary := summarize_calls(turn)):
        raise Fault("The model gave an empty answer. Try again, or try another model.")
    answer = "The model said nothing. This ran: " + call_summary
    if runner.repeat_count > 1:
        answer = "Done. " + " ".join(runner.request["changes"][-MAX_LISTED_CALLS:])
    _append_text_step(turn, answer, NOTE_BYTES)
    return answer


def _append_text_step(turn: Turn, message: str, max_bytes: int) -> None:
    text = Block(TEXT)
    text.body = escape_json(message, max_bytes)
    turn.steps.append([text])
