"""The direction of imports, as docs/architecture.md gives it."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest
from samples import leads

import keras_pubn

PACKAGE = Path(keras_pubn.__file__).parent
LEVELS = [
    "errors findings files importing roles progress runtime upgrade windows",
    "methods weights bound config",
    "training data",
    "readers",
    "features",
    "learners",
    "scoring",
    "pipeline",
    "runs report",
    "review",
    "actions",
    "cli console estimator hypermodel own_network __init__ __main__",
]
LEVEL = {name: number for number, names in enumerate(LEVELS) for name in names.split()}
MODULES = sorted(path.relative_to(PACKAGE).with_suffix("") for path in PACKAGE.rglob("*.py"))


def nodes(module):
    return ast.walk(ast.parse((PACKAGE / f"{module}.py").read_text(encoding="utf-8")))


def imported_parts(module):
    names = []
    for node in nodes(module):
        if isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
    return {name.split(".")[1] for name in names if name.startswith("keras_pubn.")} & LEVEL.keys()


def may_import(own, other):
    if other == "readers" and own != other:
        return LEVEL[own] >= LEVEL["review"]
    both_folders = (PACKAGE / own).is_dir() and (PACKAGE / other).is_dir()
    if LEVEL[own] == LEVEL[other]:
        return own == other or not both_folders or LEVEL[own] == len(LEVELS) - 1
    return LEVEL[other] < LEVEL[own]


def test_imports_go_down_the_levels():
    pairs = [(module, other) for module in MODULES for other in imported_parts(module)]
    assert len(pairs) > 200
    assert [(str(m), other) for m, other in pairs if not may_import(m.parts[0], other)] == []


def test_only_the_top_level_prints():
    lower = [module for module in MODULES if LEVEL[module.parts[0]] < len(LEVELS) - 1]
    assert [m for m in lower if any(getattr(n, "id", "") == "print" for n in nodes(m))] == []


def test_below_the_pipeline_nothing_takes_the_whole_config():
    lower = [m for m in MODULES if LEVEL["config"] < LEVEL[m.parts[0]] < LEVEL["pipeline"]]
    assert [m for m in lower if any(getattr(n, "id", "") == "Config" for n in nodes(m))] == []


LIGHT = "estimates data readers runs report review actions cli".split()  # noqa: SIM905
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
    modules = [".".join(("keras_pubn", *m.parts)) for m in MODULES if m.parts[0] in LIGHT]
    command = [sys.executable, "-c", PROGRAM.format(modules=modules)]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.stdout.endswith("[0, 2] False\n"), finished.stderr
