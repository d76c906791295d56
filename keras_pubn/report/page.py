"""One self-contained page about a run."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from keras_pubn.estimates.priors import Share
from keras_pubn.methods import METHODS
from keras_pubn.report import charts, words
from keras_pubn.report.exhibits import Exhibits


def render_report(result: dict[str, Any], exhibits: Exhibits) -> str:
    environment = Environment(
        loader=PackageLoader("keras_pubn.report", "."), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["percent"] = lambda value, digits=0: f"{value:.{digits}%}"
    environment.filters["count"] = lambda value: f"{round(value):,}"
    holdout, prior, threshold = exhibits.holdout, Share(**result["prior"]), result["threshold"]
    eta = next(iter(result["eta"]), None)
    return environment.get_template("page.html").render(
        r=result,
        method=METHODS[result["method"]].title,
        folds=len(exhibits.curves),
        holdout_positives=len(holdout.positive),
        words=words,
        top=exhibits.top,
        odd=exhibits.odd,
        threshold_chart=charts.against_threshold(holdout, prior, threshold),
        prior_chart=charts.against_prior(holdout, prior, threshold),
        sigma_chart=charts.sigma_histograms(exhibits.sigma, eta) if exhibits.sigma else None,
        learning_chart=charts.learning_curves(exhibits.curves) if exhibits.curves else None,
    )
