"""The law of one contact point: a rigid or compliant normal force, and Coulomb friction.

A point's impulse and velocity have three parts, or six with torsional and rolling friction: the
linear ones, then the angular ones. The impulse acts on the second body.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.lax import stop_gradient
from jaxtyping import Float

from forcetrack.sim import spatial
from forcetrack.sim.collision.narrow_phase import Contacts
from forcetrack.sim.constraints import stabilization
from forcetrack.sim.constraints.stabilization import Clock
from forcetrack.sim.spatial import clamp, divide, dot, positive

# The shares of a point's inertia with which a trial impulse answers a speed, along the normal and across it.
_CHOOSING = 1.0, 2.0  # A bolder trial foresees the state better, until it overshoots.
_JUDGING = 0.4, 0.4  # This weighs an error of speed against one of impulse.
_REVERSAL = 0.1  # Friction that turns round, from this share of its limit, has passed through sticking.
_OVERLAP_SOFTNESS = 1e-3  # Bounds the force of an overlap that no motion can remove.


class Material(NamedTuple):
    friction: Float[Array, "3"]
    restitution: Array
    stiffness: Array
    damping: Array
    scene_mass: Array  # [kg]


class Point(NamedTuple):
    """The normal impulse is `offset - slope * change`, plus that of a spring that is resolved."""

    arms: Float[Array, "2 3"]
    normal: Float[Array, "3"]
    velocity: Float[Array, " part"]  # of the second body against the first, before the pass
    offset: Array
    slope: Array
    elastic: Array  # [N s/m] stiffness times the length of the pass
    viscous: Array  # [N s/m]
    depth: Array  # [m] at the start of the pass
    sinking: Array  # [m] during the pass, if the velocity stayed
    friction: Float[Array, " cone"]
    inertia: Array  # [kg] Roughly what a push along the normal moves.
    friction_inertia: Float[Array, " cone"]


def jacobians(arms: Array, parts: int) -> Float[Array, "2 part 6"]:
    """From the twists of the two bodies to the velocity of the second against the first."""
    unit = jnp.broadcast_to(jnp.eye(3, dtype=arms.dtype), (2, 3, 3))
    rows = jnp.block([[-spatial.skew(arms), unit], [unit, jnp.zeros_like(unit)]])
    return jnp.stack([-rows[0, :parts], rows[1, :parts]])


def velocity(arms: Array, twists: Array, parts: int = 3) -> Array:
    return spatial.apply(jacobians(arms, parts), twists).sum(0)


def _allowance(contact: Contacts) -> Array:
    """The gap along the tangent that a curved surface offers a point that is passing it.

    Without it, a ball would trip on the edge of a level seam.
    """
    bend = 1.1 * positive(contact.bend)  # With a tenth to spare, as a seam is grazed exactly.
    when = stop_gradient(jnp.sqrt(clamp(divide(contact.gap, bend, bend > 1e-12), 1 / 16, 1.0)))
    curved = jnp.where(contact.gap > 0, contact.gap / when, contact.gap) + when * bend
    return jnp.where(bend > 1e-12, curved + jnp.minimum(4 * contact.noise, 100 * bend), contact.gap)


def touching(contact: Contacts, speed: Array, clock: Clock) -> Array:
    """Whether a point is close enough to take part in an impact now."""
    return contact.gap < 3 * contact.noise + 2e-4 * abs(speed) * clock.horizon


def _inertias(contact: Contacts, mobility: Array, parts: int) -> tuple[Array, Array, Array]:
    """What the normal and each kind of friction move, and whether the gap can be changed at all."""
    rows = jacobians(contact.arms, parts)
    response = (rows @ mobility @ rows.mT).sum(0)
    normal, cones = _cones(contact.normal, parts)
    along = normal @ response @ normal
    linear, angular = jnp.trace(response[:3, :3]), jnp.trace(response[3:, 3:])
    inertias = [
        1 / (jnp.sum(cone * response) + 1e-3 * total + 1e-9)
        for cone, total in zip(cones, (linear, angular, angular), strict=False)
    ]
    return 1 / (along + 1e-4 * linear + 1e-9), jnp.stack(inertias), along > 1e-7 * linear


def prepare(
    contact: Contacts,
    material: Material,
    twists: Array,
    mobility: Array,
    loaded: Array,
    clock: Clock,
    parts: int,
) -> Point:
    before = velocity(contact.arms, twists, parts)
    if contact.belt is not None:
        before += contact.belt[:parts]
    speed, step = dot(contact.normal, before[:3]), clock.length

    inertia, friction_inertia, movable = _inertias(stop_gradient(contact), mobility, parts)

    lowest = stabilization.lowest_speed(_allowance(contact), contact.noise, clock)
    overlap = jnp.where(clock.impact, 0.0, positive(lowest) / stabilization.RECOVERY_SPEED)
    give = stabilization.softness(speed.dtype) + _OVERLAP_SOFTNESS * overlap
    slope = stop_gradient(jnp.maximum(inertia, material.scene_mass) / give)
    hit, fast = touching(contact, speed, clock), speed < -stabilization.SETTLE_SPEED
    rebound = jnp.where(hit, jnp.where(fast, -material.restitution * speed, 0.0), -positive(-speed))
    joins = ~clock.impact | hit | loaded | (contact.gap < stabilization.SETTLE_GAP)
    slope = jnp.where(joins & movable, slope, 0.0)
    offset = slope * (jnp.where(clock.impact, rebound, lowest) - speed)

    # A compliant point turns from the rule that keeps energy to backward Euler as it gets stiff.
    stiffness, damping, depth = material.stiffness, material.damping, -contact.gap
    stiff = stabilization.unresolved(step * (stiffness * step + damping) / inertia)
    ahead = stiffness * step + damping
    push = stiff * (ahead * (depth - clock.horizon * speed) - damping * positive(depth))
    compliant, resolved = stiffness > 0, jnp.where(stiffness > 0, 1 - stiff, 0.0)
    return Point(
        arms=contact.arms,
        normal=contact.normal,
        velocity=before,
        offset=jnp.where(compliant, push, offset),
        slope=jnp.where(compliant, stiff * ahead * clock.horizon, slope),
        elastic=resolved * stiffness * step,
        viscous=resolved * damping,
        depth=depth + step / 2 * speed,
        sinking=-step * speed,
        friction=material.friction[: len(friction_inertia)],
        inertia=inertia,
        friction_inertia=friction_inertia,
    )


def _normal_impulse(point: Point, change: Array, step: Array) -> tuple[Array, Array]:
    """The impulse at a change of normal speed, before it is cut off at zero, and how fast it falls.

    A resolved contact gives the mean of the pushing part of a force that changes steadily over the
    pass. A spring's work then equals the energy that it stores, wherever in the pass the contact
    begins or ends. A damper starts with a jump, so on entry its impulse is taken apart.
    """
    depth = point.depth + point.sinking - step / 2 * change
    inside = point.depth > 0
    viscous = jnp.where(inside, point.viscous, 0.0)
    start = point.elastic * point.depth + viscous * point.sinking
    end = point.elastic * depth + viscous * (point.sinking - step * change)
    crosses = (start > 0) != (end > 0)
    share = jnp.where(crosses, divide(positive(end) - positive(start), end - start, crosses), end > 0)
    entry = jnp.where(~inside & (depth > 0), point.viscous, 0.0)
    resolved = share * (positive(start) + positive(end)) / 2 + entry * depth
    rate = jnp.where(end > 0, share * (1 - share / 2), share**2 / 2) * (point.elastic + 2 * viscous) + entry
    linear = point.offset - point.slope * change
    cut = (point.elastic > 0) & (linear < 0)
    return resolved + jnp.where(cut, 0.0, linear), stop_gradient(
        step / 2 * rate + jnp.where(cut, 0.0, point.slope)
    )


class Model(NamedTuple):
    """Newton's model of a point: next impulse = impulse - slope @ further change of velocity."""

    impulse: Float[Array, " part"]
    slope: Float[Array, "part part"]


