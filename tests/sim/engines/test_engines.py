"""Brax and MJX behind our pipeline."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from forcetrack import sim
from tests.scenes import FLOOR, G, body, motors, run, scene

SLIDES = '<joint name="x" type="slide" axis="1 0 0"/><joint name="z" type="slide"/>'


@pytest.fixture(autouse=True)
def _rank_promotion():
    with jax.numpy_rank_promotion("allow"):
        yield


def puck():
    ball = body("ball", "sphere", 0.1, (0, 0, 0.11), joint=SLIDES)
    return scene(FLOOR, ball, step=0.002, extra=motors(("x", 1), ("z", 1)))


@pytest.mark.parametrize("engine", ["brax", "mjx"])
def test_one_record_on_every_engine(engine):
    system = (
        puck().with_body("ball", mass=2.0).with_contact("ball", "floor", friction=0.4).with_engine(engine)
    )

    def hold(lift):
        record = run(system, 300, act=jnp.stack([1.0, lift]))
        return record.contact_force("ball", "floor")[-1, 2], record

    (force, record), slope = jax.value_and_grad(hold, has_aux=True)(5.0)
    assert force == pytest.approx(2 * G - 5, rel=0.01)
    assert np.isfinite(slope)
    np.testing.assert_allclose(record.contact_force("ball")[:, ::2], record.constraint_forces, atol=1e-3)
    np.testing.assert_allclose(record.position("ball")[:, 2], 0.11 + record.q[:, 1], atol=1e-6)


def test_mjx_moves_as_mujoco_does():
    system = puck()
    data = mujoco.MjData(system.source.model)
    data.ctrl = 3, -1
    mujoco.mj_step(system.source.model, data, 100)
    np.testing.assert_allclose(
        run(system.with_engine("mjx"), 100, act=[3.0, -1.0]).q[-1], data.qpos, atol=1e-5
    )


def test_what_an_engine_cannot_honour_is_refused():
    free = scene(FLOOR, body("ball", "sphere", 0.1), extra=motors(("ball", [0, 0, 1, 0, 0, 0])))
    with pytest.raises(sim.SceneError, match="brax engine cannot honour an actuator that is not on a hinge"):
        run(free.with_engine("brax"), 1)
    with pytest.raises(sim.SceneError, match="mjx engine cannot honour a restitution"):
        run(free.with_engine("mjx").with_contact("ball", "floor", restitution=0.5), 1)
    with pytest.raises(sim.InputError, match="did you mean 'mjx'"):
        free.with_engine("mj")


@pytest.mark.parametrize("engine", ["brax", "mjx", "mujoco"])
def test_a_jitted_function_may_close_over_the_system(engine):
    system = puck().with_engine(engine)
    shapes = jax.eval_shape(jax.jit(lambda speed: run(system, 5, qd={0: speed}).q), 1.0)
    assert shapes.shape == (5, system.nq)


def test_mujoco_serves_several_threads_at_once():
    ball = scene(FLOOR, body("ball", "sphere", 0.1, (0, 0, 0.1))).with_engine("mujoco")
    roll, speeds = jax.jit(lambda speed: run(ball, 200, qd={0: speed}).q), [1.0, -2.0, 3.0, -4.0]
    alone = [np.asarray(roll(speed)) for speed in speeds]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(lambda x: np.asarray(roll(x)), speeds)), alone)


def test_mujoco_takes_our_contact_parameters():
    ball = scene(FLOOR, body("ball", "sphere", 0.1, (0, 0, 0.1))).with_engine("mujoco")
    soft = ball.with_contact("ball", "floor", stiffness=5e3, damping=100, friction=0.3).with_body(
        "ball", mass=2.0
    )
    record = run(soft, 500, qd={0: 1.4})
    assert run(soft, 500).gap("ball")[-1] == pytest.approx(-2 * G / 5e3, rel=0.01)
    assert record.contact_force("ball")[-1, 2] == pytest.approx(2 * G, rel=1e-3)
    assert record.velocities[-1, 0] == pytest.approx(1, rel=0.03)
    bouncy = run(ball.with_contact("ball", "floor", restitution=0.7), 60, q={2: 0.13}, qd={2: -3.0})
    assert bouncy.velocities[:, 2].max() == pytest.approx(0.7 * 3.1, rel=0.15)
    with pytest.raises(sim.SceneError, match="no derivatives"):
        jax.grad(lambda speed: run(soft, 2, qd={0: speed}).q.sum())(1.0)


@pytest.mark.parametrize("engine", ["forcetrack", "mujoco"])
def test_a_mocap_body_has_its_velocity_in_the_record(engine):
    paddle = '<body name="paddle" mocap="true"><geom size="0.1"/></body>'
    system = scene(paddle, body("ball", "sphere", 0.1, (0, 0, 1))).with_engine(engine)

    def path(time):
        return jnp.array([[0.0, 0, 0, 1, 0, 0, 0]]).at[0, 0].set(0.5 * time)

    record = sim.rollout(system, sim.pipeline.init(system), None, 4, 3, mocap=path)
    np.testing.assert_allclose(record.velocity("paddle"), [[0.5, 0, 0]] * 4, atol=1e-4)
