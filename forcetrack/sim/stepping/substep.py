"""One step for one world, as a loop of passes. This is the function that becomes the kernel.

A pass drifts for half its length, solves for the change of velocity, and moves on. If an impact
comes first the pass is cut there; the impact is a pass of no length, and another takes the rest.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from forcetrack.sim import spatial
from forcetrack.sim.collision.contact_map import over_points
from forcetrack.sim.constraints import scalar
from forcetrack.sim.constraints.stabilization import Clock
from forcetrack.sim.dynamics import actuation, kinematics
from forcetrack.sim.kernel import Pass
from forcetrack.sim.model.state import Health, PairForces
from forcetrack.sim.model.topology import Topology
from forcetrack.sim.solver import newton
from forcetrack.sim.solver.linearize import Solution
from forcetrack.sim.stepping import assemble, geometry, time_of_impact, warm_start
from forcetrack.sim.stepping.assemble import Given
from forcetrack.sim.stepping.time_of_impact import Approach
from forcetrack.sim.stepping.warm_start import Packed


class Carry(NamedTuple):
    q: Array
    qd: Array
    warm_start: Packed
    remainder: Array
    left: Array  # [s] of the step
    impact: Array  # 1 if this pass is an impact


class Gains(NamedTuple):
    """What a pass adds to the next state: its part of each mean, and if it is the last, the activations."""

    activation: Array
    qdd: Array
    qf_constraint: Array
    pairs: PairForces
    failures: Array  # a count for each `Health` flag


def start(given: Given) -> Carry:
    step = given.parameters.timestep
    return Carry(given.q, given.qd, given.warm_start, given.remainder, step, jnp.zeros_like(step))


def _mocap(given: Given, left: Array) -> tuple[Array, Array]:
    """The poses and velocities of mocap bodies, which go to their goals at a steady pace."""
    velocity = kinematics.mocap_velocity(given.mocap, given.mocap_goal, given.parameters.timestep)
    (pos, quat), (spin, linear) = jnp.split(given.mocap_goal, [3], -1), spatial.halves(-left * velocity)
    return spatial.join(pos + linear, spatial.multiply(spatial.exp(spin), quat)), velocity


def advance(topology: Topology, given: Given, carry: Carry, index: Array, found: Solution | None) -> Pass:
    parameters, impact = given.parameters, carry.impact > 0
    step, length = parameters.timestep, jnp.where(impact, 0.0, carry.left)
    clock = Clock(length, (length + step) / 2, impact)
    warm_rows, warm = warm_start.unpack(topology, lax.stop_gradient(carry.warm_start))
    inputs, activation = actuation.activate(topology, parameters, given.activation, given.act)

    watched = _watch(topology, given, carry, index, warm, clock)
    q, remainder = kinematics.drift(topology.joints, carry.q, length / 2 * carry.qd, carry.remainder)
    scene = geometry.observe(
        topology, parameters, q, carry.qd, _mocap(given, carry.left - length / 2), clock.horizon
    )
    problem = assemble.pose(
        topology, given, scene, scalar.Motion(q, carry.qd, q, clock), inputs, watched, warm, remainder
    )
    iterations = jnp.int32(0)
    if found is None:
        (points,) = over_points(
            topology, lambda on, x, by: [jnp.where(on, by * x, 0.0)], problem.active, warm, length, [None]
        )
        guess = Solution(jnp.zeros_like(carry.qd), length * warm_rows, points)
        found, iterations = newton.search(topology, problem, guess)
    solution = newton.implicit(topology, problem, found)
    outcome = assemble.outcome(topology, scene, problem, solution)

    cut, time = jnp.array(False), length
    if watched is not None:
        cut, time = lax.cond(
            watched.any,
            lambda: time_of_impact.first_impact(topology, watched, outcome.change, length, step),
            lambda: (cut, time),
        )
    share = lax.cond(
        impact,
        lambda: time_of_impact.affordable(outcome.work, newton.kinetic(topology, problem, solution.change)),
        lambda: spatial.divide(time, length, ~impact),
    )
    change = share * solution.change
    travel = time * (carry.qd + change / 2)
    q, remainder = kinematics.drift(topology.joints, carry.q, travel, carry.remainder)
    qd, more = carry.qd + change, cut | impact
    last, rate = warm_start.pack(topology, *found[1:]), 1 / jnp.maximum(length, step / 4)
    forces = Packed(rate * last.rows, rate * last.points, last.numbers)
    kept = lax.stop_gradient(jax.tree.map(partial(jnp.where, impact), carry.warm_start, forces))

    means = (jnp.where(impact, 0.0, solution.change), outcome.impulse, outcome.pairs)
    failures = [
        ~jnp.isfinite(abs(q).sum() + abs(qd).sum()),
        iterations >= newton.ITERATIONS,
        index >= time_of_impact.PASSES,
    ]
    gains = Gains(
        jnp.where(more, 0.0, activation),
        *jax.tree.map(lambda x: x * (share / step), means),
        jnp.stack(failures).astype(jnp.int32),
    )
    return Pass(Carry(q, qd, kept, remainder, carry.left - time, cut.astype(q.dtype)), more, found, gains)


def health(failures: Array) -> Array:
    return jnp.sum(jnp.where(failures > 0, np.array(list(Health), np.int32), 0), dtype=jnp.int32)


def _watch(
    topology: Topology, given: Given, carry: Carry, index: Array, warm: Array, clock: Clock
) -> Approach | None:
    """Look at the gaps at the start of the pass, if any of them could end in a timed impact."""
    if not topology.pairs.groups:
        return None
    parameters, pair = given.parameters, topology.pairs.point_pair
    rigid = parameters.pair_stiffness == 0
    bounces, stirred = rigid & (parameters.pair_timed > 0), (index > 0) | (given.steps == 0)

    @jax.checkpoint  # Or the adjoint would store all of this, even when it is not needed.
    def look() -> Approach:
        scene = geometry.observe(
            topology, parameters, carry.q, carry.qd, _mocap(given, carry.left), clock.horizon
        )
        return time_of_impact.approach(topology, scene, bounces, rigid & stirred, warm, clock.length)

    zeros = jnp.zeros(len(pair), carry.q.dtype)
    needed = ~clock.impact & (index < time_of_impact.PASSES) & (bounces.any() | stirred)
    return lax.cond(needed, look, lambda: Approach(jnp.array(False), zeros > 0, zeros, zeros))