def _cones(normal: Array, parts: int) -> tuple[Array, list[Array]]:
    """The normal among all parts, and the projection onto each kind of friction."""
    along = jnp.outer(normal, normal)
    across = jnp.eye(3, dtype=along.dtype) - along
    if parts == 3:
        return normal, [across]
    linear, angular = ((0, 3), (0, 3)), ((3, 0), (3, 0))
    return jnp.pad(normal, (0, 3)), [
        jnp.pad(across, linear),
        jnp.pad(along, angular),
        jnp.pad(across, angular),
    ]


def _trial(
    point: Point, impulse: Array, change: Array, step: Array, paces: list[Array]
) -> tuple[Array, list[Array]]:
    """The load and each friction that the law asks for, before the cones cut them. A solution keeps its own."""
    normal, cones = _cones(point.normal, len(impulse))
    load, (wanted, slope) = dot(normal, impulse), _normal_impulse(point, dot(normal, change), step)
    inertia = paces[0] * point.inertia
    trial = load + (wanted - load) * inertia / (inertia + slope)
    drags = [
        paces[1] * inertia * (cone @ (point.velocity + change))
        for cone, inertia in zip(cones, point.friction_inertia, strict=True)
    ]
    frictions = [cone @ impulse - drag for cone, drag in zip(cones, drags, strict=True)]
    # A point that could stick only by pulling should slide next, and not part.
    friction, lengths = point.friction[0], spatial.norm(frictions[0]) + spatial.norm(drags[0])
    # The first length less the second, in a form that rounding cannot lift above zero for an idle point.
    shear = divide(dot(cones[0] @ impulse, frictions[0] - drags[0]), lengths, lengths > 0)
    shear -= friction * positive(-load)
    return stop_gradient((jnp.maximum(trial, (trial + friction * shear) / (1 + friction**2)), frictions))


