"""Logs the start of a rule, and damps a rule that starts too often."""

from moteclaw.reflex.descriptions import format_duration, format_readings
from moteclaw.reflex.event_log import RULE_STARTED

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.reflex.engine import Engine
    from moteclaw.reflex.rule import Rule


def record_rule_start(engine: "Engine", rule: "Rule", was_idle: bool) -> None:
    """Log the start and its readings. If `was_idle`, it counts toward damping."""
    engine.log_event(rule.name, RULE_STARTED, format_readings(engine, rule.inputs))
    if was_idle:
        _detect_chatter(engine, rule)


def _detect_chatter(engine: "Engine", rule: "Rule") -> None:
    """Damp `rule` at `burst_count` starts in a leaky bucket that drains one per `period_ms`."""
    if not rule.noise_ms:  # it reads a contact or an output, which a person may switch often
        period_ms, burst_count, settle_ms = 2000, 20, 3000
    else:  # with `until` or `for_s`, a short cycle may be intended
        period_ms = 10_000 if rule.until or rule.hold_ms else 60_000
        burst_count, settle_ms = 3, max(30_000, 2 * rule.noise_ms)
    if not rule.noise_ms and rule.hold_ms >= 1000:  # such as a rule that blinks a light
        return
    now = engine.now_ms
    rule.chatter_until = min(max(rule.chatter_until, now), now + burst_count * period_ms)
    rule.chatter_until += period_ms
    if rule.chatter_until - now <= (burst_count - 1) * period_ms:
        return
    if not rule.settle_ms:
        engine.queue_notification(
            f"{rule.name} keeps starting and ending, so it now waits until its condition is "
            f"steady for {format_duration(settle_ms)}. Give it an `until` or a `for_s`."
        )
    rule.settle_ms, rule.settles_at = settle_ms, now
