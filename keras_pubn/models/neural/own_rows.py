"""A user's arrays and datasets as numbered rows, so that any of them can be held out.

A shuffled and augmented dataset never shows the same row twice. It is therefore split in two: the
*source*, whose rows are numbered in one fixed order, and the *maps* at its end, which run afresh on
every pass. Between the two, datasets hold pairs of a row's number and the row.

TensorFlow has no public way to split a dataset. Its private names are read in `_apply` and in
`batches.last_operation`, and tests/method/test_own_rows.py fails if they change.
"""

import tempfile
from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np
import tensorflow as tf
from scipy.spatial.distance import cdist

from keras_pubn.errors import PUbNError
from keras_pubn.findings import Finding, notice
from keras_pubn.method.batches import (
    Dataset,
    has_open_first_axis,
    is_batched,
    last_operation,
    row_hashes,
    shuffled,
    single_rows,
)

_MAPPED_TOGETHER = 32  # rows, by a map that the user put after `batch`
_SCORED_TOGETHER = 128
_COMPARED_ROWS = 64  # to see whether a source varies
_PROBED_ROWS = 16  # to see what a map does
_DRAWS = 16  # of each of those


class OwnRows:
    """Several arrays or datasets, numbered through.

    Args:
        named: pairs of a name for messages and an array or dataset. One that is None has no rows.

    Attributes:
        numbers: for each pair, the numbers of its rows.
        size: how many rows there are.
    """

    def __init__(self, named: Sequence[tuple[str, Any]]) -> None:
        self._parts: list[_Part] = []
        self.numbers, self.size = [], 0
        for name, given in named:
            if given is not None:
                self._parts.append(_Part(given, name, self.size))
            self.numbers.append(np.arange(0) if given is None else self._parts[-1].numbers)
            self.size += len(self.numbers[-1])
        first, *others = self._parts
        for other in others:
            if other.spec != first.spec:
                raise PUbNError(
                    f"The {first.name} rows are {first.spec}, but the {other.name} rows are "
                    f"{other.spec}. Give all groups the same structure, shapes and types."
                )

    def once(self, rows: np.ndarray) -> Dataset:
        """Batches of numbers and inputs that hold each of `rows` once, in ascending order.

        The maps that only augment are left out, if that ends the augmentation in every group.
        """
        batches = [
            part.read(wanted, plain=self._reads_plain).batch(_SCORED_TOGETHER)
            for part, wanted in self._by_part(rows)
        ]
        return reduce(Dataset.concatenate, batches)

    def endless(self, rows: np.ndarray, seed: int) -> Dataset:
        """Pairs of a number and an input, from one shuffled pass over `rows` after another."""
        by_part = self._by_part(rows)
        streams = [part.read(wanted, seed) for part, wanted in by_part]
        sizes = np.array([len(wanted) for _, wanted in by_part])
        return Dataset.sample_from_datasets(streams, (sizes / sizes.sum()).tolist(), seed)

    def sample(self) -> Any:
        """One batch of inputs, with some rows of each group."""
        rows = np.concatenate([part.numbers[:8] for part in self._parts])
        try:
            return next(iter(self.once(rows).unbatch().batch(len(rows))))[1]
        except tf.errors.InvalidArgumentError as error:
            raise PUbNError(
                "The rows cannot be put in one batch. If their shapes differ, pad or resize them "
                f"to one. TensorFlow says: {error.message}"
            ) from error

    def hashes(self) -> np.ndarray:
        """A number for each row, which equal rows share however the maps augment them."""
        return np.concatenate([part.hashes for part in self._parts])

    def check_augmentation(self) -> Iterator[Finding]:
        """Refuse to augment only some groups, and say where augmentation is lost or measured."""
        frozen = [part.name for part in self._parts if part.source_varies()]
        most = frozen or [part.name for part in self._parts if part.augmented_share > 0.5]
        none = [p.name for p in self._parts if not p.augmented_share and p.name not in frozen]
        if most and none:
            raise PUbNError(
                f"The {most[0]} rows are augmented and the {none[0]} rows are not, so the network "
                "would learn the augmentation. Augment all groups alike, or in the network's first "
                "layers."
            )
        if frozen:
            yield notice(
                "augmentation_frozen",
                f"The {frozen[0]} dataset changes its rows in a way that cannot be repeated for "
                "single rows, so training sees one form of each. Augment in a map() at the "
                "dataset's end, or in the network's first layers.",
            )
        if any(part.augmented_share for part in self._parts) and not self._reads_plain:
            yield notice(
                "measured_augmented",
                "A map both augments and prepares the rows, so the held-out rows are augmented "
                "too, and the model may do better than is estimated. Augment in a map() of its "
                "own.",
            )

    @cached_property
    def _reads_plain(self) -> bool:
        """The same for all groups, since they are measured against each other."""
        augmented = any(part.augmented_share for part in self._parts)
        return augmented and not any(part.share_varied_by(part.plain_maps) for part in self._parts)

    def _by_part(self, rows: np.ndarray) -> list[tuple["_Part", np.ndarray]]:
        by_part = [(part, np.intersect1d(part.numbers, rows)) for part in self._parts]
        return [(part, wanted) for part, wanted in by_part if len(wanted)]


