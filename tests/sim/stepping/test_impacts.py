"""Impacts with closed-form answers, at every phase of the step."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import brentq

from forcetrack import sim
from tests.scenes import (
    FLOOR,
    G,
    assert_gradient,
    assert_value,
    body,
    fixed,
    motors,
    phases,
    run,
    scene,
    weightless,
    with_gradient,
)

pytestmark = pytest.mark.usefixtures("precision")


def ball(mass=1.0, **options):
    return scene(FLOOR, body("ball", "sphere", 0.05, (0, 0, 0.05), mass), **options)


def two_balls(first=1.0, second=3.0, radius=0.05, **options):
    balls = body("a", "sphere", radius, mass=first), body("b", "sphere", radius, (1, 0, 0), second)
    return weightless(*balls, **options)


def test_bounce_without_gravity():
    system = ball(gravity=(0, 0, 0))

    def height(start, speed, restitution, radius):
        bouncy = system.with_contact("ball", "floor", restitution=restitution)
        return run(bouncy.with_geom("ball", size=radius), 600, {2: start}, {2: -speed}).q[-1, 2]

    offsets = phases(0.002)
    values, gradients = with_gradient(height, 0.55 + offsets, 2.0, 0.8, 0.05)
    assert_value(values, 0.61 - 0.8 * offsets)
    assert_gradient(gradients, [-0.8, 0.48, 0.7, 1.8])


def test_bounce_under_gravity():
    def gap(start, restitution):
        system = ball().with_contact("ball", "floor", restitution=restitution)
        return run(system, 600, {2: 0.05 + start}).gap("ball", "floor")[-1]

    def exact(start, restitution):
        landing = jnp.sqrt(2 * start / G)
        return restitution * G * landing * (0.6 - landing) - G * (0.6 - landing) ** 2 / 2

    found, expected = (with_gradient(f, 0.8 + phases(0.004), 0.7) for f in (gap, exact))
    assert_value(found[0][0], 0.35525)
    assert_gradient(found[1][0], [0.12566, 0.77709])
    assert_value(found[0], expected[0])
    assert_gradient(found[1], expected[1])


@pytest.mark.parametrize("step", [0.001, 0.005])
@pytest.mark.parametrize("mass", [0.1, 1, 10])
def test_bounces_die_down_and_settle(mass, step):
    system = ball(mass, step=step).with_contact("ball", "floor", restitution=0.8)
    drops = 1 + phases(0.004)
    record = jax.vmap(lambda drop: run(system, round(4.3 / step), {2: 0.05 + drop}))(drops)
    assert not record.problems()
    for drop, gap in zip(drops, np.asarray(record.gap("ball")), strict=True):
        apexes = gap[1:-1][(gap[1:-1] > gap[:-2]) & (gap[1:-1] >= gap[2:])]
        assert_value(apexes[:3], drop * np.array([0.64, 0.4096, 0.2621]))
    late = record.time[0] >= 4.07 * np.sqrt(drops.max())
    assert abs(record.velocities[:, late, 2]).max() < 1e-3
    assert_value(record.normal_force("ball")[:, late][:, 2:], mass * G)


def test_a_perfectly_elastic_ball_rests_or_bounces_for_ever():
    system = ball(0.5).with_contact("ball", "floor", restitution=1.0)
    resting = run(system, 20_000)
    assert abs(resting.q[:, 2] - 0.05).max() < 1e-6
    assert_value(resting.contact_force("ball", "floor")[:, 2], 4.905)
    bouncing = jax.vmap(lambda drop: run(system, 32_500, {2: 0.05 + drop}))(0.5 + phases(0.003))
    for drop, gap in zip(0.5 + phases(0.003), np.asarray(bouncing.gap("ball")), strict=True):
        apexes = gap[1:-1][(gap[1:-1] > gap[:-2]) & (gap[1:-1] >= gap[2:])]
        assert len(apexes) == 50
        assert_value(apexes, drop)


def test_two_spheres():
    system = two_balls().with_contact("a", "b", restitution=0.5)

    def second(x1, x2, v1, v2):
        return run(system, 500, {0: x1, 7: x2}, {0: v1, 6: v2}).q[-1, 7]

    values, gradients = with_gradient(second, phases(0.0015), 0.4, 1.5, 0.0)
    assert_value(values, 0.56875)
    assert_gradient(gradients, [0.375, 0.625, 0.1875, 0.3125])


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("light", [0, 1])
def test_a_plastic_impact_in_either_order(light, timed):
    system = two_balls(*[1.0, 3.0][:: 1 - 2 * light])
    system = system.with_contact("a", "b", restitution=0.0) if timed else system

    def speeds(offset):
        start = {7 * light: offset, 7 - 7 * light: 0.4}
        return run(system, 400, start, {6 * light: 2.0}).velocities[-1, ::6]

    assert_value(jax.vmap(speeds)(phases(0.002)), 0.5)


def test_the_recorded_force_holds_the_impulse():
    def impulse(mass, drop):
        system = ball().with_body("ball", mass=mass).with_contact("ball", "floor", restitution=0.7)
        return run(system, 100, {2: 0.05 + drop}, substeps=6).impulse("ball", "floor")[:, 2].sum()

    values, gradients = with_gradient(impulse, 0.5, 0.8 + phases(0.004))
    assert_value(values, 3.3675)
    assert_gradient(gradients, [6.7351, 2.1047])


@pytest.mark.parametrize("restitution", [0.5, None])
def test_no_tunnelling(restitution):
    system = weightless(fixed("plate", "box", (0.2, 0.2, 0.002)), body("ball", "sphere", 0.01), step=0.002)
    system = system.with_contact("ball", "plate", restitution=restitution)
    starts = np.concatenate([0.3 + phases(0.04), 0.0121 + phases(0.04)])
    record = jax.vmap(lambda start: run(system, 30, {2: start}, {2: -20.0}))(starts)
    np.testing.assert_allclose(record.velocities[:, -1, 2], 20 * (restitution or 0), atol=0.02)
    assert record.q[:, :, 2].min() > 0.0119


SIZES = {
    "plane": (1, 1, 1),
    "sphere": 0.05,
    "capsule": (0.04, 0.07),
    "box": (0.06, 0.05, 0.04),
    "cylinder": (0.05, 0.04),
    "ellipsoid": (0.07, 0.05, 0.04),
}
PAIRS = [(a, b) for a in ("plane", "sphere", "capsule", "box") for b in ("sphere", "capsule", "box")]
PAIRS += [(a, b) for a in ("plane", "sphere", "capsule") for b in ("cylinder", "ellipsoid")]
PAIRS += [("cylinder", "sphere"), ("ellipsoid", "sphere")]


@pytest.mark.parametrize(("target", "mover"), PAIRS)
def test_dead_centre_for_every_pair_of_shapes(target, mover):
    lying = 'euler="90 0 0"'
    system = weightless(
        fixed("target", target, SIZES[target], more=lying * (target == "capsule")),
        body("mover", mover, SIZES[mover], mass=0.3, more=lying * (mover == "capsule")),
    )

    def rebound(start, speed, restitution):
        bouncy = system.with_contact("mover", "target", restitution=restitution)
        return run(bouncy, 200, {2: start}, {2: -speed}).velocities[-1, 2]

    values, gradients = with_gradient(rebound, 0.2 + phases(0.0015), 1.5, 0.6)
    assert_value(values, 0.9)
    assert_gradient(gradients, [0, 0.6, 1.5])


def test_an_undamped_spring():
    system = ball(0.1, step=1e-4, gravity=(0, 0, 0)).with_contact("ball", "floor", stiffness=1e5)
    record = jax.vmap(lambda start: run(system, 3, {2: start}, {2: -1.0}, substeps=200))(0.06 + phases(1e-4))
    assert_value(record.peak_force("ball", "floor").max(1), 100, within=0.02)
    assert_value(record.impulse("ball", "floor")[..., 2].sum(1), 0.2, within=0.02)
    assert_value(record.velocities[:, -1, 2], 1, within=0.02)
    height = with_gradient(
        lambda start: run(system, 3, {2: start}, {2: -1.0}, substeps=200).q[-1, 2], 0.06 + phases(1e-4)
    )
    assert_gradient(height[1], -1, within=0.02)


@pytest.mark.parametrize("stiffness", [1e4, 1e6, 1e8, 1e12])
def test_a_compliant_contact_is_stable_at_any_stiffness(stiffness):
    system = ball(step=0.002).with_contact("ball", "floor", stiffness=stiffness, damping=0.6 * stiffness**0.5)
    record = jax.vmap(lambda start: run(system, 1000, {2: start}))(0.25 + phases(0.004))
    assert record.q[:, 150:, 2].max() < 0.15
    assert_value(record.normal_force("ball")[:, -200:].mean(1), G)
    np.testing.assert_allclose(record.gap("ball")[:, -1], -G / stiffness, rtol=0.005, atol=2e-8)


def test_a_damped_spring_has_the_same_gradient_at_every_phase():
    system = ball().with_contact("ball", "floor", stiffness=2e4, damping=20.0)

    def speed(drop):
        return run(system, 300, {2: 0.05 + drop}).velocities[-1, 2]

    def exact(drop):
        """Found with no time stepping: the contact is a damped sine until its force reaches zero."""
        landing, root = np.sqrt(2 * drop / G), -10 + 1j * np.sqrt(2e4 - 100)
        amplitude = -G / 2e4 - 1j * (G * landing - 10 * G / 2e4) / root.imag

        def rate(time, order):
            return (amplitude * root**order * np.exp(root * time)).real

        lasts = brentq(lambda time: G - rate(time, 2), 0.015, 0.026)
        return -rate(lasts, 1) - G * (0.3 - landing - lasts)

    drops = 0.2 + phases(0.002)
    values, gradients = with_gradient(speed, drops)
    assert_value(values, [exact(drop) for drop in drops])
    assert_gradient(gradients[:, 0], [(exact(x + 1e-6) - exact(x - 1e-6)) / 2e-6 for x in drops])


def test_a_throw_off_a_floor_and_a_wall():
    wall = fixed("wall", "plane", (5, 5, 1), (1.75, 0, 0), 'zaxis="-1 0 0"')
    system = scene(FLOOR, wall, body("ball", "sphere", 0.1, (-0.5, 0, 1)), step=1 / 480, gravity=(0, 0, -9.8))
    for surface in ("floor", "wall"):
        system = system.with_contact("ball", surface, restitution=0.92, friction=0.0)

    def loss(forward, upward):
        end = run(system, 288, qd={0: forward, 2: upward}).q[-1]
        return (end[0] + 2) ** 2 + (end[2] - 1.5) ** 2

    value, gradient = with_gradient(loss, 5.0, -5.0)
    assert_value(value, 8.31614)
    assert_gradient(gradient, [-3.16627, -0.21223])


def test_a_pushed_ball_strikes_another():
    drives = motors(("a", [1, 0, 0, 0, 0, 0]), ("a", [0, 1, 0, 0, 0, 0]))
    system = two_balls(1, 1, 0.2, step=1 / 480, extra=drives).with_contact(
        "a", "b", restitution=1.0, friction=0.0
    )

    def loss(*start):
        q, qd = (
            dict(zip((0, 1, 7, 8), start[:4], strict=True)),
            dict(zip((0, 1, 6, 7), start[4:], strict=True)),
        )
        return (run(system, 480, q, qd, act=[3.0, 3.0]).q[-1, 7:9] ** 2).sum() + 0.1 * 18

    value, gradient = with_gradient(loss, -2, -2, -1, -1, 0, 0, 0, 0)
    assert_value(value, 2.05914)
    assert_gradient(gradient, np.repeat([-0.39867, -0.32125, -0.49779, -0.22213], 2))


def test_elastic_balls_keep_their_energy(precision):
    system = scene(FLOOR, body("ball", "sphere", 0.1, mass=10)).with_contact("ball", "floor", restitution=1.0)
    heights = 5 + np.arange(49) / 49 * 0.01
    record = jax.vmap(lambda height: run(system, 2000, {2: height}, substeps=10))(heights)
    energy = 10 * (G * record.q[..., 2] + record.velocities[..., 2] ** 2 / 2)
    assert_value(energy, 10 * G * heights[:, None])
    if precision == "float64":
        assert np.mean((energy.sum(0) - 10 * G * heights.sum()) ** 2) < 1e-4


def test_a_glancing_blow_takes_the_normal_at_the_instant_of_impact():
    system = two_balls(1, 1).with_contact("a", "b", restitution=0.9, friction=0.0)

    def sideways(start, miss, speed):
        return run(system, 100, {0: start, 1: miss, 7: 0.2}, {0: speed}).velocities[-1, 7]

    def exact(start, miss, speed):
        return -0.95 * speed * (miss / 0.1) * jnp.sqrt(1 - (miss / 0.1) ** 2)

    found, expected = (with_gradient(f, phases(0.004), 0.05, 4.0) for f in (sideways, exact))
    assert_value(found[0], expected[0])
    assert_gradient(found[1], expected[1])


def test_a_pendulum_strikes_a_wall():
    bob = '<body><joint axis="0 1 0"/><geom name="bob" size="0.05" pos="0 0 -0.5" mass="2"/></body>'
    system = weightless(fixed("wall", "plane", (1, 1, 1), (-0.15, 0, 0), 'zaxis="1 0 0"'), bob)

    def angle(start, speed, restitution):
        bouncy = system.with_contact("bob", "wall", restitution=restitution, friction=0.0)
        return run(bouncy, 300, {0: start}, {0: speed}).q[-1, 0]

    def exact(start, speed, restitution):
        return np.arcsin(0.2) - restitution * (start + 0.3 * speed - np.arcsin(0.2))

    found, expected = (with_gradient(f, -0.2 + phases(0.003), 3.0, 0.7) for f in (angle, exact))
    assert_value(found[0], expected[0])
    assert_gradient(found[1], expected[1])


def test_a_timed_landing_of_an_arm_has_a_steady_gradient():
    """The reference is a secant over many steps' travel, which no phase of a step can bend."""
    upper = '<joint axis="0 1 0"/><geom type="capsule" size="0.02" fromto="0 0 0 0.3 0 0" contype="0" conaffinity="0"/>'
    lower = '<body pos="0.3 0 0"><joint axis="0 1 0"/><geom name="tip" size="0.03" pos="0.2 0 -0.05" mass="1"/></body>'
    arm = scene(FLOOR, f'<body pos="0 0 0.3">{upper}{lower}</body>').with_contact(
        "tip", "floor", friction=0.3, restitution=0.0
    )
    starts = np.concatenate([phases(0.005), [-0.0175, 0.0225]])
    values, gradients = with_gradient(lambda start: run(arm, 300, {0: start}).velocities[-1, 1], starts)
    assert_gradient(gradients[:20], (values[-1] - values[-2]) / 0.04, within=0.03)


