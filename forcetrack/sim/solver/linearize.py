"""One iteration of Newton's method: model each row and point, factor, correct, and judge the result."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from forcetrack.sim import kernel
from forcetrack.sim.collision.contact_map import Slots, body_bins, over_points, point_twists, resolve
from forcetrack.sim.constraints import contact, stabilization
from forcetrack.sim.constraints.contact import Point
from forcetrack.sim.constraints.scalar import Rows
from forcetrack.sim.dynamics import kinematics
from forcetrack.sim.dynamics.smooth import Inertias
from forcetrack.sim.kernel import Bins
from forcetrack.sim.model.topology import Topology
from forcetrack.sim.solver import factorize, links
from forcetrack.sim.spatial import apply, clamp, norm, with_value


class Problem(NamedTuple):
    """mass @ change = impulse + what the rows and the points add"""

    inertias: Inertias
    armature: Float[Array, " dof"]  # with the implicit part of the joints' springs and dampers
    masses: Float[Array, " dof"]  # the diagonal of the mass matrix, which only scales the solver
    impulse: Float[Array, " dof"]
    qd: Float[Array, " dof"]  # before the pass
    axes: Float[Array, "dof 6"]
    rows: Rows
    points: Point | None
    slots: Slots | None
    active: Bool[Array, " point"]
    step: Float[Array, ""]  # [s]; zero for an impact


class Solution(NamedTuple):
    change: Float[Array, " dof"]
    rows: Float[Array, " row"]  # impulses
    points: Float[Array, "point part"]


class Slopes(NamedTuple):
    """How fast each modelled impulse falls with a further change of its velocity."""

    rows: Float[Array, " row"]
    points: Float[Array, "point part part"] | None
    acts: Bool[Array, " point"]  # The slope and the impulse of any other point are zero.


def _linearize_rows(rows: Rows, now: Solution, give: Array) -> tuple[Array, Array, Array]:
    """As `contact.linearize`: the impulse, its slope, and the trial impulse."""
    wanted = rows.offset - rows.slope * (rows.jacobian @ now.change)
    inertia, slope = lax.stop_gradient((rows.inertia, rows.slope))
    trial = now.rows + (wanted - now.rows) * inertia / (inertia + (2 + give) * slope)
    above, below = trial >= rows.high, trial <= rows.low
    reverses = ((now.rows <= rows.low) & above) | ((now.rows >= rows.high) & below)
    free = ~(above | below) | (reverses & (rows.low < rows.high))
    trust = inertia / (inertia + give * slope)
    bound = jnp.where(above & below, 0.0, jnp.where(above, rows.high, rows.low))
    impulse = jnp.where(free, now.rows + trust * (wanted - now.rows), bound)
    return impulse, jnp.where(free, trust * slope, 0.0), clamp(trial, rows.low, rows.high)


@partial(jax.jit, static_argnums=(0, 4))
def linearize(
    topology: Topology,
    problem: Problem,
    now: Solution,
    give: Array,
    solved: bool = False,
    weights: Any = None,
) -> tuple[Solution, Slopes]:
    """The modelled impulses, with in place of a change the momentum that they leave unbalanced.

    `weights` are the `per_impulse` and `grip` of an `escalation.Way`.
    """
    rows, slope, _ = _linearize_rows(problem.rows, now, give)
    rows = with_value(now.rows, rows) if solved else rows
    twists = kinematics.twists(topology, problem.axes, now.change)
    wrenches, points, slopes, acts = -problem.inertias.times(twists), now.points, None, problem.active

    def one(active: Array, item: Any, shared: Any) -> list[Any]:
        point, impulse, twists = item
        jacobians = contact.jacobians(point.arms, len(impulse))
        if weights is not None:
            per_impulse, grip = shared[2]
            heavier = jnp.maximum(1, norm(impulse[:3]) * per_impulse / point.inertia)
            point = point._replace(
                inertia=heavier * point.inertia, friction_inertia=heavier * grip * point.friction_inertia
            )
        model, acts = contact.linearize(
            point, active, impulse, apply(jacobians, twists).sum(0), *shared[:2], solved
        )
        return [*model, acts, *(model.impulse @ jacobians)]

    if problem.points is not None:
        items = problem.points, points, kernel.pick(twists, resolve(topology, problem.slots).moving)
        bins, shared = [None, None, None, *body_bins(topology, problem.slots)], (problem.step, give, weights)
        points, slopes, acts, first, second = over_points(topology, one, problem.active, items, shared, bins)
        wrenches += first + second
    residual = problem.impulse - problem.armature * now.change + rows @ problem.rows.jacobian
    residual += kinematics.joint_forces(topology, problem.axes, wrenches)
    return Solution(residual, rows, points), Slopes(slope, slopes, acts)


@partial(jax.jit, static_argnums=0)
def factor(topology: Topology, problem: Problem, slopes: Slopes) -> factorize.Factors:
    """The factors of Newton's matrix, which friction makes unsymmetric."""
    terms = factorize.Terms(problem.inertias.blocks(), problem.armature, problem.rows.jacobian, slopes.rows)
    if problem.points is None:
        return factorize.factor(topology, problem.axes, terms, None)
    slots, arms = resolve(topology, problem.slots), problem.points.arms

    def grounded(_: Array, item: Any, __: Any) -> list[Array]:
        """A point on a fixed body stiffens the other as an inertia would."""
        slope, arms, first = item
        jacobian = contact.jacobians(jnp.where(first > 0, arms[:1], arms[1:]).repeat(2, 0), len(slope))[1]
        return [jacobian.T @ slope @ jacobian]

    items: Any = slopes.points, arms, jnp.asarray(slots.moving[:, 0], np.int32)
    bins = [Bins.of(slots.grounded, len(terms.blocks), sparse=True)]
    (added,) = over_points(topology, grounded, slopes.acts & ~slots.is_link, items, (), bins)
    linked = (
        links.Links(slopes.acts & slots.is_link, slots, items[0], arms, problem.points.normal)
        if links.are_possible(topology)
        else None
    )
    return factorize.factor(topology, problem.axes, terms._replace(blocks=terms.blocks + added), linked)


