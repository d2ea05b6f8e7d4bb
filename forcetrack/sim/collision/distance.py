"""The signed distance between the geoms of pairs, however far apart they are."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from forcetrack.sim import kernel
from forcetrack.sim.collision import dispatch, terrain
from forcetrack.sim.collision.contact_map import UNROLLED_POINTS
from forcetrack.sim.collision.convex import patch
from forcetrack.sim.collision.convex.support import Solids
from forcetrack.sim.collision.manifold import FAR, Geom


def between(kind: str, solids: Solids, firsts: Geom, seconds: Geom, heights: Any) -> Float[Array, " pair"]:
    """[m] For pairs of one kind, each with its geoms in a frame of its own."""

    def one(_: Array, geoms: tuple[Geom, Geom], heights: Any) -> list[Array]:
        if kind == dispatch.TERRAIN:
            return [terrain.gap(solids, *geoms, heights)]
        if kind == dispatch.CONVEX:
            far = jnp.array(FAR, geoms[0].pos.dtype)
            return [patch.gap(solids, *geoms, patch.search(solids, *geoms, far, False))]
        return [dispatch.direct(kind, solids)(*geoms).gap.min()]

    count, shared = len(firsts.pos), heights if kind == dispatch.TERRAIN else None
    unroll = kind in dispatch.CLOSED_FORMS and count <= UNROLLED_POINTS
    return kernel.sweep(one, jnp.ones(count, bool), (firsts, seconds), shared, [None], unroll)[0]
