"""The kinds that have no wiring, as hardware.json declares them."""

from moteclaw.reflex.formula import Formula
from moteclaw.reflex.setpoint import Setpoint


class SetpointDriver(Setpoint):
    required_fields = optional_fields = ()


class FormulaDriver(Formula):
    required_fields = optional_fields = ()
