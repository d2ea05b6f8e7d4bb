"""The compiled MuJoCo model behind a system, and the names in it."""

import dataclasses
from functools import cached_property
from typing import Any

import numpy as np

from forcetrack.errors import choices
from forcetrack.sim.errors import SceneError

_COUNTS = {
    "actuator": "nu",
    "body": "nbody",
    "equality": "neq",
    "geom": "ngeom",
    "joint": "njnt",
    "key": "nkey",
    "site": "nsite",
    "tendon": "ntendon",
}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Source:
    """Sources with the same names are equal, so loading a scene again recompiles nothing."""

    model: Any  # a mujoco.MjModel that nothing else holds
    label: str  # for messages
    by_density: tuple[bool, ...]  # whether the mass of each geom follows its size

    @cached_property
    def names(self) -> dict[str, tuple[str, ...]]:
        """By kind. What has no name is called by its kind and number, such as `geom3`."""
        return {
            kind: tuple(
                getattr(self.model, kind)(index).name or f"{kind}{index}"
                for index in range(getattr(self.model, count))
            )
            for kind, count in _COUNTS.items()
        }

    @cached_property
    def _identity(self) -> tuple[Any, ...]:
        model = self.model
        tables = model.geom_type, model.site_bodyid, model.site_pos, model.key_qpos, model.key_qvel
        return (*self.names.values(), self.by_density, *(table.tobytes() for table in tables))

    def __hash__(self) -> int:
        return hash(self.names["geom"])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Source) and self._identity == other._identity

    def index(self, kind: str, name: str) -> int:
        if name not in self.names[kind]:
            raise SceneError(f"{self.label}: no {kind} {name!r}; {choices(str(name), self.names[kind])}")
        return self.names[kind].index(name)

    def geoms(self, name: str) -> np.ndarray:
        """The geom of this name, or else all the geoms of the body of this name."""
        if name in self.names["geom"]:
            return np.array([self.index("geom", name)])
        if name in self.names["body"]:
            return np.flatnonzero(self.model.geom_bodyid == self.index("body", name))
        valid = choices(str(name), self.names["geom"] + self.names["body"])
        raise SceneError(f"{self.label}: no geom or body {name!r}; {valid}")

    def sides(self, pairs: np.ndarray, first: str, second: str | None) -> np.ndarray:
        """For each pair: 1 if `first` names its second geom, -1 if its first, and 0 if it is unmeant."""
        ours = np.isin(pairs, self.geoms(first))
        theirs = ~ours if second is None else np.isin(pairs, self.geoms(second))
        sides = (ours[:, 1] & theirs[:, 0]).astype(int) - (ours[:, 0] & theirs[:, 1])
        if not sides.any():
            raise SceneError(
                f"{self.label}: {first!r} can never touch {'anything' if second is None else repr(second)}; "
                "check contype, conaffinity and excludes, or list them in a <pair>"
            )
        return sides