class _Part:
    """One array or dataset, whose rows have the numbers from `first` on."""

    def __init__(self, given: Any, name: str, first: int) -> None:
        source, self._maps = _split(given) if isinstance(given, tf.data.Dataset) else (given, [])
        self.name, self._source = name, single_rows(source, name)
        self._given_spec = getattr(given, "element_spec", None)
        if self._source.cardinality() == tf.data.INFINITE_CARDINALITY:
            raise PUbNError(f"The {name} dataset never ends. Pass it without repeat().")
        self._fixed = self._source
        if last_operation(self._source)[0] != "TensorSlice":  # Any other may change its order.
            self._folder = tempfile.TemporaryDirectory(prefix="keras_pubn-")
            self._source.save(self._folder.name, shard_func=lambda *_: np.int64(0))
            self._fixed = Dataset.load(self._folder.name, self._source.element_spec)
        self.numbers = first + np.arange(len(self._fixed))
        self._numbered = Dataset.zip(Dataset.from_tensor_slices(self.numbers), self._fixed)
        self.spec = self.read(self.numbers).element_spec[1]
        self.augmented_share = self.share_varied_by(self._maps)

    def read(self, wanted: np.ndarray, seed: int | None = None, plain: bool = False) -> Dataset:
        """The rows with the `wanted` numbers: once and in order, or with a seed endlessly."""
        marks = Dataset.from_tensor_slices(np.isin(self.numbers, wanted))
        rows = Dataset.zip(marks, self._numbered).filter(lambda mark, _: mark)
        rows = rows.map(lambda _, pair: pair)
        rows = rows.apply(tf.data.experimental.assert_cardinality(len(wanted)))
        if seed is not None:
            rows = shuffled(rows, len(wanted), seed).repeat()
        rows = reduce(_apply, self.plain_maps if plain else self._maps, rows)
        return rows if self._given_spec is None else rows.map(self._as_given)

    def _as_given(self, number: tf.Tensor, row: Any) -> tuple[tf.Tensor, Any]:
        return number, tf.nest.pack_sequence_as(self._given_spec, tf.nest.flatten(row))

    @cached_property
    def hashes(self) -> np.ndarray:
        return row_hashes(self._fixed)

    def source_varies(self) -> bool:
        """Whether the source itself augments its rows, which the fixed copy of it does not."""
        if self._fixed is self._source:
            return False
        # Twice in one go, since under a global seed each new pass draws the same numbers.
        again = self._source.take(_COMPARED_ROWS).repeat(2)
        return not np.isin(row_hashes(again), self.hashes).all()

    def share_varied_by(self, maps: list[Dataset]) -> float:
        """The share of the first rows that come out of `maps` in more than one form."""
        if not maps:
            return 0.0
        rows = self._numbered.take(_PROBED_ROWS).repeat(_DRAWS)
        draws = row_hashes(reduce(_apply, maps, rows)).reshape(_DRAWS, -1)
        return float((draws != draws[0]).any(axis=0).mean())

    @cached_property
    def plain_maps(self) -> list[Dataset]:
        """The maps that prepare a row, without those that only augment it."""
        rows, kept = self._numbered.take(_PROBED_ROWS), []
        for one in self._maps:
            if not _only_augments(one, rows):
                rows = _apply(rows, one)
                kept.append(one)
        return kept


