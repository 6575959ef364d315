"""Moves the state of an edited rule or job to its replacement.

Invariant 4: an edit releases no interlock and repeats no action.
"""

from moteclaw.reflex.actions import ACTION_SIZE, unpack_actions
from moteclaw.reflex.arbitration import (
    ALL_PRIORITIES,
    FAULT_PRIORITIES,
    PRIORITY_INTERLOCK,
    PRIORITY_LATCHED,
    cancel_requests,
)
from moteclaw.reflex.attributes import skip_unchanged
from moteclaw.reflex.conditions import evaluate_condition
from moteclaw.reflex.rule import apply_fault
from moteclaw.reflex.state import STATE_ACTIVE, STATE_STANDBY

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.reflex.automation import Automation, Code
    from moteclaw.reflex.engine import Engine
    from moteclaw.reflex.job import Job
    from moteclaw.reflex.rule import Rule


def transfer_state(
    engine: "Engine", previous: "dict[str, Rule | Job]", automations: "list[Rule | Job]"
) -> None:
    """Apply the differences from `previous`, by name, to `automations`. It may be repeated."""
    replacements: dict[str, Any] = {automation.name: automation for automation in automations}
    for name, old in previous.items():
        new = replacements.get(name)
        if new is old or (
            not old.is_rule and old.has_fired and not (new and new.digest == old.digest)
        ):
            continue  # a one-shot job's effect persists
        if not new:
            _release_outputs(old)
        elif old.is_rule:
            _transfer_rule_state(engine, old, new)
        else:
            _transfer_job_state(old, new)


def _release_outputs(automation: "Automation") -> None:
    for output in automation.outputs:
        cancel_requests(output, ALL_PRIORITIES, automation.name)
        if output.minimum_run and output.cause == automation.name:  # it never delays the owner
            output.minimum_run.ends_at = 0


def _transfer_job_state(old: "Job", new: "Job") -> None:
    writer = skip_unchanged(new)
    is_same_schedule = (old.every_ms, old.cron) == (new.every_ms, new.cron)
    if old.has_fired or (is_same_schedule and not new.is_one_shot):
        writer.due_at, writer.last_run_at = old.due_at, old.last_run_at
        writer.has_fired = old.has_fired
    writer.pending_restores = tuple(
        [
            record
            for record in old.pending_restores
            if any([output.name == record["name"] for output in new.outputs])
        ]
    )
    if old.pending_mask:
        new.pending_mask, new.resume_at = _map_pending_mask(old, new, 0, 0), old.resume_at
    _cancel_removed_requests(old, new)


def _transfer_rule_state(engine: "Engine", old: "Rule", new: "Rule") -> None:
    writer = skip_unchanged(new)
    writer.saved_count = old.saved_count
    writer.cooldown_ends_at = new.cooldown_ms and min(
        old.cooldown_ends_at, engine.now_ms + new.cooldown_ms
    )
    old_names = [operand.name for operand in old.inputs]
    if old_names and not any([operand.name in old_names for operand in new.inputs]):
        _release_outputs(old)  # it tests something else, so it is a new rule
        return
    # Without a delay, nothing would update or rebase `true_since`.
    writer.state, writer.true_since = old.state, old.true_since if new.hold_ms else 0
    writer.false_since = old.false_since
    if new.hold_ms and not old.hold_ms:
        new.true_since = engine.now_ms
    writer.repeat_at = new.repeat_ms and min(
        old.repeat_at or engine.now_ms + new.repeat_ms, engine.now_ms + new.repeat_ms
    )
    if _get_names(old.when + (old.hold_ms,) + old.until) == _get_names(
        new.when + (new.hold_ms,) + new.until
    ):
        writer.settle_ms, writer.settles_at = old.settle_ms, old.settles_at
    then_count, done_count = len(new.then) // ACTION_SIZE, old.get_done_count()
    is_same_sequence = _remove_messages(old.then) == _remove_messages(new.then)
    if old.done_count:
        new.done_count = then_count
        if is_same_sequence and old.done_count * ACTION_SIZE < len(old.then):
            new.done_count = _map_index(old.then, new.then, old.done_count)
    _cancel_removed_requests(old, new)
    if old.state == STATE_STANDBY:
        new.enter_standby()
    elif old.state == STATE_ACTIVE:
        if is_same_sequence:
            writer.pending_mask = _map_pending_mask(old, new, 0, 0)
            writer.resume_at = old.resume_at
        else:
            _restart_sequence(old, new, done_count)
        # With `until`, its outputs would otherwise stay on for a condition that has never held.
        if (
            new.until
            and _get_names(old.when) != _get_names(new.when)
            and not evaluate_condition(new.when)
        ):
            new.enter_standby()
    elif old.pending_mask and _remove_messages(old.after) == _remove_messages(new.after):
        new.pending_mask = _map_pending_mask(old, new, len(old.then), len(new.then))
        new.resume_at = old.resume_at
    else:  # nothing will end a request that was waiting for `after`
        for output in old.outputs:
            cancel_requests(output, ALL_PRIORITIES ^ PRIORITY_LATCHED, old.name, keep_timed=True)
    if old.fault:
        apply_fault(engine, new, old.fault, is_new=False)


