"""Two optimisations through impacts, from Zhong, Han and Brikis 2022 (arXiv 2207.05060), in float32.

python -m benchmarks.optimise
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from forcetrack import sim
from tests.scenes import FLOOR, body, fixed, motors, run, scene, weightless


def descend(loss: Callable[[jax.Array], jax.Array], start: jax.Array, rate: float, updates: int) -> jax.Array:
    return jax.lax.fori_loop(0, updates, lambda _, x: x - rate * jax.grad(loss)(x), start)


def throw() -> jax.Array:
    """The start velocity that bounces a ball off a floor and a wall onto a point."""
    wall = fixed("wall", "plane", (5, 5, 1), (1.75, 0, 0), 'zaxis="-1 0 0"')
    system = scene(FLOOR, wall, body("ball", "sphere", 0.1, (-0.5, 0, 1)), step=1 / 480, gravity=(0, 0, -9.8))
    system = system.with_contact("ball", "world", restitution=0.92, friction=0.0)

    def loss(velocity: jax.Array) -> jax.Array:
        end = run(system, 288, qd={0: velocity[0], 2: velocity[1]}).q[-1]
        return (end[0] + 2) ** 2 + (end[2] - 1.5) ** 2

    return descend(loss, jnp.array([5.0, -5.0]), 0.1, 1000)


def strike() -> jax.Array:
    """The least loss of a force on one ball that knocks another toward the origin."""
    balls = body("a", "sphere", 0.2, (-2, -2, 0)), body("b", "sphere", 0.2, (-1, -1, 0))
    system = weightless(
        *balls, step=1 / 480, extra=motors(("a", [1, 0, 0, 0, 0, 0]), ("a", [0, 1, 0, 0, 0, 0]))
    )
    system = system.with_contact("a", "b", restitution=1.0, friction=0.0)

    def loss(forces: jax.Array) -> jax.Array:
        end = sim.rollout(system, sim.pipeline.init(system), forces).position("b")[-1]
        return (end**2).sum() + 0.1 * (forces**2).sum() / 480

    return loss(descend(loss, jnp.full((480, 2), 3.0), 50.0, 1000))


if __name__ == "__main__":
    print("throw: start velocity ({:.3f}, {:.3f}); exact (10.196, -4.091)".format(*throw()))
    print(f"strike: loss {strike():.5f}; exact 1.39654")
