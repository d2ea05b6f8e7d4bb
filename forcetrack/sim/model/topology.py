"""What is fixed about a scene, and so compiled into its kernel: who is joined to and may touch whom.

Body 0 is the world. Arrays here are NumPy, in float64.
"""

import dataclasses
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from forcetrack.sim.model.shapes import Digested, Shapes, Table


class Joint(IntEnum):
    """Numbered as in MuJoCo."""

    FREE = 0
    BALL = 1
    SLIDE = 2
    HINGE = 3


class Placements(NamedTuple):
    """Where things sit on their bodies. Fixed values fold into the kernel, zeros and all."""

    body_pos: Any  # [m] in the parent; zero for a free, mocap or posed body
    body_quat: Any
    joint_pos: Any  # [m] in the body
    joint_axis: Any
    geom_pos: Any  # [m] in the body
    geom_quat: Any


class Tree(NamedTuple):
    """A chain of frames: one for each body, at its offset from its parent, then one for each joint."""

    frame_parent: Table
    body_frame: Table  # the last frame of each body
    origin_frame: Table  # for each body, the frame about which its twists are taken
    body_dofs: Table  # (body, dof) 1 where the dof moves the body
    subtree: Table  # (body, body) 1 where the second is the first or hangs from it
    dof_before: Table  # (dof, dof) 1 where the second carries the axis of the first
    mocap_body: Table
    body_mocap: Table  # (body, mocap) 1 where the body is fixed to the mocap body
    posed: Table  # the bodies whose place in their parent is among the parameters
    gravity_scale: Table  # 1 less the gravity compensation of each body

    @property
    def moves(self) -> Table:
        """Whether any dof moves each body."""
        return self.body_dofs.any(1)


class Joints(NamedTuple):
    kind: Table
    body: Table
    q_start: Table
    dof_start: Table
    dof_joint: Table
    limited: Table  # the joints that have limits
    passive: Table  # the dofs that may have friction or a spring: all but those of plain free joints
    margin: Table
    reference: Table  # (nq,) where hinges and slides leave their body as it was modelled
    spring_rest: Table  # (nq,)


class Spans(NamedTuple):
    """The stretches of spatial tendons from one site to the next, that pass one shape of geom or none."""

    shape: int | None
    tendon: Table
    weight: Table  # 1 over the divisor of its pulley
    bodies: Table  # (span, 4) of the two sites, the geom, and the site that tells on which side to pass it
    places: Table  # (span, 4, 3) [m] of those four in their bodies
    turn: Table  # (span, 3, 3) of the geom in its body
    geom: Table
    has_side: Table


class Tendons(NamedTuple):
    moment: Table  # (tendon, dof) zero for a spatial one
    spans: tuple[Spans, ...]
    is_spatial: Table
    reference: Table  # the length at which an equality counts it as unmoved
    stiffness: Table
    damping: Table
    friction: Table
    rest: Table  # (tendon, 2) lengths between which the spring is slack
    limited: Table  # the tendons that have limits
    range: Table  # (tendon, 2) less the margin


class SharedLimits(NamedTuple):
    """Limits on sums of actuators' forces. The actuators under them act together, as one on each dof that they move."""

    moves: Table  # (actuator, dof) true where such an actuator moves a dof
    dofs: Table
    range: Table  # (those dofs, 2) infinite where there is no limit
    with_gravity: Table  # whether each of those dofs' gravity compensation counts
    on_tendon: Table  # (limited tendon, actuator) 1 where the actuator pulls it
    tendon_range: Table


class Actuators(NamedTuple):
    moment: Table  # (actuator, dof) for a gear of 1; zero for an actuator that turns with a body
    body: Table  # the body of a site or of a joint driven in its parent's frame, or 0
    wrench: Table  # (actuator, 6) about the body's origin and in its frame, for a site
    in_parent: Table  # (actuator, 3) the torque of a ball or free joint in its parent's frame
    has_length: Table
    servo: Table  # the actuators whose force depends on their length or speed
    filtered: Table  # the actuators that have an activation
    time_constant: Table  # [s] for each activation; zero for an integrator
    activation_range: Table
    early: Table  # whether each activation acts at the value that it has after the step
    tendon: Table  # (actuator, tendon) 1 where it pulls a spatial tendon
    shared: SharedLimits

    @property
    def own_rows(self) -> Table:
        """The servos that the solver takes one by one."""
        return self.servo[~self.shared.moves[self.servo].any(1)]


class Coupling(NamedTuple):
    """first = polynomial(second), each a dof or a tendon, less its value at the reference."""

    first: Table  # (dof + tendon,) one-hot
    second: Table
    polynomial: Table


class Attachment(NamedTuple):
    """Two bodies that share a point, or with `quats` a whole frame."""

    bodies: tuple[int, int]
    anchors: Table  # (2, 3) [m] in each body
    quats: Table | None


class Group(NamedTuple):
    """Consecutive pairs that one collision function serves."""

    kind: str
    start: int
    stop: int
    points: int  # for each pair

    @property
    def rows(self) -> slice:
        return slice(self.start, self.stop)


class Pairs(NamedTuple):
    geoms: Table  # (pair, 2) in the order of the collision function
    bodies: Table  # (pair, 2)
    margin: Table  # [m] The surfaces act as if they were this much closer.
    groups: tuple[Group, ...]
    spin: bool  # whether any pair has torsional or rolling friction
    capacity: int | None  # [points] of the contact buffer; None if each point has a fixed slot
    rows: int  # of a state's forces. If there are more pairs, it lists those that carry a load.
    has_gaps: bool  # whether a state holds the gap of each pair; if not, they are worked out when asked for
    is_subset: bool = False  # whether some pairs that could touch were left out
    asked_capacity: int | None = None

    @property
    def slots(self) -> int:
        return self.capacity or sum(group.points * (group.stop - group.start) for group in self.groups)

    @property
    def are_listed(self) -> bool:
        return self.rows < len(self.geoms)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Topology(Digested):
    tree: Tree
    joints: Joints
    placements: Placements
    tendons: Tendons
    actuators: Actuators
    couplings: tuple[Coupling, ...]
    attachments: tuple[Attachment, ...]
    geom_body: Table
    shapes: Shapes
    surface_velocity: Table  # (geom, 6) linear and angular, in the geom's frame
    pairs: Pairs

    @property
    def nq(self) -> int:
        return len(self.joints.reference)

    @property
    def nv(self) -> int:
        return len(self.joints.dof_joint)

    @property
    def nu(self) -> int:
        return len(self.actuators.moment)

    @cached_property
    def pair_geoms(self) -> tuple[tuple[int, int], ...]:
        return tuple((first, second) for first, second in self.pairs.geoms.tolist())

    @cached_property
    def dof_body(self) -> Table:
        return self.joints.body[self.joints.dof_joint]

    @cached_property
    def carried_by(self) -> Table:
        """(dof, dof) true where the second is the first or comes before it on the way to the root."""
        return np.tril(self.tree.body_dofs[self.dof_body]).astype(bool)

    @cached_property
    def dof_root(self) -> Table:
        """The first dof of the tree that each is in."""
        return self.carried_by.argmax(1)
