"""Pushes, moving surfaces, and what a record tells and stores."""

import csv

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from forcetrack import sim
from forcetrack.errors import UserError
from tests.scenes import FLOOR, G, body, fixed, run, scene, weightless


def test_a_push_acts_on_the_centre_of_mass():
    system = weightless(body("box", "box", [0.1, 0.2, 0.3], mass=2, euler=(0, 0, 90))).with_body(
        "box", com=[0.05, 0, 0]
    )
    state = sim.pipeline.init(system)
    moved = sim.rollout(system, state, None, 100, push=lambda time: [[4.0, 0, 0, 0, 0, 0]])
    np.testing.assert_allclose(moved.velocities[-1], [0.2, 0, 0, 0, 0, 0], atol=1e-5)
    turned = sim.rollout(system, state, None, 100, push=lambda time: jnp.array([[0, 0, 0, 0, 0, 1.0]]) * time)
    assert turned.velocities[-1, 5] == pytest.approx(0.1**2 / 2 / (2 * 0.05 / 3), rel=1e-4)


def test_a_gradient_crosses_a_mocap_body():
    table = f'<body name="table" mocap="true">{fixed("table", "box", [1, 1, 0.1])}</body>'
    system = scene(table, body("ball", "sphere", 0.05, (0, 0, 0.15), 2))

    def force(lift):
        rising = lambda time: jnp.array([[0, 0, lift * time**2 / 2, 1, 0, 0, 0]])  # noqa: E731
        return (
            sim.rollout(system, sim.pipeline.init(system), None, 200, mocap=rising)
            .normal_force("ball")[100:]
            .mean()
        )

    assert jax.value_and_grad(force)(3.0) == pytest.approx((2 * (G + 3), 2), rel=0.01)


@pytest.fixture(scope="module")
def rolling():
    """A ball that is thrown along the floor slides, and then rolls at 5/7 of its speed."""
    system = scene(FLOOR, body("=1+1", "sphere", 0.1, (0, 0, 0.1), 2)).with_contact(
        "=1+1", "floor", friction=0.5
    )
    return run(system, 400, qd={0: 3.5})


def test_slip_and_energy(rolling):
    np.testing.assert_allclose(
        rolling.slip_speed("floor"), np.maximum(3.5 - 3.5 * 0.5 * G * rolling.time, 0), atol=2e-3
    )
    kinetic, potential = rolling.energy()
    assert (kinetic[-1], potential[-1]) == pytest.approx((0.7 * 2 * 2.5**2, 2 * G * 0.1), rel=1e-3)


def test_npz_holds_everything(tmp_path, rolling):
    batch = jax.tree.map(lambda x: jnp.stack([x, x]), rolling)
    batch.save(tmp_path / "a.NPZ")
    loaded = sim.load_record(tmp_path / "a.NPZ")
    jax.tree.map(np.testing.assert_array_equal, jax.tree.leaves(loaded), jax.tree.leaves(batch))
    np.testing.assert_array_equal(
        loaded.world(1).contact_force("floor", "=1+1"), rolling.contact_force("floor")
    )
    (tmp_path / "cut.npz").write_bytes((tmp_path / "a.NPZ").read_bytes()[:999])
    np.savez(tmp_path / "other.npz", a=[1])
    for name, message in (("cut", "cannot read it"), ("other", "not a record"), ("absent", "No such file")):
        with pytest.raises(UserError, match=message):
            sim.load_record(tmp_path / f"{name}.npz")


def test_csv_has_units_and_no_formula(tmp_path, rolling):
    rolling.save(tmp_path / "a.csv")
    header, *rows = csv.reader((tmp_path / "a.csv").read_text().splitlines())
    assert all(cell[0].isalpha() for cell in header)
    columns = dict(zip(header, np.array(rows, np.float32).T, strict=True))
    np.testing.assert_array_equal(
        columns["force on =1+1 from floor x [N]"], rolling.contact_force("=1+1")[:, 0]
    )
    np.testing.assert_array_equal(columns["qd =1+1.ry [rad/s]"], rolling.velocities[:, 4])
    assert "=1+1" in rolling._repr_html_()
