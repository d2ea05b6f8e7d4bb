"""The cases of steady contact, with cylinders, meshes and height fields in place of boxes and planes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.scenes import (
    G,
    assert_gradient,
    assert_value,
    motors,
    phases,
    run,
    scene,
    weightless,
    with_gradient,
)
from tests.shapes import SIZES, cuboid, field, prism, solid, together

GROUNDS = {
    "box": solid("ground", "box", (3, 3, 0.1), (0, 0, -0.1)),
    "cylinder": solid("ground", "cylinder", (3, 0.1), (0, 0, -0.1)),
    "mesh": solid("ground", "mesh", prism(12, 3, 0.1), (0, 0, -0.1)),
    "field": field(25, 25, (3, 3)),
}
BLOCKS = {
    "cylinder": ("cylinder", (0.1, 0.1)),
    "cube": ("mesh", cuboid(0.1, 0.1, 0.1)),
    "prism": ("mesh", prism(20, 0.1, 0.1)),
}
RESTING = [("cylinder", "box"), ("cube", "cylinder"), ("prism", "mesh"), ("cylinder", "field")]


def block_on(block, ground):
    drives = motors(("block", [1, 0, 0, 0, 0, 0]), ("block", [0, 0, 1, 0, 0, 0]))
    return together(scene, GROUNDS[ground], solid("block", *BLOCKS[block], (0, 0, 0.1), 2.0), extra=drives)


@pytest.mark.parametrize(("block", "ground"), RESTING)
def test_a_block_rests_sticks_slides_and_lifts(block, ground):
    system = block_on(block, ground)

    def go(friction, push, pull, speed, angle):
        rough = system.with_contact("block", "ground", friction=friction)
        return run(rough, 1200, qd={0: speed * jnp.cos(angle), 1: speed * jnp.sin(angle)}, act=[push, pull])

    def each(function, *arguments):
        """Records, and the gradients of a number in each."""
        batch = [jnp.asarray(x, float) for x in np.broadcast_arrays(*arguments)]
        both = jax.grad(lambda *x: (function(record := go(*x), x[3]), record), (0, 2), has_aux=True)
        return jax.jit(jax.vmap(both))(*batch)

    def result(record, speed):
        return jnp.where(
            speed > 0, jnp.linalg.norm(record.q[-1, :2] + 1e-9), record.normal_force("block")[-1]
        )

    cases = np.array(
        [[0.8, 5, 0, 0, 0], [0.8, 0, 9, 0, 0], *([0.4, 0, 0, 4, a] for a in np.radians([0, 30, 45]))]
    )
    (by_friction, by_pull), record = each(result, *cases.T)
    assert record.problems() == []
    np.testing.assert_allclose(record.contact_force("block")[0, 1:], [[-5, 0, 2 * G]] * 1199, atol=0.01 * G)
    assert_value(record.centre_of_pressure("block")[0, -1, 0], 0.02548)
    assert abs(record.velocities[:2, 10:]).max() < 1e-4
    assert_gradient(by_pull[:2], -1)
    assert_value(np.linalg.norm(record.q[2:, -1, :2], axis=1), 2.0387)
    assert_gradient(by_friction[2:], -5.097)
    assert record.q[..., 2].max() < 0.1001
    assert_value(record.normal_force("block")[2:, 20:], 2 * G, within=0.01)


def test_a_stack_of_mixed_shapes_carries_its_weights(precision):
    blocks = (solid(f"b{i}", *x, (0, 0, 0.1 + 0.2 * i), 3 - i) for i, x in enumerate(BLOCKS.values()))
    system = together(scene, GROUNDS["cylinder"], *blocks)
    record = run(system, 300)
    for upper, lower, force in (("b0", "ground", 58.86), ("b1", "b0", 29.43), ("b2", "b1", 9.81)):
        assert_value(record.contact_force(upper, lower)[1:, 2], force)
    slope = jax.grad(
        lambda mass: run(system.with_body("b2", mass=mass), 300).contact_force("b0", "ground")[-1, 2]
    )(1.0)
    assert_gradient(slope, G)


@pytest.mark.parametrize("ground", ["box", "field"])
def test_a_cylinder_rolls_as_a_round_one(ground):
    can = solid("can", "cylinder", (0.1, 0.15), (0, 0, 0.1), 2.0, euler=(90, 0, 0))
    system = together(scene, GROUNDS[ground], can, gravity=(3, 0, -G))
    record = run(system, 1000)
    assert_value(record.velocities[-1, 0], 2)
    assert_value(record.normal_force("can")[2:], 2 * G, within=0.01)


@pytest.mark.parametrize(
    ("tool", "table"),
    [
        (("cylinder", (0.03, 0.02)), "box"),
        (("mesh", prism(16, 0.03, 0.02)), "mesh"),
        (("sphere", 0.02), "mesh"),
        (("ellipsoid", (0.04, 0.03, 0.02)), "box"),
    ],
    ids=range(4),
)
def test_a_tool_crosses_a_seam(tool, table):
    joints = '<joint name="x" type="slide" axis="1 0 0"/><joint name="z" type="slide" axis="0 0 1"/>'
    size = cuboid(0.5, 0.4, 0.05) if table == "mesh" else (0.5, 0.4, 0.05)
    tables = [solid(name, table, size, (x, 0, 0.05)) for name, x in (("near", -0.5), ("far", 0.5))]
    system = together(
        scene,
        *tables,
        solid("tool", *tool, (0, 0, 0.12), 1.0, joint=joints),
        extra=motors(("x", 1), ("z", -1)),
    )
    for name in ("near", "far"):
        system = system.with_contact("tool", name, friction=0.4)
    speeds, lead = np.repeat([0.01, 0.1, 1.0], 20), 0.03 * (tool[0] in ("cylinder", "mesh"))
    starts = -lead - speeds * (0.1 + np.tile(phases(0.001), 3))
    record = jax.vmap(lambda x, v: run(system, 300, {0: x}, {0: v}, act=[6.0, 15 - G]))(starts, speeds)
    assert (record.q[:, -1, 0] > -lead).all()
    assert_value(record.contact_force("tool")[:, 2:, 2], 15, within=0.01)
    assert_value(record.contact_force("tool")[:, 2:, 0], -6, within=0.01)


def test_a_round_bar_on_a_round_pedestal():
    bar = solid("bar", "mesh", cuboid(0.15, 0.01, 0.01), (0, 0, 0.06), 0.3)
    system = together(scene, solid("pedestal", "cylinder", (0.05, 0.05)), bar)
    record = jax.vmap(lambda offset: run(system, 400, {0: offset}))(np.array([0, 0.04, 0.06]))
    assert abs(record.velocities[:2]).max() < 1e-3
    assert_value(record.contact_force("bar", "pedestal")[:2, 1:, 2], 2.943)
    assert record.q[2, -1, 5] > 0.1


@pytest.mark.parametrize(
    ("target", "mover"),
    [("cylinder", "cylinder"), ("ellipsoid", "box"), ("ellipsoid", "ellipsoid"), ("mesh", "mesh")],
)
def test_a_bounce_dead_centre(target, mover):
    sizes = SIZES | {"mesh": prism(10, 0.05, 0.04)}
    system = together(
        weightless, solid("target", target, sizes[target]), solid("mover", mover, sizes[mover], mass=0.3)
    )

    def rebound(start, speed, restitution):
        bouncy = system.with_contact("mover", "target", restitution=restitution)
        return run(bouncy, 200, {2: start}, {2: -speed}).velocities[-1, 2]

    values, gradients = with_gradient(rebound, 0.2 + phases(0.0015), 1.5, 0.6)
    assert_value(values, 0.9)
    assert_gradient(gradients, [0, 0.6, 1.5])


@pytest.mark.parametrize(("block", "ground"), RESTING)
def test_a_flat_face_sinks_into_four_springs(block, ground):
    record = run(block_on(block, ground).with_contact("block", "ground", stiffness=1e4, damping=60.0), 1000)
    assert_value(record.gap("block")[-100:], -2 * G / 4e4, within=0.01)
    assert abs(record.velocities[-100:]).max() < 1e-3


@pytest.mark.parametrize("block", BLOCKS)
def test_a_tossed_block_comes_to_rest(block):
    system, rng = (
        block_on(block, "box").with_contact("block", "ground", friction=0.5, rolling_friction=0.01),
        np.random.default_rng(0),
    )
    spins = rng.normal(size=(32, 6)) * np.repeat([0.5, 6], 3)
    record = jax.vmap(lambda qd: run(system, 40, {2: 0.3}, dict(enumerate(qd)), substeps=100))(spins)
    assert record.problems() == []
    assert record.gap("block").min() > -1e-3
    assert abs(record.velocities[:, -1]).max() < 1e-2
    assert_value(record.contact_force("block")[:, -1, 2], 2 * G)
