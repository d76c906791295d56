"""The blend, the chances and the counts, on scores that do not follow the estimator's model."""

import numpy as np
import pytest
from scipy.special import expit

from keras_pubn.estimates import counts, metrics
from keras_pubn.estimates.blending import fit_blend
from keras_pubn.estimates.chances import chances_adding_up, fit_chances
from keras_pubn.estimates.priors import Share, estimate_share
from keras_pubn.estimates.shapes import Shapes
from keras_pubn.roles import ALL_ROWS, Groups, Worth

NONE = np.empty(0)
# The scores of positives and of negatives. Each has a top that is purely positive, without which
# no estimator can tell their shares apart.
ODD_SHAPES = {
    "heavy-tailed positives": (lambda g, n: 3 + g.standard_t(4, n), lambda g, n: g.normal(0, 1, n)),
    "skewed": (lambda g, n: 1 + g.gamma(2, 1.5, n), lambda g, n: g.gumbel(0, 0.7, n)),
    "some hard negatives": (
        lambda g, n: g.normal(4, 1, n),
        lambda g, n: g.normal(2.2 * (g.random(n) < 0.15), 1),
    ),
    "two kinds of positive": (
        lambda g, n: g.normal(np.where(g.random(n) < 0.6, 5, 2), 1),
        lambda g, n: g.normal(0, 1, n),
    ),
}


def test_intervals_cover_on_scores_of_other_shapes():
    generator, covered = np.random.default_rng(0), []
    for positives, negatives in ODD_SHAPES.values():
        for hidden in (200, 600, 1500) * 2:
            positive = positives(generator, 300)
            blank = np.append(positives(generator, hidden), negatives(generator, 4000 - hidden))
            remaining = counts.hidden_positives(estimate_share(positive, blank), 4000, 0, 4000)
            curve = fit_chances(positive, blank, remaining.value)
            ranked = counts.Ranked(blank, curve.of(blank), NONE, NONE)
            top = counts.top(ranked, Shapes(positive, blank, ALL_ROWS), remaining, 1.0)
            found = (np.argsort(-blank) < hidden).cumsum()
            by_rows = {s["rows"]: s["low"] <= found[s["rows"] - 1] <= s["high"] for s in top}
            covered.append([by_rows[100], by_rows[4000]])
    assert (np.mean(covered, axis=0) >= 0.85).all()


def test_a_few_lucky_positives_at_the_very_top_do_not_cap_the_share():
    generator = np.random.default_rng(0)
    positive = generator.normal(2, 1, 80)
    blank = generator.normal(2 * (np.arange(500) < 100), 1)
    positive[:6] = blank.max() + 1
    assert estimate_share(positive, blank).high > 0.2


def test_chances_are_calibrated_and_add_up():
    generator = np.random.default_rng(0)
    logits = generator.normal(-2, 2, 20_000)
    truth, labeled = generator.random((2, len(logits))) < [expit(logits), [0.3] * len(logits)]
    scores, blank = 5 * logits + 7, ~(truth & labeled)
    curve = fit_chances(scores[~blank], scores[blank], truth[blank].sum())
    chances = chances_adding_up(curve.logits(scores[blank]), truth[blank].sum())
    assert chances.sum() == pytest.approx(truth[blank].sum())
    assert np.abs(chances - expit(logits[blank] + np.log(0.7))).mean() < 0.02


@pytest.mark.parametrize(("positives", "least", "most"), [(500, 0.9, 1), (4, 0.4, 0.8)])
def test_the_blend_follows_the_data_as_far_as_the_positives_carry(positives, least, most):
    generator = np.random.default_rng(0)

    def scores(truth):
        sharp = generator.normal(3 * truth)
        return np.column_stack([sharp, 40 * generator.normal(sharp, 2)])

    blank = scores(generator.random(4000) < 0.2)
    blend = fit_blend(scores(np.ones(positives)), blank, 800, default=np.array([1.0, 1.0]))
    assert least <= blend.shares[0] <= most


def test_intervals_count_clusters_and_not_rows():
    generator = np.random.default_rng(0)
    once = Groups(generator.normal(2, 1, 200), NONE, generator.normal(2 * (np.arange(3000) < 900)))
    copied = once.map(lambda scores: np.repeat(scores, 4))

    def widths(scores, worth):
        share = estimate_share(scores.positive, scores.unlabeled, worth)
        recall = metrics.estimate(scores, 1.0, Share.given(0.3), worth)["recall"]
        return [share.high - share.low, recall["high"] - recall["low"]]

    assert widths(copied, Worth(0.25, 0.25)) == pytest.approx(widths(once, ALL_ROWS), rel=0.15)


def test_finding_positives_never_leaves_a_sure_zero():
    hidden = counts.hidden_positives(Share(0.1, 0.08, 0.12), 2000, 100, 1900)
    assert hidden.value == pytest.approx(100)
    assert counts.less_found(hidden, 30, 1700, False).value == pytest.approx(70, abs=3)
    assert counts.less_found(hidden, 200, 1500, False).as_interval()["high"] > 100


def test_with_a_given_share_the_count_is_as_unsure_as_its_clusters_are_few():
    tenfold = counts.hidden_positives(Share.given(0.3), 2000, 0, 2000, worth=0.1)
    assert tenfold.draws.std() == pytest.approx(10 * (200 * 0.3 * 0.7) ** 0.5, rel=0.1)
