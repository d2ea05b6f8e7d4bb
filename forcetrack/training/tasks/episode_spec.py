"""All that is settled before an episode begins: its physical values, its start and its signals."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from forcetrack import sim
from forcetrack.errors import choices
from forcetrack.sim import spatial
from forcetrack.sim.sensors.force_channels import Gauge
from forcetrack.training.config.loader import Loaded
from forcetrack.training.config.schema.task import Start
from forcetrack.training.tasks import overrides, randomization, signals

_AXES = ("x", "y", "z", "rx", "ry", "rz")


class Script(NamedTuple):
    """A pytree in which `draws.draw` replaces each spread by a number."""

    values: dict[str, Any]  # for `physics.apply`
    position: list[Any]  # for each dof, the move from the start pose
    velocity: list[Any]
    delays: list[Any]  # [s] of each actuator
    named: dict[str, Any]  # signals, as are the rest
    targets: list[Any]  # for each gauge
    goals: dict[str, Any]  # by loss term
    motions: dict[int, dict[str, Any]]  # by the row of the mocap body, then by axis
    pushes: dict[int, dict[str, Any]]  # by the row of the body, likewise

    def target(self, gauge: int, time: Array) -> Array:
        """A normal force cannot pull, though the noise of a recording may."""
        value = signals.value(self.targets[gauge], time, self.named)
        return value if self.targets[gauge]["signed"] else jnp.maximum(value, 0)

    def all_targets(self, time: Array) -> Float[Array, "step gauge"]:
        return jnp.stack([self.target(gauge, time) for gauge in range(len(self.targets))], -1)

    def goal(self, term: str, time: Array) -> Array:
        return (
            signals.value(self.goals[term], time, self.named) if term in self.goals else jnp.zeros_like(time)
        )

    def _rows(self, scripts: dict[int, dict[str, Any]], count: int, time: Array) -> Float[Array, "row 6"]:
        own = [scripts.get(row, {}).get(axis) for row in range(count) for axis in _AXES]
        return jnp.stack(
            [signals.value(x, time, self.named) if x else jnp.zeros_like(time) for x in own]
        ).reshape(-1, 6)

    def mocap(self, rest: Float[Array, "mocap 7"], time: Array) -> Float[Array, "mocap 7"]:
        shift, turn = spatial.halves(self._rows(self.motions, len(rest), time))
        return spatial.join(rest[:, :3] + shift, spatial.multiply(spatial.exp(turn), rest[:, 3:]))

    def push(self, bodies: int, time: Array) -> Float[Array, "body 6"]:
        return self._rows(self.pushes, bodies, time)


def build(loaded: Loaded, system: sim.System, timestep: float) -> tuple[Script, tuple[Gauge, ...]]:
    config, source, origin = loaded.config, system.source, loaded.origin

    def signal(unit: str | None, *keys: str) -> dict[str, Any]:
        section: Any = config
        for name in keys:
            section = dict(section)[name]
        return signals.build(loaded, keys, section, timestep, unit)

    def six_axes(section: str, rows: list[str], what: str, units: tuple[str, str]) -> dict[int, Any]:
        for name in (name for name in getattr(config, section) if name not in rows):
            raise origin.error((section, name), f"no {what} {name!r}; {choices(name, rows)}")
        return {
            rows.index(name): {axis: signal(units[len(axis) - 1], section, name, axis) for axis in own.axes}
            for name, own in getattr(config, section).items()
        }

    gauges, targets = [], []
    for name, target in config.targets.items():
        with origin.at("targets", name, "between" if target.between else "body"):
            source.sides(system.topology.pair_geoms, *target.names)
        own = [Gauge(f"{name}.{axis}", target.names, axis) for axis in target.axes]
        targets += [signal("N", "targets", name, axis) | {"signed": True} for axis in target.axes]
        gauges += own or [Gauge(name, target.names, target.measure)]
        targets += [] if own else [signal(gauges[-1].unit, "targets", name) | {"signed": False}]
    bodies, tree = np.array(source.names["body"]), system.topology.tree
    delays = [name in config.actuators and config.actuators[name].delay for name in source.names["actuator"]]
    return Script(
        overrides.values_of(config),
        *(_per_dof(loaded, system, part) for part in ("position", "velocity")),
        randomization.as_tree([delay or 0.0 for delay in delays]),
        {name: signal(None, "signals", name) for name in config.signals},
        targets,
        {name: signal(None, "loss", name, "goal") for name, term in config.loss.items() if term.goal},
        six_axes("motions", bodies[tree.mocap_body].tolist(), "mocap body", ("m", "rad")),
        six_axes("pushes", list(system.body_names), "body", ("N", "N m")),
    ), tuple(gauges)


def _per_dof(loaded: Loaded, system: sim.System, part: str) -> list[Any]:
    """Nothing at all if no joint is named."""
    given = getattr(loaded.config.episode.start or Start(), part)
    values: list[Any] = [0.0] * system.nv * bool(given)
    for name, numbers in given.items():
        with loaded.origin.at("episode", "start", part, name):
            dofs = np.flatnonzero(system.topology.joints.dof_joint == system.source.index("joint", name))
            if len(numbers) != len(dofs):
                raise sim.InputError(
                    f"this joint takes {len(dofs)} numbers, one for each dof, not {len(numbers)}"
                )
        values[dofs[0] : dofs[-1] + 1] = numbers
    return randomization.as_tree(values)
