"""Spatial tendons, fluid and shared force limits, against MuJoCo C and closed forms."""

import numpy as np
import pytest

from forcetrack import sim
from tests.scenes import G, assert_value, body, run, scene, with_gradient, xml
from tests.sim.test_against_mujoco import assert_same_dynamics, assert_same_motion, random_state

pytestmark = pytest.mark.usefixtures("float64")

ARM = """<site name="top" pos="-0.3 0.01 0.05"/><site name="side" pos="0 0 0.3"/><site name="other" pos="0 0.2 0.4"/>
<geom name="pulley" type="{}" size="0.15 0.2" euler="90 0 0" contype="0" conaffinity="0"/>
<body pos="0.5 0 0"><joint axis="0 1 0"/><joint type="slide" axis="0 1 1" stiffness="30"/>
<geom size="0.05" pos="0.05 0 0"/><site name="end" pos="0.1 0.03 0.02"/></body>"""
PATHS = {
    "straight": '<site site="top"/><site site="other"/><site site="end"/>',
    "wrapped": '<site site="top"/><geom geom="pulley"/><site site="end"/>',
    "by a side": '<site site="top"/><geom geom="pulley" sidesite="side"/><site site="end"/>',
    "branched": '<site site="top"/><site site="end"/><pulley divisor="2"/><site site="other"/><site site="end"/>',
}


@pytest.mark.parametrize("shape", ["sphere", "cylinder"])
def test_spatial_tendons(shape):
    tendons = "".join(
        f'<spatial name="{name}" stiffness="5" damping="0.1">{x}</spatial>' for name, x in PATHS.items()
    )
    drives = "".join(f'<motor tendon="{name}"/>' for name in PATHS)
    extra = f"<tendon>{tendons}</tendon><actuator>{drives}</actuator>"
    system = sim.loads(xml(ARM.format(shape), step=2e-4, extra=extra))
    assert_same_dynamics(system)
    assert_same_motion(system, random_state(system.source.model, 1), 300, within=2e-4)


def test_a_rope_holds_its_weight():
    weight = body("w", "sphere", 0.05, (0, 0, 0.5), 2.0).replace("</body>", '<site name="w"/></body>')
    rope = '<tendon><spatial range="0 0.6"><site site="hook"/><site site="w"/></spatial></tendon>'
    record = run(scene('<site name="hook" pos="0 0 1"/>', weight, extra=rope), 400)
    assert_value([record.q[-1, 2], record.constraint_forces[-1, 2]], [0.4, 2 * G])


def test_a_tumbling_box_in_a_wind():
    fluid = '<option density="300" viscosity="0.5" wind="1 -2 0.5"/>'
    system = scene(body("b", "box", (0.1, 0.05, 0.2), euler=(10, 20, 30)), step=2e-4, extra=fluid)
    assert_same_dynamics(system)
    assert_same_motion(system, random_state(system.source.model, 1), 1000, within=1e-3)


def test_a_speck_sinks_steadily_through_honey_at_a_long_step():
    radius, mass, viscosity = 0.01, 1e-3, 10.0
    system = scene(
        body("b", "box", [radius] * 3, mass=mass), step=0.01, extra=f'<option viscosity="{viscosity}"/>'
    )
    assert_value(run(system, 50).velocities[-10:, 2], -mass * G / (6 * np.pi * viscosity * radius))


def test_two_servos_share_their_joints_limit():
    slider = body(
        "b", "sphere", 0.1, joint='<joint name="j" type="slide" axis="1 0 0" actuatorfrcrange="-5 5"/>'
    )
    servos = '<actuator><position joint="j" kp="200"/><velocity joint="j" kv="10"/></actuator>'
    system = scene(slider, extra=servos)
    speeds, slopes = with_gradient(
        lambda x, v: run(system, 1, act=[x, v]).velocities[0, 0], [1, 0.04], [1, -0.5]
    )
    assert_value(speeds, [5e-3, 3e-3], within=0.02)
    np.testing.assert_allclose(slopes, [[0, 0], [0.2, 0.01]], atol=1e-9, rtol=0.02)
