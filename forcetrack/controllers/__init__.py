"""Equinox modules that turn an observation into an action.

A network works in units near 1, and is called as `network(observation)`. One with a method `start()`,
which gives its first memory, is called as `network(observation, memory)` and returns its next memory too.
"""

from forcetrack.controllers.classical import Classical, Residual, Wiring
from forcetrack.controllers.learned import GRU, MLP, Sequence
from forcetrack.controllers.scaled import Scaled, Scales, respond, split

__all__ = [
    "GRU",
    "MLP",
    "Classical",
    "Residual",
    "Scaled",
    "Scales",
    "Sequence",
    "Wiring",
    "respond",
    "split",
]
