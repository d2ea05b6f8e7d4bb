"""Train each shipped task on several seeds, and judge it by its own job beside its baseline.

python -m benchmarks.tasks --out DIR [--seeds 5] [task ...]

Runs that are in DIR already are judged as they are. The first seed tunes the baseline for all, and gives the time.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import numpy as np

from forcetrack import training
from forcetrack.training.config.loader import shipped
from forcetrack.training.runs import evaluation

EPISODES = 64
G, DROP, STROKE = 9.81, 0.5, 0.25


def job(name: str, run: training.Run, baseline: bool) -> dict[str, float]:
    """What a task is for, at its worst over the episodes, beside the RMS error over all of them."""
    records = run.rollout(range(EPISODES), baseline=baseline)
    found, targets = evaluation.tracking(records), np.asarray(records.targets)
    force, error, counts = map(np.asarray, found)
    peak = float(records.read_peaks(records.gauges).max())
    weight, half = G * float(records.parameters.body_mass[0].sum()), slice(error.shape[1] // 2, None)

    def rms(values: np.ndarray, where: Any = True) -> np.ndarray:
        return np.sqrt(np.mean(values**2, (1, 2), where=where))

    figures = {
        "ball_hold": lambda: {"landing peak / target": peak / targets.max()},
        "ball_profile": dict,
        "polish": lambda: {"overshoot [%]": 100 * (peak / targets.max() - 1)},
        "grasp": lambda: {
            "settled error [%]": 100 * rms(error[:, half] / targets[:, half]).max(),
            "drops": np.sum(records.position("object")[:, -1, 2] < 0.06),
        },
        "hopper_grf": lambda: {
            "stance RMS [% of peak]": 100 * rms(error, targets > 0).max() / targets.max(),
            # A hop is a stance that is followed by a flight in which the ground carries nothing.
            "fewest hops": _hops(force[..., 0], targets[..., 0]).min(),
        },
        "soft_landing": lambda: {
            "peak over the bound [%]": 100 * (peak / (weight * (1 + DROP / STROKE)) - 1)
        },
        "paddle_juggle": lambda: {
            "impulse error [%]": 100 * abs(error / targets).max(),
            "fewest bounces": counts.sum(1).min(),
        },
        "quadruped_shift": lambda: {"RMS [% of weight]": 100 * rms(error).max() / weight},
    }[name]()
    overall = {} if name in ("soft_landing", "paddle_juggle") else {"RMS [N]": np.sqrt(np.mean(error**2))}
    return {key: float(value) for key, value in (overall | figures).items()}


def _hops(force: np.ndarray, target: np.ndarray) -> np.ndarray:
    hops = []
    for own, wanted in zip(force, target, strict=True):
        phases = np.split(own, np.flatnonzero(np.diff(wanted > 0)) + 1)[int(wanted[0] == 0) :]
        pairs = zip(phases[::2], phases[1::2], strict=False)
        hops.append(
            sum(stance.max() > wanted.max() / 2 and np.mean(flight == 0) > 0.5 for stance, flight in pairs)
        )
    return np.array(hops)


def measure(name: str, seed: int, folder: Path) -> dict[str, Any]:
    if not (folder / "job.json").exists():
        start = time.perf_counter()
        tuned = training.load_run(folder.with_name(f"{name}-0")).tuned if seed else None
        run = training.train(name, folder, [f"seed={seed}"], resume=True, tuned=tuned)
        found = {"seconds": time.perf_counter() - start, "ours": job(name, run, False)}
        if seed == 0:
            found |= {"baseline": job(name, run, True), "kind": run.tuned.kind}
        (folder / "job.json").write_text(json.dumps(found))
    return json.loads((folder / "job.json").read_text())


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("tasks", nargs="*", default=list(shipped()))
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    print("| Task | Training [s] | Figure | Controller, over the seeds | Baseline |\n|---|---|---|---|---|")
    for name in arguments.tasks:
        results = [measure(name, seed, arguments.out / f"{name}-{seed}") for seed in range(arguments.seeds)]
        first, kind = f"{name} | {results[0]['seconds']:.0f}", f" ({results[0]['kind']})"
        for key, theirs in results[0]["baseline"].items():
            span = " to ".join(
                dict.fromkeys(f"{pick(x['ours'][key] for x in results):.3g}" for pick in (min, max))
            )
            print(f"| {first} | {key} | {span} | {theirs:.3g}{kind} |", flush=True)
            first, kind = "|", ""
