"""Figures, made without pyplot so that they need no display and leave no global state."""

import numpy as np
from matplotlib.figure import Figure

from forcetrack import sim
from forcetrack.training import Run


def plot_run(run: Run, records: sim.Record) -> Figure:
    """Each target's force and gap over a batch of episodes, beside the learning curve."""
    task, metrics = run.task, run.metrics
    time, forces, gaps = map(np.asarray, (records.time, task.forces(records), task.gaps(records)))
    figure = Figure(figsize=(11, 3.2 * len(task.names)), layout="constrained")
    grid = figure.add_gridspec(len(task.names), 3, width_ratios=[1.5, 1, 1])
    for row, (name, target) in enumerate(zip(task.names, np.asarray(task.targets), strict=True)):
        force_axes, gap_axes = (figure.add_subplot(grid[row, column]) for column in (0, 1))
        lines = force_axes.plot(time.T, forces[..., row].T, color="C0", alpha=0.5, linewidth=0.8)
        line = force_axes.axhline(target, color="black", linestyle="--", linewidth=1)
        force_axes.legend([lines[0], line], [f"{len(time)} fresh episodes", f"target, {target:g} N"])
        force_axes.set(xlabel="time [s]", ylabel="normal force [N]")
        force_axes.set_title(name, parse_math=False)
        gap_axes.plot(time.T, gaps[..., row].T, color="C0", alpha=0.5, linewidth=0.8)
        gap_axes.set(xlabel="time [s]", ylabel="gap [m]")
    axes = figure.add_subplot(grid[:, 2])
    axes.semilogy(metrics["update"], metrics["force_rms"], color="C1", label="whole episode")
    axes.semilogy(metrics["update"], metrics["settled_force_rms"], color="C2", label="second half")
    axes.set(xlabel="update", ylabel="RMS force error [N]")
    axes.legend()
    return figure
