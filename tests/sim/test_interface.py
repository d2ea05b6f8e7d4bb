"""The pipeline and the rollout as user code meets them: transformations, inputs and mistakes."""

import os
import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct

from forcetrack import sim
from forcetrack.sim import pipeline
from tests import robots
from tests.scenes import FLOOR, G, body, motors, run, xml

BALL = xml(
    FLOOR, body("ball", "sphere", 0.1, (0, 0, 0.11)), step=0.002, extra=motors(("ball", [0, 0, 1, 0, 0, 0]))
)


@pytest.fixture
def ball():
    return sim.loads(BALL)


def brax_system(text):
    from brax.io import mjcf

    with jax.numpy_rank_promotion("allow"):
        return mjcf.loads(text)


class Simulation(struct.PyTreeNode):
    system: object
    state: object
    positions: jax.Array
    velocities: jax.Array
    forces: jax.Array


@pytest.mark.filterwarnings("ignore:Brax System")
def test_a_loop_written_for_brax():
    system, steps = brax_system(BALL), 100

    @eqx.filter_jit
    @eqx.filter_value_and_grad
    def loss(inputs):
        controller, mass = inputs
        heavy = system.tree_replace({"link.inertia.mass": mass[None]})
        state = pipeline.init(heavy, heavy.init_q, jnp.zeros(heavy.qd_size()))

        def body(i, now):
            force = controller(jnp.array([now.state.x.pos[0, 2], now.state.qd[2]]))
            return now.replace(
                state=pipeline.step(now.system, now.state, force),
                positions=now.positions.at[i].set(now.state.x.pos[0]),
                velocities=now.velocities.at[i].set(now.state.qd),
                forces=now.forces.at[i].set(now.state.qf_constraint),
            )

        history = jnp.zeros((steps, 3)), jnp.zeros((steps, 6)), jnp.zeros((steps, 6))
        end = jax.lax.fori_loop(0, steps, body, Simulation(heavy, state, *history))
        return jnp.linalg.norm(end.forces[-25:, 2] - 1.0)

    controller = eqx.nn.Linear(2, 1, key=jax.random.key(0))
    value, (slopes, mass_slope) = loss((controller, jnp.array(2.0)))
    lift = float(controller(jnp.array([0.1, 0.0]))[0])
    assert float(value) == pytest.approx(5 * (2 * G - lift - 1), rel=1e-3)
    np.testing.assert_allclose(
        [slopes.bias[0], *slopes.weight[0], mass_slope], [-5, -0.5, 0, 5 * G], atol=0.02
    )


@pytest.mark.filterwarnings("ignore:Brax System")
@pytest.mark.parametrize(
    ("place", "value", "edit"),
    [
        ("gravity", np.array([0, 0, -3.0]), lambda m: np.copyto(m.opt.gravity, [0, 0, -3.0])),
        ("opt.timestep", 0.001, lambda m: setattr(m.opt, "timestep", 0.001)),
        ("dof.damping", np.full(6, 3.0), lambda m: np.copyto(m.dof_damping, 3.0)),
        ("dof_damping", np.full(6, 3.0), lambda m: np.copyto(m.dof_damping, 3.0)),
        ("actuator.gear", np.full(3, 50.0), lambda m: np.copyto(m.actuator_gear[:, 0], 50.0)),
        ("geom_friction", np.full((5, 3), 0.1), lambda m: np.copyto(m.geom_friction, 0.1)),
    ],
)
def test_values_replaced_on_a_brax_system_count(place, value, edit):
    import copy

    system = brax_system(robots.path("brax/hopper").read_text())
    model = copy.copy(system.mj_model)
    edit(model)
    replaced = system.tree_replace({place: jnp.asarray(value)})
    ends = [run(sim.load(s), 100, act=[0.1, -0.2, 0.1]).q[-1] for s in (replaced, model, system)]
    np.testing.assert_allclose(ends[0], ends[1], atol=2e-3)
    assert abs(ends[0] - ends[2]).max() > 0.01


