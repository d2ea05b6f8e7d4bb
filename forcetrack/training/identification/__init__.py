"""Fit physical values to recorded trials."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from scipy.stats import qmc

from forcetrack.training.config.loader import Loaded, load_experiment, written
from forcetrack.training.config.schema import Physics, Spread
from forcetrack.training.config.schema.base import find
from forcetrack.training.identification import model as models
from forcetrack.training.identification import starts, uncertainty
from forcetrack.training.identification import trials as recorded
from forcetrack.training.identification.fitting import Normal, Point, Problem
from forcetrack.training.identification.results import Fit, Shown
from forcetrack.training.tasks import memory_budget, randomization
from forcetrack.training.tasks.overrides import apply, build_system, load_scene, values_of
from forcetrack.training.tasks.randomization import Draw

__all__ = ["Fit", "identify"]

_GUESSES = 64  # that are screened for the further starts
# A long trial has many false fits, such as one that is a whole bounce late. So a search sees ever more of each.
_HORIZONS = (1 / 8, 1 / 4, 1 / 2, 1)


def identify(
    config: str | os.PathLike[str] | dict[str, Any] | Loaded,
    overrides: Sequence[str] = (),
    *,
    trials: Sequence[Mapping[str, Any]] | None = None,
) -> Fit:
    """`config` is a file or a dict. `trials` may hold each trial's arrays by column name, in place of files."""
    loaded = config if isinstance(config, Loaded) else load_experiment(config, overrides)
    settings, scene = loaded.config, load_scene(loaded)
    system = build_system(loaded, scene)
    data, names = recorded.load(loaded, system, trials)
    model = models.Model(scene, values_of(settings), randomization.as_tree(settings.measured))
    unknowns = _unknowns(loaded, model)
    guess = np.array([_first_share(spread) for spread in unknowns.values()])
    size = 40 * data.actions.shape[1] * (system.nq + system.nv) * (len(guess) + 2 * system.nv)
    with loaded.origin.at("trials"):
        memory_budget.require_room(size, "cut the trials into shorter ones")
    first = starts.estimate(
        system, settings.measured, _as_simulated(model.at(guess), data), settings.search.refine
    )
    problem, random = Problem(model, first, data), np.random.default_rng(settings.search.seed)
    held = int(
        np.clip(round(settings.search.holdout * len(names)), settings.search.holdout > 0, len(names) - 1)
    )
    fitted = random.permutation(len(names)) >= held
    point = _search(problem, guess, fitted, settings.search, random)
    return _result(loaded, problem, point, fitted, unknowns, names)


def _unknowns(loaded: Loaded, model: models.Model) -> dict[str, Spread]:
    """By dotted name, in the order of the shares."""
    spreads = {".".join(map(str, keys)): spread for keys, spread in find(loaded.config, Spread)}
    leaves = jax.tree.leaves_with_path(
        (model.values, {"measured": model.measured}), lambda x: isinstance(x, Draw)
    )
    names = [
        jax.tree_util.keystr(path[1:], simple=True, separator=".")
        for path, x in leaves
        if isinstance(x, Draw)
    ]
    return {_readable(loaded, name): spreads[name] for name in names}


def _readable(loaded: Loaded, name: str) -> str:
    """A contact is called by its pair, and a list of one number needs no index."""
    section, *rest = name.split(".")
    if section == "contacts":
        return ".".join([section, "-".join(loaded.config.contacts[int(rest[0])].between), *rest[1:]])
    singles = [
        ".".join(map(str, (*keys, 0))) for keys, numbers in find(loaded.config, list) if len(numbers) == 1
    ]
    return name.removesuffix(".0") if name in singles else name


def _first_share(spread: Spread) -> float:
    scaled = np.log if spread.is_log else float
    low, high, start = map(scaled, (*spread.bounds, spread.middle if spread.start is None else spread.start))
    return (start - low) / (high - low)


def _as_simulated(model: models.Model, data: recorded.Trials) -> recorded.Trials:
    undone = {
        name: (x - np.array(model.measured[name]["offset"])) / model.measured[name]["scale"]
        for name, x in data.measured.items()
    }
    return data._replace(measured=undone)


