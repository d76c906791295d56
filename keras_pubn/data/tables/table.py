"""`Table`, the interface that every format is read through.

A table has named columns and gives its rows in chunks, as often as it is asked. A chunk is a
DataFrame (a "frame") of at most `CHUNK_ROWS` rows, so memory does not grow with the file.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
import pandas as pd

from keras_pubn.data import limits
from keras_pubn.data.notation import name_key, tidy
from keras_pubn.data.schema import CHUNK_CHARACTERS, CHUNK_ROWS
from keras_pubn.errors import PUbNError, did_you_mean

Item = TypeVar("Item")
Frames = Callable[[], Iterator[pd.DataFrame]]

_CACHED_CHUNKS = 4
# Each column of each chunk has a fixed cost, so the chunks of a very wide table must be larger.
_CHARACTERS_PER_COLUMN = 2048

# What databases and reference managers call a reference's fields in a table.
_HEADINGS = {
    "title": "article title, document title, item title, primary_title, ti",
    "abstract": "abstract note, ab",
    "keywords": "author keywords, manual tags, de",
    "authors": "author, author names, author(s), first_authors, au",
    "journal": "source title, publication title, journal/book, journal_name, so",
    "year": "publication year, published year, publication_year, py",
    "doi": "item doi, di",
    "pubmed_id": "pmid, pubmed id, medline pmid, pm",
    "volume": "journal volume, vl",
    "issue": "journal issue, is",
    "start_page": "pages, page start, start page, bp",
    "type_of_work": "document type, item type, content type, dt",
    "notes": "",
}
REFERENCE_COLUMNS = {
    heading: name
    for name, others in _HEADINGS.items()
    for heading in filter(None, [name, *others.split(", ")])
}


@dataclass
class Table:
    """Named columns whose rows can be read any number of times.

    Attributes:
        name: What messages call the table, usually its path.
        columns: The column names. They are tidied and made unique on construction.
        raw_frames: Reads all chunks. Each is indexed by the row numbers that messages quote.
        is_file: Whether messages should suggest flags, and not Python settings.
        is_batch: Whether these are new rows from Python, which must be read in the notation
            of training whatever other rows come with them.
        prose: The only columns to learn from by default, where the format says which.
        ids: The rows' IDs, where they are not the row numbers.
        left_out: For each row of units or totals, by its number, the count of data rows above.
        faults: For each column that must not be used, the error message.
        renamed: The new names of columns whose names were repeats.
        has_references: Whether the columns are those of a literature search.
    """

    name: str
    columns: list[str]
    raw_frames: Frames
    delimiter: str | None = None
    encoding: str | None = None
    is_file: bool = True
    is_batch: bool = False
    prose: tuple[str, ...] = ()
    ids: Sequence[str] | None = None
    left_out: dict[int, int] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if len(self.columns) > limits.MAX_COLUMNS:
            raise PUbNError(
                f"{self.name} has {len(self.columns):,} columns, and the limit is "
                f"{limits.MAX_COLUMNS:,}. Save wide numeric data as .npz."
            )
        given = [tidy(name) or f"column_{at}" for at, name in enumerate(self.columns, 1)]
        self.columns = _made_unique(given)
        self.renamed = [new for old, new in zip(given, self.columns, strict=True) if old != new]
        self._index = pd.Index(self.columns)
        self._by_key = {name_key(name): name for name in reversed(self.columns)}
        fields = {REFERENCE_COLUMNS.get(key): name for key, name in self._by_key.items()}
        identifying = fields.keys() & {"abstract", "doi", "pubmed_id"}
        self.has_references = "title" in fields and bool(identifying)
        if self.has_references:
            aliases = {key: fields[own] for key, own in REFERENCE_COLUMNS.items() if own in fields}
            self._by_key = aliases | self._by_key

    @cached_property
    def _first_frames(self) -> list[pd.DataFrame]:
        return list(itertools.islice(self.raw_frames(), _CACHED_CHUNKS))

    def frames(self) -> Iterator[pd.DataFrame]:
        """Yield the chunks. The first few are cached, so a short file is parsed only once."""
        frames: Iterable[pd.DataFrame] = self._first_frames
        if len(self._first_frames) == _CACHED_CHUNKS:
            rest = itertools.islice(self.raw_frames(), _CACHED_CHUNKS, None)
            frames = itertools.chain(frames, rest)
        return (frame.set_axis(self._index, axis=1) for frame in frames if len(frame))

    def with_frames(self, columns: list[str], frames: Frames) -> "Table":
        """Return a table of the same rows with other columns."""
        return replace(self, columns=columns, raw_frames=frames)

    def ids_of(self, positions: Iterable[int]) -> np.ndarray:
        """Return the IDs of rows that have been read, for a table without an ID column.

        `positions` count data rows from 0. IDs count from 1, and include rows of totals.
        """
        if self.ids is not None:
            return np.array([self.ids[at] for at in positions], object)
        rows = np.asarray(positions)
        numbers = rows + 1 + np.searchsorted(sorted(self.left_out.values()), rows, "right")
        return np.array(list(map(str, numbers.tolist())), object)

    def find(self, name: str) -> str | None:
        """Return the column of that name, or else one that differs only in case or padding."""
        return tidy(name) if tidy(name) in self._index else self._by_key.get(name_key(name))

    def require(self, name: str, purpose: str) -> str:
        """As `find`, but a missing or unusable column is an error that quotes `purpose`."""
        if (found := self.find(name)) is None:
            raise PUbNError(f"{self.name} has no column {name!r} ({purpose}). {self.hint(name)}")
        if found in self.faults:
            raise PUbNError(self.faults[found])
        return found

    def hint(self, name: str) -> str:
        """Return a sentence on what to try when the column `name` is not found."""
        hint = did_you_mean(name, self.columns)
        if self.delimiter and len(self.columns) == 1:
            hint += f" It was read as one column of {self.encoding}: see --delimiter, --encoding."
        return hint


def _made_unique(names: list[str]) -> list[str]:
    """Rename a name's repeats to name_2, name_3 and so on."""
    taken, copies, unique = set(names), dict.fromkeys(names, 0), []
    for name in names:
        copies[name] += 1
        while copies[name] > 1 and f"{name}_{copies[name]}" in taken:
            copies[name] += 1
        unique.append(f"{name}_{copies[name]}" if copies[name] > 1 else name)
        taken.add(unique[-1])
    return unique


def chunk_characters(width: int) -> int:
    """Return about how many characters a chunk of `width` columns may hold."""
    return max(CHUNK_CHARACTERS, width * _CHARACTERS_PER_COLUMN)


def chunked(
    rows: Iterable[Item], size_of: Callable[[Item], int], width: int = 1
) -> Iterator[list[Item]]:
    """Group rows into chunks, of fewer rows where the rows are long. It never reads ahead.

    Args:
        rows: The rows, in any form.
        size_of: Returns a row's number of characters.
        width: The number of columns.
    """
    chunk, characters, limit = [], 0, chunk_characters(width)
    for row in rows:
        chunk.append(row)
        characters += size_of(row)
        if len(chunk) == CHUNK_ROWS or characters > limit:
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk
