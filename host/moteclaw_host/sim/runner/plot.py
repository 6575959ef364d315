"""Plots a plant's run beside an uncontrolled baseline."""

import dataclasses
import importlib.util
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

lazy import matplotlib
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from moteclaw import Fault
from moteclaw_host.common import extras
from moteclaw_host.common.durations import format_compact_duration
from moteclaw_host.sim.plants.plant import SENSOR_FAULTS
from moteclaw_host.sim.recording import SAMPLE_INTERVAL_S, Recording
from moteclaw_host.sim.runner.experiment import Experiment

_SERIES_COLORS = ("#1f6fb2", "#d9622b", "#7a52b3", "#1b8a8f")
_TEXT_COLOR, _MUTED_COLOR, _TARGET_RANGE_COLOR, _POWER_CUT_COLOR, _FAULT_COLOR = (
    "#24292f",
    "#a3abb4",
    "#e7f4e8",
    "#d1242f",
    "#b7791f",
)
# a tenth of a point is enough
_SVG_POINT_PATTERN = re.compile(rb"\n([LM] \d+\.\d)\d* (\d+\.\d)\d* ")
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "text.color": _TEXT_COLOR,
    "axes.edgecolor": _MUTED_COLOR,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.color": _MUTED_COLOR,
    "ytick.color": _MUTED_COLOR,
    "xtick.labelcolor": _TEXT_COLOR,
    "ytick.labelcolor": _TEXT_COLOR,
    "path.simplify_threshold": 0.25,
    "svg.fonttype": "none",
    "svg.hashsalt": "moteclaw",
}


def validate_plot_path(path: Path) -> None:
    """Raise `Fault` if no plot can be saved to `path`. Call this before the run."""
    if not importlib.util.find_spec("matplotlib"):
        raise extras.create_missing_extra_error("plot", "matplotlib")
    if path.suffix.lower() not in (".svg", ".png", ".pdf"):
        raise Fault(f"Name the plot .svg, .png or .pdf, and not {path.name}.")
    if not path.parent.is_dir():
        raise Fault(f"There is no directory {path.parent} for the plot.")


def save_plot(experiment: Experiment, report: dict[str, Any], path: Path) -> None:
    assert experiment.wiring
    recording, plant = experiment.wiring.recording, experiment.wiring.plant
    unit, unit_s = ("days", 86_400) if plant.elapsed_s > 2 * 86_400 else ("hours", 3600)
    groups: dict[object, list[str]] = {}  # sensors with the same unit and range share a panel
    for name in experiment.wiring.readings:
        groups.setdefault((plant.sensors[name].unit, plant.target_ranges.get(name)), []).append(
            name
        )
    groups = dict(sorted(groups.items(), key=lambda group: group[1][0] not in plant.target_ranges))
    heights = [1.1 if names[0] in plant.target_ranges else 0.5 for names in groups.values()]
    heights.append(0.24 * len(plant.outputs))

    with matplotlib.rc_context(STYLE):
        figure = Figure((9, sum(heights) + 0.3 * len(heights) + 1.3), layout="constrained")
        *panels, output_axes = figure.subplots(len(heights), sharex=True, height_ratios=heights)
        baseline = _simulate_baseline(recording)
        for index, (axes, names) in enumerate(zip(panels, groups.values(), strict=True)):
            _draw_values(
                axes,
                names,
                recording,
                baseline,
                _SERIES_COLORS[index % len(_SERIES_COLORS)],
                unit_s,
            )
        _draw_outputs(output_axes, recording, unit_s)
        output_axes.set(
            xlim=(0, max(plant.elapsed_s, SAMPLE_INTERVAL_S) / unit_s),
            xlabel=f"{unit} since the start",
        )
        _mark_events([*panels, output_axes], experiment, unit_s)
        figure.suptitle(
            _format_title(experiment, report), x=0.01, ha="left", size=11, weight="bold"
        )
        handles, labels = panels[0].get_legend_handles_labels()
        figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), frameon=False)
        write_figure(figure, path)


def write_figure(figure: Figure, path: Path) -> None:
    try:
        if path.suffix.lower() == ".svg":
            figure.savefig(path, metadata={"Date": None, "Creator": None})
            path.write_bytes(_SVG_POINT_PATTERN.sub(rb"\n\1 \2 ", path.read_bytes()))
        else:
            figure.savefig(path, dpi=150)
    except OSError as error:
        raise Fault(f"Cannot save {path}: {error.strerror}.") from None


