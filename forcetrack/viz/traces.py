"""From whatever is to be shown to single episodes, and the series that are drawn of them."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from forcetrack import sim
from forcetrack.sim.sensors import force_channels
from forcetrack.sim.sensors.force_channels import Gauge
from forcetrack.training.runs.run import Run

MOST_WORLDS = 64
_MOST_PAIRS = 4  # that are plotted of a record with no targets
_BUCKETS = 1000


class Series(NamedTuple):
    force: np.ndarray  # (step, gauge) [N]
    peak: np.ndarray  # (step, gauge) [N] in one time step
    tracking: force_channels.Tracking
    energy: np.ndarray  # (step, 2) [J] kinetic and gravitational


@functools.partial(jax.jit, static_argnums=1)
def _series(record: sim.Record, shown: tuple[Gauge, ...]) -> Any:
    energy = jnp.stack(record.energy(), 1)
    if not shown:
        return Series(energy[:, :0], energy[:, :0], None, energy)  # ty: ignore
    force, peak = record.read(shown), record.read_peaks(shown)
    targets = jnp.zeros_like(force) if record.targets is None else record.targets
    return Series(force, peak, force_channels.track(shown, force, targets, record.duration), energy)  # ty: ignore


@dataclass(frozen=True)
class Trace:
    label: str  # empty for a further world of the batch before
    record: Any  # of one world, in NumPy
    metrics: dict[str, np.ndarray] = field(default_factory=dict)
    colour: int = 0

    @functools.cached_property
    def gauges(self) -> tuple[Gauge, ...]:
        """The targets, or else the pairs that carry the most."""
        record = self.record.by_pair()
        loads = np.nan_to_num(record.pairs.load).sum(0)
        busiest = [record.pair_geoms[i][::-1] for i in np.argsort(-loads)[:_MOST_PAIRS] if loads[i] > 0]
        names = [tuple(record.source.names["geom"][geom] for geom in pair) for pair in busiest]
        return record.gauges or tuple(Gauge(" on ".join(pair), pair, "normal") for pair in names)

    @functools.cached_property
    def series(self) -> Series:
        return jax.tree.map(np.asarray, _series(self.record.replace(state=None, memory=None), self.gauges))


def of(subject: Any, label: str, seeds: range, baseline: bool, engine: str | None = None) -> list[Trace]:
    """The worlds of a record, or the episodes of a run, in another engine and under its baseline too if asked."""
    if isinstance(subject, Run):
        first, *rest = of(
            subject.rollout(seeds), label or ("controller" if subject.updates else "untrained"), seeds, False
        )
        traces = [dataclasses.replace(first, metrics=subject.metrics), *rest]
        if engine:
            traces += of(subject.rollout(seeds, engine=engine), f"{label} in {engine}".strip(), seeds, False)
        if baseline:
            traces += of(
                subject.rollout(seeds, baseline=True),
                f"{label} baseline ({subject.tuned.kind})".strip(),
                seeds,
                False,
            )
        return traces
    if not isinstance(subject, sim.Record):
        raise sim.InputError(f"expected a Run, a Record or a dict of them, not a {type(subject).__name__}")
    axes, worlds = subject.time.ndim - 1, math.prod(subject.time.shape[:-1])
    if worlds > MOST_WORLDS:
        raise sim.InputError(
            f"{worlds} worlds are too many to overlay; pick up to {MOST_WORLDS}, or one with record.world"
        )
    batch = jax.tree.map(lambda x: np.reshape(np.asarray(x), (worlds, *x.shape[axes:])), subject)
    return [Trace("" if i else label or "record", batch.world(i)) for i in range(worlds)]


def coloured(traces: list[Trace]) -> list[Trace]:
    """With a new colour for each label."""
    colours = np.cumsum([bool(trace.label) for trace in traces]) - 1
    return [
        dataclasses.replace(trace, colour=int(colour)) for trace, colour in zip(traces, colours, strict=True)
    ]


def gather(subject: Any, seed: int = 0, baseline: bool | None = None) -> list[Trace]:
    """A run gives the episode of `seed`. By default one alone shows its baseline too, if that is at hand."""
    if baseline is None:
        baseline = isinstance(subject, Run) and subject.has_baseline
    subjects = subject if isinstance(subject, dict) and subject else {"": subject}
    return coloured(
        [x for label, one in subjects.items() for x in of(one, str(label), range(seed, seed + 1), baseline)]
    )


def seconds(traces: Sequence[Trace]) -> float:
    """How long the longest lasts."""
    return max(len(trace.record.time) * float(trace.record.duration) for trace in traces)


def thinned(time: np.ndarray, values: Any) -> tuple[np.ndarray, np.ndarray]:
    """Few enough points to draw quickly, among them the least and the largest of every stretch."""
    size = len(time) // _BUCKETS
    if size < 4:
        return time, values
    rows = np.pad(values, (0, -len(values) % size), "edge").reshape(-1, size)
    picks = np.stack([rows.argmin(1), rows.argmax(1)], 1) + size * np.arange(len(rows))[:, None]
    picks = np.unique([0, *picks.ravel(), len(time) - 1]).clip(0, len(time) - 1)
    return time[picks], values[picks]
