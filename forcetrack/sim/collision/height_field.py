"""The grid of a height field, and the cells under a geom. A ring of vertices at its base makes its walls."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from forcetrack.sim.collision.convex import support
from forcetrack.sim.collision.convex.support import Solids
from forcetrack.sim.collision.manifold import Geom
from forcetrack.sim.kernel import lookup
from forcetrack.sim.kernel.tracing.indexing import rows_at
from forcetrack.sim.spatial import clamp

_CELL = np.array([(0, 0), (1, 0), (0, 1), (1, 1)], np.int32)


class Grid(NamedTuple):
    first: Int[Array, ""]  # the place of its heights among all
    counts: Int[Array, "2"]  # of columns and rows
    half: Float[Array, "2"]  # [m]
    base: Float[Array, ""]  # [m] below zero

    @property
    def spacing(self) -> Array:
        return 2 * self.half / (self.counts - 1).astype(self.half.dtype)

    def cell(self, point: Array) -> Int[Array, "2"]:
        """The ring of walls counts, and a point beyond it is moved there."""
        place = jnp.floor((point[:2] + self.half) / self.spacing)
        return jnp.clip(clamp(place, -1.0, 1e6).astype(np.int32), -1, self.counts - 1)

    def vertices(self, heights: Array, places: Array) -> tuple[Array, Array]:
        """Their positions, and where their heights are stored, which for the base is -1."""
        within = jnp.clip(places, 0, self.counts[None] - 1)
        samples = jnp.where(
            (within == places).all(1), self.first + within[:, 1] * self.counts[0] + within[:, 0], -1
        )
        across = within.astype(self.half.dtype) * self.spacing[None] - self.half[None]
        return jnp.column_stack(
            [across, jnp.where(samples < 0, -self.base, rows_at(heights, samples))]
        ), samples


def grid_of(solids: Solids, field: Geom) -> Grid:
    first, *counts = lookup(solids.shapes.grids, field.form)
    x, y, _, base = lookup(solids.shapes.grid_sizes, field.form, field.pos.dtype)
    return Grid(first, jnp.stack(counts), jnp.stack([x, y]), base)


def depth(grid: Grid, heights: Array, point: Array) -> Array:
    """[m] At most how far inside the terrain a point is."""
    cell = grid.cell(point)
    corners = grid.vertices(heights, cell[None] + _CELL)[0]
    (u, v), (a, b, c, d) = (point[:2] - corners[0, :2]) / grid.spacing, corners[:, 2]
    surface = jnp.where(u > v, a + u * (b - a) + v * (d - b), a + v * (c - a) + u * (d - c))
    return jnp.minimum(surface - point[2], (grid.half - abs(point[:2])).min())


class Window(NamedTuple):
    """A rectangle of cells, which is walked row by row."""

    first: Int[Array, "2"]
    last: Int[Array, "2"]
    lowest: Float[Array, ""]  # [m] The geom stays above this.

    def has(self, cell: Array) -> Array:
        return cell[1] <= self.last[1]

    def following(self, cell: Array) -> Array:
        wraps = cell[0] >= self.last[0]
        return jnp.stack([jnp.where(wraps, self.first[0], cell[0] + 1), cell[1] + wraps])

    def next_cell(self, grid: Grid, heights: Array, cell: Array, reach: Array) -> Array:
        """The first from this one on that rises within reach of the geom, or else one past the last."""

        def skip(loop: tuple[Array, Array]) -> tuple[Array, Array]:
            top = grid.vertices(heights, loop[0][None] + _CELL)[0][:, 2].max()
            is_low = self.has(loop[0]) & ~(top >= self.lowest - reach)
            return jnp.where(is_low, self.following(loop[0]), loop[0]), is_low

        return lax.while_loop(lambda loop: loop[1], skip, (cell, jnp.array(True)))[0]


def window(solids: Solids, grid: Grid, geom: Geom, reach: Array) -> Window:
    """For a geom in the field's frame."""
    half = abs(geom.rotation) @ support.half_sizes(solids, geom) + support.radius(solids, geom)
    return Window(
        grid.cell(geom.pos - half - reach), grid.cell(geom.pos + half + reach), geom.pos[2] - half[2]
    )
