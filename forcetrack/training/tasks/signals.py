"""The value of a signal at any times."""

import logging
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from forcetrack.training.config.loader import Loaded
from forcetrack.training.config.schema import Signal
from forcetrack.training.config.schema.base import Keys
from forcetrack.training.data import recordings
from forcetrack.training.tasks import randomization
from forcetrack.training.tasks.randomization import Draw

MOST_LEVELS = 10**6
_log = logging.getLogger("forcetrack.training")


def build(loaded: Loaded, keys: Keys, signal: Signal, timestep: float, unit: str | None) -> dict[str, Any]:
    """The pytree of the signal at `keys`, whose values are in the SI `unit` if that is known."""
    tree = randomization.as_tree({name: getattr(signal, name) for name in Signal.model_fields})
    seconds = loaded.config.episode.seconds
    if signal.range and signal.every:
        if seconds / signal.every > MOST_LEVELS:
            raise loaded.origin.error((*keys, "every"), f"an episode may have at most {MOST_LEVELS} levels")
        low, high = (np.full(math.ceil(seconds / signal.every) + 2, bound) for bound in signal.range)
        tree["levels"] = Draw(low, high)
    if signal.file:
        with loaded.origin.at(*keys):
            table = recordings.read(loaded.files[*keys, "file"])
            times = table.times(signal.time, signal.rate)
            values = table.column(signal.column, signal.unit, unit, other_than=signal.time)
        times, start = times - times[0], signal.start or 0.0
        end = signal.end or times[-1]
        if not start < end <= times[-1] + timestep:
            problem = f"start and end must lie in that order within the recording's {times[-1]:g} s"
            raise loaded.origin.error((*keys, "end" if signal.end else "start"), problem)
        if not signal.repeat and end - start < seconds - 0.02:
            _log.warning(
                "%s: the recording ends at %g s, so its last value is held",
                loaded.origin.place(keys),
                end - start,
            )
        grid = np.linspace(
            start, min(end, start + 2 * seconds), max(round(min(end - start, 2 * seconds) / timestep), 1) + 1
        )
        samples = np.interp(grid, times, values)
        tree = randomization.as_tree(
            {"kind": signal.kind, "fade": signal.fade, "scale": 1.0 if signal.scale is None else signal.scale}
        )
        tree |= {"samples": samples, "every": np.array(grid[1] - grid[0]), "repeat": bool(signal.repeat)}
    return tree | {"seconds": np.array(seconds)}


def _between(samples: Array, place: Array, blend: Any) -> Array:
    """`blend` maps the way from one sample to the next onto the share of the next."""
    index = jnp.clip(jnp.floor(place), 0, len(samples) - 2)
    first, second = (samples.at[index.astype(int) + i].get(mode="promise_in_bounds") for i in (0, 1))
    return first + blend(jnp.clip(place - index, 0, 1)) * (second - first)


def cycles(signal: dict[str, Any], time: Array) -> Array | None:
    """How many periods have passed, if the signal has any."""
    match signal["kind"]:
        case "sine":
            return signal["frequency"] * time + signal.get("phase", 0)
        case "gait":
            return time / signal["period"] + signal.get("phase", 0)
        case "chirp":
            first, last = signal["frequencies"]
            return time * (first + (last - first) * time / (2 * signal["seconds"]))
        case "recording" if signal["repeat"]:
            return time / (signal["every"] * (len(signal["samples"]) - 1))
    return None


def _eased(way: Array) -> Array:
    share = jnp.clip(way, 0, 1)
    return share**2 * (3 - 2 * share)


def value(signal: dict[str, Any], time: Array, named: dict[str, Any]) -> Array:
    return _whole(signal, time, named) * (_eased(time / signal["fade"]) if "fade" in signal else 1)


def _whole(signal: dict[str, Any], time: Array, named: dict[str, Any]) -> Array:
    base, turns = signal.get("mean", 0) + jnp.zeros_like(time), cycles(signal, time)
    match signal["kind"]:
        case "constant":
            return base + signal["value"]
        case "steps" | "ramp":
            times, values = signal["times"], signal["values"]
            for i in range(1, len(times)):
                share = jnp.clip((time - times[i - 1]) / (times[i] - times[i - 1]), 0, 1)
                base += (values[i] - values[i - 1]) * (
                    share if signal["kind"] == "ramp" else time >= times[i]
                )
            return base + values[0]
        case "sine" | "chirp" if turns is not None:
            return base + signal["amplitude"] * jnp.sin(2 * jnp.pi * turns)
        case "gait" if turns is not None:
            stance = turns % 1 / signal.get("duty", 0.5)
            return jnp.where(stance < 1, signal["peak"] * jnp.sin(jnp.pi * stance), 0.0)
        case "random":
            rate = signal["every"] / jnp.maximum(signal.get("blend", 0), 1e-6 * signal["every"])
            return _between(
                signal["levels"], time / signal["every"], lambda way: _eased(1 - (1 - way) * rate)
            )
        case "recording":
            place = time / signal["every"] if turns is None else turns % 1 * (len(signal["samples"]) - 1)
            return signal["scale"] * _between(signal["samples"], place, lambda way: way)
        case _:
            return base + sum(
                weight * value(named[name], time, named) for name, weight in signal["of"].items()
            )
