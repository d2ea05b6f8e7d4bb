"""What a rollout saw."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jaxtyping import Float, Int

from forcetrack.sim import spatial
from forcetrack.sim.source import Source
from forcetrack.sim.state import Health, PairForces, State
from forcetrack.sim.topology import Topology

_PROBLEMS = {
    Health.NOT_FINITE: "stopped being finite (check the actions, or shorten the time step)",
    Health.NOT_CONVERGED: "did not converge (look for bodies that are wedged, or very high friction)",
    Health.OUT_OF_IMPACTS: "ran out of impacts within a step (shorten the time step)",
}


class Record(struct.PyTreeNode):
    """Row i holds the state after control step i, and the mean forces during it.

    Under `vmap` every array gains leading axes, and the methods keep them. A method's `first` and
    `second` each name a geom, or else a body; with no `second`, all that `first` touches counts.
    """

    time: Float[Array, " step"]  # [s]
    q: Float[Array, "step nq"]
    velocities: Float[Array, "step dof"]  # qd
    positions: Float[Array, "step body 3"]  # [m]
    rotations: Float[Array, "step body 4"]
    actions: Float[Array, "step actuator"]
    constraint_forces: Float[Array, "step dof"]
    pairs: PairForces
    peaks: Float[
        Array, "step pair 3"
    ]  # [N] each pair's force in the time step where it was largest
    gaps: Float[Array, "step pair"]  # [m]
    health: Int[Array, " step"]  # `Health` flags
    duration: Float[Array, ""]  # [s] of one row
    state: State  # after the last row, to go on from
    memory: Any  # the controller's, likewise
    topology: Topology = struct.field(pytree_node=False)
    source: Source = struct.field(pytree_node=False)

    def __repr__(self) -> str:
        return f"Record({self.source.label!r}, shape={jnp.shape(self.time)})"

    def position(self, body: str) -> Float[Array, "step 3"]:
        """[m] Of a body's origin."""
        index = self.source.index("body", body)
        return (
            self.positions[..., index - 1, :]
            if index
            else jnp.zeros_like(self.positions[..., 0, :])
        )

    def site_position(self, site: str) -> Float[Array, "step 3"]:
        model, index = self.source.model, self.source.index("site", site)
        body, offset = model.site_bodyid[index], np.array(model.site_pos[index])
        origin = self.position(self.source.names["body"][body])
        if body == 0:
            return origin + jnp.broadcast_to(offset, origin.shape)
        return origin + spatial.matrix(self.rotations[..., body - 1, :]) @ offset

    def contact_force(self, first: str, second: str | None = None) -> Float[Array, "step 3"]:
        """[N] On `first`, in the world frame."""
        return self._total(self.pairs.force, first, second)

    def normal_force(self, first: str, second: str | None = None) -> Float[Array, " step"]:
        """[N] The sum of the sizes of the normal forces at all contact points."""
        return self._of(self.pairs.load, first, second).sum(-1)

    def friction_force(self, first: str, second: str | None = None) -> Float[Array, "step 3"]:
        """[N] The part of `contact_force` that is across the normals."""
        return self._total(self.pairs.force - self.pairs.normal, first, second)

    def peak_force(self, first: str, second: str | None = None) -> Float[Array, " step"]:
        """[N] The largest force in any time step of each row.

        Over several pairs, their peaks are added as if they came in the same time step.
        """
        return spatial.norm(self._total(self.peaks, first, second))

    def impulse(self, first: str, second: str | None = None) -> Float[Array, "step 3"]:
        """[N s] During each row."""
        return self.contact_force(first, second) * self.duration[..., None, None]

    def centre_of_pressure(self, first: str, second: str | None = None) -> Float[Array, "step 3"]:
        """[m] The mean of the contact points, weighted by normal force; zero with no force."""
        load = self.normal_force(first, second)[..., None]
        moment = self._of(self.pairs.moment.mT, first, second).sum(-1)
        return spatial.divide(moment, load, load > 1e-12)

    def gap(self, first: str, second: str | None = None) -> Float[Array, " step"]:
        """[m] The smallest signed distance, which is negative in an overlap."""
        return self._of(self.gaps, first, second).min(-1)

    def problems(self) -> list[str]:
        """What went wrong, in words. For use outside `jit`."""
        health = np.asarray(self.health).reshape(-1, self.health.shape[-1])
        messages, time = [], np.asarray(self.time).reshape(health.shape)
        for flag, problem in _PROBLEMS.items():
            hit = (health & flag) != 0
            if hit.any():
                count, when = hit.any(1).sum(), time[hit].min()
                messages.append(f"{count} of {len(hit)} worlds {problem}, first at {when:.4g} s")
        return messages

    def _of(self, array: Array, first: str, second: str | None) -> Array:
        return array[
            ..., np.flatnonzero(self.source.sides(self.topology.pairs.geoms, first, second))
        ]

    def _total(self, vectors: Array, first: str, second: str | None) -> Array:
        sides = self.source.sides(self.topology.pairs.geoms, first, second)
        picked = self._of(vectors.mT, first, second)
        return jnp.sum(
            picked * jnp.broadcast_to(sides[sides != 0].astype(picked.dtype), picked.shape), -1
        )
