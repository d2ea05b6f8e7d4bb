"""A trained controller as ONNX or StableHLO, with all but the sensors inside."""

import json
import os
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from forcetrack import files
from forcetrack.training.runs.run import Run


class Deployed:
    """`(observation, memory) -> (action, next memory)` on flat arrays. The first memory is all zeros.

    The observation holds the newest reading of each sensor, and the history is kept in the memory.
    With nothing to remember, it is `(observation,) -> (action,)`.
    """

    def __init__(self, run: Run) -> None:
        self.run, self.sensors = run, run.task.sensors
        starts = np.cumsum([0, *(x.size * len(x.ages) for x in self.sensors)])
        self.newest = np.concatenate(
            [start + np.arange(x.size) for start, x in zip(starts, self.sensors, strict=False)]
        )
        past = [np.zeros((x.ages[-1], x.size), np.float32) for x in self.sensors]
        started = np.zeros(1 * any(map(len, past)), np.float32)
        self.first, self.unravel = ravel_pytree((run.controller.start(), past, started))
        self.inputs = {"observation": len(self.newest)} | (
            {"memory": len(self.first)} if len(self.first) else {}
        )
        self.outputs = ["action", "next_memory"][: len(self.inputs)]

    def __call__(self, observation: Array, memory: Any = None) -> tuple[Array, ...]:
        own, past, started = self.unravel(self.first if memory is None else self.first + memory)
        readings, shown = (
            jnp.split(observation, np.cumsum([x.size for x in self.sensors[:-1]], dtype=int)),
            [],
        )
        for i, (sensor, reading) in enumerate(zip(self.sensors, readings, strict=True)):
            line = [reading, *(jnp.where(started > 0, row, reading) for row in past[i])]
            shown, past[i] = shown + [line[age] for age in sensor.ages], line[:-1]
        action, own = self.run.controller(jnp.concatenate(shown), own)
        after = ravel_pytree((own, past, np.ones(len(started), np.float32)))[0] - self.first
        return (action, after)[: len(self.outputs)]

    def metadata(self) -> dict[str, Any]:
        task, config = self.run.task, self.run.config
        names, units = zip(*(task.observed[i] for i in self.newest), strict=True)
        sensed = {
            name: x.model_dump(include={"kind", "filter", "delay"}, exclude_none=True)
            for name, x in (config.observations or {}).items()
        }
        return {
            "control_rate": float(f"{1 / float(task.period):.6g}"),
            "input_names": names,
            "input_units": units,
            "output_names": task.system.source.names["actuator"],
            "output_units": ["ctrl"] * task.system.nu,
            "memory_size": len(self.first),
            "sensors": sensed,
            "controller": config.controller.kind,
        }


def export(run: Run, path: str | os.PathLike[str]) -> None:
    """An `.onnx` file holds its metadata. A `.stablehlo` file is a serialised `jax.export`, with a `.json` beside it."""
    form, path, deployed = files.ending(path, files.CONTROLLERS), Path(path), Deployed(run)
    shapes = [jax.ShapeDtypeStruct((size,), run.task.lift.dtype) for size in deployed.inputs.values()]
    with jax.default_matmul_precision("highest"):
        if form == "onnx":
            from forcetrack.training.exporting.to_onnx import convert

            data = convert(
                jax.make_jaxpr(deployed)(*shapes),
                list(deployed.inputs),
                deployed.outputs,
                deployed.metadata(),
            )
        else:
            data = jax.export.export(jax.jit(deployed.__call__), platforms=("cpu", "cuda"))(
                *shapes
            ).serialize()
            files.write_atomically(
                path.with_name(f"{path.name}.json"), json.dumps(deployed.metadata(), indent=1).encode()
            )
    files.write_atomically(path, bytes(data))
