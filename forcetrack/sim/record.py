"""What a rollout saw."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from forcetrack.sim import spatial
from forcetrack.sim.forces import Forces
from forcetrack.sim.state import Health, State

_PROBLEMS = {
    Health.NOT_FINITE: "stopped being finite (check the actions, or shorten the time step)",
    Health.NOT_CONVERGED: "did not converge (look for bodies that are wedged, or very high friction)",
    Health.OUT_OF_IMPACTS: "ran out of impacts within a step (shorten the time step)",
}


class Record(Forces):
    """Row i holds the state after control step i, and the mean forces during it."""

    time: Float[Array, " step"]  # [s]
    q: Float[Array, "step nq"]
    velocities: Float[Array, "step dof"]  # qd
    positions: Float[Array, "step body 3"]  # [m]
    rotations: Float[Array, "step body 4"]
    actions: Float[Array, "step actuator"]
    constraint_forces: Float[Array, "step dof"]
    peaks: Float[Array, "step pair 3"]  # [N] each pair's force in the time step where it was largest
    health: Int[Array, " step"]  # `Health` flags
    duration: Float[Array, ""]  # [s] of one row
    state: State  # after the last row, to go on from
    memory: Any  # the controller's, likewise

    def __repr__(self) -> str:
        return f"Record({self.source.label!r}, shape={jnp.shape(self.time)})"

    def position(self, body: str) -> Float[Array, "step 3"]:
        """[m] Of a body's origin."""
        index = self.source.index("body", body)
        return self.positions[..., index - 1, :] if index else jnp.zeros_like(self.positions[..., 0, :])

    def site_position(self, site: str) -> Float[Array, "step 3"]:
        model, index = self.source.model, self.source.index("site", site)
        body, offset = model.site_bodyid[index], np.array(model.site_pos[index])
        origin = self.position(self.source.names["body"][body])
        if body == 0:
            return origin + jnp.broadcast_to(offset, origin.shape)
        return origin + spatial.matrix(self.rotations[..., body - 1, :]) @ offset

    def peak_force(self, first: str, second: str | None = None) -> Float[Array, " step"]:
        """[N] The largest force in any time step of each row.

        Over several pairs, their peaks are added as if they came in the same time step.
        """
        return spatial.norm(self._total(self.peaks, first, second))

    def impulse(self, first: str, second: str | None = None) -> Float[Array, "step 3"]:
        """[N s] During each row."""
        return self.contact_force(first, second) * self.duration[..., None, None]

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