def test_memory_is_carried_and_may_not_change(ball):
    def counting(state, memory):
        return memory["sum"][None], {"sum": memory["sum"] + 1}

    state = pipeline.init(ball)
    record = sim.rollout(ball, state, counting, 5, 2, memory={"sum": 0.0})
    assert record.actions[:, 0].tolist() == [0, 1, 2, 3, 4]
    assert (record.memory["sum"], record.state.steps) == (5, 10)
    with pytest.raises(sim.InputError, match=r"memory\['sum'\] changed from shape \(\) .* to shape \(2,\)"):
        sim.rollout(ball, state, lambda *_: ([0.0], {"sum": jnp.zeros(2)}), 5, memory={"sum": 0.0})
    with pytest.raises(sim.InputError, match=r"memory changed .*int32.* to .*float32"):
        sim.rollout(ball, state, lambda _, count: ([0.0], count + 0.5), 5, memory=jnp.int32(0))
    with pytest.raises(sim.InputError, match=r"state.qd has shape \(7,\), but this scene needs \(6,\)"):
        sim.rollout(ball, state.replace(qd=state.q), None, 5)


def test_types_are_kept_and_step_compiles_once(precision, ball, caplog):
    start = pipeline.init(ball, [0, 0, 1, 1, 0, 0, 0], np.zeros(6, np.int64))
    state = pipeline.step(ball, start, 1.0)
    with jax.log_compiles():
        for act in (1, [2], np.ones(1), np.ones(1, np.int64), jnp.ones(1), np.float32(1)):
            state = pipeline.step(ball, state, act)
    assert "_step" not in caplog.text
    assert jax.tree.map(jax.typeof, state) == jax.tree.map(jax.typeof, start)
    assert (state.q.dtype, state.steps.dtype) == (precision, "int32")


def test_a_system_loaded_in_one_precision_runs_in_the_other(ball):
    single = run(ball, 50).q
    with jax.enable_x64(True):
        double = run(ball, 50).q
    assert (single.dtype, double.dtype) == ("float32", "float64")
    np.testing.assert_allclose(single, double, atol=1e-6)


class Outside:
    def __array__(self, dtype=None, copy=None):
        return np.full((7, 1), 2.0)


@pytest.mark.parametrize("actions", [Outside(), [[2]] * 7, [2.0] * 7, np.full((7, 1), 2)])
def test_sizes_are_read_from_outside_arrays(ball, actions):
    record = sim.rollout(ball, pipeline.init(ball), actions)
    np.testing.assert_allclose(record.velocities[:, 2], (2 - G) * 0.002 * np.arange(1, 8), rtol=1e-5)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda s, x: sim.rollout(s, x, np.zeros((3, 1)), 4), "steps is 4, but control has only 3 rows"),
        (lambda s, x: sim.rollout(s, x, np.zeros((3, 2))), r"needs \(steps, 1\)"),
        (lambda s, x: sim.rollout(s, x, lambda _: jnp.zeros(2), 3), r"act has shape \(2,\)"),
        (lambda s, x: sim.rollout(s, x, None, 0), "steps must be a positive whole number"),
        (lambda s, x: sim.rollout(s, x, None, 3, -1), "substeps must be a positive"),
        (lambda s, x: sim.rollout(s, x), "steps is needed"),
        (lambda s, x: pipeline.step(s, x, [1, 2]), r"act has shape \(2,\), but this scene needs \(1,\)"),
        (lambda s, x: pipeline.step(s, x, [np.nan]), "act must be finite"),
        (lambda s, x: pipeline.init(s, np.zeros(7)), "zero quaternion for joint 'ball'"),
        (lambda s, x: s.with_body("bal", mass=1), "no body 'bal'; did you mean 'ball'"),
        (lambda s, x: s.with_body("ball", mass=0), "mass must be positive"),
        (lambda s, x: s.with_options(timestep=-1), "timestep must be positive"),
        (lambda s, x: s.with_contact("ball", "floor", restitution=1.2), "from 0 to 1"),
        (lambda s, x: s.with_contact("ball", "floor", restitution=1, stiffness=1), "not both"),
        (lambda s, x: s.with_contact("ball", "floor", damping=1), "damping needs a stiffness"),
        (lambda s, x: s.with_contact("ball", "ball", friction=1), "can never touch"),
        (lambda s, x: s.with_actuator("actuator0", kp=1), "a motor has a gain but no kp"),
        (lambda s, x: sim.rollout(s, x, None, 1).contact_force("ball", "flor"), "did you mean 'floor'"),
        (lambda s, x: sim.loads(xml(FLOOR)), "no body that can move"),
        (lambda s, x: sim.loads(BALL.replace("0.002", "0")), "timestep must be positive"),
        (lambda s, x: sim.loads(BALL.replace('mass="1.0"', 'mass="-1"')), "mass"),
        (lambda s, x: sim.loads(BALL[:-20]), "XML"),
        (lambda s, x: sim.load("missing.xml"), "missing.xml: no such file"),
    ],
)
def test_mistakes_are_named(ball, mistake, message):
    with pytest.raises((sim.InputError, sim.SceneError), match=message):
        mistake(ball, pipeline.init(ball))


