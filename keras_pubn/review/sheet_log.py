"""The log of the sheets that were written and handed in, so that only a changed cell counts.

A sheet carries no mark of its own, so it is recognized by its file's name and by its rows. That
tells whose it is, and which of its cells are old, also after it was renamed, sorted or trimmed.
"""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace

from pydantic import TypeAdapter

from keras_pubn.review.store import Store

TO_SETTLE = "?"  # starts the cell of a written conflict, before the times of its decisions


@dataclass(frozen=True)
class SheetEntry:
    """One sheet as it was written or handed in. The fields are stored by name."""

    name: str  # its file, or "" for a data frame
    rows: int  # their `rows_checksum`
    cells: dict[int, str]  # by key: all decision cells if it was written, or else the filled ones
    is_new: bool = False  # whether it was written
    reviewer: str | None = None  # who handed it in, or was named when it was written
    ids: dict[str, int] = field(default_factory=dict)  # as they were written, with their keys

    def is_surely(self, other: "SheetEntry") -> bool:
        """Return whether the two have the same name or the very same rows."""
        return other.name == self.name or other.rows == self.rows


_ENTRIES = TypeAdapter(list[SheetEntry])


def rows_checksum(keys: Iterable[int], times: Iterable[str] = ()) -> int:
    """Hash a set of rows. Exports of the same rows differ in the `times` of their decisions."""
    return zlib.crc32(repr((sorted(set(keys)), sorted(times))).encode())


@dataclass
class SheetLog:
    """A review's sheets, with the latest last."""

    entries: list[SheetEntry]

    @classmethod
    def load(cls, store: Store) -> "SheetLog":
        """Read a store's log, with each file named where it is now."""
        entries = _ENTRIES.validate_python(store.get("sheets") or [])
        return cls([replace(entry, name=store.locate(entry.name)) for entry in entries])

    def save(self, store: Store, *new: SheetEntry) -> None:
        """Append any `new` entries, and write the log to a store."""
        for sheet in new:
            self.entries = [old for old in self.entries if not _replaces(sheet, old)] + [sheet]
        store.set(sheets=list(map(asdict, self.entries)))

    def with_keys(self, keys: Sequence[int]) -> "SheetLog":
        """Translate each key for another copy of the review. A sheet with a -1 is left out."""
        written = (entry for entry in self.entries if entry.is_new)
        rows = {entry.rows: rows_checksum(keys[key] for key in entry.cells) for entry in written}
        entries = [
            replace(
                entry,
                rows=rows.get(entry.rows, entry.rows),
                cells={keys[key]: cell for key, cell in entry.cells.items()},
                ids={name: keys[key] for name, key in entry.ids.items()},
            )
            for entry in self.entries
            if all(keys[key] >= 0 for key in entry.cells)
        ]
        return SheetLog(entries)

    def origins(self, sheet: SheetEntry, written: bool = True) -> list[SheetEntry]:
        """Return the written sheets, or else the handed-in ones, that this may be. Latest first.

        They have its rows, or most of its filled ones. Among several, its name decides, or else
        having exactly its rows.
        """

        def is_alike(entry: SheetEntry) -> bool:
            shared = sheet.cells.keys() & entry.cells
            return entry.rows == sheet.rows or 2 * len(shared) > len(sheet.cells)

        alike = [e for e in self.entries[::-1] if e.is_new == written and is_alike(e)]
        named = [entry for entry in alike if sheet.name and entry.name == sheet.name]
        return named[:1] or [entry for entry in alike if entry.rows == sheet.rows] or alike

    def changes(self, sheet: SheetEntry, exported: Mapping[int, str]) -> Iterator[tuple[int, str]]:
        """Yield the key of each cell that the reviewer has changed, with what it held before.

        `exported` has the decisions with which the sheet was written, if it is an export.
        """
        own = [entry for entry in self.entries if entry.reviewer in (None, sheet.reviewer)]
        same = (e for e in own if (e.name, e.rows, e.is_new) == (sheet.name, sheet.rows, False))
        last_time = next(same, None)  # when this very sheet was handed in
        since_asked: dict[int, list[SheetEntry]] = {}  # by key, the sheets that had the row
        for entry in own:
            for key in entry.cells.keys() & sheet.cells.keys():
                since_asked[key] = [entry] if entry.is_new else [*since_asked.get(key, ()), entry]

        for key, decision in sheet.cells.items():
            before = (last_time and last_time.cells.get(key)) or exported.get(key)
            if before is None:
                others = since_asked.get(key, [])
                same_rows = [entry for entry in others if entry.rows == sheet.rows]
                if others and others[0] in same_rows and others[0].cells[key].startswith(TO_SETTLE):
                    others = same_rows  # This sheet settles what the others say.
                if any(entry.cells[key] == decision for entry in others):
                    continue  # It is a copy or a part of a sheet that was handed in.
                before = _cell_before(sheet, key, others, was_blank=last_time is not None)
            if decision != before:
                yield key, before


def _replaces(new: SheetEntry, old: SheetEntry) -> bool:
    """Once the same rows are written anew, no earlier sheet of them can be told apart."""
    if old.rows != new.rows or new.reviewer not in (None, old.reviewer):
        return False
    return (old.name, old.is_new) == (new.name, new.is_new) or (new.is_new and not old.is_new)


def _cell_before(sheet: SheetEntry, key: int, others: list[SheetEntry], was_blank: bool) -> str:
    """A cell as it was written, or as it was handed in under this name together with other rows."""
    for entry in reversed(others):
        if entry.is_surely(sheet) if entry.is_new else entry.name == sheet.name and not was_blank:
            return entry.cells[key]
    return ""
