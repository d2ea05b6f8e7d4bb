"""Support functions: the point, edge and face of any convex shape that lie furthest in a direction."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from forcetrack.sim import spatial
from forcetrack.sim.collision.convex import hulls
from forcetrack.sim.collision.manifold import Geom
from forcetrack.sim.kernel import lookup
from forcetrack.sim.model.shapes import Form, Shapes
from forcetrack.sim.spatial import clamp, direction, sign

LEVEL = 1e-4  # [rad] A cylinder tilted less than this stands on four fixed points of its rim.
ALIGNED = np.cos(0.05)  # A face that is tilted more can touch at one edge at most.


@dataclass(frozen=True)
class Solids:
    """The shapes of a scene, and the forms that a geom at hand may have. No code is made for the others."""

    shapes: Shapes
    forms: frozenset[int]

    @property
    def tables(self) -> hulls.Hulls:
        return _tables(self.shapes)

    def has(self, geom: Geom, *forms: Form) -> Any:
        """Whether a geom has one of some forms; a plain Boolean where that is known beforehand."""
        possible = self.forms.intersection(forms)
        if possible in (frozenset(), self.forms):
            return bool(possible)
        tests = (geom.form >= int(x) if x == Form.MESH else geom.form == int(x) for x in sorted(possible))
        return functools.reduce(jnp.logical_or, tests)

    def choose(self, geom: Geom, default: Any, cases: dict[tuple[Form, ...], Any]) -> Array:
        """The result of the function that is listed for a geom's form."""
        for forms, function in cases.items():
            if (test := self.has(geom, *forms)) is not False:
                default = function() if test is True else jnp.where(test, function(), default)
        return default


@functools.lru_cache(maxsize=16)
def _tables(shapes: Shapes) -> hulls.Hulls:
    return hulls.build(shapes.meshes)


def scale(solids: Solids, geom: Geom) -> Float[Array, "3"]:
    size = geom.size
    cases = {
        (Form.SPHERE,): lambda: jnp.zeros_like(size),
        (Form.CAPSULE, Form.CYLINDER): lambda: jnp.stack([size[0], size[0], size[1]]),
        (Form.MESH,): lambda: jnp.ones_like(size),
    }
    return solids.choose(geom, size, cases)


def radius(solids: Solids, geom: Geom) -> Array:
    """[m] By which the scaled shape, the core, is grown."""
    return jnp.where(solids.has(geom, Form.SPHERE, Form.CAPSULE), geom.size[0], 0.0)


def half_sizes(solids: Solids, geom: Geom) -> Float[Array, "3"]:
    """[m] Of a box about the origin that holds the core."""
    cases = {(Form.CAPSULE,): lambda: jnp.stack([0.0, 0.0, geom.size[1]]), (Form.MESH,): lambda: geom.size}
    return solids.choose(geom, scale(solids, geom), cases)


def azimuth(toward: Array, level: float = LEVEL) -> Float[Array, "2"]:
    """The cosine and sine of the turn about z that makes a round shape face a direction."""
    heading, tilt = direction(toward[:2])
    return jnp.where(tilt > level, heading, np.array([1.0, 0.0], toward.dtype))


