"""Shapes of every kind for the tests, with meshes that are generated."""

import numpy as np

from tests.scenes import body, fixed, words


def prism(sides, radius, half):
    angles = 2 * np.pi * np.arange(sides) / sides
    return np.array([(radius * np.cos(a), radius * np.sin(a), z) for a in angles for z in (-half, half)])


def cuboid(*half):
    return (np.indices((2, 2, 2)).reshape(3, -1).T * 2 - 1) * half


def pebble(count, seed=0):
    directions = np.random.default_rng(seed).normal(size=(count, 3))
    return directions / np.linalg.norm(directions, axis=1, keepdims=True) * [0.06, 0.045, 0.04]


def meshes(more="", **vertices):
    listed = "".join(f'<mesh name="{name}" vertex="{words(x)}" {more}/>' for name, x in vertices.items())
    return f"<asset>{listed}</asset>"


def solid(name, shape, size, pos=(0, 0, 0), mass=None, **options):
    """A body, or with no mass a fixed geom, and the assets that it needs. A mesh's size is its vertices."""
    more, assets = (f'mesh="{name}"', meshes(**{name: size})) if shape == "mesh" else ("", "")
    size = 1 if shape == "mesh" else size
    if mass is None:
        return fixed(
            name, shape, size, pos, f"{more} euler='{words(options.get('euler', (0, 0, 0)))}'"
        ), assets
    return body(name, shape, size, pos, mass, more=more, **options), assets


def together(make, *solids, extra="", **options):
    parts, assets = zip(*solids, strict=True)
    return make(*parts, extra="".join(assets) + extra, **options)


def field(rows, columns, half=(1, 1), pos=(0, 0, 0)):
    """A level height field called ground."""
    asset = f'<asset><hfield name="h" nrow="{rows}" ncol="{columns}" size="{words(half)} 1 0.2"/></asset>'
    return f'<geom name="ground" type="hfield" hfield="h" pos="{words(pos)}"/>', asset


SIZES = {
    "sphere": 0.05,
    "capsule": (0.04, 0.07),
    "box": (0.06, 0.05, 0.04),
    "cylinder": (0.05, 0.04),
    "ellipsoid": (0.07, 0.05, 0.04),
    "mesh": pebble(60),
}
