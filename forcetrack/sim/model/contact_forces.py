"""Contact forces and gaps, by the names of geoms or bodies."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jaxtyping import Float

from forcetrack.sim import spatial
from forcetrack.sim.model.force_channels import Gauge
from forcetrack.sim.model.source import Source
from forcetrack.sim.model.state import PairForces


class Forces(struct.PyTreeNode):
    """Of one state, or with leading axes of a record or a batch, which the methods keep.

    `first` and `second` each name a geom, or else a body. With no `second`, all that `first`
    touches counts.
    """

    pairs: PairForces
    gaps: Float[Array, "*step pair"]  # [m]
    pair_geoms: tuple[tuple[int, int], ...] = struct.field(pytree_node=False)
    source: Source = struct.field(pytree_node=False)

    def contact_force(self, first: str, second: str | None = None) -> Float[Array, "*step 3"]:
        """[N] On `first`, in the world frame."""
        return self._total(self.pairs.force, first, second)

    def normal_force(self, first: str, second: str | None = None) -> Float[Array, "*step"]:
        """[N] The sum of the sizes of the normal forces at all contact points."""
        return self._of(self.pairs.load, first, second).sum(-1)

    def friction_force(self, first: str, second: str | None = None) -> Float[Array, "*step 3"]:
        """[N] The part of `contact_force` that is across the normals."""
        return self._total(self.pairs.force - self.pairs.normal, first, second)

    def centre_of_pressure(self, first: str, second: str | None = None) -> Float[Array, "*step 3"]:
        """[m] The mean of the contact points, weighted by normal force; zero with no force."""
        load = self.normal_force(first, second)[..., None]
        moment = self._of(self.pairs.moment.mT, first, second).sum(-1)
        return spatial.divide(moment, load, load > 1e-12)

    def gap(self, first: str, second: str | None = None) -> Float[Array, "*step"]:
        """[m] The smallest signed distance, which is negative in an overlap."""
        return self._of(self.gaps, first, second).min(-1)

    def read(self, gauges: Sequence[Gauge]) -> Float[Array, "*step gauge"]:
        """[N] The force that each gauge sees."""
        forces = [
            self.contact_force(*between)[..., "xyz".index(measure)]
            if measure in "xyz"
            else self.normal_force(*between)
            for _, between, measure in gauges
        ]
        return jnp.stack(forces, -1)

    def read_gaps(self, gauges: Sequence[Gauge]) -> Float[Array, "*step gauge"]:
        return jnp.stack([self.gap(*gauge.between) for gauge in gauges], -1)

    def _of(self, array: Array, first: str, second: str | None = None) -> Array:
        return spatial.take(array, np.flatnonzero(self.source.sides(self.pair_geoms, first, second)))

    def _total(self, vectors: Array, first: str, second: str | None) -> Array:
        sides = self.source.sides(self.pair_geoms, first, second)
        picked = self._of(vectors.mT, first, second)
        return jnp.sum(picked * jnp.broadcast_to(sides[sides != 0].astype(picked.dtype), picked.shape), -1)
