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

WORLDS = 64


def chain(joints: int, floor: bool = True) -> Any:
    """A limited, driven chain that falls, on the floor or past where it would be."""
    links = "".join(
        f'<body pos="0.1 0 {0.1 * (i == 0)}"><joint name="j{i}" axis="0 {1 - i % 2} {i % 2}" '
        'range="-40 40" damping="0.2" armature="0.01"/>'
        '<geom type="capsule" size="0.02" fromto="0 0 0 0.1 0 0" conaffinity="0"/>'
        for i in range(joints)
    )
    drives = motors(*((f"j{i}", 0.5) for i in range(joints)))
    return mujoco.MjModel.from_xml_string(
        xml(FLOOR * floor, links + "</body>" * joints, step=0.002, extra=drives)
    )


def heap(count: int, shape: str, spacing: float = 0.15) -> Any:
    """Free bodies 10 cm across that land side by side, any of which may touch any other."""
    things = [
        body(f"b{i}", shape, [0.05] * 3, (spacing * (i % 5), spacing * (i // 5), 0.08)) for i in range(count)
    ]
    return mujoco.MjModel.from_xml_string(
        xml(FLOOR, *things, step=0.002, extra=motors(("b0", [1, 0, 0, 0, 0, 0])))
    )


def jobs() -> Iterator[tuple[str, Any, int, int]]:
    for worlds in (1, 16, 256, 4096, 16384):
        yield "hopper", method.model("hopper"), worlds, 100
    for steps in (100, 1000, 10_000, 100_000):
        yield "hopper", method.model("hopper"), 32, steps
    for place in ("in the air", "on the floor"):
        for joints in (2, 5, 10, 20, 50):
            yield f"chain of {joints}, {place}", chain(joints, place == "on the floor"), WORLDS, 100
    for shape in ("sphere", "box"):
        yield f"1 {shape}", heap(1, shape), WORLDS, 100
        for place, spacing in (("apart", 1.0), ("colliding", 0.15)):
            for count in (5, 10, 20):
                yield f"{count} x {shape}, {place}", heap(count, shape, spacing), WORLDS, 100


def row(name: str, model: Any, worlds: int, steps: int) -> str:
    found, ratio = method.measure("forcetrack", model, worlds, True, steps), ""
    if worlds == WORLDS:
        forward = method.measure("forcetrack", model, worlds, False)["rate"]
        ratio = f"{forward / method.measure_mujoco(model, worlds, len(os.sched_getaffinity(0))):.3g}"
    figures = f"{1e6 / found['rate']:.3g} | {found['memory'] / 1e6:.3g} | {found['compile']:.1f} | {ratio}"
    return f"| {name} | {worlds} | {steps} | {figures} |"


if __name__ == "__main__":
    print(
        "| Scene | Worlds | Steps | Gradient, per world-step [µs] | Memory [MB] | Compile [s] | Forward, x MuJoCo |"
    )
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as os.environ["FORCETRACK_CACHE"]:
        for job in jobs():
            print(row(*job), flush=True)
