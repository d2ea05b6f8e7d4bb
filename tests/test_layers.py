"""Imports point one way, and no folder grows too full to read."""

import ast
import graphlib
from pathlib import Path

import pytest

import forcetrack

ROOT = Path(forcetrack.__file__).parent
# Each part of a package imports only those before it.
ORDERS = {
    "forcetrack": "errors files tables menagerie sim controllers training viz cli __main__",
    "forcetrack.sim": "errors spatial kernel model dynamics collision constraints solver stepping sensors system "
    "loading engines records pipeline rollouts analysis",
    "forcetrack.sim.kernel": "tracing ir scalarize codegen runtime transforms",
    "forcetrack.training": "data config tasks trainers policies runs brax_env exporting identification",
}
FILES = {
    ".".join(file.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): file
    for file in ROOT.rglob("*.py")
}


def imported(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in FILES)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file}: a relative import"
            if node.module in FILES:
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                yield from (name if name in FILES else node.module for name in names)


@pytest.mark.parametrize("package", ORDERS)
def test_a_part_imports_only_those_before_it(package):
    def place(module):
        return ORDERS[package].split().index(module.removeprefix(f"{package}.").partition(".")[0])

    inside = [module for module in FILES if module.startswith(f"{package}.")]
    assert {place(module) for module in inside} == set(range(len(ORDERS[package].split())))
    for module in inside:
        for other in set(imported(FILES[module])).intersection(inside):
            assert place(other) <= place(module), f"{module} imports {other}"


def test_no_imports_go_in_a_circle():
    graphlib.TopologicalSorter({module: set(imported(file)) for module, file in FILES.items()}).prepare()


def test_no_folder_is_crowded():
    for folder in {file.parent for file in FILES.values()}:
        assert len([file for file in folder.glob("*.py") if file.stem != "__init__"]) <= 16, folder
