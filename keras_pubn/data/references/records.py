"""Parsing references as databases export them: RIS, MEDLINE, Web of Science's text, and tables.

The first three are lines of a *tag* and a value, and differ only in what `FORMATS` says. The parser
is more forgiving than `rispy`, which lends its names for the tags: exports often lack a record's
type or end mark, or have been through a word processor.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import rispy

from keras_pubn.data.encodings import TextFile
from keras_pubn.data.tables import cells
from keras_pubn.data.tables.records import records_table
from keras_pubn.data.tables.table import REFERENCE_COLUMNS, Table
from keras_pubn.errors import PUbNError
from keras_pubn.groups import UNLABELED

Field = tuple[str, str]  # a tag or a column's name, and one value

# The other fields tell more of the database that a record came from than of the study.
PROSE = ("title", "abstract", "keywords")
USUAL_COLUMNS = (*PROSE, "authors", "journal", "year")


class Format(NamedTuple):
    """How one tagged format is written."""

    tag: str  # the pattern of a line's start, up to its value
    once: str  # tags that a record has once, so that a repeat starts the next
    lists: str  # tags with one value a line; others wrap
    usual: tuple[str, ...]  # for each of USUAL_COLUMNS, the tags that may hold it, best first
    names: dict[str, str]  # the columns of the other tags


FORMATS = {
    "ris": Format(
        r"([A-Z][A-Z0-9])[ \xa0]{2}[-–]",  # A word processor changes spaces and hyphens.
        "TY",
        "A1 A2 A3 A4 AU KW UR",
        ("TI T1 CT BT", "AB N2", "KW", "AU A1", "JO T2 JF", "PY Y1"),
        rispy.TAG_KEY_MAPPING | {"PM": "pubmed_id"},
    ),
    "wos": Format(
        r"([A-Z][A-Z0-9])(?= |$)",
        "PT",
        "AF AU BA BE BF C1 CA CR GP",
        ("TI", "AB", "DE", "AU", "SO", "PY"),
        rispy.config.WOK_TAG_KEY_MAPPING,
    ),
    "medline": Format(
        r"(?=[A-Z \xa0]{4}[-–])([A-Z]{2,4})[ \xa0]*[-–]",
        "PMID OWN TI",  # ERIC gives no PMID.
        "",
        ("TI BTI", "AB OAB", "OT", "FAU AU CN", "JT TA BTI", "DP"),
        {"PMID": "pubmed_id", "VI": "volume", "IP": "number", "PG": "start_page", "MH": "OT"}
        | {"LA": "language", "PT": "type_of_work", "AD": "author_address", "IS": "issn"},
    ),
}
_LINE = {kind: re.compile(form.tag) for kind, form in FORMATS.items()}
_TAGGED = {kind: re.compile(f"\n{form.tag}", re.MULTILINE) for kind, form in FORMATS.items()}
# In a CSV file, an open quote comes before a cell that holds such a record.
_STARTS = {
    "wos": re.compile(r"\s*FN .*\nVR \d"),
    "medline": re.compile(r'(?:(?!TY  -)[^"\n]*\n)*?(?:PMID- ?\d|OWN - )'),
    "ris": re.compile(r'(?:[^"]*\n)?(?:TY|TI|T1|AU|A1)  -'),
}


class Record(NamedTuple):
    """One reference as one file holds it. A review stores these fields, in this order."""

    source: str  # the file's short name
    id: str  # in that file
    format: str  # a key of FORMATS, or "table"
    text: str  # its lines, or a table's row as JSON
    label: int = UNLABELED  # what its file or its label says of it
    searched: bool = True  # False in a file of known positives or negatives

    def fields(self) -> list[Field]:
        """Return every field that is filled, under the file's own tag, in the file's order."""
        if self.format == "table":
            return [field for field in json.loads(self.text).items() if field[1].strip()]
        parts = _TAGGED[self.format].split("\n" + self.text)
        fields = []
        for tag, value in zip(parts[1::2], map(str.strip, parts[2::2]), strict=True):
            lines = [line.strip() for line in value.split("\n")]
            values = lines if tag in FORMATS[self.format].lists.split() else [" ".join(lines)]
            fields += [(tag, each) for each in values if each]
        return fields

    def entries(self) -> dict[str, list[str]]:
        """Return the values of each column, under names that are the same for all formats."""
        if self.format == "table":
            return {usual_name(name): [value] for name, value in self.fields()}
        names = FORMATS[self.format].names
        found: dict[str, list[str]] = {}
        for tag, value in self.fields():
            found.setdefault(names.get(tag, tag), []).append(value)
        usual = {}
        for name, tags in zip(USUAL_COLUMNS, FORMATS[self.format].usual, strict=True):
            if held := [own for tag in tags.split() if (own := names.get(tag, tag)) in found]:
                usual[name] = found.pop(held[0])
        if self.format == "medline":
            ids = found.get("AID", []) + found.get("LID", [])
            usual["doi"] = [i.removesuffix(" [doi]") for i in ids if i.endswith(" [doi]")][:1]
            usual["year"] = [date[:4] for date in usual.get("year", [])]
        return found | usual

    def row(self) -> dict[str, str]:
        """Return the record as a row of a table."""
        return as_row(self.entries())


def as_row(entries: dict[str, list[str]]) -> dict[str, str]:
    """Join the values of each column into one cell."""
    return {
        name: (" " if name in ("title", "abstract") else "; ").join(values)
        for name, values in entries.items()
    }


def usual_name(column: str) -> str:
    """Return our name for a database's heading, such as "journal" for "Source title"."""
    return REFERENCE_COLUMNS.get(column.casefold(), column)


