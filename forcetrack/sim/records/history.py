"""The arrays of a rollout, and the measurements that follow from them."""

from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jaxtyping import Float, Int

from forcetrack.sim import spatial
from forcetrack.sim.errors import InputError
from forcetrack.sim.model.contact_forces import Forces
from forcetrack.sim.model.force_channels import Gauge
from forcetrack.sim.model.parameters import Parameters
from forcetrack.sim.model.state import Health, Motion, State

_PROBLEMS = {
    Health.NOT_FINITE: "stopped being finite (check the actions, or shorten the time step)",
    Health.NOT_CONVERGED: "did not converge (look for bodies that are wedged, or very high friction)",
    Health.OUT_OF_IMPACTS: "ran out of impacts within a step (shorten the time step)",
}


class History(Forces):
    """Row i holds the state after control step i, and the mean forces during it."""

    time: Float[Array, " step"]  # [s]
    q: Float[Array, "step nq"]
    velocities: Float[Array, "step dof"]  # qd
    positions: Float[Array, "step body 3"]  # [m]
    rotations: Float[Array, "step body 4"]
    motions: Motion  # as `State.xd`, with a row for each step
    actions: Float[Array, "step actuator"]
    constraint_forces: Float[Array, "step dof"]
    peaks: Float[Array, "step pair 3"]  # [N] each pair's force in the time step where it was largest
    health: Int[Array, " step"]  # `Health` flags
    duration: Float[Array, ""]  # [s] of one row
    state: State  # after the last row, to go on from
    memory: Any  # the controller's, likewise
    parameters: Parameters
    # The episode of a task also has:
    gauges: tuple[Gauge, ...] = struct.field(pytree_node=False, default=())
    targets: Float[Array, "step gauge"] | None = None  # [N], or [N s] for an impulse
    observations: Float[Array, "step observation"] | None = None  # what the controller saw before each step

    def world(self, index: int) -> Self:
        """One world of a batch."""
        if self.time.ndim < 2 or not -len(self.time) <= index < len(self.time):
            raise InputError(f"no world {index} in a record of shape {self.time.shape}")
        return jax.tree.map(lambda x: x[index], self)

    def position(self, body: str) -> Float[Array, "step 3"]:
        """[m] Of a body's origin."""
        return self._of_body(self.positions, body)

    def velocity(self, body: str) -> Float[Array, "step 3"]:
        """[m/s] Of a body's origin, in the world frame."""
        return self._of_body(self.motions.vel, body)

    def _of_body(self, rows: Array, body: str) -> Array:
        index = self.source.index("body", body)
        return rows[..., index - 1, :] if index else jnp.zeros_like(rows[..., 0, :])

    def slip_speed(self, first: str, second: str | None = None) -> Float[Array, " step"]:
        """[m/s] How fast the surfaces slide at the centre of pressure; the fastest of several pairs."""
        speeds = []
        for pair in np.flatnonzero(self.source.sides(self.pair_geoms, first, second)):
            load = self.pairs.load[..., pair, None]
            point = spatial.divide(self.pairs.moment[..., pair, :], load, load > 1e-6)
            bodies = (
                self.source.names["body"][self.source.model.geom_bodyid[g]] for g in self.pair_geoms[pair]
            )
            one, other = (
                self.velocity(x) + spatial.cross(self._of_body(self.motions.ang, x), point - self.position(x))
                for x in bodies
            )
            speeds.append(
                spatial.norm(
                    spatial.cross(spatial.direction(self.pairs.normal[..., pair, :])[0], one - other)
                )
            )
        return jnp.stack(speeds).max(0)

    def energy(self) -> tuple[Float[Array, " step"], Float[Array, " step"]]:
        """[J] Kinetic and gravitational, of the bodies and armatures; springs do not count."""
        values, rotation = self.parameters, spatial.matrix(self.rotations)
        mass = values.body_mass[..., None, 1:]
        mass *= jnp.broadcast_to(self.source.model.body_mocapid[1:] < 0, mass.shape)
        arm = spatial.apply(rotation, values.body_com[..., None, 1:, :])
        speed, spin = (
            self.motions.vel + spatial.cross(self.motions.ang, arm),
            spatial.apply(rotation.mT, self.motions.ang),
        )
        turning = spatial.dot(spin, spatial.apply(values.body_inertia[..., None, 1:, :, :], spin))
        rotors = spatial.dot(values.dof_armature[..., None, :], self.velocities**2)
        fall = spatial.dot(self.positions + arm, values.gravity[..., None, None, :])
        return (jnp.sum(mass * spatial.dot(speed, speed) + turning, -1) + rotors) / 2, -jnp.sum(
            mass * fall, -1
        )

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

    def read_peaks(self, gauges: Sequence[Gauge]) -> Float[Array, "step gauge"]:
        """[N] As `peak_force`, but only the normal part, unless a gauge is a part of a vector."""
        normal = spatial.dot(self.peaks, spatial.direction(self.pairs.normal)[0])
        peaks = [
            self.peak_force(*between) if measure in "xyz" else self._of(normal, *between).sum(-1)
            for _, between, measure in gauges
        ]
        return jnp.stack(peaks, -1)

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
