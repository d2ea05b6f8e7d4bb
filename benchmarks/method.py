"""The job that every engine is timed on: closed-loop rollouts, and a gradient through them."""

import contextlib
import io
import json
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import mujoco.rollout
import numpy as np

from forcetrack import sim
from forcetrack.training.config.loader import shipped
from tests import robots
from tests.scenes import FLOOR, body, xml

STEPS = 100
_PUSH = '<actuator><motor joint="cube" gear="1 0 0 0 0 0" ctrlrange="-10 10"/></actuator>'
_CUBE = xml(
    FLOOR,
    body("cube", "box", [0.05] * 3, (0, 0, 0.15), 0.4, (20, 10, 0)),
    step=0.002,
    extra=_PUSH + '<default><geom friction="0.5"/></default>',
)


def model(scene: str) -> Any:
    """ball, cube, the name of one of Brax's robots, or package/name."""
    if scene == "cube":
        return mujoco.MjModel.from_xml_string(_CUBE)
    if scene == "ball":
        return mujoco.MjModel.from_xml_path(str(shipped()["ball_hold"].parent / "scenes" / "ball.xml"))
    return mujoco.MjModel.from_xml_path(str(robots.path(scene if "/" in scene else f"brax/{scene}")))


def inputs(model: Any, worlds: int) -> tuple[np.ndarray, np.ndarray]:
    """The weights of the policy, and a start velocity for each world."""
    rng = np.random.default_rng(0)
    weights, velocities = (
        0.1 * rng.normal(size=(model.nu, model.nq + model.nv)),
        0.5 * rng.normal(size=(worlds, model.nv)),
    )
    return weights.astype(np.float32), velocities.astype(np.float32)


def policy(weights: Any, q: Any, qd: Any) -> jax.Array:
    return jnp.tanh(weights @ jnp.concatenate([q, qd]))


def forcetrack(model: Any, steps: int, engine: str = "forcetrack") -> Callable[..., jax.Array]:
    system = sim.load(model).with_engine(engine)

    def forces(weights: Any, qd: Any) -> jax.Array:
        state = sim.pipeline.init(system, system.init_q, qd)
        return sim.rollout(system, state, lambda s: policy(weights, s.q, s.qd), steps).constraint_forces

    return forces


def mjx(model: Any, steps: int) -> Callable[..., jax.Array]:
    """At its fastest setting, which is also the only one that reverse mode accepts."""
    with contextlib.redirect_stdout(io.StringIO()):
        from mujoco import mjx
    model.opt.iterations, model.opt.ls_iterations = 1, 4
    model.opt.solver, model.opt.integrator = mujoco.mjtSolver.mjSOL_NEWTON, mujoco.mjtIntegrator.mjINT_EULER
    loaded, start = mjx.put_model(model, impl="jax"), mjx.make_data(model, impl="jax")

    def forces(weights: Any, qd: Any) -> jax.Array:
        def step(data: Any, _: None) -> tuple[Any, jax.Array]:
            data = mjx.step(loaded, data.replace(ctrl=policy(weights, data.qpos, data.qvel)))
            return data, data.qfrc_constraint

        return jax.lax.scan(step, start.replace(qvel=qd), length=steps)[1]

    return forces


def brax_model(scene: str) -> Any:
    """Brax needs the bodies that have no joint to be fused with their parents."""
    if scene in ("ball", "cube"):
        return model(scene)
    from brax.io import mjcf

    return mujoco.MjModel.from_xml_string(mjcf.fuse_bodies(robots.path(f"brax/{scene}").read_text()))


def brax_system(model: Any) -> Any:
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        from brax.io import mjcf

        return mjcf.load_model(model).replace(mj_model=None)


def brax(model: Any, steps: int) -> Callable[..., jax.Array]:
    system = brax_system(model)
    from brax.generalized import pipeline

    def forces(weights: Any, qd: Any) -> jax.Array:
        def step(state: Any, _: None) -> tuple[Any, jax.Array]:
            state = pipeline.step(system, state, policy(weights, state.q, state.qd))
            return state, state.qf_constraint

        return jax.lax.scan(step, pipeline.init(system, jnp.asarray(model.qpos0, float), qd), length=steps)[1]

    return forces


ENGINES = {"forcetrack": forcetrack, "xla": lambda *job: forcetrack(*job, "xla"), "mjx": mjx, "brax": brax}


def best(function: Callable[[], Any], seconds: float = 1.5) -> float:
    """The shortest of at least three runs, after one to warm up."""
    jax.block_until_ready(function())
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        jax.block_until_ready(function())
        times.append(time.perf_counter() - start)
    return min(times)


def measure(engine: str, model: Any, worlds: int, gradient: bool, steps: int = STEPS) -> dict[str, float]:
    """World-steps per second, the seconds to trace and compile, and the bytes of XLA's buffers."""
    forces, arguments = ENGINES[engine](model, steps), jax.device_put(inputs(model, worlds))

    def loss(weights: Any, velocities: Any) -> jax.Array:
        return jnp.mean(
            (jax.vmap(forces, (None, 0))(weights, velocities)[..., min(2, model.nv - 1)] - 1) ** 2
        )

    start = time.perf_counter()
    compiled = jax.jit(jax.grad(loss) if gradient else loss).lower(*arguments).compile()
    seconds = time.perf_counter() - start
    rate = worlds * steps / best(lambda: compiled(*arguments))
    return {"rate": rate, "compile": seconds, "memory": compiled.memory_analysis().temp_size_in_bytes}


def measure_mujoco(model: Any, worlds: int, threads: int) -> float:
    """`mujoco.rollout` is open loop, so it replays the actions that the policy took in MuJoCo."""
    model.opt.integrator = mujoco.mjtIntegrator.mjINT_EULER
    weights, velocities = inputs(model, worlds)
    actions, starts = np.zeros((worlds, STEPS, model.nu)), np.zeros((worlds, 1 + model.nq + model.nv))
    starts[:, 1:] = np.hstack([np.tile(model.qpos0, (worlds, 1)), velocities])
    data = mujoco.MjData(model)
    for world, velocity in enumerate(velocities):
        mujoco.mj_resetData(model, data)
        data.qvel = velocity
        for step in range(STEPS):
            actions[world, step] = data.ctrl = np.tanh(weights @ np.concatenate([data.qpos, data.qvel]))
            mujoco.mj_step(model, data)
    datas = [mujoco.MjData(model) for _ in range(threads)]
    with mujoco.rollout.Rollout(nthread=threads if threads > 1 else 0) as runner:
        return worlds * STEPS / best(lambda: runner.rollout(model, datas, starts, actions))


def in_new_process(scene: str, worlds: int, prefix: tuple[str, ...] = ()) -> dict[str, float]:
    """Forcetrack's gradient, with only the disk cache to help."""
    command = [*prefix, sys.executable, "-m", "benchmarks.method", scene, str(worlds)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


if __name__ == "__main__":
    print(json.dumps(measure("forcetrack", model(sys.argv[1]), int(sys.argv[2]), gradient=True)))
