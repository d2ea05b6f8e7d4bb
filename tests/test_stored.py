"""What released versions stored still opens. The numbers are what the version that stored it gave."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from forcetrack import sim, training

STORED = Path(__file__).parent / "stored"
FORMAT_1_TASK = [
    "controller.width=4",
    "train.updates=44",
    "episode.seconds=0.6",
    "episode.start_gap=[0.01,0.03]",
]


def test_a_run_of_format_1_opens_whole_and_goes_on(tmp_path):
    folder = shutil.copytree(STORED / "format1", tmp_path / "run")
    run = training.load_run(folder)
    assert (run.updates, len(run.metrics["loss"])) == (40, 40)
    np.testing.assert_allclose(
        run.rollout(seed=3).actions[::30, 0], [3.2942, 11.4127, 8.81204, 8.8069, 8.8069], rtol=1e-4
    )
    assert run.evaluate()[1]["peak_force"] == pytest.approx(7.0984, rel=1e-3)
    training.train("ball_hold", folder, FORMAT_1_TASK, resume=True)
    np.testing.assert_allclose(
        training.load_run(folder).metrics["loss"][-5:], [0.1364, 0.1201, 0.1335, 0.1268, 0.1323], rtol=0.05
    )


@pytest.mark.parametrize(
    ("name", "actions", "losses"),
    [
        ("format2_soap", [-14.9966, 11.3000, 10.1263, 8.79948, 8.81044], [0.34963, 0.33779, 0.32983]),
        (
            "format2_shac_residual",
            [-25.3415, 11.0017, 8.78614, 8.80938, 8.81017],
            [0.13614, 0.12703, 0.13363],
        ),
    ],
)
def test_a_run_of_format_2_opens_whole_and_goes_on(tmp_path, name, actions, losses):
    folder = shutil.copytree(STORED / name, tmp_path / "run")
    for checkpoint in ("last", "best"):
        run = training.load_run(folder, checkpoint)
        np.testing.assert_allclose(run.rollout(seed=3).actions[::20, 0], actions, rtol=1e-4)
    assert (run.updates, len(run.metrics["loss"])) == (10, 10)
    resumed = training.train(folder / "config.yaml", folder, resume=True)
    np.testing.assert_allclose(resumed.metrics["loss"][-3:], losses, rtol=0.01)


def test_a_record_of_format_1_opens_whole(tmp_path):
    record = sim.load_record(STORED / "record1.npz")
    assert record.time.shape == (2, 75)
    np.testing.assert_allclose(record.normal_force("ball", "floor")[:, -1], [1.000566, 0.999502], rtol=1e-5)
    np.testing.assert_allclose(record.gap("ball")[:, 0], [0.02778863, 0.02092247], rtol=1e-5)
    np.testing.assert_allclose(record.energy()[1][:, 0], [1.2536066, 1.1862495], rtol=1e-5)
    record.save(tmp_path / "again.npz")
    with np.load(STORED / "record1.npz") as before, np.load(tmp_path / "again.npz") as after:
        for name in set(before) - {"about", "parameters.pair_watched"}:
            np.testing.assert_array_equal(after[name], before[name])
