"""The headline ratios, against MJX, Brax and MuJoCo C in one run.

python -m benchmarks.speed [--chart FILE] [scene ...]
"""

import argparse
import os
import tempfile

import numpy as np
from matplotlib.figure import Figure

from benchmarks import method

WORLDS = 256
SCENES = ["ball", "cube", "hopper", "ant", "humanoid"]
FULL = ["gymnasium/ant", "gymnasium/humanoid"]


def compare(scene: str) -> dict[str, float]:
    def job(engine: str, gradient: bool, worlds: int = WORLDS) -> dict[str, float]:
        return method.measure(engine, method.model(scene), worlds, gradient)

    with tempfile.TemporaryDirectory() as os.environ["FORCETRACK_CACHE"]:
        cold, warm = (method.in_new_process(scene, WORLDS) for _ in range(2))
        one_core = method.in_new_process(scene, WORLDS, ("taskset", "-c", str(min(os.sched_getaffinity(0)))))
        ours, forward, single = job("forcetrack", True), job("forcetrack", False), job("forcetrack", False, 1)
    mjx, cores = job("mjx", True), len(os.sched_getaffinity(0))
    row = {
        "gradient [M/s]": ours["rate"] / 1e6,
        "x MJX": ours["rate"] / mjx["rate"],
        "forward [M/s]": forward["rate"] / 1e6,
        "x MuJoCo": forward["rate"] / method.measure_mujoco(method.model(scene), WORLDS, cores),
        "one world, x MuJoCo": single["rate"] / method.measure_mujoco(method.model(scene), 1, 1),
        "cold compile [s]": cold["compile"],
        "cold / MJX": cold["compile"] / mjx["compile"],
        "warm / MJX": warm["compile"] / mjx["compile"],
        "MJX memory / ours": mjx["memory"] / ours["memory"],
        "all cores / one": warm["rate"] / one_core["rate"],
    }
    brax = (
        method.measure("brax", method.brax_model(scene), WORLDS, True)["rate"] if scene in SCENES else np.nan
    )
    return {**row, "x Brax": ours["rate"] / brax}


def chart(rows: dict[str, dict[str, float]]) -> Figure:
    figure = Figure(figsize=(9, 2.8), layout="constrained")
    panels = ("x MJX", "Gradient throughput, times MJX"), ("x MuJoCo", "Forward throughput, times MuJoCo C")
    for axes, (column, title) in zip(figure.subplots(1, 2, sharey=True), panels, strict=True):
        axes.bar_label(
            axes.barh(list(rows)[::-1], [row[column] for row in rows.values()][::-1]), fmt="%.3g", padding=2
        )
        axes.set(title=title, xmargin=0.12)
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("scenes", nargs="*", default=SCENES + FULL)
    parser.add_argument("--chart")
    arguments, rows = parser.parse_args(), {}
    for scene in arguments.scenes:
        rows[scene] = row = compare(scene)
        if len(rows) == 1:
            print(f"| Scene | {' | '.join(row)} |\n{'|---' * (len(row) + 1)}|")
        print(f"| {scene} | {' | '.join(f'{x:.3g}' for x in row.values())} |", flush=True)
    if main := [list(row.values()) for scene, row in rows.items() if scene in SCENES]:
        print(
            f"| geometric mean of the first five | {' | '.join(f'{x:.3g}' for x in np.exp(np.log(main).mean(0)))} |"
        )
    if arguments.chart:
        chart(rows).savefig(arguments.chart, dpi=100)
