"""Rule out the pairs that cannot touch within a step: by spheres around bodies, then by boxes around geoms."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from forcetrack.sim import kernel, spatial
from forcetrack.sim.collision.manifold import FAR, Geom
from forcetrack.sim.kernel.tracing.indexing import select
from forcetrack.sim.model.shapes import Form, Shape, Shapes, Table
from forcetrack.sim.model.topology import Group, Topology
from forcetrack.sim.spatial import apply, dot, positive

_UNROLLED = 96  # [pairs of bodies] More are tested in a loop, which is slower but has no more code.


class Bounds(NamedTuple):
    """An oriented box that is grown by a radius."""

    centre: Float[Array, "*geom 3"]
    rotation: Float[Array, "*geom 3 3"]
    half: Float[Array, "*geom 3"]
    radius: Float[Array, "*geom"]


def bounds(shapes: Shapes, geoms: Geom) -> Bounds:
    """A plane's box is a point, and a height field's has no top."""
    kind, size = shapes.kind[:, None], geoms.size
    ends = np.zeros((len(kind), 2, 3))
    for geom in np.flatnonzero((shapes.kind == Shape.MESH) * len(shapes.meshes)):
        vertices = shapes.meshes[shapes.form[geom] - Form.MESH]
        ends[geom] = vertices.min(0), vertices.max(0)
    for geom in np.flatnonzero(shapes.kind == Shape.HEIGHT_FIELD):
        ends[geom] = np.outer([-1, 1], [*shapes.grid_sizes[shapes.form[geom], :2], FAR])
    slender = jnp.where(kind == Shape.CYLINDER, size[:, :1], 0.0)
    half = jnp.where(
        np.isin(kind, (Shape.BOX, Shape.ELLIPSOID)), size, (ends[:, 1] - ends[:, 0]).astype(size.dtype) / 2
    )
    half = jnp.where(
        np.isin(kind, (Shape.CAPSULE, Shape.CYLINDER)), jnp.hstack([slender, slender, size[:, 1:2]]), half
    )
    radius = jnp.where(np.isin(shapes.kind, (Shape.SPHERE, Shape.CAPSULE)), size[:, 0], 0.0)
    return Bounds(
        geoms.pos + apply(geoms.rotation, ends.mean(1).astype(size.dtype)), geoms.rotation, half, radius
    )


def outer_radii(shapes: Shapes, found: Bounds) -> Float[Array, " geom"]:
    """[m] About the centre. A height field counts as flat."""
    flat = (shapes.kind == Shape.HEIGHT_FIELD)[:, None] & (np.arange(3) == 2)[None]
    return spatial.norm(jnp.where(flat, 0.0, found.half)) + found.radius


def _bodies_near(topology: Topology, found: Bounds, radii: Array) -> Bool[Array, " pair"]:
    """The geoms of the world itself can lie anywhere, so each counts as a body."""
    geoms, body, kind = topology.pairs.geoms, topology.geom_body, topology.shapes.kind
    is_bounded = (kind[geoms] >= Shape.SPHERE).all(1)
    if not is_bounded.any():
        return jnp.ones(len(geoms), bool)
    used = np.unique(geoms[is_bounded])
    cluster = np.full(len(body), -1)
    cluster[used] = np.unique(np.where(body[used] > 0, body[used], -used - 1), return_inverse=True)[1]
    members = cluster[None] == np.arange(cluster.max() + 1)[:, None]
    centres = (members / members.sum(1, keepdims=True)).astype(radii.dtype) @ found.centre
    reaches = spatial.norm(found.centre - select(centres, np.maximum(cluster, 0))) + radii
    padded = np.array([np.resize(np.flatnonzero(row), members.sum(1).max()) for row in members])
    spheres = centres, select(reaches, padded).max(1)

    def overlap(_: Array, item: Any, __: Any) -> list[Array]:
        (one, other), both = item
        return [dot(one - other, one - other) < both.sum() ** 2]

    couples, couple = np.unique(np.sort(cluster[geoms[is_bounded]]), axis=0, return_inverse=True)
    every, unroll = jnp.ones(len(couples), bool), len(couples) <= _UNROLLED
    (near,) = kernel.sweep(overlap, every, kernel.pick(spheres, couples), (), [None], unroll)
    places = np.full(len(geoms), len(couples))
    places[is_bounded] = couple.ravel()
    return select(jnp.append(near, True), places)


def _box_gap(first: Bounds, second: Bounds) -> Array:
    """Squared, from the first box to the one around the second that is aligned with it."""
    beyond = abs((second.centre - first.centre) @ first.rotation) - first.half
    beyond = positive(beyond - abs(first.rotation.T @ second.rotation) @ second.half)
    return dot(beyond, beyond)


def _geoms_near(shapes: Shapes, geoms: Table, found: Bounds, margin: Array, active: Array) -> Array:
    first_kinds, second_kinds = shapes.kind[geoms].T

    def test(_: Array, item: Any, __: Any) -> list[Array]:
        first, second, margin = item
        reach = first.radius + second.radius + margin
        if (first_kinds == Shape.PLANE).all():
            normal = first.rotation[:, 2]
            return [
                normal @ (second.centre - first.centre) - abs(normal @ second.rotation) @ second.half < reach
            ]
        near = _box_gap(first, second) <= positive(reach) ** 2
        if (second_kinds == Shape.SPHERE).all() or (first_kinds == Shape.HEIGHT_FIELD).all():
            return [near]
        return [near & (_box_gap(second, first) <= positive(reach) ** 2)]

    return kernel.sweep(test, active, (*(kernel.pick(found, side) for side in geoms.T), margin), (), [None])[
        0
    ]


def near_pairs(topology: Topology, found: Bounds, travel: Array) -> dict[Group, Bool[Array, " pair"]]:
    """`found` is in the world's frame, and no point of a geom moves further than its `travel`."""
    pairs, (found, travel) = topology.pairs, lax.stop_gradient((found, travel))
    found, margin = found._replace(radius=found.radius + travel), pairs.margin.astype(travel.dtype)
    active = _bodies_near(topology, found, outer_radii(topology.shapes, found) + max(margin.max(), 0) / 2)
    return {
        group: _geoms_near(
            topology.shapes,
            pairs.geoms[group.rows],
            found,
            jnp.asarray(margin[group.rows]),
            active[group.rows],
        )
        for group in pairs.groups
    }
