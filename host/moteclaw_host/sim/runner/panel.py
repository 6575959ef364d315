"""Formats the state and the result of an experiment as text."""

from collections.abc import Sequence
from typing import Any

from moteclaw_host.common.durations import format_compact_duration
from moteclaw_host.sim.clock import DEFAULT_START_TIME
from moteclaw_host.sim.recording import SAMPLE_INTERVAL_S
from moteclaw_host.sim.runner.experiment import Experiment
from moteclaw_host.sim.wiring import PlantWiring

_BARS = "▁▂▃▄▅▆▇█"
_CHART_WIDTH = 36  # the chart covers the last day


def format_virtual_time(seconds: float) -> str:
    day, minute = divmod(int(DEFAULT_START_TIME.hour * 60 + seconds / 60), 1440)
    return f"day {day + 1} {minute // 60:02}:{minute % 60:02}"


def format_live_panel(experiment: Experiment) -> str:
    mote, wiring = experiment.mote, experiment.wiring
    states = [
        "power " + ("on" if mote.board.is_powered else "CUT"),
        "network " + ("up" if experiment.offline_since_s is None else "DOWN"),
    ]
    if not wiring:
        return "   ".join([format_virtual_time(mote.now), *states])
    plant = wiring.plant
    states += [fault.kind.upper() for fault in plant.get_active_faults()]
    lines = ["   ".join([f"{plant.name}, {format_virtual_time(mote.now)}", *states])]
    for name, value in wiring.readings.items():
        target_range = plant.target_ranges.get(name)
        range_text = "OUT OF" if name in plant.out_of_range() else "within"
        range_text = (
            f"{range_text} {target_range[0]:g} to {target_range[1]:g}" if target_range else ""
        )
        chart = _format_sparkline(wiring.recording.samples[name], target_range or (0, 100))
        reading = f"{'dead':>6}" if value is None else f"{value:6.1f}"
        lines.append(f"  {name:9}{reading} {plant.sensors[name].unit:5}{chart}  {range_text}")
    outputs = [f"{name} {'● ON ' if on else '○ off'}" for name, on in plant.outputs.items()]
    return "\n".join([*lines, "  " + "   ".join(outputs)])


def format_status_line(seconds: float, wiring: PlantWiring) -> str:
    parts = [
        f"{name} dead" if value is None else f"{name} {value:.1f} {wiring.plant.sensors[name].unit}"
        for name, value in wiring.readings.items()
    ]
    parts += [f"{name} {'on' if on else 'off'}" for name, on in wiring.plant.outputs.items()]
    return f"{format_virtual_time(seconds)}  {', '.join(parts)}"


def format_summary(report: dict[str, Any], wiring: PlantWiring | None) -> str:
    counts = f"model calls {report['model_calls']}, starts {report['starts']}"
    lines = [f"After {format_compact_duration(report['seconds'])}: {counts}."]
    for name, value in report.get("values", {}).items():
        if wiring and name in wiring.readings:
            outside_s, (low, high) = value["outside_s"], value["wanted"]
            range_text = f"OUT OF {low:g} to {high:g} for {format_compact_duration(outside_s)}"
            range_text = range_text if outside_s else f"always within {low:g} to {high:g}"
            unit = wiring.plant.sensors[name].unit
            lines.append(f"  {name:9}{value['lowest']} to {value['highest']} {unit}, {range_text}")
    for name, usage in report.get("outputs", {}).items():
        total, longest = map(format_compact_duration, (usage["total_s"], usage["longest_s"]))
        times = f"{total} in all, {longest} the longest"
        lines.append(
            f"  {name:9}" + (f"runs {usage['runs']}, {times}" if usage["runs"] else "never on")
        )
    return "\n".join(lines)


def _format_sparkline(samples: Sequence[float], scale: tuple[float, float]) -> str:
    low, high = scale
    last_day = samples[:: 86_400 // SAMPLE_INTERVAL_S // _CHART_WIDTH][-_CHART_WIDTH:]
    fractions = [(value - low) / (high - low) for value in last_day]
    bars = [
        _BARS[min(max(int(fraction * len(_BARS)), 0), len(_BARS) - 1)] for fraction in fractions
    ]
    return "".join(bars).rjust(_CHART_WIDTH)
