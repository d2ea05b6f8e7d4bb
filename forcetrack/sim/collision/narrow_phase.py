"""The contact points of one pair, as the solver needs them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from forcetrack.sim import spatial
from forcetrack.sim.collision import broad_phase
from forcetrack.sim.collision.broad_phase import Bounds
from forcetrack.sim.collision.manifold import Geom, Manifold
from forcetrack.sim.dynamics.kinematics import Poses
from forcetrack.sim.kernel.tracing.indexing import select
from forcetrack.sim.model.shapes import Shape
from forcetrack.sim.model.topology import Placements, Topology
from forcetrack.sim.spatial import apply, cross, dot

SPARE_SPEED = 1.0  # [m/s] A pair is near if it could close at this speed more than seems possible.


class Contacts(NamedTuple):
    """A contact point in each slot. Only those that are near mean anything."""

    near: Bool[Array, " point"]  # whether it could touch within the step
    gap: Float[Array, " point"]  # [m], less the pair's margin
    arms: Float[Array, "point 2 3"]  # [m] from the origin of each body's tree
    normal: Float[Array, "point 3"]  # from the first geom to the second
    bend: Float[Array, " point"]  # [m]
    noise: Float[Array, " point"]  # [m] How wrong rounding may have made the gap.
    belt: Float[Array, "point 6"] | None  # the linear and angular velocity that the surfaces add, if any do


class Placed(NamedTuple):
    """A geom, or with a leading axis all of them."""

    geom: Geom  # about the origin of its tree
    origin: Float[Array, "3"]
    radius: Array  # [m] of a sphere about its centre that holds it; zero for a plane
    turn: Float[Array, "3"]  # [rad] over the time of its shift
    belt: Float[Array, "6"] | None  # the spin of its surface, and that surface's velocity at its centre

    @property
    def travel(self) -> Array:
        """[m] The furthest that any of its points moves."""
        return spatial.norm(self.geom.shift) + spatial.norm(self.turn) * self.radius


def place(
    topology: Topology, size: Array, placements: Placements, poses: Poses, twists: Array, horizon: Array
) -> tuple[Placed, Bounds]:
    """All geoms, and their bounds in the world's frame."""
    shapes, surface = topology.shapes, topology.surface_velocity
    rotation, twist, origin = (select(x, topology.geom_body) for x in (poses.rotation, twists, poses.origin))
    pos = select(poses.pos, topology.geom_body) + apply(rotation, placements.geom_pos)
    rotation @= spatial.matrix(placements.geom_quat)
    belt = (
        spatial.join(apply(rotation, surface[:, 3:]), apply(rotation, surface[:, :3]))
        if surface.any()
        else None
    )
    rotation = jnp.where(
        (shapes.kind == Shape.SPHERE)[:, None, None], np.eye(3, dtype=pos.dtype)[None], rotation
    )
    geoms = Geom(pos, rotation, size, horizon * spatial.point_velocity(twist, pos), jnp.asarray(shapes.form))
    bounds = broad_phase.bounds(shapes, geoms)
    radius = broad_phase.outer_radii(shapes, bounds) + spatial.norm(bounds.centre - pos)
    placed = Placed(geoms, origin, lax.stop_gradient(radius), horizon * twist[:, :3], belt)
    is_used = np.isin(
        np.arange(len(size)), topology.pairs.geoms
    )  # Any row of a table that is indexed stays alive.
    placed = jax.tree.map(
        lambda x: jnp.where(is_used.reshape(-1, *[1] * (x.ndim - 1)), x, jnp.zeros_like(x)), placed
    )
    return placed, bounds._replace(centre=bounds.centre + origin)


def side_by_side(first: Placed, second: Placed, first_moves: Any) -> tuple[Geom, Geom, Array]:
    """Both geoms about the origin of a body that moves, where numbers are small, and how far each was moved."""
    offsets = (
        jnp.stack([first.origin, second.origin]) - jnp.where(first_moves, first.origin, second.origin)[None]
    )
    one, other = (
        x.geom._replace(pos=x.geom.pos + by) for x, by in zip((first, second), offsets, strict=True)
    )
    return one, other, offsets


def collide(
    function: Callable[[Geom, Geom], Manifold],
    first: Placed,
    second: Placed,
    first_moves: Any,
    margin: Array,
    reach: Array,
) -> Contacts:
    *geoms, offsets = side_by_side(first, second, first_moves)
    found = function(*geoms)
    extent = abs(first.origin) + abs(second.origin) + abs(first.geom.pos) + abs(second.geom.pos)
    noise = spatial.rounding(abs(found.normal) @ extent + (first.radius + second.radius) / 2)
    gap, arms, belt = found.gap - margin, found.pos[:, None] - offsets[None], None
    if first.belt is not None and second.belt is not None:
        one, other = (
            spatial.point_velocity(x.belt[None], arms[:, i] - x.geom.pos[None])  # ty: ignore
            for i, x in enumerate((first, second))
        )
        spin = found.normal @ (second.belt[:3] - first.belt[:3])
        belt = spatial.join(
            other - one - dot(other - one, found.normal)[:, None] * found.normal, spin[:, None] * found.normal
        )
    return Contacts(gap < reach, gap, arms, found.normal, found.bend, noise, belt)


def _relative(first: Placed, second: Placed) -> tuple[Array, Array]:
    """The shift and the turn of the second geom, as the first sees it."""
    offset = (second.origin - first.origin) + (second.geom.pos - first.geom.pos)
    return second.geom.shift - first.geom.shift - cross(first.turn, offset), second.turn - first.turn


def relative_travel(first: Placed, second: Placed) -> Array:
    """[m] The furthest that any point of the second geom moves against the first."""
    shift, turn = _relative(first, second)
    return spatial.norm(shift) + spatial.norm(turn) * second.radius


def closing(first: Placed, second: Placed, normal: Array, arms: Array | None = None) -> Array:
    """[m] By how much the gap shrinks along the normals: at some points or, with no arms, at most anywhere."""
    shift, turn = _relative(first, second)
    if arms is None:
        return spatial.positive(spatial.norm(cross(turn, normal)) * second.radius - normal @ shift)
    return spatial.positive(-dot(normal, shift[None] + cross(turn[None], arms[:, 1] - second.geom.pos[None])))
