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
from forcetrack.sim.model.state import Health, Motion, State
from forcetrack.sim.sensors.contact_forces import Forces
from forcetrack.sim.sensors.force_channels import Gauge

_PROBLEMS = {
    Health.NOT_FINITE: "stopped being finite (check the actions, or shorten the time step)",
    Health.NOT_CONVERGED: "did not converge (look for bodies that are wedged, or very high friction)",
    Health.OUT_OF_IMPACTS: "ran out of impacts within a step (shorten the time step)",
    Health.TOO_MANY_CONTACTS: "had more contacts than there is room for, and lost some (raise max_contacts in the options)",
}


class History(Forces):
    """Row i holds the state after control step i, and the mean forces during it."""

    time: Float[Array, " step"]  # [s]
    q: Float[Array, "step nq"]
    velocities: Float[Array, "step dof"]  # qd
    motions: Motion  # as `State.xd`, with a row for each step
    actions: Float[Array, "step actuator"]
    constraint_forces: Float[Array, "step dof"]
    peaks: Float[Array, "step pair 3"]  # [N] each pair's force in the time step where it was largest
    health: Int[Array, " step"]  # `Health` flags
    duration: Float[Array, ""]  # [s] of one row
    state: State  # after the last row, to go on from
    memory: Any  # the controller's, likewise
    # The episode of a task also has:
    gauges: tuple[Gauge, ...] = struct.field(pytree_node=False, default=())
    targets: Float[Array, "step gauge"] | None = None  # [N], or [N s] for an impulse
    observations: Float[Array, "step observation"] | None = None  # what the controller saw before each step

    def world(self, index: int) -> Self:
        """One world of a batch."""
        if self.time.ndim < 2 or not -len(self.time) <= index < len(self.time):
            raise InputError(f"no world {index} in a record of shape {self.time.shape}")
        return jax.tree.map(lambda x: x[index], self)

    def by_pair(self) -> Self:
        """With a row of forces for each pair that ever carries a load or is a target's, and only those. Not for `jit`."""
        if self.listed is None:
            return self
        listed = np.asarray(self.listed)
        named = [
            np.flatnonzero(self.source.sides(self.pair_geoms, *gauge.between))[0] for gauge in self.gauges
        ]
        kept = np.union1d(listed[listed >= 0], np.array(named, int))
        steps = np.nonzero(listed >= 0)

        def spread(rows: Any) -> np.ndarray:
            dense = np.zeros((*listed.shape[:-1], len(kept), *rows.shape[listed.ndim :]), rows.dtype)
            dense[*steps[:-1], np.searchsorted(kept, listed[steps])] = np.asarray(rows)[steps]
            return dense

        pairs, peaks = jax.tree.map(spread, (self.pairs, self.peaks))
        return self.replace(
            pairs=pairs, peaks=peaks, listed=None, pair_geoms=tuple(self.pair_geoms[i] for i in kept)
        )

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
        model, sides = self.source.model, self.source.sides(self.pair_geoms, first, second)
        if self.listed is None:
            rows = jnp.broadcast_to(np.flatnonzero(sides), (*self.time.shape, np.count_nonzero(sides)))
            pairs = jax.tree.map(lambda x: jnp.take(x, np.flatnonzero(sides), self.time.ndim), self.pairs)
        else:
            rows, pairs = jnp.asarray(self.listed), self.pairs
        load = pairs.load[..., None]
        point = spatial.divide(pairs.moment, load, load > 1e-6)

        def surface_velocity(geom: Array) -> Array:
            body = jnp.asarray(model.geom_bodyid)[geom][..., None]
            origin, quat, spin, speed = (
                jnp.where(
                    body > 0,
                    jnp.take_along_axis(jnp.asarray(x), body - 1, -2),
                    jnp.broadcast_to(
                        np.eye(x.shape[-1])[0] * (x is self.rotations), (*geom.shape, x.shape[-1])
                    ),
                )
                for x in (self.positions, self.rotations, self.motions.ang, self.motions.vel)
            )
            frame = spatial.matrix(spatial.multiply(quat, jnp.asarray(model.geom_quat)[geom]))
            centre = origin + spatial.apply(spatial.matrix(quat), jnp.asarray(model.geom_pos)[geom])
            linear, angular = (
                spatial.apply(frame, x) for x in spatial.halves(jnp.asarray(model.geom_surfacevel)[geom])
            )
            return (
                speed + spatial.cross(spin, point - origin) + linear + spatial.cross(angular, point - centre)
            )

        one, other = (surface_velocity(jnp.asarray(side)[rows]) for side in np.transpose(self.pair_geoms))
        speeds = spatial.norm(spatial.cross(spatial.direction(pairs.normal)[0], one - other))
        return jnp.where(jnp.asarray(sides)[rows] != 0, speeds, 0.0).max(-1)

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
        return spatial.norm(self._sum(self.peaks, first, second, signed=True))

    def read_peaks(self, gauges: Sequence[Gauge]) -> Float[Array, "step gauge"]:
        """[N] As `peak_force`, but only the normal part, unless a gauge is a part of a vector."""
        normal = spatial.dot(self.peaks, spatial.direction(self.pairs.normal)[0])
        peaks = [
            self.peak_force(*between) if measure in "xyz" else self._sum(normal, *between)  # ty: ignore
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
