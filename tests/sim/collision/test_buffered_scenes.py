"""What users do with a scene, when its contacts go through the buffer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from forcetrack import sim
from forcetrack.sim.analysis import gradcheck
from forcetrack.viz import stage, traces
from tests import robots
from tests.scenes import G, assert_value, body, fixed, run, scene
from tests.sim.test_against_mujoco import assert_same_dynamics

POSTS = [fixed(f"post{i}", "cylinder", (0.1, 0.1), (i, 0, -0.1)) for i in range(30)]


@pytest.fixture(scope="module")
def posts():
    """A can on one of more posts than a record has rows for."""
    return scene(*POSTS, body("can", "cylinder", (0.04, 0.02), (17, 0, 0.02), 2.0))


@pytest.mark.parametrize("engine", ["forcetrack", "mujoco"])
def test_forces_and_gaps_by_name(posts, engine):
    record = run(posts.with_engine(engine), 50, substeps=4)
    assert record.listed is not None
    assert_value(record.contact_force("can", "post17")[-1, 2], 2 * G, within=0.01)
    assert not record.normal_force("can", "post16").any()
    assert_value(record.gap("can", "post16")[-1], 0.86)


def test_a_record_is_saved_and_drawn(posts, tmp_path):
    record = run(posts, 50, substeps=4)
    for name in ("r.npz", "r.csv"):
        record.save(tmp_path / name)
    loaded = sim.load_record(tmp_path / "r.npz")
    np.testing.assert_array_equal(loaded.contact_force("can"), record.contact_force("can"))
    assert "normal force on can from post17" in (tmp_path / "r.csv").read_text()
    (trace,) = traces.gather(loaded)
    assert [gauge.name for gauge in trace.gauges] == ["can on post17"]
    assert_value(stage.stage([trace], 0.1).actors[0].forces[-1, 0, 2], 2 * G, within=0.01)


def test_the_gradients_agree_with_differences(posts):
    tilted = posts.with_body("can", pos=[17, 0, 0.0225], quat=[1, 0.02, 0.01, 0])  # Lying flat is a kink.
    report = gradcheck.check(tilted, seconds=0.02)
    assert {"body mass", "geom size", "pair friction"} <= {row.group for row in report.comparisons}
    assert report.passed, report.comparisons


def test_a_robot_with_meshes():
    with jax.enable_x64(True):
        assert_same_dynamics(sim.load(robots.fetch()))
    system = sim.load(robots.fetch())
    q = jnp.asarray(system.init_q).at[-7:-4].set(jnp.array([1.2, 0.6, 0.43]))
    record = sim.rollout(system, sim.pipeline.init(system, q), steps=200)
    assert record.problems() == []
    assert_value(record.contact_force("object0", "table0")[-1, 2], 2 * G)
