"""Exported controllers against the originals."""

import dataclasses
import json

import equinox as eqx
import jax
import numpy as np
import onnxruntime
import pytest

from forcetrack import controllers, training
from forcetrack.errors import UserError
from forcetrack.training.exporting import Deployed
from forcetrack.training.runs.run import untrained
from tests.tasks import QUICK, episodes

SENSORS = "observations={force: {history: 3, stride: 2, delay: 0.004}, target: , gap: , joint_velocity: , action: {history: 2}}"


def stirred(*settings):
    """A run whose weights are random, and large enough to matter."""
    run, rng = (untrained(training.load_config("ball_hold", [*QUICK, *settings])), np.random.default_rng(0))
    weights, rest = controllers.split(run.controller.network)
    weights = jax.tree.map(lambda x: x + 0.1 * rng.normal(size=x.shape), weights)
    return dataclasses.replace(
        run, controller=controllers.Scaled(eqx.combine(weights, rest), run.controller.scales)
    )


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * max(abs(np.asarray(expected)).max(), 1))


@pytest.mark.parametrize("kind", ["mlp", "gru", "sequence", "pi", "impedance", "admittance", "residual"])
def test_onnx_and_stablehlo_match(tmp_path, kind):
    run = stirred(f"controller={{kind: {kind}}}", SENSORS)
    for name in ("a.onnx", "a.stablehlo"):
        training.export(run, tmp_path / name)
    session, deployed = onnxruntime.InferenceSession(tmp_path / "a.onnx"), Deployed(run)
    portable = jax.jit(jax.export.deserialize(bytearray((tmp_path / "a.stablehlo").read_bytes())).call)
    calls = lambda *x: session.run(None, dict(zip(("observation", "memory"), x, strict=True))), portable

    scales, zeros = run.task.scales, np.zeros(len(deployed.first), np.float32)
    raw = np.float32(
        scales.offset[None]
        + scales.observation[None] * np.random.default_rng(1).normal(size=(1000, len(scales.offset)))
    )
    expected = jax.vmap(lambda x: deployed(x, zeros)[0])(raw[:, deployed.newest])
    record = episodes(run.task, run.controller)[0].world(0)
    for call in calls:
        assert_close([call(x, zeros)[0] for x in raw[:, deployed.newest]], expected)
        memory, actions = zeros, []
        for observation in record.observations[:, deployed.newest]:
            action, memory = call(observation, memory)
            actions.append(action)
        assert_close(actions, record.actions)
    metadata = session.get_modelmeta().custom_metadata_map
    assert (
        json.loads(metadata["control_rate"])
        == json.loads((tmp_path / "a.stablehlo.json").read_text())["control_rate"]
        == 250
    )
    assert json.loads(metadata["input_names"])[:3] == ["force.floor", "target.floor", "gap.floor"]
    assert json.loads(metadata["input_units"])[:4] == ["N", "N", "m", "m/s"]


def test_onnx_closes_the_loop(tmp_path, quick_run):
    training.export(quick_run, tmp_path / "a.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    assert [x.name for x in session.get_inputs()] == ["observation"]

    class Outside(controllers.Scaled):
        def __call__(self, observation, memory):
            act = lambda x: session.run(None, {"observation": np.asarray(x)})[0]  # noqa: E731
            return jax.pure_callback(act, self.scales.centre, observation, vmap_method="sequential"), memory

    ours, theirs = (
        episodes(quick_run.task, x)[0] for x in (quick_run.controller, Outside(None, quick_run.task.scales))
    )
    assert_close(theirs.actions, ours.actions)
    assert_close(theirs.q, ours.q)


def test_what_onnx_cannot_hold_is_named(tmp_path, quick_run):
    run = dataclasses.replace(
        quick_run, controller=controllers.Scaled(lambda x: jax.numpy.sort(x)[:1], quick_run.task.scales)
    )
    with pytest.raises(UserError, match="uses sort"):
        training.export(run, tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())
