"""The shapes of the geoms that can touch, as far as their sizes do not say."""

import dataclasses
import hashlib
from enum import IntEnum
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np

Table = Any  # A NumPy array. Its own type would make a product with a JAX array look like NumPy too.


class Shape(IntEnum):
    """Numbered as in MuJoCo."""

    PLANE = 0
    HEIGHT_FIELD = 1
    SPHERE = 2
    CAPSULE = 3
    ELLIPSOID = 4
    CYLINDER = 5
    BOX = 6
    MESH = 7
    SDF = 8


class Form(IntEnum):
    """The convex shapes. Each further mesh has the next number."""

    SPHERE = 0
    CAPSULE = 1
    ELLIPSOID = 2
    CYLINDER = 3
    BOX = 4
    MESH = 5


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Digested:
    """Equal to another with the same arrays, so that it can key a cache."""

    @cached_property
    def digest(self) -> str:
        leaves, structure = jax.tree.flatten([getattr(self, f.name) for f in dataclasses.fields(self)])
        digest = hashlib.sha256(str(structure).encode())
        for array in (np.asarray(x.digest if isinstance(x, Digested) else x) for x in leaves):
            digest.update(repr((array.shape, array.dtype)).encode() + array.tobytes())
        return digest.hexdigest()

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Digested) and self.digest == other.digest


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Shapes(Digested):
    kind: Table  # (geom,) its `Shape`
    form: Table  # (geom,) its `Form`, or for a height field the number of its grid
    meshes: tuple[Table, ...]  # [m] the vertices of each convex hull
    grids: Table  # (grid, 3) the place of its first height, and its numbers of columns and rows
    grid_sizes: Table  # (grid, 4) [m] as in MJCF

    @classmethod
    def of(cls, model: Any, geoms: Any) -> Self:
        """With the hulls of only these geoms."""
        kind, asset = np.array(model.geom_type), np.array(model.geom_dataid)
        is_hull = (kind == Shape.MESH) & np.isin(np.arange(len(kind)), geoms)
        meshes, number = np.unique(asset[is_hull], return_inverse=True)
        form = np.where(kind == Shape.HEIGHT_FIELD, asset, np.clip(kind - Shape.SPHERE, 0, Form.MESH))
        form[is_hull] += number
        grids = np.stack([model.hfield_adr, model.hfield_ncol, model.hfield_nrow], 1)
        return cls(
            kind,
            form.astype(np.int32),
            tuple(_hull(model, x) for x in meshes),
            grids,
            np.array(model.hfield_size),
        )

    def forms(self, geoms: Any) -> frozenset[int]:
        """Of those among some geoms that are convex, with all meshes as one."""
        geoms = np.ravel(geoms)
        return frozenset(np.minimum(self.form[geoms[self.kind[geoms] >= Shape.SPHERE]], Form.MESH).tolist())


def _hull(model: Any, mesh: int) -> Table:
    """MuJoCo's own, which follows `maxhullvert`."""
    points, start = (
        model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]],
        model.mesh_graphadr[mesh],
    )
    if start < 0:
        from scipy.spatial import ConvexHull

        return points[ConvexHull(points).vertices].astype(float)
    count = model.mesh_graph[start]
    return points[model.mesh_graph[start + 2 + count :][:count]].astype(float)


def listing(model: Any, geoms: Any) -> Table:
    """The number of each pair in <contact><pair>, or -1."""
    listed = {tuple(x): i for i, x in enumerate(np.sort([model.pair_geom1, model.pair_geom2], 0).T.tolist())}
    return np.array([listed.get(tuple(pair), -1) for pair in np.sort(geoms).tolist()], int)


def margins(model: Any, geoms: Any) -> Table:
    """[m] The surfaces of each pair act as if they were this much closer."""
    number = listing(model, geoms)
    return np.where(number < 0, model.geom_margin[geoms].sum(1), np.r_[model.pair_margin, 0][number])
