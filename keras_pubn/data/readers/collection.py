"""Putting the rows of several files together, so that each row is there once.

A row is *searched* if it belongs to the data in which positives are sought: it is unlabeled, or
came from a table with its own label column. The other rows came from files of known positives or
negatives. If most of those are also among the searched rows, the sampling is pooled.
"""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from keras_pubn.config import DataConfig
from keras_pubn.data.readers.overlap import Overlap
from keras_pubn.data.readers.side_columns import read_side_columns
from keras_pubn.data.references.papers import Paper
from keras_pubn.data.schema import Batch, Schema, Source, subset
from keras_pubn.errors import listing
from keras_pubn.findings import Findings, notice, warning
from keras_pubn.groups import GROUP_NAMES, NEGATIVE, POSITIVE, UNLABELED


class Part(NamedTuple):
    """The rows of one file, folder or array."""

    name: str
    source: Source
    labels: np.ndarray
    label: int | None  # that a flag or an array's name gave to all of them
    pooled: bool  # whether its labeled rows are searched rows too


class Duplicate(NamedTuple):
    """A row that was merged into another."""

    id: str  # of the row that it is part of now
    source: str  # the name of its file
    own_id: str  # in that file
    searched: bool
    title: str = ""  # if it is a reference


@dataclass(frozen=True)
class Collection:
    """All rows of a user's files. Unlike a `Task`, it may have any number of labels, or none.

    Attributes:
        schema, source, labels, pooled, findings: As in `Task`.
        side: The cells of `--group`, `--time` and `--asked`, by flag.
        found: The number of searched rows in each file, before any were merged.
        duplicates: The rows that were merged into others.
        papers: The paper of each row, if the rows are references.
        files: A number for each row's file, if the files could give the labels away.
        clusters: A number for each row, which is shared where a row was kept twice.
    """

    schema: Schema
    source: Source
    labels: np.ndarray
    pooled: bool
    side: dict[str, pd.Series]
    found: dict[str, int] = field(default_factory=dict)
    findings: Findings = ()
    duplicates: Sequence[Duplicate] = ()
    papers: Sequence[Paper] = ()
    files: np.ndarray | None = None
    clusters: np.ndarray | None = None

    def with_merges(
        self, known: np.ndarray, matched: np.ndarray, disputed: list[str]
    ) -> "Collection":
        """Settle the sampling by what was merged, and add the findings that say so.

        Args:
            known: The labels of the rows that came from files of known positives or negatives.
            matched: For each of those, whether it is also among the searched rows.
            disputed: The IDs of rows that are labeled both positive and negative.
        """
        # If most labeled rows are from elsewhere, adding them would distort the population.
        pooled = self.pooled or bool(matched.any() and matched.mean() >= 0.5)
        findings = list(self.findings)
        if matched.any():
            message = (
                f"{_also_in(known, matched, self.found)} Each counts once, with its label, and "
            )
            if pooled:
                message += "the files are treated as one table."
            else:
                message += "the other unlabeled rows count as a separate sample."
            if pooled and not matched.all():
                message += f" The other {(~matched).sum():,} labeled row(s) are added to it."
            findings.append(notice("rows_in_two_files", message))
        if count := sum(duplicate.searched for duplicate in self.duplicates):
            hint = "`pubn inspect --duplicates FILE` lists them."
            findings.append(
                notice("duplicates_merged", f"{count:,} duplicate(s) were merged. {hint}")
            )
        if disputed:
            message = (
                f"{len(disputed):,} row(s) are among both the positives and the negatives, and "
                f"count as unlabeled: {listing(disputed)}. Remove each from one of the two."
            )
            findings.append(warning("conflicting_labels", message, "files"))
        return replace(self, pooled=pooled, findings=tuple(findings))


