"""Which geoms may touch, by MuJoCo's rules, and with what friction."""

import itertools
from typing import Any

import jax.numpy as jnp
import numpy as np

from forcetrack.sim.collision.dispatch import COLLIDERS
from forcetrack.sim.errors import SceneError
from forcetrack.sim.loading.mjcf.library import mujoco, switched_on
from forcetrack.sim.model.source import Source
from forcetrack.sim.model.topology import Group, Joint, Pairs, Shape, Tree

MOST_PAIRS = 5000
MOST_VERTICES = 2000  # of a convex hull


def _candidates(model: Any, moves: np.ndarray) -> list[tuple[int, int]]:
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
    found = set(zip(first[wanted].tolist(), second[wanted].tolist(), strict=True)) | set(_listed(model))
    return [pair for pair in sorted(found) if moves[model.geom_bodyid[list(pair)]].any()]


def _listed(model: Any) -> dict[tuple[int, int], int]:
    """The pairs of <contact><pair>, and their numbers."""
    geoms = np.sort([model.pair_geom1, model.pair_geom2], 0).T.tolist()
    return {tuple(pair): index for index, pair in enumerate(geoms)}


def _listing(model: Any, geoms: np.ndarray) -> np.ndarray:
    listed = _listed(model)
    return np.array([listed.get(tuple(pair), -1) for pair in np.sort(geoms).tolist()], int)


def _is_supported(model: Any, pair: tuple[int, int]) -> bool:
    shapes = tuple(model.geom_type[list(pair)])
    return shapes in COLLIDERS or shapes[::-1] in COLLIDERS


def _out_of_reach(model: Any, data: Any, tree: Tree, pair: tuple[int, int]) -> bool:
    """Whether no pose of the joints between two geoms brings their bounding spheres together."""
    bodies, geoms = model.geom_bodyid[list(pair)], list(pair)
    centres, radius = data.geom_xpos[geoms], model.geom_rbound[geoms].sum()
    if Shape.PLANE in model.geom_type[geoms] or tree.subtree[tree.mocap_body][:, bodies].any():
        return False
    for side, own in enumerate(tree.body_dofs[bodies] > tree.body_dofs[bodies[::-1]]):
        for joint in np.unique(model.dof_jntid[own])[::-1]:
            if model.jnt_type[joint] not in (Joint.HINGE, Joint.BALL):
                return False
            radius += np.linalg.norm(centres[side] - data.xanchor[joint])
            centres[side] = data.xanchor[joint]
    return np.linalg.norm(centres[0] - centres[1]) > radius + model.geom_margin[geoms].sum()


def _oriented(source: Source, pair: tuple[int, int]) -> tuple[int, int]:
    model = source.model
    for ordered in (pair, pair[::-1]):
        if tuple(model.geom_type[list(ordered)]) in COLLIDERS:
            return ordered
    described = [f"{Shape(model.geom_type[g]).name.lower()} {source.names['geom'][g]!r}" for g in pair]
    first, second = (source.names["body"][model.geom_bodyid[g]] for g in pair)
    raise SceneError(
        f"{source.label}: contact between {' and '.join(described)} is not supported; exclude it with "
        f'<contact><exclude body1="{first}" body2="{second}"/></contact>, or with contype and conaffinity'
    )


