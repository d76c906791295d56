"""The report of a user's own network, which has no run folder and no rows to show."""

from typing import TYPE_CHECKING, Any

from keras_pubn.method.risks import METHODS
from keras_pubn.runs.report import plots
from keras_pubn.runs.report.page import render

if TYPE_CHECKING:
    from keras_pubn.training.fit import Outcome


def render_network_report(result: dict[str, Any], outcome: "Outcome") -> str:
    measured = (outcome.holdout, outcome.result.prior, outcome.result.threshold)
    first, sigma_plot = outcome.members[0], None
    if first.sigma is not None:
        sigma_plot = plots.sigma_histograms(first.fold.train.pick(first.sigma), first.eta)
    curves = [{name: step.curve for name, step in one.steps.items()} for one in outcome.members]
    return render(
        "network_page.html",
        r=result,
        method=METHODS[result["method"]].title,
        positives=len(outcome.holdout.positive),
        threshold_plot=plots.against_threshold(*measured),
        prior_plot=plots.against_prior(*measured),
        sigma_plot=sigma_plot,
        learning_plots=plots.learning_curves(curves),
    )
