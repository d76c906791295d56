"""Every warning in the product is in the manual, and the report gives the manual's advice."""

import re
from pathlib import Path

import keras_pubn
from keras_pubn.runs.report.advice import ACTIONS, TITLES

MANUAL = (Path(__file__).parents[2] / "docs" / "warnings.md").read_text("utf-8").replace("`", "")
ROWS = re.findall(r"^\| ([a-z_]+) \| (.+) \| (.+) \|$", MANUAL, re.MULTILINE)


def test_the_manual_has_every_warning():
    codes = set()
    for path in Path(keras_pubn.__file__).parent.rglob("*.py"):
        source = path.read_text("utf-8")
        codes.update(re.findall(r'\bwarn(?:ing)?\(\s*"([a-z_]+)",', source))
        if ".warn(code" in source:
            codes.update(re.findall(r'return "([a-z_]+)",', source))
    assert codes == {code for code, _, _ in ROWS}


def test_the_report_gives_the_manuals_advice():
    assert TITLES.items() <= {(code, title) for code, title, _ in ROWS}
    assert ACTIONS.items() <= {(code, action) for code, _, action in ROWS}
    in_no_report = {code for code, _, _ in ROWS if not code.startswith("drift_")} - TITLES.keys()
    assert in_no_report == {"flagged_share", "own_notation", "rows_only_in_copy"}
