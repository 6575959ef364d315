"""The kind `number`: a stored value that rules read as they read a sensor."""

from moteclaw.reflex.kind import Kind


class Setpoint(Kind):
    is_setpoint, every_s = True, 3600
    value: float = 0  # the loader sets it, so that a change restarts no rule

    def read(self) -> float:
        return self.value
