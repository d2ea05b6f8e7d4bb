"""Imports point one way."""

import ast
from pathlib import Path

import pytest

import forcetrack

LAYERS = ["cli", "viz", "training", "controllers", "sim", "sim.kernel", "tables", "files", "errors"]
ROOT = Path(forcetrack.__file__).parent


def depth(module):
    found = [i for i, layer in enumerate(LAYERS) if f"{module}.".startswith(f"forcetrack.{layer}.")]
    return max(found, default=None)


@pytest.mark.parametrize("layer", LAYERS[:-3])
def test_a_layer_imports_only_those_below_it(layer):
    files = list((ROOT / layer.replace(".", "/")).rglob("*.py"))
    assert files
    for file in files:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{file}: a relative import"
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for name in (prefix + alias.name for alias in node.names):
                    assert depth(name) is None or depth(name) >= LAYERS.index(layer), f"{file} imports {name}"
