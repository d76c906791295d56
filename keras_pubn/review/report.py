"""A review's state at the top of its run's report."""

import base64
import re
from collections.abc import Callable
from html import escape
from pathlib import Path
from typing import Any

from keras_pubn.files import write_text
from keras_pubn.report import advice
from keras_pubn.review import methods, words
from keras_pubn.review.methods import Flow

_HIDDEN = re.compile(r"<!--hidden ([\w+/=]*)-->")
_TRAINED = "<h2>As estimated at training, before those decisions</h2>\n"
_NO_MODEL = "<!--no model-->"
_WITHOUT_A_MODEL = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Review</title>
<style>
  body {{ font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; max-width: 56rem;
    margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }}
  figure {{ margin: 0; }}
  .verdict, .warning {{ padding: .7rem 1rem; margin: .6rem 0; border-left: 4px solid #1f6fb2;
    background: #eef5fb; }}
  .warning {{ border-color: #d9730d; background: #fdf3e7; }}
  .lead {{ font-size: 1.2rem; }}
</style>
{_NO_MODEL}<!--review--><!--/review-->
</html>
"""


def begin(path: Path) -> None:
    """The report of a run that has no model."""
    write_text(path, _WITHOUT_A_MODEL)


def show_status(path: Path, status: dict[str, Any], flow: Flow) -> None:
    """`status` is what `pubn status --json` prints. What it outdates is hidden, and can return."""
    before = path.read_text("utf-8") if path.is_file() else ""
    page = _HIDDEN.sub(lambda found: base64.b64decode(found[1]).decode(), before)
    is_trained, begun = _NO_MODEL not in page, status["answered"] or status["skipped"]
    if is_trained and not begun:
        section = ""
    else:
        section = _section(status) + _diagram(flow, status) + _TRAINED * is_trained
    page = _with_section(page, "review", lambda _: section)
    if begun:
        page = _with_section(page, "next", _hidden)
    if words.is_audited(status):
        page = _with_section(page, "unchecked", _hidden)
    if page != before:
        write_text(path, page)


def _section(status: dict[str, Any]) -> str:
    lines = [words.progress(status), *words.team(status), *words.figures(status)]
    lines.append(words.next_step(status))
    warnings = [
        f'<div class="warning"><b>{escape(advice.about(warning["code"]).title)}.</b> '
        f'{escape(warning["message"])} <span class="span">({warning["code"]})</span></div>\n'
        for warning in status["warnings"]
    ]
    told = "\n<br>".join(map(escape, lines))
    return (
        '<h2>Where the review stands</h2>\n<div class="verdict">\n'
        f'<div class="lead">{escape(words.verdict(status))}</div>\n{told}\n</div>\n'
        f"{''.join(warnings)}"
    )


def _diagram(flow: Flow, status: dict[str, Any]) -> str:
    """PRISMA's layout: the stages go down, and what leaves at each goes to the right."""

    def box(lines: list[str]) -> str:
        style = "border: 1px solid #5b6573; padding: .5rem .8rem; align-self: center"
        return f'<div style="{style}">{"<br>".join(map(escape, lines))}</div>'

    stages = [
        box(stays) + (f"<div>→</div>{box(leaves)}" if leaves else "")
        for stays, leaves in methods.stages(flow)
    ]
    down = '\n<div style="grid-column: 1">↓</div><div></div><div></div>\n'
    grid = "display: grid; grid-template-columns: 1fr 2rem 1fr; gap: .2rem; align-items: center"
    return (
        f'<h2>From the search to the included records</h2>\n<figure id="flow" style="{grid}; '
        f'text-align: center; break-inside: avoid">\n{down.join(stages)}\n</figure>\n'
        f"<p>{escape(methods.paragraph(flow, status))}</p>\n"
    )


def _hidden(content: str) -> str:
    return f"<!--hidden {base64.b64encode(content.encode()).decode()}-->"


def _with_section(page: str, name: str, change: Callable[[str], str]) -> str:
    """Users' text is escaped, so it can never pass for one of these marks."""
    start, end = f"<!--{name}-->", f"<!--/{name}-->"
    return re.sub(f"{start}(.*?){end}", lambda m: start + change(m[1]) + end, page, flags=re.DOTALL)
