"""The commands and configs in the docs. `.ci/wheel` runs the guide and every Python block."""

import json
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

from keras_pubn.cli import build_parser
from keras_pubn.config import make_config, read_config
from keras_pubn.pipeline.spaces import with_full_space

CHECKOUT = Path(__file__).parents[1]
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]


def blocks(language):
    text = "\n".join(page.read_text("utf-8") for page in PAGES)
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def test_every_command_parses():
    lines = "\n".join(blocks("sh")).replace("\\\n", " ")
    commands = re.findall(r"^(?:\w+=\S+ )*pubn ([^&|>\n]+)", lines, re.MULTILINE)
    assert len(commands) > 10
    for command in commands:
        assert build_parser().parse_args(shlex.split(command, comments=True)).handler


def test_every_search_is_valid():
    searches = [json.loads(block) for block in blocks("json") if '"search"' in block]
    searches += [read_config(str(path)) for path in CHECKOUT.glob("tuning/*.json")]
    assert len(searches) > 4
    for values in searches:
        config = make_config(values)
        assert with_full_space(config, config.search).search.space


def test_the_papers_search_applies_to_another_preset(pubn, monkeypatch):
    flags = ["--max-trials", "1", "--set", "epochs=1", "--out", "run"]
    monkeypatch.setattr(sys, "argv", ["run.py", "nnpu", "digits", *flags])
    with pytest.raises(SystemExit, match="^0$"):
        runpy.run_path(str(CHECKOUT / "tuning/run.py"), run_name="__main__")
    config = json.loads(Path("run/config.json").read_text())
    assert (config["method"], config["recipe"]) == ("nnpu", "paper")
    assert Path("run/trials.csv").exists()
