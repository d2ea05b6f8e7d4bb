"""One step for one world, as a loop of passes. This is the function that becomes the kernel.

A pass drifts for half its length, solves for the change of velocity, and moves on. If an impact
comes first the pass is cut there; the impact is a pass of no length, and another takes the rest.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from forcetrack.sim import spatial
from forcetrack.sim.collision import contact_map
from forcetrack.sim.collision.contact_map import over_points
from forcetrack.sim.constraints import scalar
from forcetrack.sim.constraints.stabilization import Clock
from forcetrack.sim.dynamics import actuation, kinematics
from forcetrack.sim.kernel import Pass
from forcetrack.sim.model.state import Health, PairForces
from forcetrack.sim.model.topology import Topology
from forcetrack.sim.solver import escalation, newton
from forcetrack.sim.solver.linearize import Problem, Solution
from forcetrack.sim.stepping import assemble, geometry, pair_list, time_of_impact, warm_start
from forcetrack.sim.stepping.assemble import Given
from forcetrack.sim.stepping.time_of_impact import Approach
from forcetrack.sim.stepping.warm_start import Packed, Stored


class Carry(NamedTuple):
    q: Array
    qd: Array
    warm_start: Packed
    listed: Array | None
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
    return Carry(
        given.q, given.qd, given.warm_start, given.listed, given.remainder, step, jnp.zeros_like(step)
    )


def _mocap(given: Given, left: Array) -> tuple[Array, Array]:
    """The poses and velocities of mocap bodies, which go to their goals at a steady pace."""
    velocity = kinematics.mocap_velocity(given.mocap, given.mocap_goal, given.parameters.timestep)
    (pos, quat), (spin, linear) = jnp.split(given.mocap_goal, [3], -1), spatial.halves(-left * velocity)
    return spatial.join(pos + linear, spatial.multiply(spatial.exp(spin), quat)), velocity


def advance(topology: Topology, given: Given, carry: Carry, index: Array, stored: Stored | None) -> Pass:
    parameters, impact = given.parameters, carry.impact > 0
    step, length = parameters.timestep, jnp.where(impact, 0.0, carry.left)
    clock = Clock(length, (length + step) / 2, impact)
    warm = lax.stop_gradient(carry.warm_start)
    inputs, activation = actuation.activate(topology, parameters, given.activation, given.act)

    watched = _watch(topology, given, carry, index, warm, clock)
    q, remainder = kinematics.drift(topology.joints, carry.q, length / 2 * carry.qd, carry.remainder)
    scene = geometry.observe(
        topology, parameters, q, carry.qd, _mocap(given, carry.left - length / 2), clock.horizon
    )
    left_out = None if watched is None else time_of_impact.left_out(watched, scene)
    forces = contact_map.matched(scene.slots, scene.contacts and scene.contacts.near, warm.keys, warm.points)
    motion = scalar.Motion(q, carry.qd, q, clock)
    problem = assemble.pose(topology, given, scene, motion, inputs, left_out, forces, remainder)
    if stored is None:
        guess = _scaled(topology, problem, length, Solution(jnp.zeros_like(carry.qd), warm.rows, forces))
        found, iterations = newton.search(topology, problem, guess)
    else:
        change, (rows, points, keys) = stored
        points = contact_map.matched(scene.slots, problem.active, keys, points)
        found, iterations = (
            _scaled(topology, problem, np.ones((), q.dtype), Solution(change, rows, points)),
            jnp.int32(0),
        )
    solution = newton.implicit(topology, problem, found)

    loaded = warm_start.loaded(scene.slots, problem.active, found)
    listed, rows, is_full = carry.listed, None, jnp.array(False)
    if listed is not None and loaded is not None and scene.slots is not None:
        listed, rows, is_full = pair_list.enrol(listed.astype(np.int32), scene.slots.pair, *loaded)
        listed = listed.astype(q.dtype)
    outcome = assemble.outcome(topology, scene, problem, solution, rows)
    stored = warm_start.store(scene.slots, loaded, found)

    cut, time = jnp.array(False), length
    if watched is not None:
        cut, time = lax.cond(
            watched.any,
            lambda: time_of_impact.first_impact(topology, watched, solution.change, length, step),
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
    last, rate = warm_start.shortened(topology, stored).impulses, 1 / jnp.maximum(length, step / 4)
    forces = Packed(rate * last.rows, rate * last.points, last.keys)
    kept = lax.stop_gradient(jax.tree.map(partial(jnp.where, impact), carry.warm_start, forces))

    means = (jnp.where(impact, 0.0, solution.change), outcome.impulse, outcome.pairs)
    failures = [
        ~jnp.isfinite(abs(q).sum() + abs(qd).sum()),
        iterations >= escalation.ITERATIONS,
        index >= time_of_impact.PASSES,
        scene.overflows | is_full | (watched is not None and watched.overflows),
    ]
    gains = Gains(
        jnp.where(more, 0.0, activation),
        *jax.tree.map(lambda x: x * (share / step), means),
        jnp.stack(failures).astype(jnp.int32),
    )
    return Pass(
        Carry(q, qd, kept, listed, remainder, carry.left - time, cut.astype(q.dtype)), more, stored, gains
    )


def _scaled(topology: Topology, problem: Problem, factor: Any, impulses: Solution) -> Solution:
    """With none on the points that are left out."""
    (points,) = over_points(
        topology,
        lambda on, x, by: [jnp.where(on, by * x, 0.0)],
        problem.active,
        impulses.points,
        factor,
        [None],
    )
    return Solution(impulses.change, factor * impulses.rows, points)


def health(failures: Array) -> Array:
    return jnp.sum(jnp.where(failures > 0, np.array(list(Health), np.int32), 0), dtype=jnp.int32)


def _watch(
    topology: Topology, given: Given, carry: Carry, index: Array, warm: Packed, clock: Clock
) -> Approach | None:
    """Look at the gaps at the start of the pass, if any of them could end in a timed impact."""
    if not topology.pairs.groups:
        return None
    parameters, stirred = given.parameters, (index > 0) | (given.steps == 0)

    @jax.checkpoint  # Or the adjoint would store all of this, even when it is not needed.
    def look() -> Approach:
        scene = geometry.observe(
            topology, parameters, carry.q, carry.qd, _mocap(given, carry.left), clock.horizon
        )
        return time_of_impact.approach(topology, parameters, scene, stirred, warm, clock.length)

    needed = ~clock.impact & (index < time_of_impact.PASSES) & ((given.is_timed > 0) | stirred)
    return lax.cond(
        needed, look, lambda: jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), jax.eval_shape(look))
    )
