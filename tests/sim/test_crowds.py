"""Scenes of many contact points, of which a rollout keeps only the loaded ones."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from forcetrack import sim
from forcetrack.sim import packing
from tests.scenes import FLOOR, G, body, run, scene


def boxes(count, spacing=1.0):
    return scene(FLOOR, *(body(f"b{i}", "box", [0.05] * 3, (spacing * i, 0, 0.05)) for i in range(count)))


@pytest.mark.parametrize("loaded", [0, 1, 17, 79, 80, 81, 300])
def test_packing_keeps_the_first_loads_and_tells_if_it_may_have_lost_any(loaded):
    topology, rng = boxes(6).topology, np.random.default_rng(loaded)
    points, room = np.zeros((len(topology.point_bodies), 3), np.float32), packing.places(topology)
    chosen = np.sort(rng.permutation(len(points))[:loaded])
    points[chosen, rng.integers(0, 3, len(chosen))] = rng.normal(size=len(chosen))
    packed = packing.pack(topology, jnp.zeros(0), points)
    found, is_whole = packing.unpack_solution(topology, (jnp.zeros(0), packed))
    points[chosen[room:]] = 0
    np.testing.assert_array_equal(found.points, points)
    assert is_whole == (loaded < room)


def test_the_list_grows_in_step_with_the_bodies():
    assert packing.places(boxes(20).topology) < 2 * packing.places(boxes(10).topology)


@pytest.mark.parametrize("room", [16, 5], ids=["all fit", "most do not"])
def test_sliding_boxes_have_the_right_forces_and_gradients(monkeypatch, tmp_path, room):
    """Too short a list costs the gradient a second search, and changes no result."""
    monkeypatch.setattr(packing, "places", lambda _: room)
    monkeypatch.setenv("FORCETRACK_CACHE", str(tmp_path))
    system, steps = boxes(3, spacing=room).with_contact("b2", "floor", friction=0.3), 50

    def slid(friction):
        record = run(system.with_contact("b2", "floor", friction=friction), steps, qd={12: 1.0})
        return record.velocities[-1, 12], record

    (speed, record), gradient = jax.jit(jax.value_and_grad(slid, has_aux=True))(0.3)
    assert (speed, gradient) == pytest.approx((1 - 0.3 * G * 0.05, -G * 0.05), rel=1e-3)
    for name in ("b0", "b1", "b2"):
        assert record.contact_force(name, "floor")[-1, 2] == pytest.approx(G, rel=1e-3)


def test_steps_and_controllers_see_the_whole_state():
    system = boxes(6)
    start = sim.pipeline.init(system)
    assert packing.is_used(system.topology)
    record = sim.rollout(system, start, lambda state, _: (jnp.zeros(0), state), steps=3, memory=start)
    after = sim.pipeline.step(system, record.memory)
    assert np.count_nonzero(np.reshape(after.warm_start, (-1, 3)).any(1)) == 6 * 4
    jax.tree.map(np.testing.assert_array_equal, after, record.state)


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
