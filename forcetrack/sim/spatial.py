"""Vectors, quaternions (w, x, y, z) and twists (angular, linear), safe at their singular points.

Everything works on the last axis of its arguments, whose other axes must have the same rank.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_SMALL_ANGLE = 1e-3  # [rad] Below this, two terms of a series are exact in float64.


def dot(a: Any, b: Any) -> Array:
    return jnp.sum(a * b, -1)


@jax.jit
def cross(a: Any, b: Any) -> Array:
    (a0, a1, a2), (b0, b1, b2) = jnp.unstack(a, axis=-1), jnp.unstack(b, axis=-1)
    return jnp.stack([a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0], -1)


def skew(vector: Array) -> Array:
    """The matrix of `cross(vector, .)`."""
    x, y, z = jnp.unstack(vector, axis=-1)
    zero = jnp.zeros_like(x)
    return jnp.stack([zero, -z, y, z, zero, -x, -y, x, zero], -1).reshape(*x.shape, 3, 3)


def positive(x: Array) -> Array:
    """max(x, 0), whose derivative at zero is zero."""
    return jnp.where(x > 0, x, 0.0)


def clamp(x: Array, low: Any, high: Any) -> Array:
    """Clip, with the whole derivative at a bound going to x."""
    return jnp.where(x < low, low, jnp.where(x > high, high, x))


def sign(x: Array) -> Array:
    """1 at zero, so that it always picks a side."""
    return jnp.where(x < 0, -1, 1).astype(x.dtype)


def divide(top: Any, bottom: Array, usable: Array) -> Array:
    """The quotient where it is usable, and zero elsewhere."""
    return jnp.where(usable, top / jnp.where(usable, bottom, 1.0), 0.0)


@jax.jit
def direction(vector: Array) -> tuple[Array, Array]:
    """The unit vector and the length, both zero for a vector too short to have a direction."""
    squared = dot(vector, vector)
    usable = squared > jnp.finfo(vector.dtype).tiny ** 0.6
    inverse = jnp.where(usable, jax.lax.rsqrt(jnp.where(usable, squared, 1.0)), 0.0)
    return vector * inverse[..., None], squared * inverse


def norm(vector: Array) -> Array:
    return direction(vector)[1]


def perpendicular(unit: Array) -> Array:
    """Some unit vector across a unit vector."""
    x, y, z = unit
    zero = jnp.zeros_like(x)
    return direction(jnp.where(abs(z) < 0.7, jnp.stack([-y, x, zero]), jnp.stack([z, zero, -x])))[0]


def first_best(scores: Array) -> Array:
    """A one-hot vector, as floats, that marks the first of the largest scores."""
    order = jax.lax.broadcasted_iota(scores.dtype, scores.shape, scores.ndim - 1)
    best = jnp.where(scores == scores.max(-1, keepdims=True), order, jnp.inf)
    return (order == best.min(-1, keepdims=True)).astype(scores.dtype)


def rounding(scale: Array) -> Array:
    """How far rounding may have moved a gap that was computed from numbers of this size."""
    return jax.lax.stop_gradient(3 * jnp.finfo(scale.dtype).eps * scale + 1e-11)


def with_value(value: Array, source: Array) -> Array:
    """The value of one array with the derivative of another."""
    return jax.lax.stop_gradient(value) + (source - jax.lax.stop_gradient(source))


@jax.jit
def multiply(a: Any, b: Any) -> Array:
    (aw, ax, ay, az), (bw, bx, by, bz) = jnp.unstack(a, axis=-1), jnp.unstack(b, axis=-1)
    parts = [
        aw * bw - ax * bx - ay * by - az * bz,
        aw * bx + ax * bw + ay * bz - az * by,
        aw * by - ax * bz + ay * bw + az * bx,
        aw * bz + ax * by - ay * bx + az * bw,
    ]
    return jnp.stack(parts, -1)


def conjugate(quat: Any) -> Array:
    return jnp.concatenate([quat[..., :1], -quat[..., 1:]], -1)


@jax.jit
def matrix(quat: Any) -> Array:
    """The rotation matrix of a unit quaternion."""
    w, x, y, z = jnp.unstack(quat, axis=-1)
    x2, y2, z2 = 2 * x, 2 * y, 2 * z
    entries = [
        *(1 - y * y2 - z * z2, x * y2 - w * z2, x * z2 + w * y2),
        *(x * y2 + w * z2, 1 - x * x2 - z * z2, y * z2 - w * x2),
        *(x * z2 - w * y2, y * z2 + w * x2, 1 - x * x2 - y * y2),
    ]
    return jnp.stack(entries, -1).reshape(*w.shape, 3, 3)


def apply(matrices: Any, vectors: Any) -> Array:
    return dot(matrices, vectors[..., None, :])


@jax.jit
def exp(rotation: Array) -> Array:
    """The quaternion of a rotation vector."""
    squared = dot(rotation, rotation)[..., None]
    large = squared > _SMALL_ANGLE**2
    angle = jnp.sqrt(jnp.where(large, squared, 1.0))
    scalar = jnp.where(large, jnp.cos(angle / 2), 1 - squared / 8)
    scale = jnp.where(large, jnp.sin(angle / 2) / angle, 0.5 - squared / 48)
    return jnp.concatenate([scalar, scale * rotation], -1)


@jax.jit
def log(quat: Array) -> Array:
    """The shortest rotation vector of a unit quaternion."""
    quat = quat * sign(quat[..., :1])
    squared = dot(quat[..., 1:], quat[..., 1:])[..., None]
    large = squared > _SMALL_ANGLE**2
    sine = jnp.sqrt(jnp.where(large, squared, 1.0))
    scale = jnp.where(large, 2 * jnp.arctan2(sine, quat[..., :1]) / sine, 2 + squared / 3)
    return scale * quat[..., 1:]


def halves(vector: Array) -> list[Array]:
    """The angular and the linear part of a twist or wrench."""
    return jnp.split(vector, 2, -1)


def join(angular: Any, linear: Any) -> Array:
    return jnp.concatenate([angular, linear], -1)


def point_velocity(twist: Array, arm: Array) -> Array:
    angular, linear = halves(twist)
    return linear + cross(angular, arm)


def take(array: Any, places: Any) -> Array:
    """Fixed places on the last axis. A few runs of them are slices, which XLA fuses in reverse mode too."""
    runs = np.split(places, np.flatnonzero(np.diff(places) != 1) + 1)
    if not len(places) or len(runs) > 8:
        return array[..., np.array(places, np.int32)]
    return jnp.concatenate([array[..., run[0] : run[-1] + 1] for run in runs], -1)
