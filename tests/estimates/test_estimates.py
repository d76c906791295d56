"""Priors, estimated figures, calibration and the error bound, on scores with known truth."""

import numpy as np
import pytest
from scipy.special import expit

from keras_pubn import PUbNError, error_bound, linear_rademacher
from keras_pubn.estimates import metrics
from keras_pubn.estimates.calibration import choose_threshold, fit_calibration
from keras_pubn.estimates.proportions import Proportion, clip_to_feasible
from keras_pubn.groups import Groups


def draw(prior, gap, seed=0, positives=500, rows=10_000):
    """True log-odds of P and U, and U's truth."""
    generator = np.random.default_rng(seed)
    truth = generator.random(rows) < prior
    samples = generator.normal(gap, 1, positives), np.empty(0), generator.normal(gap * truth)
    return Groups(*samples).map(lambda x: gap * x - gap**2 / 2 + np.log(prior / (1 - prior))), truth


def test_estimates_respect_what_the_data_proves():
    assert clip_to_feasible(Proportion(0.1, 0.05, 0.3), Proportion.given(0), 0.2, 0)[
        0
    ] == Proportion(0.2, 0.2, 0.3)
    prior, rho = clip_to_feasible(Proportion(0.7, 0.6, 0.8), Proportion(0.5, 0.4, 0.6), 0, 0)
    assert prior.value == 0.7 and prior.value + rho.value < 1


def test_estimated_figures_match_the_true_ones_and_carry_the_priors_doubt():
    scores, truth = draw(0.3, 2, positives=3000)
    scores = scores.map(expit)
    true = metrics.measure(scores.unlabeled, scores.unlabeled >= 0.5, truth)
    sure, unsure = (
        metrics.estimate(scores, 0.5, p)
        for p in (Proportion.given(0.3), Proportion(0.3, 0.24, 0.36))
    )
    for name in ("error", "precision", "recall", "f1", "auc"):
        assert sure[name]["value"] == pytest.approx(true[name], abs=0.025)
    assert unsure["precision"]["low"] < sure["precision"]["low"] - 0.05


@pytest.mark.parametrize("pooled", [False, True])
def test_calibration_undoes_overconfidence(pooled):
    scores, truth = draw(0.3, 2)
    raw, blank, share, shift = scores.map(lambda logits: 3 * logits + 1), slice(None), 0.3, 0
    if pooled:
        labeled = truth & (truth.cumsum() <= 1500)
        raw, blank = raw._replace(positive=raw.unlabeled[labeled]), ~labeled
        share, shift = 1500 / 8500, np.log(2)  # Half of the 3,000 positives are labeled.
    calibration = fit_calibration(raw.positive, raw.unlabeled[blank], share, shift)
    probabilities = calibration.probabilities(raw.unlabeled)
    assert np.abs(probabilities - expit(scores.unlabeled)).mean() < 0.03
    assert probabilities.mean() == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize(
    ("rule", "name", "wanted"),
    [("precision=0.9", "precision", 0.9), ("recall=0.9", "recall", 0.9), ("f1", "f1", 0.77)],
)
def test_thresholds_deliver(rule, name, wanted):
    scores, truth = draw(0.3, 2, positives=5000, rows=50_000)
    scores = scores.map(expit)
    threshold, _ = choose_threshold(rule, scores, 0.3)
    figures = metrics.measure(scores.unlabeled, scores.unlabeled >= threshold, truth)
    assert figures[name] == pytest.approx(wanted, abs=0.03)


def test_the_bound_has_the_papers_terms():
    counts = {"positive": 50, "negative": 200, "unlabeled": 800}
    given = {"prior": 0.4, "rho": 0.2, "eta": 0.5, "max_loss": 2, "delta": 6 / np.e**4}
    complexity = {"positive": 0.1, "negative": 0.05, "unlabeled": 0.02}
    bound = error_bound(
        **given, counts=counts, rademacher=complexity, sigma_error=0.01, share_below_eta=0.36
    )
    terms = bound.positive, bound.negative, bound.unlabeled, bound.bias
    assert terms == pytest.approx([0.32 + 0.64, 0.08 + 0.16, 0.08 + 0.2, 0.24 + 0.64])
    assert bound.total == pytest.approx(sum(terms))
    assert linear_rademacher(np.tile([3, 4], (100, 1)), 2) == pytest.approx(1)
    with pytest.raises(PUbNError, match="counts"):
        error_bound(**given, counts={}, rademacher=complexity)


def test_a_better_model_is_seldom_called_worse_on_few_positives():
    """It finds 1.5% more of the positives, which a sample of 100 often does not show."""
    generator, verdicts = np.random.default_rng(0), []
    for _ in range(400):
        truth = generator.random(1200) < 0.5
        hardness = Groups(generator.random(100), np.empty(0), generator.random(1200))
        better, worse = (
            Groups(hardness.positive > missed, np.empty(0), truth & (hardness.unlabeled > missed))
            for missed in (0.005, 0.02)
        )
        verdicts.append(metrics.error_difference(better, worse, 0.5)["low"] > 0)
    assert np.mean(verdicts) < 0.05
    everything = hardness.map(lambda rows: rows >= 0)
    assert metrics.error_difference(everything, better, 0.5)["low"] > 0
