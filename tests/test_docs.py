"""The commands and configs in the docs. `.ci/wheel` runs the guide and every Python block."""

import dataclasses
import json
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

from keras_pubn.cli import build_parser
from keras_pubn.config import RECIPE_KEYS, Config, make_config, read_config
from keras_pubn.training.result import Result
from keras_pubn.training.spaces import with_full_space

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
        typed = shlex.split(command, comments=True)
        assert build_parser(typed).parse_args(typed).handler


def reference(section):
    """The names in the first cell of each row of a section's tables, each with its second cell."""
    text = (CHECKOUT / "docs/reference.md").read_text("utf-8").split(f"# {section}\n")[1]
    rows = re.findall(r"^\| (`.*?) \| (.*?) \|", text.split("\n## ")[0], re.MULTILINE)
    return {name: cell for names, cell in rows for name in re.findall("`(.+?)`", names)}


def test_the_reference_has_every_key_with_its_default():
    said = reference("Config keys")
    assert said.keys() == Config.model_fields.keys()
    for key, field in Config.model_fields.items():
        shown = json.dumps(field.default).strip('"')
        default = "none" if field.default in (None, [], {}) else f"`{shown}`"
        assert said[key] == default or (said[key] == "recipe" and key in RECIPE_KEYS), key


def test_every_key_is_described_in_the_config():
    views = [view for view in Config.__mro__ if view.__module__ == Config.__module__]
    entries = re.findall(r"^ +([\w, ]+): ", "".join(view.__doc__ for view in views), re.MULTILINE)
    assert {key for entry in entries for key in entry.split(", ")} >= Config.model_fields.keys()


def test_the_reference_has_every_command_and_flag(capsys):
    def help_of(*command):
        with pytest.raises(SystemExit):
            build_parser(command).parse_args([*command, "--help"])
        return capsys.readouterr().out

    said = reference("Commands")
    commands = re.findall(r"^    (\w+) ", help_of(), re.MULTILINE)
    assert set(commands) == {name.split()[1] for name in said if name.startswith("pubn")}
    flags = {flag for c in commands for flag in re.findall(r"^  (--[\w-]+)", help_of(c), re.M)}
    keys = {"--" + key.replace("_", "-") for key in Config.model_fields}
    assert flags - keys == {name for name in said if name.startswith("--")}


def test_the_reference_has_every_field_of_a_result():
    fields = {field.name for field in dataclasses.fields(Result)} - {"findings"}
    assert fields < reference("result.json").keys()


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)(.+?)\)", page.read_text("utf-8")):
            name, _, anchor = target.partition("#")
            path = page.parent / (name or page.name)
            assert path.exists(), (page.name, target)
            if anchor:
                titles = re.findall(r"^#+ (.+)", path.read_text("utf-8").lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in anchors, (page.name, target)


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
