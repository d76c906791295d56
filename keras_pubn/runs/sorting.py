"""Putting a table that may not fit in memory into the order of its scores."""

import itertools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

_PART_BYTES, _MOST_PARTS = 32 << 20, 16  # Each part takes one pass over the file.


def reordered(
    frames: Iterator[pd.DataFrame], order: Callable[[], np.ndarray]
) -> Iterator[pd.DataFrame]:
    """Write frames to a temporary file, and have Arrow take their rows from it in a new order.

    Args:
        frames: at least one, and all with the same columns and types.
        order: returns the numbers of the wanted rows. It is called once all frames have been read.

    Yields:
        The rows in a few parts, indexed by their new position.
    """
    from pyarrow import dataset  # It is slow to import.

    first = next(frames)
    names = [str(at) for at in range(first.shape[1])]  # Arrow reserves some, such as __filename.
    schema = pa.Schema.from_pandas(first.set_axis(names, axis=1), preserve_index=False)
    with tempfile.TemporaryDirectory() as folder:
        with pa.ipc.new_file(str(path := Path(folder, "rows.arrow")), schema) as writer:
            for frame in itertools.chain([first], frames):
                writer.write_table(pa.Table.from_pandas(frame.set_axis(names, axis=1), schema))
        rows, table = order(), dataset.dataset(path, format="arrow")
        parts = min(path.stat().st_size // _PART_BYTES + 1, _MOST_PARTS)
        for positions in np.array_split(np.arange(len(rows)), parts):
            frame = table.take(rows[positions]).to_pandas()
            yield frame.set_axis(positions).set_axis(first.columns, axis=1)


class Ranking:
    """Collects each row's score, and its group if there are groups, as the rows go by."""

    def __init__(self) -> None:
        self._scores, self._groups, self._rows = [np.empty(0, "float32")], [np.empty(0, "u8")], 0
        self._sizes = np.empty(0, int)

    def add(self, scores: np.ndarray, groups: pd.Series | None = None) -> None:
        """Note the next rows. One whose group is blank is a group of its own."""
        self._scores.append(scores)
        if groups is not None:
            names = groups.str.strip().to_numpy(object)
            alone = np.arange(self._rows, self._rows + len(names), dtype="u8")
            self._groups.append(np.where(names == "", alone, pd.util.hash_array(names)))
        self._rows += len(scores)

    def likeliest_first(self) -> np.ndarray:
        """Return the rows' numbers by falling score."""
        return np.argsort(-np.concatenate(self._scores), kind="stable")

    def best_of_groups(self, frames: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        """Yield each group's likeliest row, likeliest first, with its size in `group_rows`."""

        def order() -> np.ndarray:
            rows = self.likeliest_first()
            groups = np.concatenate(self._groups)[rows]
            _, first, sizes = np.unique(groups, return_index=True, return_counts=True)
            self._sizes = sizes[np.argsort(first)]
            return rows[np.sort(first)]

        for frame in reordered(frames, order):
            yield frame.assign(group_rows=self._sizes[frame.index])
