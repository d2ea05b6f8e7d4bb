"""Hybrid force and position control about the start pose: PI, impedance and admittance.

All three are one law with some gains at zero. Forces are in units of each target's largest value, time in
response times, and lengths in how far that force moves the mass behind the contact in that time.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from forcetrack.controllers.learned import MLP

RESPONSE = 10  # [control steps] The time in which a controller is expected to react.
_TOUCH = 0.05  # The force above which a contact counts as made.

# The first guess of each gain, and the kinds that use it if not all do.
GAINS: dict[str, tuple[Any, ...]] = {
    "feedforward": (1.0,),  # of the target
    "lead": (0.0,),  # of its change by the second time `ahead`
    "foresight": (0.0,),  # of its change by the last
    "preload": (0.0,),
    "damping": (1.0,),  # along the contact
    "stiffness": (0.03,),  # along the contact, toward the start pose
    "approach": (0.3,),  # the pull of an open gap
    "reach": (30.0,),  # the gap beyond which that pull stays as it is
    "posture_stiffness": (0.1,),  # in the motions that leave the contacts as they are
    "posture_damping": (0.5,),
    "joint_stiffness": (0.01,),
    "joint_damping": (0.1,),
    "smoothing": (1.0, "pi", "admittance"),  # [control steps] of the force error
    "kp": (0.1, "pi"),
    "kd": (0.01, "pi"),
    "ki": (0.5, "pi"),
    "windup": (3.0, "pi"),  # the largest integral
    "free": (0.1, "pi", "admittance"),  # the share of the error that is integrated out of contact
    "admittance": (1.0, "admittance"),  # how fast the force error moves the goal of `stiffness`
    "leak": (0.01, "admittance"),  # how fast that goal returns
}
SIGNED = 4  # The first gains may have either sign, and the others are held as logarithms.
_IS_SIGNED = np.arange(len(GAINS)) < SIGNED
_PACE = 0.2  # A signed gain moves by this for each e-fold of the others.


class Wiring(NamedTuple):
    """Linear maps from the normalised observation, which follow from the scene and do not learn."""

    # The force error; the target now, soon and later; the gap; the travel and speed along the contact.
    contact: Float[Array, "7 gauge observation"]
    motion: Float[Array, "4 actuator observation"]  # the outputs for posture and joint gains of 1
    press: Float[Array, "actuator gauge"]  # the output that adds a unit of each force
    nominal: Float[Array, " gauge"]  # the force for an output of zero
    used: Float[Array, " gain"]  # 1 for the gains of this kind


def uses(kind: str) -> np.ndarray:
    return np.array([kind in gain[1:] or len(gain) == 1 for gain in GAINS.values()], float)


def encode(gains: dict[str, float]) -> np.ndarray:
    """The weights for these gains, and the first guesses of the others."""
    values = np.array([gains.get(name, gain[0]) for name, gain in GAINS.items()])
    return np.where(_IS_SIGNED, values / _PACE, np.log(np.maximum(values, 1e-12)))


def decode(weights: Any) -> Array:
    return jnp.where(_IS_SIGNED, _PACE * weights, jnp.exp(jnp.minimum(weights, 20)))


class Classical(eqx.Module):
    weights: Float[Array, " gain"]
    wiring: Wiring

    @property
    def gains(self) -> dict[str, Array]:
        return dict(zip(GAINS, decode(self.weights) * self.wiring.used, strict=True))

    def start(self) -> Array:
        return jnp.zeros((3, len(self.wiring.nominal)))

    def __call__(self, observation: Array, memory: Array) -> tuple[Array, Array]:
        gain, wiring, (smooth, integral, goal) = self.gains, self.wiring, memory
        error, target, soon, later, gap, travel, speed = wiring.contact @ observation
        change = (error - smooth) / (1 + gain["smoothing"])
        smooth += change
        touching = abs(error + target + wiring.nominal) > _TOUCH
        missed = smooth * jnp.where(touching, 1.0, jnp.minimum(gain["free"], 1)) / RESPONSE
        integral = jnp.clip(integral + gain["ki"] * missed, -gain["windup"], gain["windup"])
        goal = (goal + gain["admittance"] * missed) / (1 + gain["leak"] / RESPONSE)
        force = (
            gain["feedforward"] * target + gain["lead"] * soon + gain["foresight"] * later + gain["preload"]
        )
        force += gain["approach"] * jnp.minimum(gap, gain["reach"]) + gain["damping"] * speed
        force += (
            gain["stiffness"] * (travel - goal)
            - gain["kp"] * smooth
            - gain["kd"] * RESPONSE * change
            - integral
        )
        holds = jnp.stack(
            [gain[f"{part}_{what}"] for part in ("posture", "joint") for what in ("stiffness", "damping")]
        )
        return wiring.press @ force + holds @ (wiring.motion @ observation), jnp.stack(
            [smooth, integral, goal]
        )


class Residual(eqx.Module):
    """A classical controller, and a network that sees its memory and adds to its output."""

    classical: Classical
    learned: MLP

    def start(self) -> Array:
        return self.classical.start()

    def __call__(self, observation: Array, memory: Array) -> tuple[Array, Array]:
        output, memory = self.classical(observation, memory)
        return output + self.learned(jnp.concatenate([observation, memory[1]])), memory
