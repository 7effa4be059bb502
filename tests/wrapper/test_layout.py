"""The wrapper's folders are its architecture: imports point downward, with no cycle."""

import ast
from graphlib import TopologicalSorter

from testbed.tools import ROOT

PACKAGE = ROOT / "client/cacheclient"
LAYERS = [
    "errors",
    "context",
    "server",
    "link",
    "compile",
    "launcher",
    "build",
    "agent",
    "job",
    "cli",
    "bundle",
    "__main__",
]


def module_name(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")


MODULES = {module_name(path): path for path in PACKAGE.rglob("*.py")}


def imports(module):
    """Every import, also inside a function or for type checking. `from a import b` gives `a.b`."""
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def own_imports(module):
    names = [name for name in imports(module) if name.split(".")[0] == "cacheclient"]
    return {name if name in MODULES else name.rpartition(".")[0] for name in names}


def layer(module):
    return -1 if module == "cacheclient" else LAYERS.index(module.split(".")[1])


def test_imports_point_downward():
    upward = [
        (module, other) for module in MODULES for other in own_imports(module) if layer(other) > layer(module)
    ]
    assert upward == []


def test_no_modules_import_each_other_in_a_cycle():
    graph = {module: own_imports(module) for module in MODULES}
    assert set(TopologicalSorter(graph).static_order()) == set(MODULES)


def test_the_root_holds_at_most_three_loose_modules():
    assert len(list(PACKAGE.glob("*.py"))) <= 3


def test_of_the_server_only_the_protocol_and_the_version_are_imported():
    names = {name for module in MODULES for name in imports(module) if name.split(".")[0] == "cacheserver"}
    assert {name for name in names if not name.startswith("cacheserver.protocol")} == {
        "cacheserver.__version__"
    }
