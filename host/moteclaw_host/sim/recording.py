"""Records a plant's true state, independently of its sensor readings."""

from array import array
from itertools import pairwise
from typing import Any

from moteclaw_host.sim.plants import Plant

SAMPLE_INTERVAL_S = 60


class Recording:
    def __init__(self, plant: Plant) -> None:
        self.plant = plant
        self.samples = {name: array("f") for name in plant.sensors}  # one per interval
        self.lowest, self.highest = dict(plant.state), dict(plant.state)
        self.out_of_range_s = dict.fromkeys(plant.target_ranges, 0.0)
        self._output_changes: dict[str, list[tuple[float, float]]] = {
            name: [] for name in plant.outputs
        }
        self._last_recorded_s = self._next_sample_s = 0.0

    def record_state(self) -> None:
        plant, now = self.plant, self.plant.elapsed_s
        for name, value in plant.state.items():
            if value < self.lowest[name]:
                self.lowest[name] = value
            elif value > self.highest[name]:
                self.highest[name] = value
        for name in plant.out_of_range():
            self.out_of_range_s[name] += now - self._last_recorded_s
        self._last_recorded_s = now
        while self._next_sample_s <= now + 1e-3:
            self._next_sample_s += SAMPLE_INTERVAL_S
            for name, samples in self.samples.items():
                samples.append(plant.state[name])

    def record_outputs(self) -> None:
        for name, level in self.plant.outputs.items():
            switches = self._output_changes[name]
            if not switches or switches[-1][1] != level:
                switches.append((self.plant.elapsed_s, level))

    def get_active_periods(self, output: str) -> list[tuple[float, float]]:
        """Return the start and the duration, in seconds, of each period that `output` was on."""
        switches = pairwise([*self._output_changes[output], (self.plant.elapsed_s, 0)])
        return [(start, end - start) for (start, level), (end, _) in switches if level]

    def build_summary(self) -> dict[str, Any]:
        values = {
            name: {
                "lowest": round(self.lowest[name], 1),
                "highest": round(self.highest[name], 1),
                "wanted": target_range,
                "outside_s": round(self.out_of_range_s[name]),
            }
            for name, target_range in self.plant.target_ranges.items()
        }
        outputs = {}
        for name in self.plant.outputs:
            durations = [duration for _, duration in self.get_active_periods(name)]
            longest_s, total_s = round(max(durations, default=0), 1), round(sum(durations))
            outputs[name] = {"runs": len(durations), "longest_s": longest_s, "total_s": total_s}
        return {"values": values, "outputs": outputs}
