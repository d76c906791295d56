"""Rows that belong together stay together, and the latest rows can be held out."""

import numpy as np
import pytest

from keras_pubn.data.splits import make_folds, make_timed_fold
from keras_pubn.errors import PUbNError
from keras_pubn.groups import POSITIVE, UNLABELED

RANDOM = np.random.default_rng(0)
LABELS = RANDOM.choice(3, 3000, p=[0.1, 0.05, 0.85]).astype("int8")
CLUSTERS = RANDOM.integers(600, size=3000) * 7
TIMES = RANDOM.random(3000)


def parts(fold):
    return fold.train, fold.validation, fold.holdout


def assert_apart(fold, clusters):
    sides = [set(clusters[part.rows()]) for part in parts(fold)]
    assert sum(map(len, sides)) == len(set.union(*sides))
    assert all(len(part.positive) for part in parts(fold))


@pytest.mark.parametrize("count, common", [(1, False), (5, False), (3, True), (10, False)])
def test_clusters_stay_whole_and_labels_stay_even(count, common):
    for fold in make_folds(LABELS, False, count, 0, common, CLUSTERS):
        assert_apart(fold, CLUSTERS)
        shares = [len(rows) for rows in fold.holdout] / np.bincount(LABELS)
        assert shares == pytest.approx(0.2 if common or count == 1 else 1 / count, abs=0.05)


def test_each_row_is_held_out_once():
    held = [fold.holdout.rows() for fold in make_folds(LABELS, True, 5, 0, False, CLUSTERS)]
    assert sorted(np.concatenate(held)) == list(range(3000))


@pytest.mark.parametrize("count", [1, 3, 5])
def test_one_large_cluster_leaves_no_part_without_positives(count):
    clusters = np.where(np.arange(3000) < 2000, 0, np.arange(3000) % 7)
    for fold in make_folds(LABELS, True, count, 0, False, clusters):
        assert_apart(fold, clusters)


def test_positives_in_too_few_clusters_are_refused():
    clusters = np.where(LABELS == POSITIVE, np.arange(3000) % 2, CLUSTERS + 2)
    with pytest.raises(PUbNError, match="positive rows fall in only 2 group"):
        make_folds(LABELS, True, 5, 0, False, clusters)


def test_the_timed_holdout_is_the_latest_fifth():
    fold = make_timed_fold(LABELS, True, TIMES, 0, None)
    assert sorted(fold.holdout.rows()) == sorted(np.argsort(TIMES)[-600:])
    assert sum(len(part.rows()) for part in parts(fold)) == 3000


def test_clusters_never_cross_the_cut_in_time():
    fold = make_timed_fold(LABELS, True, TIMES, 0, CLUSTERS)
    assert_apart(fold, CLUSTERS)
    earlier = np.concatenate([fold.train.rows(), fold.validation.rows()])
    assert TIMES[earlier].max() < TIMES[fold.holdout.rows()].min()


def test_there_is_no_timed_fold_without_late_positives_or_with_one_time():
    assert make_timed_fold(np.where(TIMES > 0.4, UNLABELED, LABELS), True, TIMES, 0, None) is None
    assert make_timed_fold(LABELS, True, np.zeros(3000), 0, None) is None
