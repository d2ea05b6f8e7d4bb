"""Task files: clean ones, untidy ones and wrong ones."""

import re
import subprocess
import sys

import pytest

from forcetrack import training
from forcetrack.training.config.loader import ConfigError, shipped

SCENE = shipped()["ball_hold"].parent / "scenes" / "ball.xml"
TASK = f"""scene: {SCENE}
contacts:
  - {{between: [ball, floor], stiffness: 2e4}}
targets:
  floor: {{between: [ball, floor], value: 1}}
train:
  updates: 1e2
"""


@pytest.fixture
def write(tmp_path):
    def write(text, encoding="utf-8"):
        path = tmp_path / "tâche 1.yaml"
        path.write_bytes(text.encode(encoding))
        return path

    return write


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it(write, encoding):
    clean = training.load_config(write(TASK)).config
    untidy = (
        "# Präzision\n\n"
        + TASK.replace("value: 1", "Kind: Constant, VALUE: 1.0").replace("train", "Train")
        + "\n\n"
    )
    assert training.load_config(write(untidy.replace("\n", "\r\n"), encoding)).config == clean
    assert (clean.train.updates, clean.contacts[0].stiffness) == (100, 2e4)


def test_overrides():
    overrides = [
        "targets.floor.value=5",
        "contacts.0.friction=1e-1",
        "train.worlds=3",
        "episode.start_gap=[0, 1]",
    ]
    config = training.load_config("ball_hold", overrides).config
    assert (config.targets["floor"].value, config.contacts[0].friction, config.train.worlds) == (5, 0.1, 3)
    assert config.episode.start_gap == [0, 1]


BOMB = "a0: &a0 [1, 1, 1, 1]\n" + "".join(
    f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}, *a{i}]\n" for i in range(15)
)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("updates", "update", r"yaml:7: train.update: unknown key; did you mean 'updates'"),
        ("stiffness", "stifness", r"yaml:3: contacts.0.stifness: unknown key; did you mean 'stiffness'"),
        ("value", "valeu", r"yaml:5: targets.floor.valeu: unknown key; did you mean 'value'"),
        ("1e2", "1e2\n  updates: 3", r"yaml:8: found duplicate key \"updates\""),
        ("1e2", "0", r"yaml:7: train.updates: should be greater than 0"),
        ("1e2", "1.5", r"yaml:7: train.updates: should be a valid integer"),
        ("updates: 1e2", "worlds: -4", r"train.worlds: should be greater than 0"),
        ("value: 1", "value: .nan", r"yaml:5: targets.floor.value: should be a finite number"),
        (", value: 1", "", r"yaml:5: targets.floor.value: this key is required"),
        ("ball.xml", "bal.xml", r"yaml:1: scene: no such file"),
        ("[ball, floor], stiff", "[ball, flor], stiff", r"yaml:3: contacts.0: .*did you mean 'floor'"),
        ("2e4}", "2e4, restitution: 0.5}", r"yaml:3: contacts.0: .*not both"),
        ("2e4}", "2e4", r"yaml:\d: expected"),
        ("train:", "episode: {control_rate: 300}\ntrain:", r"yaml:6: episode.control_rate: .*try 250"),
        ("train:", "episode: {seconds: 0.001}\ntrain:", r"yaml:6: episode.seconds: must be from 0.008"),
        ("train:", BOMB + "train:", "at most 20000 values"),
        ("1e2", "[" * 5000 + "]" * 5000, "nested 20 deep"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_names_its_place_and_cause(write, old, new, message):
    with pytest.raises(ConfigError, match=message):
        training.load_task(write(TASK.replace(old, new)))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trian.updates=3", "override 'trian.updates=3': trian: unknown key; did you mean 'train'"),
        ("seed", "write key=value"),
        ("contacts.4.friction=1", "contacts is a list of 1"),
        ("seed.x=1", "seed is a single value"),
        ("targets.floor.value=-1", "override 'targets.floor.value=-1': .*greater than 0"),
    ],
)
def test_a_wrong_override(override, message):
    with pytest.raises(ConfigError, match=message):
        training.load_config("ball_hold", [override])


