"""A small greenhouse in spring. Uncontrolled, it overheats, gets cold at night and dries out."""

import math
from dataclasses import dataclass
from typing import ClassVar

from moteclaw_host.sim.plants.plant import Plant, SensorSpec, apply_first_order_lag


@dataclass(kw_only=True)
class Greenhouse(Plant):
    name = "greenhouse"
    sensors: ClassVar = {
        "soil": SensorSpec("Soil moisture", "%", 0.3, 25),
        "temp": SensorSpec("Air temperature", "°C", 0.05, 14),
        "humidity": SensorSpec("Humidity", "%", 0.3, 15),
        "tank": SensorSpec("Water tank", "%", 0.2, 25),
    }
    target_ranges: ClassVar = {"soil": (30, 70), "temp": (12, 32), "humidity": (30, 90)}
    actuators = ("pump", "fan", "heater")
    process_faults = ("empty-tank",)  # when it ends, the tank is refilled

    outside_c: float = 14  # the mean
    outside_swing_c: float = 6
    sun_rise_c: float = 26  # above the outside, in full sun with the fan off
    heater_rise_c: float = 18
    lag_h: float = 1.5
    fan_gain: float = 4  # the air that it exchanges, as a multiple of the leaks
    drying_per_h: float = 3.2  # of soil moisture, in full sun
    wetting_per_s: float = 0.3
    tank_l: float = 100
    pump_l_per_min: float = 6

    def _create_initial_state(self) -> dict[str, float]:
        self._pending_moisture = 0.0  # moisture that has yet to reach the probe
        self._vapour_hpa = 13.0
        self._was_drained = False
        return {"soil": 48, "temp": 19, "humidity": 59, "tank": 100}

    def _integrate_state(self, hours: float) -> None:
        sun = self._get_sunlight()
        self._update_water(hours, sun)
        state, exchange = self.state, 1 + self.fan_gain * self.outputs["fan"]
        mean_c = self.outside_c + 3 * self._sample_noise("air", 30)
        rise_c = self.sun_rise_c * sun + self.heater_rise_c * self.outputs["heater"]
        target_c = mean_c + self.outside_swing_c * self._get_daily_cycle(15) + rise_c / exchange
        state["temp"] = apply_first_order_lag(
            state["temp"], target_c, hours * exchange / self.lag_h
        )

        outside_hpa = _compute_saturation_hpa(mean_c - self.outside_swing_c)
        target_hpa = outside_hpa + (2 + 18 * sun) * min(state["soil"] / 30, 1) / exchange
        saturation_hpa = _compute_saturation_hpa(state["temp"])
        vapour_hpa = apply_first_order_lag(
            self._vapour_hpa, target_hpa, hours * exchange / self.lag_h
        )
        self._vapour_hpa = min(vapour_hpa, saturation_hpa)
        state["humidity"] = 100 * self._vapour_hpa / saturation_hpa

    def _update_water(self, hours: float, sun: float) -> None:
        state, is_drained = self.state, bool(self.get_active_faults("empty-tank"))
        if is_drained or self._was_drained:
            state["tank"], self._was_drained = 0 if is_drained else 100, is_drained
        percent_per_s = 100 * self.pump_l_per_min / 60 / self.tank_l
        pumped_s = min(self.outputs["pump"] * hours * 3600, state["tank"] / percent_per_s)
        state["tank"] -= pumped_s * percent_per_s
        pending_moisture = self._pending_moisture + pumped_s * self.wetting_per_s
        self._pending_moisture = apply_first_order_lag(pending_moisture, 0, hours * 3600 / 20)
        soil = apply_first_order_lag(
            state["soil"], 0, hours * self.drying_per_h * (0.1 + 0.9 * sun) / 50
        )
        state["soil"] = min(soil + pending_moisture - self._pending_moisture, 100)


def _compute_saturation_hpa(celsius: float) -> float:
    """Return the saturation vapor pressure, by the Magnus formula."""
    return 6.112 * math.exp(17.62 * celsius / (243.12 + celsius))