def _split(dataset: Dataset) -> tuple[Dataset, list[Dataset]]:
    """Return a dataset's source and its last maps, each as the dataset that `map` returned.

    Operations among those maps that only order, repeat or batch the rows are dropped.
    """
    kind, earlier = last_operation(dataset)
    if earlier is None:
        return dataset, []
    if kind == "Map" and _can_rerun(earlier, dataset):
        source, maps = _split(earlier)
        return source, [*maps, dataset]
    keeps_rows = (
        kind in ("Shuffle", "Repeat", "Prefetch", "Options")
        or (kind == "Batch" and not is_batched(earlier))
        or (kind == "Unbatch" and is_batched(earlier))
        or (kind == "Restructured" and _specs(earlier) == _specs(dataset))  # part of `unbatch`
    )
    return _split(earlier) if keeps_rows else (dataset, [])


def _specs(dataset: Dataset) -> list[Any]:
    return tf.nest.flatten(dataset.element_spec)


def _can_rerun(before: Dataset, after: Dataset) -> bool:
    """Whether a map reads and returns dense tensors: single rows, or batches of any size."""
    if any(type(spec) is not tf.TensorSpec for spec in _specs(before) + _specs(after)):
        return False
    return not is_batched(before) or (has_open_first_axis(before) and is_batched(after))


def _apply(rows: Dataset, one_map: Dataset) -> Dataset:
    """Run one of the user's maps on numbered rows. Each row comes out as a flat tuple."""
    # The graph as it was traced: the Python function may read variables that have changed since.
    function = one_map._map_func.function

    def mapped(number: tf.Tensor, row: Any) -> tuple[tf.Tensor, Any]:
        return number, tuple(tf.nest.flatten(function(*tf.nest.flatten(row))))

    calls = tf.data.AUTOTUNE if "Parallel" in type(one_map).__name__ else None
    if is_batched(one_map):
        return rows.batch(_MAPPED_TOGETHER).map(mapped, calls).unbatch()
    return rows.map(mapped, calls)


def _only_augments(one_map: Dataset, rows: Dataset) -> bool:
    """Whether a map varies the rows, and the rows as they came could be one of its draws.

    That holds for flips, shifts and noise, and not for a map that also rescales.
    """
    specs = _specs(rows)
    if _specs(_apply(rows, one_map)) != specs or any(spec.dtype == tf.string for spec in specs):
        return False

    def values(elements: Dataset) -> np.ndarray:
        parts = [np.ravel(part) for _, row in elements for part in tf.nest.flatten(row)]
        return np.concatenate(parts).astype("float32")

    rows = rows.cache()
    plain, drawn = values(rows), values(_apply(rows.repeat(_DRAWS), one_map))
    if len(drawn) != _DRAWS * len(plain):
        return False
    draws = drawn.reshape(_DRAWS, -1)
    between_draws = cdist(draws, draws, "sqeuclidean")
    to_nearest_draw = np.sort(between_draws, axis=1)[:, 1]  # The first is a draw's own zero.
    from_plain = cdist([plain], draws, "sqeuclidean").min()
    return bool(between_draws.any() and from_plain <= 2 * to_nearest_draw.mean())
