"""One self-contained page about a run."""

import re
import shlex
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from keras_pubn.estimates.priors import Share
from keras_pubn.files import write_text
from keras_pubn.methods import METHODS
from keras_pubn.report import advice, plots, review, words
from keras_pubn.report.exhibits import Exhibits


def _render(template: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("keras_pubn.report", "."), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["percent"] = lambda value, digits=0: f"{value:.{digits}%}"
    environment.filters["count"] = lambda value: f"{round(value):,}"
    environment.globals |= {"words": words, "advice": advice}
    return environment.get_template(template).render(**values)


def render_report(result: dict[str, Any], exhibits: Exhibits, run: str = "RUN") -> str:
    """`run` is the run's folder, for the commands that the page suggests."""
    holdout, prior, threshold = exhibits.holdout, Share(**result["prior"]), result["threshold"]
    sigma = exhibits.sigma
    return _render(
        "page.html",
        r=result,
        e=exhibits,
        run=shlex.quote(run),
        method=METHODS[result["method"]].title,
        found_plot=plots.found_against_checked(exhibits.found),
        threshold_plot=plots.against_threshold(holdout, prior, threshold),
        prior_plot=plots.against_prior(holdout, prior, threshold),
        sigma_plot=plots.sigma_histograms(sigma, exhibits.eta) if sigma else None,
        learning_plots=plots.learning_curves(exhibits.curves) if exhibits.curves else [],
    )


def show_review(path: Path, status: dict[str, Any]) -> None:
    """Put a review's state, as `pubn status --json` gives it, at the top of a written report."""
    page = path.read_text("utf-8") if path.is_file() else ""
    if "<!--review-->" not in page or not status["answered"]:
        return
    section = _render("review.html", s=status, review=review)
    page = _with_section(page, "review", section)
    if status["remaining"]["source"] == "audit":
        page = _with_section(page, "unchecked", "")
    if status["stop"]:
        page = _with_section(page, "next", "")
    write_text(path, page)


def _with_section(page: str, name: str, content: str) -> str:
    """Users' text is escaped, so it can never pass for one of these marks."""
    start, end = f"<!--{name}-->", f"<!--/{name}-->"
    return re.sub(f"{start}.*?{end}", lambda _: start + content + end, page, flags=re.DOTALL)
