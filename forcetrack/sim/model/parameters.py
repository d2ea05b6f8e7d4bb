"""The values of a scene that can be traced, batched and differentiated with no new kernel."""

from flax import struct
from jax import Array
from jaxtyping import Float

from forcetrack.sim.model.topology import Placements


class Fluid(struct.PyTreeNode):
    density: Float[Array, ""]  # [kg/m^3]
    viscosity: Float[Array, ""]  # [Pa s]
    wind: Float[Array, "3"]  # [m/s]
    principal_axes: Float[Array, "body 4"]  # of each body's inertia, in its frame


class Parameters(struct.PyTreeNode):
    timestep: Float[Array, ""]  # [s]
    gravity: Float[Array, "3"]  # [m/s^2]

    body_mass: Float[Array, " body"]  # [kg]; body 0 is the world
    body_com: Float[Array, "body 3"]  # [m], body frame
    body_inertia: Float[Array, "body 3 3"]  # [kg m^2] about the centre of mass, body frame
    geom_size: Float[Array, "geom 3"]  # [m], as in MJCF

    dof_armature: Float[Array, " dof"]  # [kg] or [kg m^2]
    dof_damping: Float[Array, " dof"]  # [N s/m] or [N m s/rad]
    dof_friction: Float[Array, " dof"]  # [N] or [N m]
    dof_stiffness: Float[Array, " dof"]  # [N/m] or [N m/rad]
    joint_range: Float[Array, "limited 2"]  # [m] or [rad]

    # force = gain . (1, length, speed) * input + bias . (1, length, speed)
    actuator_gear: Float[Array, " actuator"]
    actuator_gain: Float[Array, "actuator 3"]
    actuator_bias: Float[Array, "actuator 3"]
    actuator_control_range: Float[Array, "actuator 2"]  # infinite where there is no limit
    actuator_force_range: Float[Array, "actuator 2"]

    pair_friction: Float[Array, "pair 3"]  # sliding [1], torsional [m], rolling [m]
    pair_restitution: Float[Array, " pair"]
    pair_stiffness: Float[Array, " pair"]  # [N/m] for each point; zero for a rigid pair
    pair_damping: Float[Array, " pair"]  # [N s/m] for each point
    pair_timed: Float[Array, " pair"]  # 1 where a restitution was given, so impacts are timed

    # These are None in a scene that has none.
    body_pose: Float[Array, "posed 7"] | None = None  # [m] and a quaternion in the parent, of `Tree.posed`
    terrain_heights: Float[Array, " sample"] | None = None  # [m] of all height fields, row after row
    fluid: Fluid | None = None

    placements: Placements | None = None  # in place of the topology's, for a Brax System
