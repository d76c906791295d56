"""Putting a table of any length in order, with little of it in memory at a time."""

import itertools
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

_BUCKET_BYTES = 16 << 20
_PLACE = "\0place"


def reordered(
    frames: Iterator[pd.DataFrame], order: Callable[[], np.ndarray]
) -> Iterator[pd.DataFrame]:
    """The rows whose numbers `order` lists, indexed by their new place. It is called once all
    frames have been read. There must be at least one, and all must have the same types.
    """
    with tempfile.TemporaryDirectory() as folder:
        whole, split = str(Path(folder, "whole")), str(Path(folder, "split"))
        batches = (pa.RecordBatch.from_pandas(frame, preserve_index=False) for frame in frames)
        first, count, size = next(batches), 0, 0
        with pa.ipc.new_stream(whole, first.schema) as writer:
            for batch in itertools.chain([first], batches):
                writer.write_batch(batch)
                count, size = count + len(batch), size + batch.nbytes
        wanted, places = order(), np.full(count, -1)
        places[wanted] = np.arange(len(wanted))
        bucket_rows = max(1, _BUCKET_BYTES * count // max(size, 1))

        # Each batch is cut into pieces, one for every bucket of neighbouring places.
        pieces, numbers, start = defaultdict(list), itertools.count(), 0
        schema = first.schema.append(pa.field(_PLACE, pa.int64()))
        with pa.OSFile(whole) as file, pa.ipc.new_file(split, schema) as writer:
            for batch in pa.ipc.open_stream(file):
                own, start = places[start : start + len(batch)], start + len(batch)
                batch = batch.append_column(_PLACE, pa.array(own, pa.int64()))
                for bucket in np.unique(own[own >= 0] // bucket_rows):
                    writer.write_batch(batch.filter(own // bucket_rows == bucket))
                    pieces[bucket].append(next(numbers))
        with pa.OSFile(split) as file:
            reader = pa.ipc.open_file(file)
            for bucket in sorted(pieces) or [0]:
                table = pa.Table.from_batches(map(reader.get_batch, pieces[bucket]), schema)
                yield table.sort_by(_PLACE).to_pandas().set_index(_PLACE).rename_axis(None)


class Ranking:
    """Notes each row's score, and its group if there are groups, as the rows go by."""

    def __init__(self) -> None:
        self._scores, self._groups, self._rows = [np.empty(0, "float32")], [np.empty(0, "u8")], 0
        self._sizes = np.empty(0, int)

    def add(self, scores: np.ndarray, groups: pd.Series | None = None) -> None:
        self._scores.append(scores)
        if groups is not None:
            names = groups.str.strip().to_numpy(object)
            # A row without a group is a group of its own.
            alone = np.arange(self._rows, self._rows + len(names), dtype="u8")
            self._groups.append(np.where(names == "", alone, pd.util.hash_array(names)))
        self._rows += len(scores)

    def likeliest_first(self) -> np.ndarray:
        return np.argsort(-np.concatenate(self._scores), kind="stable")

    def best_of_groups(self, frames: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        """Each group's likeliest row, likeliest first, with the group's size in `group_rows`."""

        def order() -> np.ndarray:
            rows = self.likeliest_first()
            groups = np.concatenate(self._groups)[rows]
            _, first, sizes = np.unique(groups, return_index=True, return_counts=True)
            self._sizes = sizes[np.argsort(first)]
            return rows[np.sort(first)]

        for frame in reordered(frames, order):
            yield frame.assign(group_rows=self._sizes[frame.index])
