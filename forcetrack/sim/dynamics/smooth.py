"""Inertias, and the forces of gravity and of motion."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from forcetrack.sim import spatial
from forcetrack.sim.dynamics import kinematics
from forcetrack.sim.dynamics.kinematics import Poses
from forcetrack.sim.model.parameters import Parameters
from forcetrack.sim.model.topology import Topology
from forcetrack.sim.spatial import apply, cross, halves, join


class Inertias(NamedTuple):
    """About the origin of each body's tree, in the world's axes."""

    mass: Float[Array, "body 1"]
    moment: Float[Array, "body 3"]  # [kg m] mass times centre of mass
    rotational: Float[Array, "body 3 3"]

    def times(self, twist: Array) -> Array:
        angular, linear = halves(twist)
        torque = apply(self.rotational, angular) + cross(self.moment, linear)
        return join(torque, self.mass * linear - cross(self.moment, angular))

    def blocks(self) -> Float[Array, "body 6 6"]:
        moment, mass = (
            spatial.skew(self.moment),
            self.mass[..., None] * np.eye(3, dtype=self.mass.dtype)[None],
        )
        return jnp.block([[self.rotational, moment], [-moment, mass]])


def _mirror(matrices: Array) -> Array:
    """Symmetric matrices from their lower triangles, so that the upper ones are never computed."""
    lower = np.tri(matrices.shape[-1], dtype=bool).reshape((1,) * (matrices.ndim - 2) + matrices.shape[-2:])
    return jnp.where(lower, matrices, matrices.mT)


def solid_inertias(mass: Array, centre: Array, central: Array) -> Inertias:
    """From those about each centre of mass, in the world's axes."""
    moment = mass[:, None] * centre
    return Inertias(mass[:, None], moment, _mirror(central - spatial.skew(moment) @ spatial.skew(centre)))


def inertias(parameters: Parameters, poses: Poses) -> Inertias:
    centre = poses.pos + apply(poses.rotation, parameters.body_com)
    return solid_inertias(
        parameters.body_mass, centre, poses.rotation @ parameters.body_inertia @ poses.rotation.mT
    )


def mass_diagonal(topology: Topology, axes: Array, bodies: Inertias) -> Float[Array, " dof"]:
    """Of the mass matrix, less the armatures. The matrix itself is never built."""
    composite = Inertias(*(kinematics.by_dof(topology, x) for x in bodies))
    return spatial.dot(axes, composite.times(axes))


def bias_forces(
    topology: Topology, parameters: Parameters, poses: Poses, bodies: Inertias, qd: Array
) -> Float[Array, " dof"]:
    """What the joints must supply for no acceleration, gravity compensation included."""
    tree, motions = topology.tree, poses.axes * qd[:, None]
    (spin, drift), (angular, linear) = halves(tree.dof_before @ motions), halves(motions)
    rates = join(cross(spin, angular), cross(spin, linear) + cross(drift, angular))
    lift = -tree.gravity_scale[:, None] * parameters.gravity[None]
    acceleration = tree.body_dofs @ rates + join(jnp.zeros_like(lift), lift)
    twist = tree.body_dofs @ motions
    (spin, drift), (turning, momentum) = halves(twist), halves(bodies.times(twist))
    carried = join(cross(spin, turning) + cross(drift, momentum), cross(spin, momentum))
    return kinematics.joint_forces(topology, poses.axes, bodies.times(acceleration) + carried)


def pushed(topology: Topology, parameters: Parameters, poses: Poses, push: Float[Array, "body 6"]) -> Array:
    """The joint forces of a force and a torque on the centre of mass of each body but the world."""
    force, torque = halves(jnp.pad(push, ((1, 0), (0, 0))))
    centre = poses.pos + apply(poses.rotation, parameters.body_com)
    return kinematics.joint_forces(topology, poses.axes, join(torque + cross(centre, force), force))


def compensation(topology: Topology, parameters: Parameters, poses: Poses) -> Float[Array, " dof"]:
    """The joint forces of gravity compensation."""
    lift = ((topology.tree.gravity_scale - 1) * parameters.body_mass)[1:, None] * parameters.gravity[None]
    return pushed(topology, parameters, poses, join(lift, jnp.zeros_like(lift)))


def mobilities(topology: Topology, poses: Poses, diagonal: Array) -> Float[Array, "body 6 6"]:
    """Roughly the twist with which each body answers an impulse. It only scales the solver."""
    each = _mirror((poses.axes / diagonal[:, None])[:, :, None] * poses.axes[:, None])
    return jnp.tensordot(topology.tree.body_dofs, each, 1)
