"""Solve one pass for the change of velocity and the impulses, by a primal-dual Newton method.

The derivative of the solution comes from the equations that it satisfies, never from the
iterations that found it.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from forcetrack.sim.collision.contact_map import over_points
from forcetrack.sim.dynamics import kinematics
from forcetrack.sim.model.topology import Topology
from forcetrack.sim.solver import escalation, linearize, links
from forcetrack.sim.solver.linearize import Problem, Solution

_LOOSEST = 1e-3  # The relative error that is accepted in float32, and anywhere after
_PATIENCE = 26  # this many iterations.
_LEAP = 1e-3  # After a larger step, one more takes the rounding out of momentum that bodies exchange.
_TANGENT_GIVE = (
    1e-4  # At least. Less magnifies nearly redundant points; more loses a light body under a load.
)
_WILD = 4.0  # A change with this many times the energy of the motion itself has run away.


def _tolerance(problem: Problem, count: Array) -> Array:
    """An error in an impact stays for good, while the next step mends any other."""
    impact, other = (3e-6, _LOOSEST) if problem.step.dtype == jnp.float32 else (1e-9, 1e-7)
    return jnp.where(count > _PATIENCE, _LOOSEST, jnp.where(problem.step == 0, impact, other))


def kinetic(topology: Topology, problem: Problem, qd: Array) -> Array:
    twists = kinematics.twists(topology, problem.axes, qd)
    return (jnp.sum(twists * problem.inertias.times(twists)) + problem.armature @ qd**2) / 2


def _towards(topology: Topology, problem: Problem, now: Solution, new: Solution, share: Array) -> Solution:
    """This share of the way to the new iterate. With a share of zero, zeros."""

    def mixed(now: Array, new: Array, share: Array) -> Array:
        return jnp.where(share == 1, new, jnp.where(share == 0, 0.0, now + share * (new - now)))

    items = now.points, new.points
    (points,) = over_points(
        topology, lambda _, x, share: [mixed(*x, share)], problem.active, items, share, [None]
    )
    return Solution(mixed(now.change, new.change, share), mixed(now.rows, new.rows, share), points)


def search(topology: Topology, problem: Problem, guess: Solution) -> tuple[Solution, Array]:
    """The solution, with no derivative, and the number of iterations that it took."""
    problem, guess = lax.stop_gradient((problem, guess))

    masses = problem.masses
    plausible = _WILD * (masses @ (problem.qd**2 + 1) + jnp.sum(problem.impulse**2 / masses))

    exchanges = links.are_possible(topology)

    def iterate(loop: tuple[Solution, Array, Array]) -> tuple[Solution, Array, Array]:
        now, count, _ = loop
        way = escalation.way(count, now.change.dtype)
        give = way.give
        modelled, slopes = linearize.linearize(
            topology, problem, now, give, False, (way.per_impulse, way.grip)
        )
        new = linearize.correct(
            topology, problem, slopes, linearize.factor(topology, problem, slopes), modelled
        )
        leap = masses @ new.change**2 > _LEAP * plausible
        new = new._replace(change=now.change + new.change)
        misses = linearize.misses(topology, problem, new, give, _tolerance(problem, count))
        misses |= (
            give < escalation.least_give(give.dtype) / 2
        )  # Never end on a step whose momentum rounding has spoiled.
        misses |= leap & exchanges
        # An iterate that has run away starts afresh with the next stage, and is never the answer.
        size = masses @ new.change**2
        misses |= jnp.isfinite(plausible) & ~jnp.isfinite(size)
        lost = misses & ~(size < plausible) & (way.ends_stage > 0)
        new = _towards(topology, problem, now, new, jnp.where(lost, 0.0, jnp.where(misses, way.share, 1.0)))
        return new, count + 1, misses & (count + 1 < escalation.ITERATIONS)

    return lax.while_loop(lambda loop: loop[2], iterate, (guess, jnp.int32(0), jnp.array(True)))[:2]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def implicit(topology: Topology, problem: Problem, solution: Solution) -> Solution:
    """A solution that has been found, with the derivative that the problem gives it."""
    return solution


@implicit.defjvp
def _implicit_jvp(topology: Topology, primals: Any, tangents: Any) -> tuple[Solution, Solution]:
    """Newton's iteration for the tangent, extrapolated to where it would be with no drift.

    Redundant points can ask for tangents that no motion gives. The forces with which they then press against
    each other grow alike in every round, and friction would pass them on. All other error dies out.
    """
    problem, now = primals[0], implicit(topology, *primals)
    give = jnp.asarray(max(escalation.least_give(now.change.dtype), _TANGENT_GIVE), now.change.dtype)
    slopes = linearize.linearize(topology, problem, now, give, True)[1]
    correct = partial(
        linearize.correct, topology, problem, slopes, linearize.factor(topology, problem, slopes)
    )

    def modelled(problem: Problem, now: Solution) -> Solution:
        return linearize.linearize(topology, problem, now, give, True)[0]

    def iterate(last: Solution, *sources: Solution) -> Solution:
        left = jax.jvp(partial(modelled, problem), (now,), (last,))[1]
        new = correct(jax.tree.map(lambda *x: sum(x[1:], x[0]), left, *sources))
        return new._replace(change=last.change + new.change)

    moved = jax.jvp(partial(modelled, now=now), (problem,), tangents[:1])[1]
    first = correct(moved)
    second = iterate(first, moved)
    # Later rounds work on increments, which add no rounding of their own.
    third = iterate(jax.tree.map(jnp.subtract, second, first))
    return now, jax.tree.map(
        lambda total, step, drift: total + step - 3 * drift, second, third, iterate(third)
    )