def _search(tables: hulls.Hulls, listing: Array, toward: Array) -> Int[Array, ""]:
    """The member of a list whose vector best follows a direction."""

    def compare(loop: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        chunk, best, place = loop
        for offset, score in enumerate(lookup(tables.chunk, chunk, toward.dtype) @ toward):
            place = jnp.where(score > best, hulls.CHUNK * chunk + offset, place)
            best = jnp.where(score > best, score, best)
        return chunk + 1, best, place

    start = listing[0], jnp.array(-np.inf, toward.dtype), hulls.CHUNK * listing[0]
    return lookup(
        tables.member, lax.while_loop(lambda loop: loop[0] < listing[0] + listing[1], compare, start)[2]
    )


def _mesh_vertex(solids: Solids, geom: Geom, toward: Array) -> Int[Array, ""]:
    first, resolution, _ = lookup(solids.tables.form, geom.form)
    axis = spatial.first_best(abs(toward))
    major, across = axis @ toward, jnp.stack([jnp.roll(axis, 1) @ toward, jnp.roll(axis, 2) @ toward])
    count = resolution.astype(toward.dtype)
    row, column = clamp(
        jnp.floor((spatial.divide(across, abs(major), major != 0) + 1) * count / 2), 0.0, count - 1
    )
    face = axis @ np.arange(3, dtype=toward.dtype) + 3 * (major < 0)
    listing = lookup(solids.tables.cell, first + ((face * count + row) * count + column).astype(np.int32))
    return _search(solids.tables, listing, toward)


def furthest(solids: Solids, geom: Geom, toward: Array) -> Float[Array, "3"]:
    """The point of a geom's unit shape that is furthest in a direction of that shape's own space."""
    side = sign(toward)

    def of_mesh() -> Array:
        return lookup(solids.tables.vertex, _mesh_vertex(solids, geom, toward), toward.dtype)

    cases = {
        (Form.CAPSULE,): lambda: jnp.stack([0.0, 0.0, side[2]]),
        (Form.ELLIPSOID,): lambda: direction(toward)[0],
        (Form.CYLINDER,): lambda: jnp.append(azimuth(toward, 0.0), side[2]),
        (Form.MESH,): lambda: lax.cond(solids.has(geom, Form.MESH), of_mesh, lambda: side),
    }
    return solids.choose(geom, side, cases)


class Feature(NamedTuple):
    """Of a unit shape: its furthest vertex, the flattest edge from there, and the better face beside that edge."""

    vertex: Float[Array, "3"]
    end: Float[Array, "3"]
    face: Int[Array, ""]
    plane: Float[Array, "4"]
    corners: Int[Array, ""]  # of the face: 2 for a line, and 0 if the shape is curved all over
    slope: Float[Array, ""]  # the sine between the edge and the plane across the direction
    tilt: Float[Array, ""]  # the sine between the face's normal and the direction
    cosine: Float[Array, ""]


def feature(solids: Solids, geom: Geom, toward: Array) -> Feature:
    """`toward` is a unit vector in the geom's frame. The result has no derivative."""
    tables, toward = solids.tables, lax.stop_gradient(toward)
    first, above = lookup(tables.form, geom.form)[2], (toward >= 0).astype(np.int32)
    cases = {
        (Form.CAPSULE, Form.CYLINDER): lambda: first + above[2],
        (Form.BOX,): lambda: first + above[0] + 2 * above[1] + 4 * above[2],
        (Form.MESH,): lambda: lax.cond(
            solids.has(geom, Form.MESH), lambda: _mesh_vertex(solids, geom, toward), lambda: first
        ),
    }
    vertex = solids.choose(geom, first, cases)
    facing = jnp.stack([spatial.norm(toward[:2]), 0.0, toward[2]])
    toward = jnp.where(solids.has(geom, Form.CAPSULE, Form.CYLINDER), facing, toward)
    edge = _search(tables, lookup(tables.fan, vertex), toward)
    face = lookup(tables.edge_face, edge)
    start, end = lookup(tables.vertex, vertex, toward.dtype), lookup(tables.edge_end, edge, toward.dtype)
    plane, (along, length) = lookup(tables.plane, face, toward.dtype), direction(end - start)
    slope = jnp.where(length > 0, abs(along @ toward), 1.0)
    tilt = spatial.norm(spatial.cross(plane[:3], toward))
    return Feature(start, end, face, plane, lookup(tables.face, face)[2], slope, tilt, plane[:3] @ toward)


def turned(solids: Solids, geom: Geom, toward: Array) -> Float[Array, "3 3"]:
    """The rotation of the frame in which a geom's features are stored. `toward` is in the frame around it."""

    def facing() -> Array:
        (cosine, sine), (x, y, z) = azimuth(toward @ geom.rotation), geom.rotation.T
        return jnp.stack([cosine * x + sine * y, cosine * y - sine * x, z], 1)

    return solids.choose(geom, geom.rotation, {(Form.CAPSULE, Form.CYLINDER): facing})


def patch(solids: Solids, found: Feature) -> tuple[Float[Array, "4 3"], Int[Array, ""]]:
    """The corners of a feature that can touch, and their number: its face, or the edge of a tilted polygon."""
    quad, is_edge = (
        lookup(solids.tables.quad, found.face, found.end.dtype),
        (found.corners > 4) & (found.cosine < ALIGNED),
    )
    edge = jnp.stack([found.vertex, found.end, found.end, found.vertex])
    return jnp.where(is_edge, edge, quad), jnp.where(is_edge, 2, found.corners)
