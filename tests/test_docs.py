"""The examples in the manual run, in the order of its pages."""

import re
import shlex
from pathlib import Path

from typer.testing import CliRunner

from docs import reference
from forcetrack import cli
from forcetrack.training.config import loader, yaml_source
from forcetrack.training.policies import tuning

ROOT = Path(__file__).parents[1]
PAGES = [
    "README.md",
    *(f"docs/{x}.md" for x in ("tasks", "training", "viz", "identification", "export", "python")),
]
ELSEWHERE = "--live", "gradcheck"  # Other tests run these, which never end or change JAX's precision.


def test_the_examples(tmp_path, monkeypatch):
    """With each training and tuning cut short."""
    read, names, commands = yaml_source.read, {}, 0

    def shortened(path, overrides=()):
        return read(path, [*overrides, *["train.updates=3"] * (path in loader.shipped().values())])

    monkeypatch.setattr(yaml_source, "read", shortened)
    monkeypatch.setattr(tuning, "GENERATIONS", 4)
    monkeypatch.chdir(tmp_path)
    for page in PAGES:
        for language, text in re.findall(
            r"```(\w+)\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL
        ):
            if language == "python":
                exec(text, names)
            elif language == "yaml":
                (path := Path(text.split()[1])).write_text(text)
                assert (
                    "targets" not in text
                    or CliRunner().invoke(cli.app, ["inspect", str(path)]).exit_code == 0
                )
            for line in re.findall(r"^forcetrack (.*)", text, re.MULTILINE):
                if not any(word in line for word in ELSEWHERE):
                    result = CliRunner().invoke(
                        cli.app, shlex.split(line, comments=True), catch_exceptions=False
                    )
                    assert result.exit_code == 0, f"{page}: {line}: {result.output}"
                    commands += 1
    assert commands > 20
    assert abs(yaml_source.read(Path("mine/fitted/values.yaml"))[0]["bodies"]["ball"]["mass"] - 1) < 0.02


def test_the_reference_is_that_of_the_schema():
    assert (ROOT / "docs" / "reference.md").read_text(encoding="utf-8") == reference.page()


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / name if name else page
            assert target.exists(), f"{page}: {name}"
            assert (
                not anchor or f"# {anchor.replace('-', ' ')}\n" in target.read_text(encoding="utf-8").lower()
            ), f"{page}: {anchor}"
