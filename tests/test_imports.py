"""Imports point one way, and what is built on the store reaches it through the public API.

Every import counts, those in functions and for type checkers too.
"""

import ast
import importlib
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import NamedTuple

import pytest

import gridctx

PACKAGE = Path(gridctx.__file__).parent
LAYERS = [
    "errors lazy counters wording",
    "names drivers",
    "values",
    "chain messages",
    "chat",
    "history settings",
    "runtime",
    "backends",
    "tiers",
    "flush",
    "turns",
    "replies",
    "lifecycle",
    "attachments",
    "admin",
    "connection context live",
    "operations sync_live",
    "subscription sync",
    "store",
    "__init__",
    "protocol",
    "web dialog",
    "testing recall server diagnosis local",
    "mcp adapters importing",
    "cli",
    "__main__",
]
"""From the bottom up. A part imports only those below it."""
HEIGHTS = {part: height for height, layer in enumerate(LAYERS) for part in layer.split()}
HELPERS = (
    "gridctx.counters",
    "gridctx.drivers",
    "gridctx.lazy",
    "gridctx.names",
    "gridctx.runtime.blocking",
    "gridctx.runtime.daemon_thread",
    "gridctx.runtime.loop_thread",
    "gridctx.runtime.cancellation",
    "gridctx.values.times",
    "gridctx.wording",
)
"""They know nothing of the store, so any part may use them."""
BUILT_ON_THE_STORE = ["protocol", "web", "dialog", "testing", "recall", "server", "mcp", "adapters", "cli"]
ALSO_USES = {"web": {"protocol"}, "server": {"protocol"}, "mcp": {"server"}}
"""The service speaks the middleware's HTTP, and the MCP server is behind the service's tokens and audit log."""


class Import(NamedTuple):
    place: str
    source: str
    target: str
    name: str


def part_of(module):
    return module.split(".")[1] if "." in module else "__init__"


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
    found = []
    for file in sorted(PACKAGE.rglob("*.py")):
        path = file.relative_to(PACKAGE.parent)
        source = ".".join(path.with_suffix("").parts).removesuffix(".__init__")
        for node in ast.walk(ast.parse(file.read_text())):
            for target, name in names_in(node):
                if target.partition(".")[0] == "gridctx":
                    found.append(Import(f"{path}:{node.lineno}", source, target, name))
    return found


@pytest.fixture(scope="module")
def across(imports):
    """The imports from one part by another."""
    return [each for each in imports if part_of(each.source) != part_of(each.target)]


def find_circle(edges):
    graph = defaultdict(set)
    for source, target in edges:
        if source != target:
            graph[source].add(target)
    assert graph
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]
    return None


def is_public(each):
    return each.name in getattr(importlib.import_module(each.target), "__all__", ()) or (
        not each.name and each.target in ("gridctx", "gridctx.recall")
    )


def test_imports_point_down(across):
    """It fails for a new part, until that has its place in LAYERS."""
    assert across
    assert [each for each in across if HEIGHTS[part_of(each.target)] >= HEIGHTS[part_of(each.source)]] == []


def test_no_modules_form_a_circle(imports):
    assert find_circle((each.source, each.target) for each in imports) is None


def test_no_inner_packages_form_a_circle(imports):
    def inner_package(module):
        return ".".join(module.split(".")[:3])

    assert find_circle((inner_package(each.source), inner_package(each.target)) for each in imports) is None


def test_helpers_know_nothing_of_the_store(imports):
    own = [each for each in imports if each.source.startswith(HELPERS)]
    assert own
    assert [each for each in own if not each.target.startswith((*HELPERS, "gridctx.errors"))] == []


@pytest.mark.parametrize("part", BUILT_ON_THE_STORE)
def test_it_uses_only_the_public_api(across, part):
    own = [each for each in across if part_of(each.source) == part and not each.target.startswith(HELPERS)]
    assert own
    assert [each for each in own if not is_public(each) and part_of(each.target) not in ALSO_USES.get(part, ())] == []


@pytest.mark.parametrize("part", ["protocol", "web", "recall", "server", "mcp", "cli"])
def test_it_reads_no_private_attribute_of_a_store_or_a_context(part):
    private = {"_connection", "_namespace", "_owner", "_view"}
    found = [
        f"{file.name}:{node.lineno}"
        for file in (PACKAGE / part).rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Attribute) and node.attr in private and ast.unparse(node.value) != "self"
    ]
    assert found == []
