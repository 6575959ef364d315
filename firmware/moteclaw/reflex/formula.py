"""The kind `formula`: a sensor whose value is computed from other devices."""

from moteclaw.errors import Fault
from moteclaw.reflex.kind import Kind
from moteclaw.runtime import system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from moteclaw.reflex.expression import Expression

_POLL_MS = 100


class Formula(Kind):
    options = ("expression",)
    bound_expression: "Expression | None" = None  # set once the other devices are loaded

    def read(self) -> "Any":
        """Return the value, or a coroutine for it if an input has yet to be read."""
        expression = self.bound_expression
        if not expression:
            return self._wait_for_inputs()
        if (value := expression.read()) is not None:
            return value
        missing_sensors = [sensor for sensor in expression.inputs if sensor.read() is None]
        for sensor in missing_sensors:
            if sensor.problem:
                raise Fault(f"depends on {sensor.name}, which has failed")
        if missing_sensors:
            return self._wait_for_inputs()
        raise Fault("is undefined")

    async def _wait_for_inputs(self) -> "Any":
        while True:
            await system.sleep_ms(_POLL_MS)
            if not hasattr(value := self.read(), "send"):
                return value
            value.close()
