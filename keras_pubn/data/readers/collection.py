"""All the rows of a user's files, each once, with where they came from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from keras_pubn.config import Data
from keras_pubn.data.readers import overlap
from keras_pubn.data.readers.side_columns import read_side_columns
from keras_pubn.data.references.papers import Paper, found_in_each_source
from keras_pubn.data.references.records import Record
from keras_pubn.data.schema import Schema, Source, chain, subset
from keras_pubn.errors import listing
from keras_pubn.findings import Findings, notice, warning
from keras_pubn.groups import GROUP_NAMES, NEGATIVE, POSITIVE, UNLABELED


class Duplicate(NamedTuple):
    """A row or record that was merged into another."""

    id: str  # of the row that it is part of now
    source: str
    own_id: str  # in its own file
    searched: bool  # False if that file holds known positives or negatives
    record: Record | None = None  # if it is a reference

    @property
    def title(self) -> str:
        return self.record.row().get("title", "") if self.record else ""


class Piece(NamedTuple):
    """The rows of one file, folder or array."""

    name: str
    source: Source
    labels: np.ndarray
    label: int | None = None  # that a flag or an array's name gave to all of them
    pooled: bool = False  # whether its labeled rows came out of its own collection


@dataclass(frozen=True)
class Collection:
    """Unlike a `Task`, this may have any number of labels, or none."""

    schema: Schema
    source: Source
    labels: np.ndarray
    pooled: bool
    side: pd.DataFrame  # see `read_side_columns`
    findings: Findings = ()
    found: dict[str, int] = field(default_factory=dict)  # rows in each file of the search
    duplicates: Sequence[Duplicate] = ()
    papers: Sequence[Paper] = ()  # one for each row, if the rows are references
    origins: np.ndarray | None = None  # each row's file, as a number
    pairs: np.ndarray | None = None  # the same number for a row that was kept twice


def of_pieces(
    schema: Schema, pieces: list[Piece], config: Data, shared: list[str] | None = None
) -> Collection:
    """`shared` names the inputs that all pieces have, if some lack one."""
    labels = np.concatenate([piece.labels for piece in pieces])
    origins = np.repeat(np.arange(len(pieces)), [len(piece.labels) for piece in pieces])
    searched = np.array([piece.pooled for piece in pieces])[origins] | (labels == UNLABELED)
    pooled = config.sampling == "pooled" if config.sampling else any(p.pooled for p in pieces)
    counts = np.bincount(origins[searched], minlength=len(pieces)).tolist()
    found = {piece.name: count for piece, count in zip(pieces, counts, strict=True) if count}
    plain = chain([(piece.source, len(piece.labels), "") for piece in pieces])
    side = read_side_columns(plain, len(labels), config)
    if len(pieces) == 1 and searched.all():
        return Collection(schema, plain, labels, pooled, side, found=found)

    digests = overlap.digests(plain, config.id, shared)
    twins = overlap.find_twins(digests, origins, np.where(searched, UNLABELED, labels))
    pairs, findings = None, []
    if config.sampling == "separate" and (apart := ~searched & (twins >= 0)).any():
        message = (
            f"{_also_in(labels[~searched], apart[~searched], found)} With --sampling separate they "
            "are ranked and counted as blank rows too. Leave that flag out to treat the files as "
            "one table."
        )
        findings.append(warning("rows_in_two_files", message))
        pairs, twins = np.where(apart, twins, np.arange(len(labels))), np.where(apart, -1, twins)
    kept, moved = np.flatnonzero(twins < 0), np.flatnonzero(twins >= 0)
    own_ids = digests.ids[kept][searched[kept]]
    prefixes = _prefixes(pieces, bool(own_ids.all()) and len(np.unique(own_ids)) == len(own_ids))
    named = chain([(p.source, len(p.labels), x) for p, x in zip(pieces, prefixes, strict=True)])
    duplicates = [
        Duplicate(name, pieces[origins[at]].name, own, bool(searched[at]))
        for at, name, own in zip(moved, _ids(named, twins[moved]), _ids(plain, moved), strict=True)
    ]

    # The row that stays takes the label, since it has the ID and all the columns.
    labeled, merged = moved[labels[moved] != UNLABELED], labels.copy()
    merged[twins[labeled]] = labels[labeled]
    home = np.where(twins < 0, np.arange(len(labels)), twins)
    disputed = np.intersect1d(home[labels == POSITIVE], home[labels == NEGATIVE])
    merged[disputed] = UNLABELED
    for name in side:
        values = side[name].to_numpy(object, copy=True)
        gaps = moved[values[twins[moved]] == ""]
        values[twins[gaps]] = values[gaps]
        side = side.assign(**{name: pd.Series(values, dtype="str")})
    listed = ~searched & ((twins < 0) | searched[home])
    pooled, note = _sampling(labels[listed], twins[listed] >= 0, found, pooled)
    findings += [*note, *_merged_note(duplicates), *_disputes(_ids(named, disputed))]
    side, source = side.iloc[kept].reset_index(drop=True), subset(named, kept)
    return Collection(
        schema,
        source if len(moved) else named,
        merged[kept],
        pooled,
        side,
        tuple(findings),
        found,
        duplicates,
        origins=origins[kept],
        pairs=None if pairs is None else pairs[kept],
    )


def of_papers(
    schema: Schema, source: Source, papers: list[Paper], config: Data, pooled: bool
) -> Collection:
    labels, found = np.array([p.label for p in papers], "int8"), found_in_each_source(papers)
    duplicates = [
        Duplicate(paper.id, r.source, r.id, r.searched, r)
        for paper in papers
        for r in paper.records[1:]
    ]
    listed = [
        (label, paper.records[0].searched)
        for paper in papers
        for label in {record.label for record in paper.records if not record.searched}
    ]
    listed_labels, matched = np.array(listed, int).reshape(-1, 2).T
    # A search that holds most of the labeled papers is no separate sample, whatever is said.
    pooled = config.sampling == "pooled" if config.sampling else pooled
    pooled, note = _sampling(listed_labels, matched, found, pooled)
    disputed = [paper.id for paper in papers if len(paper.votes) > 1]
    return Collection(
        schema,
        source,
        labels,
        pooled,
        read_side_columns(source, len(papers), config),
        (*note, *_merged_note(duplicates), *_disputes(disputed)),
        found,
        duplicates,
        papers,
        origins=pd.factorize(np.array([paper.records[0].source for paper in papers]))[0],
    )


def _prefixes(pieces: list[Piece], ids_differ: bool) -> list[str]:
    """What makes IDs unique: a labeled file's role, and a file's name if it has company."""
    groups = [
        f"{GROUP_NAMES[piece.label]}:" if piece.label in (POSITIVE, NEGATIVE) else ""
        for piece in pieces
    ]
    return [
        group + f"{piece.name}:" * (groups.count(group) > 1 and bool(group or not ids_differ))
        for piece, group in zip(pieces, groups, strict=True)
    ]


def _ids(source: Source, rows: np.ndarray) -> list[str]:
    wanted, back = np.unique(rows, return_inverse=True)
    ids = [name for batch in (source(wanted) if len(rows) else ()) for name in batch.ids]
    return [ids[at] for at in back]


def _also_in(labels: np.ndarray, matched: np.ndarray, found: dict[str, int]) -> str:
    counts = [
        f"{matched[labels == label].sum():,} of the {(labels == label).sum():,} {name} rows"
        for label, name in ((POSITIVE, "positive"), (NEGATIVE, "negative"))
        if (labels == label).any()
    ]
    return f"{' and '.join(counts)} are also in {' or '.join(found)}."


def _sampling(
    labels: np.ndarray, matched: np.ndarray, found: dict[str, int], pooled: bool
) -> tuple[bool, Findings]:
    """From the rows of labeled files, and which of them the search holds too."""
    if not matched.any():
        return pooled, ()
    # If most labeled rows are from elsewhere, adding them would distort the collection.
    missing = len(matched) - int(matched.sum())
    pooled = pooled or bool(matched.sum() >= missing)
    message = f"{_also_in(labels, matched, found)} Each counts once, with its label"
    if not pooled:
        message += ", and the other unlabeled rows count as a separate sample."
    else:
        message += ", and the files are treated as one table."
        message += f" The other {missing:,} labeled row(s) are added to it." if missing else ""
    return pooled, (notice("rows_in_two_files", message),)


def _merged_note(duplicates: Sequence[Duplicate]) -> Findings:
    if not (count := sum(duplicate.searched for duplicate in duplicates)):
        return ()
    message = f"{count:,} duplicate(s) were merged. `pubn inspect --duplicates FILE` lists them."
    return (notice("duplicates_merged", message),)


def _disputes(ids: list[str]) -> Findings:
    message = (
        f"{len(ids):,} row(s) are among both the positives and the negatives, and count as "
        f"unlabeled: {listing(ids)}. Remove each from one of the two."
    )
    return (warning("conflicting_labels", message, "files"),) if ids else ()
