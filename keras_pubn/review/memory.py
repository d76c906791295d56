"""What each sheet said when it was last read, so that only a changed cell counts.

A sheet carries no mark of its own, so it is known by its name and the rows that it has.
"""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import TypeAdapter

TO_SETTLE = "?"  # starts a blank cell of a row in conflict, before the times of its decisions


@dataclass(frozen=True)
class Seen:
    name: str  # its file, or nothing for a frame
    rows: int  # their checksum
    cells: dict[int, str]  # by key: the filled ones, or all of a sheet that was just written
    is_new: bool = False
    reviewer: str | None = None  # who handed it in, or was named when it was written
    ids: dict[str, int] = field(default_factory=dict)  # as they were written, with their keys

    def is_surely(self, origin: "Seen") -> bool:
        return origin.name == self.name or origin.rows == self.rows


_SHEETS = TypeAdapter(tuple[Seen, ...])


def checksum(keys: Iterable[int], times: Iterable[str] = ()) -> int:
    """In any order. Exports of the same rows differ in the `times` of their decisions."""
    return zlib.crc32(repr((sorted(set(keys)), sorted(times))).encode())


@dataclass(frozen=True)
class Memory:
    sheets: tuple[Seen, ...] = ()  # the latest last

    @classmethod
    def parse(cls, sheets: Any) -> "Memory":
        return cls(_SHEETS.validate_python(sheets))

    def as_json(self) -> Any:
        return _SHEETS.dump_python(self.sheets, mode="json")

    def with_sheet(self, sheet: Seen) -> "Memory":
        """Once the same rows are asked about anew, no earlier sheet of them can be told apart."""

        def is_replaced(seen: Seen) -> bool:
            same = (seen.name, seen.is_new) == (sheet.name, sheet.is_new)
            outdated = same or (sheet.is_new and not seen.is_new)
            return seen.rows == sheet.rows and sheet.reviewer in (None, seen.reviewer) and outdated

        return Memory((*(seen for seen in self.sheets if not is_replaced(seen)), sheet))

    def with_keys(self, keys: Sequence[int]) -> "Memory":
        """For another copy, with these `keys`. A sheet with a row that it lacks is left out."""
        rows = {s.rows: checksum(keys[key] for key in s.cells) for s in self.sheets if s.is_new}
        sheets = (
            replace(
                seen,
                rows=rows.get(seen.rows, seen.rows),
                cells={keys[key]: cell for key, cell in seen.cells.items()},
                ids={name: keys[key] for name, key in seen.ids.items()},
            )
            for seen in self.sheets
            if all(keys[key] >= 0 for key in seen.cells)
        )
        return Memory(tuple(sheets))

    def last_at(self, name: str) -> Seen | None:
        """The last sheet that was written to that file."""
        return next((s for s in self.sheets[::-1] if s.is_new and s.name == name), None)

    def origins(self, sheet: Seen, is_new: bool = True) -> list[Seen]:
        """The written sheets that it may be, however it was renamed or trimmed. The latest first.

        Its name settles that, or else its having all their rows. Without `is_new`, they are the
        sheets that were handed in.
        """
        alike = [
            seen
            for seen in self.sheets[::-1]
            if seen.is_new == is_new
            if seen.rows == sheet.rows
            or 2 * len(sheet.cells.keys() & seen.cells) > len(sheet.cells)
        ]
        named = [seen for seen in alike if sheet.name and seen.name == sheet.name][:1]
        return named or [seen for seen in alike if seen.rows == sheet.rows] or alike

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
