"""Load every model of Menagerie, Gymnasium, Brax and the dm_control suite, and try to break it.

    python -m benchmarks.robots [--forward] [package/model ...]

Menagerie's robots are those under MENAGERIE_ROOT, if it is set. dm_control is optional:
`pip install --no-deps dm_control` is enough for its models.
"""

import argparse
import os
import warnings
from pathlib import Path

import jax
import mujoco
import mujoco_menagerie
import numpy as np

from benchmarks.menagerie import start
from forcetrack import sim
from tests import robots
from tests.sim.test_against_mujoco import assert_same_dynamics

WORLDS, SECONDS, HOLD = 256, 5, 5
COLUMNS = (
    "Model",
    "Gap error [µm]",
    "Not finite",
    "Unconverged",
    "Out of room",
    "Gradients not finite",
    "Resting force error",
)


def names() -> list[str]:
    root = Path(os.environ.get("MENAGERIE_ROOT", os.devnull))
    return [f"menagerie/{x}" for x in mujoco_menagerie.names() if (root / x).is_dir()] + robots.installed()


def load(name: str) -> sim.System:
    return sim.load(name.replace("/", ":", 1) if name.startswith("menagerie/") else robots.path(name))


def gap_error(system: sim.System, poses: np.ndarray) -> float:
    """[m] The largest, over 24 pairs picked at random, in poses with no deep overlap."""
    model, data, errors = system.source.model, mujoco.MjData(system.source.model), [0.0]
    model.opt.ccd_tolerance, model.opt.ccd_iterations = 1e-9, 500
    states, pairs = jax.vmap(lambda q: sim.pipeline.init(system, q))(poses), system.topology.pairs
    for pair in np.random.default_rng(0).permutation(len(pairs.geoms))[:24]:
        for q, ours in zip(poses, system.forces(states).gap(*system.pair_names[pair]), strict=True):
            data.qpos = q
            mujoco.mj_kinematics(model, data)
            theirs = mujoco.mj_geomDistance(model, data, *pairs.geoms[pair], 10.0, None)
            errors.append(abs(ours + pairs.margin[pair] - theirs) * (theirs > -0.005))
    return max(errors)


def examine(name: str, with_gradients: bool) -> list[str]:
    try:
        system = load(name)
    except sim.SceneError as error:
        return [f"refused: {str(error).split(': ', 1)[1]}", *[""] * 5]
    with jax.enable_x64(True):
        assert_same_dynamics(load(name))
    steps, data = round(SECONDS / float(system.timestep)), start(system.source.model)
    state = sim.pipeline.init(system, data.qpos, data.qvel)
    low, high = np.nan_to_num(system.parameters.actuator_control_range, posinf=1, neginf=-1).T
    actions = (
        np.random.default_rng(0).uniform(low, high, (WORLDS, steps // HOLD, system.nu)).astype(np.float32)
    )

    @jax.jit
    @jax.vmap
    def run(actions: jax.Array) -> tuple[jax.Array, ...]:
        record = sim.rollout(system, state, actions, substeps=HOLD)
        ground = record.contact_force("world")[-20:, 2].mean() if _is_legged(name) else 0.0
        return record.health, record.q[-1], ground

    def cost(actions: jax.Array) -> jax.Array:
        return (sim.rollout(system, state, actions, substeps=HOLD).velocities ** 2).mean()

    health, poses, _ = run(actions)
    flags = (
        sim.Health.NOT_FINITE,
        sim.Health.NOT_CONVERGED | sim.Health.OUT_OF_IMPACTS,
        sim.Health.TOO_MANY_CONTACTS,
    )
    row = [
        f"{1e6 * gap_error(system, np.asarray(poses[:8])):.1f}",
        *(str((health & x).any(1).sum()) for x in flags),
        "",
        "",
    ]
    if with_gradients:
        row[-2] = str(
            WORLDS
            - np.isfinite(jax.jit(jax.vmap(jax.grad(cost)))(actions[:, : 100 // HOLD])).all((1, 2)).sum()
        )
    if _is_legged(name):
        weight = system.parameters.body_mass.sum() * system.gravity[2]
        row[-1] = f"{abs(run(0 * actions)[2][0] / weight - 1):.2%}"
    return row


def _is_legged(name: str) -> bool:
    package, model = name.split("/")[:2]
    if package == "menagerie":
        return mujoco_menagerie.get(model).category in ("biped", "humanoid", "quadruped")
    return any(kind in model for kind in robots.LEGGED)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parser = argparse.ArgumentParser()
    parser.add_argument("models", nargs="*", default=names())
    parser.add_argument("--forward", action="store_true")
    arguments = parser.parse_args()
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    for model in arguments.models:
        print(f"| {model} | {' | '.join(examine(model, not arguments.forward))} |", flush=True)
