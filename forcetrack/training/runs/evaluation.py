"""Judge a run on fresh episodes: beside the best classical controller, and at half the time step."""

from typing import Any

import jax
import numpy as np

from forcetrack import sim
from forcetrack.sim import engines
from forcetrack.sim.sensors import force_channels
from forcetrack.tables import Table
from forcetrack.training.runs import episodes as batches
from forcetrack.training.runs.run import Run
from forcetrack.training.tasks.task import Task

_ERRORS = ("force_rms", "settled_force_rms", "peak_force")
_EXPLOIT = (
    1.5,
    0.01,
)  # At half the step, an error this many times larger and this share of the target is suspect.


@jax.jit
def tracking(records: sim.Record) -> force_channels.Tracking:
    """Of each episode of a batch."""
    return jax.vmap(lambda x: force_channels.track(x.gauges, x.read(x.gauges), x.targets, x.duration))(
        records
    )


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=float)))) if values.size else np.nan


def score(task: Task, controller: Any, seeds: range) -> dict[str, Any]:
    records, each = batches.run(task, controller, seeds)
    found, targets = jax.tree.map(np.asarray, tracking(records)), {}
    for i, gauge in enumerate(task.gauges):
        (measured, error, counts), wanted = (x[..., i] for x in found), np.asarray(records.targets)[..., i]
        touching = measured != 0 if gauge.measure != "impulse" else (measured != 0) & ~counts
        targets[gauge.name] = {
            "unit": gauge.unit,
            "largest_target": float(abs(wanted).max()),
            "rms": _rms(error[counts]),
            "loaded_rms": _rms(error[counts & (wanted != 0)]),
            "largest_error": float(abs(error).max()),
            "fewest_contacts": int((np.diff(touching * 1, prepend=0) > 0).sum(1).min()),
        }
    worst = {name: float(each[name].max()) for name in _ERRORS} | {"seed": seeds[each["force_rms"].argmax()]}
    return {
        **{name: _rms(each[name]) for name in _ERRORS[:2]},
        "peak_force": worst["peak_force"],
        **{name: float(values.mean()) for name, values in each.items() if name.startswith("loss")},
        "worst": worst,
        "targets": targets,
        "problems": records.problems(),
    }


def evaluate(run: Run, episodes: int = 64, seed: int = 0, engine: str | None = None) -> dict[str, Any]:
    """Errors [N] over the episodes of `seed` and those that follow it, as `forcetrack eval --json` prints them.

    Another `engine` runs the same episodes under the same controller.
    """
    seeds = range(seed, seed + episodes)
    other = engine and {engine: score(run.task.with_engine(engine), run.controller, seeds)}
    report: dict[str, Any] = {
        "episodes": episodes,
        **score(run.task, run.controller, seeds),
        "engines": other or {},
    }
    report["half_step"] = halved = score(run.task.with_half_step(), run.controller, seeds)
    report["baseline"] = run.tuned._asdict() | score(run.task, run.baseline, seeds)
    report["notes"] = [engines.mapping(engine)] if engine else []
    if report["baseline"]["force_rms"] < report["force_rms"]:
        report["notes"].append("The baseline has the smaller RMS error.")
    size = max(target["largest_target"] for target in report["targets"].values())
    if not halved["force_rms"] <= max(_EXPLOIT[0] * report["force_rms"], _EXPLOIT[1] * size):
        report["problems"].append(
            f"the error grows from {report['force_rms']:.3g} to {halved['force_rms']:.3g} N at half the time step, so the "
            "controller may exploit the simulator; train with a smaller options.timestep"
        )
    return report


def as_tables(report: dict[str, Any]) -> list[Table]:
    baseline = report["baseline"]
    scores = {"controller": report, "at half the time step": report["half_step"]}
    scores |= {f"in {name}": x for name, x in report["engines"].items()} | {
        f"baseline ({baseline['kind']})": baseline
    }
    overall = [
        [
            name,
            *(x[error] for error in _ERRORS),
            *(x["worst"][key] for key in (*_ERRORS[:2], "seed")),
            x["loss"],
        ]
        for name, x in scores.items()
    ]
    each = [
        [name, label, *own["targets"][name].values()]
        for name in report["targets"]
        for label, own in (("controller", report), ("baseline", baseline))
    ]
    return [
        Table(
            f"Force errors over {report['episodes']} fresh episodes [N]",
            ["", "RMS", "settled RMS", "peak force", "worst RMS", "worst settled", "worst seed", "loss"],
            overall,
        ),
        Table(
            "Targets",
            [
                "name",
                "",
                "unit",
                "largest target",
                "RMS",
                "RMS under load",
                "largest error",
                "fewest contacts",
            ],
            each,
        ),
    ]
