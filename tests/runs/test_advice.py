"""Every warning in the product has advice, in the report and in the manual."""

import re
from pathlib import Path

import keras_pubn
from keras_pubn.runs.report.advice import ADVICE

MANUAL = Path(__file__).parents[2] / "docs" / "warnings.md"


def test_every_warning_has_advice():
    codes = set()
    for path in Path(keras_pubn.__file__).parent.rglob("*.py"):
        source = path.read_text("utf-8")
        codes.update(re.findall(r'\bwarn(?:ing)?\(\s*"([a-z_]+)",', source))
        if ".warn(code" in source:
            codes.update(re.findall(r'return "([a-z_]+)",', source))
    assert codes == set(ADVICE)


def test_the_manual_gives_the_same_advice():
    lines = MANUAL.read_text("utf-8").replace("`", "").splitlines()
    written = {line for line in lines if re.match(r"\| [a-z_]+ \|", line)}
    assert written == {f"| {code} | {title} | {todo} |" for code, (title, todo) in ADVICE.items()}
