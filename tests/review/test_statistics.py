"""Audits, the stop test and the choice of rows, on plain arrays."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import hypergeom

from keras_pubn.estimates.posterior import rates_around
from keras_pubn.estimates.proportions import Proportion
from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED
from keras_pubn.review import audit, status, stop
from keras_pubn.review.corpus import Corpus
from keras_pubn.review.events import EventLog, Joined
from keras_pubn.review.history import History

SIZE = 3000
ROWS = np.arange(SIZE)
PROBABILITIES = expit(np.linspace(4, -14, SIZE))
NO_LABELS = np.full(SIZE, UNLABELED, "int8")
BEGUN = EventLog().with_events([Joined(keys=SIZE)])


def answered(truth, *rows):
    return np.where(
        np.isin(ROWS, np.concatenate(rows)), np.where(truth, POSITIVE, NEGATIVE), NO_LABELS
    )


def corpus_with(positives=0, expected=50):
    labels = np.where(ROWS[::-1] < positives, POSITIVE, NO_LABELS)
    remaining = {"value": expected, "low": 0.8 * expected, "high": 1.2 * expected}
    keys = np.where(labels == UNLABELED, ROWS, -1)
    scores = {
        "probabilities": PROBABILITIES,
        "flagged": PROBABILITIES > 0.5,
        "ranks": keys,
        "scores": -1.0 * ROWS,
    }
    share = Proportion(*(count / (SIZE - positives) for count in remaining.values()))
    scores |= {"remaining": remaining, "rates": rates_around(PROBABILITIES[keys >= 0], share)}
    return Corpus.unscored(pd.Index(ROWS.astype(str)), labels, **scores)


def status_after(corpus, words, order=slice(None)):
    said = [corpus.decided(row, word) for row, word in list(enumerate(words))[order] if word]
    log = corpus.with_round(BEGUN, dict.fromkeys(range(len(words)), "likely"))
    return status.assess(History.of(corpus, log.with_decisions(said)), 0.95, "strict", None)


@pytest.mark.parametrize(
    "real", [PROBABILITIES, PROBABILITIES[::-1] / 2], ids=["good ranking", "backwards"]
)
@pytest.mark.parametrize("read_since", [0, 500])
def test_an_audit_covers_the_truth_whatever_the_model_believes(real, read_since):
    generator, covered = np.random.default_rng(0), []
    for _ in range(60):
        truth = generator.random(SIZE) < real
        drawn = audit.draw(ROWS, PROBABILITIES, SIZE, 200, generator)
        known = answered(truth, drawn.drawn, ROWS[:read_since])
        left = audit.remaining([drawn], known)
        covered.append(left["low"] <= truth[known == UNLABELED].sum() <= left["high"])
        assert left["high"] - left["low"] < 0.14 * SIZE
    assert np.mean(covered) >= 0.8


def test_an_audit_gives_every_row_the_chance_that_it_records():
    generator = np.random.default_rng(0)
    weights = [audit.draw(ROWS, PROBABILITIES, SIZE, 200, generator).weights() for _ in range(300)]
    assert np.mean(weights, axis=0).reshape(10, -1).mean(axis=1) == pytest.approx(1, abs=0.06)


def test_an_audit_measures_the_flags():
    generator = np.random.default_rng(0)
    truth, flagged = generator.random(SIZE) < PROBABILITIES * 0.7 + 0.05, PROBABILITIES > 0.5
    drawn = audit.draw(ROWS, PROBABILITIES, SIZE, 1000, generator)
    found = audit.precision_and_recall([drawn], answered(truth, drawn.drawn), ROWS >= 0, flagged)
    assert found["precision"]["value"] == pytest.approx(truth[flagged].mean(), abs=0.05)
    assert found["recall"]["value"] == pytest.approx(flagged[truth].mean(), abs=0.07)


@pytest.mark.parametrize(
    ("labeling", "least", "most"), [(0.2, 0, 0.15), (0.5 * PROBABILITIES**8, 0.9, 1)]
)
def test_an_audit_tells_obvious_positives_from_fair_ones(labeling, least, most):
    generator, fired = np.random.default_rng(0), []
    for _ in range(60):
        truth = generator.random(SIZE) < PROBABILITIES
        labels = np.where(truth & (generator.random(SIZE) < labeling), POSITIVE, NO_LABELS)
        blank = ROWS[labels == UNLABELED]
        drawn = audit.draw(blank, PROBABILITIES[blank], SIZE, 200, generator)
        known = answered(truth, drawn.drawn, ROWS[labels == POSITIVE])
        fired.append(audit.labels_are_biased([drawn], labels, known, PROBABILITIES))
    assert least <= np.mean(fired) <= most


def test_the_stop_test_is_stricter_than_one_hypergeometric_look():
    most = stop.StopTest.of(np.arange(400) < 100, 1000).most_left()
    assert 0.001 < hypergeom.pmf(0, 1300, most + 1, 300) < 0.01
    assert stop.StopTest.of(np.empty(0, bool), 1000).most_left() == 1000
    assert [stop.allowed_left(known, 0.95) for known in (18, 19, 95)] == [0, 1, 5]


def test_filling_in_the_positives_first_fakes_no_run_of_negatives():
    corpus, words = corpus_with(), ["negative"] * 1800 + ["positive"] * 200
    assert status_after(corpus, words[::-1])["stop"]
    assert not status_after(corpus, words, order=slice(None, None, -1))["stop"]


def test_skipped_rows_may_be_positives():
    now = status_after(corpus_with(), ["positive"] * 200 + ["skip", ""] * 6 + ["negative"] * 1800)
    assert not now["stop"]
    assert "rows_skipped" in [warning["code"] for warning in now["warnings"]]


def test_an_estimate_that_is_used_up_does_not_say_that_none_are_left():
    now = status_after(corpus_with(20, expected=50), ["positive", "negative"] * 100)
    assert [warning["code"] for warning in now["warnings"]] == ["estimate_exceeded"]
    assert now["remaining"]["value"] >= 25 and not now["stop"]


def test_the_early_rule_needs_the_run_of_negatives_that_its_weight_gives():
    """With none allowed to be left, the unread share to the power of the weight must be 3.2%."""
    for weight in stop.WEIGHTS.values():
        rows = stop.StopTest.of(np.empty(0, bool), 1000, 1.0, weight).rows_to_show(0)
        assert rows == pytest.approx(1000 * (1 - stop.level(1) ** (1 / weight)), abs=1)


def test_near_copies_make_no_run_of_negatives_longer_and_each_can_end_it():
    plain = corpus_with(19)
    words, corpus = ["negative"] * 2600, replace(plain, near_copies=np.where(ROWS < 2000, 0, ROWS))
    assert status_after(plain, words)["stop"]
    assert not status_after(corpus, words)["stop"]
    corpus = replace(plain, near_copies=np.where(ROWS == 2600, 0, ROWS))
    assert status_after(corpus, ["negative"] * 2601)["stop"]
    assert not status_after(corpus, ["negative"] * 2600 + ["positive"])["stop"]


def test_skipping_every_hard_positive_seldom_fakes_a_stop():
    """57 positives allow 3 to be missed, and 4 lie at random. Each skip is a new look."""
    corpus, generator, stops = corpus_with(57), np.random.default_rng(0), 0
    begun, blank = History.of(corpus, BEGUN), SIZE - 57

    def stops_at(at, hard):
        skipped = np.isin(ROWS, hard[hard < at])
        known = np.where((at > ROWS) & ~skipped, NEGATIVE, corpus.labels)
        read = {"read": ROWS[:at], "key_counts": np.full(at, SIZE)}
        return not stop.judge(
            replace(begun, known=known, skipped=skipped, **read), 0.95
        ).rows_to_stop

    for _ in range(300):
        hard = generator.choice(blank, 4, replace=False)
        stops += any(stops_at(at, hard) for at in hard)
    assert 0 < stops <= 0.05 * 300
