"""Imports point one way, and what is built on the store reaches it through the public API."""

import ast
import importlib
from pathlib import Path
from typing import NamedTuple

import pytest

import gridctx

PACKAGE = Path(gridctx.__file__).parent
LAYERS = [
    "errors lazy",
    "values",
    "chain",
    "history settings runtime",
    "backends",
    "tiers",
    "flush",
    "lifecycle",
    "turns",
    "admin",
    "connection context",
    "store subscription sync",
    "__init__",
    "web dialog",
    "testing recall",
    "server",
    "recall.mcp adapters",
    "cli",
    "__main__",
]
"""From the bottom up. A part imports only those below it."""
HEIGHTS = {part: height for height, layer in enumerate(LAYERS) for part in layer.split()}
MUTUAL = {"store", "subscription", "sync"}  # a store hands out the other two, which hold a store
HELPERS = {"blocking", "lazy", "shielding", "times"}  # they know nothing of the store
NEAR_THE_TIERS = {"tiers", "upkeep", "turns", "transfer", "operations", "process", "connection"}


class Import(NamedTuple):
    place: str
    source: str
    target: str
    module: str
    name: str


def part_of(module):
    """Raises for a new part, until it has its place in LAYERS."""
    inner = module.removeprefix("gridctx").removeprefix(".") or "__init__"
    return max((part for part in HEIGHTS if f"{inner}.".startswith(f"{part}.")), key=len)


def is_module(name):
    path = PACKAGE.parent.joinpath(*name.split("."))
    return any(path.stem == found.stem for found in path.parent.iterdir()) if path.parent.is_dir() else False


def names_in(node):
    """Yield a module and a name for each thing that a statement imports. The name of a whole module is empty."""
    if isinstance(node, ast.Import):
        yield from ((alias.name, "") for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert not node.level, "imports are absolute"
        for alias in node.names:
            whole = f"{node.module}.{alias.name}"
            yield (whole, "") if whole.startswith("gridctx.") and is_module(whole) else (node.module, alias.name)


@pytest.fixture(scope="module")
def imports():
    """Every import from one part by another, those in functions and for type checkers too."""
    found = []
    for file in sorted(PACKAGE.rglob("*.py")):
        path = file.relative_to(PACKAGE.parent)
        source = part_of(".".join(path.with_suffix("").parts))
        for node in ast.walk(ast.parse(file.read_text())):
            for module, name in names_in(node):
                if module.partition(".")[0] == "gridctx" and part_of(module) != source:
                    found.append(Import(f"{path}:{node.lineno}", source, part_of(module), module, name))
    return found


def is_public(each):
    return each.name in getattr(importlib.import_module(each.module), "__all__", ()) or (
        not each.name and each.module in ("gridctx", "gridctx.recall")
    )


def test_imports_point_down(imports):
    across = [each for each in imports if not {each.source, each.target} <= MUTUAL]
    assert across
    assert [each for each in across if HEIGHTS[each.target] >= HEIGHTS[each.source]] == []


@pytest.mark.parametrize("part", ["web", "dialog", "testing", "adapters"])
def test_it_uses_only_the_public_api(imports, part):
    own = [each for each in imports if each.source == part and each.target not in HELPERS]
    assert own
    assert [each for each in own if not is_public(each)] == []


@pytest.mark.parametrize("part", ["recall", "recall.mcp", "server"])
def test_it_reaches_contexts_only_through_a_store(imports, part):
    """These share the core's checks of input, its metrics and its database drivers."""
    own = [each for each in imports if each.source == part]
    assert own
    assert [each for each in own if each.target in NEAR_THE_TIERS] == []
