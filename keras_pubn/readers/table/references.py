"""References as databases export them for screening: RIS, and Web of Science's plain text."""

import re
from collections.abc import Iterator
from typing import Any

import rispy

from keras_pubn.errors import PUbNError
from keras_pubn.readers.encodings import TextFile
from keras_pubn.readers.table.base import Table
from keras_pubn.readers.table.records import Record, records_table

# The other fields tell more of the database that a record came from than of the study.
_PROSE = ("title", "abstract", "keywords")
# Databases put the same thing under different tags.
_FIELDS = {
    "title": ("title", "primary_title", "document_title"),
    "abstract": ("abstract", "notes_abstract"),
    "keywords": ("keywords", "author_keywords"),
    "authors": ("authors", "first_authors"),
    "journal": ("journal_name", "secondary_title", "alternate_title3", "publication_name"),
    "year": ("year", "publication_year"),
}
_RIS_START = re.compile(r"^\ufeff?TY  - ?", re.MULTILINE)
_WOS_HEADER = re.compile(r"\s*FN .*\nVR \d")
_WOS_START = re.compile(r"PT \w")


def starts_like_references(start: str) -> bool:
    found = _RIS_START.search(start)
    # In a CSV file, an open quote comes before a cell that holds such a record.
    return bool(_WOS_HEADER.match(start) or (found and '"' not in start[: found.start()]))


def references_table(file: TextFile, start: str) -> Table:
    is_wos = bool(_WOS_HEADER.match(start))
    kind = rispy.WokParser if is_wos else rispy.RisParser
    # With every tag a list, none of a tag's repeats is lost.
    tags = {**kind.DEFAULT_MAPPING, "UK": "unknown_tag"}
    parser = kind(mapping=tags, list_tags=list(tags), ignore=["UK", "FN", "VR", "EF"])

    def records() -> Iterator[Record]:
        for number, lines in enumerate(_split(file, _WOS_START if is_wos else _RIS_START), 1):
            # The parser drops a record that lacks its end mark.
            yield number, _as_row(parser.parse_lines(iter([*lines, "ER  - "]))[0])

    if next(records(), None) is None:
        raise PUbNError(f"{file.path} holds no RIS record. Each starts with a line 'TY  - '.")
    return records_table(file, records, _PROSE)


def _split(file: TextFile, start: re.Pattern[str]) -> Iterator[list[str]]:
    """Each record's lines. Files that were joined keep a byte-order mark before a record."""
    record: list[str] = []
    for line in file.lines():
        if start.match(line):
            yield from [record] if record else []
            record = [line.removeprefix("\ufeff")]
        elif record and line.strip():
            record.append(line)
    yield from [record] if record else []


def _as_row(record: dict[str, Any]) -> dict[str, str]:
    record |= record.pop("unknown_tag", {})
    row = {}
    for name, tags in _FIELDS.items():
        tag = next((tag for tag in tags if any(record.get(tag, ""))), "")
        row[name] = record.pop(tag, "")
    row |= {name: parts for name, parts in record.items() if name and name not in row}
    return {name: _joined(name, parts) for name, parts in row.items()}


def _joined(name: str, parts: str | list[str]) -> str:
    gap = " " if name in ("title", "abstract") else "; "
    return parts if isinstance(parts, str) else gap.join(filter(None, parts))
