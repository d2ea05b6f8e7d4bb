"""Fill the contact buffer of one world with the points that could touch within the step.

Each kind of pair lists those that pass the broad phase and, if it needs one, a search with no derivative. A sweep over
each list makes the manifolds, whose near points are then packed into the buffer. No code is made for each pair.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from forcetrack.sim import kernel, spatial
from forcetrack.sim.collision import broad_phase, contact_map, dispatch, height_field, narrow_phase, terrain
from forcetrack.sim.collision.broad_phase import Bounds
from forcetrack.sim.collision.contact_map import Slots
from forcetrack.sim.collision.convex import patch
from forcetrack.sim.collision.convex.support import Solids
from forcetrack.sim.collision.manifold import Geom
from forcetrack.sim.collision.narrow_phase import Contacts, Placed
from forcetrack.sim.kernel import lookup
from forcetrack.sim.kernel.tracing.indexing import rows_at, set_rows
from forcetrack.sim.model.topology import Group, Topology

_DUE = 0.1  # A point is due if it touches within the step at its present speed and this share of the spare.


class _World(NamedTuple):
    placed: Placed
    spare: Array  # [m] added to every reach
    passed_on: Array  # [m] added between trees, for the speed that one of them may get from a third


class _List(NamedTuple):
    """Of the pairs, or the features of a terrain, that get a manifold."""

    pair: Array
    feature: Array | None
    found: Any  # by the search


def key_size(topology: Topology) -> int:
    return 1 + any(group.kind == dispatch.TERRAIN for group in topology.pairs.groups)


def _roots(topology: Topology) -> np.ndarray:
    """For each body, the one that its tree starts with; 0 for those that are fixed."""
    tree = topology.tree
    driven = tree.moves | tree.body_mocap.any(1)
    return (tree.subtree.T * driven[None]).argmax(1)


class _Facts(NamedTuple):
    """Of each pair, for lookups."""

    geoms: np.ndarray
    bodies: np.ndarray
    moves: np.ndarray  # (pair, 2)
    numbers: np.ndarray  # (pair, 2) the margin, and 1 between trees

    @classmethod
    def of(cls, topology: Topology) -> "_Facts":
        pairs = topology.pairs
        first, second = _roots(topology)[pairs.bodies].T
        return cls(
            pairs.geoms,
            pairs.bodies,
            topology.tree.moves[pairs.bodies],
            np.stack([pairs.margin, first != second], 1),
        )

    def about(self, pair: Array, first: Placed, second: Placed, world: _World) -> tuple[Array, Array, Array]:
        """Whether the first body moves, the margin, and the gap that could close."""
        margin, between_trees = lookup(self.numbers, pair, world.spare.dtype)
        # An impact can double the speed of the point across from it.
        reach = (
            2 * narrow_phase.relative_travel(first, second) + world.spare + between_trees * world.passed_on
        )
        return lookup(self.moves, pair)[0] > 0, margin, lax.stop_gradient(reach)

    def geoms_of(self, pair: Array, world: _World) -> tuple[Any, Any, Array]:
        """Side by side, and the distance within which their surfaces count."""
        first, second = (rows_at(world.placed, geom) for geom in lookup(self.geoms, pair))
        first_moves, margin, reach = self.about(pair, first, second, world)
        return *narrow_phase.side_by_side(first, second, first_moves)[:2], reach + margin


def _blank(row: _List, length: int) -> _List:
    return jax.tree.map(lambda x: jnp.zeros((length, *x.shape), x.dtype), row)


def _append(rows: _List, count: Array, row: _List, is_wanted: Array) -> tuple[_List, Array]:
    place = jnp.where(is_wanted, count, -1)
    return jax.tree.map(lambda old, new: set_rows(old, place, new), rows, row), count + is_wanted


def _search_pairs(facts: _Facts, search: Any, world: _World, group: Group, near: Array, length: int) -> Any:
    """`search(first, second, reach)` gives the gap, the normal and what it found.

    Half of the list is kept for the pairs that are due.
    """
    candidates, total = kernel.nonzero(near, len(near))

    def row(done: Array) -> tuple[_List, Array, Array]:
        pair = group.start + rows_at(candidates, done)
        first, second = (rows_at(world.placed, geom) for geom in lookup(facts.geoms, pair))
        first_moves, margin, reach = facts.about(pair, first, second, world)
        gap, normal, found = search(
            *narrow_phase.side_by_side(first, second, first_moves)[:2], reach + margin
        )
        is_due = gap - margin < narrow_phase.closing(first, second, normal) + _DUE * world.spare
        return _List(pair, None, found), gap < reach + margin, is_due | (len(near) <= length)

    def visit(loop: tuple[Array, _List, Array]) -> tuple[Array, _List, Array]:
        (done, rows, count), (found, is_near, is_due) = loop, row(loop[0])
        return done + 1, *_append(rows, count, found, is_near & (is_due | (2 * count < length)))

    zero = jnp.int32(0)
    return lax.while_loop(
        lambda loop: loop[0] < total, visit, (zero, _blank(jax.eval_shape(row, zero)[0], length), zero)
    )[1:]


def _convex(solids: Solids, first: Geom, second: Geom, reach: Array) -> tuple[Array, Array, Any]:
    found = patch.search(solids, first, second, reach)
    return found.gap, first.rotation @ found.normal, found


def _direct(function: Any, first: Geom, second: Geom, _: Array) -> tuple[Array, Array, Any]:
    found = function(first, second)
    return found.gap.min(), spatial.first_best(-found.gap) @ found.normal, None


def _search_terrain(
    facts: _Facts, solids: Solids, world: _World, heights: Array, group: Group, near: Array, length: int
) -> Any:
    """The lists of triangles and of edges, each with its length. A feature of -1 starts a pair."""
    candidates, total = kernel.nonzero(near, len(near))

    def visit(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        done, cell, feature, triangles, edges = loop
        pair = group.start + rows_at(candidates, done)
        field, geom, reach = facts.geoms_of(pair, world)
        grid, geom = height_field.grid_of(solids, field), geom.seen_from(field)
        window = height_field.window(solids, grid, geom, reach)
        cell = jnp.where(feature < 0, window.first, cell)
        cell = lax.cond(feature <= 0, lambda: window.next_cell(grid, heights, cell, reach), lambda: cell)
        feature, goes_on = jnp.maximum(feature, 0), window.has(cell)
        piece, gap, is_triangle = terrain.examine(
            solids, grid, heights, (cell, feature), geom, reach, goes_on
        )
        number = (cell[1] + 1) * (grid.counts[0] + 1) + cell[0] + 1
        row = _List(pair, terrain.FEATURES * number + feature, piece)
        is_last = feature == terrain.FEATURES - 1
        return (
            done + ~goes_on,
            jnp.where(is_last, window.following(cell), cell),
            jnp.where(goes_on, jnp.where(is_last, 0, feature + 1), -1),
            _append(*triangles, row, (gap < reach) & is_triangle),
            _append(*edges, row, (gap < reach) & ~is_triangle),
        )

    zero = jnp.int32(0)
    empty = _blank(_List(zero, zero, terrain.blank_piece(heights.dtype)), length), zero
    return lax.while_loop(
        lambda loop: loop[0] < total, visit, (zero, jnp.stack([zero, zero]), zero - 1, empty, empty)
    )[3:]


def _manifolds(
    topology: Topology,
    facts: _Facts,
    world: _World,
    function: Callable[..., Any],
    rows: _List,
    count: Array,
    *more: Any,
) -> tuple[Contacts, Array, Array, Array]:
    """The points of a list, with their pairs and keys, and whether they are due to touch."""
    active, dtype = kernel.first(count, len(rows.pair)), world.spare.dtype
    (geoms,) = kernel.sweep(lambda _, pair, __: [lookup(facts.geoms, pair)], active, rows.pair, (), [None])

    def one(_: Array, item: Any, shared: _World) -> list[Any]:
        first, second, (pair, feature, found), more = item
        extra = () if found is None else (found, *more)
        points = narrow_phase.collide(
            lambda *x: function(*x, *extra), first, second, *facts.about(pair, first, second, shared)
        )
        closing = narrow_phase.closing(first, second, points.normal, points.arms)
        is_due = points.near & (points.gap < closing + _DUE * shared.spare)
        number = np.arange(1, len(points.gap) + 1, dtype=np.int32)
        keys = [patch.POINTS * pair + number, jnp.full_like(number, 0 if feature is None else feature)]
        return [
            points,
            jnp.full_like(number, pair),
            jnp.stack(keys[: key_size(topology)], 1).astype(dtype),
            is_due,
        ]

    items = *(kernel.pick(world.placed, side) for side in geoms.T), rows, more
    found = kernel.sweep(one, active, items, world._replace(placed=None), [None] * 4)  # ty: ignore
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), tuple(found))


def fill(
    topology: Topology, placed: Placed, bounds: Bounds, heights: Any, horizon: Array
) -> tuple[Contacts, Slots, Array]:
    """The points, their slots, and whether any found no room."""
    pairs, facts, capacity = topology.pairs, _Facts.of(topology), topology.pairs.capacity or 0
    travel, roots = placed.travel, _roots(topology)[pairs.bodies]
    fastest = (
        travel[np.unique(pairs.geoms)].max() if len(np.setdiff1d(roots, 0)) > 1 else jnp.zeros_like(horizon)
    )
    world = _World(placed, *lax.stop_gradient((horizon * narrow_phase.SPARE_SPEED, 2 * fastest)))
    fixed = lax.stop_gradient(world)
    found, overflows = [], []

    def add(function: Any, rows: _List, count: Array, *more: Any) -> None:
        found.append(_manifolds(topology, facts, world, function, rows, count, *more))
        overflows.append(count > len(rows.pair))

    for group, near in broad_phase.near_pairs(
        topology, bounds, 2 * travel + (world.spare + world.passed_on) / 2
    ).items():
        solids, length = dispatch.solids_of(topology.shapes, pairs.geoms[group.rows]), max(capacity // 2, 1)
        if group.kind == dispatch.CONVEX:
            listed = _search_pairs(
                facts, partial(_convex, solids), fixed, group, near, min(length, len(near))
            )
            add(partial(patch.manifold, solids), *listed)
        elif group.kind == dispatch.TERRAIN:
            lists = _search_terrain(facts, solids, fixed, lax.stop_gradient(heights), group, near, length)
            for function, (rows, count) in zip((terrain.on_triangle, terrain.on_edge), lists, strict=True):
                add(partial(function, solids), rows, count, kernel.pick(heights, rows.found.samples))
        elif len(near) > length:
            function = dispatch.direct(group.kind, solids)
            add(function, *_search_pairs(facts, partial(_direct, function), fixed, group, near, length))
        else:
            places, count = kernel.nonzero(near, len(near))
            add(dispatch.direct(group.kind, solids), _List(group.start + places, None, None), count)

    points, pair, keys, is_due = jax.tree.map(lambda *x: jnp.concatenate(x), *found)
    places, count = kernel.nonzero(points.near, capacity)
    # If they do not all fit, those go that would not touch at the present velocities.
    places, count = lax.cond(
        count > capacity, lambda: kernel.nonzero(is_due, capacity), lambda: (places, count)
    )
    near = kernel.first(count, capacity)

    def keep(_: Array, item: Any, __: Any) -> list[Any]:
        point, pair, key = item
        return [
            point,
            contact_map.slots_of(pair, lookup(facts.bodies, pair), lookup(facts.moves, pair) > 0, key),
        ]

    items = kernel.pick((points._replace(near=None), pair, keys), places)
    kept, slots = kernel.sweep(keep, near, items, (), [None, None])
    return kept._replace(near=near), slots, jnp.stack([*overflows, count > capacity]).any()
