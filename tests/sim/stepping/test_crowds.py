"""Scenes of many contact points, most of them idle or redundant."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from forcetrack import sim
from forcetrack.sim.stepping import warm_start
from tests.scenes import FLOOR, G, body, motors, run, scene, with_gradient


def boxes(count, spacing=1.0):
    return scene(FLOOR, *(body(f"b{i}", "box", [0.05] * 3, (spacing * i, 0, 0.05)) for i in range(count)))


def test_the_list_grows_in_step_with_the_bodies():
    assert warm_start.places(boxes(20).topology) < 2 * warm_start.places(boxes(10).topology)


@pytest.mark.parametrize("room", [17, 5], ids=["all fit", "most do not"])
def test_sliding_boxes_have_the_right_forces_and_gradients(monkeypatch, room):
    """Too short a list costs the gradient a second search, and changes no result."""
    monkeypatch.setattr(warm_start, "places", lambda _: room)
    system = boxes(3, spacing=room)  # A scene for each, as traces are cached by scene.

    def slid(friction):
        record = run(system.with_contact("b2", "floor", friction=friction), 50, qd={12: 1.0})
        return record.velocities[-1, 12], record

    (speed, record), gradient = jax.jit(jax.value_and_grad(slid, has_aux=True))(0.3)
    assert (speed, gradient) == pytest.approx((1 - 0.3 * G * 0.05, -G * 0.05), rel=1e-3)
    for name in ("b0", "b1", "b2"):
        assert record.contact_force(name, "floor")[-1, 2] == pytest.approx(G, rel=1e-3)


def test_steps_and_controllers_see_the_whole_state():
    system = boxes(6)
    start = sim.pipeline.init(system)
    record = sim.rollout(system, start, lambda state, _: (jnp.zeros(0), state), steps=3, memory=start)
    after = sim.pipeline.step(system, record.memory)
    assert np.count_nonzero(warm_start.unflattened(system.topology, after.warm_start).points.any(1)) == 6 * 4
    jax.tree.map(np.testing.assert_array_equal, after, record.state)


def test_redundant_points_give_no_wild_gradients(float64):
    """A ball knocks a box against another. The gradients must add up to the change of the result."""
    things = [
        body(f"b{i}", "box", [0.05] * 3, (0.13 * i, 0.01 * i, 0.052), euler=(0, 0, 5 * i)) for i in range(2)
    ]
    system = scene(FLOOR, *things, body("ball", "sphere", 0.04, (-0.12, 0.01, 0.06)), step=0.002)
    system = system.with_contact("ball", "b0", restitution=0.6, friction=0.3)
    for first, second, friction in (("b0", "floor", 0.3), ("b1", "floor", 0.4), ("b0", "b1", 0.4)):
        system = system.with_contact(first, second, friction=friction)
    places, slopes = with_gradient(
        lambda x: run(system, 40, qd={12: x}).q[-1, ::7].sum(), np.linspace(2, 3, 256)
    )
    assert abs(slopes).max() < 1
    assert slopes.mean() == pytest.approx(places[-1] - places[0], rel=0.05)


def test_a_push_reaches_the_floor_through_a_light_box(precision):
    light, heavy = (
        body("light", "box", [0.05] * 3, (0, 0, 0.05), 0.01),
        body("heavy", "box", [0.04] * 3, (0, 0, 0.14)),
    )
    system = scene(FLOOR, light, heavy, extra=motors(("heavy", [0, 0, -1, 0, 0, 0])))
    slopes = jax.jacfwd(lambda push: run(system, 5, act=[push]).contact_force("light", "floor")[:, 2])(1.0)
    np.testing.assert_allclose(slopes, 1, rtol=2e-3)


def test_a_long_chain_lands_with_every_step_converged():
    """Its inertia is overrated, so its friction would flip from side to side if it could not stick between."""
    links = "".join(
        f'<body pos="0.1 0 {0.1 * (i == 0)}"><joint axis="0 {1 - i % 2} {i % 2}" damping="0.2" armature="0.01"/>'
        '<geom type="capsule" size="0.02" fromto="0 0 0 0.1 0 0" conaffinity="0"/>'
        for i in range(40)
    )
    system = scene(FLOOR, links + "</body>" * 40, step=0.002)
    speeds = 0.5 * np.random.default_rng(0).normal(size=(32, 40))
    records = jax.vmap(lambda qd: sim.rollout(system, sim.pipeline.init(system, qd=qd), steps=250))(speeds)
    assert records.pairs.load.any((1, 2)).sum() > 24  # A few are flung clear of the floor.
    assert records.problems() == []


def test_too_many_contacts_are_flagged_with_the_remedy():
    short, roomy = (run(boxes(3).with_options(max_contacts=room), 5) for room in (8, 12))
    assert "raise max_contacts" in short.problems()[0]
    assert roomy.problems() == []
    assert roomy.contact_force("floor")[-1, 2] == pytest.approx(-3 * G, rel=1e-3)


def test_pairs_that_are_not_kept_pass_through_each_other():
    system = boxes(3).with_pairs(("b0", "floor"), ("b2", "floor"))
    assert system.pair_names == [("floor", "b0"), ("floor", "b2")]
    np.testing.assert_allclose(run(system, 100).velocities[-1, 2::6], [0, -0.1 * G, 0], atol=1e-4)
    with pytest.raises(sim.InputError, match="one name or two"):
        system.with_pairs(("b0", "b1", "b2"))
