"""What a rollout saw, as users save, load and show it."""

import os

import jax.numpy as jnp
import numpy as np

from forcetrack import tables
from forcetrack.sim.records import storage
from forcetrack.sim.records.history import History
from forcetrack.tables import Table


class Record(History):
    """Row i holds the state after control step i, and the mean forces during it."""

    def __repr__(self) -> str:
        return f"Record({self.source.label!r}, shape={jnp.shape(self.time)})"

    def _repr_html_(self) -> str:
        return tables.as_html(repr(self), _summary(self))

    def save(self, path: str | os.PathLike[str]) -> None:
        """As NPZ, which `sim.load_record` opens, or as CSV with units in the headers."""
        storage.save(self, path)


def load_record(path: str | os.PathLike[str]) -> Record:
    """A record that `Record.save` wrote as NPZ, with all but the controller's memory."""
    return storage.load(path, Record)


def _summary(record: Record) -> list[Table]:
    """Over all steps and worlds."""
    record = record.by_pair()
    loads, names = np.asarray(record.pairs.load), record.source.names["geom"]
    contacts = [
        [names[first], names[second], load.mean(), load.max(), 100 * (load > 0).mean()]
        for (first, second), load in zip(record.pair_geoms, np.moveaxis(loads, -1, 0), strict=True)
        if load.any()
    ]
    return [
        Table("Contacts", ["first", "second", "mean [N]", "largest row [N]", "touching [%]"], contacts),
        Table("Problems", ["problem"], [[problem] for problem in record.problems()]),
    ]
