"""PicoClaw's six server racks in one room. With cooling on, they stay near its base values."""

from dataclasses import dataclass
from typing import ClassVar

from moteclaw_host.sim.plants.plant import Plant, SensorSpec, apply_first_order_lag

RACKS = {  # base °C and humidity
    "a1": (23.5, 44),
    "a2": (24.0, 45),
    "a3": (24.5, 43),
    "b1": (22.0, 46),
    "b2": (23.0, 47),
    "b3": (25.0, 42),
}
WARNING_C, HUMIDITY_LIMIT = 35.0, 70.0


@dataclass(kw_only=True)
class Datacenter(Plant):
    name = "datacenter"
    sensors: ClassVar = {
        rack: SensorSpec(f"Rack {rack.upper()}", "°C", 0.5, 14) for rack in RACKS
    } | {
        f"{rack}_humidity": SensorSpec(f"Rack {rack.upper()} humidity", "%", 1, 10)
        for rack in RACKS
    }
    target_ranges: ClassVar = dict.fromkeys(RACKS, (18, WARNING_C)) | {
        f"{rack}_humidity": (20, HUMIDITY_LIMIT) for rack in RACKS
    }
    actuators = ("cooling",)
    process_faults = ("surge", "cooling-failure")  # a surge is in the load of one rack

    load_rise_c: float = 20  # of the room, at full load with no cooling
    mean_load: float = 0.65
    cooling_c: float = 26  # the reduction from cooling
    surge_rise_c: float = 18  # of the affected rack; cooling removes half
    room_lag_h: float = 0.7
    rack_lag_h: float = 0.08

    def _create_initial_state(self) -> dict[str, float]:
        self._room_c = 0.0  # above the base
        temperatures = {rack: celsius for rack, (celsius, _) in RACKS.items()}
        return temperatures | {f"{rack}_humidity": base[1] for rack, base in RACKS.items()}

    def _integrate_state(self, hours: float) -> None:
        load = (
            self.mean_load + 0.15 * self._get_daily_cycle(14) + 0.08 * self._sample_noise("load", 2)
        )
        cooling = 0 if self.get_active_faults("cooling-failure") else self.outputs["cooling"]
        effort = min(max(self._room_c / 4 + 0.5, 0), 1)  # decreases near the set point
        target_c = self.load_rise_c * load - self.cooling_c * cooling * effort
        self._room_c = apply_first_order_lag(self._room_c, target_c, hours / self.room_lag_h)
        surges = {fault.sensor[:2]: fault.size for fault in self.get_active_faults("surge")}
        for rack, (base_c, humidity) in RACKS.items():
            surge_c = self.surge_rise_c * surges.get(rack, 0) * (1 - cooling / 2)
            target_c = base_c + self._room_c + surge_c
            self.state[rack] = apply_first_order_lag(
                self.state[rack], target_c, hours / self.rack_lag_h
            )
            self.state[f"{rack}_humidity"] = humidity * 0.945 ** (self.state[rack] - base_c)
