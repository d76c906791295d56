"""Warnings and the choice of learners, from plain values."""

from types import SimpleNamespace

import numpy as np
import pytest

from keras_pubn import PUbNError
from keras_pubn.config import make_config
from keras_pubn.estimates import metrics
from keras_pubn.estimates.calibration import Calibration
from keras_pubn.estimates.proportions import Proportion
from keras_pubn.groups import ALL_ROWS, EffectiveSize, Groups
from keras_pubn.training import checks
from keras_pubn.training.baselines import Baselines, compare
from keras_pubn.training.plan import Plan
from keras_pubn.training.priors import SCAR, Priors
from keras_pubn.training.recipes import learner_choice

ESTIMATE = Proportion(0.3, 0.25, 0.35)


def codes(findings):
    return {finding.code for finding in findings}


def scores(gap, positives=400, seed=0):
    generator = np.random.default_rng(seed)
    population = generator.normal(gap * (np.arange(3000) < 900))
    return Groups(generator.normal(gap, 1, positives), generator.normal(0, 1, 200), population)


@pytest.mark.parametrize(
    ("prior", "expected"),
    [
        (Proportion.given(0.3), set()),
        (Proportion.given(0.6), {"prior_contradicted"}),
        (Proportion.given(0.1), {"prior_contradicted"}),
        (Proportion(0.4, 0.2, 0.6, "given"), set()),
        (Proportion(0.6, 0.5, 0.7, "given"), {"prior_contradicted"}),
        (Proportion(0.6, 0.5, 0.7, "audit"), set()),
    ],
)
def test_a_prior_is_checked_against_the_data(prior, expected):
    assert codes(checks.check_prior(prior, ESTIMATE)) == expected


def test_only_too_high_a_rho_is_questioned():
    found = [
        codes(checks.check_rho(ESTIMATE, Proportion.given(rho), ESTIMATE)) for rho in (0.05, 0.6)
    ]
    assert found == [set(), {"rho_too_high"}]


@pytest.mark.parametrize(
    ("held_out", "prior", "effective_size", "expected"),
    [
        (scores(3), 0.3, ALL_ROWS, set()),
        (scores(3, positives=40), 0.3, ALL_ROWS, {"few_positives"}),
        (scores(3), 0.3, EffectiveSize(0.1, 0.1), {"few_positives"}),
        (scores(3), 0.7, ALL_ROWS, {"prior_contradicted"}),
    ],
)
def test_held_out_scores_are_checked(held_out, prior, effective_size, expected):
    estimated = metrics.estimate(held_out, 1.5, Proportion.given(prior), effective_size)
    flags = held_out.map(lambda s: s > 1.5)
    assert (
        codes(checks.check_scores(flags, Proportion.given(prior), estimated, effective_size))
        == expected
    )


def test_no_signal_is_noticed_as_often_as_its_interval_allows():
    """One end of a 90% interval errs in 5% of the runs: 10 of 200, with an sd of 3."""

    def is_noticed(held_out):
        estimated = metrics.estimate(held_out, 1.5, Proportion.given(0.3))
        flags = held_out.map(lambda s: s > 1.5)
        return "no_signal" in codes(checks.check_scores(flags, Proportion.given(0.3), estimated))

    assert sum(not is_noticed(scores(0, seed=seed)) for seed in range(200)) <= 19


@pytest.mark.parametrize("pooled", [True, False])
@pytest.mark.parametrize("marked", [0, 0.4, 1])
def test_positives_without_their_likes_among_the_blank_rows_are_a_leak(marked, pooled):
    positive, _, blank = scores(3)
    positive[: int(marked * len(positive))] += 10
    assert bool(codes(checks.check_separation(positive, blank, pooled))) == bool(marked)


@pytest.mark.parametrize(("share", "expected"), [(0.1, set()), (0.6, {"few_words"})])
def test_a_blend_that_rests_on_keywords_is_named(share, expected):
    assert codes(checks.check_keywords({"keywords": share, "linear": 1 - share})) == expected


def test_negatives_and_predictions_are_checked():
    assert codes(checks.check_negatives(scores(0.3))) == {"negatives_like_positives"}
    assert not codes(checks.check_negatives(scores(2)))
    assert codes(checks.check_predictions(np.zeros(9, bool), 0.3, 0.5)) == {"one_class"}


def test_baselines_are_judged_by_their_ranking_and_not_at_a_cut():
    rows = Groups(np.arange(400), np.arange(400, 600), np.arange(600, 3600))
    ours = scores(2)
    others = {"shifted": ours.map(lambda s: s - 9), "weak": scores(1), "strong": scores(4)}
    found = compare(
        Baselines(rows, others), np.concatenate(ours), Calibration(), ESTIMATE, ALL_ROWS
    )
    assert [one["verdict"] for one in found.values()] == ["unclear", "better", "worse"]


def test_an_equal_model_is_hardly_ever_called_worse_on_few_positives():
    """At twice the margin of a 90% interval, that happens once in 2,000 runs."""
    rows = Groups(np.arange(30), np.arange(30, 230), np.arange(230, 3230))

    def verdict(seed):
        ours, theirs = scores(2, 30, seed), {"equal": scores(2, 30, seed + 1000)}
        unseen = np.concatenate(ours)
        found = compare(Baselines(rows, theirs), unseen, Calibration(), ESTIMATE, ALL_ROWS)
        return found["equal"]["verdict"]

    assert [verdict(seed) for seed in range(200)].count("worse") <= 1


@pytest.mark.parametrize(
    ("settings", "pixels", "own"),
    [({"recipe": "paper"}, 0, 0), ({"method": "nnpu"}, 0, 0), ({}, 1, 0), ({}, 0, 1)],
)
def test_what_only_a_network_can_train_keeps_the_network(settings, pixels, own):
    assert learner_choice(make_config(settings), pixels, own) == "network"
    with pytest.raises(PUbNError, match="Use --learner auto"):
        learner_choice(make_config({**settings, "learner": "trees"}), pixels, own)


@pytest.mark.parametrize(("allowed", "expected"), [(SCAR, 0), (("fair", "checked"), 0.6)])
def test_supervised_models_stay_out_where_the_positives_are_known_to_be_fair(allowed, expected):
    priors = Priors(ESTIMATE, ESTIMATE, SimpleNamespace(allowed=allowed, blend_weight=0.6))
    assert Plan(None, None, [], priors, (), "auto", object()).supervised_weight == expected
