"""What each sheet said when it was last read, so that only a changed cell counts.

A sheet carries no mark of its own, so it is known by its name and the rows that it has.
"""

import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from keras_pubn.review.record import parse_lines

TO_SETTLE = "?"  # starts a blank cell of a row in conflict, before the times of its decisions


@dataclass(frozen=True)
class Seen:
    name: str  # its file, or nothing for a frame
    rows: int  # their checksum
    cells: dict[int, str]  # by key: the filled ones, or all of a sheet that was just written
    is_new: bool = False
    reviewer: str | None = None  # who handed it in, or was named when it was written


def checksum(keys: Iterable[int], times: Iterable[str] = ()) -> int:
    """In any order. Exports of the same rows differ in the `times` of their decisions."""
    return zlib.crc32(repr((sorted(set(keys)), sorted(times))).encode())


@dataclass(frozen=True)
class Memory:
    sheets: tuple[Seen, ...] = ()  # the latest last

    @classmethod
    def parse(cls, content: bytes, path: Path) -> "Memory":
        return parse_lines(TypeAdapter(cls), [content], path, 1)[0]

    def as_bytes(self) -> bytes:
        return TypeAdapter(Memory).dump_json(self)

    def with_sheet(self, sheet: Seen) -> "Memory":
        """Once the same rows are asked about anew, no earlier sheet of them can be told apart."""

        def is_replaced(seen: Seen) -> bool:
            same = (seen.name, seen.is_new) == (sheet.name, sheet.is_new)
            outdated = same or (sheet.is_new and not seen.is_new)
            return seen.rows == sheet.rows and sheet.reviewer in (None, seen.reviewer) and outdated

        return Memory((*(seen for seen in self.sheets if not is_replaced(seen)), sheet))

    def knows(self, name: str) -> bool:
        return any(seen.name == name for seen in self.sheets)

    def wrote(self, sheet: Seen) -> bool:
        return any(s.is_new and (s.name, s.rows) == (sheet.name, sheet.rows) for s in self.sheets)

    def owners(self, sheet: Seen) -> set[str]:
        """Whose it is, by the last sheet of its name and rows, or else by any with its rows."""
        alike = [seen for seen in self.sheets if seen.rows == sheet.rows]
        named = [seen for seen in alike if sheet.name and seen.name == sheet.name][-1:]
        return {seen.reviewer for seen in named or alike if seen.reviewer}

    def other_owner(self, sheet: Seen, reviewer: str) -> str | None:
        """Someone else for whom this very file was written, or who handed it in as it is."""
        same = [
            s for s in self.sheets if sheet.name and (s.name, s.rows) == (sheet.name, sheet.rows)
        ]
        for last in same[-1:]:
            if last.reviewer != reviewer and (last.is_new or last.cells == sheet.cells):
                return last.reviewer
        return None

    def changes(self, sheet: Seen, exported: Mapping[int, str]) -> Iterator[tuple[int, str]]:
        """Each key whose cell is news, and the decision that its reviewer saw, if any.

        `exported` has the decisions that the sheet came with, if it is an export.
        """
        sheets = [seen for seen in self.sheets if seen.reviewer in (None, sheet.reviewer)]
        same = [seen for seen in sheets if (seen.name, seen.rows) == (sheet.name, sheet.rows)]
        before = next((seen.cells for seen in same if not seen.is_new), None)
        by_key: dict[int, list[Seen]] = {}  # since each row was last asked about
        for seen in sheets:
            for key in seen.cells.keys() & sheet.cells.keys():
                by_key[key] = [seen] if seen.is_new else [*by_key.get(key, ()), seen]
        for key, word in sheet.cells.items():
            others = by_key.get(key, [])
            if (
                others
                and others[0].cells[key].startswith(TO_SETTLE)
                and others[0].rows == sheet.rows
            ):
                others = [seen for seen in others if seen.rows == sheet.rows]  # Older ones clashed.
            own = [s for s in others if s.name == sheet.name or (s.is_new and s.rows == sheet.rows)]
            last = (before or {}).get(key) or exported.get(key)
            if last is None and any(seen.cells[key] == word for seen in others):
                continue  # a copy or a part of a sheet that was read
            if last is None:
                # With other rows, it is still that sheet. Where it was blank, nothing was seen.
                usable = [seen for seen in own if seen.is_new or before is None]
                last = usable[-1].cells[key] if usable else ""
            if word != last:
                yield key, last
