"""Steady forces, sticking, sliding and rolling, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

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
    with_gradient,
)

pytestmark = pytest.mark.usefixtures("precision")
DRIVES = motors(("box", [1, 0, 0, 0, 0, 0]), ("box", [0, 0, 1, 0, 0, 0]))


def box(mass, size=(0.1, 0.1, 0.1), **options):
    return scene(FLOOR, body("box", "box", size, (0, 0, size[2]), mass), extra=DRIVES, **options)


def slope(degrees, shape, size, height):
    """A tilted floor with a body resting on it, and the direction downhill."""
    angle = np.radians(degrees)
    floor = fixed("floor", "plane", (5, 5, 1), more=f'euler="0 {degrees} 0"')
    place = height * np.array([np.sin(angle), 0, np.cos(angle)])
    system = scene(floor, body("thing", shape, size, place, 2.0, (0, degrees, 0)))
    return system, np.array([np.cos(angle), 0, -np.sin(angle)])


def test_a_stack_carries_its_weights():
    system = scene(FLOOR, *(body(f"b{i}", "box", [0.1] * 3, (0, 0, 0.1 + 0.2 * i), 3 - i) for i in range(3)))
    record = run(system, 300)
    for upper, lower, force in (("b0", "floor", 58.86), ("b1", "b0", 29.43), ("b2", "b1", 9.81)):
        assert_value(record.contact_force(upper, lower)[1:, 2], force)
    assert_value(record.contact_force("b1")[-1, 2], 2 * G)

    def floor_force(*masses):
        loaded = system
        for index, mass in enumerate(masses):
            loaded = loaded.with_body(f"b{index}", mass=mass)
        return run(loaded, 300).contact_force("b0", "floor")[-1, 2]

    assert_gradient(with_gradient(floor_force, 3, 2, 1)[1], G)


def test_a_tower_of_balls_on_a_lift_of_many_joints_carries_its_weights(float64):
    """Trees of two sizes that press on each other, which are solved in blocks."""
    slides = "".join(
        f'<joint type="slide" axis="0 0 1" range="0 1" damping="{i}" armature="0.1"/>' for i in range(4)
    )
    lift = f'<body>{slides}<inertial mass="1" pos="0 0 0" diaginertia="1 1 1"/>'
    lift += body("pan", "box", [0.2, 0.2, 0.05], joint=slides) + "</body>"
    system = scene(lift, *(body(f"b{i}", "sphere", 0.1, (0, 0, 0.15 + 0.2 * i), 1 + i) for i in range(4)))
    record = run(system, 100)
    for upper, lower, mass in (("b0", "pan", 10), ("b1", "b0", 9), ("b2", "b1", 7), ("b3", "b2", 4)):
        assert_value(record.contact_force(upper, lower)[-50:, 2], mass * G)

    def on_the_pan(top):
        return run(system.with_body("b3", mass=top), 100).contact_force("b0", "pan")[-1, 2]

    assert_gradient(with_gradient(on_the_pan, 4)[1], G)


def test_a_light_box_carries_a_heavy_one():
    light, heavy = (
        body("light", "box", [0.05] * 3, (0, 0, 0.05), 0.1),
        body("heavy", "box", [0.04] * 3, (0, 0, 0.15), 100),
    )
    record = run(scene(FLOOR, light, heavy), 500)
    assert record.gaps.min() > -1e-5
    assert_value(record.contact_force("light", "floor")[-50:, 2], 100.1 * G)


def test_a_limit_holds_a_light_joint_against_a_strong_motor():
    finger = body("finger", "sphere", 0.005, mass=0.005, joint='<joint name="j" range="-10 10"/>')
    record = run(scene(finger, extra=motors(("j", 1)), step=0.002), 100, act=0.05)
    assert_value(record.q.max(), np.radians(10))
    assert_value(record.constraint_forces[-1], -0.05)


def test_pulling_a_box_off_the_floor():
    pulls = np.append(np.arange(31.0), 19.62)
    values, gradients = with_gradient(
        lambda pull: run(box(2), 50, act=[0.0, pull]).normal_force("box")[-1], pulls
    )
    np.testing.assert_allclose(values, np.maximum(19.62 - pulls, 0), rtol=0.005, atol=1e-3)
    assert_gradient(gradients[:-1, 0], np.where(pulls[:-1] < 19.62, -1, 0))
    assert np.isfinite(gradients[-1])


@pytest.mark.parametrize("place", [0.0, 100.0])
def test_the_centre_of_pressure_of_a_pushed_cube(place):
    system = box(4).with_contact("box", "floor", friction=0.8)
    record = run(system, 200, {0: place, 1: place}, act=[10.0, 0.0])
    np.testing.assert_allclose(
        record.contact_force("box", "floor")[-1], [-10, 0, 39.24], rtol=0.005, atol=1e-3
    )
    assert_value(record.centre_of_pressure("box", "floor")[-1, 0] - place, 0.02548)
    assert_value(record.contact_force("floor", "box")[-1, 0], 10)


@pytest.mark.parametrize(("mass", "sink"), [(1, 0.4905e-3), (5, 2.4525e-3)])
def test_a_sphere_sinks_into_a_spring(mass, sink):
    system = scene(FLOOR, body("ball", "sphere", 0.05, (0, 0, 0.05), mass))

    def depth(stiffness):
        soft = system.with_contact("ball", "floor", stiffness=stiffness, damping=200.0)
        return -run(soft, 1000).gap("ball", "floor")[-1]

    value, gradient = with_gradient(depth, 2e4)
    assert_value(value, sink)
    assert_gradient(gradient, -sink / 2e4)


@pytest.mark.parametrize("stiffness", [None, 2e4])
def test_a_block_sticks_on_a_gentle_slope(stiffness):
    system, _ = slope(15, "box", (0.1, 0.1, 0.02), 0.02)
    system = system.with_contact(
        "thing", "floor", friction=0.5, stiffness=stiffness, damping=stiffness and 100.0
    )
    record = run(system, 600, substeps=100)
    assert np.linalg.norm(record.q[-1, :3] - record.q[10, :3]) < 59e-6
    assert np.linalg.norm(record.velocities[10:, :3], axis=1).max() < 1e-6
    assert_value(np.linalg.norm(record.friction_force("thing")[10:], axis=1), 5.078)
    assert_value(record.normal_force("thing")[10:], 18.951)


def test_a_block_slides_down_a_steep_slope():
    system, downhill = slope(35, "box", (0.1, 0.1, 0.02), 0.02)

    def acceleration(friction):
        return (
            run(system.with_contact("thing", "floor", friction=friction), 1000).velocities[-1, :3] @ downhill
        )

    value, gradient = with_gradient(acceleration, 0.5)
    assert_value(value, 1.6088)
    assert_gradient(gradient, -8.036)


def test_a_sliding_cube_stops_where_it_should_in_any_direction():
    def slide(friction, angle):
        system = box(2).with_contact("box", "floor", friction=friction)
        return run(system, 1200, qd={0: 4 * jnp.cos(angle), 1: 4 * jnp.sin(angle)})

    angles = np.radians([0, 30, 45])
    values, gradients = with_gradient(lambda *x: jnp.linalg.norm(slide(*x).q[-1, :2]), 0.4, angles)
    assert_value(values, 2.0387)
    assert_gradient(gradients, [-5.097, 0])
    record = jax.vmap(lambda angle: slide(0.4, angle))(angles)
    assert record.q[..., 2].max() < 0.1001
    assert_value(record.normal_force("box")[:, 20:], 2 * G, within=0.01)


def test_friction_down_to_zero():
    def speed(friction):
        return run(box(1).with_contact("box", "floor", friction=friction), 1000, qd={0: 1.0}).velocities[
            -1, 0
        ]

    frictions = np.array([0, 1e-6, 1e-3])
    values, gradients = with_gradient(speed, frictions)
    assert_value(values, 1 - frictions * G, within=1e-4)
    assert_gradient(gradients, -G)


def test_a_grip_holds_or_slips():
    pads = [
        body(
            name,
            "box",
            (0.01, 0.05, 0.5),
            (x, 0, 0),
            0.1,
            joint=f'<joint name="{name}" type="slide" axis="{-x} 0 0"/>',
        )
        for name, x in (("left", -0.035), ("right", 0.035))
    ]
    system = scene(body("cube", "box", [0.025] * 3, mass=0.2), *pads, extra=motors(("left", 1), ("right", 1)))
    for pad in ("left", "right"):
        system = system.with_contact("cube", pad, friction=0.6)
    held, slipping = (run(system, 300, act=[force, force]) for force in (5.0, 1.0))
    assert abs(held.q[-1, 2]) < 1e-6
    for pad in ("left", "right"):
        assert_value(held.friction_force("cube", pad)[1:, 2], 0.981)
    assert_value(slipping.velocities[-1, 2] / 0.3, -3.81)


@pytest.mark.parametrize(
    ("shape", "size"), [("sphere", 0.02), ("capsule", (0.02, 0.05)), ("box", (0.03, 0.03, 0.02))]
)
def test_a_tool_crosses_a_seam(shape, size):
    joints = '<joint name="x" type="slide" axis="1 0 0"/><joint name="z" type="slide" axis="0 0 1"/>'
    tables = [
        fixed(name, "box", (0.5, 0.5, 0.05), (x, 0, 0.05)) for name, x in (("near", -0.5), ("far", 0.5))
    ]
    tool = body("tool", shape, size, (0, 0, 0.17 if shape == "capsule" else 0.12), 1.0, joint=joints)
    system = scene(*tables, tool, extra=motors(("x", 1), ("z", -1)))
    for table in ("near", "far"):
        system = system.with_contact("tool", table, friction=0.4)
    speeds, lead = np.repeat([0.01, 0.1, 1.0], 20), 0.03 * (shape == "box")
    starts = -lead - speeds * (0.1 + np.tile(phases(0.001), 3))
    record = jax.vmap(lambda x, v: run(system, 300, {0: x}, {0: v}, act=[6.0, 15 - G]))(starts, speeds)
    assert (record.q[:, -1, 0] > -lead).all()
    assert_value(record.contact_force("tool")[:, 2:, 2], 15, within=0.01)
    assert_value(record.contact_force("tool")[:, 2:, 0], -6, within=0.01)


def test_a_ball_rolls_alike_at_every_radius():
    system, downhill = slope(20, "sphere", 0.1, 0.1)

    def acceleration(radius):
        start = {0: -radius * downhill[2], 2: radius * downhill[0]}
        return run(system.with_geom("thing", size=radius), 1000, start).velocities[-1, :3] @ downhill

    values, gradients = with_gradient(acceleration, [0.01, 0.1, 0.7])
    assert_value(values, 2.3966)
    assert abs(gradients[:, 0] * [0.01, 0.1, 0.7]).max() < 0.01


@pytest.mark.parametrize(("shape", "size"), [("box", (0.15, 0.01, 0.01)), ("capsule", (0.01, 0.14))])
def test_a_bar_on_a_pedestal(shape, size):
    bar = body("bar", shape, size, (0, 0, 0.06), 0.3, more='euler="0 90 0"' * (shape == "capsule"))
    system = scene(fixed("pedestal", "box", [0.05] * 3), bar)
    record = jax.vmap(lambda offset: run(system, 400, {0: offset}))(np.array([0, 0.04, 0.06]))
    assert abs(record.velocities[:2]).max() < 1e-3
    assert_value(record.contact_force("bar", "pedestal")[:2, 1:, 2], 2.943)
    assert record.q[2, -1, 5] > 0.1


def test_torsional_and_rolling_friction():
    system = scene(FLOOR, body("ball", "sphere", 0.1, (0, 0, 0.1), 2.0))

    def spin(lever):
        return run(
            system.with_contact("ball", "floor", torsional_friction=lever), 500, qd={5: 20.0}
        ).velocities[-1, 5]

    def roll(lever):
        rough = system.with_contact("ball", "floor", rolling_friction=lever)
        return run(rough, 500, qd={0: 1.0, 4: 10.0}).velocities[-1, 0]

    for function, start, rate in ((spin, 20, G / 0.004), (roll, 1, G / 0.14)):
        values, gradients = with_gradient(function, [0.005, 0.05])
        np.testing.assert_allclose(values, [start - 0.005 * rate / 2, 0], rtol=0.005, atol=1e-5)
        assert_gradient(gradients[:, 0], [-rate / 2, 0])
