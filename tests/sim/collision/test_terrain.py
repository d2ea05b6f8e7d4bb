"""Height fields, against planes and MuJoCo's surface."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from forcetrack import sim
from forcetrack.sim.loading.mjcf import writing
from tests.scenes import G, assert_gradient, assert_value, run, scene
from tests.shapes import SIZES, field, solid, together

ROWS, COLUMNS = 17, 21
X, Y = np.meshgrid(np.linspace(-1, 1, COLUMNS), np.linspace(-1, 1, ROWS))


def on_field(shape, size, height=0.1):
    return together(scene, field(ROWS, COLUMNS), solid("thing", shape, size, (0, 0, height), 2.0))


def test_the_surface_is_mujocos():
    rng = np.random.default_rng(0)
    system = (
        on_field("sphere", 1e-3)
        .with_geom("thing", size=1e-5)
        .with_terrain("ground", heights=rng.uniform(0, 0.05, X.shape))
    )
    model = writing.with_values(system.source.model, system.topology, system.parameters)
    data, places = mujoco.MjData(model), np.c_[rng.uniform(-0.99, 0.99, (50, 2)), np.ones(50)]
    mujoco.mj_forward(model, data)
    places[:, 2] -= [mujoco.mj_rayHfield(model, data, 0, x, [0, 0, -1]) for x in places]
    states = jax.vmap(lambda x: sim.pipeline.init(system, jnp.append(x, np.eye(4)[0])))(places)
    np.testing.assert_allclose(system.forces(states).gap("thing"), -1e-5, atol=2e-6)


def test_a_ball_rolls_down_a_ramp_that_each_world_draws():
    system = on_field("sphere", 0.1)

    def speed(slope):
        ramp, normal = (
            system.with_terrain("ground", heights=slope * (1 - X)),
            jnp.array([slope, 1]) / jnp.hypot(slope, 1),
        )
        record = run(ramp, 500, {0: 0.1 * normal[0], 1: 0.03, 2: slope + 0.1 * normal[1]})
        return jnp.linalg.norm(record.velocities[-1, :3]), record.normal_force("thing")[2:] / normal[1]

    slopes = np.array([0.1, 0.364, 0.6])
    (speeds, loads), gradients = jax.vmap(jax.value_and_grad(speed, has_aux=True))(slopes)
    assert_value(speeds, 0.5 * 5 / 7 * G * slopes / np.hypot(slopes, 1))
    assert_gradient(gradients, 0.5 * 5 / 7 * G / np.hypot(slopes, 1) ** 3)
    assert_value(loads, 2 * G, within=0.01)


def test_a_slab_lies_on_peaks_and_ridges_that_none_of_its_corners_touch():
    system = on_field("box", (0.35, 0.35, 0.05), 0.15)
    peaks, ridges = np.zeros((2, *X.shape))
    peaks[[6, 6, 10], [8, 12, 10]] = ridges[:, [8, 12]] = 0.1
    record = jax.vmap(lambda x: run(system.with_terrain("ground", heights=x), 300))(np.stack([peaks, ridges]))
    assert abs(record.velocities).max() < 1e-3
    assert_value(record.contact_force("thing")[:, 1:, 2], 2 * G)


def test_its_wall_stops_a_ball():
    system = (
        on_field("sphere", 0.05).with_terrain("ground", heights=0.3 + 0 * X).with_options(gravity=[0, 0, 0])
    )
    assert_value(run(system, 200, {0: -1.2, 1: 0.01}, {0: 2.0}).q[-1, 0], -1.05)


@pytest.mark.parametrize("shape", ["capsule", "box", "cylinder", "mesh"])
def test_things_dropped_on_rough_ground_stay_on_it(shape):
    system, rng = on_field(shape, SIZES[shape], 0.25), np.random.default_rng(0)
    heights, spins = (
        rng.uniform(0, 0.06, (32, *X.shape)) + 0.2 * (X**2 + Y**2),
        rng.normal(size=(32, 6)) * np.repeat([0.3, 5], 3),
    )
    record = jax.vmap(
        lambda h, qd: run(system.with_terrain("ground", heights=h), 150, qd=dict(enumerate(qd)), substeps=10)
    )(heights, spins)
    assert record.problems() == []
    assert record.gap("thing").min() > -2e-3
    energy = sum(record.energy())
    assert (energy - np.minimum.accumulate(energy, 1)).max() < 0.02
    assert_value(record.contact_force("thing")[:, -50:, 2].mean(), 2 * G, within=0.02)
