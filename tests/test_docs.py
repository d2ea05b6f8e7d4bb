"""The examples in the manual run."""

import re
from pathlib import Path

from forcetrack import training
from forcetrack.training.config import shipped

DOCS = Path(__file__).parents[1] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)


def test_the_python_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(blocks("python.md", "python")), names)
    assert names["run"].updates == 40


def test_the_task_example(tmp_path):
    (tmp_path / "scenes").symlink_to(shipped()["ball_hold"].parent / "scenes")
    (tmp_path / "task.yaml").write_text(blocks("tasks.md", "yaml")[0])
    assert training.load_task(tmp_path / "task.yaml").steps == 500
