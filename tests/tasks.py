"""Small tasks for the tests."""

import json

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from forcetrack import training
from tests.scenes import FLOOR, body, motors, xml

QUICK = ["train.updates=6", "episode.seconds=0.4", "episode.start_gap=[0, 0.01]"]
LIFT = motors(("ball", [0, 0, 1, 0, 0, 0]))
PERIOD = 0.004


def own_task(folder, mass=1.0, radius=0.1, contact="stiffness: 2e4", force=1.0, extra=LIFT):
    ball = body("ball", "sphere", radius, (0, 0, radius + 0.2), mass)
    (folder / "scene.xml").write_text(xml(FLOOR, ball, step=0.002, extra=extra))
    (folder / "task.yaml").write_text(
        f"scene: scene.xml\ncontacts: [{{between: [ball, floor], {contact}}}]\n"
        f"targets: {{floor: {{between: [ball, floor], value: {force}}}}}\nepisode: {{seconds: 2}}\n"
    )
    return folder / "task.yaml"


def overrides(**sections):
    return [f"{key}={json.dumps(value)}" for key, value in sections.items()]


def ball_task(**sections):
    """ball_hold, short and near the floor, with some sections replaced."""
    return training.load_task("ball_hold", [*QUICK, *overrides(**sections)])


def target(**signal):
    return {"floor": {"between": ["ball", "floor"], **signal}}


class Wave(eqx.Module):
    """A controller that looks at nothing."""

    mean: float = 5.0
    amplitude: float = 3.0

    def start(self):
        return jnp.zeros(())

    def __call__(self, observation, step):
        return jnp.atleast_1d(self.mean + self.amplitude * jnp.sin(0.2 * step)), step + 1


def episodes(task, controller=None, count=2):
    """Records and costs, in NumPy."""
    keys = jax.random.split(jax.random.key(0), count)
    run = eqx.filter_jit(lambda task: jax.vmap(lambda key: task.episode(controller or Wave(), key))(keys))
    return jax.tree.map(np.asarray, run(task))
