"""What every table format gives: named columns, a chunk of rows at a time, as often as needed."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np
import pandas as pd

from keras_pubn.data.notation import name_key, tidy
from keras_pubn.data.readers import limits
from keras_pubn.data.schema import CHUNK_CHARACTERS, CHUNK_ROWS
from keras_pubn.errors import PUbNError, did_you_mean

Item = TypeVar("Item")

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
    """Frames have `columns`, and are indexed by the row numbers that messages quote."""

    name: str
    columns: list[str]
    raw_frames: Callable[[], Iterator[pd.DataFrame]]
    delimiter: str | None = None
    encoding: str | None = None
    is_file: bool = True
    is_batch: bool = False  # new rows from Python, which have no notation of their own
    prose: tuple[str, ...] = ()  # the columns to learn from, where the format says which
    ids: Sequence[str] | None = None  # where rows are not named by their numbers
    # By row number, the rows that are no data, each with the count of rows of data before it.
    left_out: dict[int, int] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)  # why a column must not be used

    def __post_init__(self) -> None:
        if len(self.columns) > limits.MAX_COLUMNS:
            raise PUbNError(
                f"{self.name} has {len(self.columns):,} columns, and the limit is "
                f"{limits.MAX_COLUMNS:,}. Save wide numeric data as .npz."
            )
        given = [tidy(name) or f"column_{at}" for at, name in enumerate(self.columns, 1)]
        self.columns = _made_unique(given)
        self.renamed = [new for old, new in zip(given, self.columns, strict=True) if old != new]
        self._only_frame: pd.DataFrame | None = None
        self._exact = set(self.columns)
        self._by_key = {name_key(name): name for name in reversed(self.columns)}
        usual = {REFERENCE_COLUMNS.get(key): name for key, name in self._by_key.items()}
        self.has_references = "title" in usual and bool(
            usual.keys() & {"abstract", "doi", "pubmed_id"}
        )
        for heading, name in REFERENCE_COLUMNS.items() if self.has_references else ():
            if name in usual:
                self._by_key.setdefault(heading, usual[name])

    def with_frames(
        self, columns: list[str], frames: Callable[[], Iterator[pd.DataFrame]]
    ) -> "Table":
        """The same rows with other columns."""
        return replace(self, columns=columns, raw_frames=frames)

    def ids_of(self, places: Iterable[int]) -> np.ndarray:
        """The IDs of rows that have been read, where no column names them."""
        if self.ids is not None:
            return np.array([self.ids[at] for at in places], object)
        rows = np.asarray(places)
        numbers = rows + 1 + np.searchsorted(sorted(self.left_out.values()), rows, "right")
        return np.array(list(map(str, numbers.tolist())), object)

    def frames(self) -> Iterator[pd.DataFrame]:
        """A table of one chunk is read only once."""
        names, count = pd.Index(self.columns), 0
        for frame in self.raw_frames() if self._only_frame is None else [self._only_frame]:
            count += 1
            if len(frame):
                yield frame.set_axis(names, axis=1)
        self._only_frame = frame if count == 1 else None

    def find(self, name: str) -> str | None:
        """The column of that name, or else one that differs only in case or padding."""
        return tidy(name) if tidy(name) in self._exact else self._by_key.get(name_key(name))

    def require(self, name: str, purpose: str) -> str:
        if (found := self.find(name)) is None:
            raise PUbNError(f"{self.name} has no column {name!r} ({purpose}). {self.hint(name)}")
        if found in self.faults:
            raise PUbNError(self.faults[found])
        return found

    def hint(self, name: str) -> str:
        """What to try when a column is not found."""
        hint = did_you_mean(name, self.columns)
        if self.delimiter and len(self.columns) == 1:
            hint += f" It was read as one column of {self.encoding}: see --delimiter, --encoding."
        return hint


def _made_unique(names: list[str]) -> list[str]:
    """A name's repeats become name_2, name_3 and so on."""
    taken, copies, unique = set(names), dict.fromkeys(names, 0), []
    for name in names:
        copies[name] += 1
        while copies[name] > 1 and f"{name}_{copies[name]}" in taken:
            copies[name] += 1
        unique.append(f"{name}_{copies[name]}" if copies[name] > 1 else name)
        taken.add(unique[-1])
    return unique


def chunked(items: Iterable[Item], size_of: Callable[[Item], int]) -> Iterator[list[Item]]:
    """Lists of consecutive rows, shorter where the rows are long."""
    chunk, characters = [], 0
    for item in items:
        chunk.append(item)
        characters += size_of(item)
        if len(chunk) == CHUNK_ROWS or characters > CHUNK_CHARACTERS:
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk


def rows_per_chunk(rows: int, characters: int) -> int:
    return int(np.clip(rows * CHUNK_CHARACTERS // max(characters, 1), 1, CHUNK_ROWS))


def numbered(frame: pd.DataFrame, start: int) -> pd.DataFrame:
    return frame.set_axis(np.arange(start + 1, start + 1 + len(frame)))