@partial(jax.jit, static_argnums=0)
def correct(
    topology: Topology, problem: Problem, slopes: Slopes, factors: factorize.Factors, modelled: Solution
) -> Solution:
    """The further change that balances momentum, and the impulses at it. Linear in `modelled`."""
    further = factorize.solve(topology, problem.axes, factors, modelled.change)
    rows = modelled.rows - slopes.rows * (problem.rows.jacobian @ further)
    if problem.points is None:
        return Solution(further, rows, modelled.points)

    def one(_: Array, item: Any, __: Any) -> list[Array]:
        impulse, slope, arms, twists = item
        return [impulse - slope @ contact.velocity(arms, twists, len(impulse))]

    items = (
        modelled.points,
        slopes.points,
        problem.points.arms,
        point_twists(topology, problem.slots, problem.axes, further),
    )
    return Solution(further, rows, *over_points(topology, one, slopes.acts, items, (), [None]))


def misses(topology: Topology, problem: Problem, now: Solution, give: Array, tolerance: Array) -> Array:
    """Whether any row or point is further from its law than the tolerance."""
    inertia = problem.rows.inertia
    most = inertia * (abs(problem.rows.jacobian @ problem.qd) + stabilization.RESTING_SCALE)
    errors = _linearize_rows(problem.rows, now, give)[2] - now.rows
    missed = jnp.any(
        abs(errors) > tolerance * (jnp.minimum(abs(now.rows), most) + stabilization.SETTLE_SPEED * inertia)
    )
    if problem.points is None:
        return missed

    def one(active: Array, item: Any, shared: Any) -> list[Array]:
        point, impulse, twists = item
        change = contact.velocity(point.arms, twists, len(impulse))
        return [(active & contact.misses(point, impulse, change, *shared)).astype(impulse.dtype)]

    items = problem.points, now.points, point_twists(topology, problem.slots, problem.axes, now.change)
    bins = [Bins.of(np.zeros(len(now.points)), 1)]
    (count,) = over_points(topology, one, problem.active, items, (problem.step, give, tolerance), bins)
    return missed | (count[0] > 0)
