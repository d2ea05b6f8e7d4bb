"""Train every combination of some overrides, each into its own run folder, and list the results."""

import itertools
import json
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from forcetrack import files, tables
from forcetrack.training.config import yaml_source
from forcetrack.training.config.loader import Loaded, load_config
from forcetrack.training.config.yaml_source import ConfigError
from forcetrack.training.runs import directory

MOST_RUNS = 1000
PLAN, RESULTS = "sweep.json", "results.csv"
FAILED = "failed: "
_ERRORS = ("force_rms", "settled_force_rms", "peak_force")


def combinations(overrides: Sequence[str]) -> tuple[list[str], list[list[str]]]:
    """The keys that vary, and the overrides of each run. `key=a,b` lists the values of a key."""
    options = []
    for override in overrides:
        key, equals, text = override.partition("=")
        values = yaml_source.parse(os.fsencode(f"[{text}]"), f"override {override!r}", {})
        if not (equals and values):
            raise ConfigError(f"override {override!r}: write key=value,value,..., such as seed=0,1,2")
        options.append([f"{key}={json.dumps(value, default=str, ensure_ascii=False)}" for value in values])
    if math.prod(map(len, options)) > MOST_RUNS:
        raise ConfigError(f"a sweep may have {MOST_RUNS} runs, and this has {math.prod(map(len, options))}")
    varied = [values[0].partition("=")[0] for values in options if len(values) > 1]
    return varied, list(map(list, itertools.product(*options)))


class Plan(NamedTuple):
    folder: Path
    varied: list[str]
    overrides: list[list[str]]
    tasks: list[Loaded]
    episodes: int

    @property
    def stored(self) -> bytes:
        return json.dumps({"runs": self.overrides, "episodes": self.episodes}, indent=1).encode()


def plan(config: str, overrides: Sequence[str], out: Path, episodes: int = 64) -> Plan:
    """Every config is checked here, with no wait for JAX."""
    varied, each = combinations(overrides)
    planned = Plan(out, varied, each, [load_config(config, own) for own in each], episodes)
    if not (out / PLAN).is_file():
        directory.require_free(out, False)
    elif (out / PLAN).read_bytes() != planned.stored:
        raise directory.RunError(
            f"{out} holds a sweep over other values; give the same again, or choose another folder"
        )
    return planned


def run(planned: Plan) -> tables.Table:
    """The table is saved after each run, and the same plan goes on where it stopped."""
    from forcetrack.training.tasks import build

    out, varied, each, loaded, episodes = planned
    for task in loaded:
        build.build_task(task)
    files.write_atomically(out / PLAN, planned.stored)
    figures = [f"{who}{name} [N]" for who in ("", "baseline ") for name in _ERRORS]
    header, rows = ["run", *varied, *figures, "baseline", "problems"], []
    tuned: dict[Any, Any] = {}  # Runs that differ only in how they learn have the same baseline.
    for index, (own, task) in enumerate(zip(each, loaded, strict=True)):
        folder, values = out / f"{index:03}", dict(x.split("=", 1) for x in own)
        try:
            report = _report(task, folder, episodes, tuned)
            errors = [x[name] for x in (report, report["baseline"]) for name in _ERRORS]
            found = [*errors, report["baseline"]["kind"], "; ".join(report["problems"])]
        except directory.RunError as error:  # One run that blows up does not hold up the rest.
            found = [*[None] * len(figures), None, f"{FAILED}{error}"]
        settings = [values[key] if values[key][0] in "[{" else json.loads(values[key]) for key in varied]
        rows.append([folder.name, *settings, *found])
        files.write_atomically(out / RESULTS, tables.as_csv([header, *rows]))
    return tables.Table(f"Means over {episodes} fresh episodes", header, rows)


def _report(task: Loaded, folder: Path, episodes: int, tuned: dict[Any, Any]) -> dict[str, Any]:
    from forcetrack.training.runs import evaluation, train_loop

    same = task.config.model_dump_json(exclude={"seed", "controller", "train"}), task.config.train.seconds
    if (folder / "eval.json").is_file():
        directory.resumed(folder, task)
    else:
        run = train_loop.train(task, folder, resume=True, progress=True, tuned=tuned.get(same))
        report, tuned[same] = evaluation.evaluate(run, episodes), run.tuned
        files.write_atomically(folder / "eval.json", json.dumps(report, indent=1).encode())
    return json.loads((folder / "eval.json").read_bytes())
