"""The commands, each in a process of its own."""

import os
import socket
import subprocess
import sys

import jax
import matplotlib.image
import numpy as np
import pytest

from forcetrack import training

COMMAND = [sys.executable, "-m", "forcetrack"]


def forcetrack(*arguments):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True)


def test_ball_hold(tmp_path):
    done = forcetrack("train", "ball_hold", "--out", tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert "settled error" in done.stdout
    assert matplotlib.image.imread(tmp_path / "force.png").std() > 0.05
    run = training.load_run(tmp_path)
    records = [run.rollout(seed=seed) for seed in (101, 102, 103)]
    assert len({float(record.q[0, 2]) for record in records}) == 3
    for record in records:
        assert np.sqrt(np.mean((record.contact_force("ball", "floor")[250:, 2] - 1) ** 2)) < 0.01


def test_two_processes_train_as_one_does(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    task = ["train.updates=3", "train.worlds=5", "episode.seconds=0.3", "episode.start_gap=[0, 0.01]"]
    shared = [*COMMAND, "train", "ball_hold", *task, "--coordinator", address, "--processes", "2"]
    workers = [
        subprocess.Popen(
            [*shared, "--process", str(i), "--out", tmp_path / str(i)],
            env={**os.environ, "JAX_PLATFORMS": "cpu"},
        )
        for i in (0, 1)
    ]
    try:
        assert [worker.wait(200) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    assert not (tmp_path / "1").exists()
    alone, together = (
        training.train("ball_hold", tmp_path / "alone", task),
        training.load_run(tmp_path / "0"),
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3), alone.metrics, together.metrics)
    np.testing.assert_allclose(alone.controller.network.linear, together.controller.network.linear, atol=1e-3)


def test_inspect():
    done = forcetrack("inspect", "ball_hold", "contacts.0.friction=0.37")
    assert done.returncode == 0
    for fact in ("mass 1 kg", "lift", "-30 to 30", "plane-sphere  0.37", "stiffness 20000 N/m"):
        assert fact in done.stdout


def test_gradcheck():
    done = forcetrack("gradcheck", "ball_hold", "--seconds", "0.1")
    assert done.returncode == 0
    assert "differs" not in done.stdout
    assert "pair stiffness  floor with ball" in done.stdout  # The ball is still in the air.
    landed = forcetrack("gradcheck", "ball_hold")
    assert landed.returncode == 0
    assert "pair stiffness  floor with ball" not in landed.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "bal_hold", "--out", "{}"], "did you mean 'ball_hold'"),
        (["train", "ball_hold", "train.worlds=0", "--out", "{}"], "train.worlds: should be greater than 0"),
        (["train", "ball_hold", "engine=brax", "--out", "{}"], "brax engine cannot honour"),
        (["inspect", "{}/missing.xml"], "no such file"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_nothing(tmp_path, arguments, message):
    done = forcetrack(*(argument.format(tmp_path / "out") for argument in arguments))
    assert done.returncode == 1
    assert message in done.stderr
    assert len(done.stderr.splitlines()) == 1
    assert not list(tmp_path.iterdir())
