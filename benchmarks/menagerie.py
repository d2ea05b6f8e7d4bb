"""Speed on Menagerie's robots, unchanged, against MuJoCo C in one run.

python -m benchmarks.menagerie [--forward] [NAME[/ENTRY] ...]
"""

import argparse
import os
import tempfile
import time
from typing import Any

import jax
import mujoco
import mujoco.rollout
import numpy as np

from benchmarks.method import best
from forcetrack import sim

WORLDS, STEPS = 256, 250
ROBOTS = [
    "franka_emika_panda",
    "universal_robots_ur5e",
    "kuka_iiwa_14",
    "robotiq_2f85",
    "unitree_go2",
    "unitree_g1",
    "agility_cassie",
    "shadow_hand",
]


def start(model: Any) -> Any:
    data = mujoco.MjData(model)
    if model.nkey:
        mujoco.mj_resetDataKeyframe(model, data, 0)
    return data


def smooth_actions(model: Any, worlds: int, steps: int) -> np.ndarray:
    """Sines about the keyframe's controls, which differ by world and span a tenth of each range."""
    low, high = np.where(model.actuator_ctrllimited[:, None], model.actuator_ctrlrange, [-1, 1]).T
    rate, phase = np.random.default_rng(0).uniform(
        [[[[0.5]]], [[[0]]]], [[[[2]]], [[[1]]]], (2, worlds, 1, model.nu)
    )
    waves = np.sin(2 * np.pi * (rate * model.opt.timestep * np.arange(steps)[None, :, None] + phase))
    return np.clip(start(model).ctrl + (high - low) / 20 * waves, low, high)


def mujoco_seconds(model: Any, actions: np.ndarray) -> float:
    data, cores = start(model), len(os.sched_getaffinity(0))
    state = np.zeros(mujoco.mj_stateSize(model, mujoco.mjtState.mjSTATE_FULLPHYSICS))
    mujoco.mj_getState(model, data, state, mujoco.mjtState.mjSTATE_FULLPHYSICS)
    datas = [mujoco.MjData(model) for _ in range(cores)]
    with mujoco.rollout.Rollout(nthread=cores) as runner:
        return best(lambda: runner.rollout(model, datas, state[None], actions))


def compare(name: str, with_gradient: bool) -> dict[str, float]:
    system = sim.load(f"menagerie:{name}")
    model = system.source.model
    actions, data = smooth_actions(model, WORLDS, STEPS), start(model)
    state, ours = sim.pipeline.init(system, data.qpos, data.qvel), jax.device_put(actions.astype(np.float32))

    def states(actions: jax.Array) -> Any:
        """What `mujoco.rollout` gives, and the flags."""
        record = sim.rollout(system, state, actions)
        return record.q, record.velocities, record.health

    def timed(function: Any) -> tuple[Any, float, float]:
        began = time.perf_counter()
        compiled = jax.jit(jax.vmap(function)).lower(ours).compile()
        return compiled, time.perf_counter() - began, best(lambda: compiled(ours))

    row, peer = {}, mujoco_seconds(model, actions)
    if with_gradient:  # First, so that nothing is cached for it.
        _, compiling, seconds = timed(jax.grad(lambda x: (states(x)[1] ** 2).mean()))
        row = {"with gradient, x MuJoCo": peer / seconds, "its cold compile [s]": compiling}
    forward, _, seconds = timed(states)
    return {
        "forward [M/s]": WORLDS * STEPS / seconds / 1e6,
        "x MuJoCo": peer / seconds,
        "whole record, x MuJoCo": peer / timed(lambda x: sim.rollout(system, state, x))[2],
        **row,
        "worlds flagged": forward(ours)[2].any(1).sum().item(),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("robots", nargs="*", default=ROBOTS)
    parser.add_argument("--forward", action="store_true")
    arguments, rows = parser.parse_args(), []
    for robot in arguments.robots:
        with tempfile.TemporaryDirectory() as os.environ["FORCETRACK_CACHE"]:
            rows.append(compare(robot, not arguments.forward))
        if len(rows) == 1:
            print(f"| Robot | {' | '.join(rows[0])} |\n{'|---' * (len(rows[0]) + 1)}|")
        print(f"| {robot} | {' | '.join(f'{x:.3g}' for x in rows[-1].values())} |", flush=True)
    means = np.exp(np.log([list(row.values())[:-1] for row in rows]).mean(0))
    print(f"| geometric mean | {' | '.join(f'{x:.3g}' for x in means)} | |")
