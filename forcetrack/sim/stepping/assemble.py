"""The problem that one pass poses, and what its solution means."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from forcetrack.sim import kernel, spatial
from forcetrack.sim.collision.contact_map import body_bins, over_points, point_twists, resolve
from forcetrack.sim.constraints import contact, scalar, stabilization
from forcetrack.sim.constraints.stabilization import Clock
from forcetrack.sim.dynamics import actuation, fluid, kinematics, smooth, tendons
from forcetrack.sim.kernel import Bins
from forcetrack.sim.model.parameters import Parameters
from forcetrack.sim.model.state import PairForces
from forcetrack.sim.model.topology import Joint, Topology
from forcetrack.sim.solver.linearize import Problem, Solution
from forcetrack.sim.spatial import dot
from forcetrack.sim.stepping.geometry import Scene
from forcetrack.sim.stepping.warm_start import Packed

_FASTEST_TURN = 1.0  # [rad] in one step


class Given(NamedTuple):
    parameters: Parameters
    q: Array
    qd: Array
    qdd: Array
    activation: Array
    mocap: Array
    warm_start: Packed
    listed: Array | None  # as in the state, in floats
    remainder: Array
    steps: Array
    is_timed: Array  # 1 if any pair has a restitution
    act: Array
    mocap_goal: Array
    push: Array | None


def _resolvable(topology: Topology, qd: Array, timestep: Array) -> Array:
    """Centrifugal and Coriolis forces are explicit, and would run away at spins that one step cannot follow."""
    joints, fastest = topology.joints, _FASTEST_TURN / timestep
    kind, index = joints.kind[joints.dof_joint], np.arange(len(qd)) - joints.dof_start[joints.dof_joint]
    slides = (kind == Joint.SLIDE) | ((kind == Joint.FREE) & (index < 3))
    return jnp.where(slides, qd, spatial.clamp(qd, -fastest, fastest))


def pose(
    topology: Topology,
    given: Given,
    scene: Scene,
    motion: scalar.Motion,
    inputs: Array,
    left_out: Array | None,
    warm: Any,
    remainder: Array,
) -> Problem:
    """The equations of a pass. `warm` holds the points' last forces as items, and `remainder` what q lacks."""
    parameters, poses, (q, qd, _, clock) = given.parameters, scene.poses, motion
    inertias = smooth.inertias(parameters, poses)
    masses = lax.stop_gradient(smooth.mass_diagonal(topology, poses.axes, inertias) + parameters.dof_armature)
    # The velocity in the middle of the pass, foreseen from the last step, makes this second order.
    foreseen = _resolvable(topology, qd + clock.length / 2 * given.qdd, parameters.timestep)
    bias = smooth.bias_forces(topology, parameters, poses, inertias, foreseen)

    lengths = tendons.measure(topology, poses, actuation.coordinates(topology, q), parameters.geom_size)
    motors, drive = actuation.drive(topology, parameters, poses, q, qd, inputs, lengths)
    stretch = kinematics.displacement(topology.joints, q, topology.joints.spring_rest)
    is_passive, damping = np.isin(np.arange(topology.nv), topology.joints.passive), parameters.dof_damping
    stiffness = jnp.where(is_passive, parameters.dof_stiffness, 0.0)
    force = motors - bias - stiffness * stretch - damping * qd
    if given.push is not None:
        force += smooth.pushed(topology, parameters, poses, given.push)
    if parameters.fluid is not None:
        loads, slopes = fluid.drag(parameters.fluid, parameters, poses, scene.twists)
        force += smooth.pushed(topology, parameters, poses, loads[1:])
        inertias = jax.tree.map(lambda own, slope: own + clock.length / 2 * slope, inertias, slopes)
    impulse, slope = stabilization.spring(force, stiffness, damping, qd, masses, clock)

    motion = motion._replace(diagonal=lax.stop_gradient(masses + slope))
    scalars = scalar.build(topology, parameters, poses, scene.scripted, drive, lengths, motion)
    common = inertias, parameters.dof_armature + slope, motion.diagonal, impulse, qd, poses.axes, scalars
    if scene.contacts is None or left_out is None:
        return Problem(*common, None, None, jnp.zeros(0, bool), clock.length)

    slots, parts = resolve(topology, scene.slots), 6 if topology.pairs.spin else 3
    mobility = lax.stop_gradient(smooth.mobilities(topology, poses, motion.diagonal))
    values = (
        parameters.pair_friction,
        parameters.pair_restitution,
        parameters.pair_stiffness,
        parameters.pair_damping,
    )

    def one(near: Array, item: Any, shared: tuple[Clock, Array]) -> list[contact.Point]:
        (found, values, twists, mobility, warm, rounded), (clock, scene_mass) = item, shared
        material = contact.Material(*values, scene_mass)
        shift = lax.stop_gradient(dot(found.normal, contact.velocity(found.arms, rounded)))
        found = found._replace(gap=found.gap + jnp.where(near, shift, 0.0))
        return [contact.prepare(found, material, twists, mobility, jnp.any(warm != 0), clock, parts)]

    bodies = kernel.pick(scene.twists, slots.bodies), kernel.pick(mobility, slots.moving)
    rounded = point_twists(topology, scene.slots, *lax.stop_gradient((poses.axes, remainder)))
    items, near = (
        (scene.contacts, kernel.pick(values, slots.pair), *bodies, warm, rounded),
        scene.contacts.near,
    )
    (points,) = over_points(topology, one, near, items, (clock, parameters.body_mass.sum()), [None])
    return Problem(*common, points, scene.slots, near & ~left_out, clock.length)


class Outcome(NamedTuple):
    impulse: Array  # of all constraints, on the joints
    pairs: PairForces  # as impulses
    work: Array  # [J] the points' impulses times their velocities before


def outcome(
    topology: Topology, scene: Scene, problem: Problem, solution: Solution, rows: Array | None
) -> Outcome:
    """`rows` has the row of the forces that each slot adds to, if pairs are listed."""
    constraints = scalar.count(topology)[1]
    impulse = solution.rows[:constraints] @ problem.rows.jacobian[:constraints]
    if scene.contacts is None:
        vectors, scalars = jnp.zeros((0, 3), impulse.dtype), jnp.zeros(0, impulse.dtype)
        return Outcome(impulse, PairForces(vectors, vectors, scalars, vectors), scalars.sum())

    def one(_: Array, item: Any, __: Any) -> list[Any]:
        point, impulse, origin = item
        impulse = spatial.with_value(contact.admissible(point, lax.stop_gradient(impulse)), impulse)
        load = dot(point.normal, impulse[:3])
        forces = PairForces(impulse[:3], load * point.normal, load, load * (origin + point.arms[1]))
        wrenches = impulse @ contact.jacobians(point.arms, len(impulse))
        return [forces, dot(impulse, point.velocity), *wrenches]

    slots = resolve(topology, scene.slots)
    items = problem.points, solution.points, kernel.pick(scene.poses.origin, slots.bodies[:, 1])
    by_row = Bins.of(slots.pair if rows is None else rows, topology.pairs.rows)
    bins = [by_row, Bins.of(np.zeros(len(problem.active)), 1), *body_bins(topology, scene.slots)]
    pairs, work, first, second = over_points(topology, one, problem.active, items, (), bins)
    return Outcome(impulse + kinematics.joint_forces(topology, problem.axes, first + second), pairs, work[0])
