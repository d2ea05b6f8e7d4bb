"""URDF as ROS users have it."""

import numpy as np
import pytest
import trimesh

from forcetrack import sim
from tests.scenes import G, assert_value, run

MASS = '<inertial><origin xyz="1 0 0"/><mass value="2"/><inertia ixx="1" iyy="1" izz="1" ixy="0" ixz="0" iyz="0"/></inertial>'


def link(name, inside=""):
    return f'<link name="{name}">{inside}</link>'


def joint(kind, parent, child, axis="0 1 0"):
    return (
        f'<joint name="{child}" type="{kind}"><parent link="{parent}"/><child link="{child}"/><axis xyz="{axis}"/>'
        '<limit lower="-1" upper="1" effort="20" velocity="1"/></joint>'
    )


def shape(geometry):
    return f"<collision><geometry>{geometry}</geometry></collision>"


def robot(*parts):
    return f'<robot name="r">{link("base")}{"".join(parts)}</robot>'


ARM = link("arm", MASS) + joint("revolute", "base", "arm")
TWO = ARM + link("hand", MASS) + joint("revolute", "arm", "hand")


def test_a_joint_is_driven_up_to_its_effort():
    system = sim.loads(robot(ARM))
    assert_value([run(system, 1, act=x).state.qdd[0] for x in (0.0, 50.0)], [2 * G / 3, (2 * G + 20) / 3])


def test_transmissions_choose_the_motors():
    drive = '<transmission name="t"><joint name="{}"/><actuator name="m"/></transmission>'
    assert sim.loads(robot(TWO)).source.names["actuator"] == ("arm", "hand")
    assert sim.loads(robot(TWO, drive.format("hand"))).source.names["actuator"] == ("hand",)
    with pytest.raises(sim.SceneError, match="a transmission names the joint 'foot'"):
        sim.loads(robot(TWO, drive.format("foot")))


def test_a_fixed_link_keeps_its_name_and_gains_no_mass():
    system = sim.loads(
        robot(ARM, link("shell", shape('<box size=".2 .2 .2"/>')), joint("fixed", "arm", "shell"))
    )
    assert system.body_names == ("base", "arm", "shell")
    np.testing.assert_array_equal(system.parameters.body_mass, [0, 0, 2, 0])


def test_a_massless_link_between_two_joints():
    slides = joint("prismatic", "base", "x"), joint("prismatic", "x", "z", "0 0 1")
    system = sim.loads(robot(link("x"), link("z", MASS), *slides))
    assert_value(run(system, 1, act=[4.0, 0]).state.qdd, [2, -G])


@pytest.mark.parametrize("ending", ["obj", "STL", "dae"])
def test_a_mesh_in_a_package(tmp_path, ending):
    for folder in ("arms/urdf", "parts/meshes"):
        (tmp_path / folder).mkdir(parents=True)
    mesh = shape(f'<mesh filename="package://parts/meshes/a.{ending}"/>')
    (file := tmp_path / "arms/urdf/r.urdf").write_text(robot(ARM.replace(MASS, MASS + mesh)))
    with pytest.raises(sim.SceneError, match="link 'arm': no file for mesh"):
        sim.load(file)
    trimesh.creation.box([0.2, 0.4, 0.4]).export(tmp_path / f"parts/meshes/a.{ending}")
    assert sim.load(file).source.model.geom_rbound == pytest.approx([0.3])
