"""Connects a plant to a virtual board, following the devices in the plant's rules file."""

import json
from pathlib import Path
from typing import Any

from moteclaw_host.common.boards import BoardProfile
from moteclaw_host.sim import parts
from moteclaw_host.sim.clock import Clock
from moteclaw_host.sim.hardware.board import VirtualBoard
from moteclaw_host.sim.plants import Plant
from moteclaw_host.sim.recording import Recording

Device = dict[str, Any]

_STEP_MS = 10_000
_PART_TYPES = {"ds18b20": parts.DS18B20, "dht22": parts.DHT22, "sht3x": parts.SHT3x}


def load_default_rules(plant: str, profile: BoardProfile) -> dict[str, Any]:
    """Return the plant's rules. Pins are the ESP32's; other boards use their first free pins."""
    path = Path(__file__).parent / "plants" / f"{plant}.json"
    document: dict[str, Any] = json.loads(path.read_bytes())
    if profile["chip"] == "ESP32":
        return document
    pins = profile["pins"]
    reserved = [*pins["never"].values(), *pins["opt_in"].values(), [pins["led"]]]
    free_pins = [pin for pin in pins["all"] if not any(pin in members for members in reserved)]
    pin_map: dict[int, int] = {}
    for device in sorted(document["devices"], key=lambda device: device["kind"] != "analog"):
        eligible_pins = pins["analog"] if device["kind"] == "analog" else free_pins
        for role in ("pin", "scl"):
            if role in device:
                if device[role] not in pin_map:
                    pin_map[device[role]] = next(pin for pin in free_pins if pin in eligible_pins)
                    free_pins.remove(pin_map[device[role]])
                device[role] = pin_map[device[role]]
    return document


class PlantWiring:
    """Steps a plant on the board's virtual clock, including during power cuts."""

    def __init__(self, plant: Plant, board: VirtualBoard, clock: Clock | None = None) -> None:
        self.plant, self._board, self._clock = plant, board, clock or board.clock
        self.rules = load_default_rules(plant.name, board.profile)
        self.recording = Recording(plant)
        self.readings: dict[str, float | None] = {}  # of the connected sensors
        self._last_step_ms = self._clock.elapsed_ms
        self._sensors: list[tuple[Device, parts.Part | None]] = []
        self._relays: list[Device] = []
        self._parts: dict[tuple[str, int], parts.Part] = {}
        for device in self.rules["devices"]:
            self._connect_device(device)
        self._update_outputs()
        self._update_sensors()

    def describe_devices(self) -> str:
        """Return a description of the wiring for use in a prompt."""
        return "\n".join(self._describe_device(device) for device in self.rules["devices"])

    def _connect_device(self, device: Device) -> None:
        kind, pin, board = device["kind"], device["pin"], self._board
        if kind == "switch":
            self._relays.append(device)
            board.gpio.probes[pin].listeners.append(self._update_outputs)
        elif kind == "ds3231":
            board.buses.attach(parts.DS3231(), pin, device["scl"])
        else:
            if kind in _PART_TYPES and (kind, pin) not in self._parts:
                self._parts[kind, pin] = board.buses.attach(
                    _PART_TYPES[kind](), pin, device.get("scl")
                )
            self._sensors.append((device, self._parts.get((kind, pin))))

    def _advance_plant(self) -> None:
        now_ms = self._clock.elapsed_ms
        self.plant.step((now_ms - self._last_step_ms) / 1000)
        self._last_step_ms = now_ms

    def _update_outputs(self) -> None:
        """Copy pin levels to the plant. A `safe: on` relay is normally closed: on if unpowered."""
        self._advance_plant()
        for device in self._relays:
            level = self._board.gpio.probes[device["pin"]].level
            if level is None:
                level = device.get("safe") == "on"
            elif device.get("active_low"):
                level = 1 - level
            self.plant.outputs[device["name"]] = float(level)
        self.recording.record_outputs()

    def _update_sensors(self) -> None:
        self._advance_plant()
        self.recording.record_state()
        readings = self.plant.readings()
        self.readings = {device["name"]: readings[device["name"]] for device, _ in self._sensors}
        failed_parts = [part for device, part in self._sensors if readings[device["name"]] is None]
        for device, part in self._sensors:
            value = readings[device["name"]]
            if not part:  # a broken wire is pulled down
                self._board.gpio.inputs[device["pin"]] = (
                    0 if value is None else _convert_to_adc_value(device, value)
                )
            elif part in failed_parts:
                part.unplug()
            else:
                setattr(part, device.get("measure", "temperature"), value)
                if not part.is_connected:
                    part.plug_in()
        self._clock.schedule_event(self._last_step_ms + _STEP_MS, self._update_sensors)

    def _describe_device(self, device: Device) -> str:
        name, kind, pin = device["name"], device["kind"], device["pin"]
        if kind == "switch":
            polarity = "active low" if device.get("active_low") else "active high"
            if device.get("safe") == "on":
                polarity += ", through a normally closed contact, so it is safe when on"
            return f"{name}: a relay on pin {pin}, {polarity}"
        if kind == "analog":
            points = [f"{raw} at {value} {device['unit']}" for raw, value in device["scale"]]
            return f"{name}: an analog probe on pin {pin}, which reads {' and '.join(points)}"
        pin_text = f"SDA {pin} and SCL {device['scl']}" if "scl" in device else f"pin {pin}"
        quantity = "time" if kind == "ds3231" else device.get("measure", "temperature")
        return f"{name}: the {quantity} from the {kind.upper()} on {pin_text}"


def _convert_to_adc_value(device: Device, value: float) -> int:
    (raw_0, value_0), (raw_1, value_1) = device["scale"]
    raw = raw_0 + (value - value_0) * (raw_1 - raw_0) / (value_1 - value_0)
    return min(max(round(raw), 0), 4095)
