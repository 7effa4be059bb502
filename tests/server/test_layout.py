"""The server's folders are its architecture: imports point downward, with no cycle."""

import ast
from graphlib import TopologicalSorter

from testbed.tools import ROOT

LAYERS = [
    *("protocol", "model", "entries", "auth", "eviction", "settings", "status", "telemetry"),
    *("local", "remote", "replica", "tuning", "web", "cli"),
]


def modules(folder):
    paths = (ROOT / folder).rglob("*.py")
    return {
        ".".join(each.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): each
        for each in paths
    }


MODULES = modules("cacheserver")


def imports(path):
    """Every import, also inside a function or for type checking. `from a import b` gives `a.b`."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def own_imports(module):
    names = [name for name in imports(MODULES[module]) if name.split(".")[0] == "cacheserver"]
    return {name if name in MODULES else name.rpartition(".")[0] for name in names}


GRAPH = {module: own_imports(module) for module in MODULES}


def layer(module):
    return -1 if module == "cacheserver" else LAYERS.index(module.split(".")[1])


def test_imports_point_downward():
    assert [
        (module, other) for module in GRAPH for other in GRAPH[module] if layer(other) > layer(module)
    ] == []


def test_imports_point_downward_within_the_s3_tier():
    order = [
        "objects",
        "names",
        "codec",
        "bucket",
        "generations",
        "packs",
        "upkeep",
        "catch_up",
        "s3",
        "tier",
    ]
    place = {
        name: order.index(name.split(".")[2]) for name in MODULES if name.startswith("cacheserver.remote.")
    }
    assert [
        (name, other) for name in place for other in GRAPH[name] if place.get(other, 0) > place[name]
    ] == []


def test_no_modules_import_each_other_in_a_cycle():
    assert set(TopologicalSorter(GRAPH).static_order()) == set(MODULES)


def test_the_root_holds_at_most_three_loose_modules():
    assert len(list((ROOT / "cacheserver").glob("*.py"))) <= 3


def test_the_disk_tier_s_insides_stay_inside():
    outside = [module for module in GRAPH if not module.startswith("cacheserver.local")]
    used = {other for module in outside for other in GRAPH[module] if other.startswith("cacheserver.local.")}
    assert {name.rpartition(".")[2] for name in used} == {
        "store",
        "spool",
        "directory",
        "inspection",
        "budget",
    }


def test_tests_and_benchmarks_share_only_the_testbed():
    barred = {
        "tests": {"benchmarks"},
        "benchmarks": {"tests", "pytest"},
        "testbed": {"tests", "benchmarks", "pytest"},
        "cacheserver": {"tests", "benchmarks", "testbed"},
    }
    for folder, packages in barred.items():
        for module, path in modules(folder).items():
            assert not packages & {name.split(".")[0] for name in imports(path)}, module
