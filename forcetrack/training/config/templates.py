"""A task for a user to start from."""

import json
import os
import string
from pathlib import Path

from forcetrack import files, menagerie
from forcetrack.errors import UserError, choices
from forcetrack.training.config import loader, schema

_HEADER = "# yaml-language-server: $schema=task.schema.json\n"
_TASK = string.Template("""\
# Units are SI. `forcetrack inspect task.yaml` shows what this comes to. Any key can be overridden on
# the command line, such as targets.press.value=2.
scene: $scene

# A pair that is not listed is rigid. Any physical value may be drawn anew for each episode,
# as {uniform: [a, b]} or {log_uniform: [a, b]}.
contacts:
  - {between: $pair, stiffness: 2.0e4, damping: 20}
# bodies: {$body: {mass: {uniform: [0.8, 1.2]}}}
# actuators: {$actuator: {delay: 0.004}}

targets:
  press: {between: $pair, kind: constant, value: 5}
  # press: {between: $pair, kind: sine, mean: 5, amplitude: 2, frequency: 1}
  # press: {between: $pair, kind: random, range: [2, 8], every: 0.5, blend: 0.1}
  # press: {between: $pair, kind: recording, file: plate.csv, column: Fz}

# With no observations, the controller sees the exact gap, force error and joints.
# observations:
#   force: {noise: 0.05, delay: 0.008, history: 3}
#   target: {ahead: [0, 0.012]}
#   gap:
#   joint_velocity:
#   action: {history: 3}

# The loss has terms for the force, an open gap, the approach and the peak. Others are added by name.
# loss:
#   force: {shape: square, weighting: even}
#   smoothness: 0.1

episode: {seconds: 2}
# With late or noisy sensors, try residual. There are also gru, sequence, pi, impedance, admittance and custom.
controller: {kind: mlp}
train: {updates: 300, worlds: 16, learning_rate: 0.02, warmup: 20}
seed: 0
""")


def _names_in(scene: str | os.PathLike[str]) -> dict[str, str]:
    """The nearest pair that an actuator can press together, the first actuator, and a body."""
    from forcetrack import sim
    from forcetrack.sim.analysis import linearization
    from forcetrack.sim.sensors import force_channels

    system = sim.load(scene)
    if not (system.nu and system.pair_names):
        raise UserError(f"{scene}: a task needs a scene with an actuator, and two geoms that can touch")
    rest = linearization.linearize(
        system, [force_channels.Gauge("", pair, "normal") for pair in system.pair_names]
    )
    driven = abs(rest.opening @ rest.drive).max(1) > 1e-9
    pair = system.pair_names[(rest.gaps + 1e3 * ~driven).argmin()][::-1]
    return {
        "pair": json.dumps(pair),
        "body": json.dumps(system.body_names[-1]),
        "actuator": json.dumps(system.source.names["actuator"][0]),
    }


def write(folder: Path, like: str | None = None, scene: str | os.PathLike[str] | None = None) -> Path:
    """Nothing that is in the folder is written over."""
    if like and like not in loader.shipped():
        raise UserError(f"no shipped task {like!r}; {choices(like, loader.shipped())}")
    shipped, made = loader.load_config(like or "ball_hold"), {}
    if scene:
        name = (
            scene if menagerie.is_named(scene) else os.path.relpath(Path(scene).resolve(), folder.resolve())
        )
        text = _TASK.substitute(_names_in(scene), scene=json.dumps(name))
    else:
        made[shipped.scene.name] = shipped.scene.read_text(encoding="utf-8")
        own = shipped.origin.path.read_text(encoding="utf-8").replace(
            str(shipped.config.scene), shipped.scene.name
        )
        text = (
            own
            if like
            else _TASK.substitute(
                scene=shipped.scene.name, pair="[ball, floor]", body="ball", actuator="lift"
            )
        )
    made |= {
        "task.schema.json": json.dumps(schema.Config.model_json_schema(), indent=1),
        "task.yaml": _HEADER + text,
    }
    for name in (name for name in made if (folder / name).exists()):
        raise UserError(f"{folder / name} exists already; choose another folder")
    for name, content in made.items():
        files.write_atomically(folder / name, content.encode())
    return folder / "task.yaml"
