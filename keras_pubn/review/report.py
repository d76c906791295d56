"""A review's state at the top of its run's report."""

import base64
import re
from collections.abc import Callable
from html import escape
from pathlib import Path
from typing import Any

from keras_pubn.files import write_text
from keras_pubn.report import advice
from keras_pubn.review import words

_HIDDEN = re.compile(r"<!--hidden ([\w+/=]*)-->")


def show_status(path: Path, status: dict[str, Any]) -> None:
    """`status` is what `pubn status --json` prints. What it outdates is hidden, and can return."""
    before = path.read_text("utf-8") if path.is_file() else ""
    page = _HIDDEN.sub(lambda found: base64.b64decode(found[1]).decode(), before)
    begun = status["answered"] or status["skipped"]
    page = _with_section(page, "review", lambda _: _section(status) if begun else "")
    if begun:
        page = _with_section(page, "next", _hidden)
    if status["remaining"]["source"] == "audit":
        page = _with_section(page, "unchecked", _hidden)
    if page != before:
        write_text(path, page)


def _section(status: dict[str, Any]) -> str:
    lines = [words.progress(status), *words.figures(status), words.next_step(status)]
    warnings = [
        f'<div class="warning"><b>{escape(advice.about(warning["code"]).title)}.</b> '
        f'{escape(warning["message"])} <span class="span">({warning["code"]})</span></div>\n'
        for warning in status["warnings"]
    ]
    told = "\n<br>".join(map(escape, lines))
    return (
        '<h2>Where the review stands</h2>\n<div class="verdict">\n'
        f'<div class="lead">{escape(words.verdict(status))}</div>\n{told}\n</div>\n'
        f"{''.join(warnings)}<h2>As estimated at training, before those decisions</h2>\n"
    )


def _hidden(content: str) -> str:
    return f"<!--hidden {base64.b64encode(content.encode()).decode()}-->"


def _with_section(page: str, name: str, change: Callable[[str], str]) -> str:
    """Users' text is escaped, so it can never pass for one of these marks."""
    start, end = f"<!--{name}-->", f"<!--/{name}-->"
    return re.sub(f"{start}(.*?){end}", lambda m: start + change(m[1]) + end, page, flags=re.DOTALL)
