"""Task files: clean ones, untidy ones and wrong ones."""

import subprocess
import sys

import pytest

from forcetrack import training
from forcetrack.training.config import ConfigError, shipped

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
    untidy = "# Präzision\n\n" + TASK.replace("value: 1", "kind: Constant, value: 1.0") + "\n\n"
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
    code = "import sys, forcetrack.cli, forcetrack.training.config; assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
