"""Smooth motion, and values that are changed, batched and differentiated."""

import logging

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from forcetrack import sim
from forcetrack.sim import rollouts, spatial
from tests.scenes import (
    FLOOR,
    assert_gradient,
    assert_value,
    body,
    motors,
    run,
    scene,
    weightless,
    with_gradient,
)


def rotor(inertia):
    inertial = f'<inertial pos="0 0 0" mass="1" diaginertia="{inertia} {inertia} {inertia}"/>'
    return weightless(f'<body name="rotor"><joint name="axle"/>{inertial}</body>', extra=motors(("axle", 1)))


def test_gradients_at_exactly_zero_velocity_and_spin(precision):
    system = scene('<body><freejoint/><geom size="0.1"/><body pos="0.1 0 0.2"/></body>')

    def end(qd):
        q = sim.rollout(system, sim.pipeline.init(system, system.init_q, qd), None, 400).q[-1]
        return jnp.concatenate([q[:3], spatial.log(q[3:])])

    for mode in (jax.jacrev, jax.jacfwd):
        assert_gradient(mode(end)(jnp.zeros(6)), 0.4 * np.eye(6))


@pytest.mark.parametrize(("seconds", "expected"), [(1, -0.4), (5, -10), (20, -160)])
def test_gradient_in_inertia(precision, seconds, expected):
    def angle(inertia):
        return run(rotor(0.5).with_body("rotor", inertia=[0.5, 0.5, inertia]), 1000 * seconds, act=0.2).q[
            -1, 0
        ]

    assert_gradient(with_gradient(angle, 0.5)[1], expected)


def test_joint_friction_stops_a_rotor(precision):
    def angle(friction):
        return run(rotor(0.02).with_joint("axle", friction=friction), 4500, qd={0: 10.0}).q[-1, 0]

    value, gradient = with_gradient(angle, 0.05)
    assert_value(value, 20)
    assert_gradient(gradient, -400)


def test_friction_on_a_free_joint():
    system = weightless(body("puck", "sphere", 0.1, mass=2)).with_joint("puck", friction=4.0)
    assert_value(run(system, 600, qd={0: 1.0}).q[-1, 0], 0.25)


def test_a_batch_of_parameters_equals_fresh_models_and_compiles_once(precision, caplog):
    def ball(mass, friction):
        floor = FLOOR.replace("/>", ' friction="0"/>')
        return scene(floor, body("ball", "sphere", 0.1, (0, 0, 0.2), mass, more=f'friction="{friction}"'))

    def throw(system):
        record = run(system, 300, qd={0: 3.0})
        return jnp.concatenate([record.velocities[-1], record.contact_force("ball", "floor")[-1]])

    base, masses, frictions = ball(1, 1), [0.5, 1, 2, 4], [0.2, 0.4, 0.6, 0.8]

    def changed(mass, friction):
        return throw(base.with_body("ball", mass=mass).with_contact("ball", "floor", friction=friction))

    batch = jax.vmap(changed)(jnp.array(masses), jnp.array(frictions))
    changed(3.0, 0.3)
    with jax.log_compiles(), caplog.at_level(logging.INFO):
        fresh = [throw(ball(*values)) for values in zip(masses, frictions, strict=True)]
        changed(5.0, 0.1)
    assert not [record for record in caplog.records if "ompil" in record.getMessage()]
    np.testing.assert_allclose(batch, np.array(fresh), rtol=1e-4, atol=1e-4)


def test_a_gradient_through_many_contact_points_stores_few_steps(monkeypatch):
    system = scene(FLOOR, body("box", "box", [0.1] * 3, (0, 0, 0.1)))

    def memory():
        gradient = jax.jit(jax.grad(lambda speed: run(system, 400, qd={0: speed}).state.q[0]))
        return gradient.lower(1.0).compile().memory_analysis().temp_size_in_bytes

    usual = memory()
    monkeypatch.setattr(rollouts, "_MOST_POINTS", 300)
    assert memory() < usual / 4


@pytest.mark.parametrize("rematerialise", [False, True])
def test_a_long_gradient(precision, rematerialise):
    system = weightless(body("mass", "sphere", 0.1, mass=2), extra=motors(("mass", [1, 0, 0, 0, 0, 0])))

    def distance(force):
        actions = jnp.full((10_003, 1), force)
        return sim.rollout(system, sim.pipeline.init(system), actions, rematerialise=rematerialise).q[9999, 0]

    value, gradient = with_gradient(distance, 1.5)
    assert_value(value, 37.5)
    assert_gradient(gradient, 25)


@pytest.mark.parametrize("source", ["text", "model"])
@pytest.mark.parametrize("weight", ['mass="0.7"', 'density="500"'])
@pytest.mark.parametrize(
    ("shape", "old", "new"),
    [
        ("sphere", "0.1", "0.15"),
        ("capsule", "0.1 0.2", "0.05 0.3"),
        ("cylinder", "0.1 0.2", "0.2 0.1"),
        ("box", "0.1 0.2 0.3", "0.3 0.1 0.1"),
        ("ellipsoid", "0.1 0.2 0.3", "0.3 0.1 0.1"),
    ],
)
def test_resizing_a_geom_equals_editing_the_file(float64, shape, old, new, weight, source):
    def load(size):
        geom = f'<geom name="part" type="{shape}" size="{size}" pos="0.1 0.2 0" euler="10 20 30" {weight}/>'
        return scene(f'<body><freejoint/>{geom}<geom size="0.07" pos="0 0 0.3"/></body>')

    system, edited = load(old), load(new).parameters
    if source == "model":
        if "density" in weight:
            return pytest.skip("a compiled model does not keep densities")
        system = sim.load(system.source.model)
    resized = system.with_geom("part", size=np.array(new.split(), float)).parameters
    for name in ("body_mass", "body_com", "body_inertia", "geom_size"):
        np.testing.assert_allclose(getattr(resized, name), getattr(edited, name), atol=1e-6)


def test_servo_gains_and_joint_values_equal_editing_the_file(float64):
    def load(kp, kv, damping, stiffness):
        joint = f'<joint name="j" type="slide" damping="{damping}" stiffness="{stiffness}"/>'
        drives = f'<position name="p" joint="j" kp="{kp}" kv="{kv}"/><velocity name="v" joint="j" kv="{kv}"/>'
        return scene(body("b", "sphere", 0.1, joint=joint), extra=f"<actuator>{drives}</actuator>")

    changed = load(1, 1, 0, 0).with_actuator("p", kp=50, kv=3).with_actuator("v", kv=3)
    changed = changed.with_joint("j", damping=2, stiffness=7)
    np.testing.assert_array_equal(*(run(s, 200, act=[0.3, -0.1]).q for s in (changed, load(50, 3, 2, 7))))