def _simulate_baseline(recording: Recording) -> Recording:
    """Simulate the same weather and faults with every output off."""
    baseline = Recording(dataclasses.replace(recording.plant))
    baseline.plant.faults = recording.plant.faults
    baseline.record_state()
    for _ in range(int(recording.plant.elapsed_s / SAMPLE_INTERVAL_S)):
        baseline.plant.step(SAMPLE_INTERVAL_S)
        baseline.record_state()
    return baseline


def _draw_values(
    axes: Axes, names: list[str], recording: Recording, baseline: Recording, color: str, unit_s: int
) -> None:
    def draw_series(samples: Sequence[float], label: str, **style: Any) -> None:
        times = [index * SAMPLE_INTERVAL_S / unit_s for index in range(len(samples))]
        axes.plot(times, samples, label=label if name == names[0] else None, **style)

    sensors, target_range = recording.plant.sensors, recording.plant.target_ranges.get(names[0])
    for name in names:
        draw_series(
            recording.samples[name], "kept by the board", color=color, lw=1.4 / len(names) ** 0.5
        )
        if target_range:
            draw_series(
                baseline.samples[name],
                "no control",
                color=_MUTED_COLOR,
                lw=0.8,
                ls=(0, (3, 2)),
                zorder=1,
            )
    if target_range:
        axes.axhspan(*target_range, color=_TARGET_RANGE_COLOR, lw=0, zorder=0, label="target range")
    axes.set_yticks(target_range or (0, 100))
    title = sensors[names[0]].title
    title = f"{len(names)} {title.split()[0].lower()}s" if len(names) > 1 else title
    axes.set_title(
        f"{title}, {sensors[names[0]].unit}", loc="left", size=9, weight="bold", color=color, pad=3
    )


def _draw_outputs(axes: Axes, recording: Recording, unit_s: int) -> None:
    """Draw each output's active periods, widening short ones so that they are visible."""
    names, min_duration_s = list(recording.plant.outputs), recording.plant.elapsed_s / 400
    for row, name in enumerate(names):
        xs: list[float] = []
        for start, length in recording.get_active_periods(name):
            xs += [start / unit_s, (start + max(length, min_duration_s)) / unit_s, float("nan")]
        axes.plot(xs, [row] * len(xs), color="#57606a", lw=8, solid_capstyle="butt", snap=False)
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)


def _mark_events(panels: list[Axes], experiment: Experiment, unit_s: int) -> None:
    assert experiment.wiring
    plant = experiment.wiring.plant
    events = [
        (start, start + length, f"power cut, {format_compact_duration(length)}", _POWER_CUT_COLOR)
        for start, length in experiment.power_cuts
    ]
    for fault in plant.faults:
        label = f"{fault.kind}: {fault.sensor}" if fault.kind in SENSOR_FAULTS else fault.kind
        events.append((fault.at_s or 0, fault.end_s, label, _FAULT_COLOR))
    for start, end, label, color in events:
        if start <= plant.elapsed_s:
            left, right = start / unit_s, min(end, plant.elapsed_s) / unit_s
            for axes in panels:
                axes.axvspan(left, right, color=color, alpha=0.12, lw=0, zorder=0.5)
                axes.axvline(left, color=color, lw=0.8, zorder=0.5)
            transform = panels[0].get_xaxis_transform()
            height, side = (1.02, "bottom") if color == _POWER_CUT_COLOR else (0.98, "top")
            panels[0].text(
                left, height, " " + label, transform=transform, color=color, va=side, size=8
            )


def _format_title(experiment: Experiment, report: dict[str, Any]) -> str:
    assert experiment.wiring
    left_range = any(value["outside_s"] for value in report["values"].values())
    cuts = sum(start < report["seconds"] for start, _ in experiment.power_cuts)
    details = [] if experiment.offline_since_s is None else ["no network"]
    details += [_format_count(cuts, "power cut")] if cuts else []
    details += [_format_count(report["model_calls"], "model call")]
    details += ["out of range at times" if left_range else "always in range"]
    days, rest = divmod(report["seconds"], 86_400)
    length = format_compact_duration(report["seconds"]) if rest > 60 else _format_count(days, "day")
    return f"A simulated {experiment.wiring.plant.name} for {length}: {', '.join(details)}"


def _format_count(number: int, noun: str) -> str:
    return f"{number or 'no'} {noun}{'s' * (number != 1)}"
