"""How the gradient's time and memory grow with worlds, steps, joints and free bodies.

python -m benchmarks.scaling
"""

import os
import tempfile
from collections.abc import Iterator
from typing import Any

import mujoco

from benchmarks import method
from tests.scenes import FLOOR, body, motors, xml


def chain(joints: int) -> Any:
    """A limited, driven chain that falls on the floor."""
    links = "".join(
        f'<body pos="0.1 0 {0.1 * (i == 0)}"><joint name="j{i}" axis="0 {1 - i % 2} {i % 2}" '
        'range="-40 40" damping="0.2" armature="0.01"/>'
        '<geom type="capsule" size="0.02" fromto="0 0 0 0.1 0 0" conaffinity="0"/>'
        for i in range(joints)
    )
    drives = motors(*((f"j{i}", 0.5) for i in range(joints)))
    return mujoco.MjModel.from_xml_string(xml(FLOOR, links + "</body>" * joints, step=0.002, extra=drives))


def heap(count: int, shape: str) -> Any:
    """Free bodies that land side by side, any of which may touch any other."""
    things = [body(f"b{i}", shape, [0.05] * 3, (0.15 * (i % 5), 0.15 * (i // 5), 0.08)) for i in range(count)]
    return mujoco.MjModel.from_xml_string(
        xml(FLOOR, *things, step=0.002, extra=motors(("b0", [1, 0, 0, 0, 0, 0])))
    )


def jobs() -> Iterator[tuple[str, Any, int, int]]:
    for worlds in (1, 16, 256, 4096, 16384):
        yield "hopper", method.model("hopper"), worlds, 100
    for steps in (100, 1000, 10_000, 100_000):
        yield "hopper", method.model("hopper"), 32, steps
    for joints in (2, 5, 10, 20, 50):
        yield f"chain of {joints}", chain(joints), 64, 100
    for shape in ("sphere", "box"):
        for count in (1, 2, 5, 10, 20):
            yield f"{count} x {shape}", heap(count, shape), 64, 100


if __name__ == "__main__":
    print(
        "| Scene | Worlds | Steps | Time per world-step [µs] | Memory [MB] | Cold compile [s] |\n"
        + "|---" * 6
        + "|"
    )
    with tempfile.TemporaryDirectory() as os.environ["FORCETRACK_CACHE"]:
        for name, model, worlds, steps in jobs():
            found = method.measure("forcetrack", model, worlds, True, steps)
            print(
                f"| {name} | {worlds} | {steps} | {1e6 / found['rate']:.3g} | "
                f"{found['memory'] / 1e6:.3g} | {found['compile']:.1f} |",
                flush=True,
            )
