"""The length of each tendon, and its moment arms. A spatial one runs through sites and around spheres and cylinders."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from forcetrack.sim import kernel, spatial
from forcetrack.sim.dynamics import kinematics
from forcetrack.sim.dynamics.kinematics import Poses
from forcetrack.sim.kernel import Bins
from forcetrack.sim.kernel.tracing.indexing import select
from forcetrack.sim.model.shapes import Shape
from forcetrack.sim.model.topology import Spans, Topology
from forcetrack.sim.spatial import apply, cross, direction, divide, dot


class Lengths(NamedTuple):
    length: Float[Array, " tendon"]
    moment: Float[Array, "tendon dof"]  # how fast it grows with each dof


def _angle(start: Array, end: Array) -> Array:
    return jnp.arctan2(start[0] * end[1] - start[1] * end[0], start @ end)


def _around_circle(
    ends: Float[Array, "2 2"], side: Array, radius: Array
) -> tuple[Array, Array, Array, Array]:
    """Whether a taut string touches the circle, its tangent points, its two straight lengths, and its arc.

    It winds as a path through `side` does, or if that is zero the short way.
    """
    squared = dot(ends, ends)
    outside = (squared > radius**2).all()
    ends = jnp.where(outside, ends, 2 * radius * np.eye(2, dtype=ends.dtype))
    squared = dot(ends, ends)
    straight, side = jnp.sqrt(squared - radius**2), jnp.where(side @ side > 0, side, ends[0])
    winding = _angle(ends[0], side) + _angle(side, ends[1])
    arc = radius * (abs(winding) - jnp.arctan2(straight, radius).sum())
    across = (
        jnp.stack([-ends[:, 1], ends[:, 0]], 1)
        * (spatial.sign(winding) * jnp.stack([straight[0], -straight[1]]))[:, None]
    )
    return outside & (arc > 0), radius * (radius * ends + across) / squared[:, None], straight, arc


def _wrap(
    is_sphere: bool, ends: Float[Array, "2 3"], side: Array, radius: Array
) -> tuple[Array, Array, Array]:
    """In the frame of the geom: whether it touches, the tangent points, and the whole length."""
    if is_sphere:
        east, (normal, sine) = direction(ends[0])[0], direction(cross(*ends))
        axes = jnp.stack([east, jnp.where(sine > 0, cross(normal, east), spatial.perpendicular(east))])
        touches, points, straight, arc = _around_circle(ends @ axes.T, axes @ side, radius)
        return touches, points @ axes, straight.sum() + arc
    touches, points, straight, arc = _around_circle(ends[:, :2], side[:2], radius)
    flat, rise = straight.sum() + arc, ends[1, 2] - ends[0, 2]  # Unrolled, a helix is a straight line.
    heights = ends[0, 2] + rise * divide(jnp.stack([straight[0], straight[0] + arc]), flat, flat > 0)
    return touches, jnp.column_stack([points, heights]), spatial.norm(jnp.stack([flat, rise]))


def _of_spans(topology: Topology, spans: Spans, poses: Poses, radii: Array) -> tuple[Array, Array]:
    """For each tendon its length, and on each body the wrench of a unit push along it."""

    def one(_: Array, item: Any, __: Any) -> list[Array]:
        (origin, pos, rotation), places, turn, radius, weight, has_side = item
        offsets = origin - origin[:1]
        points = offsets + pos + apply(rotation, places)
        heading, length = direction(points[1] - points[0])
        pulls, wrench = jnp.stack([-heading, heading]), jnp.zeros(6, length.dtype)
        if spans.shape is not None:
            frame = rotation[2] @ turn
            local = (points - points[2:3]) @ frame
            touches, tangents, wrapped = _wrap(
                spans.shape == Shape.SPHERE, local[:2], has_side * local[3], radius
            )
            tangents = points[2:3] + tangents @ frame.T
            pulls = jnp.where(touches, direction(points[:2] - tangents)[0], pulls)
            length = jnp.where(touches, wrapped, length)
            wrench = jnp.where(
                touches, -spatial.join(cross(tangents - offsets[2:3], pulls), pulls).sum(0), 0.0
            )
        first, second = spatial.join(cross((points - offsets)[:2], pulls), pulls)
        return [weight * x for x in (length, first, second, wrench)]

    count, bodies, dtype = len(topology.tendons.moment), len(topology.tree.subtree), radii.dtype
    fixed = (jnp.asarray(x, dtype) for x in (spans.places, spans.turn))
    items = (
        kernel.pick((poses.origin, poses.pos, poses.rotation), spans.bodies),
        *fixed,
        select(radii, spans.geom),
    )
    items += tuple(jnp.asarray(x, dtype) for x in (spans.weight, spans.has_side))
    bins = [
        Bins.of(spans.tendon, count),
        *(Bins.of(spans.tendon * bodies + x, count * bodies) for x in spans.bodies.T[:3]),
    ]
    length, *wrenches = kernel.sweep(
        one, jnp.ones(len(spans.tendon), bool), items, (), bins, len(spans.tendon) <= 4
    )
    return length, sum(wrenches[1:], wrenches[0]).reshape(count, bodies, 6)


def measure(topology: Topology, poses: Poses, angles: Array, geom_size: Array) -> Lengths:
    moment = jnp.asarray(topology.tendons.moment, angles.dtype)
    length = moment @ angles
    for spans in topology.tendons.spans:
        added, wrenches = _of_spans(topology, spans, poses, geom_size[:, 0])
        length += added
        moment += jax.vmap(partial(kinematics.joint_forces, topology, poses.axes))(wrenches)
    return Lengths(length, moment)
