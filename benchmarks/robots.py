"""Load every model of Gymnasium, Brax and the dm_control suite, and try to break it.

    python -m benchmarks.robots [package/model ...]

dm_control is optional: `pip install --no-deps dm_control` is enough for its models.
"""

import sys
import warnings

import jax
import numpy as np

from forcetrack import sim
from tests import robots
from tests.sim.test_against_mujoco import assert_same_dynamics

WORLDS, SECONDS, HOLD = 256, 10, 5


def examine(name: str) -> list[str]:
    try:
        system = sim.load(robots.path(name))
    except sim.SceneError as error:
        return [f"refused: {str(error).split(': ', 1)[1]}", "", "", "", ""]
    with jax.enable_x64(True):
        assert_same_dynamics(sim.load(robots.path(name)))
    steps, start = round(SECONDS / float(system.timestep)), sim.pipeline.init(system)
    low, high = np.nan_to_num(system.parameters.actuator_control_range, posinf=1, neginf=-1).T
    actions = np.random.default_rng(0).uniform(low, high, (WORLDS, steps // HOLD, system.nu))

    def cost(actions: jax.Array) -> jax.Array:
        return (sim.rollout(system, start, actions, substeps=HOLD).velocities ** 2).mean()

    health = jax.jit(jax.vmap(lambda a: sim.rollout(system, start, a, substeps=HOLD).health))(actions)
    gradients = jax.jit(jax.vmap(jax.grad(cost)))(actions[:, : 100 // HOLD])
    flagged = [
        int((health & flag).any(1).sum()) for flag in (sim.Health.NOT_FINITE, sim.Health.NOT_CONVERGED)
    ]
    finite = np.isfinite(gradients).all((1, 2)).sum()
    return ["runs", *map(str, flagged), str(WORLDS - finite), _weight_error(name, system, steps)]


def _weight_error(name: str, system: sim.System, steps: int) -> str:
    if not any(kind in name for kind in robots.LEGGED):
        return ""
    record = sim.rollout(system, sim.pipeline.init(system), None, 10, steps // 10)
    weight = system.parameters.body_mass.sum() * system.gravity[2]
    return f"{abs(record.contact_force('world')[-1, 2] / weight - 1):.2%}"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(
        "| Model | Loads | Worlds not finite | Worlds ever unconverged | Gradients not finite | Resting force error |"
    )
    print("|---|---|---|---|---|---|")
    for name in sys.argv[1:] or robots.installed():
        print(f"| {name} | {' | '.join(examine(name))} |", flush=True)
