"""Pictures, pages and films of records and runs. None needs a display, a network or OpenGL.

A subject is a `Run`, a `Record`, a batch of records, or a dict of those by label, which are overlaid.
"""

from forcetrack.viz.plots import plot, plot_fit, plot_run
from forcetrack.viz.saving import replay, save

__all__ = ["plot", "plot_fit", "plot_run", "replay", "save"]
