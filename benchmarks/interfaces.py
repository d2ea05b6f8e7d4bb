"""The times that a user waits: the command line, and stepping from Python.

python -m benchmarks.interfaces
"""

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


def from_python() -> dict[str, str]:
    import numpy as np

    from benchmarks import method
    from forcetrack import sim, training
    from forcetrack.training import runs, trainer

    found = {}
    for scene in ("ball", "humanoid"):
        system = sim.load(method.model(scene))

        def loop(system: sim.System = system) -> sim.State:
            state, act = sim.pipeline.init(system), np.zeros(system.nu)
            for _ in range(500):
                state = sim.pipeline.step(system, state, act)
            return state

        found[f"`step` in a Python loop, {scene}"] = f"{method.best(loop) / 500 * 1e6:.0f} µs"
    task = training.load_task("ball_hold")
    learner, numbers = (
        runs.untrained(task, training.load_config("ball_hold").config),
        tuple(map(np.array, (0, 0, 0.01))),
    )
    for worlds in (16, 256):
        update = method.best(lambda worlds=worlds: trainer.update(task, learner, numbers, worlds))
        found[f"One update of ball_hold, {worlds} worlds of 1,000 steps"] = f"{update * 1e3:.0f} ms"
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
            **from_python(),
        }
    print("| Job | Time |\n|---|---|", *(f"| {job} | {value} |" for job, value in found.items()), sep="\n")