def pairs(source: Source, tree: Tree) -> Pairs:
    model = source.model
    found = _candidates(model, tree.moves)
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    if len(found) > MOST_PAIRS:
        raise SceneError(
            f"{source.label}: {len(found)} pairs of geoms could touch, and the limit is {MOST_PAIRS}; "
            "rule some out with contype and conaffinity"
        )

    found = [p for p in found if _is_supported(model, p) or not _out_of_reach(model, data, tree, p)]

    def kind(pair: tuple[int, int]) -> tuple[int, ...]:
        meshes = [model.geom_dataid[g] for g in pair if model.geom_type[g] == Shape.MESH]
        return (*model.geom_type[list(pair)], *meshes)

    ordered, groups = sorted((_oriented(source, pair) for pair in found), key=kind), []
    for (first, second, *mesh), members in itertools.groupby(ordered, kind):
        shapes, start = (Shape(first), Shape(second)), groups[-1].stop if groups else 0
        hull = _hull(source, mesh[0]) if mesh else None
        groups.append(Group(shapes, start, start + len(list(members)), COLLIDERS[shapes][0], hull))
    geoms = np.array(ordered, int).reshape(-1, 2)
    listing = _listing(model, geoms)
    points = [group.points for group in groups for _ in range(group.start, group.stop)]
    return Pairs(
        geoms=geoms,
        bodies=model.geom_bodyid[geoms],
        margin=np.where(listing < 0, model.geom_margin[geoms].sum(1), np.r_[model.pair_margin, 0][listing]),
        groups=tuple(groups),
        point_pair=np.repeat(np.arange(len(geoms)), np.array(points, int)),
        spin=bool((_dimensions(model, geoms) > 3).any()),
    )


def _hull(source: Source, mesh: int) -> tuple[np.ndarray, np.ndarray]:
    from scipy.spatial import ConvexHull

    model = source.model
    points = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]].astype(float)
    vertices = points[ConvexHull(points).vertices]
    if len(vertices) > MOST_VERTICES:
        raise SceneError(
            f"{source.label}: the hull of mesh {model.mesh(mesh).name!r} has {len(vertices)} vertices, and "
            f"the limit is {MOST_VERTICES}; set maxhullvert and save a simpler mesh, or make it visual only"
        )
    hull = ConvexHull(vertices)
    corners = vertices[hull.simplices]
    winding = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    area = np.sum(winding * hull.equations[:, :3], 1)
    triangles = np.where(area[:, None] > 0, hull.simplices, hull.simplices[:, ::-1])
    return vertices, triangles[abs(area) > 1e-9 * abs(area).max()]


def _leaders(model: Any, geoms: np.ndarray) -> np.ndarray:
    """The geoms whose values are mixed: twice the same where one has priority."""
    priority = model.geom_priority[geoms]
    return np.where(priority < priority[:, ::-1], geoms[:, ::-1], geoms)


def _dimensions(model: Any, geoms: np.ndarray) -> np.ndarray:
    listing = _listing(model, geoms)
    mixed = model.geom_condim[_leaders(model, geoms)].max(1)
    return np.where(listing < 0, mixed, np.r_[model.pair_dim, 0][listing])


def friction(model: Any, geoms: np.ndarray, geom_friction: Any, listed_friction: Any) -> Any:
    """Sliding, torsional and rolling friction of each pair, from values that may be traced."""
    xp = np if isinstance(geom_friction, np.ndarray) else jnp
    both, rules = geom_friction[_leaders(model, geoms)], mujoco.mjtFricMix
    if model.opt.fricmix == int(rules.mjFRICMIX_GEOMETRIC):
        mixed = xp.sqrt(both.prod(1))
    else:
        mixed = both.min(1) if model.opt.fricmix == int(rules.mjFRICMIX_MIN) else both.max(1)
    if model.npair:
        listing = _listing(model, geoms)
        mixed = xp.where(listing[:, None] < 0, mixed, listed_friction[listing][:, np.array([0, 2, 3])])
    return mixed * (_dimensions(model, geoms)[:, None] >= [3, 4, 6])


def unmix(model: Any, geoms: np.ndarray, pair_friction: Any) -> tuple[Any, Any]:
    """Frictions of geoms and of listed pairs from which `friction` gives these back, if any do."""
    listing = _listing(model, geoms)
    mixed, listed = np.flatnonzero(listing < 0), np.flatnonzero(listing >= 0)
    own = (
        jnp.full((model.ngeom, 3), jnp.inf).at[_leaders(model, geoms)[mixed]].min(pair_friction[mixed, None])
    )
    spread = pair_friction[listed][:, np.array([0, 0, 1, 2, 2])]
    return jnp.where(own < jnp.inf, own, model.geom_friction), jnp.asarray(model.pair_friction).at[
        listing[listed]
    ].set(spread)