def test_help_and_config_errors_need_no_jax():
    code = "import sys, forcetrack.cli, forcetrack.training.config.loader; assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("targets.floor.kind=sin", "cannot be 'sin'; did you mean 'sine'"),
        ("targets.floor.kind=sine", "the kind sine has no use for this key, which is for constant"),
        (
            "targets.floor={body: ball, kind: sine, amplitude: 1}",
            "frequency: this key is required for the kind sine",
        ),
        ("targets.floor={body: ball, kind: steps, values: [1, 2], times: [1, 0]}", "must come after"),
        ("targets.floor={body: ball, kind: steps, values: [-1, -2], times: [0, 1]}", "must push"),
        ("targets.floor={body: ball, kind: mix, of: {grip: 1}}", "not among the task's signals"),
        ("targets.floor={body: ball, kind: recording, file: none.csv}", "file: no such file"),
        ("targets.floor={value: 1}", "either between, with two names, or body"),
        ("targets.floor.measure=vector", "under x, y and z"),
        ("signals.spare=1", "nothing uses this signal"),
        ("bodies.bal.mass=2", "did you mean 'ball'"),
        ("bodies.ball.mass={uniform: [-1, 2]}", r"mass.uniform.0: should be greater than 0"),
        ("bodies.ball.mass={uniform: [2, 1]}", r"must be \[least, most\]"),
        ("bodies.ball.mass={fit: [1, 2]}", "only forcetrack identify"),
        ("bodies.ball.mass=heavy", "mass: should be a valid number, but is 'heavy'"),
        ("actuators.lift.limit=[-50, 5]", "within the scene's, which is -30 to 30"),
        ("actuators.lift.delay=20", "a delay is in seconds"),
        ("motions.ball.z=1", "no mocap body 'ball'"),
        ("observations=[forse]", "did you mean 'force'"),
        ("observations.force.of=flor", "no target 'flor'.*did you mean 'floor'"),
        ("observations=[phase]", "has no period"),
        ("loss.impulse=1", "no target has the measure impulse"),
        ("loss.pose={joint: ball}", "must be a hinge or a slide"),
        ("loss={force: 0, gap: 0, approach: 0, peak: 0}", "every term has a weight of zero"),
        ("controller={kind: pi, width: 8}", "the kind pi has no use for this key"),
        ("train.window=8", "the method bptt has no use for this key, which is for shac"),
        ("train.seconds=5", "more than the episode's 2"),
        ("episode.start.position.ball=1", "takes 6 numbers"),
        ("episode.start.keyframe=home", "no key 'home'"),
    ],
)
def test_a_mistake_in_any_section(override, message):
    with pytest.raises(ConfigError, match=message):
        training.load_task("ball_hold", [override])


def test_a_file_of_values_fills_in_what_the_task_leaves_open(write, tmp_path):
    (tmp_path / "found.yaml").write_text(
        "bodies: {ball: {mass: 3}}\ncontacts: [{between: [floor, ball], stiffness: 5, friction: 0.2}]"
    )
    values = training.load_task(write(TASK + "values: found.yaml")).system.parameters
    assert (values.body_mass[1], values.pair_stiffness[0], values.pair_friction[0, 0]) == (
        3,
        2e4,
        pytest.approx(0.2),
    )
    (tmp_path / "found.yaml").write_text("\nbodies: {ball: {mas: 3}}")
    with pytest.raises(ConfigError, match=r"found.yaml:2: bodies.ball.mas: unknown key"):
        training.load_config(write(TASK + "values: found.yaml"))


@pytest.mark.parametrize(
    ("task", "override", "message"),
    [
        ("ball_hold", "targets.floor.value=50", "allow only 0 to 39.81 N"),
        ("ball_hold", "actuators.lift.limit=[-30, 5]", "allow only 4.81 to 39.81 N"),
        (
            "ball_hold",
            "targets.floor={body: ball, measure: vector, x: 3, z: 5}",
            "outside the cone of a friction of 0.5",
        ),
        (
            "hopper_grf",
            "targets.ground.peak=150",
            "carry 47.7.* N on average, but nothing else holds up the 98.1 N",
        ),
        ("grasp", "bodies.object.mass=2", "friction at the targets holds as little as"),
    ],
)
def test_an_impossible_target_is_pointed_out(caplog, task, override, message):
    training.load_task(task)
    assert not caplog.text
    training.load_task(task, [override])
    assert re.search(message, caplog.text)
