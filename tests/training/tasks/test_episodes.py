"""Signals, sensors, actuators and losses, each against its definition in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.signal
from numpy.testing import assert_allclose

from forcetrack import training
from forcetrack.sim.sensors import force_channels
from forcetrack.training.config.loader import shipped
from tests.scenes import G
from tests.tasks import PERIOD, Wave, ball_task, episodes, overrides, target

TIME = np.arange(0.0005, 0.4, 0.001)


def targets_of(task, seed=0):
    return np.asarray(task.world(jax.random.key(seed)).script.all_targets(jnp.asarray(TIME)))


@pytest.mark.parametrize(
    ("signal", "expected"),
    [
        (
            {"kind": "steps", "values": [1, 4, 2], "times": [0, 0.1, 0.3]},
            np.select([TIME < 0.1, TIME < 0.3], [1, 4], 2),
        ),
        (
            {"kind": "ramp", "values": [1, 4, 2], "times": [0.05, 0.1, 0.3]},
            np.interp(TIME, [0.05, 0.1, 0.3], [1, 4, 2]),
        ),
        (
            {"kind": "sine", "mean": 3, "amplitude": 2, "frequency": 5, "phase": 0.25},
            3 + 2 * np.cos(10 * np.pi * TIME),
        ),
        (
            {"kind": "chirp", "mean": 3, "amplitude": 2, "frequencies": [1, 9]},
            3 + 2 * scipy.signal.chirp(TIME, 1, 0.4, 9, phi=-90),
        ),
        ({"kind": "gait", "peak": 6, "period": 0.2}, np.maximum(6 * np.sin(10 * np.pi * TIME), 0)),
        ({"value": 2, "fade": 0.2}, np.where(TIME < 0.2, 150 * TIME**2 - 500 * TIME**3, 2)),
    ],
)
def test_a_signal(signal, expected):
    assert_allclose(targets_of(ball_task(targets=target(**signal)))[:, 0], expected, atol=2e-5)


def test_a_recording_with_uneven_times(tmp_path, caplog):
    (tmp_path / "a b.csv").write_text("Time [ms];Kraft [kN]\n1000;0\n1020;0,002\n1150;0,001\n1200;0,004\n")
    signal = {"kind": "recording", "file": str(tmp_path / "a b.csv"), "scale": 2, "start": 0.01}
    for more, time in (({"repeat": True}, TIME % 0.19), ({}, TIME)):
        assert not caplog.text
        expected = np.interp(time + 0.01, [0, 0.02, 0.15, 0.2], [0, 4, 2, 8])
        assert_allclose(targets_of(ball_task(targets=target(**signal, **more)))[:, 0], expected, atol=1e-3)
    assert "ends at 0.19 s" in caplog.text


def test_random_signals_are_drawn_for_each_episode_and_shared_through_a_mix():
    parts = {
        axis: {"kind": "mix", "mean": 5, "of": {"shared": weight}} for axis, weight in (("x", 0.1), ("z", -1))
    }
    task = ball_task(
        signals={"shared": {"kind": "random", "range": [-2, 2], "every": 0.1}},
        targets=target(measure="vector", **parts),
    )
    first, second = targets_of(task, 0), targets_of(task, 1)
    assert_allclose(first @ [10, 1], 55, rtol=1e-6)
    assert len({*first[:, 1], *second[:, 1]}) == 8
    assert abs(first[:, 1] - 5).max() <= 2


@pytest.fixture(scope="module")
def sensed():
    """A ball that is pushed sideways and shaken on the floor, with every kind of sensor and term."""
    observations = {
        "exact": {"kind": "force"},
        "late": {"kind": "force", "delay": 0.01, "history": 2, "stride": 3},
        "smooth": {"kind": "force", "filter": 10},
        "noisy": {"kind": "force", "noise": 0.5, "bias": {"uniform": [1, 3]}},
        "target": {"ahead": [0, 0.02]},
        "height": {"kind": "position", "of": "ball", "axes": "z"},
        "spin": {"of": "ball", "axes": "y"},
        "orientation": {"of": "ball", "axes": "x"},
        **{kind: {} for kind in ("phase", "action", "time", "goal_error", "force_error")},
    }
    plain = {"shape": "square", "weighting": "even", "scale": 1}
    goal = {"kind": "ramp", "values": [0, 2], "times": [0, 1]}
    loss = dict.fromkeys(("force", "peak", "force_rate", "slip", "effort", "smoothness"), plain)
    loss |= {
        "pose": plain | {"body": "ball", "axes": "x", "goal": goal},
        "velocity": plain | {"body": "ball", "axes": "x", "weight": 3},
    }
    task = ball_task(
        targets=target(kind="sine", mean=3, amplitude=1, frequency=2.5),
        observations=observations,
        loss=loss,
        actuators={"lift": {"delay": 0.006}},
        bodies={"ball": {"mass": {"log_uniform": [1, 4]}}},
        pushes={"ball": {"x": 40}},
    )
    records, costs = episodes(task, count=16)
    seen = {name: records.observations[..., i] for i, (name, _) in enumerate(task.observed)}
    return records, costs, seen


def earlier(rows, steps, first=0.0):
    return np.concatenate([np.full((len(rows), steps), first), rows[:, : rows.shape[1] - steps]], 1)


def test_sensors(sensed):
    records, _, seen = sensed
    force, time = earlier(np.asarray(records.normal_force("ball")), 1), records.time - PERIOD
    assert_allclose(seen["exact.floor"], force, rtol=1e-6)
    assert_allclose(seen["late.floor"], (earlier(force, 2) + earlier(force, 3)) / 2, atol=1e-3)
    assert_allclose(seen["late.floor[-3]"], earlier(seen["late.floor"], 3), atol=1e-3)
    decay = np.exp(-2 * np.pi * 10 * PERIOD)
    assert_allclose(seen["smooth.floor"], scipy.signal.lfilter([1 - decay], [1, -decay], force), atol=1e-3)
    noise = seen["noisy.floor"] - force
    assert noise.std(1).mean() == pytest.approx(0.5, rel=0.05)
    assert 0.8 < noise.mean(1).min() < 1.7 < 2.3 < noise.mean(1).max() < 3.2
    assert_allclose(seen["target.floor[+0.02s]"][:, :-5], records.targets[:, 5:, 0], atol=1e-5)
    assert_allclose(
        seen["force_error.floor"][:, 1:], np.minimum(force[:, 1:] - records.targets[:, :-1, 0], 4), atol=1e-3
    )
    assert_allclose([seen["time"], seen["phase.floor.sin"]], [time, np.sin(5 * np.pi * time)], atol=1e-5)
    assert_allclose(seen["height.ball.z"][:, 1:], records.q[:, :-1, 2])
    assert_allclose(seen["spin.ball.y"][:, 1:], records.velocities[:, :-1, 4], atol=1e-4)
    assert_allclose(
        seen["orientation.ball.x"][:, 1:], -2 * records.q[:, :-1, 3] * records.q[:, :-1, 5], atol=1e-5
    )
    assert_allclose(seen["goal_error.pose.ball.x"], earlier(records.q[..., 0], 1) - 2 * time, atol=1e-5)
    assert_allclose(
        seen["goal_error.pose.rate.ball.x"], earlier(records.velocities[..., 0], 1) - 2, atol=1e-3
    )


def test_a_late_actuator_a_push_and_a_random_mass(sensed):
    records, _, seen = sensed
    asked = 5 + 3 * np.sin(0.2 * np.arange(100))
    assert_allclose(seen["action.lift"][0, 1:], asked[:-1], rtol=1e-5)
    assert_allclose(records.actions[0, 2:, 0], (asked[:-2] + asked[1:-1]) / 2, rtol=1e-5)
    mass, impulse = records.parameters.body_mass[:, 1], np.asarray(records.impulse("ball")).sum(1)
    assert 1 <= mass.min() < 1.5 < 3 < mass.max() <= 4
    assert_allclose(mass * records.velocities[:, -1, 0], 40 * 0.4 + impulse[:, 0], rtol=1e-4)
    assert_allclose(
        mass * (records.velocities[:, -1, 2] + G * 0.4),
        impulse[:, 2] + PERIOD * records.actions.sum((1, 2)),
        rtol=1e-3,
    )


def test_loss_terms(sensed):
    records, costs, _ = sensed
    force, actions, velocities = (
        np.asarray(records.normal_force("ball")),
        records.actions[..., 0],
        records.velocities,
    )
    expected = {
        "force": force - records.targets[..., 0],
        "force_rate": (force - earlier(force, 1)) / PERIOD,
        "effort": actions,
        "smoothness": actions - earlier(actions, 1, actions[0, 0]),
        "pose": records.q[..., 0] - 2 * records.time,
        "velocity": 3**0.5 * velocities[..., 0],
        "peak": np.maximum(records.peaks[..., 0, 2].max(1, keepdims=True) - 1.2 * 4, 0) + 0 * force,
    }
    for name, errors in expected.items():
        assert_allclose(costs[name], errors**2, rtol=2e-3, atol=1e-4, err_msg=name)
    slip = (velocities[..., 0] - 0.1 * velocities[..., 4]) * (force > 0)
    assert slip.max() > 1
    assert_allclose(costs["slip"] ** 0.5, abs(slip), atol=0.1)


def test_impulses_and_ceilings():
    measured = [force_channels.Gauge("", (), "impulse"), force_channels.Gauge("", (), "ceiling")]
    forces = jnp.array([[2.0, 0, 1, 3, 0, 0, 9]] * 2).T
    found = force_channels.track(measured, forces, jnp.full((7, 2), 2.5), 0.5, jnp.array([1.0, 0]))
    assert found.error.T.tolist() == [[0, -0.5, 0, 0, -0.5, 0, 2], [0, 0, 0, 0.5, 0, 0, 6.5]]
    assert found.counts.sum(0).tolist() == [3, 7]


def test_a_surface_follows_its_script_and_the_start_gap_is_exact():
    motion = {
        "workpiece": {
            "z": {"kind": "sine", "amplitude": 0.01, "frequency": 2, "phase": 0.25},
            "rz": {"kind": "ramp", "values": [0, 1], "times": [0, 1]},
        }
    }
    task = training.load_task(
        "polish",
        overrides(
            motions=motion,
            episode={"seconds": 0.2, "start_gap": [0.002, 0.002]},
            train={},
            observations=["gap"],
        ),
    )
    record = episodes(task, Wave(task.scales.centre, 0.0))[0].world(0)
    assert_allclose(
        record.position("workpiece")[:, 2], 0.12 + 0.01 * np.cos(4 * np.pi * record.time), atol=1e-6
    )
    assert_allclose(record.rotations[:, -1, 3], np.sin(record.time / 2), atol=1e-6)
    assert record.observations[0, 0] == pytest.approx(0.002, rel=0.03)


@pytest.mark.parametrize("name", shipped())
def test_a_shipped_task_loads_with_no_warning(name, caplog):
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(training.load_task(name).wiring))
    assert not caplog.text
