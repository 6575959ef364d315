"""An `interlock` group: at most one of its outputs is active, with a dead time between them."""

from moteclaw.reflex.arbitration import (
    COMMAND_PRIORITIES,
    MINIMUM_RUN,
    PRIORITY_LATCHED,
    end_activations,
    end_timed_runs,
    remove_expired_requests,
    select_request,
)
from moteclaw.reflex.events import report_expired_command
from moteclaw.reflex.timestamps import postpone_run
from moteclaw.runtime import MICROPYTHON, system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.reflex.engine import Engine
    from moteclaw.reflex.output import Output

_UNCONFIRMED_POLL_MS = 100


class InterlockGroup:
    """The member with the highest request may be active, and among equal ones the latest.

    It keeps that right while its own limit or inhibit stops it. Otherwise a door that has reached
    one end stop would at once be driven to the other.
    """

    dead_time_ms = 0
    has_lost_member = False  # which may just have been active, so even the last one to run waits
    _claim_count = _postponed_claim = 0

    def __init__(self, name: str) -> None:
        self.name = name  # such as "interlock door"
        # By member: when the dead time after its last run ends, or 0 while it may be active.
        self.dead_time_ends: dict[Output, int] = {}
        # By member that requests an activation: priority, serial number and source.
        self.member_claims: dict[Output, tuple[int, int, str]] = {}

    def get_winner(self) -> "Output | None":
        claims = self.member_claims
        return max(claims, key=claims.get) if claims else None  # type: ignore[arg-type]

    def check_activation(self, engine: "Engine", output: "Output") -> bool:
        """Stop the other members if one has won. Return False if `output` must be safe."""
        for member in self.dead_time_ends:
            if expired_command := remove_expired_requests(engine, member):
                engine.call_soon(report_expired_command, member, expired_command)
        for member in self.dead_time_ends:
            self._update_claim(engine, member)
        winner, ready_at, is_blocked = self.get_winner(), 0, False
        for member in self.dead_time_ends:
            if winner and member is not winner and member.value != member.safe:
                member.write_value(engine, member.safe, self.name)
            if _may_be_active(member):
                self.dead_time_ends[member] = 0
                is_blocked = is_blocked or member is not output
            elif not self.dead_time_ends[member]:  # the write may have been late in this step
                elapsed_ms = system.ticks_diff(system.ticks_ms(), engine.last_ticks)
                self.dead_time_ends[member] = engine.now_ms + elapsed_ms + self.dead_time_ms
            if member is not output or self.has_lost_member:
                ready_at = max(ready_at, self.dead_time_ends[member])
        if output.value != output.safe:
            return not is_blocked
        if output is not winner:
            return False
        if is_blocked:
            return engine.check_deadline(engine.now_ms + _UNCONFIRMED_POLL_MS)
        if engine.check_deadline(ready_at):
            self.dead_time_ends[output], self.has_lost_member = 0, False
            return True
        if self._postponed_claim != (claim := self.member_claims[output][1]):
            self._postponed_claim = claim
            engine.call_soon(postpone_run, output, ready_at - engine.now_ms)
        return False

    def _update_claim(self, engine: "Engine", member: "Output") -> None:
        request, claim = select_request(engine, member), self.member_claims.get(member)
        # A blink or ramp keeps its claim while it is at the safe value, and an expression does not.
        is_timed = request and request.waveform and not isinstance(request.waveform.value, str)
        is_activation = request and (is_timed or request.value != member.safe)
        if not (request and is_activation) or request.source == MINIMUM_RUN:
            self.member_claims.pop(member, None)
        elif not claim or claim[0] != request.priority or claim[2] != request.source:
            self._claim_count += 1
            self.member_claims[member] = request.priority, self._claim_count, request.source
            if self.get_winner() is member:
                for other in self.dead_time_ends:
                    if other is not member and other.requests:
                        self._end_runs(engine, other, request.source)

    def _end_runs(self, engine: "Engine", loser: "Output", source: str) -> None:
        """Only an active rule may start `loser` again when the winner has finished."""
        request = select_request(engine, loser)
        if request and request.expires_at and request.value != loser.safe:  # noqa: SIM102
            if request.source not in (source, MINIMUM_RUN):
                engine.call_soon(_report_takeover, loser.name, request.source, source)
        end_activations(engine, loser, PRIORITY_LATCHED | COMMAND_PRIORITIES)
        end_timed_runs(loser)


def _may_be_active(output: "Output") -> bool:
    """A write that has failed, or on a node has yet to finish, may have left the output active."""
    if not MICROPYTHON and hasattr(output.driver, "may_be_active"):
        return output.write_failed or output.driver.may_be_active()
    return output.value != output.safe or output.write_failed or bool(output.driver.problem)


def _report_takeover(engine: "Engine", name: str, source: str, new_source: str) -> None:
    engine.queue_notification(
        f"The run of {name} for {source} ended early: {new_source} started another output of its "
        "interlock."
    )