def test_a_bounce_while_another_contact_stays_closed():
    wall = fixed("wall", "plane", (1, 1, 1), (0.45, 0, 0), 'zaxis="-1 0 0"')
    system = scene(FLOOR, wall, body("ball", "sphere", 0.05, (0, 0, 0.05)))
    system = system.with_contact("ball", "wall", restitution=0.6, friction=0.0)
    system = system.with_contact("ball", "floor", friction=0.0, restitution=0.9)
    record = jax.vmap(lambda start: run(system, 400, {0: start}, {0: 2.0}))(phases(0.002))
    assert_value(record.normal_force("ball", "floor"), G)
    _, gradients = with_gradient(lambda x, v: run(system, 400, {0: x}, {0: v}).q[-1, 0], phases(0.002), 2.0)
    assert_gradient(gradients, [-0.6, -0.24])


def test_a_row_of_balls_keeps_its_momentum_and_energy():
    system = weightless(*(body(f"b{i}", "sphere", 0.05, (0.1001 * i, 0, 0)) for i in range(4)))
    for index in range(3):
        system = system.with_contact(f"b{index}", f"b{index + 1}", restitution=1.0)
    record = jax.vmap(lambda start: run(system, 100, {0: start}, {0: 2.0}))(-0.05 - phases(0.002))
    assert not record.problems()
    np.testing.assert_allclose(record.velocities[:, -1, ::6], np.tile([0, 0, 0, 2], (20, 1)), atol=1e-3)


def test_running_out_of_impacts_is_flagged_and_safe():
    ceiling = fixed("ceiling", "plane", (1, 1, 1), (0, 0, 0.1001), 'zaxis="0 0 -1"')
    system = weightless(FLOOR, ceiling, body("ball", "sphere", 0.05, (0, 0, 0.05005)))
    for surface in ("floor", "ceiling"):
        system = system.with_contact("ball", surface, restitution=1.0)
    record = jax.vmap(lambda speed: run(system, 20, qd={2: speed}))(np.array([0.02, 50.0]))
    assert not record.health[0].any()
    assert record.health[1, 0] == sim.Health.OUT_OF_IMPACTS
    assert "1 of 2 worlds ran out of impacts" in record.problems()[0]
    assert abs(record.velocities[1, -1, 2]) <= 50
