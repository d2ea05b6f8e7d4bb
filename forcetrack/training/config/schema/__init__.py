"""What a task file may say. The descriptions here become the reference in the manual. Imports no JAX."""

from forcetrack.training.config.schema.base import Section, Spread
from forcetrack.training.config.schema.learning import Controller, Observation, Term, Train
from forcetrack.training.config.schema.physics import Physics
from forcetrack.training.config.schema.signals import Signal, Target
from forcetrack.training.config.schema.task import Config

__all__ = [
    "Config",
    "Controller",
    "Observation",
    "Physics",
    "Section",
    "Signal",
    "Spread",
    "Target",
    "Term",
    "Train",
]
