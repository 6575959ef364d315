"""The engine's time, the deadline of its next step, and its queue of deferred calls."""

from moteclaw.runtime import maybe_await, system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Self, TypeVarTuple, Unpack

    from moteclaw.reflex.context import EngineContext

    Arguments = TypeVarTuple("Arguments")


class Scheduler:
    """The base class of `Engine`, which initializes the attributes that have no default."""

    now_ms = 0  # engine time at the current step; see `timestamps.rebase_time`
    time_origin_ms = 0  # the uptime at engine time 0. Events have an uptime, which is never rebased
    next_step_at = 0  # engine time in milliseconds, like the other `_at` attributes
    context: "EngineContext"
    _deferred_calls: "list[tuple[Any, ...]]"  # each is a function and its arguments

    def check_deadline(self, timestamp: int) -> bool:
        """Return whether engine time `timestamp` has passed. If not, schedule a step for it."""
        if self.now_ms < timestamp < self.next_step_at:
            self.next_step_at = timestamp
        return timestamp <= self.now_ms

    def call_soon(
        self, callback: "Callable[[Self, *Arguments], object]", *arguments: "Unpack[Arguments]"
    ) -> None:
        """Queue `callback(engine, *arguments)`, an event or a write, for after the current step.

        It is retried on MemoryError. An equal call that is still waiting is not queued twice.
        """
        call = (callback,) + arguments
        if not self._deferred_calls:
            system.spawn(self._run_deferred_calls())
        if call not in self._deferred_calls[1:]:
            self._deferred_calls.append(call)

    async def _run_deferred_calls(self) -> None:
        while self._deferred_calls:
            try:
                await maybe_await(self._deferred_calls[0][0](self, *self._deferred_calls[0][1:]))
            except MemoryError:
                await system.sleep_ms(1000)
                continue
            except Exception as error:
                self.context.log_engine_error(f"A deferred call failed: {error!r}")
            await system.sleep_ms(0)
            self._deferred_calls.pop(0)
