"""The inertia of each body, and the part of its mass that each geom gives."""

from typing import Any

import numpy as np

from forcetrack.sim.loading.mjcf.library import mujoco, rotation
from forcetrack.sim.model import mass_properties
from forcetrack.sim.model.shapes import Shape
from forcetrack.sim.model.topology import Table


def inertias(model: Any) -> Table:
    axes = np.array([rotation(quat) for quat in model.body_iquat])
    return axes * model.body_inertia[:, None] @ axes.mT


def geom_masses(model: Any, spec: Any) -> tuple[Table, tuple[bool, ...]]:
    """The masses, and whether each came from a density. A geom that gives no inertia has none.

    A compiled model does not say. Its geoms are taken to have the fixed masses that add up to
    their body's inertia, if there are any.
    """
    masses, by_density = np.zeros(model.ngeom), [False] * model.ngeom
    solid = np.isin(model.geom_type, list(mass_properties.SIZES))
    if spec is None:
        for body in np.unique(model.geom_bodyid[solid & (model.body_mass[model.geom_bodyid] > 0)]):
            geoms = np.flatnonzero(solid & (model.geom_bodyid == body))
            masses[geoms] = _fit(model, body, geoms)
        return masses, tuple(by_density)
    rule, (low, high) = spec.compiler.inertiafromgeom, spec.compiler.inertiagrouprange
    rules = mujoco.mjtInertiaFromGeom
    for geom in spec.geoms:
        derived = rule == rules.mjINERTIAFROMGEOM_TRUE or (
            rule == rules.mjINERTIAFROMGEOM_AUTO and not geom.parent.explicitinertial
        )
        if geom.id >= 0 and solid[geom.id] and derived and low <= geom.group <= high:
            by_density[geom.id] = bool(np.isnan(geom.mass))
            volume = mass_properties.solid(Shape(model.geom_type[geom.id]), model.geom_size[geom.id])[0]
            masses[geom.id] = geom.density * volume if by_density[geom.id] else geom.mass
    totals = np.bincount(model.geom_bodyid, masses, model.nbody)
    whole = (np.bincount(model.geom_bodyid, ~solid, model.nbody) == 0) & (totals > 0)
    scales = np.where(whole, model.body_mass / np.where(whole, totals, 1), 1)  # for settotalmass
    return masses * scales[model.geom_bodyid], tuple(by_density)


def _fit(model: Any, body: int, geoms: np.ndarray) -> Table:
    columns, size = [], model.geom_rbound[geoms].max()
    for geom in geoms:
        axes, offset = rotation(model.geom_quat[geom]), model.geom_pos[geom] - model.body_ipos[body]
        spread = mass_properties.solid(Shape(model.geom_type[geom]), model.geom_size[geom])[1]
        second = axes * spread @ axes.T + np.outer(offset, offset)
        columns.append([1, *offset / size, *(np.trace(second) * np.eye(3) - second).ravel() / size**2])
    wanted = np.array([model.body_mass[body], 0, 0, 0, *inertias(model)[body].ravel() / size**2])
    masses = np.linalg.lstsq(np.transpose(columns), wanted)[0]
    fits = np.allclose(masses @ columns, wanted, atol=1e-5 * wanted[0]) and (masses > -1e-9).all()
    return masses * fits
