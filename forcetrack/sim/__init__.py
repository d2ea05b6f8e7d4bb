"""Differentiable rigid bodies in contact."""

from forcetrack.sim import pipeline
from forcetrack.sim.errors import InputError, SceneError
from forcetrack.sim.loading.scenes import load, loads
from forcetrack.sim.model.state import Health, State
from forcetrack.sim.records.record import Record, load_record
from forcetrack.sim.rollouts import rollout
from forcetrack.sim.system import System

__all__ = [
    "Health",
    "InputError",
    "Record",
    "SceneError",
    "State",
    "System",
    "load",
    "load_record",
    "loads",
    "pipeline",
    "rollout",
]
