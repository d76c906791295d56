"""The direction of imports, as docs/architecture.md gives it."""

import ast
import graphlib
import subprocess
import sys
from collections import namedtuple
from pathlib import Path

import pytest
from samples import leads

import keras_pubn

PACKAGE = Path(keras_pubn.__file__).parent
FOLDERS = ["method", "data", "estimates", "models", "scoring", "training", "runs", "review", "cli"]
FRONT_ENDS = ["estimator", "hypermodel", "own_network", "__init__", "__main__"]
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): list(
        ast.walk(ast.parse(path.read_text("utf-8")))
    )
    for path in PACKAGE.rglob("*.py")
}


def imports(module):
    """The package's modules that `module` imports, in functions and for annotations too."""
    found = set()
    for node in MODULES[module]:
        if isinstance(node, ast.ImportFrom):
            found |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
        elif isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
    ours = {name.removeprefix("keras_pubn.") for name in found if name.startswith("keras_pubn.")}
    return ours & MODULES.keys()


def level(module):
    top = module.split(".")[0]
    if top in FRONT_ENDS:
        return FOLDERS.index("cli")
    # The other files at the top are shared by all, and may themselves use the method.
    return FOLDERS.index(top) if top in FOLDERS else 0


def test_a_folder_imports_only_the_folders_before_it():
    pairs = [(module, other) for module in MODULES for other in imports(module)]
    assert len(pairs) > 200
    assert [(module, other) for module, other in pairs if level(other) > level(module)] == []


def test_there_is_no_import_cycle():
    graph = {module: imports(module) for module in MODULES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


def test_no_module_uses_the_private_names_of_another():
    def defined(nodes):
        stored = [n for n in nodes if isinstance(getattr(n, "ctx", None), ast.Store)]
        return {getattr(n, "attr", None) or getattr(n, "id", None) for n in stored} | {
            n.name for n in nodes if isinstance(n, ast.FunctionDef | ast.ClassDef)
        }

    def used(nodes):
        names = {n.attr for n in nodes if isinstance(n, ast.Attribute)}
        names |= {n.name for n in nodes if isinstance(n, ast.alias)}
        return {name for name in names if name.startswith("_") and not name.endswith("__")}

    ours = set().union(*map(defined, MODULES.values())) - set(dir(namedtuple("any", [])))
    foreign = {module: used(nodes) & ours - defined(nodes) for module, nodes in MODULES.items()}
    assert {module: names for module, names in foreign.items() if names} == {}


PROGRAM = """
import contextlib, importlib, sys
from keras_pubn.cli import main
for name in {modules}:
    importlib.import_module(name)
with contextlib.suppress(SystemExit):
    main(["--help"])
commands = ["inspect leads.csv --label status", "train --set positive_count=5000"]
print([main(command.split()) for command in commands], "tensorflow" in sys.modules)
"""


@pytest.mark.usefixtures("pubn")
def test_help_inspect_and_mistakes_never_load_tensorflow():
    leads().to_csv("leads.csv", index=False)
    light = ("estimates", "data", "runs", "review", "cli")
    modules = [f"keras_pubn.{module}" for module in MODULES if module.startswith(light)]
    command = [sys.executable, "-c", PROGRAM.format(modules=modules)]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.stdout.endswith("[0, 2] False\n"), finished.stderr
