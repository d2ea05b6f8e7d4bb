"""Gaps, normals and their derivatives on random pairs of convex shapes."""

import itertools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from forcetrack import sim
from forcetrack.sim import kernel, spatial
from forcetrack.sim.collision import dispatch
from forcetrack.sim.collision.convex import hulls, patch
from forcetrack.sim.collision.manifold import FAR, Geom
from forcetrack.sim.loading.mjcf.library import rotation
from tests.scenes import body, scene
from tests.shapes import SIZES, meshes, pebble, prism, solid, together

SOLIDS = {**SIZES, "prism": prism(24, 0.05, 0.03), "fine": pebble(3000, 1)}
PAIRS = list(itertools.combinations_with_replacement(range(len(SOLIDS)), 2))


@pytest.fixture(scope="module")
def zoo():
    """Two of each shape."""
    kinds = [(name if name in SIZES else "mesh", size) for name, size in SOLIDS.items()] * 2
    system = together(scene, *(solid(f"s{i}", *kind, mass=1) for i, kind in enumerate(kinds)))
    system.source.model.opt.ccd_tolerance, system.source.model.opt.ccd_iterations = 1e-10, 500
    solids = dispatch.solids_of(system.topology.shapes, system.topology.pairs.geoms)

    def deepest(forms, values):
        """Of the geoms that (position, quaternion, size) give: the gap, normal and place of the deepest point, and the distance."""
        geoms = [
            Geom(x[:3], spatial.matrix(spatial.direction(x[3:7])[0]), x[7:], jnp.zeros(3), form)
            for x, form in zip(values, forms, strict=True)
        ]
        found = patch.manifold(solids, *geoms, patch.search(solids, *geoms, jnp.array(FAR)))
        gap = patch.gap(solids, *geoms, patch.search(solids, *geoms, jnp.array(FAR), False))
        place = found.pos * ((found.gap < found.gap.min() + 1e-5).sum() == 1)  # A line has no deepest point.
        return jnp.append(
            spatial.first_best(-found.gap) @ jnp.column_stack([found.gap, found.normal, place]), gap
        )

    return system, jax.jit(jax.vmap(kernel.compiled(deepest)))


def poses(system, count):
    """Random pairs at gaps from -1 mm to 2 cm by MuJoCo, with those gaps and their normals."""
    model, rng, ends, rows = system.source.model, np.random.default_rng(0), np.zeros(6), []
    data = mujoco.MjData(model)
    for first, second in PAIRS * count:
        geoms, quats = [first, len(SOLIDS) + second], rng.normal(size=(2, 4))
        quats /= np.linalg.norm(quats, axis=1, keepdims=True)
        away, wanted = rng.normal(size=3), rng.choice([-1e-3, 0, 1e-4, 2e-2])
        data.geom_xmat[geoms], data.geom_xpos[geoms] = (
            [rotation(x).ravel() for x in quats],
            [0 * away, 0.2 * away / np.linalg.norm(away)],
        )
        gap = mujoco.mj_geomDistance(model, data, *geoms, 1.0, ends)
        data.geom_xpos[geoms[1]] -= (gap - 2e-3) * (ends[3:] - ends[:3]) / gap
        gap = mujoco.mj_geomDistance(model, data, *geoms, 1.0, ends)
        normal = (ends[3:] - ends[:3]) / gap
        data.geom_xpos[geoms[1]] -= (gap - wanted) * normal
        gap = mujoco.mj_geomDistance(model, data, *geoms, 1.0, None) if wanted < 0 else wanted
        values = np.hstack([data.geom_xpos[geoms], quats, model.geom_size[geoms]])
        rows.append((system.topology.shapes.form[geoms], values, gap, normal))
    return map(np.array, zip(*rows, strict=True))


def test_gaps_and_normals_are_mujocos(precision, zoo):
    system, deepest = zoo
    forms, values, gaps, normals = poses(system, 40)
    found = np.asarray(deepest(forms, jnp.asarray(values)))
    np.testing.assert_allclose(found[:, -1], gaps, atol=3e-5)
    np.testing.assert_allclose(found[gaps >= 0, 0], gaps[gaps >= 0], atol=3e-5)
    np.testing.assert_allclose(
        found[gaps < 0, 0], gaps[gaps < 0], rtol=0.25
    )  # Forces need no exact deepest point.
    np.testing.assert_allclose(found[gaps > 0, 1:4], normals[gaps > 0], atol=1e-2)


def test_derivatives_in_pose_and_size_match_finite_differences(float64, zoo):
    """Those of the normal and the point too. A difference that straddles a change of feature does not count."""
    system, deepest = zoo
    forms, values, gaps, _ = poses(system, 20)
    forms, values = forms[gaps != 0], values[gaps != 0]
    change = np.random.default_rng(1).normal(size=values.shape) * np.repeat([0.05, 1, 0.05], [3, 4, 3])
    ours = np.asarray(jax.jvp(lambda x: deepest(forms, x), (values,), (change,))[1])
    fine, coarse = (
        (deepest(forms, values + h * change) - deepest(forms, values - h * change)) / (2 * h)
        for h in (1e-6, 3e-6)
    )
    certain = 1e-3 * (1 + abs(fine).max(1, keepdims=True))  # How well the differences themselves are known.
    smooth = (abs(fine - coarse) < certain).all(1)
    assert smooth.mean() > 0.95
    np.testing.assert_array_less(abs(ours - fine)[smooth], (certain + 0.01 * abs(fine))[smooth])
    np.testing.assert_allclose(ours[smooth][:, [0, -1]], fine[smooth][:, [0, -1]], rtol=0.01, atol=1e-3)


@pytest.mark.parametrize(
    "vertices", [pebble(4), pebble(500), prism(64, 1, 1e-3), pebble(200) * [100, 1, 0.1]], ids=range(4)
)
def test_the_cube_map_holds_the_furthest_vertex(vertices):
    tables, directions = hulls.build([vertices]), np.random.default_rng(0).normal(size=(500, 3))
    first, count, _ = tables.form[-1]
    for toward in directions:
        axis = abs(toward).argmax()
        row, column = ((np.roll(toward, -axis)[1:] / abs(toward[axis]) + 1) * count / 2).astype(int)
        start, length = tables.cell[first + ((axis + 3 * (toward[axis] < 0)) * count + row) * count + column]
        assert (tables.chunk[start : start + length] @ toward).max() == pytest.approx(
            (vertices @ toward).max()
        )


def test_maxhullvert_is_honoured():
    def gap(limit):
        ball = body("ball", "sphere", 0.01, (0.1, 0.1, 0.1))
        system = scene(
            '<geom name="gem" type="mesh" mesh="gem"/>', ball, extra=meshes(limit, gem=pebble(400))
        )
        data = mujoco.MjData(system.source.model)
        mujoco.mj_kinematics(system.source.model, data)
        ours = system.forces(sim.pipeline.init(system)).gap("ball")
        assert ours == pytest.approx(
            mujoco.mj_geomDistance(system.source.model, data, 0, 1, 1.0, None), abs=1e-5
        )
        return ours

    assert gap('maxhullvert="6"') > gap("") + 1e-3
