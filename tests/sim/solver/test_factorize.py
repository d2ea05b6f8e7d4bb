"""Each way of solving Newton's matrix, against NumPy on MuJoCo's Jacobians."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from forcetrack.sim import kernel
from forcetrack.sim.collision.contact_map import slots_of
from forcetrack.sim.solver import articulated, block_lu, factorize
from forcetrack.sim.solver.links import Links
from tests.scenes import FLOOR, body, scene


def tree(depth, joint="", forks=2):
    """A chain that forks twice, with ball joints among its hinges."""
    if not depth:
        return ""
    joint = joint or ('<joint type="ball"/>' if depth == 3 else f'<joint axis="{depth % 2} 1 {depth % 3}"/>')
    branches = tree(depth - 1, forks=forks - (depth % 2 == 0)) + (
        tree(1) if forks > 0 and depth % 2 == 0 else ""
    )
    return f'<body pos="0.2 0.1 0.3">{joint}<geom size="0.05"/>{branches}</body>'


def balls(count):
    return [body(f"b{i}", "sphere", 0.1, (i, 0, 1)) for i in range(count)]


SCENES = {
    "a short arm": ([tree(2), *balls(1)], jax.ShapeDtypeStruct),
    "a deep tree": ([tree(6, "<freejoint/>")], articulated.Factors),
    "a deep tree of many dofs": ([tree(9, "<freejoint/>", 4)], articulated.Factors),
    "many trees": ([tree(5), *balls(2), tree(1), tree(2, "<freejoint/>")], block_lu.Blocks),
}


def twists_by_dof(model):
    """(body, 6, dof), about the world's origin."""
    data, found = mujoco.MjData(model), np.zeros((model.nbody, 6, model.nv))
    mujoco.mj_forward(model, data)
    for index, rows in enumerate(found):
        mujoco.mj_jac(model, data, rows[3:], rows[:3], np.zeros(3), index)
    return found


@pytest.mark.parametrize("name", SCENES)
def test_the_solution_and_its_transpose(float64, name):
    (parts, method), rng, worlds = SCENES[name], np.random.default_rng(0), 11
    system = scene(FLOOR, *parts)
    topology, moves = system.topology, twists_by_dof(system.source.model)
    axes, pair = (
        moves[topology.dof_body, :, np.arange(system.nv)],
        np.arange(len(topology.pairs.geoms)).repeat(2),
    )
    bodies = topology.pairs.bodies[pair]
    is_link = topology.tree.moves[bodies].all(1)
    inertias = 6 * np.eye(6) + rng.normal(size=(worlds, len(moves), 6, 6))
    # From no link that acts, over as few as an update holds, to many.
    pressed = is_link & (rng.random((worlds, len(pair))) < np.linspace(0, 0.7, worlds)[:, None] ** 4)
    slopes = (rng.normal(size=(worlds, len(pair), 3, 3)) + 5 * np.eye(3)) * pressed[..., None, None]
    arms, forces = 0.2 * rng.normal(size=(len(pair), 1, 3)).repeat(2, 1), rng.normal(size=(worlds, system.nv))

    def factor(inertias, slopes):
        slots = slots_of(
            jnp.asarray(pair, np.int32), jnp.asarray(bodies, np.int32), topology.tree.moves[bodies], None
        )
        links = Links(slopes[:, 0, 0] != 0, slots, slopes, jnp.asarray(arms), jnp.eye(3)[pair % 3])
        terms = factorize.Terms(inertias, jnp.ones(system.nv), jnp.eye(system.nv)[:2], jnp.full(2, 3.0))
        return factorize.factor(topology, jnp.asarray(axes), terms, links)

    def solve(inertias, slopes, forces):
        factors = factor(inertias, slopes)
        found, pull = jax.vjp(lambda x: factorize.solve(topology, jnp.asarray(axes), factors, x), forces)
        return found, *pull(forces)

    relative = moves[bodies[:, 1]] - moves[bodies[:, 0]]
    rows = relative[:, 3:] + np.cross(relative[:, :3], arms[:, 0, :, None], axis=1)
    matrix = np.diag(1 + 3 * (np.arange(system.nv) < 2)) + np.einsum(
        "bix,wbij,bjy->wxy", moves, inertias, moves
    )
    matrix += np.einsum("pix,wpij,pjy->wxy", rows, slopes, rows)
    assert isinstance(jax.eval_shape(factor, inertias[0], slopes[0]).usual, method)
    found = jax.vmap(kernel.compiled(solve))(inertias, slopes, forces)
    for ours, theirs in zip(found, (matrix, matrix.swapaxes(1, 2)), strict=True):
        np.testing.assert_allclose(ours, np.linalg.solve(theirs, forces[..., None])[..., 0], atol=1e-9)
