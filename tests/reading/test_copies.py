"""Copies are found, and rows that are alike by chance are left alone."""

from hashlib import blake2b
from io import BytesIO

import numpy as np
import pytest
from PIL import Image
from scipy import sparse

from keras_pubn.data.duplicates import copy_findings, find_copies, joined
from keras_pubn.data.similarity import hash_rows, pair_equal
from keras_pubn.data.store import FeatureStore, Origin, layout_of
from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED


@pytest.fixture
def random():
    return np.random.default_rng(0)


def copies(origins=(), memory_mb=64, labels=None, **features):
    features = {k: v.astype("float32") if v.dtype == float else v for k, v in features.items()}
    store = FeatureStore(layout_of(features), len(next(iter(features.values()))), memory_mb)
    store.append(features)
    labels = np.full(store.rows, UNLABELED) if labels is None else labels
    return find_copies(store, list(origins), labels, 0)


def copies_of_levels(codes, levels):
    origins = [Origin(f"c{at}", "level") for at in range(codes.shape[1]) for _ in range(levels)]
    return copies(origins, vector=np.eye(levels)[codes].reshape(len(codes), -1))


def copies_of_texts(terms, lengths):
    weights = (np.arange(terms.shape[1]) < lengths[:, None]) / np.sqrt(lengths.clip(1))[:, None]
    terms = np.where(weights, terms, 0).astype("int32")
    return copies(vector=np.zeros((len(terms), 2)), terms=terms, weights=weights)


def assert_recovered(clusters, records):
    def pairs(labels):
        sizes = np.unique_counts(labels).counts
        return (sizes * (sizes - 1)).sum()

    right = pairs(clusters * len(records) + records)
    assert right / pairs(records) > 0.95 and right / pairs(clusters) > 0.8


@pytest.mark.parametrize("noise", [0, 0.04])
@pytest.mark.parametrize("count, memory_mb", [(400, 0), (1200, 64)])
def test_five_rows_for_each_customer(random, noise, count, memory_mb):
    records = random.permutation(np.arange(5 * count) // 5)
    x = random.normal(size=(count, 12))[records] + random.normal(0, noise, (len(records), 12))
    assert_recovered(copies(memory_mb=memory_mb, vector=x), records)


def test_half_the_records_of_a_table_of_categories_twice(random):
    records = np.arange(1500) % 1000
    assert_recovered(copies_of_levels(random.integers(4, size=(1000, 15))[records], 4), records)


def test_texts_with_a_word_changed(random):
    records = np.arange(900) // 3
    terms = random.integers(5000, size=(300, 30))[records]
    terms[np.arange(900), random.integers(30, size=900)] = random.integers(5000, size=900)
    assert_recovered(copies_of_texts(terms, np.full(900, 30)), records)


def test_images_saved_again_and_brightened(random):
    def again(image):
        saved = BytesIO()
        image.point(lambda value: value * 0.9 + 20).save(saved, "JPEG", quality=40)
        return Image.open(saved)

    blots = random.integers(256, size=(200, 5, 5, 3), dtype="uint8")
    images = [Image.fromarray(blot).resize((40, 40)) for blot in blots]
    assert copies(pixels=np.stack(images)) is None
    pixels = np.stack(images + [again(image) for image in images[:50]])
    assert_recovered(copies(pixels=pixels), np.arange(250) % 200)


@pytest.mark.parametrize("columns", [1, 2, 3, 20])
@pytest.mark.parametrize("decimals", [1, 6])
def test_dense_numbers_are_no_copies(random, columns, decimals):
    clusters = copies(vector=random.normal(size=(3000, columns)).round(decimals))
    assert clusters is None or clusters.max() > 2970


@pytest.mark.parametrize("columns", [4, 10, 14])
def test_equal_answers_to_a_few_questions_are_chance(random, columns):
    assert copies_of_levels(random.integers(2, size=(2000, columns)), 2) is None


def test_equal_answers_to_questions_that_go_together_are_chance(random):
    kinds = random.integers(2, size=(3, 20))[random.integers(3, size=3000)]
    assert copies_of_levels(kinds ^ (random.random(kinds.shape) < 0.08), 2) is None


def test_empty_texts_are_no_copies_but_equal_texts_beside_them_are(random):
    terms, lengths = random.integers(5000, size=(1000, 30)), np.repeat([0, 30], 500)
    assert copies_of_texts(terms, lengths) is None
    terms[-1] = terms[-2]
    clusters = copies_of_texts(terms, lengths)
    assert clusters[-1] == clusters[-2] and len(set(clusters)) == 999


def test_row_hashes_are_those_that_reviews_have_stored():
    def stored(content):
        return [int.from_bytes(blake2b(content, digest_size=8).digest(), "little")]

    row = np.array([[0, 1.5]], "float32")
    assert hash_rows([b"a\x1fb"]).tolist() == stored(b"a\x1fb")
    assert hash_rows(row).tolist() == stored(b"\0\0\0\0\0\0\xc0\x3f")
    assert hash_rows(sparse.csr_array(row)).tolist() == stored(b"\1\0\0\0\0\0\xc0\x3f")


def test_equal_keys_are_paired_one_to_one_in_their_order():
    assert pair_equal(np.array([7, 5, 7, 7, 9]), np.array([7, 7, 5])).tolist() == [0, 2, 1, -1, -1]
    assert pair_equal(np.array([7]), np.empty(0, int)).tolist() == [-1]


def test_joined_clusters_follow_both():
    both = joined(np.array([5, 5, 7, 8, 9]), np.array([0, 1, 1, 2, 3]))
    assert both[0] == both[1] == both[2] and len(set(both)) == 3
    assert joined(None, both) is both and joined(both, None) is both and joined(None, None) is None


def test_findings_grow_with_the_share_and_name_conflicts():
    ids, labels = [f"r{n}" for n in range(100)], np.full(100, UNLABELED)
    (few,) = copy_findings(np.arange(100) % 99, labels, ids)
    assert (few.code, few.is_warning) == ("repeated_rows", False)
    labels[[3, 53]] = POSITIVE, NEGATIVE
    many, conflict = copy_findings(np.arange(100) % 50, labels, ids)
    assert many.is_warning and conflict.code == "conflicting_labels"
    assert "'r3' against 'r53'" in conflict.message


@pytest.mark.parametrize("labeled_together", [True, False])
def test_some_close_pairs_are_copies_only_if_they_share_their_labels(random, labeled_together):
    records = np.append(np.arange(2000), np.arange(500))
    x = random.normal(size=(2000, 12))[records] + random.normal(0, 0.01, (len(records), 12))
    lots = random.random(len(records))
    labels = np.where((lots[records] if labeled_together else lots) < 0.15, POSITIVE, UNLABELED)
    assert (copies(labels=labels, vector=x) is not None) == labeled_together
