"""From the model that MuJoCo compiles to a `System`."""

from typing import Any

import jax
import numpy as np

from forcetrack.sim.loading.mjcf import actuators, bodies, constraints, masses, pairs, support
from forcetrack.sim.loading.mjcf.library import switched_on
from forcetrack.sim.model.parameters import Fluid, Parameters
from forcetrack.sim.model.shapes import Shapes
from forcetrack.sim.model.source import Source, names_in
from forcetrack.sim.model.topology import Topology
from forcetrack.sim.system import System


def _fluid(model: Any) -> Fluid | None:
    option = model.opt
    acts = (option.density or option.viscosity) and (
        switched_on(model, "SPRING") or switched_on(model, "DAMPER")
    )
    return Fluid(option.density, option.viscosity, option.wind, model.body_iquat) if acts else None


def heights(model: Any) -> np.ndarray:
    return model.hfield_data * np.repeat(model.hfield_size[:, 2], model.hfield_nrow * model.hfield_ncol)


def system_of(model: Any, spec: Any, label: str) -> System:
    """From a compiled model that nothing else holds, and the uncompiled one if there is one."""
    geom_mass, by_density = masses.geom_masses(model, spec)
    source = Source(model, label, names_in(model), by_density, tuple(support.unused(model)))
    support.require(source)
    tree, joints = bodies.tree(model), bodies.joints(model)
    geoms = pairs.geoms_of(model, tree)
    shapes = Shapes.of(model, geoms)
    touching = pairs.pairs(model, tree, shapes, geoms)
    couplings, attachments = constraints.equalities(model)
    topology = Topology(
        tree,
        joints,
        bodies.placements(model),
        constraints.tendons(model),
        actuators.actuators(model, tree),
        couplings,
        attachments,
        np.array(model.geom_bodyid),
        shapes,
        np.array(model.geom_surfacevel),
        touching,
    )
    zeros: Any = np.zeros(len(touching.geoms))
    parameters = Parameters(
        timestep=model.opt.timestep,
        gravity=model.opt.gravity * switched_on(model, "GRAVITY"),
        body_mass=model.body_mass,
        body_com=model.body_ipos,
        body_inertia=masses.inertias(model),
        geom_size=model.geom_size,
        dof_armature=model.dof_armature,
        dof_damping=model.dof_damping * switched_on(model, "DAMPER"),
        dof_friction=model.dof_frictionloss * switched_on(model, "CONSTRAINT", "FRICTIONLOSS"),
        dof_stiffness=model.jnt_stiffness[model.dof_jntid] * switched_on(model, "SPRING"),
        joint_range=model.jnt_range[joints.limited],
        **actuators.values(model, topology.actuators.shared),
        pair_friction=pairs.friction(model, touching.geoms, model.geom_friction, model.pair_friction),
        pair_restitution=zeros,
        pair_stiffness=zeros,
        pair_damping=zeros,
        pair_timed=zeros,
        body_pose=bodies.poses(model, tree.posed) if len(tree.posed) else None,  # ty: ignore
        fluid=_fluid(model),
        terrain_heights=heights(model) if model.nhfield else None,  # ty: ignore
    )
    mocap: Any = bodies.poses(model, tree.mocap_body)
    system = System(parameters, model.qpos0, mocap, geom_mass, topology, source)
    dtype = jax.dtypes.canonicalize_dtype(float)
    with jax.ensure_compile_time_eval():
        return jax.device_put(jax.tree.map(lambda x: np.array(x, dtype), system))
