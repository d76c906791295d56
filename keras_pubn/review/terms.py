"""Texts as TF-IDF weights of their words and pairs of words, for ranking in a review.

A saved model keeps a small vocabulary. The last positives of a review are found by rare words.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from keras_pubn.data.notation import UNSPACED
from keras_pubn.data.schema import SCHEMA_VERSION

Texts = Sequence[Any]  # for each text column, the cells of some rows

_MOST_CHARACTERS = 20_000
_TITLE_WEIGHT = 2.0
# In scripts without spaces each character is a word, so that pairs catch real words.
_ALONE = rf"([{UNSPACED[SCHEMA_VERSION]}\p{{So}}])"
_BETWEEN = r"[^\pL\pN\pM\p{So}]+"
_PAIR = np.uint64(1 << 63)  # the bit that marks a pair's key
# A word's key starts with that of its stem, which is its first letters in any language.
_STEM_LETTERS, _STEM_BITS = 6, np.uint64(0x7FFFFFFF00000000)
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Vocabulary:
    keys: np.ndarray  # a hash of each term
    idf: np.ndarray

    @classmethod
    def fit(cls, batches: Iterable[Texts]) -> Self:
        found, count = [], 0
        for texts in batches:
            rows, keys, _ = _terms(texts)
            numbers, distinct = pd.factorize(keys)
            shape = len(texts[0]), len(distinct)
            present = sparse.csr_array((np.ones(len(rows), bool), (rows, numbers)), shape)
            found.append(distinct[present.indices])
            count += shape[0]
        keys, frequency = np.unique(np.concatenate(found), return_counts=True)
        kept = (keys < _PAIR) | (frequency > 1)
        idf = np.log((1 + count) / (1 + frequency[kept])) + 1
        return cls(keys[kept], idf.astype("float32"))

    def weigh(self, texts: Texts) -> sparse.csr_array:
        """A row of length 1 for each text, or of zeros if it has no known term."""
        rows, keys, counts = _terms(texts)
        columns = self._index.get_indexer(keys)
        known, shape = columns >= 0, (len(texts[0]), max(len(self.keys), 1))
        places = rows[known], columns[known].astype("int32")
        terms = sparse.csr_array((counts[known], places), shape)
        terms.data = (1 + np.log(terms.data)) * self.idf[terms.indices]
        return of_length_one(terms)

    def describe(self, text: str) -> sparse.csr_array:
        """As `weigh`, with the other forms of each word. Together they count as much as one."""
        stems = self.keys & (_PAIR | _STEM_BITS)
        forms = np.flatnonzero(np.isin(stems, _keys(_words([text])[2]) & _STEM_BITS))
        _, own, counts = np.unique(stems[forms], return_inverse=True, return_counts=True)
        terms = self.weigh([[text]])
        weights = self.idf[forms] / counts[own].astype("float32")
        others = sparse.csr_array((weights, forms.astype("int32"), [0, len(forms)]), terms.shape)
        return of_length_one(terms + of_length_one(others))

    def credit(self, texts: Sequence[str], worth: dict[int, float]) -> dict[str, float]:
        """Shares out what terms are `worth`, by column, among the words of one row's `texts`."""
        _, numbers, words = _words(texts)
        keys = _keys(words)[numbers]
        credit = np.zeros(len(numbers))
        for own, starts in ((keys, [0]), (_pairs(keys), [0, 1])):
            _, back, repeats = np.unique(own, return_inverse=True, return_counts=True)
            values = np.array([worth.get(at, 0.0) for at in self._index.get_indexer(own).tolist()])
            for start in starts:
                credit[start : start + len(own)] += values / repeats[back] / len(starts)
        totals = np.bincount(numbers, credit, len(words)).tolist()
        return dict(zip(words.to_pylist(), totals, strict=True))

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.keys)


def of_length_one(rows: sparse.csr_array) -> sparse.csr_array:
    lengths = np.sqrt(rows.power(2).sum(axis=1))
    rows.data /= np.where(lengths, lengths, 1).repeat(np.diff(rows.indptr))
    return rows


def _terms(texts: Texts) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row and the key of every word and pair, and how many times it counts."""
    size = len(texts[0])
    cells, numbers, words = _words(np.concatenate([np.asarray(t, object) for t in texts]))
    keys, adjacent = _keys(words)[numbers], cells[1:] == cells[:-1]
    cells, keys = np.append(cells, cells[1:][adjacent]), np.append(keys, _pairs(keys)[adjacent])
    # The first of several columns is mostly a title.
    counts = np.where((cells < size) & (len(texts) > 1), _TITLE_WEIGHT, 1).astype("float32")
    return (cells % size).astype("int32"), keys, counts


def _words(texts: Any) -> tuple[np.ndarray, np.ndarray, pa.Array]:
    """For each word in turn, its text and its place among the distinct words; and those."""
    texts = pc.utf8_slice_codeunits(pa.array(texts, pa.large_string()), 0, _MOST_CHARACTERS)
    pieces = pc.ascii_split_whitespace(texts)
    # Patterns are slow, so they see each distinct piece only once.
    coded = pieces.flatten().dictionary_encode()
    spaced = pc.replace_substring_regex(pc.utf8_lower(coded.dictionary), _BETWEEN, " ")
    parts = pc.ascii_split_whitespace(pc.replace_substring_regex(spaced, _ALONE, r" \1 "))
    words = parts.flatten().dictionary_encode()
    found = pa.ListArray.from_arrays(parts.offsets, words.indices).take(coded.indices)
    owners = pc.list_parent_indices(pieces).to_numpy().repeat(found.value_lengths())
    numbers = found.flatten().to_numpy()
    real = pc.binary_length(words.dictionary).to_numpy()[numbers] > 0
    return owners[real], numbers[real], words.dictionary


def _keys(words: pa.Array) -> np.ndarray:
    """Only a plural's s is dropped. Ranked by stems, the last positives came later."""
    singular = pc.replace_substring_regex(pc.utf8_normalize(words, "NFKC"), r"(...)s$", r"\1")
    whole, stem = (
        pd.util.hash_array(part.to_numpy(zero_copy_only=False), categorize=False)
        for part in (singular, pc.utf8_slice_codeunits(singular, 0, _STEM_LETTERS))
    )
    return (stem & _STEM_BITS) | (whole & ~(_PAIR | _STEM_BITS))


def _pairs(keys: np.ndarray) -> np.ndarray:
    return (keys[:-1] * _MIXER + keys[1:]) | _PAIR