def format_of(start: str, suffix: str) -> str | None:
    """Return a file's key in `FORMATS` by its first lines or its ending, or None if it has none."""
    by_ending = {".ris": "ris", ".nbib": "medline", ".medline": "medline"}.get(suffix)
    return next((kind for kind, mark in _STARTS.items() if mark.match(start)), by_ending)


@dataclass(frozen=True)
class ReferenceFile:
    """A file in one of the `FORMATS`."""

    file: TextFile
    format: str

    def records(self, source: str) -> Iterator[Record]:
        """Yield the records, with `source` as the name of their file.

        Their IDs count from 1. Those without a type get IDs such as 7_1, after the one before.
        """
        typed = untyped = 0
        for lines, has_type in self._split():
            typed, untyped = (typed + 1, 0) if has_type else (typed, untyped + 1)
            name = f"{typed}_{untyped}" if untyped else str(typed)
            yield Record(source, name, self.format, "\n".join(lines))
        if not typed + untyped:
            raise PUbNError(
                f"{self.file.path} holds no reference. Export it again as RIS, whose lines start "
                "like 'TI  - ', or in PubMed's format."
            )

    def table(self) -> Table:
        """Return the records as the rows of a table, without merging any."""

        def rows() -> Iterator[tuple[int, dict[str, str]]]:
            return enumerate((record.row() for record in self.records("")), 1)

        ids = [record.id for record in self.records("")]
        table = records_table(self.file, rows, USUAL_COLUMNS)
        table.prose, table.ids = PROSE, ids
        return table

    def _split(self) -> Iterator[tuple[list[str], bool]]:
        """Yield each record's lines, and whether it has a type.

        A record stops at its end mark, or at the start of the next if it has none.
        """
        tagged, once = _LINE[self.format].match, FORMATS[self.format].once.split()
        # Where the end marks are tags, a bare ER is a word, such as a keyword.
        has_ends = any(line[:2] == "ER" and tagged(line) for line in self.file.lines())
        lines: list[str] = []
        seen: set[str] = set()
        for line in self.file.lines():
            # Files that were joined keep a byte-order mark before a record.
            line = line.rstrip().removeprefix("\ufeff")
            tag = found[1] if (found := tagged(line)) else None
            ends = tag == "ER" or (not has_ends and line.rstrip(" -") == "ER")
            if ends or (tag in once and seen & {tag, once[-1]}):
                if lines:
                    yield lines, bool(seen)
                lines, seen = [], set()
            if tag in once:
                seen.add(tag)
            if line and not ends and (lines or seen or (tag and self.format == "ris")):
                lines.append(line)
        if lines and (has_ends or sum(line.startswith("TI ") for line in lines) > 1):
            raise PUbNError(
                f"{self.file.path}: its last record lacks the end mark ER, so the file may be cut "
                "off. Export it again. If it is whole, end each record with a line 'ER  - '."
            )
        if lines:
            yield lines, bool(seen)


def table_records(table: Table, source: str) -> Iterator[Record]:
    """Yield a table's rows as records, with `source` as the name of their file."""
    stop = 0
    for frame in table.frames():
        start, stop = stop, stop + len(frame)
        columns = [cells.texts(column).tolist() for _, column in frame.items()]
        for name, *row in zip(table.ids_of(range(start, stop)), *columns, strict=True):
            text = json.dumps(dict(zip(table.columns, row, strict=True)), ensure_ascii=False)
            yield Record(source, name, "table", text)
