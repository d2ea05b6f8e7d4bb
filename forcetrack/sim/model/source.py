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

# What a record needs of the model, to name and draw things and to work out gaps.
TABLES = (
    *("body_mocapid", "jnt_type", "site_bodyid", "site_pos", "mat_rgba"),
    *(f"geom_{x}" for x in ("type", "bodyid", "pos", "quat", "rgba", "matid", "dataid", "group")),
    *(f"mesh_{x}" for x in ("vert", "vertadr", "vertnum", "face", "faceadr", "facenum")),
    *("key_qpos", "key_qvel"),
    *(
        "geom_margin",
        "geom_surfacevel",
        "pair_geom1",
        "pair_geom2",
        "pair_margin",
        "mesh_graph",
        "mesh_graphadr",
    ),
    *(f"hfield_{x}" for x in ("adr", "ncol", "nrow", "size")),
)


def names_in(model: Any) -> dict[str, tuple[str, ...]]:
    """By kind. What has no name is called by its kind and number, such as `geom3`."""
    return {
        kind: tuple(
            getattr(model, kind)(index).name or f"{kind}{index}" for index in range(getattr(model, count))
        )
        for kind, count in _COUNTS.items()
    }


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Source:
    """Sources with the same names and tables are equal, so loading a scene again recompiles nothing."""

    model: Any  # a mujoco.MjModel that nothing else holds; for a saved record, only its `TABLES`
    label: str  # for messages
    names: dict[str, tuple[str, ...]]
    by_density: tuple[bool, ...] = ()  # whether the mass of each geom follows its size
    unused: tuple[str, ...] = ()  # settings that only tune MuJoCo's solver or its outputs

    @cached_property
    def _identity(self) -> tuple[Any, ...]:
        tables = (getattr(self.model, name).tobytes() for name in TABLES)
        return (*self.names.values(), self.by_density, *tables)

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

    def sides(self, pairs: Any, first: str, second: str | None = None) -> np.ndarray:
        """For each pair: 1 if `first` names its second geom, -1 if its first, and 0 if it is unmeant."""
        pairs = np.reshape(pairs, (-1, 2))
        ours = np.isin(pairs, self.geoms(first))
        theirs = ~ours if second is None else np.isin(pairs, self.geoms(second))
        sides = (ours[:, 1] & theirs[:, 0]).astype(int) - (ours[:, 0] & theirs[:, 1])
        if not sides.any():
            raise SceneError(
                f"{self.label}: {first!r} can never touch {'anything' if second is None else repr(second)}; "
                "check contype, conaffinity and excludes, or list them in a <pair>"
            )
        return sides
