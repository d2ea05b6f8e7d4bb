"""Levenberg-Marquardt on shared values and a start for each trial, with a loss that forgives outliers.

The starts are eliminated trial by trial, so the cost is in step with the number of trials.
"""

import functools
import operator
from typing import Any, NamedTuple

import jax
import numpy as np

from forcetrack.training.identification import model as models
from forcetrack.training.identification.model import Model
from forcetrack.training.identification.starts import Starts
from forcetrack.training.identification.trials import Trials

_TAIL = 3.0  # [standard deviations] Past this an error counts less and less.
_LONGEST_STEP = 0.25  # of the way from least to most
_PRECISION = 1e-5  # No noise is taken to be below this share of a measurement's size, as float32 is not.
_TRIES = 6  # of a step, each more damped than the last
_SETTLED = 0.05  # A smaller gain in the log-likelihood, for each thousand of cost, is a stall.
_STALLS = 4  # in a row end a search. One alone may only be a step that is still too damped.
_CHUNK = 2**24  # numbers in the slopes of the trials that are simulated at once


class Point(NamedTuple):
    shares: np.ndarray  # (value,)
    changes: np.ndarray  # (trial, direction)


class Noise(NamedTuple):
    sizes: dict[str, float]  # the standard deviation of each measurement
    # How many samples err together. Where a poor model makes that many, a start must not stray from
    # what was measured to make up for it.
    alike: float


class Judged(NamedTuple):
    changes: np.ndarray
    errors: dict[str, np.ndarray]
    costs: np.ndarray


class Normal(NamedTuple):
    """Gauss-Newton's matrix and the gradient of each trial, over the values and then its start."""

    matrix: np.ndarray
    gradient: np.ndarray

    def eliminated(self, count: int, damping: Any) -> tuple["Normal", np.ndarray]:
        """Over the first `count` unknowns, and the map from their step and a 1 to that of each start."""
        own, across = self.matrix[:, count:, count:], self.matrix[:, count:, :count]
        own = own * (1 + np.reshape(damping, (-1, 1, 1)) * np.eye(own.shape[1]))
        answer = -np.linalg.solve(own, np.concatenate([across, self.gradient[:, count:, None]], 2))
        rest = across.mT @ answer
        return Normal(
            self.matrix[:, :count, :count] + rest[..., :-1], self.gradient[:, :count] + rest[..., -1]
        ), answer