def test_every_transformation_agrees(ball):
    def height(lift, speed):
        return run(ball.with_contact("ball", "floor", restitution=0.5), 40, qd={2: speed}, act=[lift]).q[
            -1, 2
        ]

    arguments = 1.0, -1.0
    reverse = jax.grad(height, (0, 1))(*arguments)
    assert reverse[1] < 0
    np.testing.assert_allclose(jax.jacfwd(height, (0, 1))(*arguments), reverse, rtol=1e-3)
    np.testing.assert_allclose(jax.grad(jax.checkpoint(height), (0, 1))(*arguments), reverse, rtol=1e-5)
    nested = jax.vmap(jax.vmap(jax.grad(height, (0, 1)), (0, None)), (None, 0))(jnp.ones(3), -jnp.ones(2))
    np.testing.assert_allclose(np.array(nested)[:, 1, 2], reverse, rtol=1e-5)
    difference = (jax.grad(height, 1)(1.0, -0.99) - jax.grad(height, 1)(1.0, -1.01)) / 0.02
    assert float(jax.hessian(height, 1)(*arguments)) == pytest.approx(float(difference), rel=0.02)


def test_a_bad_world_is_flagged_and_leaves_the_others_alone(ball):
    play = jax.jit(jax.vmap(lambda lift: run(ball, 40, act=[lift])))
    clean, spoiled = play(jnp.zeros(5)), play(jnp.zeros(5).at[2].set(jnp.nan))
    assert spoiled.health[:, -1].tolist() == [0, 0, sim.Health.NOT_FINITE, 0, 0]
    assert "1 of 5 worlds stopped being finite" in spoiled.problems()[0]
    np.testing.assert_array_equal(np.delete(spoiled.q, 2, 0), np.delete(clean.q, 2, 0))


SHARDED = """
import sys, jax, jax.numpy as jnp, numpy as np
from forcetrack import sim
system = sim.loads(sys.argv[1])
def height(gain, speed):
    state = sim.pipeline.init(system, system.init_q, jnp.zeros(6).at[2].set(speed))
    return sim.rollout(system, state, lambda state: gain * state.qd[2:3], 20, 2).q[:, 2].sum()
each = jax.vmap(height, (None, 0))
mesh = jax.sharding.Mesh(jax.devices("cpu"), ("worlds",))
shared = jax.shard_map(each, mesh=mesh, in_specs=(jax.P(), jax.P("worlds")), out_specs=jax.P("worlds"))
speeds = jnp.linspace(-1, 1, 6)
found, expected = (jax.jit(jax.value_and_grad(lambda gain: f(gain, speeds).sum()))(-2.0) for f in (shared, each))
assert len(mesh.devices) == 2
np.testing.assert_allclose(found, expected, rtol=1e-5)
"""


def test_shard_map():
    environment = {**os.environ, "JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "-c", SHARDED, BALL], env=environment, check=True)
