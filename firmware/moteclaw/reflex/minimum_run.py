"""An output's `min_on_s`."""

from moteclaw.reflex.arbitration import (
    MINIMUM_RUN,
    PRIORITY_LATCHED,
    PRIORITY_OWNER,
    PRIORITY_RULE,
    OutputRequest,
    add_request,
    cancel_requests,
    select_request,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from moteclaw.reflex.engine import Engine
    from moteclaw.reflex.output import Output


class MinimumRun:
    """Extends a short run with a request of its own, which anything that stops a run outranks."""

    min_run_ms = 0
    ends_at = 0  # of the minimum, for the run that is in progress or may start in this step

    def update_requests(self, engine: "Engine", output: "Output") -> None:
        for request in output.requests:
            if request.source == MINIMUM_RUN:
                cancel_requests(output, PRIORITY_RULE, MINIMUM_RUN)
        if output.value == output.safe:
            self.ends_at = engine.now_ms + self.min_run_ms
        selected = select_request(engine, output)
        is_released = not selected or (
            selected.value == output.safe and selected.priority & (PRIORITY_LATCHED | PRIORITY_RULE)
        )
        if selected and selected.priority == PRIORITY_OWNER:  # the owner decides when it ends
            self.ends_at = 0
        elif is_released and output.value != output.safe:  # noqa: SIM102
            if not engine.check_deadline(self.ends_at):
                request = OutputRequest(
                    PRIORITY_RULE, output.value, self.ends_at, MINIMUM_RUN, None
                )
                add_request(output, request)
