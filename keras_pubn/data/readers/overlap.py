"""Finding the rows of one file that are also in another: by their IDs, or else by their contents.

Either can be equal by chance. Two files may both count from 1, and two people may give the same
answers to a few questions. So both kinds of match are checked before they are believed.
"""

from collections.abc import Container

import numpy as np
import pandas as pd

from keras_pubn.data.readers.side_columns import column_of
from keras_pubn.data.schema import Batch, Source
from keras_pubn.data.similarity import column_surprise, hash_rows, pair_equal
from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED

_SAMPLE_ROWS, _SAMPLE_COLUMNS = 2000, 200
_LONG_TEXT = 40  # characters that two rows hardly share by chance


class Overlap:
    """Hashes each row's ID and contents in one pass, to compare the rows of several files.

    Args:
        source: The rows of all files.
        id_column: The column of IDs, if there is one. Row numbers and file names do not count.
        lacking: The inputs that some file does not have, which are not compared.

    Attributes:
        ids: A hash of each row's ID, or 0 if it has none.
    """

    def __init__(self, source: Source, id_column: str | None, lacking: Container[str]) -> None:
        self._source, self._lacking = source, lacking
        contents, ids = [], []
        for batch in source(None):
            contents.append(hash_rows(self._cells(batch)))
            if id_column and batch.cells is not None:
                written = column_of(batch.cells, id_column, "--id").to_numpy(object)
                ids.append(pd.util.hash_array(written) * (written != ""))
        self._contents = np.concatenate(contents)
        self.ids = np.concatenate(ids) if ids else np.zeros_like(self._contents)

    def merge_targets(self, files: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Return for each row the row of another file that it is the same as, or else itself.

        Each file of searched rows is compared with those before it. A file of known positives or
        negatives is compared with the searched rows, and with earlier files of its own label.

        Args:
            files: A number for each row's file.
            groups: UNLABELED for each searched row, and its label for any other.
        """
        rows = np.arange(len(files))
        target, is_earlier = rows.copy(), np.zeros(len(files), bool)
        for group in (UNLABELED, POSITIVE, NEGATIVE):
            for file in np.unique(files[groups == group]):
                own = rows[(files == file) & (groups == group)]
                among = rows[is_earlier & (target == rows) & np.isin(groups, (group, UNLABELED))]
                if len(among):
                    # Of several equal rows, those that no labeled row has claimed come first.
                    claimed = np.isin(among, target[(groups != UNLABELED) & (target != rows)])
                    same = self._same_rows(own, among[np.argsort(claimed, kind="stable")])
                    target[own] = np.where(same >= 0, same, own)
                is_earlier[own] = True
        return target

    def _same_rows(self, rows: np.ndarray, among: np.ndarray) -> np.ndarray:
        """Return for each of `rows` the one of `among` that it is, or −1."""
        has_id = self.ids[rows] != 0
        same = np.where(has_id, _with_equal_key(self.ids, rows, among), -1)
        by_content = ~has_id | (not self._ids_agree(rows[same >= 0], same[same >= 0]))
        equal = _with_equal_key(self._contents, rows[by_content], among)
        if (equal >= 0).any():
            equal[~self._beyond_chance(rows[by_content], equal >= 0, np.sort(among))] = -1
        same[by_content] = equal
        return same

    def _ids_agree(self, rows: np.ndarray, others: np.ndarray) -> bool:
        """Return whether rows with equal IDs have far more equal cells than shuffled rows have."""
        if not len(rows):
            return False
        step = len(rows) // _SAMPLE_ROWS + 1
        mine, theirs = np.split(self._sample(np.append(rows[::step], others[::step]))[0], 2)
        if len(rows) < 5 or not mine.any():  # Too few to weigh, or a list of IDs alone.
            return bool((mine == theirs).all())
        generator = np.random.default_rng(0)
        chance = np.mean([(mine == generator.permutation(theirs)).mean(0) for _ in range(5)], 0)
        varies = chance < 0.9
        # Cohen's kappa of each column. One that is nearly unique to each row is proof enough.
        kappa = ((mine == theirs).mean(axis=0) - chance)[varies] / (1 - chance[varies])
        return varies.any() and (kappa.mean() > 0.5 or (kappa[chance[varies] < 0.05] > 0.5).any())

    def _beyond_chance(
        self, rows: np.ndarray, matched: np.ndarray, among: np.ndarray
    ) -> np.ndarray:
        """Return which of the `matched` rows have an equal in `among` because they are that row."""
        if (self._contents == self._contents[0]).all():  # There was nothing to compare.
            return np.zeros_like(matched)
        # The repeats within `among` show how often two different rows are equal.
        chance = pd.Series(self._contents[among]).duplicated(keep=False).mean()
        if matched.mean() >= max(0.5, 5 * chance):
            return matched
        sample, count = among[:: len(among) // _SAMPLE_ROWS + 1], matched.sum()
        cells, is_long = self._sample(np.append(rows[matched], sample))
        surprise = column_surprise(np.sort(cells[count:].T), cells[:count], cells[:count]).sum(1)
        sure = matched.copy()
        sure[matched] = is_long[:count] | (surprise > 2.5 * np.log(len(among)))
        return matched if sure.mean() >= 0.5 else sure

    def _sample(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return some of the `_cells` of these rows, and which rows hold a long text or a file."""
        wanted, places = np.unique_inverse(rows)
        sample, is_long = [], []
        for batch in self._source(wanted):
            cells = self._cells(batch)
            sample.append(cells[:, :: max(1, cells.shape[1] // _SAMPLE_COLUMNS)].copy())
            texts = [values for values in self._inputs(batch) if values.dtype == object]
            lengths = np.array([list(map(len, own)) for own in texts]).reshape(-1, len(batch))
            is_long.append((lengths >= _LONG_TEXT).any(axis=0))
        return np.concatenate(sample)[places], np.concatenate(is_long)[places]

    def _inputs(self, batch: Batch) -> list[np.ndarray]:
        return [values for name, values in batch.inputs.items() if name not in self._lacking]

    def _cells(self, batch: Batch) -> np.ndarray:
        """Return a matrix with a number for each cell, which equal cells share."""
        columns = [_codes(values).reshape(len(batch), -1) for values in self._inputs(batch)]
        return np.hstack(columns or [np.zeros((len(batch), 1), "uint8")])


def _codes(values: np.ndarray) -> np.ndarray:
    """Return unsigned integers for cells. Texts count as equal whatever their case and spacing."""
    if values.dtype.kind == "f":
        return np.where(np.isnan(values), np.inf, values + 0).astype("float32").view("uint32")
    if values.dtype != object:
        return values
    if isinstance(values[0], str):
        values = np.array([" ".join(text.lower().split()) for text in values], object)
    return pd.util.hash_array(values, categorize=False)


def _with_equal_key(keys: np.ndarray, rows: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Pair each of `rows` with one of `among`, or −1. A surplus row takes its key's last one."""
    places = pd.Series(pair_equal(keys[rows], keys[among])).groupby(keys[rows]).cummax().to_numpy()
    return np.where(places >= 0, among[places], -1)
