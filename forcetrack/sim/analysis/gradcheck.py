"""Whether the gradients of a scene can be trusted, and over how long a horizon.

The probe is one rollout from the start pose under a steady action. Its outcome is a fixed random
mix of the final positions and velocities of the bodies and of the impulses of the contacts.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from forcetrack.sim import pipeline
from forcetrack.sim.dynamics import kinematics
from forcetrack.sim.rollouts import rollout
from forcetrack.sim.system import System

AGREES = 0.01  # The share by which autodiff and finite differences may differ.
CONVERGED = 0.1  # The share by which halving the time step may change a gradient.
_NUDGES = (1e-4, 1e-6, 1e-8)  # A difference counts at the best of these, relative to each value.
_SPEED = 0.05  # [m/s or rad/s] Start speeds this large keep the probe off the kinks at rest.
_PARAMETERS = {
    "body_mass": "body",
    "geom_size": "geom",
    "dof_damping": "joint",
    "dof_friction": "joint",
    "dof_stiffness": "joint",
    "actuator_gain": "actuator",
    "pair_friction": "pair",
    "pair_restitution": "pair",
    "pair_stiffness": "pair",
    "pair_damping": "pair",
}


class Comparison(NamedTuple):
    """Derivatives along one random direction within a group of inputs."""

    group: str
    autodiff: float
    finite_difference: float
    halved_step: float
    verdict: str


class Report(NamedTuple):
    comparisons: list[Comparison]
    horizons: list[tuple[float, float]]  # [s], and the size of the gradient in the start velocity
    silent: list[tuple[str, str]]  # the group and the name of each value with no gradient
    problems: list[str]

    @property
    def passed(self) -> bool:
        return not any(row.verdict in ("not finite", "differs") for row in self.comparisons)


def _outcome(inputs: dict[str, Array], system: System, rows: Array, steps: int, substeps: int) -> Any:
    """After the first `rows` of `steps`, so that all horizons share one compiled program."""
    values = {name: inputs[name] for name in _PARAMETERS}
    system = system.replace(
        parameters=system.parameters.replace(**values, timestep=system.timestep / substeps)
    )
    q = kinematics.integrate(system.topology.joints, system.init_q, inputs["start pose"])
    state = pipeline.init(system, q, inputs["start velocity"])
    record = rollout(system, state, jnp.tile(inputs["action"], (steps, 1)), steps, substeps)
    within = (jnp.arange(steps) < rows)[:, None, None]
    impulses = jnp.where(within, record.pairs.force, 0) * record.duration
    if record.listed is None:
        impulses = impulses.sum(0)
    else:  # A row that is not in use has no force.
        impulses = jnp.zeros((len(record.pair_geoms), 3)).at[record.listed].add(impulses)
    parts = jnp.concatenate(
        [record.positions[rows - 1].ravel(), record.velocities[rows - 1], impulses.ravel()]
    )
    return parts @ np.random.default_rng(0).normal(size=parts.size), record


_value = jax.jit(lambda *arguments: _outcome(*arguments)[0], static_argnums=(3, 4))
_gradient = jax.jit(jax.grad(_outcome, has_aux=True), static_argnums=(3, 4))


def check(system: System, seconds: float = 0.5, seed: int = 0) -> Report:
    """In float64, since finite differences need it."""
    with jax.enable_x64(True):
        system, rng = (jax.tree.map(lambda x: jnp.asarray(x, float), system), np.random.default_rng(seed))
        steps = max(round(seconds / float(system.timestep)), 1)
        low, high = np.asarray(system.parameters.actuator_control_range).T
        inputs = {
            "start pose": np.zeros(system.nv),
            "start velocity": _SPEED * rng.normal(size=system.nv),
            "action": np.clip(0.1 * rng.normal(size=system.nu), low + 1e-3, high - 1e-3),
            **{name: np.asarray(getattr(system.parameters, name)) for name in _PARAMETERS},
        }
        (gradient, record), (halved, _) = (_gradient(inputs, system, steps, steps, n) for n in (1, 2))
        comparisons = []
        for group, value in inputs.items():
            along = rng.normal(size=value.shape) * (value if group in _PARAMETERS else 1)
            if along.any():
                differences = [
                    np.subtract(
                        *(
                            _value({**inputs, group: value + x * along}, system, steps, steps, 1)
                            for x in (nudge, -nudge)
                        )
                    )
                    / (2 * nudge)
                    for nudge in _NUDGES
                ]
                comparisons.append(
                    _compare(
                        group, np.sum(gradient[group] * along), differences, np.sum(halved[group] * along)
                    )
                )
        horizons = [
            (
                rows * float(system.timestep),
                float(np.linalg.norm(_gradient(inputs, system, rows, steps, 1)[0]["start velocity"])),
            )
            for rows in sorted({max(steps >> k, 1) for k in range(6)})
        ]
        return Report(comparisons, horizons, _silent(system, inputs, gradient), record.problems())


def _compare(group: str, ours: Any, differences: list[Any], halved: Any) -> Comparison:
    difference = min(differences, key=lambda x: abs(x - ours))
    if not np.isfinite(ours):
        verdict = "not finite"
    elif not np.isclose(ours, difference, AGREES, 1e-5):
        verdict = "differs"
    else:
        verdict = "ok" if np.isclose(ours, halved, CONVERGED, 1e-4) else "depends on the time step"
    return Comparison(group.replace("_", " "), float(ours), float(difference), float(halved), verdict)


def _silent(system: System, inputs: dict[str, Any], gradient: dict[str, Any]) -> list[tuple[str, str]]:
    """Among the actions, and the parameters that are not zero."""
    names: dict[str, Any] = {**system.source.names, "pair": [" with ".join(x) for x in system.pair_names]}
    names["joint"] = [names["joint"][joint] for joint in system.topology.joints.dof_joint]
    found = []
    for group, kind in {"action": "actuator", **_PARAMETERS}.items():
        heard: dict[str, bool] = {}
        for name, value, slope in zip(names[kind], inputs[group], np.asarray(gradient[group]), strict=True):
            if np.any(value):
                heard[name] = heard.get(name, False) or bool(np.any(abs(slope * value) > 1e-9))
        found += [(group.replace("_", " "), name) for name, has in heard.items() if not has]
    return found
