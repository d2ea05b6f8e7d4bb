"""Run folders: what is in them, and what they survive."""

import errno
import os
import shutil
import signal

import equinox as eqx
import filelock
import jax
import numpy as np
import pytest
import safetensors.numpy

from forcetrack import training
from forcetrack.errors import UserError
from forcetrack.training import trainers
from forcetrack.training.policies import tuning
from forcetrack.training.runs import sweeps, train_loop
from tests.tasks import LIFT, QUICK, own_task

OWN = """import equinox as eqx, jax.numpy as jnp
class Leaky(eqx.Module):
    layer: eqx.nn.Linear
    def __init__(self, inputs, outputs, key):
        self.layer = eqx.nn.Linear(inputs, outputs, key=key)
    def start(self):
        return jnp.zeros(1)
    def __call__(self, observation, memory):
        memory = 0.5 * memory + 0.01 * self.layer(jnp.tanh(observation))
        return memory, memory
"""


def assert_same(first, second):
    for name in ("checkpoint.safetensors", "best.safetensors"):
        jax.tree.map(
            np.testing.assert_array_equal, *(safetensors.numpy.load_file(x / name) for x in (first, second))
        )
    assert (first / "metrics.csv").read_bytes() == (second / "metrics.csv").read_bytes()


@pytest.fixture(autouse=True)
def _ctrl_c():
    """A test runner in the background ignores it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def interrupt(metrics):
    if metrics["update"] == 3:
        signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize("method", ["bptt", "shac"])
def test_resuming_gives_the_uninterrupted_result(tmp_path, method):
    task = [*QUICK, f"train.method={method}"]
    training.train("ball_hold", tmp_path / "whole", task)
    with pytest.raises(KeyboardInterrupt):
        training.train("ball_hold", tmp_path / "parts", task, report=interrupt)
    assert training.load_run(tmp_path / "parts").updates == 3
    with pytest.raises(UserError, match=r"override 'seed=1': seed: cannot resume .* which began with 0"):
        training.train("ball_hold", tmp_path / "parts", [*task, "seed=1"], resume=True)
    training.train("ball_hold", tmp_path / "parts", task, resume=True)
    assert_same(tmp_path / "whole", tmp_path / "parts")


def test_a_disk_that_fills_at_any_write_loses_nothing(tmp_path, monkeypatch, quick_run):
    monkeypatch.setattr(train_loop, "SAVE_INTERVAL", -1)
    sync = os.fsync
    for room in range(9):
        left, folder = iter(range(room)), tmp_path / str(room)

        def filling(file, left=left):
            if next(left, None) is None:
                os.ftruncate(file, max(os.fstat(file).st_size - 7, 0))
                raise OSError(errno.ENOSPC, "No space left on device")

        monkeypatch.setattr(os, "fsync", filling)
        with pytest.raises(OSError, match="No space left"):
            training.train("ball_hold", folder, QUICK)
        monkeypatch.setattr(os, "fsync", sync)
        if (folder / "checkpoint.safetensors").exists():
            assert len(training.load_run(folder).metrics["loss"]) >= 1
        training.train("ball_hold", folder, QUICK, resume=True)
        assert_same(quick_run.folder, folder)


def test_an_interrupt_in_a_notebook_returns_what_was_learned(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(train_loop, "_in_notebook", lambda: True)
    assert training.train("ball_hold", tmp_path, QUICK, report=interrupt).updates == 3
    assert "3/6" in capsys.readouterr().out


def test_the_best_checkpoint_is_that_of_the_least_validation_loss(tmp_path, monkeypatch):
    def ruined_at_the_end(config, update, numbers_of=trainers.numbers_of):
        numbers = numbers_of(config, update)
        return numbers._replace(rate=np.array(30.0)) if update > 30 else numbers

    monkeypatch.setattr(trainers, "numbers_of", ruined_at_the_end)
    run = training.train("ball_hold", tmp_path, [*QUICK, "train={updates: 40, tensorboard: true}"])
    losses = run.metrics["validation_loss"]
    assert losses.min() < losses[-1]
    with safetensors.safe_open(tmp_path / "best.safetensors", "numpy") as file:
        assert int(file.metadata()["updates"]) == losses.argmin() + 1
    default, best, last = (
        training.load_run(tmp_path, x).controller.network.linear for x in (None, "best", "last")
    )
    assert np.array_equal(default, best) and np.array_equal(best, run.controller.network.linear)
    assert not np.array_equal(best, last)
    assert next((tmp_path / "tensorboard").iterdir()).read_bytes().count(b"validation_loss") == 40


def test_a_run_is_never_overwritten_and_survives_a_move(tmp_path):
    (tmp_path / "source" / "parts").mkdir(parents=True)
    (tmp_path / "source" / "parts" / "drive.xml").write_text(f"<mujoco>{LIFT}</mujoco>")
    (tmp_path / "source" / "plate.csv").write_text("t,F\n0,1.5\n1,2.5\n")
    task = own_task(tmp_path / "source", extra='<include file="parts/drive.xml"/>')
    task.write_text(task.read_text().replace("value: 1.0", "kind: recording, file: plate.csv"))
    forces = training.train(task, tmp_path / "run", QUICK).rollout(seed=3).normal_force("ball")
    for folder, message in (("run", "already holds a run"), ("source", "is not empty")):
        with pytest.raises(UserError, match=message):
            training.train(task, tmp_path / folder, QUICK)
    with filelock.FileLock(tmp_path / "run" / ".lock"), pytest.raises(UserError, match="another process"):
        training.train(task, tmp_path / "run", QUICK, resume=True)
    shutil.rmtree(tmp_path / "source")
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    np.testing.assert_array_equal(training.load_run(moved).rollout(seed=3).normal_force("ball"), forces)
    assert training.train(moved / "config.yaml", moved, resume=True).updates == 6
    (moved / "checkpoint.safetensors").write_bytes((moved / "checkpoint.safetensors").read_bytes()[:-9])
    with pytest.raises(UserError, match=r"checkpoint\.safetensors: cannot read"):
        training.load_run(moved)


def test_a_custom_controller_runs_only_when_trusted(tmp_path):
    (tmp_path / "own.py").write_text(OWN + f"open({str(tmp_path / 'ran')!r}, 'w').close()\n")
    custom = f"controller={{kind: custom, module: '{tmp_path}/own.py:Leaky'}}"
    run = training.train("ball_hold", tmp_path / "run", [*QUICK, custom])
    (tmp_path / "ran").unlink()
    with pytest.raises(UserError, match=r"Python code; read .*own\.py, then allow it with --trust"):
        training.load_run(tmp_path / "run")
    assert not (tmp_path / "ran").exists()
    (tmp_path / "own.py").unlink()
    np.testing.assert_array_equal(
        training.load_run(tmp_path / "run", trust=True).rollout().actions, run.rollout().actions
    )


@pytest.mark.parametrize(
    ("design", "message"),
    [
        (
            lambda inputs, outputs, key: eqx.nn.Linear(inputs, 2, key=key),
            r"returns \(2,\), but the scene's actuators need \(1,\)",
        ),
        (lambda inputs, outputs, key: lambda x: x[:1], "nothing to train"),
        (lambda inputs, outputs, key: 1 / 0, r"test_runs.py:\d+: ZeroDivisionError"),
    ],
)
def test_a_faulty_custom_controller(tmp_path, design, message):
    with pytest.raises(UserError, match=message):
        training.train("ball_hold", tmp_path / "run", QUICK, controller=design)


def test_a_run_that_blows_up_does_not_hold_up_a_sweep(tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "GENERATIONS", 4)
    spins = "episode.start.velocity.ball=[0, 0, 0, 1.0e+29, 0, 0], [0, 0, 0, 0, 0, 0]"
    failed, fine = sweeps.run(sweeps.plan("ball_hold", [*QUICK, spins], tmp_path, episodes=2)).rows
    assert "no world had a finite loss" in failed[-1]
    assert 0 < fine[2] < 1
