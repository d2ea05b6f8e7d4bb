"""Sweeps over a scene's contact points."""

from typing import Any

from jax import Array

from forcetrack.sim import kernel
from forcetrack.sim.collision.driver import UNROLLED_POINTS
from forcetrack.sim.dynamics import kinematics
from forcetrack.sim.kernel import Bins
from forcetrack.sim.model.topology import Topology


def over_points(
    topology: Topology, function: Any, active: Array, items: Any, shared: Any, bins: Any
) -> list[Any]:
    """As `kernel.sweep`, written out in a scene of few points."""
    unroll = max(len(topology.point_bodies), len(active)) <= UNROLLED_POINTS
    return kernel.sweep(function, active, items, shared, bins, unroll)


def point_twists(topology: Topology, axes: Array, qd: Array) -> Any:
    """The twists of the two bodies of each point, as items."""
    return kernel.pick(kinematics.twists(topology, axes, qd), topology.point_bodies)


def body_bins(topology: Topology, sparse: bool = False) -> list[Bins]:
    """Sum over the points of each first body, and of each second."""
    return [Bins.of(side, len(topology.tree.subtree), sparse) for side in topology.point_bodies.T]
