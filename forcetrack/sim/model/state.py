"""The state of one world."""

from enum import IntFlag

from flax import struct
from jax import Array
from jaxtyping import Float, Int


class Health(IntFlag):
    """What went wrong in a step. Inside `jit` a failure is data, and the host reports it."""

    NOT_FINITE = 1
    NOT_CONVERGED = 2
    OUT_OF_IMPACTS = 4
    TOO_MANY_CONTACTS = 8


class Transform(struct.PyTreeNode):
    pos: Float[Array, "body 3"]  # [m], world frame
    rot: Float[Array, "body 4"]  # unit quaternion (w, x, y, z)


class Motion(struct.PyTreeNode):
    ang: Float[Array, "body 3"]  # [rad/s], world frame
    vel: Float[Array, "body 3"]  # [m/s] of the body's origin, world frame


class PairForces(struct.PyTreeNode):
    """Means over a step, on the second geom of each pair in `State.listed`, world frame."""

    force: Float[Array, "pair 3"]  # [N]
    normal: Float[Array, "pair 3"]  # [N], the part along the contact normals
    load: Float[Array, " pair"]  # [N], the sum of the sizes of the normal forces
    moment: Float[Array, "pair 3"]  # [N m], the sum of contact points weighted by their loads


class State(struct.PyTreeNode):
    """`q`, `qd`, `activation` and `mocap` may be replaced; the rest follows from the last step."""

    q: Float[Array, " nq"]  # MuJoCo's qpos
    qd: Float[Array, " dof"]  # MuJoCo's qvel
    qdd: Float[Array, " dof"]  # mean over the last step, timed impacts aside
    activation: Float[Array, " filter"]  # MuJoCo's act
    mocap: Float[Array, "mocap 7"]  # position and quaternion of each mocap body
    x: Transform  # a row for each body but the world
    xd: Motion
    qf_constraint: Float[Array, " dof"]  # mean force of contacts, limits, friction and equalities
    pairs: PairForces
    gap: Float[Array, " pair"] | None  # [m], negative where a pair overlaps; only in a scene of few pairs
    warm_start: Float[Array, " unknown"]  # the solver's last forces, which only speed it up
    remainder: Float[Array, " dof"]  # what rounding has left out of q
    time: Float[Array, ""]  # [s]
    steps: Int[Array, ""]
    health: Int[Array, ""]  # `Health` flags of the last step
    # The place in `System.pair_names` of each row of `pairs`, or -1. None if each pair has its own row.
    listed: Int[Array, " row"] | None = None
