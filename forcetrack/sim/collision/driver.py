"""Find the contact points of every pair, skipping the pairs that are far apart."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from forcetrack.sim import kernel, spatial
from forcetrack.sim.collision.dispatch import collider
from forcetrack.sim.collision.manifold import Geom
from forcetrack.sim.dynamics.kinematics import Poses
from forcetrack.sim.kernel.tracing.indexing import select
from forcetrack.sim.model.parameters import Parameters
from forcetrack.sim.model.topology import Group, Placements, Shape, Topology
from forcetrack.sim.spatial import apply

UNROLLED_POINTS = 12  # Up to this many points are written out; more go through a loop that skips.
_SPARE_SPEED = 1.0  # [m/s] A pair is near if it could close at this speed more than seems possible.


class Contacts(NamedTuple):
    """Every contact point of every pair, in the order of `Pairs.point_pair`."""

    near: Bool[Array, " point"]  # whether it could touch within the step
    gap: Float[Array, " point"]  # [m], less the pair's margin
    arms: Float[Array, "point 2 3"]  # [m] from the origin of each body's tree
    normal: Float[Array, "point 3"]  # from the first geom to the second
    bend: Float[Array, " point"]  # [m]
    noise: Float[Array, " point"]  # [m] How wrong rounding may have made the gap.


class _Placed(NamedTuple):
    geom: Geom  # about the origin of its tree
    origin: Float[Array, "3"]
    radius: Array  # [m] of a sphere that holds it; zero for a plane


def _radius(group: Group, side: int, size: Array) -> Array:
    shape = group.shapes[side]
    if shape == Shape.MESH and group.hull is not None:
        return jnp.full(len(size), np.linalg.norm(group.hull[0], axis=1).max(), size.dtype)
    if shape == Shape.CAPSULE:
        return size[:, 0] + size[:, 1]
    used = {Shape.PLANE: 0, Shape.SPHERE: 1, Shape.CYLINDER: 2}.get(shape, 3)
    return size[:, 0] if used == 1 else spatial.norm(size[:, :used])


def find(
    topology: Topology,
    parameters: Parameters,
    placements: Placements,
    poses: Poses,
    twists: Array,
    horizon: Array,
) -> tuple[Contacts, Float[Array, " pair"]]:
    """The points, of which only those that are near mean anything, and the smallest gap of each pair."""
    pairs, body = topology.pairs, topology.geom_body
    rotation, twist, origin = (select(x, body) for x in (poses.rotation, twists, poses.origin))
    pos = select(poses.pos, body) + apply(rotation, placements.geom_pos)
    shift = horizon * spatial.point_velocity(twist, pos)
    geoms = Geom(pos, rotation @ spatial.matrix(placements.geom_quat), parameters.geom_size, shift)
    travel, turn = spatial.norm(shift), horizon * spatial.norm(twist[:, :3])

    sides, speeds = [], []
    for group in pairs.groups:
        sides.append([_Placed(geoms, origin, _radius(group, side, geoms.size)) for side in (0, 1)])
        for index, side in zip(pairs.geoms[group.start : group.stop].T, sides[-1], strict=True):
            speeds.append(select(travel + turn * side.radius, np.unique(index)))
    # One collision can pass twice a body's speed on to another, which may meet a third head on.
    reach = jax.lax.stop_gradient(3 * jnp.concatenate(speeds).max() + horizon * _SPARE_SPEED)

    found = [_collide(topology, parameters, *both, reach) for both in zip(pairs.groups, sides, strict=True)]
    return jax.tree.map(lambda *x: jnp.concatenate(x), *found)


def _collide(
    topology: Topology, parameters: Parameters, group: Group, sides: list[_Placed], reach: Array
) -> tuple[Contacts, Array]:
    rows, function = slice(group.start, group.stop), collider(group)
    index, margin = topology.pairs.geoms[rows].T, jnp.asarray(topology.pairs.margin[rows], reach.dtype)
    unroll = len(margin) * group.points <= UNROLLED_POINTS
    close, apart = jnp.ones(len(margin), bool), jnp.zeros_like(margin)
    if not (unroll or group.shapes[0] == Shape.PLANE):
        both = (jax.tree.map(lambda x, i=i: select(x, i), side) for side, i in zip(sides, index, strict=True))
        apart = _least_gap(group, *both) - margin
        close = (apart < reach) | (parameters.pair_watched[rows] > 0)

    def one(_: Array, item: Any, reach: Array) -> list[Any]:
        first, second, first_moves, margin = item
        # Work about the origin of a body that moves, where numbers are small.
        origins = jnp.stack([first.origin, second.origin])
        offsets = origins - jnp.where(first_moves, first.origin, second.origin)[None]
        touch = function(
            *(x.geom._replace(pos=x.geom.pos + by) for x, by in zip(item, offsets, strict=False))
        )
        extent = abs(origins).sum(0) + abs(first.geom.pos) + abs(second.geom.pos)
        noise = spatial.rounding(abs(touch.normal) @ extent + (first.radius + second.radius) / 2)
        gap, arms = touch.gap - margin, touch.pos[:, None] - offsets[None]
        return [Contacts(gap < reach, gap, arms, touch.normal, touch.bend, noise), gap.min()]

    items = *map(kernel.pick, sides, index), topology.tree.moves[topology.pairs.bodies[rows, 0]], margin
    contacts, least = kernel.sweep(one, close, items, reach, [None, None], unroll)
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), contacts), jnp.where(close, least, apart)


def _least_gap(group: Group, first: _Placed, second: _Placed) -> Array:
    """A lower bound on the gap. A box counts as itself, since tables and walls are far from round."""
    offset = (second.origin - first.origin) + (second.geom.pos - first.geom.pos)
    if group.shapes[0] != Shape.BOX:
        return spatial.norm(offset) - first.radius - second.radius
    beyond = abs(apply(first.geom.rotation.mT, offset)) - first.geom.size
    return spatial.norm(spatial.positive(beyond)) - second.radius
