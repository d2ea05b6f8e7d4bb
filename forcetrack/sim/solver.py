"""Solve one pass for the change of velocity and the impulses, by a primal-dual Newton method.

The derivative of the solution comes from the equations that it satisfies, never from the
iterations that found it.
"""

import itertools
import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from forcetrack.sim import contact, kernel, kinematics, laws, newton
from forcetrack.sim.contact import Point
from forcetrack.sim.dynamics import Inertias
from forcetrack.sim.kernel import Bins
from forcetrack.sim.kernel.indexing import select
from forcetrack.sim.points import body_bins, over_points, point_twists
from forcetrack.sim.rows import Rows
from forcetrack.sim.spatial import apply, clamp, with_value
from forcetrack.sim.topology import Topology

_LOOSEST = 1e-3  # The relative error that is accepted in float32, and anywhere after
_PATIENCE = 26  # this many iterations.
_PLAIN = 5  # Newton iterations before each ramp of damping; most passes end within the first two.
# (iterations, first give, last give). The last ramp ends damped, so that a failure is a mild one.
_RAMPS = ((16, 0.09, 0.001), (10, 3.0, 0.02), (24, 10.0, 0.01), (50, 30.0, 0.003), (20, 10.0, 1.0))
ITERATIONS = sum(_PLAIN + ramp[0] for ramp in _RAMPS)  # Then a world is flagged as not converged.
_RESTARTS = (*itertools.accumulate((_PLAIN + ramp[0] for ramp in _RAMPS[:-1]), initial=_PLAIN), ITERATIONS)
_LEAP = 1e-3  # After a larger step, one more takes the rounding out of momentum that bodies exchange.
_WILD = 4.0  # A change with this many times the energy of the motion itself has run away.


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
    active: Bool[Array, " point"]
    step: Float[Array, ""]  # [s]; zero for an impact


class Solution(NamedTuple):
    change: Float[Array, " dof"]
    rows: Float[Array, " row"]  # impulses
    points: Float[Array, "point part"]


def _give(dtype: Any) -> float:
    """One iteration leaves this share of the error; less would lose the masses in rounding."""
    return 3e-4 if dtype == jnp.float32 else 1e-6


def _tolerance(problem: Problem, count: Array) -> Array:
    """An error in an impact stays for good, while the next step mends any other."""
    impact, other = (3e-6, _LOOSEST) if problem.step.dtype == jnp.float32 else (1e-9, 1e-7)
    return jnp.where(count > _PATIENCE, _LOOSEST, jnp.where(problem.step == 0, impact, other))


def kinetic(topology: Topology, problem: Problem, qd: Array) -> Array:
    twists = kinematics.twists(topology, problem.axes, qd)
    return (jnp.sum(twists * problem.inertias.times(twists)) + problem.armature @ qd**2) / 2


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
def _evaluate(
    topology: Topology, problem: Problem, now: Solution, give: Array, solved: bool = False
) -> Solution:
    """The modelled impulses, and in place of a change the momentum that they leave unbalanced."""
    rows = _linearize_rows(problem.rows, now, give)[0]
    rows = with_value(now.rows, rows) if solved else rows
    twists = kinematics.twists(topology, problem.axes, now.change)
    wrenches, points = -problem.inertias.times(twists), now.points

    def one(active: Array, item: Any, shared: Any) -> list[Array]:
        model, jacobians = _model(active, *item, *shared, solved)
        return [model.impulse, *(model.impulse @ jacobians)]

    if problem.points is not None:
        items = problem.points, points, kernel.pick(twists, topology.point_bodies)
        bins, shared = [None, *body_bins(topology)], (problem.step, give)
        points, first, second = over_points(topology, one, problem.active, items, shared, bins)
        wrenches += first + second
    residual = problem.impulse - problem.armature * now.change + rows @ problem.rows.jacobian
    return Solution(residual + kinematics.joint_forces(topology, problem.axes, wrenches), rows, points)


