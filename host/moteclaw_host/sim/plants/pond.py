"""A stocked fish pond in summer. Algae produce oxygen by day, and it is depleted by dawn."""

from dataclasses import dataclass
from typing import ClassVar

from moteclaw_host.sim.plants.plant import Plant, SensorSpec, apply_first_order_lag


@dataclass(kw_only=True)
class Pond(Plant):
    name = "pond"
    sensors: ClassVar = {
        "oxygen": SensorSpec("Dissolved oxygen", "mg/L", 0.03, 4),
        "water": SensorSpec("Water temperature", "°C", 0.04, 14),
    }
    target_ranges: ClassVar = {"oxygen": (5, 15), "water": (18, 30)}
    actuators = ("aerator",)
    process_faults = ("die-off",)  # of the algae, which then use oxygen and make little

    air_c: float = 21  # the mean
    photosynthesis: float = 1.8  # mg/L an hour, in full sun
    respiration: float = 0.7  # mg/L an hour, at 25 °C
    still_exchange_per_h: float = 0.03  # with the air, toward saturation
    aerator_exchange_per_h: float = 0.4

    def _create_initial_state(self) -> dict[str, float]:
        return {"oxygen": 6.8, "water": 22.5}

    def _integrate_state(self, hours: float) -> None:
        state, sun = self.state, self._get_sunlight()
        air_c = self.air_c + 3 * self._sample_noise("air", 30) + 5 * self._get_daily_cycle(15)
        water = state["water"] = apply_first_order_lag(state["water"], air_c + 12 * sun, hours / 20)

        decay = sum(fault.size for fault in self.get_active_faults("die-off"))
        production = self.photosynthesis * sun / (1 + 4 * decay)
        consumption = self.respiration * 2 ** ((water - 25) / 10) * (1 + 0.8 * decay)
        consumption *= state["oxygen"] / (state["oxygen"] + 0.3)
        saturation = 468 / (31.6 + water)
        exchange = self.still_exchange_per_h + self.aerator_exchange_per_h * self.outputs["aerator"]
        oxygen = max(state["oxygen"] + (production - consumption) * hours, 0)
        state["oxygen"] = apply_first_order_lag(oxygen, saturation, exchange * hours)
