"""Which geoms may touch, by MuJoCo's rules, and with what friction."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from forcetrack.sim.collision import dispatch
from forcetrack.sim.loading.mjcf.library import mujoco, switched_on
from forcetrack.sim.model.shapes import Shape, Shapes, listing, margins
from forcetrack.sim.model.topology import Pairs, Tree


def candidates(model: Any, moves: np.ndarray) -> list[tuple[int, int]]:
    if not switched_on(model, "CONSTRAINT", "CONTACT"):
        return []
    geoms = np.flatnonzero(model.geom_contype | model.geom_conaffinity)
    first, second = (geoms[side] for side in np.triu_indices(len(geoms), 1))
    kinds, affinity = model.geom_contype, model.geom_conaffinity
    one, other = model.geom_bodyid[first], model.geom_bodyid[second]
    weld = model.body_weldid
    parent = weld[model.body_parentid[weld]]
    related = ((weld[one] == parent[other]) | (weld[other] == parent[one])) & (weld[one] * weld[other] != 0)
    wanted = (
        ((kinds[first] & affinity[second] | kinds[second] & affinity[first]) != 0)
        & (weld[one] != weld[other])
        & ~(related & switched_on(model, "FILTERPARENT"))
        & ~np.isin((one << 16) + other, model.exclude_signature)
    )
    listed = map(tuple, np.sort([model.pair_geom1, model.pair_geom2], 0).T.tolist())
    found = set(zip(first[wanted].tolist(), second[wanted].tolist(), strict=True)) | set(listed)
    return [
        pair
        for pair in sorted(found)
        if moves[model.geom_bodyid[list(pair)]].any() and model.geom_type[list(pair)].max() >= Shape.SPHERE
    ]


def geoms_of(model: Any, tree: Tree) -> np.ndarray:
    """(pair, 2) In the order that collision detection needs."""
    geoms = dispatch.oriented(model.geom_type, np.array(candidates(model, tree.moves), int).reshape(-1, 2))
    return geoms[dispatch.order(model.geom_type, model.geom_bodyid, geoms)]


def pairs(model: Any, tree: Tree, shapes: Shapes, geoms: np.ndarray) -> Pairs:
    spin = bool((_dimensions(model, geoms) > 3).any())
    return dispatch.arrange(shapes, tree, np.array(model.geom_bodyid), geoms, margins(model, geoms), spin)


def _leaders(model: Any, geoms: np.ndarray) -> np.ndarray:
    """The geoms whose values are mixed: twice the same where one has priority."""
    priority = model.geom_priority[geoms]
    return np.where(priority < priority[:, ::-1], geoms[:, ::-1], geoms)


def _dimensions(model: Any, geoms: np.ndarray) -> np.ndarray:
    number = listing(model, geoms)
    mixed = model.geom_condim[_leaders(model, geoms)].max(1)
    return np.where(number < 0, mixed, np.r_[model.pair_dim, 0][number])


def friction(model: Any, geoms: np.ndarray, geom_friction: Any, listed_friction: Any) -> Any:
    """Sliding, torsional and rolling friction of each pair, from values that may be traced."""
    xp = np if isinstance(geom_friction, np.ndarray) else jnp
    both, rules = geom_friction[_leaders(model, geoms)], mujoco.mjtFricMix
    if model.opt.fricmix == int(rules.mjFRICMIX_GEOMETRIC):
        mixed = xp.sqrt(both.prod(1))
    else:
        mixed = both.min(1) if model.opt.fricmix == int(rules.mjFRICMIX_MIN) else both.max(1)
    if model.npair:
        number = listing(model, geoms)
        mixed = xp.where(number[:, None] < 0, mixed, listed_friction[number][:, np.array([0, 2, 3])])
    return mixed * (_dimensions(model, geoms)[:, None] >= [3, 4, 6])


def unmix(model: Any, geoms: np.ndarray, pair_friction: Any) -> tuple[Any, Any]:
    """Frictions of geoms and of listed pairs from which `friction` gives these back, if any do."""
    number = listing(model, geoms)
    mixed, listed = np.flatnonzero(number < 0), np.flatnonzero(number >= 0)
    own = (
        jnp.full((model.ngeom, 3), jnp.inf).at[_leaders(model, geoms)[mixed]].min(pair_friction[mixed, None])
    )
    spread = pair_friction[listed][:, np.array([0, 0, 1, 2, 2])]
    return jnp.where(own < jnp.inf, own, model.geom_friction), jnp.asarray(model.pair_friction).at[
        number[listed]
    ].set(spread)
