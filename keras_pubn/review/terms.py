"""TF-IDF features of words and word pairs, for ranking texts in a review.

A saved model keeps only a small vocabulary, but the last positives of a review are found by rare
words. A *term* is a word or a pair of adjacent words. Stores hold each term as a 64-bit hash, so
`_split` and the hashes are part of the format. Arrow splits the texts, since that is five times as
fast as scikit-learn's `TfidfVectorizer`.
"""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse
from sklearn.preprocessing import normalize

from keras_pubn.data.notation import UNSPACED
from keras_pubn.data.schema import SCHEMA_VERSION

Texts = Sequence[Any]  # for each text column, the cells of some rows

_MOST_CHARACTERS = 20_000
_TITLE_WEIGHT = 2.0
# In scripts without spaces each character is a word, so that pairs catch real words.
_SINGLE_CHARACTER = rf"([{UNSPACED[SCHEMA_VERSION]}\p{{So}}])"
_SEPARATOR = r"[^\pL\pN\pM\p{So}]+"
# A hash has one bit that marks a pair. For a word, the next 31 bits are those of its first letters.
_PAIR_BIT, _STEM_BITS, _STEM_LETTERS = np.uint64(1 << 63), np.uint64(0x7FFFFFFF00000000), 6
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Vocabulary:
    """The terms' hashes in the order of their columns, and their inverse document frequencies."""

    def __init__(self, hashes: np.ndarray, idf: np.ndarray) -> None:
        self.hashes, self.idf = hashes, idf
        self._columns = pd.Index(hashes)

    @classmethod
    def fit(cls, batches: Iterable[Texts]) -> Self:
        """Keep every word, and the pairs that more than one row has."""
        found, size = [], 0  # each term once for every row that has it
        for texts in batches:
            rows, hashes, _ = _terms(texts)
            codes, distinct = pd.factorize(hashes)
            shape = len(texts[0]), len(distinct)
            present = sparse.csr_array((np.ones(len(rows), bool), (rows, codes)), shape)
            found.append(distinct[present.indices])
            size += shape[0]
        hashes, frequency = np.unique(np.concatenate(found), return_counts=True)
        kept = (hashes < _PAIR_BIT) | (frequency > 1)
        idf = np.log((1 + size) / (1 + frequency[kept])) + 1
        return cls(hashes[kept], idf.astype("float32"))

    def transform(self, texts: Texts) -> sparse.csr_array:
        """Return each row's sublinear TF-IDF weights, scaled to length 1."""
        rows, hashes, counts = _terms(texts)
        columns = self._columns.get_indexer(hashes).astype("int32")
        known, shape = columns >= 0, (len(texts[0]), max(len(self.hashes), 1))
        terms = sparse.csr_array((counts[known], (rows[known], columns[known])), shape)
        terms.data = (1 + np.log(terms.data)) * self.idf[terms.indices]
        return normalize(terms, copy=False)

    def expand_query(self, text: str) -> sparse.csr_array:
        """Transform one text, and add the other forms of its words, which share a word's weight."""
        stems = self.hashes & (_PAIR_BIT | _STEM_BITS)
        forms = np.flatnonzero(np.isin(stems, _hash_words(_split([text])[2]) & _STEM_BITS))
        _, stem, counts = np.unique(stems[forms], return_inverse=True, return_counts=True)
        exact = self.transform([[text]])
        weights = self.idf[forms] / counts[stem].astype("float32")
        others = sparse.csr_array((weights, forms.astype("int32"), [0, len(forms)]), exact.shape)
        return normalize(exact + normalize(others))

    def columns_of_words(self, texts: Sequence[str]) -> dict[str, int]:
        """Return the texts' words in lower case, each with its column, or -1 if it has none."""
        words = _split(texts)[2]
        columns = self._columns.get_indexer(_hash_words(words))
        return dict(zip(words.to_pylist(), columns.tolist(), strict=True))


def _terms(texts: Texts) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, the hash and the weight of every occurrence of a term."""
    size = len(texts[0])
    cells, codes, words = _split(np.concatenate([np.asarray(t, object) for t in texts]))
    hashes, adjacent = _hash_words(words)[codes], cells[1:] == cells[:-1]
    pairs = (hashes[:-1] * _MIXER + hashes[1:]) | _PAIR_BIT
    cells, hashes = np.append(cells, cells[1:][adjacent]), np.append(hashes, pairs[adjacent])
    # The first of several columns is mostly a title.
    weights = np.where((cells < size) & (len(texts) > 1), _TITLE_WEIGHT, 1).astype("float32")
    return (cells % size).astype("int32"), hashes, weights


def _split(texts: Any) -> tuple[np.ndarray, np.ndarray, pa.Array]:
    """For each word in turn, its text's number and its own code; and the words by code."""
    texts = pc.utf8_slice_codeunits(pa.array(texts, pa.large_string()), 0, _MOST_CHARACTERS)
    pieces = pc.ascii_split_whitespace(texts)
    # Patterns are slow, so they see each distinct piece only once.
    coded = pieces.flatten().dictionary_encode()
    spaced = pc.replace_substring_regex(pc.utf8_lower(coded.dictionary), _SEPARATOR, " ")
    spaced = pc.replace_substring_regex(spaced, _SINGLE_CHARACTER, r" \1 ")
    parts = pc.ascii_split_whitespace(spaced)
    words = parts.flatten().dictionary_encode()
    found = pa.ListArray.from_arrays(parts.offsets, words.indices).take(coded.indices)
    owners = pc.list_parent_indices(pieces).to_numpy().repeat(found.value_lengths())
    codes = found.flatten().to_numpy()
    is_word = pc.binary_length(words.dictionary).to_numpy()[codes] > 0
    return owners[is_word], codes[is_word], words.dictionary


def _hash_words(words: pa.Array) -> np.ndarray:
    """Only a plural's s is dropped: ranking by stems finds the last positives later."""
    singular = pc.replace_substring_regex(pc.utf8_normalize(words, "NFKC"), r"(...)s$", r"\1")
    whole, stem = (
        pd.util.hash_array(part.to_numpy(zero_copy_only=False), categorize=False)
        for part in (singular, pc.utf8_slice_codeunits(singular, 0, _STEM_LETTERS))
    )
    return (stem & _STEM_BITS) | (whole & ~(_PAIR_BIT | _STEM_BITS))