@partial(jax.jit, static_argnums=6)
def _model(
    active: Array, point: Point, impulse: Array, twists: Array, step: Array, give: Array, solved: bool = False
) -> tuple[contact.Model, Array]:
    jacobians = contact.jacobians(point.arms, len(impulse))
    change = apply(jacobians, twists).sum(0)
    return contact.linearize(point, active, impulse, change, step, give, solved), jacobians


@partial(jax.jit, static_argnums=0)
def _factor(topology: Topology, problem: Problem, now: Solution, give: Array) -> newton.Factors:
    """The factors of Newton's matrix, which friction makes unsymmetric."""
    axes, slope = problem.axes, _linearize_rows(problem.rows, now, give)[1]
    terms = newton.Terms(problem.inertias.blocks(), problem.armature, problem.rows.jacobian, slope)
    if problem.points is None:
        return newton.factor(topology, axes, terms, None)
    twists, bodies = kinematics.twists(topology, axes, now.change), topology.point_bodies

    def sweep(function: Any, points: np.ndarray, items: Any, bins: Any) -> list[Any]:
        def one(active: Array, item: Any, shared: Any) -> list[Any]:
            model, jacobians = _model(active, *item[1:], *shared)
            return function(model.slope, jacobians, item[0])

        items = items, *kernel.pick((problem.points, now.points), points), kernel.pick(twists, bodies[points])
        return over_points(topology, one, select(problem.active, points), items, (problem.step, give), bins)

    def own(slope: Array, jacobians: Array, _: Any) -> list[Array]:
        """A point stiffens each of its bodies as an inertia would."""
        return [*(x.T @ slope @ x for x in jacobians), jnp.trace(slope)]

    linked = topology.tree.moves[bodies].all(1)
    first, second, sizes = sweep(own, np.arange(len(bodies)), (), [*body_bins(topology), Bins.of(linked, 2)])
    links = newton.Links(np.flatnonzero(linked), sizes[1] > 0, sweep) if linked.any() else None
    return newton.factor(topology, axes, terms._replace(blocks=terms.blocks + first + second), links)


@partial(jax.jit, static_argnums=0)
def _correct(
    topology: Topology,
    problem: Problem,
    now: Solution,
    give: Array,
    factors: newton.Factors,
    modelled: Solution,
) -> Solution:
    """The further change that balances momentum, and the impulses at it. Linear in `modelled`."""
    further = newton.solve(topology, problem.axes, factors, modelled.change)
    rows = modelled.rows - _linearize_rows(problem.rows, now, give)[1] * (problem.rows.jacobian @ further)
    if problem.points is None:
        return Solution(further, rows, modelled.points)

    def one(active: Array, item: Any, shared: Any) -> list[Array]:
        model, jacobians = _model(active, *item[2:], *shared)
        return [item[0] - model.slope @ apply(jacobians, item[1]).sum(0)]

    twists = [point_twists(topology, problem.axes, qd) for qd in (further, now.change)]
    items = modelled.points, twists[0], problem.points, now.points, twists[1]
    (points,) = over_points(topology, one, problem.active, items, (problem.step, give), [None])
    return Solution(further, rows, points)


def _misses(topology: Topology, problem: Problem, now: Solution, give: Array, tolerance: Array) -> Array:
    """Whether any row or point is further from its law than the tolerance."""
    squared, inertia = tolerance**2, problem.rows.inertia
    most = inertia * (abs(problem.rows.jacobian @ problem.qd) + laws.RESTING_SCALE)
    errors = _linearize_rows(problem.rows, now, give)[2] - now.rows
    misses = jnp.any(
        abs(errors) > tolerance * (jnp.minimum(abs(now.rows), most) + laws.SETTLE_SPEED * inertia)
    )
    if problem.points is None:
        return misses

    def one(active: Array, item: Any, shared: Any) -> list[Array]:
        trial = _model(active, *item, *shared[1:])[0].trial
        return [(active & contact.misses(*item[:2], trial, shared[0])).astype(trial.dtype)]

    items = problem.points, now.points, point_twists(topology, problem.axes, now.change)
    bins = [Bins.of(np.zeros(len(now.points)), 1)]
    (count,) = over_points(topology, one, problem.active, items, (squared, problem.step, give), bins)
    return misses | (count[0] > 0)


