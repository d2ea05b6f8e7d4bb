"""Scenes from files of any ending and encoding, from specs, by name, and from parts."""

import shutil

import mujoco
import mujoco_menagerie
import numpy as np
import pytest

from forcetrack import sim, training
from forcetrack.errors import UserError
from tests.scenes import G, assert_value, body, fixed, run, xml

LIFT = '<body name="lift" pos="0 0 0.2"><joint name="z" type="slide"/><geom size="0.02" mass="1"/><site name="flange" pos="0 0 -0.05"/></body>'
ROBOT = xml(
    LIFT,
    extra='<actuator><motor joint="z" ctrlrange="-50 50"/></actuator><keyframe><key name="up" qpos="0.1"/></keyframe>',
)
TOOL = '<mujoco><worldbody><body name="pad"><geom name="pad" type="cylinder" size="0.02 0.01" mass="0.5"/></body></worldbody></mujoco>'
WORLD = (
    f'<mujoco><worldbody><body name="table">{fixed("table", "box", (1, 1, 0.13))}</body></worldbody></mujoco>'
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_an_mjcf_file_in_any_encoding(tmp_path, encoding):
    (tmp_path / "a.mjcf").write_text(xml(body("kügelchen", "sphere", 0.1)), encoding)
    assert sim.load(tmp_path / "a.mjcf").body_names == ("kügelchen",)


def test_a_tool_on_a_robot_presses_on_a_world():
    robot, tool, world = map(mujoco.MjSpec.from_string, (ROBOT, TOOL, WORLD))
    system = sim.load({"robot": robot, "attach": {"flange": tool}, "world": world})
    assert_value(run(system, 200, act=-3.0).normal_force("pad", "table")[-1], 1.5 * G + 3)
    assert system.keyframe("up")[0] == pytest.approx([0.1])
    assert sim.load(robot).body_names == ("lift",)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"attach": {"flang": TOOL}}, "no site or body 'flang'.*flange"),
        ({"word": WORLD}, "no part 'word'.*world"),
    ],
)
def test_a_wrong_part_is_named(parts, message):
    def specs(x):
        return mujoco.MjSpec.from_string(x) if isinstance(x, str) else {k: specs(v) for k, v in x.items()}

    with pytest.raises(UserError, match=message):
        sim.load(specs({"robot": ROBOT, **parts}))


@pytest.mark.parametrize(
    ("name", "message"),
    [("unitree_g2", "no robot 'unitree_g2'.*unitree_go2"), ("unitree_go2/seen", "no entry 'seen'.*scene")],
)
def test_a_wrong_robot_is_named(name, message):
    with pytest.raises(UserError, match=message):
        sim.load(f"menagerie:{name}")


def fetching(monkeypatch, function):
    monkeypatch.setattr(type(mujoco_menagerie.get("unitree_go2")), "xml", function)


def offline(*_):
    raise OSError("no route")


def test_a_failed_download_names_the_remedy(monkeypatch):
    fetching(monkeypatch, offline)
    with pytest.raises(UserError, match=r"cannot fetch it: no route.*MENAGERIE_ROOT"):
        sim.load("menagerie:unitree_go2")


def test_the_run_of_a_composed_scene_needs_neither_its_files_nor_the_network(tmp_path, monkeypatch):
    (own := tmp_path / "own").mkdir()
    for name, text in {"robot": ROBOT, "tool": TOOL, "world": WORLD}.items():
        (own / f"{name}.xml").write_text(text)
    (own / "task.yaml").write_text("""
scene: {robot: "menagerie:unitree_go2", attach: {flange: tool.xml}, world: world.xml}
pairs: [[pad, table]]
options: {max_contacts: 8}
bodies: {table: {pos: [0, 0, 0.005]}}
targets: {press: {between: [pad, table], value: 5}}
episode: {seconds: 0.2}
train: {updates: 2}
""")
    fetching(monkeypatch, lambda *_: own / "robot.xml")
    before = training.train(own / "task.yaml", tmp_path / "run").rollout(range(1))
    fetching(monkeypatch, offline)
    shutil.rmtree(own)
    after = training.load_run(tmp_path / "run").rollout(range(1))
    np.testing.assert_array_equal(after.q, before.q)
    assert len(after.pair_geoms) == 1
    assert after.position("table")[0, 0, 2] == pytest.approx(0.005)