class Problem:
    def __init__(self, model: Model, starts: Starts, trials: Trials) -> None:
        self.model, self.starts, self.trials = model, starts, trials
        self.names = [name for name, x in model.measured.items() if not x["start_only"]]
        numbers = trials.actions.shape[1] * (model.scene.nq + 3 * model.scene.nv) * (starts.free.shape[1] + 8)
        parts = -(-len(trials.time) * numbers // _CHUNK)
        self.chunk = -(-len(trials.time) // parts)

    def each(self, function: Any, point: Point, reduce: Any = lambda found, _: found) -> Any:
        """A function of `models` on all trials, a chunk at a time."""
        count, parts = len(self.trials.time), []
        for first in range(0, count, self.chunk):
            rows = np.arange(first, first + self.chunk) % count
            own = jax.tree.map(operator.itemgetter(rows), (self.starts, self.trials, point.changes))
            found = function(self.model, *own[:2], point.shares, own[2])
            parts.append(reduce({name: np.asarray(x, float) for name, x in found.items()}, rows))
        return jax.tree.map(lambda *x: np.concatenate(x)[:count], *parts)

    def errors(self, point: Point) -> dict[str, np.ndarray]:
        """A trial that is not finite is very far off."""
        return {
            name: np.nan_to_num(x, nan=1e9, posinf=1e9, neginf=1e9)
            for name, x in self.each(models.errors, point).items()
        }

    def noise(self, errors: dict[str, np.ndarray], used: np.ndarray) -> Noise:
        """As given, or else from the errors of the samples in `used`, but for their largest tenth."""
        found, alike = {}, 1.0
        for name in self.names:
            sizes, measured = np.sort(abs(errors[name][used > 0]).ravel()), self.trials.measured[name]
            estimate = (
                np.sqrt(np.mean(sizes[: int(0.9 * len(sizes)) + 1] ** 2)) / 0.79
            )  # as of a normal distribution
            least = max(_PRECISION * abs(measured).max(), 0.01 * np.sqrt(np.mean(sizes**2)), 1e-12)
            found[name] = float(self.model.measured[name].get("noise", max(estimate, least)))
            own = np.clip(errors[name] / found[name], -_TAIL, _TAIL) * used[..., None]
            alike = max(alike, np.sum(own.sum(1) ** 2) / (np.sum(own**2) + 1e-30))
        return Noise(found, alike)

    def _squares(self, errors: dict[str, np.ndarray], noise: Noise) -> dict[str, np.ndarray]:
        return {name: np.mean((errors[name] / (_TAIL * noise.sizes[name])) ** 2, 2) for name in self.names}

    def costs(
        self, point: Point, errors: dict[str, np.ndarray], noise: Noise, used: np.ndarray
    ) -> np.ndarray:
        """Of each trial: half the sum of squares while they are small, and growing as a logarithm."""
        each = [
            errors[name].shape[2] * np.log1p(x) * used for name, x in self._squares(errors, noise).items()
        ]
        return _TAIL**2 / 2 * np.sum(each, (0, 2)) + noise.alike / 2 * np.sum(point.changes**2, 1) * used.any(
            1
        )

    def misfit(self, point: Point, used: np.ndarray) -> float:
        """Comparable between points, since a smaller noise has its price."""
        errors = self.errors(point)
        noise = self.noise(errors, used)
        price = sum(errors[name].shape[2] * used.sum() * np.log(x) for name, x in noise.sizes.items())
        return self.costs(point, errors, noise, used).sum() + price

    def normal(self, point: Point, errors: dict[str, np.ndarray], noise: Noise, used: np.ndarray) -> Normal:
        weights = {
            name: np.sqrt(used / (1 + x))[..., None] / noise.sizes[name]
            for name, x in self._squares(errors, noise).items()
        }

        def reduce(slopes: dict[str, np.ndarray], rows: np.ndarray) -> Normal:
            both = [
                np.concatenate([slopes[x], errors[x][rows, ..., None]], 3) * weights[x][rows, ..., None]
                for x in self.names
            ]
            stacked = np.nan_to_num(np.concatenate(both, 2), posinf=0, neginf=0).reshape(
                len(rows), -1, both[0].shape[3]
            )
            products = stacked.mT @ stacked
            return Normal(products[:, :-1, :-1], products[:, :-1, -1])

        matrix, gradient = self.each(models.slopes, point, reduce)
        own = np.pad(point.changes, ((0, 0), (len(point.shares), 0)))
        is_start = np.arange(own.shape[1]) >= len(point.shares)
        return Normal(matrix + noise.alike * np.diag(is_start), gradient + noise.alike * own)

    def _judged(self, point: Point, noise: Noise, used: np.ndarray) -> Judged:
        errors = self.errors(point)
        return Judged(point.changes, errors, self.costs(point, errors, noise, used))

    def descend(self, point: Point, used: np.ndarray, fitted: np.ndarray, iterations: int) -> Point:
        """The values follow the trials in `fitted`, if any, and every trial's start follows its samples in `used`."""
        errors, counted = self.errors(point), fitted if fitted.any() else ~fitted
        damping, own, stalls = 1e-2, np.full(len(fitted), 1e-2), 0
        for _ in range(iterations):
            noise = self.noise(errors, used * counted[:, None])
            normal, before = self.normal(point, errors, noise, used), self.costs(point, errors, noise, used)
            for _ in range(_TRIES):
                reduced, answer = normal.eliminated(len(point.shares), own)
                shares = _stepped(point.shares, Normal(*(x[fitted].sum(0) for x in reduced)), damping)
                moved = self._judged(
                    Point(shares, point.changes + answer @ [*(shares - point.shares), 1]), noise, used
                )
                # A start whose step has led to another sequence of contacts stays where it was.
                stayed = (
                    self._judged(Point(shares, point.changes), noise, used) if point.changes.size else moved
                )
                helped = moved.costs < stayed.costs
                best = jax.tree.map(functools.partial(_by_trial, helped), moved, stayed)
                gain, own = (
                    (before - best.costs) @ counted,
                    np.clip(own * np.where(helped, 0.2, 8), 1e-7, 1e4),
                )
                damping = max(damping * (0.2 if gain > 0 else 8), 1e-7)
                if gain > 0:
                    point, errors = Point(shares, best.changes), best.errors
                    break
            stalls = stalls + 1 if gain < _SETTLED * (1 + before[counted].sum() / 1000) else 0
            if stalls == _STALLS:
                break
        return point


def _by_trial(first: np.ndarray, one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.where(first, one.T, other.T).T


def _stepped(shares: np.ndarray, normal: Normal, damping: float) -> np.ndarray:
    """A value that presses on its bound is held there."""
    free = ~((shares <= 0) & (normal.gradient > 0) | (shares >= 1) & (normal.gradient < 0))
    matrix, diagonal = normal.matrix * np.outer(free, free), np.diag(normal.matrix).clip(0)
    step = -np.linalg.solve(
        matrix + np.diag(damping * diagonal + 1e-9 * diagonal.max() + 1e-30), normal.gradient * free
    )
    return np.clip(shares + step * min(1, _LONGEST_STEP / max(abs(step).max(), 1e-30)), 0, 1)