def _search(problem: Problem, guess: np.ndarray, fitted: np.ndarray, settings: Any, random: Any) -> Point:
    data, unmoved = problem.trials, np.zeros(problem.starts.free.shape[:2])
    spans = [
        data.present
        * (data.time <= np.maximum(share * data.time[:, -1:], data.time[:, :8].max(1, keepdims=True)))
        for share in _HORIZONS
    ]

    def misfit(point: Point, span: np.ndarray) -> float:
        return problem.misfit(point, span * fitted[:, None])

    def searched(shares: np.ndarray, spans: list[np.ndarray]) -> Point:
        point = Point(shares, unmoved)
        for span in spans:
            point = problem.descend(
                point,
                span,
                fitted,
                settings.iterations if span is spans[-1] else -(-settings.iterations // 4),
            )
        return point

    others = qmc.LatinHypercube(len(guess), rng=random).random(_GUESSES * (settings.starts > 1))
    others = sorted(others, key=lambda shares: misfit(Point(shares, unmoved), spans[-2]))[
        : settings.starts - 1
    ]
    found = [searched(shares, spans[i % 2 * 2 :]) for i, shares in enumerate([guess, *others])]
    best = min(found, key=lambda point: misfit(point, spans[-1]))
    return (
        problem.descend(best, data.present, fitted & False, settings.iterations // 2)
        if unmoved.size
        else best
    )


def _problems(names: list[str], shares: np.ndarray, groups: list[list[int]]) -> Iterator[str]:
    for group in groups:
        if len(group) == 1:
            yield f"the data say next to nothing of {names[group[0]]}"
        else:
            listed = " and ".join([", ".join(names[i] for i in group[:-1]), names[group[-1]]])
            yield f"{listed} cannot be told apart: they can change together and fit as well. Fix one, or vary the trials"
    for i in np.flatnonzero((shares <= 0) | (shares >= 1)):
        yield f"{names[i]} ended on its bound"


def _result(
    loaded: Loaded,
    problem: Problem,
    point: Point,
    fitted: np.ndarray,
    unknowns: dict[str, Spread],
    names: list[str],
) -> Fit:
    data, errors, model = problem.trials, problem.errors(point), problem.model.at(point.shares)
    noise = problem.noise(errors, data.present * fitted[:, None])
    normal = problem.normal(point, errors, noise, data.present)
    known = uncertainty.estimate(
        Normal(*(x[fitted] / noise.alike for x in normal.eliminated(len(unknowns), 1e-9)[0]))
    )
    values = {}
    for (name, spread), share, error in zip(unknowns.items(), point.shares, known.errors, strict=True):
        value, guess, nudged = (
            float(Draw.of(spread).at(x)) for x in (share, _first_share(spread), share + 1e-6)
        )
        values[name] = {
            "value": value,
            "standard_error": float(error * (nudged - value) / 1e-6),
            "first_guess": guess,
        }

    def rms(errors: np.ndarray, trials: np.ndarray) -> float | None:
        squares = np.sum(errors[trials] ** 2, 2)[data.present[trials] > 0]
        return float(np.sqrt(squares.mean())) if trials.any() else None

    raw, predicted = (
        problem.errors(point._replace(changes=0 * point.changes)),
        problem.each(models.predictions, point),
    )
    system = apply(model.scene, model.values)
    units = {
        name: ", ".join(dict.fromkeys(recorded.layout(system, loaded.config.measured[name])))
        for name in problem.names
    }
    report = {
        "values": values,
        "errors": {
            name: {
                "unit": unit,
                "fitted": rms(errors[name], fitted),
                "held_out": rms(errors[name], ~fitted),
                "held_out_raw_start": rms(raw[name], ~fitted),
            }
            for name, unit in units.items()
        },
        "inseparable": [[list(values)[i] for i in group] for group in known.open],
        "problems": list(_problems(list(values), point.shares, known.open)),
        "fitted_trials": int(fitted.sum()),
        "held_out_trials": int((~fitted).sum()),
    }
    for name in (name for name in units if loaded.config.measured[name].kind == "rotation"):
        predicted[name] *= np.sign(np.sum(predicted[name] * data.measured[name], 2, keepdims=True))
        units[name] = "w, x, y, z"
    lengths = data.present.sum(1).astype(int)
    shown = [
        Shown(
            name,
            not fitted[i],
            data.time[i, :n],
            *({key: x[i, :n] for key, x in own.items()} for own in (data.measured, predicted)),
        )
        for i, (name, n) in enumerate(zip(names, lengths, strict=True))
    ]
    plain = jax.tree.map(
        lambda x: float(f"{x:.6g}") if isinstance(x, np.ndarray | np.floating) else x, model.values
    )
    sections = {name: x for name, x in written(Physics.model_validate(plain)).items() if x}
    return Fit(system, sections, report, shown, units)
