"""Decides which actions a rule runs when it resumes after a restart, a sensor failure or noise."""

from moteclaw.reflex.actions import ACTION_SIZE, unpack_actions
from moteclaw.reflex.events import report_skipped_actions

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.reflex.engine import Engine
    from moteclaw.reflex.rule import Rule


def get_resume_mask(engine: "Engine", rule: "Rule") -> int:
    """Return the actions that have yet to run, and the completed ones whose effect must return.

    Invariant 5: no timed run is repeated. Once one has started, later ones are skipped too,
    because they may depend on it, as a pump depends on its valve.
    """
    actions = unpack_actions(rule.then)
    done_count = min(rule.done_count, len(rule.then) // ACTION_SIZE)
    done_mask = (1 << done_count) - 1
    skipped_mask = rule.timed_mask if rule.timed_mask & done_mask else 0
    mask = 0
    is_replaying = False  # whether a completed activation runs again, so that waits matter
    for index, (output, value, duration_ms) in enumerate(actions):
        if index >= done_count:
            is_included = True
        elif output:
            is_superseded = output in [action[0] for action in actions[index + 1 : done_count]]
            is_included = (is_replaying or not is_superseded) and value != "toggle"
            is_replaying = is_replaying or (
                is_included and value != output.safe and not skipped_mask >> index & 1
            )
        elif duration_ms:  # the last completed wait was interrupted
            is_included = is_replaying or index == done_count - 1
        else:  # a message, which must follow one that `after` has just sent
            is_included = not rule.state and any(
                [not (action[0] or action[2]) for action in unpack_actions(rule.after)]
            )
        mask |= is_included << index
    if unrun_mask := skipped_mask & mask & ~done_mask:
        engine.call_soon(report_skipped_actions, rule, unrun_mask, "it was interrupted")
    rule.done_count = done_count
    return mask & ~skipped_mask
