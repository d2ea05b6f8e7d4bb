"""The times that a user waits: the command line, and stepping from Python.

python -m benchmarks.interfaces
"""

import functools
import os
import subprocess
import sys
import tempfile
import time

# The ball_hold job on Brax's generalized pipeline, up to its first update. Brax ignores a motor on
# a free joint, so the ball is on a slide.
BRAX = """
import equinox as eqx, jax, jax.numpy as jnp, optax
from brax.generalized import pipeline
from brax.io import mjcf
system = mjcf.loads('''<mujoco><option timestep="0.002"/><worldbody><geom type="plane" size="1 1 1"/>
<body pos="0 0 0.3"><joint name="z" type="slide"/><geom size="0.1" mass="1"/></body></worldbody>
<actuator><motor joint="z" ctrlrange="-30 30"/></actuator></mujoco>''').replace(mj_model=None)
network, optimiser = eqx.nn.MLP(3, 1, 32, 2, key=jax.random.key(0)), optax.adam(1e-2)
def episode(network, height):
    def control(state, _):
        act = network(jnp.concatenate([state.q, state.qd, state.qf_constraint]))
        return jax.lax.scan(lambda s, _: (lambda s: (s, s.qf_constraint))(pipeline.step(system, s, act)), state, length=2)
    return jnp.mean((jax.lax.scan(control, pipeline.init(system, height, 0 * height), length=500)[1] - 1) ** 2)
@eqx.filter_jit
def update(network, moments, heights):
    gradient = eqx.filter_grad(lambda n: jax.vmap(lambda h: episode(n, h))(heights).mean())(network)
    steps, moments = optimiser.update(gradient, moments)
    return eqx.apply_updates(network, steps), moments
heights = jnp.linspace(-0.1, 0.1, 16)[:, None]
jax.block_until_ready(update(network, optimiser.init(eqx.filter(network, eqx.is_array)), heights))
"""


def seconds(*arguments: str, status: int = 0) -> str:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    if done.returncode != status:
        raise RuntimeError(done.stderr)
    return f"{time.perf_counter() - start:.2f} s"


def with_a_run(folder: str) -> dict[str, str]:
    """Each a second time, with the cache filled, but for the first `eval`."""
    command, run = ("-m", "forcetrack"), f"{folder}/first"
    jobs = {
        "Importing JAX, MuJoCo and matplotlib, as a command must": ("-c", "import forcetrack.viz"),
        "`eval`": (*command, "eval", run),
        "`export` to ONNX": (*command, "export", run, "--out", f"{folder}/a.onnx"),
        "`viz` of the run with its baseline, png": (*command, "viz", run, "--out", f"{folder}/a.png"),
    }
    found = {"`eval`, the first time, which tunes the baseline": seconds(*jobs["`eval`"])}
    for label, length in (("10 s", 10), ("100,000 steps", 400)):
        seconds(
            *command,
            "rollout",
            "ball_hold",
            f"episode.seconds={length}",
            "--out",
            record := f"{folder}/{length}.npz",
        )
        jobs |= {
            f"`viz` of a record of {label}, {x}": (*command, "viz", record, "--out", f"{folder}/a.{x}")
            for x in ("png", "html")
        }
    return found | {name: [seconds(*job) for _ in range(2)][1] for name, job in jobs.items()}


def from_python() -> dict[str, str]:
    import numpy as np

    from benchmarks import method
    from forcetrack import sim, training
    from forcetrack.training import trainers
    from forcetrack.training.runs.run import untrained

    found = {}
    for scene in ("ball", "humanoid"):
        system = sim.load(method.model(scene))

        def loop(system: sim.System = system) -> sim.State:
            state, act = sim.pipeline.init(system), np.zeros(system.nu)
            for _ in range(500):
                state = sim.pipeline.step(system, state, act)
            return state

        found[f"`step` in a Python loop, {scene}"] = f"{method.best(loop) / 500 * 1e6:.0f} µs"
    for worlds in (16, 256):
        run = untrained(training.load_config("ball_hold", [f"train.worlds={worlds}"]))
        rest = trainers.plan_of(run.config.train), trainers.numbers_of(run.config, 0)
        update = functools.partial(
            trainers.update, run.task, trainers.begin(run.task, run.controller, *rest), *rest
        )
        found[f"One update of ball_hold, {worlds} worlds of 1,000 steps"] = (
            f"{method.best(update) * 1e3:.0f} ms"
        )
    return found


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FORCETRACK_CACHE"] = f"{folder}/cache"
        train = "-m", "forcetrack", "train", "ball_hold"
        found = {
            "`forcetrack --help`": seconds("-m", "forcetrack", "--help"),
            "A mistake in a config": seconds(*train, "sed=1", "--out", folder, status=1),
            "Brax generalized, to the first update of ball_hold": seconds("-c", BRAX),
            "`forcetrack train ball_hold`, whole, cold cache": seconds(*train, "--out", f"{folder}/first"),
            "Again, with another seed, target and learning rate": seconds(
                *train,
                "seed=1",
                "targets.floor.value=3",
                "train.learning_rate=0.04",
                "--out",
                f"{folder}/second",
            ),
            **with_a_run(folder),
            **from_python(),
        }
    print("| Job | Time |\n|---|---|", *(f"| {job} | {value} |" for job, value in found.items()), sep="\n")
