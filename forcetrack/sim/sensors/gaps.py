"""Gaps from the poses of bodies, for a scene with too many pairs to record them all."""

import functools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from forcetrack.sim import kernel, spatial
from forcetrack.sim.collision import dispatch, distance
from forcetrack.sim.collision.convex.support import Solids
from forcetrack.sim.collision.manifold import Geom
from forcetrack.sim.model.parameters import Parameters
from forcetrack.sim.model.shapes import Shapes, Table, margins
from forcetrack.sim.model.source import Source


@functools.lru_cache(maxsize=16)
def _shapes(source: Source, pair_geoms: tuple[tuple[int, int], ...]) -> Shapes:
    return Shapes.of(source.model, pair_geoms)


@functools.lru_cache(maxsize=256)
def _kernel(kind: str, solids: Solids, count: int, dtype: Any) -> Any:
    """The geoms are operands, so one kernel serves any pairs of a kind."""
    code = kernel.source_digest(Path(__file__).parents[1])
    key = f"gaps {code} {kind} {solids.shapes.digest} {sorted(solids.forms)} {jax.config.read('jax_enable_x64')}"
    function = functools.partial(distance.between, kind, solids)
    return kernel.compiled(function, key=key, example=jax.ShapeDtypeStruct((count,), dtype))


def least(
    source: Source,
    pair_geoms: tuple[tuple[int, int], ...],
    chosen: Table,
    parameters: Parameters,
    positions: Float[Array, "*step body 3"],
    rotations: Float[Array, "*step body 4"],
) -> Float[Array, "*step"]:
    """[m] Over some pairs. The poses may have further leading axes after those of the parameters."""
    model, shapes, every = source.model, _shapes(source, pair_geoms), np.array(pair_geoms)
    placed = parameters.placements or model

    def of_world(size: Array, heights: Any, geom_pos: Any, geom_quat: Any, pos: Array, quat: Array) -> Array:
        pos, quat = jnp.pad(pos, ((1, 0), (0, 0))), jnp.concatenate([jnp.eye(1, 4, dtype=quat.dtype), quat])

        def geoms(index: Table, about: Table) -> Geom:
            body = model.geom_bodyid[index]
            centre = (
                pos[body]
                - pos[model.geom_bodyid[about]]
                + spatial.apply(spatial.matrix(quat[body]), geom_pos[index])
            )
            rotation = spatial.matrix(spatial.multiply(quat[body], geom_quat[index]))
            return Geom(
                centre, rotation, size[index].astype(pos.dtype), 0 * centre, jnp.asarray(shapes.form[index])
            )

        found = []
        for group in dispatch.groups_of(shapes.kind, every):
            if len(own := chosen[(chosen >= group.start) & (chosen < group.stop)]):
                first, second = every[np.resize(own, 1 << (len(own) - 1).bit_length())].T
                run = _kernel(
                    group.kind, dispatch.solids_of(shapes, every[group.rows]), len(first), pos.dtype
                )
                gaps = run(
                    geoms(first, second),
                    geoms(second, second),
                    heights if group.kind == dispatch.TERRAIN else None,
                )
                found.append(gaps[: len(own)] - margins(model, every[own]).astype(pos.dtype))
        return jnp.concatenate(found).min()

    worlds, function = parameters.geom_size.ndim - 2, of_world
    own = [
        x if parameters.placements else np.array(x, positions.dtype)
        for x in (placed.geom_pos, placed.geom_quat)
    ]
    for axis in reversed(range(positions.ndim - 2)):
        of_values = 0 if axis < worlds else None
        function = jax.vmap(
            function, (of_values, of_values, *[of_values if parameters.placements else None] * 2, 0, 0)
        )
    return function(parameters.geom_size, parameters.terrain_heights, *own, positions, rotations)
