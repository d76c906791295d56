"""Reading the decisions that screening tools keep in a reference's notes or keywords.

ASReview and Rayyan write *marks* of their own, which count wherever they stand. A plain word, such
as "include", counts only in the field that `--label` names. Each decision is a *vote* for a label.
"""

import re
from collections.abc import Mapping

from keras_pubn.config import LabelSpellings
from keras_pubn.data.labels import known_labels, spelling
from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED

PLACES = ("notes", "keywords", "research_notes")
# ASReview's marks, which are written too, so that it can take over a review.
MARKS = {POSITIVE: "ASReview_relevant", NEGATIVE: "ASReview_irrelevant"}
MARKS[UNLABELED] = "ASReview_not_seen"
# An entry that starts so is someone's words, or a decision that no longer holds.
NOTE, EARLIER = "Note: ", "Earlier: "

MARK = re.compile(r"(?i)\bASReview_(relevant|irrelevant|not_seen)\b")
_RAYYAN = re.compile(r"RAYYAN-INCLUSION: *\{([^{}]*)\}")
_LABELS = {"relevant": POSITIVE, "included": POSITIVE, "irrelevant": NEGATIVE, "excluded": NEGATIVE}
# Words that are no subject of a paper, unlike "NO" or "positive".
_PLAIN = _LABELS | {"include": POSITIVE, "exclude": NEGATIVE}


def votes_in(entry: str, words: Mapping[str, int]) -> set[int]:
    """Return the votes in one note or keyword. Rayyan's "Maybe" is a vote for UNLABELED."""
    if entry.startswith((NOTE, EARLIER)):
        return set()
    votes = {_LABELS[mark.lower()] for mark in MARK.findall(entry) if mark.lower() in _LABELS}
    for reviewers in _RAYYAN.findall(entry):
        said = re.findall(r'(?:=>|:) *"(\w+)"', reviewers)
        votes |= {_LABELS.get(word.lower(), UNLABELED) for word in said}
    for part in re.sub(r"</?\w+>", "", entry).split(";") if words else ():
        if (label := words.get(spelling(part), UNLABELED)) != UNLABELED:
            votes.add(label)
    return votes


def words_for(place: str, spellings: LabelSpellings) -> dict[str, int]:
    """Return the label of each plain word that counts in `place`, the field of `--label`."""
    meanings = {"1": POSITIVE, "0": NEGATIVE} | known_labels(spellings)
    named = set(map(spelling, spellings.positive_label + spellings.negative_label))
    return {
        word: label
        for word, label in meanings.items()
        if place != "keywords" or word in named or word in _PLAIN
    }


def votes_of(entries: Mapping[str, list[str]], place: str, words: Mapping[str, int]) -> set[int]:
    """Return a record's votes: from marks in any of `PLACES`, and from `words` in `place`."""
    votes: set[int] = set()
    for name in PLACES:
        for entry in entries.get(name, ()):
            votes |= votes_in(entry, words if name == place else {})
    return votes


def without_marks(keywords: list[str]) -> list[str]:
    """Return the keywords without ASReview's marks, from which a model would read the label."""
    if not MARK.search("; ".join(keywords)):
        return keywords
    return [kept for word in keywords if (kept := MARK.sub("", word).strip("; "))]
