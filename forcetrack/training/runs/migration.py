"""What older run folders lack, by their format. Imports no JAX."""

from typing import NamedTuple

from forcetrack.training.config.loader import Loaded

FORMAT = 2  # of the run folders that this version writes


class Migration(NamedTuple):
    overrides: tuple[str, ...] = ()  # how it trained, where today's defaults differ
    missing_arrays: tuple[str, ...] = ()  # of a checkpoint; they keep their first values


MIGRATIONS = {
    1: Migration(
        overrides=("loss.approach=0", "loss.peak=0", "train.optimiser=adam"),
        missing_arrays=("controller.scales.offset", "usual_norm", "best_loss"),
    ),
    2: Migration(),
}


def config_format(stored: Loaded) -> int:
    """A config stores no number, and keeps its format when the run goes on and writes newer checkpoints."""
    return 2 if ("loss",) in stored.origin.lines else 1
