"""Features of MJCF beyond plain dynamics, and what is refused."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from forcetrack import sim
from forcetrack.sim.loading.mjcf import support
from tests.scenes import FLOOR, G, assert_value, body, fixed, run, scene, with_gradient, words, xml

BALL = body("ball", "sphere", 0.1, (0, 0, 0.1))
SLIDER = body("b", "sphere", 0.1, joint='<joint name="j" type="slide" range="-1 1"/>')


def test_a_moving_surface_carries_and_lifts():
    table = f'<body name="table" mocap="true">{fixed("top", "box", (1, 1, 0.1), (0, 0, -0.1))}</body>'
    system = scene(table, body("box", "box", [0.05] * 3, (0, 0, 0.05), 2.0))

    def path(time):
        return jnp.array([[time**2, 0, 0.5 * time**2, 1, 0, 0, 0]])

    record = sim.rollout(system, sim.pipeline.init(system), None, 100, 4, mocap=path)
    np.testing.assert_allclose(record.contact_force("box")[-1], [4, 0, 2 * (G + 1)], atol=0.1)
    offset = record.position("box")[-1] - record.position("table")[-1]
    np.testing.assert_allclose(offset, [-0.8 * 0.0005, 0, 0.05], atol=1e-5)  # half a step behind


def test_a_paddle_adds_its_speed_to_a_bounce():
    paddle = f'<body mocap="true">{FLOOR}</body>'
    system = scene(paddle, body("ball", "sphere", 0.1, (0, 0, 0.2003)), gravity=(0, 0, 0))
    system = system.with_contact("ball", "floor", restitution=0.5)
    record = sim.rollout(
        system, sim.pipeline.init(system), None, 100, mocap=lambda t: jnp.array([[0, 0, 2 * t, 1, 0, 0, 0]])
    )
    assert_value(record.velocities[-1, 2], 3)


def test_a_start_inside_the_floor_or_past_a_limit_recovers_gently():
    sunk, past = run(scene(FLOOR, BALL), 1000, {2: 0.02}), run(scene(SLIDER), 1000, {0: -1.1})
    assert sunk.q[:, 2].max() < 0.103
    assert past.q[:, 0].max() < -0.997
    np.testing.assert_allclose([sunk.q[-1, 2], past.q[-1, 0]], [0.1, -1], atol=1e-5)


def test_a_stiff_servo_and_heavy_damping_are_stable_at_a_long_step():
    def servo(gains):
        return scene(SLIDER, step=0.02, extra=f'<actuator><position joint="j" {gains}/></actuator>')

    assert_value(run(servo('kp="1e7"'), 50, act=0.3).q[-10:, 0], 0.3)
    assert_value(run(servo('kp="1e7" forcerange="-12 12"'), 10, act=0.3).velocities[-1, 0], 0.2 * (12 - G))
    assert_value(run(scene(SLIDER, step=0.02).with_joint("j", damping=1e4), 20).velocities[-10:, 0], -G / 1e4)


def test_a_convex_mesh_rests_on_a_plane_and_carries_a_ball():
    corners = np.array(np.meshgrid([-0.2, 0.2], [-0.1, 0.1], [-0.05, 0.05])).reshape(3, -1).T
    slab = body("slab", "mesh", 1, (0, 0, 0.06), 3.0, more='mesh="slab"')
    visual = '<geom type="mesh" mesh="slab" contype="0" conaffinity="0"/>'
    system = scene(
        FLOOR,
        visual,
        slab,
        body("ball", "sphere", 0.03, (0.1, 0.03, 0.15)),
        extra=f'<asset><mesh name="slab" vertex="{words(corners)}"/></asset>',
    )
    record = run(system, 400)
    assert_value(record.contact_force("slab", "floor")[-1, 2], 4 * G)
    assert_value(record.centre_of_pressure("slab", "floor")[-1, :2], [0.025, 0.0075], within=0.02)


def test_a_cylinder_stands_and_rolls():
    standing = run(scene(FLOOR, body("can", "cylinder", (0.05, 0.08), (0, 0, 0.08))), 300)
    assert abs(standing.velocities).max() < 1e-4
    lying = scene(
        FLOOR, body("can", "cylinder", (0.05, 0.08), (0, 0, 0.05), euler=(90, 0, 0)), gravity=(3, 0, -G)
    )
    assert_value(run(lying, 500).velocities[-1, 0], 0.5 * 3 * 2 / 3)


def test_hundreds_of_pairs_and_no_contact_dropped():
    posts = [fixed(f"p{i}", "sphere", 0.05, (i % 20, i // 20, 0)) for i in range(300)]
    system = scene(*posts, BALL, gravity=(0, 0, 0))
    chosen = np.array([0, 77, 158, 299])
    record = jax.vmap(lambda i: run(system, 40, {0: i % 20, 1: i // 20, 2: 0.5}, {2: -30.0}))(chosen)
    np.testing.assert_allclose(record.q[:, -1, 2], 0.15, atol=1e-3)
    record = record.by_pair()
    assert [record.pair_geoms[i][0] for i in record.pairs.load.sum(1).argmax(1)] == list(chosen)


def test_a_slow_body_far_from_the_origin_still_moves():
    record = run(scene(BALL, gravity=(0, 0, 0)), 1000, {0: 100.0}, {0: 1e-3})
    assert float(record.q[-1, 0]) - 100 == pytest.approx(1e-3, rel=0.01)


def test_keyframes_sites_and_flags():
    marked = BALL.replace("</body>", '<site name="top" pos="0 0 0.1"/></body>')
    text = xml(
        FLOOR,
        marked,
        extra='<keyframe><key name="up" qpos="1 2 3 0 1 0 0" qvel="1 0 0 0 0 0"/></keyframe><option><flag gravity="disable" contact="disable"/></option>',
    )
    system = sim.loads(text)
    record = sim.rollout(system, sim.pipeline.init(system, *system.keyframe("up")), None, 100)
    assert not system.pair_names
    np.testing.assert_allclose(record.site_position("top")[-1], [1.1, 2, 2.9], atol=1e-5)


@pytest.mark.parametrize(
    ("bodies", "extra", "message"),
    [
        (BALL.replace("mass=", 'fluidshape="ellipsoid" mass='), '<option density="1.2"/>', "ellipsoid"),
        (
            '<flexcomp name="f" type="grid" count="3 1 1" spacing="0.1 0.1 0.1" dim="1"><edge equality="true"/></flexcomp>',
            "",
            "a flex",
        ),
        (
            SLIDER,
            '<actuator><muscle name="m" joint="j" lengthrange="-1 1"/></actuator>',
            "'muscle' of actuator 'm'",
        ),
        (
            "".join(body(f"b{i}", "sphere", 0.1) for i in range(43)),
            "",
            "258 degrees of freedom, and the limit is 256",
        ),
    ],
)
def test_what_would_change_the_motion_is_refused_by_name(bodies, extra, message):
    with pytest.raises(sim.SceneError, match=message):
        scene(bodies, extra=extra)


def test_a_refusal_lists_every_reason():
    rope = '<flexcomp name="f" type="grid" count="3 1 1" spacing="0.1 0.1 0.1" dim="1"><edge equality="true"/></flexcomp>'
    with pytest.raises(sim.SceneError) as refusal:
        scene(rope, SLIDER, extra='<actuator><muscle name="m" joint="j" lengthrange="-1 1"/></actuator>')
    assert "a flex" in str(refusal.value)
    assert "'muscle' of actuator 'm'" in str(refusal.value)


def test_a_belt_speeds_a_box_up_to_its_own_speed():
    belt = fixed("belt", "box", (1, 1, 0.1), (0, 0, -0.1), 'surfacevel="0.5 0 0 0 0 0" friction="0.4"')
    record = run(scene(belt, body("box", "box", [0.05] * 3, (0, 0, 0.05), more='friction="0.4"')), 200)
    assert_value(record.velocities[[99, 199], 0], [0.04 * G, 0.5])
    np.testing.assert_allclose(record.slip_speed("box")[np.array([99, 199])], [0.5 - 0.04 * G, 0], atol=3e-3)


def test_a_fixed_body_is_moved_batched_and_differentiated():
    table = f'<body name="table">{fixed("top", "box", (1, 1, 0.1), (0, 0, -0.1))}</body>'
    system = scene(table, body("can", "cylinder", (0.03, 0.05), (0, 0, 0.06)))
    heights = np.array([-0.02, 0.0, 0.005])
    rests, slopes = with_gradient(
        lambda z: run(system.with_body("table", pos=jnp.array([0, 0, z])), 300).q[-1, 2], heights
    )
    np.testing.assert_allclose(rests, heights + 0.05, atol=1e-5)
    assert_value(slopes, 1, within=0.01)


def test_solver_settings_are_listed_as_unused():
    tuned = scene(
        BALL.replace("mass=", 'solref="0.01 1" mass='), extra='<option iterations="3" cone="elliptic"/>'
    )
    assert support.unused(tuned.source.model) == ["option cone", "option iterations", "geom solref"]
    assert support.unused(scene(BALL).source.model) == []