def _damped_give(count: Array, dtype: Any) -> Array:
    """Plain Newton can cycle between sticking and sliding, so ever slower ramps of damping follow it."""
    start, least = _PLAIN, math.log(_give(dtype))
    # Extreme mass ratios need less give than rounding likes, so later on every other step has that.
    exponent = jnp.where((count > _PLAIN) & (count & 1 == 1), least - math.log(10), least).astype(dtype)
    for length, first, last in _RAMPS:
        ramp = math.log(first) + (count - start).astype(dtype) * (math.log(last / first) / (length - 1))
        exponent = jnp.where((count >= start) & (count < start + length), ramp, exponent)
        start += length + _PLAIN
    return jnp.exp(exponent)


def _unless(topology: Topology, problem: Problem, lost: Array, now: Solution) -> Solution:
    """The solution, or zeros if it is lost."""
    (points,) = over_points(
        topology, lambda _, x, lost: [jnp.where(lost, 0.0, x)], problem.active, now.points, lost, [None]
    )
    return Solution(jnp.where(lost, 0.0, now.change), jnp.where(lost, 0.0, now.rows), points)


def search(topology: Topology, problem: Problem, guess: Solution) -> tuple[Solution, Array]:
    """The solution, with no derivative, and the number of iterations that it took."""
    problem, guess = lax.stop_gradient((problem, guess))

    masses = problem.masses
    plausible = _WILD * (masses @ (problem.qd**2 + 1) + jnp.sum(problem.impulse**2 / masses))

    exchanges = bool(topology.tree.moves[topology.pairs.bodies].all(1).any())

    def iterate(loop: tuple[Solution, Array, Array]) -> tuple[Solution, Array, Array]:
        now, count, _ = loop
        give = _damped_give(count, now.change.dtype)
        factors = _factor(topology, problem, now, give)
        new = _correct(topology, problem, now, give, factors, _evaluate(topology, problem, now, give))
        leap = masses @ new.change**2 > _LEAP * plausible
        new = new._replace(change=now.change + new.change)
        misses = _misses(topology, problem, new, give, _tolerance(problem, count))
        misses |= give < _give(give.dtype) / 2  # Never end on a step whose momentum rounding has spoiled.
        misses |= leap & exchanges
        # An iterate that has run away starts afresh with the next ramp, and is never the answer.
        size = masses @ new.change**2
        misses |= jnp.isfinite(plausible) & ~jnp.isfinite(size)
        lost = misses & ~(size < plausible) & jnp.any(count + 1 == np.array(_RESTARTS, np.int32))
        return _unless(topology, problem, lost, new), count + 1, misses & (count + 1 < ITERATIONS)

    return lax.while_loop(lambda loop: loop[2], iterate, (guess, jnp.int32(0), jnp.array(True)))[:2]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def implicit(topology: Topology, problem: Problem, solution: Solution) -> Solution:
    """A solution that has been found, with the derivative that the problem gives it."""
    return solution


@implicit.defjvp
def _implicit_jvp(topology: Topology, primals: Any, tangents: Any) -> tuple[Solution, Solution]:
    """Newton's iteration for the tangent. A second round takes out what `give` left in the first."""
    problem, now = primals[0], implicit(topology, *primals)
    give = jnp.asarray(_give(now.change.dtype), now.change.dtype)
    correct = partial(_correct, topology, problem, now, give, _factor(topology, problem, now, give))
    moved = jax.jvp(lambda problem: _evaluate(topology, problem, now, give, True), (problem,), tangents[:1])[
        1
    ]
    first = correct(moved)
    left = jax.jvp(lambda now: _evaluate(topology, problem, now, give, True), (now,), (first,))[1]
    second = correct(jax.tree.map(jnp.add, moved, left))
    return now, second._replace(change=first.change + second.change)
