"""Labeling mechanisms, on made-up rows whose models know the true chances up to some noise."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from keras_pubn.estimates.calibration import doubted_labels
from keras_pubn.estimates.counts import count_left, is_narrow
from keras_pubn.estimates.posterior import LABELED_BY, Posterior
from keras_pubn.estimates.summaries import FirstStageScores
from keras_pubn.groups import UNLABELED, Groups

ROWS = 6000


def labeled(way, seed, found=0.2, base=-2.5):
    """The evidence, and the truth of the blank rows."""
    generator = np.random.default_rng(seed)
    known_to_a_rule, rest, kind = generator.normal(size=(3, ROWS))
    chance = expit(1.5 * known_to_a_rule + 2.5 * rest + base)
    checks = {
        "random": np.full(ROWS, 0.1),
        "worked": 0.5 * expit(3 * known_to_a_rule - 3),
        "top": expit(20 * (known_to_a_rule - 1.3)),
    }
    on_positives, on_negatives = (
        [checks[way]] * 2 if way in checks else (found, 0.25 * (kind > 0.7))
    )
    as_positive, as_negative = chance * on_positives, (1 - chance) * on_negatives
    truth, luck = generator.random(ROWS) < chance, generator.random(ROWS)
    has_label = luck < np.where(truth, on_positives, on_negatives)
    rows = Groups(*map(np.flatnonzero, (has_label & truth, has_label & ~truth, ~has_label)))

    def look(up, down):
        scores = np.log((up + 0.005) / (down + 0.005)) + generator.normal(0, 0.4, ROWS)
        return rows.pick(scores / scores.std())

    between = (chance, 1 - chance) if way in checks else (as_positive, as_negative)
    if way == "top":  # The checked rows hardly differ in what the rule knows, so it is not learned.
        between = expit(2.5 * rest), expit(-2.5 * rest)
    looks = look(as_positive, 1), look(as_negative, 1), look(*between)
    return FirstStageScores(*looks, tuple(map(len, rows)), pooled=True), truth[rows.unlabeled]


def counted(posterior, audited=None):
    scores = posterior.evidence.blend(posterior.blend_weight).unlabeled
    unread = np.full(len(scores), UNLABELED), np.zeros(len(scores), bool)
    return count_left(posterior.rates(), scores, *unread, audited)


def covers(interval, truth):
    return interval["low"] <= truth <= interval["high"]


@pytest.mark.parametrize(
    ("way", "expected"),
    [("fair", "found"), ("random", "random"), ("worked", "checked"), ("top", "checked")],
)
def test_the_mechanism_is_read_from_the_labels_and_the_count_covers(way, expected):
    covered = 0
    for seed in range(5):
        evidence, truth = labeled(way, seed)
        posterior = Posterior(evidence)
        left = counted(posterior).remaining
        assert sum(posterior.mechanisms[name] for name in LABELED_BY[expected]) > 0.5
        assert way not in ("random", "top") or is_narrow(left) == (way == "random")
        covered += covers(left, truth.sum())
    assert covered >= 4


@pytest.mark.parametrize(("found", "base"), [(0.9, -2.5), (0.5, -9)])
def test_the_count_covers_where_most_are_found_or_positives_are_rare(found, base):
    drawn = [labeled("fair", seed, found, base) for seed in range(5)]
    covered = [covers(counted(Posterior(e)).remaining, truth.sum()) for e, truth in drawn]
    assert sum(covered) >= 4


def test_a_random_sample_counts_about_as_well_as_its_own_share_does():
    evidence, truth = labeled("random", 0)
    positives, rows = evidence.sizes[0], ROWS - len(truth)
    binomial = 3.29 * np.sqrt(positives * (1 - positives / rows)) / rows * len(truth)
    left = counted(Posterior(evidence)).remaining
    assert left["high"] - left["low"] < 1.25 * binomial


def test_checked_rows_give_their_classifiers_more_weight_than_found_ones():
    found, checked = (Posterior(labeled(way, 0)[0]).blend_weight for way in ("fair", "random"))
    assert found < 0.5 < checked


@pytest.mark.parametrize("given", LABELED_BY.values())
def test_mechanisms_that_are_given_are_taken(given):
    chances = Posterior(labeled("worked", 0)[0], given).mechanisms
    assert sum(chances[name] for name in given) == pytest.approx(1)


@pytest.mark.parametrize("bounds", [(0.1, 0.2), (0.0, 0.001), (0.9, 1.0)])
def test_rough_knowledge_bounds_the_share_whatever_the_labels_say(bounds):
    share = Posterior(labeled("fair", 0)[0], bounds=bounds).share
    assert bounds[0] <= share.low < share.value < share.high <= bounds[1]


def test_a_table_far_larger_than_any_simulated_one_gets_the_count_of_its_sample():
    evidence, _ = labeled("random", 0)
    large = replace(evidence, sizes=tuple(1000 * size for size in evidence.sizes))
    assert Posterior(large).share.value == pytest.approx(Posterior(evidence).share.value, 0.01)


def test_scores_that_are_all_alike_give_a_wide_count():
    alike = Groups(np.zeros(50), np.zeros(0), np.zeros(2000))
    left = counted(Posterior(FirstStageScores(alike, None, None, (50, 0, 2000), True))).remaining
    assert 0 <= left["low"] < left["high"] <= 2000 and not is_narrow(left)


def test_an_audit_that_found_nothing_leaves_its_doubt_at_the_top():
    left = counted(Posterior(labeled("random", 0)[0]), {"value": 0, "low": 0, "high": 20})
    *_, half, _ = left.top((-left.scores).argsort().argsort())
    assert half["rows"] > 2000 and half["high"] > 15
    assert round(left.probabilities.sum()) == 0 and left.probabilities.max() > 1e-4


def test_flipped_labels_are_doubted_labels():
    generator = np.random.default_rng(0)
    truth, flipped = generator.random((2, 600)) < [[0.4], [0.05]]
    at, doubts = doubted_labels(generator.normal(3 * truth), truth ^ flipped)
    assert len(at) >= 10 and flipped[at].mean() > 0.5 and (np.diff(doubts) <= 0).all()
    assert len(doubted_labels(generator.normal(10 * truth), truth)[0]) == 0


def fair_share(prior, gap, seed):
    generator = np.random.default_rng(seed)
    blank = generator.normal(gap * (generator.random(10_000) < prior))
    scores = Groups(generator.normal(gap, 1, 500), np.empty(0), blank)
    return Posterior(FirstStageScores(scores, None, None, (500, 0, 10_000), False), ["fair"]).share


@pytest.mark.parametrize("prior", [0.005, 0.1, 0.4, 0.8])
def test_the_class_prior_of_separate_samples_is_covered(prior):
    shares = [fair_share(prior, 3.5, seed) for seed in range(10)]
    assert sum(share.low < prior < share.high for share in shares) >= 8
    assert np.median([share.value for share in shares]) == pytest.approx(prior, rel=0.2)


def test_overlap_is_admitted():
    share = fair_share(0.3, 1.0, 0)
    assert share.low < 0.3 < share.high and share.high - share.low > 0.2
