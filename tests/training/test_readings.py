"""Ways of labeling, on made-up rows whose models know the true chances up to some noise."""

import numpy as np
import pytest
from scipy.special import expit

from keras_pubn.roles import ALL_ROWS, UNLABELED, Groups
from keras_pubn.training.counts import count_left, is_pinned
from keras_pubn.training.doubts import doubted
from keras_pubn.training.priors import estimate_share
from keras_pubn.training.rates import Evidence, rates_of
from keras_pubn.training.readings import Looks, Reading, Ways, weigh

ROWS = 6000


def labeled(way, seed):
    """The looks, and the truth of the blank rows."""
    generator = np.random.default_rng(seed)
    known_to_a_rule, rest, kind = generator.normal(size=(3, ROWS))
    chance = expit(1.5 * known_to_a_rule + 2.5 * rest - 2.5)
    checks = {
        "random": np.full(ROWS, 0.1),
        "worked": 0.5 * expit(3 * known_to_a_rule - 3),
        "top": expit(20 * (known_to_a_rule - 1.3)),
    }
    on_positives, on_negatives = [checks[way]] * 2 if way in checks else (0.2, 0.25 * (kind > 0.7))
    as_positive, as_negative = chance * on_positives, (1 - chance) * on_negatives
    truth, luck = generator.random(ROWS) < chance, generator.random(ROWS)
    has_label = luck < np.where(truth, on_positives, on_negatives)
    rows = Groups(*map(np.flatnonzero, (has_label & truth, has_label & ~truth, ~has_label)))

    def look(up, down):
        scores = np.log((up + 0.005) / (down + 0.005)) + generator.normal(0, 0.4, ROWS)
        return rows.pick(scores / scores.std())

    between = (chance, 1 - chance) if way in checks else (as_positive, as_negative)
    looks = Looks(look(as_positive, 1), look(as_negative, 1), look(*between))
    return looks, truth[rows.unlabeled]


def counted(looks, reading, audited=None):
    scores = looks.between if reading.say_of_labels() > 0.5 else looks.positive
    size, share = len(scores.unlabeled), estimate_share(*looks.positive[::2])
    evidence = Evidence(scores, looks.between, share, len(scores.positive) / size, size, ALL_ROWS)
    unread = (np.full(size, UNLABELED), np.zeros(size, bool))
    return count_left(rates_of(evidence, reading.ways), scores.unlabeled, *unread, audited)


def remaining(looks, reading):
    return counted(looks, reading).remaining


@pytest.mark.parametrize(
    ("way", "expected"),
    [("fair", "found"), ("random", "random"), ("worked", "checked"), ("top", "checked")],
)
def test_the_way_is_read_from_the_labels_and_the_count_covers(way, expected):
    covered = 0
    for seed in range(5):
        looks, truth = labeled(way, seed)
        reading = weigh(looks)
        left = remaining(looks, reading)
        assert (reading.value, reading.source) == (expected, "estimated")
        assert sum(reading.ways) == pytest.approx(1)
        assert way not in ("random", "top") or is_pinned(left) == (way == "random")
        covered += left["low"] <= truth.sum() <= left["high"]
    assert covered >= 4


def test_a_random_sample_counts_no_worse_than_its_own_share_does():
    looks, truth = labeled("random", 0)
    positives, rows = len(looks.positive.positive), ROWS - len(truth)
    binomial = 3.29 * np.sqrt(positives * (1 - positives / rows)) / rows * len(truth)
    left = remaining(looks, weigh(looks))
    assert left["high"] - left["low"] < binomial


@pytest.mark.parametrize("given", ["found", "checked", "random"])
def test_a_way_that_is_given_is_taken(given):
    reading = weigh(labeled("worked" if given == "found" else "fair", 0)[0], given)
    assert (reading.value, reading.source) == (given, "given")
    assert (reading.say_of_labels() > 0.5) == (given != "found")


def test_positives_alone_that_fill_the_top_pin_no_count():
    looks, truth = labeled("top", 0)
    alone = Looks(looks.positive._replace(negative=np.empty(0)))
    left = remaining(alone, weigh(alone))
    assert not is_pinned(left) and left["low"] <= truth.sum() <= left["high"]


def test_an_audit_that_found_nothing_leaves_its_doubt_at_the_top():
    looks = labeled("random", 0)[0]
    left = counted(looks, weigh(looks), {"value": 0, "low": 0, "high": 20})
    *_, half, _ = left.top((-left.scores).argsort().argsort())
    assert half["rows"] > 2000 and half["high"] > 15
    assert round(left.chances.sum()) == 0 and left.chances.max() > 1e-4


def test_flipped_labels_are_doubted():
    generator = np.random.default_rng(0)
    truth, flipped = generator.random((2, 600)) < [[0.4], [0.05]]
    at, doubts = doubted(generator.normal(3 * truth), truth ^ flipped)
    assert len(at) >= 10 and flipped[at].mean() > 0.5 and (np.diff(doubts) <= 0).all()
    assert len(doubted(generator.normal(10 * truth), truth)[0]) == 0


def test_with_few_positives_the_labeled_rows_alone_have_little_say():
    few, some, many = (Reading(Ways(checked=1.0), positives=count) for count in (12, 60, 1000))
    assert few.say_of_labels() < 0.25 and some.say_of_labels() > 0.75
    assert some.say_of_labels(only_text=True) < 0.25 and many.say_of_labels(only_text=True) > 0.9
