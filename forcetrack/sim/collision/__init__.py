"""Find the contact points of every pair, skipping the pairs that are far apart."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from forcetrack.sim import kernel, laws, spatial
from forcetrack.sim.collision.table import collider
from forcetrack.sim.collision.touch import FAR, Geom
from forcetrack.sim.kinematics import Poses
from forcetrack.sim.parameters import Parameters
from forcetrack.sim.spatial import apply, select
from forcetrack.sim.topology import Group, Placements, Shape, Topology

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


def _radius(group: Group, side: int, size: Array) -> Array:
    """Of a sphere that holds the geom; zero for a plane."""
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
) -> Contacts:
    pairs, body = topology.pairs, topology.geom_body
    rotation, twist = select(poses.rotation, body), select(twists, body)
    pos = select(poses.pos, body) + apply(rotation, placements.geom_pos)
    shift = horizon * spatial.point_velocity(twist, pos)
    geoms = Geom(pos, rotation @ spatial.matrix(placements.geom_quat), parameters.geom_size, shift)
    travel, turn = spatial.norm(shift), horizon * spatial.norm(twist[:, :3])

    sides, fastest = [], jnp.zeros((), pos.dtype)
    for group in pairs.groups:
        index = pairs.geoms[group.start : group.stop].T
        both = [jax.tree.map(lambda x, i=i: select(x, i), geoms) for i in index]
        radii = [_radius(group, side, both[side].size) for side in (0, 1)]
        for i, radius in zip(index, radii, strict=True):
            fastest = jnp.maximum(fastest, (select(travel, i) + select(turn, i) * radius).max())
        sides.append((both, radii))
    # One collision can pass twice a body's speed on to another, which may meet a third head on.
    reach = jax.lax.stop_gradient(3 * fastest + horizon * _SPARE_SPEED)

    found = [
        _collide(topology, parameters, poses, group, *side, reach)
        for group, side in zip(pairs.groups, sides, strict=True)
    ]
    return jax.tree.map(lambda *x: jnp.concatenate(x), *found)


def _collide(
    topology: Topology,
    parameters: Parameters,
    poses: Poses,
    group: Group,
    geoms: list[Geom],
    radii: list[Array],
    reach: Array,
) -> Contacts:
    rows = slice(group.start, group.stop)
    bodies, margin = topology.pairs.bodies[rows], topology.pairs.margin[rows]
    origins = select(poses.origin, bodies)
    # Work about the origin of a body that moves, where numbers are small.
    first_moves = topology.tree.moves[bodies[:, :1]]
    offsets = origins - jnp.where(first_moves, origins[:, 0], origins[:, 1])[:, None]
    first, second = (geom._replace(pos=geom.pos + offsets[:, side]) for side, geom in enumerate(geoms))

    is_plane = group.shapes[0] == Shape.PLANE
    unroll = len(bodies) * group.points <= UNROLLED_POINTS
    close, apart = jnp.ones(len(bodies), bool), jnp.zeros(len(bodies), reach.dtype)
    if not (unroll or is_plane):
        apart = _least_gap(group, first, second, radii)
        close = (apart < reach + margin) | (parameters.pair_watched[rows] > 0)
    function = collider(group)
    (touch,) = kernel.sweep(lambda _, pair, __: [function(*pair)], close, (first, second), (), [None], unroll)
    unseen = jnp.where(np.arange(group.points)[None] == 0, apart[:, None], FAR)
    gap = jnp.where(close[:, None], touch.gap, unseen) - margin[:, None]

    extent = abs(origins).sum(1) + abs(geoms[0].pos) + abs(geoms[1].pos)
    scale = spatial.dot(abs(touch.normal), extent[:, None]) + (radii[0] + radii[1])[:, None] / 2
    near = close[:, None] & (gap < reach)
    arms = touch.pos[:, :, None] - offsets[:, None]
    contacts = Contacts(near, gap, arms, touch.normal, touch.bend, laws.rounding(scale))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), contacts)


def _least_gap(group: Group, first: Geom, second: Geom, radii: list[Array]) -> Array:
    """A lower bound on the gap. A box counts as itself, since tables and walls are far from round."""
    offset = second.pos - first.pos
    if group.shapes[0] != Shape.BOX:
        return spatial.norm(offset) - radii[0] - radii[1]
    beyond = abs(apply(first.rotation.mT, offset)) - first.size
    return spatial.norm(spatial.positive(beyond)) - radii[1]


def pair_gaps(topology: Topology, gaps: Array) -> Float[Array, " pair"]:
    """The smallest gap among each pair's points."""
    sizes = [(group.stop - group.start) * group.points for group in topology.pairs.groups]
    parts = zip(jnp.split(gaps, np.cumsum(sizes)[:-1]), topology.pairs.groups, strict=True)
    return jnp.concatenate([part.reshape(-1, group.points).min(1) for part, group in parts])
