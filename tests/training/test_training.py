"""Training, and the folders that it leaves."""

import shutil

import filelock
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from forcetrack import sim, training
from forcetrack.errors import UserError
from forcetrack.training import runs, trainer
from tests.scenes import FLOOR, G, body, motors, xml

QUICK = ["train.updates=6", "episode.seconds=0.4", "episode.start_gap=[0, 0.01]"]
LIFT = motors(("ball", [0, 0, 1, 0, 0, 0]))


def own_task(folder, mass=1.0, radius=0.1, contact="stiffness: 2e4", force=1.0, extra=LIFT):
    ball = body("ball", "sphere", radius, (0, 0, radius + 0.2), mass)
    (folder / "scene.xml").write_text(xml(FLOOR, ball, step=0.002, extra=extra))
    (folder / "task.yaml").write_text(
        f"scene: scene.xml\ncontacts: [{{between: [ball, floor], {contact}}}]\n"
        f"targets: {{floor: {{between: [ball, floor], value: {force}}}}}\nepisode: {{seconds: 2}}\n"
    )
    return folder / "task.yaml"


@pytest.mark.parametrize(
    ("mass", "radius", "contact", "force"),
    [
        (5, 0.2, "stiffness: 1e5, damping: 50", 0.1),
        (0.05, 0.02, "stiffness: 5e3, damping: 2", 50),
        (2, 0.05, "stiffness: 5e4", 10),
        (0.5, 0.1, "restitution: 0.8", 2),
    ],
)
def test_any_ball_reaches_one_percent_with_no_tuning(tmp_path, mass, radius, contact, force):
    run = training.train(own_task(tmp_path, mass, radius, contact, force), tmp_path / "run")
    forces = run.evaluate()[0].contact_force("ball", "floor")[:, 250:, 2]
    assert np.sqrt(np.mean((forces - force) ** 2, 1)).max() < 0.01 * force
    assert run.metrics["loss"][-1] < run.metrics["loss"][0]


def test_resuming_gives_the_uninterrupted_result(tmp_path):
    def interrupt(metrics):
        if metrics["update"] == 3:
            raise KeyboardInterrupt

    training.train("ball_hold", tmp_path / "whole", QUICK)
    with pytest.raises(KeyboardInterrupt):
        training.train("ball_hold", tmp_path / "parts", QUICK, report=interrupt)
    assert training.load_run(tmp_path / "parts").updates == 3
    with pytest.raises(UserError, match=r"override 'seed=1': seed: cannot resume"):
        training.train("ball_hold", tmp_path / "parts", [*QUICK, "seed=1"], resume=True)
    training.train("ball_hold", tmp_path / "parts", QUICK, resume=True)
    whole, parts = (training.load_run(tmp_path / name) for name in ("whole", "parts"))
    jax.tree.map(
        np.testing.assert_array_equal, (whole.controller, whole.metrics), (parts.controller, parts.metrics)
    )


def test_a_run_is_never_overwritten_and_survives_a_move(tmp_path):
    (tmp_path / "source" / "parts").mkdir(parents=True)
    (tmp_path / "source" / "parts" / "drive.xml").write_text(f"<mujoco>{LIFT}</mujoco>")
    task = own_task(tmp_path / "source", extra='<include file="parts/drive.xml"/>')
    forces = training.train(task, tmp_path / "run", QUICK).rollout(seed=3).normal_force("ball")
    for folder, message in (("run", "already holds a run"), ("source", "is not empty")):
        with pytest.raises(UserError, match=message):
            training.train(task, tmp_path / folder, QUICK)
    with filelock.FileLock(tmp_path / "run" / ".lock"), pytest.raises(UserError, match="another process"):
        training.train(task, tmp_path / "run", QUICK, resume=True)
    shutil.rmtree(tmp_path / "source")
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    np.testing.assert_array_equal(training.load_run(moved).rollout(seed=3).normal_force("ball"), forces)
    (moved / runs.CHECKPOINT).write_bytes((moved / runs.CHECKPOINT).read_bytes()[:-9])
    with pytest.raises(UserError, match=r"checkpoint\.safetensors: cannot read"):
        training.load_run(moved)


def test_nothing_to_train(tmp_path):
    with pytest.raises(UserError, match="nothing to train: the scene has no actuator"):
        training.train(own_task(tmp_path, extra=""), tmp_path / "run", QUICK)
    spin = motors(("ball", [0, 0, 0, 0, 0, 1]))
    with pytest.raises(UserError, match="no parameter of the controller reaches the loss"):
        training.train(own_task(tmp_path, extra=spin), tmp_path / "run", QUICK)


def test_an_impossible_target_is_pointed_out(caplog):
    training.load_task("ball_hold")
    assert not caplog.text
    training.load_task("ball_hold", ["targets.floor.value=50"])
    assert f"allow only 0 to {30 + G:.4g} N" in caplog.text


def test_a_bad_world_does_not_poison_an_update(monkeypatch):
    loaded = training.load_config("ball_hold", QUICK)
    task, start = training.load_task("ball_hold", QUICK), training.Task.start

    def spoiled(self, key):
        state = start(self, key)
        return state.replace(qd=jnp.where(state.gap[0] > 0.005, jnp.nan, state.qd))

    monkeypatch.setattr(training.Task, "start", spoiled)
    controller = runs.untrained(task, loaded.config).controller
    gradient, metrics = jax.jit(lambda key: trainer.gradient(task, controller, key, 16))(jax.random.key(0))
    assert 0 < metrics["dropped_worlds"] == metrics["flagged_worlds"] < 16
    assert 0 < abs(gradient.linear).max() <= 1


def test_no_gradient_of_a_shipped_scene_is_ever_infinite(precision):
    system, rng = training.load_task("ball_hold").system, np.random.default_rng(0)
    q = np.concatenate([rng.normal([0, 0, 0.1], 1e-3, (4096, 3)), rng.normal(size=(4096, 4))], 1)
    qd = rng.normal(size=(4096, 6)) * rng.choice([0, 1e-20, 1e-6, 1], (4096, 6))

    def outcome(system, q, qd):
        record = sim.rollout(system, sim.pipeline.init(system, q, qd), None, 3)
        return record.q.sum() + record.peak_force("ball").sum() + record.centre_of_pressure("ball").sum()

    for variant in (system, system.with_contact("ball", "floor", restitution=0.5)):
        gradients = jax.vmap(jax.grad(outcome, (0, 1, 2)), (None, 0, 0))(
            variant, jnp.asarray(q), jnp.asarray(qd)
        )
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))


def test_a_task_as_a_brax_environment():
    from brax import envs

    from forcetrack.training.brax_env import BraxEnv

    task = training.load_task("ball_hold", QUICK)
    env = envs.training.wrap(BraxEnv(task), episode_length=task.steps)
    state, step = jax.jit(env.reset)(jax.random.split(jax.random.PRNGKey(0), 4)), jax.jit(env.step)
    assert state.obs.shape == (4, env.observation_size)
    for _ in range(task.steps):
        assert not state.done.any()
        state = step(state, jnp.zeros((4, env.action_size)))
    assert state.done.all()
    assert (state.reward < 0).all()
    assert (state.pipeline_state.steps == 0).all()
