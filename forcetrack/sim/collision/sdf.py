"""The signed distance from a point to each solid, and the outward normal, in the solid's frame."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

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
