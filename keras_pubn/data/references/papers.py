"""Merging the records of each paper into one, and writing papers as RIS with their decisions."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from keras_pubn.config import LabelSpellings
from keras_pubn.data.notation import name_key
from keras_pubn.data.references import decisions
from keras_pubn.data.references.matching import citation, same_papers
from keras_pubn.data.references.records import FORMATS, USUAL_COLUMNS, Field, Record, as_row
from keras_pubn.files import atomic
from keras_pubn.groups import GROUP_NAMES, UNLABELED

_TAGS = {name: tag for tag, name in FORMATS["ris"].names.items() if tag not in ("ER", "UK")}
_TAGS |= {"journal": "T2", "issue": "IS", "beginning_page": "SP", "ending_page": "EP"}
# RIS's types, by the first that fits what a database calls the work.
_TYPES = {"CHAP": "chapter|section", "JOUR": "article|review|case report", "BOOK": "book"}
_TYPES |= {"THES": "thes[ie]s|dissertation", "CONF": "conference|proceedings", "RPRT": "report"}
_WORDS = decisions.words_for("notes", LabelSpellings())


class Paper(NamedTuple):
    """One publication, with all the records that were found of it."""

    id: str
    records: tuple[Record, ...]  # The first gives the paper its ID and most of its fields.

    @property
    def votes(self) -> set[int]:
        """The labels that its records have, other than UNLABELED."""
        return {record.label for record in self.records} - {UNLABELED}

    @property
    def label(self) -> int:
        """Its records' label, or UNLABELED if they disagree."""
        return min(self.votes) if len(self.votes) == 1 else UNLABELED

    def entries(self, from_known: Collection[str] | None = None) -> dict[str, list[str]]:
        """Return each field of the first record that has it, the longest abstract and all keywords.

        `from_known` limits the fields that a file of known papers adds to a paper of the search.
        """
        merged: dict[str, list[str]] = {}
        for record in self.records:
            is_peer = record.searched == self.records[0].searched
            for name, values in record.entries().items():
                if not (is_peer or from_known is None or name_key(name) in from_known):
                    continue
                values = decisions.without_marks(values) if name == "keywords" else values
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
        """Return the row that a model reads.

        What only a file of known papers says would give the label away, so it is left out, except
        for the fields in `from_known`.
        """
        return as_row(self.entries(from_known))


def merge(records: Iterable[Record], known: Sequence[Paper] = ()) -> list[Paper]:
    """Merge records into papers. Neither papers nor IDs depend on the order of the files.

    Args:
        records: The records that were just read.
        known: The papers from before. A record that one of them has is not added again, so a
            newer export may repeat an earlier one.

    Returns:
        The `known` papers, under their IDs and with any new records, and then the others.
    """
    old = [record for paper in known for record in paper.records]
    seen = Counter((record.source, record.text) for record in old)
    new = []
    for record in sorted(records, key=lambda r: (not r.searched, r.source)):
        if seen[record.source, record.text]:
            seen[record.source, record.text] -= 1
        else:
            new.append(record)
    every, members = old + new, defaultdict(list)
    firsts = same_papers([citation(r.row()) for r in every], [len(p.records) for p in known])
    for first, record in zip(firsts, every, strict=True):
        members[first].append(record)
    # The known papers have the first records, and so are the first of these.
    merged = [tuple(own) for own in members.values()]
    ids = dict.fromkeys(paper.id for paper in known)
    files = Counter(prefix for prefix, _ in {(_prefix(record), record.source) for record in every})
    for lead, *_ in merged[len(known) :]:
        name = record_id(lead, with_source=bool(known) or files[_prefix(lead)] > 1)
        choices = itertools.chain([name], (f"{name}_{n}" for n in itertools.count(2)))
        ids[next(choice for choice in choices if choice not in ids)] = None
    return list(map(Paper, ids, merged))


def record_id(record: Record, with_source: bool) -> str:
    """Return an ID such as "17", "scopus.ris:17" or "positive:17"."""
    return _prefix(record) + (f"{record.source}:{record.id}" if with_source else record.id)


def _prefix(record: Record) -> str:
    return "" if record.searched else f"{GROUP_NAMES[record.label]}:"


def found_in_each_source(papers: Iterable[Paper]) -> dict[str, int]:
    """Return how many records each file of the search held, before duplicates were merged."""
    counts = Counter(r.source for paper in papers for r in paper.records if r.searched)
    return dict(sorted(counts.items()))


def write_ris(path: Path, decided: Iterable[tuple[Paper, int, Sequence[str]]]) -> None:
    """Write each paper with its label and its notes. The file is replaced whole or not at all."""
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="\r\n") as file:
        file.writelines(_as_ris(*each) for each in decided)


def _as_ris(paper: Paper, label: int, notes: Sequence[str]) -> str:
    """Return one record. An earlier decision that contradicts `label` is kept as a remark."""
    fields = []
    for tag, value in _ris_fields(paper):
        if tag in ("N1", "KW", "RN") and not value.startswith((decisions.NOTE, decisions.EARLIER)):
            value = decisions.MARK.sub("", value).replace("<p></p>", "").strip("; ")
            if decisions.votes_in(value, _WORDS if tag == "N1" else {}) - {label}:
                value = decisions.EARLIER + value
        fields.append((tag, value))
    kind = next((value for tag, value in fields if tag == "TY"), None) or _ris_type(paper)
    fields = [("TY", kind), *(field for field in fields if field[0] != "TY")]
    fields.append(("N1", decisions.MARKS[label]))
    added = (("N1", decisions.NOTE + " ".join(note.split())) for note in notes if note.strip())
    fields += [field for field in added if field not in fields]
    lines = (f"{tag}  - {' '.join(value.splitlines())}\n" for tag, value in fields if value)
    return "".join(lines) + "ER  - \n\n"


def _ris_fields(paper: Paper) -> list[Field]:
    """Return a lone RIS record's own fields, or else merged ones. One without a tag is a note."""
    if len(paper.records) == 1 and paper.records[0].format == "ris":
        return paper.records[0].fields()
    of_ris = [record for record in paper.records if record.format == "ris"]
    own = {tag for record in of_ris for tag, _ in record.fields()}
    # Another format's tag may mean something else in RIS.
    unnamed = own & {name for record in of_ris for name in record.entries()}
    tags = _TAGS | {
        name: tag
        for name, choices in zip(USUAL_COLUMNS, FORMATS["ris"].usual, strict=True)
        for tag in choices.split()[::-1]
        if tag in own
    }
    fields = []
    for name, values in paper.entries().items():
        if name in ("authors", "keywords"):
            values = [part.strip() for value in values for part in value.split(";")]
            values = list(dict.fromkeys(values)) if name == "keywords" else values
        if tag := tags.get(name, name if name in unnamed else ""):
            fields += [(tag, value) for value in values]
        else:
            fields += [("N1", f"{name}: {value}") for value in values]
    # Zotero looks for the PubMed ID in its field Extra, which is M2.
    extra = [("M2", f"PMID: {value}") for tag, value in fields if tag == "PM"]
    return fields + [field for field in extra if field not in fields]


def _ris_type(paper: Paper) -> str:
    row = paper.row()
    called = f"{row.get('type_of_work')} {row.get('document_type')}".lower()
    if any(tag == "BTI" for record in paper.records for tag, _ in record.fields()):
        called = "chapter" if row.get("journal") else "book"  # PubMed calls most of them reviews.
    return next((kind for kind, words in _TYPES.items() if re.search(words, called)), "JOUR")
