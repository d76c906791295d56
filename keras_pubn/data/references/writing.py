"""Papers as RIS, with their decisions."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from keras_pubn.config import Spellings
from keras_pubn.data.references import decisions
from keras_pubn.data.references.papers import Paper
from keras_pubn.data.references.records import FORMATS, USUAL_COLUMNS, Field
from keras_pubn.files import atomic

_TAGS = {name: tag for tag, name in FORMATS["ris"].names.items() if tag not in ("ER", "UK")}
_TAGS |= {"journal": "T2", "issue": "IS", "beginning_page": "SP", "ending_page": "EP"}
# RIS's types, by the first that fits what a database calls the work.
_TYPES = {"CHAP": "chapter|section", "JOUR": "article|review|case report", "BOOK": "book"}
_TYPES |= {"THES": "thes[ie]s|dissertation", "CONF": "conference|proceedings", "RPRT": "report"}
_WORDS = decisions.words_for("notes", Spellings())


def write_ris(path: Path, decided: Iterable[tuple[Paper, int, Sequence[str]]]) -> None:
    """Write each paper with its role and its notes. The file is replaced whole or not at all."""
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="\r\n") as file:
        file.writelines(as_ris(*each) for each in decided)


def as_ris(paper: Paper, label: int, notes: Sequence[str] = ()) -> str:
    fields = []
    for tag, value in _fields(paper):
        if tag in ("N1", "KW", "RN") and not value.startswith((decisions.NOTE, decisions.EARLIER)):
            value = decisions.MARK.sub("", value).replace("<p></p>", "").strip("; ")
            if decisions.votes_in(value, _WORDS if tag == "N1" else {}) - {label}:
                value = decisions.EARLIER + value
        fields.append((tag, value))
    kind = next((value for tag, value in fields if tag == "TY"), None) or _type_of(paper)
    fields = [("TY", kind), *(field for field in fields if field[0] != "TY")]
    fields.append(("N1", decisions.MARKS[label]))
    added = (("N1", decisions.NOTE + " ".join(note.split())) for note in notes if note.strip())
    fields += [field for field in added if field not in fields]
    lines = (f"{tag}  - {' '.join(value.splitlines())}\n" for tag, value in fields if value)
    return "".join(lines) + "ER  - \n\n"


def _fields(paper: Paper) -> list[Field]:
    """One RIS record stays as it was. Others are merged, and what RIS has no tag for is a note."""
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


def _type_of(paper: Paper) -> str:
    row = paper.row()
    called = f"{row.get('type_of_work')} {row.get('document_type')}".lower()
    if any(tag == "BTI" for record in paper.records for tag, _ in record.fields()):
        called = "chapter" if row.get("journal") else "book"  # PubMed calls most of them reviews.
    return next((kind for kind, words in _TYPES.items() if re.search(words, called)), "JOUR")
