"""Attaches a case's sensors to the virtual board and sets their values."""

from itertools import pairwise

from moteclaw import Fault
from moteclaw_host.evaluation.case import Case, Component
from moteclaw_host.sim import parts
from moteclaw_host.sim.mote import Mote

_PART_TYPES: dict[str, type[parts.Part]] = {
    "ds18b20": parts.DS18B20,
    "dht11": parts.DHT11,
    "dht22": parts.DHT22,
    "sht3x": parts.SHT3x,
    "bme280": parts.BME280,
    "scd4x": parts.SCD4x,
    "hcsr04": parts.HCSR04,
    "pulse_counter": parts.PulseTrain,
}


class InputDriver:
    def __init__(self, mote: Mote, case: Case) -> None:
        self._mote, self._components = mote, case.components
        self._parts: dict[int, parts.Part] = {}
        for component in case.components.values():
            if component.kind in _PART_TYPES and component.pin not in self._parts:
                part = _PART_TYPES[component.kind]()
                self._parts[component.pin] = mote.attach(
                    part, component.pin, component.scl, echo=component.echo
                )
            elif component.kind == "button":
                self.set_value(component.name, 0)
        for name, value in case.inputs.items():
            self.set_value(name, value)

    def set_value(self, name: str, value: float) -> None:
        """`value` is in the sensor's unit. For a button, 1 is pressed."""
        sensor = self._components[name]
        if sensor.kind in _PART_TYPES:
            setattr(self._parts[sensor.pin], sensor.measure, value)
        elif sensor.kind == "analog":
            self._mote.set_input(sensor.pin, round(_convert_to_raw(sensor, value)))
        elif sensor.active_low and not value:  # an open contact reads whatever the pull gives
            self._mote.board.gpio.inputs.pop(sensor.pin, None)
        else:
            self._mote.set_input(sensor.pin, int(bool(value) != sensor.active_low))


def _convert_to_raw(sensor: Component, value: float) -> float:
    if not sensor.scale:
        return value
    for (raw_a, value_a), (raw_b, value_b) in pairwise(sensor.scale):
        if value_a != value_b and min(value_a, value_b) <= value <= max(value_a, value_b):
            return raw_a + (value - value_a) * (raw_b - raw_a) / (value_b - value_a)
    raise Fault(f"{value:g} is outside the scale of {sensor.name}.")
