"""Figures, made without pyplot so that they need no display and leave no global state."""

import dataclasses
import io
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import figure

from forcetrack import sim
from forcetrack.training.runs.run import Run
from forcetrack.viz import panels
from forcetrack.viz.traces import Trace, gather

if TYPE_CHECKING:
    from forcetrack.training.identification import Fit

_MOST_BODIES, _MOST_TRIALS, _MOST_STRIPS = 3, 4, 4


class Figure(figure.Figure):
    """Shows itself in a notebook, though pyplot has never seen it."""

    def encoded(self, form: str, dpi: int = 110) -> bytes:
        data = io.BytesIO()
        self.savefig(data, format=form, dpi=dpi)
        return data.getvalue()

    def _repr_png_(self) -> bytes:
        return self.encoded("png", 80)


def plot(subject: Any, seed: int = 0, baseline: bool | None = None) -> Figure:
    """Force against target, error, height, velocity, action and energy, and for a run its learning curve."""
    return overview(gather(subject, seed, baseline))


def plot_run(run: Run, records: sim.Record) -> Figure:
    """A batch of a run's episodes, with its learning curve."""
    first, *rest = gather({f"{len(records.time)} fresh episodes": records})
    return overview([dataclasses.replace(first, metrics=run.metrics), *rest])


def _bodies(trace: Trace) -> dict[str, int]:
    """The heaviest body that moves and those that the gauges name, by their rows."""
    record, source = trace.record, trace.record.source
    moves = np.ptp(np.nan_to_num(record.positions), axis=0).any(1)
    owners = [
        source.model.geom_bodyid[source.geoms(name)[0]] - 1
        for gauge in trace.gauges
        for name in gauge.between
    ]
    rows = [
        np.argmax(record.parameters.body_mass[1:] * moves),
        *(row for row in owners if row >= 0 and moves[row]),
    ]
    return {source.names["body"][row + 1]: int(row) for row in list(dict.fromkeys(rows))[:_MOST_BODIES]}


def _energies(trace: Trace) -> dict[str, np.ndarray]:
    kinetic, potential = trace.series.energy.T
    return {"kinetic + gravitational": kinetic + potential - potential.min(), "kinetic": kinetic}


def overview(traces: Sequence[Trace]) -> Figure:
    gauges = list({gauge.name: gauge for trace in traces for gauge in trace.gauges}.values())
    aimed = [gauge for gauge in gauges if any(gauge in trace.record.gauges for trace in traces)]
    units, learned = (
        list(dict.fromkeys(gauge.unit for gauge in aimed)),
        any(trace.metrics for trace in traces),
    )
    motions = {
        "height [m]": lambda x: {name: x.record.positions[:, row, 2] for name, row in _bodies(x).items()},
        "vertical\nvelocity [m/s]": lambda x: {
            name: x.record.motions.vel[:, row, 2] for name, row in _bodies(x).items()
        },
        "action [ctrl]": lambda x: dict(
            zip(x.record.source.names["actuator"], x.record.actions.T, strict=True)
        ),
        "energy [J]": _energies,
    }
    motions = {label: columns for label, columns in motions.items() if columns(traces[0])}
    heights = [max(3 / len(gauges), 1) for _ in gauges] + [1] * len(units)
    whole = Figure(
        figsize=(12 if gauges else 7, 1.5 * max(sum(heights), len(motions) + learned)), layout="constrained"
    )
    *left, right = whole.subfigures(1, 1 + bool(gauges), False, width_ratios=[1.4, 1][: 1 + bool(gauges)])[0]
    whole.set_layout_engine("constrained", rect=(0.01, 0.005, 0.985, 0.985))
    columns = [right.subplots(len(motions) + learned, 1)]
    for axes, (label, of) in zip(columns[0], motions.items(), strict=False):
        panels.several(axes, traces, label, list(map(of, traces)))
    if learned:
        panels.learning(columns[0][-1], traces)
    columns = [
        columns[0][: len(motions)],
        *(x.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0] for x in left),
    ]
    for axes, gauge in zip(columns[-1], gauges, strict=False):
        panels.force(axes, traces, gauge, gauge is gauges[0])
    for axes, unit in zip(columns[-1][len(gauges) :], units, strict=False):
        panels.error(axes, traces, [gauge for gauge in aimed if gauge.unit == unit])
    for column in columns:
        _share_time(column, traces)
    return whole


def _share_time(column: Any, traces: Sequence[Trace]) -> None:
    start = min(trace.record.time[0] - trace.record.duration for trace in traces)
    for axes in column:
        axes.set_xlim(start, max(trace.record.time[-1] for trace in traces))
        axes.tick_params(labelbottom=axes is column[-1])
    column[-1].set_xlabel("time [s]")


def strip(traces: Sequence[Trace], size: tuple[float, float]) -> Figure:
    """The forces alone, to stand beside a moving scene. All its axes span the same times."""
    gauges, whole = traces[0].gauges[:_MOST_STRIPS], Figure(figsize=size, layout="constrained")
    column = whole.subplots(max(len(gauges), 1), squeeze=False)[:, 0]
    for axes, gauge in zip(column, gauges, strict=False):
        panels.force(axes, traces, gauge, gauge is gauges[0])
    if not gauges:
        panels.several(column[0], traces, "energy [J]", list(map(_energies, traces)))
    _share_time(column, traces)
    return whole


def plot_fit(fit: "Fit") -> Figure:
    """Each measurement against the fitted model, in some trials; held-out ones come first."""
    shown = sorted(fit.trials, key=lambda trial: not trial.held_out)[:_MOST_TRIALS]
    whole = Figure(figsize=(1 + 3 * len(shown), 0.6 + 2.2 * len(fit.units)), layout="constrained")
    for column, trial in zip(
        whole.subplots(len(fit.units), len(shown), squeeze=False, sharex="col").T, shown, strict=True
    ):
        for axes, (name, unit) in zip(column, fit.units.items(), strict=True):
            dots = axes.plot(trial.time, trial.measured[name], ".", markersize=2.5, alpha=0.5)
            lines = axes.set_prop_cycle(None) or axes.plot(trial.time, trial.predicted[name], linewidth=1)
            axes.set_ylabel(f"{panels.literal(name)} [{unit}]" * (trial is shown[0]))
        column[0].set_title(panels.literal(trial.name) + " (held out)" * trial.held_out, fontsize="medium")
        column[-1].set_xlabel("time [s]")
    whole.legend(
        [dots[0], lines[0]], ["measured", "fitted model"], loc="outside lower center", ncols=2, frameon=False
    )
    return whole
