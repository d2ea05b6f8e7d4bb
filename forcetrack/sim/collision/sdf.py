"""The signed distance from a point to each solid, and the outward normal, in the solid's frame."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from forcetrack.sim import spatial
from forcetrack.sim.model.topology import Table
from forcetrack.sim.spatial import clamp, direction, dot, first_best, positive, sign

Surface = Callable[[Array, Array], tuple[Array, Array]]  # (point, size) -> (distance, normal)


def _outward(offset: Array) -> tuple[Array, Array]:
    """Length and direction, which is along x if there is none."""
    unit, length = direction(offset)
    return length, jnp.where(length > 0, unit, np.eye(len(offset))[0])


def plane(point: Array, size: Array) -> tuple[Array, Array]:
    return point[2], jnp.array([0, 0, 1], point.dtype)


def sphere(point: Array, size: Array) -> tuple[Array, Array]:
    length, normal = _outward(point)
    return length - size[0], normal


def capsule(point: Array, size: Array) -> tuple[Array, Array]:
    return sphere(point.at[2].add(-clamp(point[2], -size[1], size[1])), size)


def box(point: Array, size: Array) -> tuple[Array, Array]:
    side = sign(point)
    beyond = side * point - size
    outward, outside = direction(positive(beyond))
    normal = jnp.where(outside > 0, outward, first_best(beyond))
    return jnp.where(outside > 0, outside, dot(normal, beyond)), side * normal


def cylinder(point: Array, size: Array) -> tuple[Array, Array]:
    radius, radial = _outward(point[:2])
    distance, normal = box(jnp.stack([radius, point[2]]), size[:2])
    return distance, jnp.concatenate([normal[0] * radial, normal[1:]])


def root(function: Callable[..., Array], low: Array, high: Array, *operands: Any) -> Array:
    """Where a rising `function(x, *operands)` crosses zero, or the end at which it comes nearest."""
    fixed, bracket = lax.stop_gradient((operands, (low, high)))

    def halve(loop: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        low, high, count = loop
        middle = (low + high) / 2
        above = function(middle, *fixed) > 0
        return jnp.where(above, low, middle), jnp.where(above, middle, high), count + 1

    rounds = jnp.finfo(low.dtype).nmant
    left, right, _ = lax.while_loop(lambda loop: loop[2] < rounds, halve, (*bracket, jnp.int32(0)))
    x = (left + right) / 2
    slope = jax.jvp(lambda x: function(x, *fixed), (x,), (jnp.ones_like(x),))[1]
    steep = slope * (bracket[1] - bracket[0]) > 1e-5
    x = spatial.with_value(x, -spatial.divide(function(x, *operands), slope, steep))
    return jnp.where(left == bracket[0], low, jnp.where(right == bracket[1], high, x))


def ellipsoid(point: Array, size: Array) -> tuple[Array, Array]:
    """The nearest point is `point * size**2 / (size**2 + t)` for the t that puts it on the surface."""

    def inside(t: Array, point: Array, size: Array) -> Array:
        return 1 / (spatial.norm(point * size / (size**2 + t)) + 1e-6) - 1 / (1 + 1e-6)

    t = root(inside, -0.999 * size.min() ** 2, size.max() * spatial.norm(point), point, size)
    normal = _outward(point / (size**2 + t))[1]
    return dot(normal, point) - spatial.norm(normal * size), normal


def hull(vertices: Table, triangles: Table) -> Surface:
    """A convex mesh, whose triangles wind anticlockwise seen from outside."""
    corners = vertices[triangles]
    sides = np.roll(corners, -1, 1) - corners
    normals = np.cross(sides[:, 0], sides[:, 1])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    inward = np.cross(normals[:, None], sides)
    ends: Table = np.unique(
        np.sort(np.stack([triangles, np.roll(triangles, -1, 1)], -1).reshape(-1, 2)), axis=0
    )
    starts, edges = vertices[ends[:, 0]], vertices[ends[:, 1]] - vertices[ends[:, 0]]
    reaches = edges / np.sum(edges**2, 1, keepdims=True)

    def surface(point: Array, size: Array) -> tuple[Array, Array]:
        fixed = lax.stop_gradient(point)
        heights = normals @ fixed - np.sum(normals * corners[:, 0], 1)
        over = jnp.all(inward @ fixed >= np.sum(inward * corners, 2), 1) & (heights > 0)
        on_face = over.any() | (heights.max() <= 0)
        face = first_best(jnp.where(over | ~over.any(), heights, -jnp.inf))
        offsets = fixed[None] - starts
        offsets -= clamp(dot(offsets, reaches), 0.0, 1.0)[:, None] * edges
        edge = first_best(-dot(offsets, offsets))
        offset = point - edge @ starts
        distance, normal = _outward(offset - clamp(dot(offset, edge @ reaches), 0.0, 1.0) * (edge @ edges))
        height = dot(face @ normals, point - face @ corners[:, 0])
        return jnp.where(on_face, height, distance), jnp.where(on_face, face @ normals, normal)

    return surface
