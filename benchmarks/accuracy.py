"""Errors of Forcetrack, Brax and MJX on cases with known answers, in float64.

    python -m benchmarks.accuracy

MJX has elliptic cones, a high impedance ratio and its full solver, and bounces on the undamped
spring that its docs give for that. Brax slides in its generalized pipeline and bounces in its
positional one, the only exact one with an elasticity. Derivatives are taken in forward mode, which
MJX allows with any number of solver iterations.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from benchmarks import method
from forcetrack import sim
from tests.scenes import FLOOR, G, body, phases, xml

Play = Callable[[Any, Any, int], tuple[Any, Any]]  # (q, qd, steps) -> q and constraint forces


def forcetrack(text: str, bounces: bool) -> Play:
    system = sim.loads(text).with_contact("thing", "floor", restitution=1.0 if bounces else None)

    def play(q: Any, qd: Any, steps: int) -> tuple[Any, Any]:
        record = sim.rollout(system, sim.pipeline.init(system, q, qd), None, steps)
        return record.q, record.constraint_forces

    return play


def mjx(text: str, bounces: bool) -> Play:
    from mujoco import mjx

    model = mujoco.MjModel.from_xml_string(text)
    model.opt.cone, model.opt.impratio = mujoco.mjtCone.mjCONE_ELLIPTIC, 10
    model.geom_solref[:] = (-1e4, 0) if bounces else (0.005, 1)
    loaded, start = mjx.put_model(model, impl="jax"), mjx.make_data(model, impl="jax")

    def play(q: Any, qd: Any, steps: int) -> tuple[Any, Any]:
        def step(data: Any, _: None) -> Any:
            data = mjx.step(loaded, data)
            return data, (data.qpos, data.qfrc_constraint)

        return jax.lax.scan(step, start.replace(qpos=q, qvel=qd), length=steps)[1]

    return play


def brax(text: str, bounces: bool) -> Play:
    system = method.brax_system(mujoco.MjModel.from_xml_string(text))
    from brax.generalized import pipeline as generalized
    from brax.positional import pipeline as positional

    pipeline, system = (
        positional if bounces else generalized,
        system.replace(elasticity=jnp.ones(2) * bounces),
    )

    def play(q: Any, qd: Any, steps: int) -> tuple[Any, Any]:
        def step(state: Any, _: None) -> Any:
            state = pipeline.step(system, state, jnp.zeros(0))
            return state, (state.q, getattr(state, "qf_constraint", None))

        return jax.lax.scan(step, pipeline.init(system, q, qd), length=steps)[1]

    return play


def errors(engine: Callable[[str, bool], Play]) -> dict[str, float]:
    def scene(shape: str, size: Any, friction: float, gravity: Any) -> str:
        rough = f'<default><geom friction="{friction}"/></default>'
        return xml(FLOOR, body("thing", shape, size, mass=2), gravity=gravity, extra=rough)

    def pose(height: Any) -> Any:
        return jnp.array([0, 0, height, 1, 0, 0, 0], float)

    ball = engine(scene("sphere", 0.05, 0.5, (0, 0, 0)), True)
    rebound = jax.jacfwd(lambda height: ball(pose(height), -2 * jnp.eye(6)[2], 600)[0][-1, 2])
    tilt = np.radians(15)
    block = engine(scene("box", (0.1, 0.1, 0.02), 0.5, G * np.array([np.sin(tilt), 0, -np.cos(tilt)])), False)
    resting = block(pose(0.02), jnp.zeros(6), 2000)[0]
    cube = engine(scene("box", [0.1] * 3, 0.4, (0, 0, -G)), False)
    q, forces = cube(pose(0.1), jnp.array([8**0.5, 8**0.5, 0, 0, 0, 0]), 1600)
    return {
        "Elastic bounce: worst error in d(height)/d(start height) = -1 over 20 phases": abs(
            jax.vmap(rebound)(0.55 + phases(0.002)) + 1
        ).max(),
        "Block on a 15° slope: creep [µm/s]": 1e6 * abs(resting[-1, 0] - resting[999, 0]),
        "Cube sliding from 4 m/s at 45°: error in its distance [%]": 100
        * abs(np.hypot(*q[-1, :2]) / (8 / (0.4 * G)) - 1),
        "The same: worst error in its normal force after 20 ms [%]": 100
        * abs(forces[20:, 2] / (2 * G) - 1).max(),
        "The same: lift [mm]": 1e3 * max(q[:, 2].max() - 0.1, 0),
    }


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    columns = [errors(engine) for engine in (forcetrack, brax, mjx)]
    print("| Case | Forcetrack | Brax | MJX |\n|---|---|---|---|")
    for case in columns[0]:
        print(f"| {case} | {' | '.join(f'{column[case]:.2g}' for column in columns)} |")
