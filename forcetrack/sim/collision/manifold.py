"""What a collision function takes and gives."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

FAR = 1e6  # [m] The gap of a contact point that is not in use.


class Geom(NamedTuple):
    pos: Float[Array, "3"]
    rotation: Float[Array, "3 3"]
    size: Float[Array, "3"]
    shift: Float[Array, "3"]  # [m] How far its centre would move by the middle of the next step.


class Touch(NamedTuple):
    """Contact points of a pair. Their number is fixed, and those not in use are `FAR`."""

    gap: Float[Array, " point"]  # [m]
    pos: Float[Array, "point 3"]  # midway between the surfaces
    normal: Float[Array, "point 3"]  # from the first geom to the second
    bend: Float[Array, " point"]  # [m] The gap that curvature adds over the shift.

    def only(self, used: Array) -> "Touch":
        return self._replace(gap=jnp.where(used, self.gap, FAR))


def on_face(points: Array, gap: Array, normal: Array) -> Touch:
    """Points of the second geom above a flat face of the first."""
    normals = jnp.broadcast_to(normal, points.shape)
    return Touch(gap, points - normals * gap[:, None] / 2, normals, jnp.zeros_like(gap))
