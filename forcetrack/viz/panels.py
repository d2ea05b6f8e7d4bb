"""One quantity against time, on one pair of axes."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from forcetrack.sim.sensors.force_channels import Gauge
from forcetrack.viz.traces import Trace, thinned

_STYLES = ("-", "--", ":", "-.")
_MOST_NAMED = 6  # More lines than this have no legend.


def literal(text: str) -> str:
    """A dollar sign would begin mathematics."""
    return text.replace("$", r"\$")


def legend(axes: Axes, entries: Iterable[tuple[Any, str]]) -> None:
    """Above the axes, where it hides nothing."""
    named = {literal(label): handle for handle, label in entries if label}
    if 0 < len(named) <= 2 * _MOST_NAMED:
        options: Any = {"loc": "lower right", "bbox_to_anchor": (1, 1), "frameon": False, "fontsize": "small"}
        axes.legend(
            named.values(),
            named,
            ncols=min(len(named), 4),
            borderpad=0,
            handlelength=1.5,
            columnspacing=1,
            **options,
        )


def _line(axes: Axes, trace: Trace, values: Any, **style: Any) -> Any:
    """The first trace lies on top, and further worlds of a batch are faint."""
    usual: Any = {
        "color": f"C{trace.colour}",
        "linewidth": 1.2 if trace.label else 0.6,
        "alpha": 1 if trace.label else 0.35,
    }
    return axes.plot(*thinned(trace.record.time, values), zorder=3 - trace.colour / 100, **usual | style)[0]


def shade(axes: Axes, trace: Trace, gauges: Any = slice(None)) -> Any:
    """Where the contact is closed."""
    time, touching = thinned(
        trace.record.time, (trace.series.peak[:, gauges] > 0).reshape(len(trace.record.time), -1).any(1) * 1
    )
    return axes.fill_between(
        time, touching, step="pre", color="0.92", linewidth=0, transform=axes.get_xaxis_transform()
    )


def _having(traces: Sequence[Trace], gauge: Gauge) -> list[tuple[Trace, int]]:
    return [(trace, i) for trace in traces for i, own in enumerate(trace.gauges) if own.name == gauge.name]


def force(axes: Axes, traces: Sequence[Trace], gauge: Gauge, named: bool = True) -> None:
    shown, entries, drawn = _having(traces, gauge), [], []
    for trace, i in shown:
        series, targets, time = trace.series, trace.record.targets, trace.record.time
        if gauge.measure == "impulse":
            hits = series.tracking.counts[:, i]
            entries += [
                (
                    axes.plot(time[hits], series.tracking.measured[hits, i], ".", color=f"C{trace.colour}")[
                        0
                    ],
                    trace.label,
                )
            ]
        else:
            entries += [(_line(axes, trace, series.force[:, i]), trace.label)]
        top = np.nan_to_num(series.peak[:, i]).argmax()
        if gauge.measure in ("normal", "ceiling") and series.peak[top, i] > 1.1 * series.force[:, i].max():
            (mark,) = axes.plot(time[top], series.peak[top, i], "v", color=f"C{trace.colour}", markersize=4)
            entries += [(mark, "peak of one step" * (trace is traces[0]))]
        if targets is not None and not any(np.array_equal(targets[:, i], other) for other in drawn):
            drawn.append(targets[:, i])
            line = _line(axes, trace, targets[:, i], color="black", linestyle=(0, (4, 3)), linewidth=0.9)
            line.set_zorder(4)
            entries += [(line, "ceiling" if gauge.measure == "ceiling" else "target")]
    entries += [(shade(axes, *shown[0]), "contact")]
    legend(axes, entries * named)
    axes.set_ylabel(
        f"{literal(gauge.name)}\n{'impulse' if gauge.measure == 'impulse' else 'force'} [{gauge.unit}]"
    )


def error(axes: Axes, traces: Sequence[Trace], gauges: Sequence[Gauge]) -> None:
    """Of gauges with one unit."""
    for gauge, style in zip(gauges, itertools.cycle(_STYLES), strict=False):
        for trace, i in (x for x in _having(traces, gauge) if x[0].record.targets is not None):
            _line(axes, trace, trace.series.tracking.error[:, i], linestyle=style)
    shade(axes, traces[0])
    axes.set_ylabel(f"error [{gauges[0].unit}]")


def several(
    axes: Axes, traces: Sequence[Trace], label: str, columns: Sequence[dict[str, np.ndarray]]
) -> None:
    """Named columns of each trace: told apart by colour if there is one trace, and else by their dashes."""
    entries = []
    for trace, own in zip(traces, columns, strict=True):
        for i, (name, values) in enumerate(own.items()):
            style = (
                {"color": f"C{i}"}
                if not traces[-1].colour
                else {"linestyle": _STYLES[i % 4] if len(own) <= 4 else "-"}
            )
            entries += [(_line(axes, trace, values, **style), name * (trace is traces[0]))]
    legend(axes, entries * (len(columns[0]) <= (4 if traces[-1].colour else _MOST_NAMED)))
    shade(axes, traces[0])
    axes.set_ylabel(label)
    low, high = axes.get_ylim()
    if (least := 0.01 * max(-low, high)) > high - low:  # Rounding would look like an event.
        axes.set_ylim((low + high - least) / 2, (low + high + least) / 2)


def learning(axes: Axes, traces: Sequence[Trace]) -> None:
    entries = []
    for trace in (trace for trace in traces if trace.metrics):
        for name, label, alpha in (
            ("force_rms", "whole episode", 1),
            ("settled_force_rms", "second half", 0.4),
        ):
            values = np.where(trace.metrics[name] > 0, trace.metrics[name], np.nan)
            (line,) = axes.plot(
                *thinned(trace.metrics["update"], values), color=f"C{trace.colour}", alpha=alpha, linewidth=1
            )
            entries += [(line, label * (trace is traces[0]))]
    legend(axes, entries)
    positive = any(np.any(trace.metrics.get("force_rms", 0) > 0) for trace in traces)
    axes.set(xlabel="update", ylabel="training\nRMS error [N]", yscale="log" if positive else "linear")
    if positive:
        axes.yaxis.set_major_locator(
            ticker.LogLocator(subs=(1, 3) if np.ptp(np.log10(axes.get_ylim())) < 2.5 else (1,), numticks=6)
        )
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(ticker.NullFormatter())
