"""Text as TF-IDF weights of words and word pairs, and their main components.

A term is a word or a pair of words. The components are those of latent semantic analysis
(Deerwester et al., 1990, "Indexing by latent semantic analysis").
"""

import unicodedata
from typing import Self

import keras
import numpy as np
import tensorflow as tf
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from keras_pubn.data.notation import INVISIBLE, UNSPACED
from keras_pubn.models.features.base import Fitted, Tensors, look_up

_MAX_TERMS = 30_000
_MAX_TERMS_PER_ROW = 256
_MAX_CHARACTERS = 20_000
_COMPONENTS = 128
_FIRST_PAIR = 2**62  # Fingerprints lie below it, and those of word pairs are moved above.


def fingerprints(strings: tf.Tensor) -> tf.Tensor:
    """Hash strings to int64. Vocabularies hold these, which save safely and reveal no text."""
    return tf.strings.to_hash_bucket_fast(strings, 2**62)


def lowered(strings: tf.Tensor, version: int) -> tf.Tensor:
    """Put text in small letters and, from schema version 2 on, in one form of each character."""
    strings = tf.strings.unicode_transcode(strings, "UTF-8", "UTF-8")
    if version > 1:
        rare = tf.strings.regex_full_match(strings, f"(?s).*[{INVISIBLE}！-～ﬀ-ﬄ].*")
        strings = tf.cond(tf.reduce_any(rare), lambda: _in_plain_forms(strings), lambda: strings)
    return tf.strings.lower(strings, "utf-8")


def _in_plain_forms(strings: tf.Tensor) -> tf.Tensor:
    """Remove invisible marks, and replace a PDF's ligatures and full-width letters."""
    plain = tf.strings.regex_replace(tf.reshape(strings, [-1]), f"[{INVISIBLE}]", "")
    for ligature in "ﬀﬁﬂﬃﬄ":
        plain = tf.strings.regex_replace(plain, ligature, unicodedata.normalize("NFKC", ligature))
    points = tf.strings.unicode_decode(plain, "UTF-8")
    wide = (points.values >= ord("！")) & (points.values <= ord("～"))
    narrow = tf.where(wide, points.values - ord("！") + ord("!"), points.values)
    plain = tf.strings.unicode_encode(points.with_values(narrow), "UTF-8")
    return tf.ensure_shape(tf.reshape(plain, tf.shape(strings)), strings.shape)


def tokens(columns: list[tf.Tensor], version: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the row and the fingerprint of every term. Each column has terms of its own."""
    rows, keys = [], []
    for number, text in enumerate(columns):
        text = tf.strings.substr(lowered(text, version), 0, _MAX_CHARACTERS, unit="UTF8_CHAR")
        # In scripts without spaces each character is a word, so that pairs catch real words.
        text = tf.strings.regex_replace(text, rf"([{UNSPACED[version]}\p{{So}}])", r" \1 ")
        words = tf.strings.split(tf.strings.regex_replace(text, r"[^\pL\pN\pM\p{So}]+", " "))
        terms = tf.strings.ngrams(words, [1, 2])
        rows.append(terms.value_rowids())
        is_pair = tf.cast(tf.strings.regex_full_match(terms.values, ".* .*"), "int64")
        keys.append(fingerprints(f"{number} " + terms.values) + is_pair * _FIRST_PAIR)
    return tf.concat(rows, 0), tf.concat(keys, 0)


@keras.saving.register_keras_serializable("keras_pubn")
class Bag(Fitted):
    """TF-IDF weights and their main components, for texts and for wide sparse arrays.

    Input comes as three flat arrays, with an entry for each occurrence of a term: its row, its
    key (a fingerprint, or a column's number) and its value.
    """

    @classmethod
    def fit(
        cls, rows: np.ndarray, keys: np.ndarray, values: np.ndarray, count: int, idf_power: float
    ) -> Self:
        """Learn the vocabulary, its IDF to the given power, and components, from `count` rows."""
        known, columns = np.unique(np.append(keys, -1), return_inverse=True)
        matrix = sparse.csc_array((values, (rows, columns[:-1])), (count, len(known)), "float32")
        frequency = np.diff(matrix.indptr)
        most = min(_MAX_TERMS, max(2, (frequency > 1).sum()))
        # Pairs get the room that words leave: they help short texts and only blur long ones.
        kept = np.sort(np.lexsort([-frequency, known >= _FIRST_PAIR, frequency < 2])[:most])
        idf = (np.log((1 + count) / (1 + frequency[kept])) + 1).astype("float32") ** idf_power
        matrix = matrix[:, kept].tocsr()
        matrix.data = _damped(matrix.data).numpy()
        matrix = normalize(matrix * idf)
        size = min(_COMPONENTS, *matrix.shape)
        components = randomized_svd(matrix, size, n_iter=3, random_state=0)[2].T
        width = np.clip(np.quantile(np.diff(matrix.indptr), 0.99), 16, _MAX_TERMS_PER_ROW)
        arrays = {"keys": known[kept], "idf": idf, "components": components}
        arrays |= {"center": normalize(matrix @ components).mean(axis=0)}
        return cls.holding({**arrays, "slots": np.arange(int(width))})

    @property
    def size(self) -> int:
        """The number of terms in the vocabulary."""
        return self.arrays["keys"].shape[0]

    def weigh(
        self, rows: tf.Tensor, keys: tf.Tensor, values: tf.Tensor, count: tf.Tensor
    ) -> Tensors:
        """Return the `vector`, `terms` and `weights` of `count` rows."""
        terms, found = look_up(self.array("keys"), keys)
        cell = (rows * self.size + tf.cast(terms, "int64"))[found]
        cell, repeats = tf.unique(cell)
        totals = tf.math.unsorted_segment_sum(values[found], repeats, tf.size(cell))
        rows, terms = cell // self.size, cell % self.size
        weights = _damped(totals) * tf.gather(self.array("idf"), terms)
        norms = tf.sqrt(tf.math.unsorted_segment_sum(weights**2, rows, count))
        weights = tf.math.divide_no_nan(weights, tf.gather(norms, rows))

        count = tf.cast(count, "int64")
        matrix = tf.SparseTensor(tf.stack([rows, terms], 1), weights, [count, self.size])
        dense = tf.math.l2_normalize(
            tf.sparse.sparse_dense_matmul(matrix, self.array("components")), 1
        )
        dense = (dense - self.array("center")) * np.sqrt(dense.shape[1], dtype="float32") / 2

        # Each row keeps its heaviest terms. The sort is stable, so batches do not affect ties.
        order = tf.argsort(
            2 * tf.cast(rows, "float64") - tf.cast(tf.abs(weights), "float64"), stable=True
        )
        by_row = tf.RaggedTensor.from_value_rowids(
            order, tf.gather(rows, order), count, validate=False
        )
        slots = by_row.to_tensor(tf.size(order), shape=[None, self.array("slots").shape[0]])
        return {
            "vector": dense,
            "terms": tf.gather(tf.pad(tf.cast(terms, "int32"), [[0, 1]]), slots),
            "weights": tf.gather(tf.pad(weights, [[0, 1]]), slots),
        }


def _damped(counts: tf.Tensor) -> tf.Tensor:
    """Return 1 + ln(count). Values below one, of matrices that are already weighted, stay."""
    size = tf.abs(counts)
    return tf.where(size > 1, tf.sign(counts) * (1 + tf.math.log(tf.maximum(size, 1))), counts)
