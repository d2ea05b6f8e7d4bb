"""Menagerie's grippers, unchanged, hold things by friction.

python -m benchmarks.grasps
"""

from typing import Any

import jax.numpy as jnp
import mujoco
import numpy as np

from benchmarks.menagerie import start
from forcetrack import menagerie, sim
from tests.shapes import prism

MASS = 0.2  # [kg]


def hold(robot: str, site: str, opened: dict[str, float], closing: dict[str, float], **geom: Any) -> str:
    """The thing is weightless for the second that the fingers have to close, and then hangs for two."""
    spec = mujoco.MjSpec.from_file(str(menagerie.path(f"menagerie:{robot}")))
    data = start(spec.compile())
    for joint, position in opened.items():
        data.joint(joint).qpos = position
    for actuator, control in closing.items():
        data.actuator(actuator).ctrl = control
    mujoco.mj_kinematics(data.model, data)
    spec.add_mesh(name="nut", uservert=prism(6, 0.015, 0.02).ravel())
    thing = spec.worldbody.add_body(name="thing", pos=data.site(site).xpos)
    thing.add_freejoint()
    thing.add_geom(mass=MASS, **geom)
    system = sim.load(spec)
    second, lift = round(1 / float(system.timestep)), np.zeros((len(system.body_names), 6), np.float32)
    lift[-1, :3] = -MASS * system.gravity
    state = sim.pipeline.init(system, jnp.asarray(system.init_q).at[:-7].set(data.qpos))
    record = sim.rollout(system, state, np.tile(data.ctrl, (3 * second, 1)), push=lambda t: lift * (t < 1))
    path, force = (
        record.position("thing") - record.site_position(site),
        record.contact_force("thing")[-100:, 2].mean(),
    )
    moves = (
        np.linalg.norm(path[stop] - path[begin]) for begin, stop in ((second, 2 * second), (2 * second, -1))
    )
    cells = (
        robot,
        *(f"{1e3 * x:.3f}" for x in moves),
        f"{force / lift[-1, 2]:.4f}",
        "; ".join(record.problems()),
    )
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    print(
        "| Gripper | Slip in the first second [mm] | In the next [mm] | Force / weight | Problems |\n|---|---|---|---|---|"
    )
    can = {"type": mujoco.mjtGeom.mjGEOM_CYLINDER, "size": [0.03, 0.05, 0], "quat": [1, 1, 0, 0]}
    print(hold("robotiq_2f85/2f85", "pinch", {}, {"fingers_actuator": 255}, **can), flush=True)
    fingers = dict.fromkeys(("left/left_finger", "left/right_finger"), 0.03)
    nut = {"type": mujoco.mjtGeom.mjGEOM_MESH, "meshname": "nut"}
    print(hold("aloha/scene", "left/gripper", fingers, {"left/gripper": 0.002}, **nut))
