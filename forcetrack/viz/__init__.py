"""Pictures of rollouts and runs."""

from forcetrack.viz.plots import plot_run

__all__ = ["plot_run"]
