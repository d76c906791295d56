"""The blend, the chances and the counts, on scores that do not follow the estimator's model."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from keras_pubn.estimates import metrics
from keras_pubn.estimates.blending import fit_blend
from keras_pubn.estimates.calibration import fit_pu_logistic, shift_to_total
from keras_pubn.estimates.counts import count_left
from keras_pubn.estimates.curves import with_totals
from keras_pubn.estimates.posterior import Posterior
from keras_pubn.estimates.proportions import Proportion
from keras_pubn.estimates.summaries import FirstStageScores
from keras_pubn.groups import ALL_ROWS, NEGATIVE, POSITIVE, UNLABELED, EffectiveSize, Groups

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


def fair_posterior(positive, blank, bounds=(0, 1), effective_size=ALL_ROWS):
    sizes = len(positive), 0, len(blank)
    evidence = FirstStageScores(
        Groups(positive, NONE, blank), None, None, sizes, False, effective_size
    )
    return Posterior(evidence, ["fair"], bounds)


def fair_rates(*arguments):
    return fair_posterior(*arguments).rates()


def left_after(rates, scores, truth=None, read=(), audited=None, at_random=False):
    answers = np.full(len(scores), UNLABELED)
    if len(read):
        answers[read] = np.where(truth[read], POSITIVE, NEGATIVE)
    return count_left(rates, scores, answers, np.full(len(scores), at_random), audited)


def covers(interval, truth):
    return interval["low"] <= truth <= interval["high"]


def a_list(seed, hidden=600, rows=4000):
    generator = np.random.default_rng(seed)
    truth = generator.permutation(rows) < hidden
    return generator.normal(2, 1, 300), generator.normal(2 * truth), truth


def test_intervals_cover_on_scores_of_other_shapes():
    generator, covered = np.random.default_rng(0), []
    for positives, negatives in ODD_SHAPES.values():
        for hidden in (200, 600, 1500) * 2:
            positive = positives(generator, 300)
            blank = np.append(positives(generator, hidden), negatives(generator, 4000 - hidden))
            top = left_after(fair_rates(positive, blank), blank).top(np.argsort(-blank).argsort())
            found = (np.argsort(-blank) < hidden).cumsum()
            by_rows = {size["rows"]: covers(size, found[size["rows"] - 1]) for size in top}
            covered.append([by_rows[100], by_rows[4000]])
    assert (np.mean(covered, axis=0) >= 0.85).all()


def test_all_figures_come_from_the_same_chances():
    positive, blank, _ = a_list(0)
    left, places = left_after(fair_rates(positive, blank), blank), np.argsort(-blank).argsort()
    assert left.probabilities.sum() == pytest.approx(left.remaining["value"], rel=1e-4)
    assert (np.diff(left.probabilities[np.argsort(blank)]) >= 0).all()
    top = {size["rows"]: size["value"] for size in left.top(places)}
    quality = left.quality(places < 500)
    assert quality["precision"]["value"] == pytest.approx(top[500] / 500)
    assert quality["recall"]["value"] == pytest.approx(top[500] / top[4000], rel=1e-4)


@pytest.mark.parametrize("claimed", [0.02, 0.5])
def test_answers_overrule_a_wrong_share(claimed):
    positive, blank, truth = a_list(1)
    rates = fair_rates(positive, blank, (0.9 * claimed, 1.1 * claimed))
    assert not covers(left_after(rates, blank).remaining, 600)
    read = np.random.default_rng(0).choice(4000, 400, replace=False)
    left = left_after(rates, blank, truth, read, at_random=True).remaining
    assert covers(left, 600 - truth[read].sum()) and left["high"] < 3 * left["low"]


@pytest.mark.parametrize("kind", [True, False])
def test_rows_that_a_person_picked_are_found_and_say_nothing_of_the_rest(kind):
    positive, blank, truth = a_list(1)
    rates = fair_rates(positive, blank, (0.1, 0.2))
    by_hand = (truth == kind) & ((truth == kind).cumsum() <= 100)
    answers = np.where(by_hand, POSITIVE if kind else NEGATIVE, UNLABELED)
    after = count_left(rates, blank, answers, np.zeros(4000, bool), by_hand=by_hand).remaining
    before = left_after(rates, blank).remaining
    assert after["value"] == pytest.approx(before["value"] - 100 * kind, abs=3)


@pytest.mark.parametrize(("bounds", "found"), [((0, 1), 20), ((0.01, 0.02), 300)])
def test_finds_by_hand_neither_raise_the_count_nor_leave_a_sure_zero(bounds, found):
    positive, blank, truth = a_list(1)
    rates, by_hand = fair_rates(positive, blank, bounds), truth & (truth.cumsum() <= found)
    answers = np.where(by_hand, POSITIVE, UNLABELED)
    after = count_left(rates, blank, answers, np.zeros(4000, bool), by_hand=by_hand).remaining
    before = left_after(rates, blank).remaining
    assert covers(after, 600 - found) and (
        found > before["high"] or after["value"] < before["value"]
    )


def test_finding_more_than_was_expected_never_leaves_a_sure_zero():
    positive, blank, truth = a_list(2)
    read = np.argsort(-blank)[:400]
    left = left_after(fair_rates(positive, blank, (0.02, 0.04)), blank, truth, read)
    assert truth[read].sum() > 0.04 * 4000 and covers(left.remaining, 600 - truth[read].sum())


def test_an_audit_sets_the_total_and_the_top_follows():
    positive, blank, _ = a_list(3)
    audited = {"value": 100, "low": 70, "high": 140}
    left = left_after(fair_rates(positive, blank), blank, audited=audited)
    assert left.remaining == audited and left.probabilities.sum() == pytest.approx(100, rel=1e-4)
    assert max(size["high"] for size in left.top(np.argsort(-blank).argsort())) == 140


def test_rows_without_a_score_are_counted_with_more_doubt():
    positive, blank, _ = a_list(4)
    rates = fair_rates(positive, blank)
    before = left_after(rates, blank).remaining
    after = left_after(rates, np.append(blank, np.full(2000, np.nan))).remaining
    assert after["low"] >= before["low"] and after["high"] > before["high"] + 200


def test_chances_are_calibrated_and_add_up():
    generator = np.random.default_rng(0)
    logits = generator.normal(-2, 2, 20_000)
    truth, labeled = generator.random((2, len(logits))) < [expit(logits), [0.3] * len(logits)]
    scores, blank = 5 * logits + 7, ~(truth & labeled)
    curve = fit_pu_logistic(scores[~blank], scores[blank], truth[blank].sum())
    chances = curve.probabilities(scores[blank])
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
    assert least <= blend.weights[0] <= most


def test_intervals_count_clusters_and_not_rows():
    generator = np.random.default_rng(0)
    once = Groups(generator.normal(2, 1, 200), NONE, generator.normal(2 * (np.arange(3000) < 900)))
    copied = once.map(lambda scores: np.repeat(scores, 4))

    def widths(scores, effective_size):
        share = fair_posterior(
            scores.positive, scores.unlabeled, effective_size=effective_size
        ).share
        recall = metrics.estimate(scores, 1.0, Proportion.given(0.3), effective_size)["recall"]
        return [share.high - share.low, recall["high"] - recall["low"]]

    assert widths(copied, EffectiveSize(0.25, 0.25)) == pytest.approx(
        widths(once, ALL_ROWS), rel=0.15
    )


def test_with_a_given_share_the_count_is_as_unsure_as_its_clusters_are_few():
    positive, blank, _ = a_list(5)
    once, tenfold = (
        left_after(fair_rates(positive, blank, (0.15, 0.15), EffectiveSize(w, w)), blank).remaining
        for w in (1, 0.1)
    )
    assert once["value"] == pytest.approx(600, rel=0.01)
    widths = [count["high"] - count["low"] for count in (once, tenfold)]
    assert widths[1] == pytest.approx(10**0.5 * widths[0], rel=0.15)


def test_rows_that_joined_later_may_be_richer_than_those_that_were_picked_over():
    positive, blank, truth = a_list(6)
    later = np.arange(4000) >= 3600
    read = np.argsort(-np.where(later, -np.inf, blank))[:2500]
    answers = np.full(4000, UNLABELED)
    answers[read] = np.where(truth[read], POSITIVE, NEGATIVE)
    arguments = (fair_rates(positive, blank), blank, answers, np.zeros(4000, bool))
    unaware, aware = (count_left(*arguments, later=own).remaining for own in (None, later))
    assert covers(aware, 600 - truth[read].sum()) and aware["high"] > 1.3 * unaware["high"]


@given(st.lists(st.floats(-60, 60), min_size=1, max_size=30), st.floats(1e-6, 0.999))
def test_any_logits_can_be_shifted_to_any_total(logits, share):
    lists = np.array([logits, logits[::-1]])
    sizes = 1.0 + np.arange(len(logits))
    totals = np.array([share, share / 2]) * sizes.sum()
    assert expit(with_totals(lists, sizes, totals)) @ sizes == pytest.approx(totals, rel=1e-4)
    shifted = lists[0] + shift_to_total(lists[0], share * len(logits))
    assert expit(shifted).mean() == pytest.approx(share, rel=1e-6)
