"""Equinox modules that turn an observation into an action."""

from forcetrack.controllers.mlp import MLP
from forcetrack.controllers.scaled import Scaled, Scales

__all__ = ["MLP", "Scaled", "Scales"]
