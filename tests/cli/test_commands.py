"""The commands, each in a process of its own."""

import csv
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import jax
import matplotlib.image
import numpy as np
import pytest

from forcetrack import training
from tests.scenes import body, xml
from tests.tasks import QUICK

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
        assert record.peak_force("ball").max() <= 2


def test_from_init_to_export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = "mon essai é"
    for command in (
        ["init", "."],
        ["train", "task.yaml", *QUICK, "train.updates=100", "--out", run],
        ["rollout", run, "--episodes", 2, "--out", "two.npz"],
        ["rollout", "two.npz", "--out", "two.csv"],
        ["viz", run, "two.npz", "--out", "both.png"],
        ["export", run, "--out", "controller.onnx"],
    ):
        done = forcetrack(*command)
        assert (done.returncode, done.stderr) == (0, "")
    assert "targets" in json.loads(Path("task.schema.json").read_text())["required"]
    assert "exists already" in forcetrack("init", ".").stderr
    assert matplotlib.image.imread("both.png").std() > 0.05

    report = json.loads(forcetrack("eval", run, "--json", "--episodes", 2, "--engine", "mujoco").stdout)
    table = np.genfromtxt("two.csv", delimiter=",", skip_header=1)
    assert report["force_rms"] == pytest.approx(np.sqrt(np.mean((table[:, 3] - table[:, 2]) ** 2)), rel=1e-5)
    for other in (report["half_step"], report["engines"]["mujoco"]):
        assert other["force_rms"] == pytest.approx(report["force_rms"], rel=0.2)
    assert report["baseline"]["settled_force_rms"] < 0.05 and 5 <= report["baseline"]["peak_force"] < 10
    assert "solref" in report["notes"][0] and Path(run, "mujoco.png").exists()


def test_a_sweep_goes_on_after_sigterm_and_a_kill(tmp_path):
    arguments = [
        "sweep",
        "ball_hold",
        *QUICK,
        "train.updates=400",
        "seed=0,1",
        "--episodes",
        2,
        "--out",
        tmp_path,
    ]
    for stop, mark in (
        (signal.SIGTERM, "000/checkpoint.safetensors"),
        (signal.SIGKILL, "001/checkpoint.safetensors"),
    ):
        with subprocess.Popen([*COMMAND, *map(str, arguments)], stderr=subprocess.PIPE) as process:
            while not (tmp_path / mark).exists() and process.poll() is None:
                time.sleep(0.01)
            process.send_signal(stop)
            assert process.wait() != 0
            assert b"Traceback" not in process.stderr.read()
    assert forcetrack(*arguments).returncode == 0
    rows = list(csv.DictReader((tmp_path / "results.csv").read_text().splitlines()))
    assert [row["seed"] for row in rows] == ["0", "1"]
    for seed in (0, 1):
        whole = training.train(
            "ball_hold", tmp_path / f"whole{seed}", [*QUICK, "train.updates=400", f"seed={seed}"]
        )
        assert (whole.folder / "metrics.csv").read_bytes() == (
            tmp_path / f"00{seed}" / "metrics.csv"
        ).read_bytes()
    assert "other values" in forcetrack(*arguments, "seed=2,3").stderr


def test_identify(tmp_path):
    (tmp_path / "drop.xml").write_text(xml(body("ball", "sphere", 0.1)))
    for i in range(3):
        rows = (
            f"{t:.2f};{1000 * (1 + i * t - 1.62 * t**2 / 2):.3f}".replace(".", ",")
            for t in np.arange(30) / 100
        )
        (tmp_path / f"drop {i}.csv").write_text("\n".join(["Time [s];Z [mm]", *rows]))
    (tmp_path / "moon.yaml").write_text(
        "scene: drop.xml\ntrials: drop*.csv\noptions: {gravity: [0, 0, {fit: [-20, 0]}]}\n"
        "measured: {z: {kind: position, of: ball, axes: z}}"
    )
    done = forcetrack("identify", tmp_path / "moon.yaml", "--out", tmp_path / "fit", "--json")
    assert json.loads(done.stdout)["values"]["options.gravity.2"]["value"] == pytest.approx(-1.62, rel=1e-3)
    assert {path.name for path in (tmp_path / "fit").iterdir()} == {"values.yaml", "report.json", "fit.png"}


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
        (["eval", "{}"], "not a run folder"),
        (["viz", "ball_hold", "--out", "{}.jpg"], "must end in one of .png"),
        (["export", "{}", "--out", "{}.onnx"], "not a run folder"),
        (["sweep", "ball_hold", "train.worlds=4,0", "--out", "{}"], "train.worlds: should be greater than 0"),
        (["init", "{}", "--like", "polsh"], "did you mean 'polish'"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_nothing(tmp_path, arguments, message):
    done = forcetrack(*(argument.format(tmp_path / "out") for argument in arguments))
    assert done.returncode == 1
    assert message in done.stderr
    assert len(done.stderr.splitlines()) == 1
    assert not list(tmp_path.iterdir())