def linearize(
    point: Point, active: Array, impulse: Array, change: Array, step: Array, give: Array, solved: bool
) -> tuple[Model, Array]:
    """Decide between apart, stuck and sliding from a trial impulse. Gives that state's model, and if it acts.

    `give` softens each constraint about its present impulse. That keeps the linear system solvable
    in float32 and with redundant points, and has no effect on the solution. It does magnify what
    error is left, so an impulse that is `solved` keeps its value and takes only the derivative.
    """
    normal, cones = _cones(point.normal, len(impulse))
    paces = [pace / (1 + give) for pace in _CHOOSING]
    trial_load, trials = _trial(point, impulse, change, step, paces)
    load, (wanted, slope) = dot(normal, impulse), _normal_impulse(point, dot(normal, change), step)
    trust = point.inertia / (point.inertia + give * slope)
    modelled, slope = load + trust * (wanted - load), trust * slope
    load = spatial.with_value(load, modelled) if solved else modelled

    after, leak = point.velocity + change, stabilization.softness(change.dtype)
    model = Model(load * normal, slope * jnp.outer(normal, normal))
    for cone, trial, friction, inertia in zip(
        cones, trials, point.friction, point.friction_inertia, strict=True
    ):
        force, slip, (heading, size) = cone @ impulse, cone @ after, spatial.direction(trial)
        limit = stop_gradient(friction * trial_load)
        sticks = size < limit
        if not solved:
            sticks |= (dot(heading, force) < -_REVERSAL * limit) & (limit > 0)
        grip = inertia / (give + leak)
        steer = paces[1] * inertia * divide(limit, size - limit + give * limit, ~sticks & (limit > 0))
        heading = cone @ heading
        sliding = Model(
            friction * load * heading - steer * (slip - dot(heading, slip) * heading),
            jnp.outer(friction * slope * heading, normal) + steer * (cone - jnp.outer(heading, heading)),
        )
        stuck = Model(force * give / (give + leak) - grip * slip, grip * cone)
        model = Model(*(x + jnp.where(sticks, a, b) for x, a, b in zip(model, stuck, sliding, strict=True)))
    acts = active & (trial_load > 0)
    model = Model(*(jnp.where(acts, x, 0.0) for x in model))
    return Model(
        spatial.with_value(impulse, model.impulse), stop_gradient(model.slope)
    ) if solved else model, acts


def _within_cones(point: Point, load: Array, frictions: list[Array]) -> Array:
    load = positive(load)
    total = load * _cones(point.normal, len(frictions[0]))[0]
    for force, friction in zip(frictions, point.friction, strict=True):
        heading, size = spatial.direction(force)
        total += jnp.minimum(size, friction * load) * heading
    return total


def admissible(point: Point, impulse: Array) -> Array:
    """The nearest impulse that pushes and lies inside the friction cones."""
    normal, cones = _cones(point.normal, len(impulse))
    return _within_cones(point, dot(normal, impulse), [cone @ impulse for cone in cones])


def misses(point: Point, impulse: Array, change: Array, step: Array, give: Array, tolerance: Array) -> Array:
    """Whether the distance from the law is large beside the impulse, or beside a very small one."""
    trial = _within_cones(
        point, *_trial(point, impulse, change, step, [pace / (1 + give) for pace in _JUDGING])
    )
    inertias = jnp.stack([point.inertia, point.friction_inertia[-1]])
    weights = 1 / jnp.repeat(inertias, 3)[: len(impulse)]
    # A light body under a heavy load has a large impulse, so its speed must bound the error too.
    most = point.inertia * (dot(point.velocity[:3], point.velocity[:3]) + stabilization.RESTING_SCALE**2)
    size = jnp.minimum(dot(impulse**2, weights), most) + point.inertia * stabilization.SETTLE_SPEED**2
    return dot((trial - impulse) ** 2, weights) > tolerance**2 * size
