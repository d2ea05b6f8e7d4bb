"""From the `controller` section to a network."""

import importlib.util
import sys
import traceback
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import numpy as np

from forcetrack import controllers
from forcetrack.controllers import classical
from forcetrack.errors import UserError, choices
from forcetrack.training.config import schema
from forcetrack.training.config.loader import Loaded
from forcetrack.training.config.schema.learning import CLASSICAL
from forcetrack.training.policies import tuning
from forcetrack.training.policies.tuning import Tuned
from forcetrack.training.tasks import memory_budget
from forcetrack.training.tasks.task import Task

_COPIES = 8  # of its weights, which even one world of training holds
Design = Callable[[int, int, jax.Array], Any]  # (inputs, outputs, key) -> an Equinox module


def classical_kinds(settings: schema.Controller) -> tuple[str, ...]:
    """The kinds among which a controller's classical part is chosen."""
    kind = settings.base if settings.kind == "residual" else settings.kind
    return CLASSICAL if kind == "best" else (kind,) if kind in CLASSICAL else ()


def given_gains(settings: schema.Controller) -> Tuned:
    """With a first guess for each gain that is not given."""
    kinds = classical_kinds(settings)
    if not kinds:
        raise UserError(f"the kind {settings.kind} has no gains")
    own = [name for name, used in zip(classical.GAINS, classical.uses(kinds[0]), strict=True) if used]
    for name, value in (settings.gains or {}).items():
        if name not in own:
            raise UserError(f"{name!r} is no gain of the kind {kinds[0]}; {choices(name, own)}")
        if value < 0 and name not in own[: classical.SIGNED]:
            raise UserError(f"{name} cannot be negative")
    return Tuned(kinds[0], settings.gains or {})


def untrained(
    task: Task, loaded: Loaded, tuned: Tuned | None = None, design: Design | None = None
) -> controllers.Scaled:
    """A classical part has the `tuned` gains, or else those of the config."""
    settings, seed = loaded.config.controller, np.array(loaded.config.seed)
    if settings.kind == "custom":
        with loaded.origin.at("controller", *["module"][: bool(settings.module)]):
            return _custom(task, design or _imported(loaded), seed)
    with loaded.origin.at("controller"):
        memory_budget.require_room(
            _COPIES * 4 * settings.width**2 * settings.depth, "make it narrower or shallower"
        )
    with loaded.origin.at("controller", "gains"):
        base = tuning.network(task, tuned or given_gains(settings)) if classical_kinds(settings) else None
    if settings.kind in CLASSICAL:
        return controllers.Scaled(base, task.scales)
    linear = (
        task.first_law if base is None else np.zeros((task.system.nu, len(task.observed) + len(task.gauges)))
    )
    learned = _learned(
        settings.kind, (settings.width, settings.depth, settings.knots, task.steps), linear, seed
    )
    return controllers.Scaled(learned if base is None else controllers.Residual(base, learned), task.scales)


@eqx.filter_jit
def _learned(kind: str, sizes: tuple[int, ...], linear: Any, seed: Any) -> Any:
    (width, depth, knots, steps), key = sizes, jax.random.key(seed)
    if kind == "sequence":
        return controllers.Sequence(len(linear), knots, steps)
    return (
        controllers.GRU(linear, width, key) if kind == "gru" else controllers.MLP(linear, width, depth, key)
    )


def _blame(error: Exception) -> UserError:
    """A failure in the user's code, with the last line of theirs that it passed."""
    frames = [
        x
        for x in traceback.extract_tb(error.__traceback__)[1:]
        if "site-packages" not in x.filename and "forcetrack/" not in x.filename
    ]
    place = (
        f"{frames[-1].filename}:{frames[-1].lineno}: "
        if frames and not isinstance(error, SyntaxError)
        else ""
    )
    return UserError(f"{place}{type(error).__name__}: {str(error).partition(chr(10))[0]}")


def _imported(loaded: Loaded) -> Design:
    if loaded.config.controller.module is None:
        raise UserError("a custom controller needs module: file.py:Class, or from Python controller=Class")
    path, name = loaded.files["controller", "module"], loaded.config.controller.module.rpartition(":")[2]
    spec: Any = importlib.util.spec_from_file_location(f"forcetrack_custom_{path.stem}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        exec(
            compile(path.read_bytes(), path, "exec"), vars(module)
        )  # A loader would leave bytecode in a run folder.
    except Exception as error:
        raise _blame(error) from None
    if not hasattr(module, name):
        raise UserError(
            f"{path} has no {name!r}; {choices(name, (k for k, x in vars(module).items() if callable(x)))}"
        )
    return getattr(module, name)


def _custom(task: Task, design: Design, seed: Any) -> controllers.Scaled:
    inputs, outputs = len(task.observed), task.system.nu
    try:
        network = design(inputs, outputs, jax.random.key(seed))
        controller = controllers.Scaled(network, task.scales)
        output = jax.eval_shape(
            lambda x: controllers.respond(network, x, controller.start())[0], task.scales.offset
        )
    except Exception as error:
        raise _blame(error) from None
    if getattr(output, "shape", None) != (outputs,):
        raise UserError(
            f"the module returns {getattr(output, 'shape', output)}, but the scene's actuators need ({outputs},)"
        )
    if not jax.tree.leaves(controllers.split(network)[0]):
        raise UserError("there is nothing to train: the module holds no arrays of floats")
    return controller
