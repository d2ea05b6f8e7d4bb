"""Records to draw."""

import functools
import html

from tests.scenes import FLOOR, body, run, scene

NAMES = "</script><b>", "$x_ $"


@functools.cache
def bouncing():
    """Two seconds of a ball with a mesh on it."""
    mesh = '<asset><mesh name="tip" vertex="0 0 0.2  0.1 0 0  0 0.1 0  -0.1 -0.1 0"/></asset>'
    joint = '<freejoint/><geom type="mesh" mesh="tip" contype="0" conaffinity="0" mass="0" rgba="0 0.8 0 1"/>'
    system = scene(FLOOR, body("ball", "sphere", 0.1, (0, 0, 0.8), joint=joint), step=0.002, extra=mesh)
    return run(system.with_contact("ball", "floor", restitution=0.9), 1000)


@functools.cache
def resting():
    """Balls of 1 and 2 kg with awkward names."""
    balls = (body(html.escape(name), "sphere", 0.1, (0.4 * i, 0, 0.1), 1 + i) for i, name in enumerate(NAMES))
    return run(scene(FLOOR, *balls, step=0.002), 50)