def collect(
    schema: Schema, parts: list[Part], config: DataConfig, lacking: Container[str] = ()
) -> Collection:
    """Put the parts together, and merge the rows that are in more than one.

    `lacking` names the inputs that some part does not have, which are not compared.
    """
    labels = np.concatenate([part.labels for part in parts])
    files = np.repeat(np.arange(len(parts)), [len(part.labels) for part in parts])
    searched = np.array([part.pooled for part in parts])[files] | (labels == UNLABELED)
    pooled = config.sampling == "pooled" if config.sampling else any(p.pooled for p in parts)
    counts = np.bincount(files[searched], minlength=len(parts)).tolist()
    found = {part.name: count for part, count in zip(parts, counts, strict=True) if count}
    source = _chained(parts, [""] * len(parts))
    side = read_side_columns(source, config.side_columns())
    if len(parts) == 1 and searched.all():
        return Collection(schema, source, labels, pooled, side, found)

    # A row's target is the row that it is merged into, or else itself.
    overlap, rows = Overlap(source, config.id, lacking), np.arange(len(labels))
    target = overlap.merge_targets(files, np.where(searched, UNLABELED, labels))
    clusters, findings = None, []
    if config.sampling == "separate" and (twice := ~searched & (target != rows)).any():
        message = (
            f"{_also_in(labels[~searched], twice[~searched], found)} With --sampling separate they "
            "are ranked and counted as unlabeled rows too. Leave that flag out to treat the files "
            "as one table."
        )
        findings.append(warning("rows_in_two_files", message))
        clusters, target = np.where(twice, target, rows), np.where(twice, rows, target)
    kept, merged = rows[target == rows], rows[target != rows]

    named = _chained(parts, _id_prefixes(parts, overlap.ids[kept][searched[kept]]))
    ids = zip(merged, _ids(named, target[merged]), _ids(source, merged), strict=True)
    duplicates = [
        Duplicate(new, parts[files[at]].name, own, bool(searched[at])) for at, new, own in ids
    ]
    # The row that stays has the ID and all the columns. It takes the label, and fills its gaps.
    positive, negative = target[labels == POSITIVE], target[labels == NEGATIVE]
    disputed = np.intersect1d(positive, negative)
    final = np.full_like(labels, UNLABELED)
    final[positive], final[negative], final[disputed] = POSITIVE, NEGATIVE, UNLABELED
    side = {flag: _gaps_filled(cells, target) for flag, cells in side.items()}

    collection = Collection(
        schema,
        subset(named, kept) if len(merged) else named,
        final[kept],
        pooled,
        side,
        found,
        tuple(findings),
        duplicates,
        files=files[kept],
        clusters=None if clusters is None else clusters[kept],
    )
    known = ~searched & ((target == rows) | searched[target])
    return collection.with_merges(labels[known], searched[target][known], _ids(named, disputed))


def _gaps_filled(cells: pd.Series, target: np.ndarray) -> pd.Series:
    """Return the cells of the rows that stay. An empty one takes that of a row merged into it."""
    cells = cells.mask(cells == "")
    first = cells.groupby(target).first()
    return cells[first.index].fillna(first).fillna("").reset_index(drop=True)


def _chained(parts: list[Part], prefixes: list[str]) -> Source:
    """Return a source of all parts' rows, with a prefix before each part's IDs."""

    def read(rows: np.ndarray | None) -> Iterator[Batch]:
        stop = 0
        for part, prefix in zip(parts, prefixes, strict=True):
            start, stop = stop, stop + len(part.labels)
            own = None if rows is None else rows[(rows >= start) & (rows < stop)] - start
            if own is None or len(own):
                yield from (replace(b, ids=prefix + b.ids) for b in part.source(own))

    return read


def _id_prefixes(parts: list[Part], searched_ids: np.ndarray) -> list[str]:
    """Return what makes IDs unique: a labeled file's label, and where needed the file's name."""
    are_unique = searched_ids.all() and len(np.unique(searched_ids)) == len(searched_ids)
    labels = [f"{GROUP_NAMES[p.label]}:" if p.label in (POSITIVE, NEGATIVE) else "" for p in parts]
    return [
        f"{label}{part.name}:" if labels.count(label) > 1 and (label or not are_unique) else label
        for part, label in zip(parts, labels, strict=True)
    ]


def _ids(source: Source, rows: np.ndarray) -> list[str]:
    wanted, places = np.unique_inverse(rows)
    ids = [name for batch in source(wanted) for name in batch.ids]
    return [ids[at] for at in places]


def _also_in(labels: np.ndarray, matched: np.ndarray, found: dict[str, int]) -> str:
    counts = [
        f"{matched[labels == label].sum():,} of the {count:,} {GROUP_NAMES[label]} rows"
        for label, count in zip(*np.unique_counts(labels), strict=True)
    ]
    return f"{' and '.join(counts)} are also in {' or '.join(found)}."
