"""Load a task file, with the files that it names. Imports no JAX."""

import copy
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic

from forcetrack import menagerie
from forcetrack.errors import choices
from forcetrack.training.config import yaml_source
from forcetrack.training.config.schema import Config, Physics, Signal
from forcetrack.training.config.schema.base import Keys, find
from forcetrack.training.config.schema.experiment import Experiment
from forcetrack.training.config.yaml_source import ConfigError, Origin, Schema


@dataclass(frozen=True)
class Loaded(Generic[Schema]):
    config: Schema
    origin: Origin
    files: dict[Keys, Path]  # by the key that names each

    @property
    def scene(self) -> Any:
        """As `sim.load` takes it."""
        if ("scene",) in self.files:
            return self.files["scene",]
        tools = {keys[2]: file for keys, file in self.files.items() if keys[:2] == ("scene", "attach")}
        return {
            "robot": self.files["scene", "robot"],
            "attach": tools,
            "world": self.files.get(("scene", "world")),
        }


def _scene_files(scene: Any, origin: Origin) -> dict[Keys, Path]:
    names: dict[Keys, Any] = {(): scene}
    if not isinstance(scene, str):
        names = {
            ("robot",): scene.robot,
            **{("attach", k): x for k, x in scene.attach.items()},
            ("world",): scene.world,
        }
    found = {}
    for keys, name in ((("scene", *keys), name) for keys, name in names.items() if name is not None):
        with origin.at(*keys):
            found[keys] = menagerie.path(name) if menagerie.is_named(name) else origin.file(keys, name)
    return found


def shipped() -> dict[str, Path]:
    """The tasks that come with the package: inside it once installed, beside it in a checkout."""
    package = Path(__file__).parents[2]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def load_config(name: str | os.PathLike[str], overrides: Sequence[str] = ()) -> Loaded[Config]:
    """From a path or the name of a shipped task, with overrides such as `train.updates=100`."""
    path = Path(name) if Path(name).is_file() else shipped().get(str(name))
    if path is None:
        raise ConfigError(f"{name}: no such file or shipped task; {choices(str(name), shipped())}")
    values, origin = yaml_source.read(path, overrides)
    config = with_values(yaml_source.validate(Config, values, origin), origin).with_defaults()
    names: dict[Keys, str] = {
        (*keys, "file"): signal.file for keys, signal in find(config, Signal) if signal.file
    }
    if config.controller.module:
        names["controller", "module"] = config.controller.module.rpartition(":")[0]
    others = {keys: origin.file(keys, name) for keys, name in names.items()}
    return Loaded(config, origin, _scene_files(config.scene, origin) | others)


def load_experiment(
    given: str | os.PathLike[str] | dict[str, Any], overrides: Sequence[str] = ()
) -> Loaded[Experiment]:
    """From a file for `identify`, or from a dict of what it would hold."""
    if isinstance(given, dict):
        values, origin = yaml_source.overridden(copy.deepcopy(given), Origin(Path("config")), overrides)
    elif Path(given).is_file():
        values, origin = yaml_source.read(Path(given), overrides)
    else:
        raise ConfigError(f"{given}: no such file")
    config = with_values(yaml_source.validate(Experiment, values, origin), origin)
    return Loaded(config, origin, _scene_files(config.scene, origin))


def with_values(config: Any, origin: Origin) -> Any:
    """With the physical values of the file under `values` filled in wherever the config has none."""
    if config.values is None:
        return config
    theirs = written(
        yaml_source.validate(Physics, *yaml_source.read(origin.file(("values",), config.values)))
    )
    ours = written(config)
    for section in set(Physics.model_fields) - {"contacts", "options"}:
        ours[section] |= {name: x | ours[section].get(name, {}) for name, x in theirs[section].items()}
    for contact in theirs["contacts"]:
        same = [x for x in ours["contacts"] if set(x["between"]) == set(contact["between"])]
        ours["contacts"] += [] if same else [contact]
        for own in same:
            own |= contact | own
    merged = ours | {"options": theirs["options"] | ours["options"], "values": None}
    return yaml_source.validate(type(config), merged, origin)


def written(config: Any) -> dict[str, Any]:
    """As plain values, with every default written out."""
    return config.model_dump(exclude_none=True)
