"""Mass and inertia of uniform solids."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from forcetrack.sim.model.shapes import Shape

SIZES = {Shape.SPHERE: 1, Shape.CAPSULE: 2, Shape.CYLINDER: 2, Shape.ELLIPSOID: 3, Shape.BOX: 3}


def solid(shape: Shape, size: Any) -> tuple[Any, list[Any]]:
    """The volume, and the mean square of each coordinate over it. Plain arithmetic, for any array."""
    x, y, z = size
    if shape == Shape.BOX:
        return 8 * x * y * z, [x * x / 3, y * y / 3, z * z / 3]
    if shape == Shape.ELLIPSOID:
        return 4 / 3 * np.pi * x * y * z, [x * x / 5, y * y / 5, z * z / 5]
    rod = 0.0 if shape == Shape.SPHERE else 2 * np.pi * x * x * y
    ball = 0.0 if shape == Shape.CYLINDER else 4 / 3 * np.pi * x**3
    half = 0.0 if shape == Shape.SPHERE else y
    across = (rod / 4 + ball / 5) * x * x / (rod + ball)
    along = (rod * half**2 / 3 + ball * (x * x / 5 + half * (half + 0.75 * x))) / (rod + ball)
    return rod + ball, [across, across, along]


def moments(mass: Any, centre: Any, spread: Any) -> Any:
    """The integral of (1, x) (1, x)^T over a mass, given its covariance. These add up."""
    point = jnp.concatenate([jnp.ones(1), centre])
    return mass * (jnp.outer(point, point) + jnp.pad(spread, ((1, 0), (1, 0))))


def body_moments(mass: Any, centre: Any, inertia: Any) -> Any:
    return moments(mass, centre, (jnp.trace(inertia) / 2 * jnp.eye(3) - inertia) / mass)


def from_moments(total: Any) -> tuple[Any, Any, Any]:
    """Mass, centre of mass, and inertia about it."""
    mass, centre = total[0, 0], total[0, 1:] / total[0, 0]
    second = total[1:, 1:] - mass * jnp.outer(centre, centre)
    return mass, centre, jnp.trace(second) * jnp.eye(3) - second
