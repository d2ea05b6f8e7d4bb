"""Each method and each kind of controller learns."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from forcetrack import sim, training
from forcetrack.errors import UserError
from forcetrack.training import trainers
from forcetrack.training.trainers import optimisers
from tests.scenes import motors
from tests.tasks import QUICK, own_task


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


@pytest.mark.parametrize(
    "settings",
    [
        ["train={method: shac, updates: 500, learning_rate: 0.03}"],
        ["train={method: es, updates: 400, worlds: 64}"],
        ["controller={kind: gru, width: 8}", "train.updates=150"],
        ["controller={kind: pi, gains: {damping: 0.2}}", "train.updates=150"],
    ],
    ids=lambda settings: settings[0],
)
def test_it_learns_to_land_and_hold(tmp_path, settings):
    """An unforeseen push makes the first controller press twice too hard."""
    run = training.train("ball_hold", tmp_path, [*QUICK, "pushes.ball.z=-1", *settings])
    assert run.metrics["validation_loss"].min() < run.metrics["validation_loss"][0] / 2
    assert run.evaluate()[1]["settled_force_rms"] < 0.05


def test_a_sequence_learns_the_action_that_physics_asks_for(tmp_path):
    sine = "targets.floor={body: ball, kind: sine, mean: 4, amplitude: 2, frequency: 2.5}"
    settings = [
        "controller={kind: sequence, knots: 20}",
        "episode.start_gap=[0, 0]",
        "train={updates: 200, learning_rate: 0.02}",
    ]
    record = training.train("ball_hold", tmp_path, [*QUICK, sine, *settings]).rollout()
    np.testing.assert_allclose(record.actions[50:90, 0], 9.81 - record.targets[50:90, 0], atol=0.2)


def test_soap_fits_nearly_equal_inputs_better_than_adam():
    rng = np.random.default_rng(0)
    mixing = 0.3 ** np.arange(8)[:, None] * np.linalg.qr(rng.normal(size=(8, 8)))[0]
    batches, wanted = (
        jnp.asarray(rng.normal(size=(300, 16, 8)) @ mixing),
        jnp.asarray(rng.normal(size=(3, 8))),
    )

    def error(optimiser):
        def step(carry, given):
            gradient = jax.grad(lambda x: jnp.mean(((x - wanted) @ given[1].T) ** 2))(carry[0])
            steps, state = optimiser.update(gradient, carry[1])
            return (carry[0] - given[0] * steps, state), None

        found = jax.lax.scan(
            step, (0 * wanted, optimiser.init(wanted)), (jnp.linspace(0.1, 0, 300), batches)
        )[0][0]
        return jnp.mean(((found - wanted) @ mixing.T) ** 2)

    assert error(optimisers.BY_NAME["soap"]) < error(optimisers.BY_NAME["adam"]) / 2


def test_schedules():
    def rates(*settings):
        config = training.load_config(
            "ball_hold", ["train.updates=100", "train.learning_rate=1", *settings]
        ).config
        return [trainers.numbers_of(config, update).rate for update in range(100)]

    np.testing.assert_allclose(rates(), optax.linear_schedule(1, 0.01, 100)(np.arange(100)), atol=1e-6)
    np.testing.assert_allclose(
        rates("train.schedule=cosine"), optax.cosine_decay_schedule(1, 100, 0.01)(np.arange(100)), atol=1e-6
    )
    assert rates("train.schedule=constant", "train.warmup=3")[:5] == [0.25, 0.5, 0.75, 1, 1]


def test_nothing_to_train(tmp_path):
    with pytest.raises(UserError, match="nothing to train: the scene has no actuator"):
        training.train(own_task(tmp_path, extra=""), tmp_path / "run", QUICK)
    spin = motors(("ball", [0, 0, 0, 0, 0, 1]))
    with pytest.raises(UserError, match="no parameter of the controller reaches the loss"):
        training.train(own_task(tmp_path, extra=spin), tmp_path / "run", QUICK)


def test_a_job_that_cannot_fit_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"train.worlds: this would take about .* GB of memory"):
        training.train("ball_hold", tmp_path / "run", ["train.worlds=1e6", "episode.seconds=2000"])
    assert not list(tmp_path.iterdir())


def test_a_bad_world_is_counted_and_saved_and_poisons_nothing(tmp_path):
    """A few worlds are thrown so hard that float32 overflows."""
    throw = "episode.start.velocity.ball=[0, 0, 0, {log_uniform: [1.0e-20, 1.0e+29]}, 0, 0]"
    run = training.train("ball_hold", tmp_path, [*QUICK, throw])
    assert 0 < run.metrics["dropped_worlds"].max() < 16
    assert np.isfinite(run.metrics["loss"]).all()
    assert 0 < abs(run.controller.network.linear - run.task.first_law).max() < 1
    assert "stopped being finite" in sim.load_record(tmp_path / "failure.npz").problems()[0]


@pytest.mark.parametrize("name", ["polish", "grasp", "hopper_grf", "paddle_juggle", "quadruped_shift"])
def test_no_gradient_of_a_shipped_robot_is_ever_infinite(name):
    task, rng = training.load_task(name), np.random.default_rng(0)
    system, sizes = task.system, rng.choice([0, 1e-20, 1e-6, 1], (4096, task.system.nv))
    shut = -system.forces(sim.pipeline.init(system)).read_gaps(task.gauges).min() * task.lift

    def outcome(change, qd):
        q = sim.pipeline.kinematics.integrate(system.topology.joints, system.init_q, shut + change)
        record = sim.rollout(system, sim.pipeline.init(system, q, qd), None, 3)
        return record.q.sum() + record.read(task.gauges).sum()

    states = rng.normal(size=(2, *sizes.shape)) * [1e-3 * sizes[::-1], sizes]
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(outcome, (0, 1))))(*states)
    assert np.isfinite(gradients).all()
    assert np.ptp(values) > 1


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


def test_a_new_seed_target_mass_or_rate_compiles_no_kernel(tmp_path, caplog):
    training.train("ball_hold", tmp_path / "first", [*QUICK, "bodies.ball.mass=1.5"])
    changes = ["seed=3", "targets.floor.value=2.5", "bodies.ball.mass=0.7", "train.learning_rate=0.004"]
    with caplog.at_level("INFO", "forcetrack.kernel"):
        training.train("ball_hold", tmp_path / "second", [*QUICK, *changes])
    assert not [record for record in caplog.records if record.name == "forcetrack.kernel"]
