"""Sections of a task as pytrees, in which a spread is drawn anew for each episode."""

from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax import Array
from pydantic import BaseModel

from forcetrack.training.config.schema import Spread


class Draw(eqx.Module):
    low: Any
    high: Any
    is_log: bool = eqx.field(static=True, default=False)

    @classmethod
    def of(cls, spread: Spread) -> "Draw":
        low, high = map(np.array, spread.bounds)
        return cls(low, high, spread.is_log)

    def at(self, share: Any) -> Any:
        """From `low` at 0 to `high` at 1."""
        return (
            self.low ** (1 - share) * self.high**share
            if self.is_log
            else self.low + share * (self.high - self.low)
        )


def _is_draw(node: Any) -> bool:
    return isinstance(node, Draw)


def as_tree(node: Any) -> Any:
    """Dicts and lists of arrays, which are traced, so that a changed number compiles nothing."""
    if isinstance(node, Spread):
        return Draw.of(node)
    if isinstance(node, BaseModel | dict):
        return {name: as_tree(child) for name, child in dict(node).items() if child is not None}
    if isinstance(node, list):
        return [as_tree(child) for child in node]
    return np.array(node) if isinstance(node, float) else node


def count(tree: Any) -> int:
    """How many numbers are drawn."""
    return sum(x.low.size for x in jax.tree.leaves(tree, _is_draw) if _is_draw(x))


def at(tree: Any, shares: Any) -> Any:
    """With each drawn number at its own share of the way from least to most."""
    leaves, structure = jax.tree.flatten(tree, _is_draw)
    ends = np.cumsum(list(map(count, leaves)))
    return structure.unflatten(
        x.at(shares[end - x.low.size : end].reshape(x.low.shape)) if _is_draw(x) else x
        for x, end in zip(leaves, ends, strict=True)
    )


def middle(tree: Any) -> Any:
    return at(tree, np.full(count(tree), 0.5))


def draw(tree: Any, key: Array) -> Any:
    return at(tree, jax.random.uniform(key, (count(tree),)))
