"""Fit a cube to the ContactNets tosses, and predict others open loop.

python -m benchmarks.tosses FOLDER [--out DIR] [key=value ...]

FOLDER holds train.npz and test.npz, with arrays of (toss, sample, number) that are padded with NaN.
"""

import argparse
import itertools
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np
from scipy.spatial.transform import Rotation

from forcetrack import sim, training, viz

RATE, SIDE, SUBSTEPS = 148, 0.1048, 4
CLEAR = 0.005  # [m] A sample counts as flight while every corner has been this far above the table.
SCENE = f"""<mujoco><option timestep="{1 / RATE / SUBSTEPS}"/><worldbody><geom name="table" type="plane" size="1 1 1"/>
<body name="cube"><freejoint/><geom name="cube" type="box" size="{SIDE / 2} {SIDE / 2} {SIDE / 2}" mass="0.37"/></body>
</worldbody></mujoco>"""


def fit(low: float, high: float, start: float) -> dict[str, Any]:
    return {"fit": [low, high], "start": start}


def experiment(scene: Path, tosses: Path) -> dict[str, Any]:
    """Lengths read low in these data, so gravity is what their free fall shows, and the size is fitted."""
    law = {"friction": fit(0.05, 1, 0.3), "stiffness": fit(1e3, 1e6, 1e4), "damping": fit(1, 1e3, 30)}
    return {
        "scene": str(scene),
        "trials": str(tosses),
        "rate": RATE,
        "contacts": [{"between": ["cube", "table"], **law}],
        "geoms": {"cube": {"size": fit(0.045, 0.06, SIDE / 2)}},
        "bodies": {"cube": {"inertia": fit(4e-4, 1.6e-3, 8.1e-4)}},
        "options": {"gravity": [0, 0, -9.61]},
        "measured": {
            "position": {"of": "cube", "offset": [0, 0, fit(-0.005, 0.005, 0)]},
            "quaternion": {"kind": "rotation", "of": "cube"},
            "velocity": {"of": "cube", "start_only": True},
            "spin_body": {"kind": "spin", "of": "cube", "start_only": True},
        },
        "search": {"starts": 2, "holdout": 0.1},
    }


def raw_start(toss: dict[str, np.ndarray], gravity: np.ndarray) -> np.ndarray:
    return np.concatenate([toss[name][0] for name in ("position", "quaternion", "velocity", "spin_body")])


def flight_start(toss: dict[str, np.ndarray], gravity: np.ndarray) -> np.ndarray:
    """A parabola and a steady spin through the samples before the first impact."""
    corners, flight = np.array(list(itertools.product([-SIDE / 2, SIDE / 2], repeat=3))), []
    for position, quaternion in zip(toss["position"], toss["quaternion"], strict=True):
        turn = Rotation.from_quat(quaternion, scalar_first=True)
        if position[2] + turn.apply(corners)[:, 2].min() < CLEAR:
            break
        flight.append(turn)
    if len(flight) < 4:
        return raw_start(toss, gravity)
    time, turns = np.arange(len(flight))[:, None] / RATE, Rotation.concatenate(flight)
    velocity, position = np.polyfit(time[:, 0], toss["position"][: len(flight)] - gravity * time**2 / 2, 1)
    middle = turns[len(flight) // 2]
    spin, turn = np.polyfit(time[:, 0], (middle.inv() * turns).as_rotvec(), 1)
    return np.concatenate(
        [position, (middle * Rotation.from_rotvec(turn)).as_quat(scalar_first=True), velocity, spin]
    )


def score(fitted: Any, path: Path, start: Any) -> tuple[float, float]:
    """The mean position error [% of the side] and angle [degrees] within a toss, then over tosses."""
    data, system = dict(np.load(path)), fitted.system
    offset = np.array([0, 0, fitted.values.get("measured.position.offset.2", 0)])
    tosses = [
        {name: x[i, :length] for name, x in data.items() if x.ndim == 3}
        for i, length in enumerate(data["length"])
    ]
    starts = np.array([start(toss, np.asarray(system.gravity)) for toss in tosses])
    starts[:, :3] -= offset

    def poses(state: jax.Array) -> jax.Array:
        first = sim.pipeline.init(system, state[:7], state[7:])
        return jax.numpy.vstack(
            [first.q, sim.rollout(system, first, None, int(data["length"].max()), SUBSTEPS).q]
        )

    errors = []
    for toss, q in zip(tosses, np.asarray(jax.jit(jax.vmap(poses))(starts)), strict=True):
        q = q[: len(toss["position"])]
        ours, theirs = (Rotation.from_quat(x, scalar_first=True) for x in (q[:, 3:], toss["quaternion"]))
        distance = np.linalg.norm(q[:, :3] + offset - toss["position"], axis=1)
        errors.append([100 * distance.mean() / SIDE, np.degrees((ours.inv() * theirs).magnitude().mean())])
    return tuple(np.mean(errors, 0))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--sets", nargs="+", default=["train", "test"])
    parser.add_argument("--plot")
    arguments = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as folder:
        (scene := Path(folder, "cube.xml")).write_text(SCENE)
        found = training.identify(
            experiment(scene, arguments.folder.resolve() / "train.npz"), arguments.overrides
        )
    print(
        found, "\n| Tosses | Start | Position [% of the side] | Rotation [°] |\n|---|---|---|---|", sep="\n"
    )
    for name, (label, start) in itertools.product(
        arguments.sets, {"raw first sample": raw_start, "from the flight": flight_start}.items()
    ):
        print(
            "| {} | {} | {:.1f} | {:.1f} |".format(
                name, label, *score(found, arguments.folder / f"{name}.npz", start)
            )
        )
    if arguments.plot:
        viz.plot_fit(found).savefig(arguments.plot, dpi=80)
