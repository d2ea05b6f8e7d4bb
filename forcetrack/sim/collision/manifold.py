"""What a collision function takes and gives."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

FAR = 1e6  # [m] The gap of a contact point that is not in use.


class Geom(NamedTuple):
    pos: Float[Array, "3"]
    rotation: Float[Array, "3 3"]
    size: Float[Array, "3"]
    shift: Float[Array, "3"]  # [m] How far its centre would move by the middle of the next step.
    form: Int[Array, ""]  # as `Shapes.form`

    def seen_from(self, other: "Geom") -> Self:
        """In the frame of another geom, and moving against it."""
        pos, shift = (
            (own - its) @ other.rotation for own, its in ((self.pos, other.pos), (self.shift, other.shift))
        )
        return self._replace(pos=pos, rotation=other.rotation.T @ self.rotation, shift=shift)

    def at_origin(self) -> Self:
        zero = jnp.zeros_like(self.pos)
        return self._replace(pos=zero, rotation=jnp.eye(3, dtype=zero.dtype), shift=zero)


class Manifold(NamedTuple):
    """The contact points of a pair. Their number is fixed, and those not in use are `FAR`."""

    gap: Float[Array, " point"]  # [m]
    pos: Float[Array, "point 3"]  # midway between the surfaces
    normal: Float[Array, "point 3"]  # from the first geom to the second
    bend: Float[Array, " point"]  # [m] The gap that curvature adds over the shift.

    def only(self, used: Array) -> Self:
        return self._replace(gap=jnp.where(used, self.gap, FAR))

    def out_of(self, frame: Geom) -> Self:
        """From the frame of a geom to the one around it."""
        return self._replace(
            pos=frame.pos[None] + self.pos @ frame.rotation.T, normal=self.normal @ frame.rotation.T
        )


def on_face(points: Array, gap: Array, normal: Array) -> Manifold:
    """Points of the second geom above a flat face of the first."""
    normals = jnp.broadcast_to(normal, points.shape)
    return Manifold(gap, points - normals * gap[:, None] / 2, normals, jnp.zeros_like(gap))
