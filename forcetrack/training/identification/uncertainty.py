"""How well the data fix each value, and which values they cannot tell apart."""

from typing import NamedTuple

import numpy as np

from forcetrack.training.identification.fitting import Normal

_OPEN = 0.1  # A standard error above this share of the bounds leaves a direction open.
_FLAT = 1e-8  # Less information than this share of the most is rounding in float32's slopes.
_INVOLVED = 0.15  # A value with this much of an open direction takes part in it.
_CLUSTERS = 10  # From this many trials on, their scatter is a second estimate of the error.


class Uncertainty(NamedTuple):
    errors: np.ndarray  # standard errors, as shares of the bounds; infinite where the data say nothing
    open: list[list[int]]  # groups of values that can change together and fit as well


def estimate(normal: Normal) -> Uncertainty:
    """From each trial's equations over the values alone."""
    matrix = normal.matrix.sum(0)
    sizes, directions = np.linalg.eigh(matrix)
    is_open = sizes < max(_OPEN**-2, _FLAT * sizes.max())
    fixed, loose = directions[:, ~is_open], directions[:, is_open]
    covariance = fixed / sizes[~is_open] @ fixed.T
    variances = np.diag(covariance)
    if len(normal.gradient) >= _CLUSTERS:  # This holds even where a poor model makes a trial's errors alike.
        variances = np.maximum(variances, np.sum((normal.gradient @ covariance) ** 2, 0))
    linked = abs(loose @ loose.T) > _INVOLVED**2
    linked = np.linalg.matrix_power(linked, len(linked))
    groups = sorted({tuple(np.flatnonzero(row).tolist()) for row in linked if row.any()})
    variances = variances + np.sum(loose**2 / np.maximum(sizes[is_open], 1), 1)
    return Uncertainty(np.where(linked.any(1), np.inf, np.sqrt(variances)), list(map(list, groups)))
