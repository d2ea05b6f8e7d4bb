"""Between our parameters and MJX's model, which a Brax System is too."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from forcetrack.sim.loading import mjcf
from forcetrack.sim.loading.mjcf import actuators, bodies, pairs
from forcetrack.sim.loading.mjcf.library import rotation
from forcetrack.sim.model.state import PairForces
from forcetrack.sim.spatial import dot
from forcetrack.sim.system import System


def principal_inertia(system: System) -> Array:
    """In the principal axes that each body was loaded with."""
    axes = jnp.array([rotation(quat) for quat in system.source.model.body_iquat])
    return axes.mT @ system.parameters.body_inertia @ axes


def _frictions(system: System) -> tuple[Array, Array]:
    return pairs.unmix(system.source.model, system.topology.pairs.geoms, system.parameters.pair_friction)


def objections(system: System) -> dict[str, Any]:
    parameters, inertia = system.parameters, principal_inertia(system)
    mixed = pairs.friction(system.source.model, system.topology.pairs.geoms, *_frictions(system))
    return {
        "a choice of pairs": system.topology.pairs.is_subset,
        "a surface velocity": system.topology.surface_velocity != 0,
        "a body that was moved": parameters.body_pose is not None
        and abs(parameters.body_pose - bodies.poses(system.source.model, system.topology.tree.posed)) > 1e-6,
        "new heights of a terrain": parameters.terrain_heights is not None
        and abs(parameters.terrain_heights - mjcf.heights(system.source.model)) > 1e-6,
        "a restitution": parameters.pair_restitution > 0,
        "a contact stiffness in N/m": parameters.pair_stiffness > 0,
        "frictions of pairs that no frictions of geoms give": abs(mixed - parameters.pair_friction) > 1e-6,
        "an inertia about new principal axes": abs(inertia * (1 - np.eye(3))[None]).max((1, 2))
        > 1e-4 * inertia.max((1, 2)),
    }


def with_values(model: Any, system: System) -> Any:
    values, source = system.parameters, system.source.model
    geom_friction, pair_friction = _frictions(system)
    scalar = actuators.scalar_gears(source)[:, None]
    gear = values.actuator_gear[:, None] * np.where(scalar, np.eye(1, 6), source.actuator_gear)
    return model.replace(
        opt=model.opt.replace(timestep=values.timestep, gravity=values.gravity),
        body_mass=values.body_mass,
        body_subtreemass=system.topology.tree.subtree @ values.body_mass,
        body_ipos=values.body_com,
        body_inertia=jnp.diagonal(principal_inertia(system), axis1=1, axis2=2),
        geom_size=values.geom_size,
        geom_friction=geom_friction,
        pair_friction=pair_friction,
        dof_armature=values.dof_armature,
        dof_damping=values.dof_damping,
        dof_frictionloss=values.dof_friction,
        jnt_stiffness=values.dof_stiffness[source.jnt_dofadr],
        actuator_gear=gear,
        actuator_gainprm=jnp.asarray(model.actuator_gainprm).at[:, :3].set(values.actuator_gain),
        actuator_biasprm=jnp.asarray(model.actuator_biasprm).at[:, :3].set(values.actuator_bias),
    )


def pair_forces(system: System, contact: Any, forces: Array) -> PairForces:
    """From MJX's contact points, and the force on the second geom of each."""
    ours, theirs = system.topology.pairs.geoms[:, None], contact.geom[None]
    signs = jnp.all(ours == theirs, 2).astype(forces.dtype) - jnp.all(ours == theirs[..., ::-1], 2)
    normal = contact.frame[:, 0]
    load = dot(forces, normal)
    return PairForces(
        signs @ forces,
        signs @ (load[:, None] * normal),
        abs(signs) @ load,
        abs(signs) @ (load[:, None] * contact.pos),
    )
