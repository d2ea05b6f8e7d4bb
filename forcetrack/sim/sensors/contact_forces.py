"""Contact forces and gaps, by the names of geoms or bodies."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jaxtyping import Float, Int

from forcetrack.sim import kernel, spatial
from forcetrack.sim.model.parameters import Parameters
from forcetrack.sim.model.source import Source
from forcetrack.sim.model.state import PairForces
from forcetrack.sim.sensors import gaps
from forcetrack.sim.sensors.force_channels import Gauge


class Forces(struct.PyTreeNode):
    """Of one state, or with leading axes of a record or a batch, which the methods keep.

    `first` and `second` each name a geom, or else a body. With no `second`, all that `first`
    touches counts.
    """

    pairs: PairForces
    listed: Int[Array, "*step row"] | None  # as in a state
    gaps: Float[Array, "*step pair"] | None  # [m] If None, they follow from the poses.
    positions: Float[Array, "*step body 3"]  # [m]
    rotations: Float[Array, "*step body 4"]
    parameters: Parameters
    pair_geoms: tuple[tuple[int, int], ...] = struct.field(pytree_node=False)
    source: Source = struct.field(pytree_node=False)

    def contact_force(self, first: str, second: str | None = None) -> Float[Array, "*step 3"]:
        """[N] On `first`, in the world frame."""
        return self._sum(self.pairs.force, first, second, signed=True)

    def normal_force(self, first: str, second: str | None = None) -> Float[Array, "*step"]:
        """[N] The sum of the sizes of the normal forces at all contact points."""
        return self._sum(self.pairs.load, first, second)

    def friction_force(self, first: str, second: str | None = None) -> Float[Array, "*step 3"]:
        """[N] The part of `contact_force` that is across the normals."""
        return self._sum(self.pairs.force - self.pairs.normal, first, second, signed=True)

    def centre_of_pressure(self, first: str, second: str | None = None) -> Float[Array, "*step 3"]:
        """[m] The mean of the contact points, weighted by normal force; zero with no force."""
        load = self.normal_force(first, second)[..., None]
        moment = self._sum(self.pairs.moment, first, second)
        return spatial.divide(moment, load, load > 1e-12)

    def gap(self, first: str, second: str | None = None) -> Float[Array, "*step"]:
        """[m] The smallest signed distance, which is negative in an overlap."""
        chosen = np.flatnonzero(self.source.sides(self.pair_geoms, first, second))
        if self.gaps is not None:
            return spatial.take(self.gaps, chosen).min(-1)
        return gaps.least(
            self.source, self.pair_geoms, chosen, self.parameters, self.positions, self.rotations
        )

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

    def _sum(self, values: Array, first: str, second: str | None = None, signed: bool = False) -> Array:
        """Over the named pairs, of a number or a vector for each row. A `signed` one is turned to act on `first`."""
        sides = self.source.sides(self.pair_geoms, first, second)
        weights, is_vector = sides if signed else abs(sides), values.ndim > self.pairs.load.ndim
        values = values.mT if is_vector else values
        if self.listed is None:
            picked = spatial.take(values, np.flatnonzero(sides))
            return jnp.sum(
                picked * jnp.broadcast_to(weights[sides != 0].astype(picked.dtype), picked.shape), -1
            )
        weights = kernel.lookup(np.r_[0, weights], jnp.asarray(self.listed) + 1, values.dtype)
        return jnp.sum(values * (weights[..., None, :] if is_vector else weights), -1)
