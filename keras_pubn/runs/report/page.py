"""One self-contained page about a run."""

from typing import Any

from keras_pubn.estimates.counts import is_narrow
from keras_pubn.estimates.shares import Proportion
from keras_pubn.runs.report import plots, words
from keras_pubn.runs.report.exhibits import Exhibits
from keras_pubn.runs.report.templates import templates
from keras_pubn.windows import quoted


def render(template: str, **values: Any) -> str:
    return templates().get_template(template).render(words=words, **values)


def render_report(result: dict[str, Any], exhibits: Exhibits, run: str = "RUN") -> Any:
    """The page is the result as a string, and the parts that the template sets are its attributes.

    `run` is the run's folder, for the commands that the page suggests.
    """
    holdout, prior, threshold = exhibits.holdout, Proportion(**result["prior"]), result["threshold"]
    sigma = exhibits.sigma
    values = dict(  # noqa: C408
        r=result,
        e=exhibits,
        pinned=is_narrow(result["remaining"]),
        run=quoted(run),
        found_plot=plots.found_against_checked(exhibits.found),
        threshold_plot=plots.against_threshold(holdout, prior, threshold),
        prior_plot=plots.against_prior(holdout, prior, threshold),
        sigma_plot=plots.sigma_histograms(sigma, exhibits.eta) if sigma else None,
        learning_plots=plots.learning_curves(exhibits.curves) if exhibits.curves else [],
    )
    return templates().get_template("page.html").make_module(values | {"words": words})
