"""Each paper once, with all the records that were found of it."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from keras_pubn.data.notation import name_key
from keras_pubn.data.references.decisions import without_marks
from keras_pubn.data.references.matching import citation, same_papers
from keras_pubn.data.references.records import Record, as_row
from keras_pubn.groups import GROUP_NAMES, UNLABELED


class Paper(NamedTuple):
    id: str
    records: tuple[Record, ...]  # The first gives the paper its ID and most of its fields.

    @property
    def sources(self) -> list[str]:
        return list(dict.fromkeys(record.source for record in self.records))

    @property
    def votes(self) -> set[int]:
        return {record.label for record in self.records} - {UNLABELED}

    @property
    def label(self) -> int:
        """Unlabeled if its records disagree."""
        return min(self.votes) if len(self.votes) == 1 else UNLABELED

    def entries(self, from_known: Collection[str] | None = None) -> dict[str, list[str]]:
        """Each field from the first record that has it, the longest abstract, and all keywords.

        `from_known` limits the fields that a file of known papers adds to a paper of the search.
        """
        merged: dict[str, list[str]] = {}
        for record in self.records:
            is_peer = record.searched == self.records[0].searched
            for name, values in record.entries().items():
                if not (is_peer or from_known is None or name_key(name) in from_known):
                    continue
                values = without_marks(values) if name == "keywords" else values
                if not (before := merged.get(name)):
                    merged[name] = values
                elif name in ("notes", "urls", "keywords"):
                    seen = {part.strip().casefold() for v in before for part in v.split(";")}
                    seen |= {value.casefold() for value in before}
                    merged[name] = before + [v for v in values if v.casefold() not in seen]
                elif name == "abstract":
                    merged[name] = max(before, values, key=lambda parts: len("".join(parts)))
        return merged

    def row(self, from_known: Collection[str] = ()) -> dict[str, str]:
        """To learn from. What only a file of known papers says of it would give its label away."""
        return as_row(self.entries(from_known))


def merge(records: Iterable[Record], known: Sequence[Paper] = ()) -> list[Paper]:
    """The `known` papers, under their IDs and with any new records of them, and then the others.

    Neither papers nor IDs depend on the order of the files. A record that is known is not added
    again, so a newer export may repeat an earlier one.
    """
    old = [record for paper in known for record in paper.records]
    seen = Counter((record.source, record.text) for record in old)
    new = []
    for record in sorted(records, key=lambda r: (not r.searched, r.source)):
        if seen[record.source, record.text]:
            seen[record.source, record.text] -= 1
        else:
            new.append(record)
    every, groups, start = old + new, [], 0
    for paper in known:
        groups.append(range(start, start := start + len(paper.records)))
    members: dict[int, list[Record]] = {}
    firsts = same_papers([citation(record.row()) for record in every], groups)
    for first, record in zip(firsts, every, strict=True):
        members.setdefault(first, []).append(record)
    papers = [Paper(p.id, tuple(members.pop(g[0]))) for p, g in zip(known, groups, strict=True)]
    files = Counter(group for group, _ in {(_group(record), record.source) for record in every})
    taken = {paper.id for paper in known}
    for found in members.values():
        name = first_choice = record_id(found[0], bool(known) or files[_group(found[0])] > 1)
        copies = 1
        while name in taken:
            name = f"{first_choice}_{(copies := copies + 1)}"
        taken.add(name)
        papers.append(Paper(name, tuple(found)))
    return papers


def _group(record: Record) -> str:
    return "" if record.searched else f"{GROUP_NAMES[record.label]}:"


def record_id(record: Record, with_source: bool) -> str:
    return _group(record) + f"{record.source}:" * with_source + record.id


def found_in_each_source(papers: Iterable[Paper]) -> dict[str, int]:
    """How many records each file of the search held, before duplicates were merged."""
    counts = Counter(r.source for paper in papers for r in paper.records if r.searched)
    return dict(sorted(counts.items()))
