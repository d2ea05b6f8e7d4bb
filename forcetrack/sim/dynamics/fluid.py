"""Drag in a fluid, by MuJoCo's model: each body counts as the box that has its mass and inertia."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from forcetrack.sim import spatial
from forcetrack.sim.dynamics.kinematics import Poses
from forcetrack.sim.dynamics.smooth import Inertias, solid_inertias
from forcetrack.sim.model.parameters import Fluid, Parameters
from forcetrack.sim.spatial import apply


def drag(
    fluid: Fluid, parameters: Parameters, poses: Poses, twists: Array
) -> tuple[Float[Array, "body 6"], Inertias]:
    """The force and torque on each centre of mass, and a bound on how fast they grow with the velocity.

    Added to the inertia, times half a step, that bound keeps a light body in a thick fluid stable.
    """
    axes, mass = spatial.matrix(fluid.principal_axes), parameters.body_mass[:, None]
    moments = jnp.diagonal(axes.mT @ parameters.body_inertia @ axes, axis1=1, axis2=2)
    squares = spatial.divide(6 * (moments.sum(1, keepdims=True) - 2 * moments), mass, mass > 1e-15)
    sides = jnp.where(squares > 0, jnp.sqrt(jnp.where(squares > 0, squares, 1.0)), 0.0)
    diameter, (next_side, last_side) = sides.mean(1, keepdims=True), (jnp.roll(sides, k, 1) for k in (1, 2))

    frame, centre = poses.rotation @ axes, poses.pos + apply(poses.rotation, parameters.body_com)
    speeds = spatial.point_velocity(twists, centre) - fluid.wind[None], twists[:, :3]
    viscous = 3 * np.pi * diameter, np.pi * diameter**3
    quadratic = next_side * last_side / 2, sides * (next_side**4 + last_side**4) / 64
    loads, slopes = [], []
    for speed, thick, dense in zip(speeds, viscous, quadratic, strict=True):
        own = apply(frame.mT, speed)
        linear, growing = fluid.viscosity * thick, fluid.density * dense * abs(own)
        loads.append(apply(frame, -(linear + growing) * own))
        slopes.append((linear + 2 * growing).max(1))
    return spatial.join(*loads), solid_inertias(
        slopes[0], centre, slopes[1][:, None, None] * np.eye(3, dtype=mass.dtype)[None]
    )
