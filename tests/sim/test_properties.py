"""Laws that hold in any scene, tried on seeded random ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from forcetrack import sim
from forcetrack.sim import spatial
from tests import robots
from tests.scenes import FLOOR, G, body, scene

THINGS = {"box": (0.07, 0.05, 0.04), "capsule": (0.03, 0.06), "sphere": 0.05, "cube": (0.04, 0.04, 0.04)}
WORLDS = 32


def things(order=1, floor=FLOOR, **options):
    parts = [body(name, name.replace("cube", "box"), size) for name, size in THINGS.items()]
    return scene(floor, *parts[::order], **options)


def draw(seed, bouncy):
    """For each world: masses, a material, and bodies on their way toward a point above the floor."""
    rng = np.random.default_rng(seed)
    corners = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
    pos = 0.08 * corners + rng.uniform(-0.01, 0.01, (WORLDS, 4, 3))
    quat = rng.normal(size=(WORLDS, 4, 4))
    return {
        "mass": 10 ** rng.uniform(-0.7, 0.7, (WORLDS, 4)),
        "friction": rng.uniform(0, 1.2, WORLDS),
        "restitution": rng.uniform(0, 1, WORLDS) * bouncy,
        "q": np.concatenate([pos + np.array([0, 0, 0.22]), quat], -1),
        "qd": np.concatenate([-10 * pos, 3 * rng.normal(size=(WORLDS, 4, 3))], -1),
    }


def throw(system, world, steps=400, bouncy=True):
    order = np.array([list(THINGS).index(name) for name in system.body_names], np.int32)
    for index, name in enumerate(THINGS):
        system = system.with_body(name, mass=world["mass"][index])
    for pair in system.pair_names:
        system = system.with_contact(
            *pair, friction=world["friction"], restitution=world["restitution"] if bouncy else None
        )
    state = sim.pipeline.init(system, world["q"][order].ravel(), world["qd"][order].ravel())
    return system, sim.rollout(system, state, None, steps)


def energy(system, record):
    mass, inertia = system.parameters.body_mass[1:], system.parameters.body_inertia[1:]
    linear, spin = jnp.split(record.velocities.reshape(-1, 4, 6), 2, -1)
    kinetic = (linear**2).sum(-1) @ mass + jnp.einsum("tbi,bij,tbj->t", spin, inertia, spin)
    return kinetic / 2 - record.positions @ system.gravity @ mass


@pytest.mark.parametrize("bouncy", [False, True])
def test_no_energy_is_gained_and_forces_stay_in_the_cone(precision, bouncy):
    worlds = draw(0, bouncy)
    systems, records = jax.jit(jax.vmap(lambda world: throw(things(), world, 800, bouncy)))(worlds)
    energies = np.asarray(jax.vmap(energy)(systems, records))
    gained = energies - np.minimum.accumulate(energies, 1)
    assert (gained.max(1) < 2e-3 * energies[:, 0]).all()
    assert records.gaps.min() > -1e-3
    assert np.mean(records.health != 0) < 1e-3
    pairs = records.pairs
    assert pairs.load.min() >= 0
    limit = worlds["friction"][:, None, None] * pairs.load
    assert (np.linalg.norm(pairs.force - pairs.normal, axis=-1) <= limit + 1e-5 * pairs.load + 1e-9).all()


@pytest.mark.parametrize("bouncy", [False, True])
def test_momentum_is_kept(precision, bouncy):
    system, worlds = things(floor="", gravity=(0, 0, 0)), draw(1, bouncy)
    systems, records = jax.jit(jax.vmap(lambda world: throw(system, world, 200, bouncy)))(worlds)
    assert (records.pairs.load.max((1, 2)) > 0).all()
    linear, spin = np.split(np.asarray(records.velocities).reshape(WORLDS, -1, 4, 6), 2, -1)
    momentum = worlds["mass"][:, None, :, None] * linear
    own = np.einsum(
        "wtbij,wbjk,wtbk->wtbi",
        spatial.matrix(records.rotations),
        systems.parameters.body_inertia[:, 1:],
        spin,
    )
    # A step with a landing borrows a little spin from the next, so compare only the ends for that.
    angular = (np.cross(records.positions, momentum) + own)[:, [0, -1]]
    for parts, within in ((momentum, 1e-4), (angular, 1e-3)):
        total, scale = parts.sum(2), abs(parts).max((1, 2, 3), keepdims=True)[:, 0]
        np.testing.assert_allclose((total - total[:, :1]) / scale, 0, atol=within)


def test_declaration_order_and_a_horizontal_shift_change_nothing(float64):
    worlds = draw(2, True)
    shifted = {**worlds, "q": worlds["q"] + np.array([30, -70, 0, 0, 0, 0, 0])}

    def ends(system, worlds):
        record = jax.jit(jax.vmap(lambda world: throw(system, world, 120)[1]))(worlds)
        return np.stack([record.position(name)[:, -1] for name in THINGS], 1)

    plain = ends(things(), worlds)
    np.testing.assert_allclose(ends(things(), shifted) - [30, -70, 0], plain, atol=1e-6)
    np.testing.assert_allclose(ends(things(order=-1), worlds), plain, atol=1e-4)


def test_a_pair_that_is_apart_has_no_force_at_all(precision):
    """Not even one of rounding, which would count as a load."""
    loads = jax.vmap(lambda world: throw(things(), world)[1].pairs.load)(draw(3, True))
    assert loads.any()
    assert loads[loads != 0].min() > 1e-15


def test_gradients_are_finite_and_match_finite_differences(float64):
    def loss(world):
        record = throw(things(), world, 100)[1]
        return (record.positions[-1] ** 2).sum() + record.impulse("sphere")[:, 0].sum()

    worlds, along = draw(3, True), draw(4, True)
    gradients = jax.jit(jax.vmap(jax.grad(loss)))(worlds)
    ours = sum((gradients[key] * along[key]).reshape(WORLDS, -1).sum(1) for key in along)
    assert np.isfinite(ours).all()
    moved = jax.jit(lambda step: jax.vmap(loss)(jax.tree.map(lambda x, d: x + step * d, worlds, along)))
    assert np.isclose(ours, (moved(1e-7) - moved(-1e-7)) / 2e-7, rtol=1e-3).mean() > 0.9


@pytest.mark.parametrize("name", robots.sample())
def test_robots_survive_random_actions(name):
    system, rng = sim.load(robots.path(name)), np.random.default_rng(0)
    actions = rng.uniform(-1, 1, (WORLDS, round(2 / float(system.timestep)), system.nu))

    def play(actions):
        return sim.rollout(system, sim.pipeline.init(system), actions)

    assert not jax.vmap(play)(actions).problems()
    gradients = jax.vmap(jax.grad(lambda actions: (play(actions).velocities ** 2).mean()))(actions[:, :100])
    assert np.isfinite(gradients).all()
    assert abs(gradients).max() > 0


def test_a_collapsed_robot_rests_on_its_weight():
    system = sim.load(robots.path("gymnasium/ant"))
    record = sim.rollout(system, sim.pipeline.init(system), None, 500)
    assert -record.contact_force("floor")[-1, 2] == pytest.approx(
        G * system.source.model.body_mass.sum(), rel=1e-3
    )


def test_the_kernel_agrees_with_xla(precision):
    hopper = sim.load(robots.path("gymnasium/hopper")).with_contact("foot_geom", "floor", restitution=0.5)
    actions = np.random.default_rng(0).uniform(-0.3, 0.3, (3, 70, 3))

    def loss(system, actions):
        record = sim.rollout(system, sim.pipeline.init(system), actions)
        return record.q[-1].sum() + record.impulse("foot_geom").sum()

    ours, theirs = (
        jax.tree.leaves(jax.vmap(jax.value_and_grad(loss, 1), (None, 0))(hopper.with_engine(engine), actions))
        for engine in ("forcetrack", "xla")
    )
    for found, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(
            found, expected, atol=(2e-3 if precision == "float32" else 1e-7) * abs(expected).max()
        )
