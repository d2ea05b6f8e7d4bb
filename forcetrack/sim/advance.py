"""One step for one world, as a loop of passes. This is the function that becomes the kernel.

A pass drifts for half its length, solves for the change of velocity, and moves on. If an impact
comes first the pass is cut there; the impact is a pass of no length, and another takes the rest.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from forcetrack.sim import (
    actuation,
    collision,
    contact,
    dynamics,
    impacts,
    kinematics,
    laws,
    rows,
    solver,
    spatial,
)
from forcetrack.sim.collision import Contacts
from forcetrack.sim.impacts import Approach
from forcetrack.sim.kernel import Bins, Pass
from forcetrack.sim.kinematics import Poses
from forcetrack.sim.laws import Clock
from forcetrack.sim.parameters import Parameters
from forcetrack.sim.solver import Problem, Solution
from forcetrack.sim.spatial import dot, select
from forcetrack.sim.state import Health, Motion, PairForces, Transform
from forcetrack.sim.topology import Topology


class Given(NamedTuple):
    parameters: Parameters
    q: Array
    qd: Array
    qdd: Array
    activation: Array
    mocap: Array
    warm_start: Array
    remainder: Array
    steps: Array
    act: Array
    mocap_goal: Array
    push: Array | None


class Carry(NamedTuple):
    q: Array
    qd: Array
    warm_start: Array
    remainder: Array
    left: Array  # [s] of the step
    impact: Array  # 1 if this pass is an impact


class Gains(NamedTuple):
    """What a pass adds to the next state. Only the last pass gives the fields that are not means."""

    q: Array
    qd: Array
    activation: Array
    x: Transform
    xd: Motion
    gap: Array
    warm_start: Array
    remainder: Array
    qdd: Array
    qf_constraint: Array
    pairs: PairForces
    failures: Array  # a count for each `Health` flag


def unknowns(topology: Topology, dtype: Any) -> Solution:
    """The shapes of a solution."""
    points = len(topology.pairs.point_pair), 6 if topology.pairs.spin else 3
    shapes = (topology.nv,), (rows.count(topology)[0],), points
    return Solution(*(jax.ShapeDtypeStruct(shape, dtype) for shape in shapes))  # ty: ignore


def start(given: Given) -> Carry:
    step = given.parameters.timestep
    return Carry(given.q, given.qd, given.warm_start, given.remainder, step, jnp.zeros_like(step))


class Scene(NamedTuple):
    """The geometry and the velocities at one instant."""

    poses: Poses
    scripted: Array  # the twists of mocap bodies
    twists: Array
    contacts: Contacts | None


def observe(
    topology: Topology,
    parameters: Parameters,
    q: Array,
    qd: Array,
    mocap: tuple[Array, Array],
    horizon: Array,
) -> Scene:
    placements = parameters.placements or jax.tree.map(lambda x: np.array(x, q.dtype), topology.placements)
    poses = kinematics.forward(topology, placements, q, mocap[0])
    scripted = kinematics.mocap_twists(topology, poses, mocap[1])
    twists = kinematics.twists(topology, poses.axes, qd) + scripted
    if not topology.pairs.groups:
        return Scene(poses, scripted, twists, None)
    return Scene(
        poses, scripted, twists, collision.find(topology, parameters, placements, poses, twists, horizon)
    )


_observe = jax.jit(observe, static_argnums=0)


def _refined(topology: Topology, scene: Scene, remainder: Array) -> Scene:
    """With the gaps moved by what rounding left out of q."""
    if scene.contacts is None:
        return scene
    contacts = scene.contacts
    items = (contacts.arms, contacts.normal, solver.point_twists(topology, scene.poses.axes, remainder))

    def one(near: Array, item: Any, _: Any) -> list[Array]:
        return [jnp.where(near, dot(item[1], contact.velocity(item[0], item[2])), 0.0)]

    (shift,) = solver.over_points(topology, one, contacts.near, lax.stop_gradient(items), (), [None])
    return scene._replace(contacts=contacts._replace(gap=contacts.gap + shift))


def _mocap(given: Given, left: Array) -> tuple[Array, Array]:
    """The poses and velocities of mocap bodies, which go to their goals at a steady pace."""
    (pos, quat), (goal_pos, goal_quat) = (jnp.split(x, [3], -1) for x in (given.mocap, given.mocap_goal))
    turn = spatial.log(spatial.multiply(goal_quat, spatial.conjugate(quat)))
    velocity = spatial.join(turn, goal_pos - pos) / given.parameters.timestep
    spin, linear = spatial.halves(-left * velocity)
    return spatial.join(goal_pos + linear, spatial.multiply(spatial.exp(spin), goal_quat)), velocity


def advance(topology: Topology, given: Given, carry: Carry, index: Array, found: Solution | None) -> Pass:
    parameters, impact = given.parameters, carry.impact > 0
    step, length = parameters.timestep, jnp.where(impact, 0.0, carry.left)
    clock = Clock(length, (length + step) / 2, impact)
    warm = _split(topology, lax.stop_gradient(carry.warm_start))
    loaded = jnp.any(warm.points != 0, 1)
    inputs, activation = actuation.activate(topology, parameters, given.activation, given.act)

    watched = _watch(topology, given, carry, index, loaded, clock)
    q, remainder = kinematics.drift(topology.joints, carry.q, length / 2 * carry.qd, carry.remainder)
    scene = _observe(topology, parameters, q, carry.qd, _mocap(given, carry.left - length / 2), clock.horizon)
    scene = _refined(topology, scene, remainder)
    problem = _pose(topology, given, scene, rows.Motion(q, carry.qd, q, clock), inputs, watched, loaded)
    iterations = jnp.int32(0)
    if found is None:
        points = jnp.where(problem.active[:, None], length * warm.points, 0.0)
        found, iterations = solver.search(
            topology, problem, Solution(warm.change, length * warm.rows, points)
        )
    solution = solver.implicit(topology, problem, found)
    outcome = _outcome(topology, scene, problem, solution)

    cut, time = jnp.array(False), length
    if watched is not None:
        cut, time = impacts.first_impact(watched, outcome.change, length, step)
    kinetic = solution.change @ problem.mass @ solution.change / 2
    share = jnp.where(
        impact, impacts.affordable(outcome.work, kinetic), spatial.divide(time, length, ~impact)
    )
    change = share * solution.change
    travel = time * (carry.qd + change / 2)
    q, remainder = kinematics.drift(topology.joints, carry.q, travel, carry.remainder)
    qd, more = carry.qd + change, cut | impact
    forces = ravel_pytree(found[1:])[0] / jnp.maximum(lax.stop_gradient(length), step / 4)
    warm_start = lax.stop_gradient(jnp.where(impact, carry.warm_start, forces))

    end = _observe(topology, parameters, q, qd, _mocap(given, jnp.zeros_like(step)), step)
    final = (
        q,
        qd,
        activation,
        *kinematics.body_states(end.poses, end.twists),
        gaps(topology, end),
        warm_start,
        remainder,
    )
    means = (jnp.where(impact, 0.0, solution.change), outcome.impulse, outcome.pairs)
    failures = [
        ~jnp.isfinite(abs(q).sum() + abs(qd).sum()),
        iterations >= solver.ITERATIONS,
        index >= impacts.PASSES,
    ]
    gains = Gains(
        *jax.tree.map(lambda x: jnp.where(more, 0.0, x), final),
        *jax.tree.map(lambda x: x * (share / step), means),
        jnp.stack(failures).astype(jnp.int32),
    )
    return Pass(
        Carry(q, qd, warm_start, remainder, carry.left - time, cut.astype(q.dtype)), more, found, gains
    )


def describe(
    topology: Topology, parameters: Parameters, q: Array, qd: Array, mocap: Array
) -> tuple[Any, ...]:
    """q with unit quaternions, and the poses, velocities and gaps that it gives."""
    q = kinematics.integrate(topology.joints, q, jnp.zeros_like(qd))
    scene = _observe(topology, parameters, q, qd, (mocap, jnp.zeros_like(mocap[:, 1:])), parameters.timestep)
    return q, *kinematics.body_states(scene.poses, scene.twists), gaps(topology, scene)


def health(failures: Array) -> Array:
    return jnp.sum(jnp.where(failures > 0, np.array(list(Health), np.int32), 0), dtype=jnp.int32)


def gaps(topology: Topology, scene: Scene) -> Array:
    if scene.contacts is None:
        return jnp.zeros(0, scene.twists.dtype)
    return collision.pair_gaps(topology, scene.contacts.gap)


def _split(topology: Topology, warm_start: Array) -> Solution:
    shapes = unknowns(topology, warm_start.dtype)
    row_forces, point_forces = jnp.split(warm_start, shapes.rows.shape)
    return Solution(
        jnp.zeros(topology.nv, warm_start.dtype), row_forces, point_forces.reshape(shapes.points.shape)
    )


def _watch(
    topology: Topology, given: Given, carry: Carry, index: Array, loaded: Array, clock: Clock
) -> Approach | None:
    """Look at the gaps at the start of the pass, if any of them could end in a timed impact."""
    if not topology.pairs.groups:
        return None
    parameters, pair = given.parameters, topology.pairs.point_pair
    rigid = parameters.pair_stiffness == 0
    bounces, stirred = rigid & (parameters.pair_timed > 0), (index > 0) | (given.steps == 0)

    @jax.checkpoint  # Or the adjoint would store all of this, even when it is not needed.
    def look() -> Approach:
        scene = _observe(topology, parameters, carry.q, carry.qd, _mocap(given, carry.left), clock.horizon)
        twists = select(scene.twists, solver.point_bodies(topology))
        masks = select(bounces, pair), select(rigid, pair) & stirred, loaded
        return impacts.approach(scene.contacts, twists, *masks, clock.length)

    zeros = jnp.zeros(len(pair), carry.q.dtype)
    needed = ~clock.impact & (index < impacts.PASSES) & (bounces.any() | stirred)
    return lax.cond(needed, look, lambda: Approach(zeros > 0, zeros, zeros))


def _pose(
    topology: Topology,
    given: Given,
    scene: Scene,
    motion: rows.Motion,
    inputs: Array,
    watched: Approach | None,
    loaded: Array,
) -> Problem:
    """The equations of a pass."""
    parameters, poses, (q, qd, _, clock) = given.parameters, scene.poses, motion
    inertias = dynamics.inertias(parameters, poses)
    mass = dynamics.mass_matrix(topology, parameters, poses, inertias)
    # The velocity in the middle of the pass, foreseen from the last step, makes this second order.
    bias = dynamics.bias_forces(topology, parameters, poses, inertias, qd + clock.length / 2 * given.qdd)

    drive = actuation.drive(topology, parameters, poses, q, qd, inputs)
    is_motor = ~np.isin(np.arange(topology.nu), topology.actuators.servo)
    motors = jnp.where(is_motor, spatial.clamp(drive.force, *parameters.actuator_force_range.T), 0.0)
    stretch = kinematics.displacement(topology.joints, q, topology.joints.spring_rest)
    is_passive, damping = np.isin(np.arange(topology.nv), topology.joints.passive), parameters.dof_damping
    stiffness = jnp.where(is_passive, parameters.dof_stiffness, 0.0)
    force = motors @ drive.moment - bias - stiffness * stretch - damping * qd
    if given.push is not None:
        force += dynamics.pushed(topology, parameters, poses, given.push)
    impulse, slope = laws.spring(force, stiffness, damping, qd, jnp.diagonal(mass), clock)
    mass += jnp.diag(slope)

    motion = motion._replace(diagonal=lax.stop_gradient(jnp.diagonal(mass)))
    scalars = rows.build(topology, parameters, poses, scene.scripted, drive, motion)
    if scene.contacts is None or watched is None:
        return Problem(mass, impulse, qd, poses.axes, scalars, None, jnp.zeros(0, bool), clock.length)

    pairs, parts = topology.pairs, unknowns(topology, q.dtype).points.shape[1]
    bodies = solver.point_bodies(topology)
    mobility = lax.stop_gradient(dynamics.mobilities(topology, poses, motion.diagonal))
    material = contact.Material(
        parameters.pair_friction,
        parameters.pair_restitution,
        parameters.pair_stiffness,
        parameters.pair_damping,
        jnp.full_like(parameters.pair_damping, parameters.body_mass.sum()),
    )
    material = jax.tree.map(lambda x: select(x, pairs.point_pair), material)
    items = scene.contacts, material, select(scene.twists, bodies), select(mobility, bodies), loaded
    near = scene.contacts.near
    (points,) = solver.over_points(
        topology, lambda _, item, clock: [contact.prepare(*item, clock, parts)], near, items, clock, [None]
    )
    return Problem(mass, impulse, qd, poses.axes, scalars, points, near & ~watched.open, clock.length)


class Outcome(NamedTuple):
    impulse: Array  # of all constraints, on the joints
    pairs: PairForces  # as impulses
    change: Array  # [m/s] of each point's normal speed
    work: Array  # [J] the points' impulses times their velocities before


def _outcome(topology: Topology, scene: Scene, problem: Problem, solution: Solution) -> Outcome:
    constraints = rows.count(topology)[1]
    impulse = solution.rows[:constraints] @ problem.rows.jacobian[:constraints]
    if scene.contacts is None:
        vectors, scalars = jnp.zeros((0, 3), impulse.dtype), jnp.zeros(0, impulse.dtype)
        return Outcome(impulse, PairForces(vectors, vectors, scalars, vectors), scalars, scalars.sum())

    def one(near: Array, item: Any, _: Any) -> list[Any]:
        point, impulse, twists, origin = item
        impulse = spatial.with_value(contact.admissible(point, lax.stop_gradient(impulse)), impulse)
        load = dot(point.normal, impulse[:3])
        forces = PairForces(impulse[:3], load * point.normal, load, load * (origin + point.arms[1]))
        change = jnp.where(near, dot(point.normal, contact.velocity(point.arms, twists)), 0.0)
        wrenches = impulse @ contact.jacobians(point.arms, len(impulse))
        return [forces, change, dot(impulse, point.velocity), *wrenches]

    pair = topology.pairs.point_pair
    origins = select(scene.poses.origin, solver.point_bodies(topology)[:, 1])
    items = (
        problem.points,
        solution.points,
        solver.point_twists(topology, problem.axes, solution.change),
        origins,
    )
    bins = [Bins.of(pair, len(topology.pairs.geoms)), None, Bins.of(0 * pair, 1), *solver.body_bins(topology)]
    pairs, change, work, first, second = solver.over_points(
        topology, one, scene.contacts.near, items, (), bins
    )
    return Outcome(
        impulse + kinematics.joint_forces(topology, problem.axes, first + second), pairs, change, work[0]
    )