def _restart_sequence(old: "Rule", new: "Rule", done_count: int) -> None:
    """Run the new `then`, except the messages and timed runs that have had their turn."""
    done_actions = unpack_actions(old.then)[:done_count]
    timed_names = [
        action[0].name for index, action in enumerate(done_actions) if old.timed_mask >> index & 1
    ]
    unsent_index = _map_index(old.then, new.then, done_count)
    mask = 0
    for index, (output, value, duration_ms) in enumerate(unpack_actions(new.then)):
        if value == "toggle":
            is_included = index >= unsent_index
        elif output:
            is_run = new.timed_mask >> index & 1 or new.release_mask >> index & 1
            is_included = not (is_run and output.name in timed_names)
            if not is_included:  # `on`, `wait`, `off` would never end
                cancel_requests(output, ALL_PRIORITIES, new.name, keep_timed=True)
        else:
            is_included = bool(duration_ms) or index >= unsent_index
        mask |= is_included << index
    new.start_actions(mask)
    if timed_names:  # so that a restart repeats none of them
        new.done_count = len(new.then) // ACTION_SIZE


def _cancel_removed_requests(old: "Automation", new: "Automation") -> None:
    """Cancel each request that no action of `new` could have made."""
    actions = unpack_actions(new.then + new.after)
    for output in old.outputs:
        cancel_requests(output, FAULT_PRIORITIES, old.name)
        old_actions = [a for a in unpack_actions(old.then + old.after) if a[0] is output]
        for priority, value, expires_at, source, _ in output.requests:
            candidates = [
                action
                for action in actions
                if action[0] is output
                and (action[1] == value or (isinstance(action[1], str) and action in old_actions))
                and bool(action[2]) == bool(expires_at)
                and (action in old_actions or priority == PRIORITY_INTERLOCK)
            ]
            if source == old.name and not candidates:
                cancel_requests(output, priority, source)


def _get_names(code: "Code") -> "list[Any]":
    """Return `code` with each device replaced by its name."""
    return [getattr(item, "name", item) for item in code]


def _remove_messages(code: "Code") -> "list[Any]":
    return [action for action in unpack_actions(code) if action[0] or action[2]]


def _map_pending_mask(old: "Automation", new: "Automation", old_start: int, new_start: int) -> int:
    """Return the actions of `new` that are pending, in the sequence that begins at `new_start`.

    Actions are paired by their position among the messages, or among the others, between waits.
    """
    old_keys = _get_action_keys(old.after if old_start else old.then)
    pending_keys = [
        key
        for index, key in enumerate(old_keys, old_start // ACTION_SIZE)
        if old.pending_mask >> index & 1
    ]
    mask = 0
    new_keys = _get_action_keys(new.after if new_start else new.then)
    for index, key in enumerate(new_keys, new_start // ACTION_SIZE):
        is_added_later = pending_keys and key not in old_keys and key[0] >= pending_keys[0][0]
        mask |= bool(key in pending_keys or is_added_later) << index
    return mask


def _map_index(old_code: "Code", new_code: "Code", index: int) -> int:
    """Return the index in `new_code` that follows as many waits as `index` in `old_code` does."""
    old_keys, new_keys = _get_action_keys(old_code), _get_action_keys(new_code)
    wait_count = old_keys[index][0] if index < len(old_keys) else len(new_keys)
    return len([key for key in new_keys if key[0] < wait_count])


def _get_action_keys(code: "Code") -> "list[tuple[int, object, int]]":
    """Return `(waits before it, its output or type, occurrence)` for each action."""
    keys: list[tuple[int, object, int]] = []
    wait_count = 0
    for output, _, duration_ms in unpack_actions(code):
        target = output.name if output else bool(duration_ms)
        keys.append((wait_count, target, len([k for k in keys if k[:2] == (wait_count, target)])))
        wait_count += target is True
    return keys
