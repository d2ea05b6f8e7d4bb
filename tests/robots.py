"""Models that other packages ship, found without importing those packages."""

import importlib.util
from pathlib import Path

FOLDERS = {"gymnasium": "envs/mujoco/assets", "brax": "envs/assets", "dm_control": "suite"}
SUITE = [
    "pendulum",
    "acrobot",
    "cartpole",
    "hopper",
    "walker",
    "cheetah",
    "finger",
    "humanoid",
    "manipulator",
]
LEGGED = ("ant", "cheetah", "hopper", "humanoid", "walker")


def _folder(package):
    spec = importlib.util.find_spec(package)
    return spec and Path(spec.submodule_search_locations[0], FOLDERS[package])


def fetch():
    """A mobile manipulator with meshes, at a table with a block."""
    package = importlib.util.find_spec("gymnasium_robotics").submodule_search_locations[0]
    return Path(package, "envs/assets/fetch/pick_and_place.xml")


def path(name):
    package, model = name.split("/")
    return _folder(package) / f"{model}.xml"


def installed():
    """All of Gymnasium's and Brax's, and part of the dm_control suite if it is there."""
    return [
        f"{package}/{file.stem}"
        for package in FOLDERS
        if _folder(package)
        for file in sorted(_folder(package).glob("*.xml"))
        if package != "dm_control" or file.stem in SUITE
    ]


def sample():
    """A few of different kinds. `benchmarks/robots.py` runs them all."""
    wanted = [
        "brax/humanoid",
        "gymnasium/ant",
        "gymnasium/hopper",
        "gymnasium/pusher_v5",
        "dm_control/finger",
    ]
    return [name for name in wanted if name in installed()]
