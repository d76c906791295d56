"""A sheet's IDs and words, as people and spreadsheets leave them, to decisions."""

from collections.abc import Iterable
from contextlib import suppress

import pandas as pd

from keras_pubn.config import Spellings
from keras_pubn.data.labels import read_labels, spelling
from keras_pubn.errors import PUbNError, listing
from keras_pubn.groups import NEGATIVE, POSITIVE
from keras_pubn.review.cells import plain_ids
from keras_pubn.review.record import Decision

_WORDS: dict[str, Decision] = {
    **dict.fromkeys(("include", "included", "relevant"), "positive"),
    **dict.fromkeys(("exclude", "excluded", "irrelevant", "not relevant"), "negative"),
    **dict.fromkeys(("skip", "skipped"), "skip"),
}
_BY_LABEL: dict[int, Decision] = {POSITIVE: "positive", NEGATIVE: "negative"}
UNRECORDED = "Nothing was recorded."
_ROUNDED = r"[+-]?\d(?:[.,]\d+)?E\+\d+"


def read(
    sheet: pd.DataFrame,
    name: str,
    ids: pd.Index,
    rounds: Iterable[Iterable[str]],
    spellings: Spellings,
) -> pd.DataFrame:
    """Each line's `id` as the run has it, and its decision as a `word`, which may be blank.

    `sheet` has `id` and `decision` as text, and is indexed by the row numbers to quote. `rounds`
    has the IDs that each round asked about.
    """
    words = read_words(sheet["decision"], name, spellings)
    sheet = sheet[(sheet["id"].str.strip() != "") | words.notna()]
    found = pd.DataFrame(
        {"id": match_ids(sheet["id"], name, ids, rounds), "word": words[sheet.index]}
    )
    said = found.dropna().drop_duplicates()
    if len(twice := said[said["id"].duplicated(keep=False)].sort_values("id", kind="stable")):
        raise PUbNError(
            f"{name}, rows {twice.index[0]} and {twice.index[1]} give the ID "
            f"{twice['id'].iloc[0]!r} different decisions. Keep one. {UNRECORDED}"
        )
    return found.assign(word=found["word"].astype("str").fillna(""))


def read_words(cells: pd.Series, name: str, spellings: Spellings) -> pd.Series:
    """Each cell's decision, or a missing value where it is blank."""
    spelled = cells.map(spelling)
    meanings = {}
    for row, word in spelled.drop_duplicates().items():
        try:
            meanings[word] = _meaning(word, spellings)
        except KeyError:
            raise PUbNError(
                f"{name}, row {row}: the decision {cells[row][:60]!r} is not understood. Write "
                f"positive, negative, skip or nothing. {UNRECORDED}"
            ) from None
    if meanings.get("0") == meanings.get("-1") == "negative":
        raise PUbNError(
            f"{name} has both 0 and -1 as decisions, and either could mean negative. Write "
            f"positive, negative, skip or nothing. {UNRECORDED}"
        )
    return spelled.map(meanings)


def _meaning(word: str, spellings: Spellings) -> Decision | None:
    """As in the run's own label column, or else in everyday use."""
    for attempt in (spellings, Spellings()):
        with suppress(PUbNError):
            # With a 1 and a blank beside it, a 0 or a -1 is clear.
            beside = {"": ""} if attempt.positive_label else {"": "", "1": ""}
            return _BY_LABEL.get(read_labels({**beside, word: ""}, attempt, "")[word])
    return _WORDS[word]


def match_ids(
    cells: pd.Series, name: str, ids: pd.Index, rounds: Iterable[Iterable[str]]
) -> pd.Series:
    """The ID that each cell stands for, even if a spreadsheet has taken it for a number."""
    keys, plain = plain_ids(cells), plain_ids(ids.to_series())
    alike: dict[str, list[str]] = {}
    for known, key in plain[plain.isin(keys)].items():
        alike.setdefault(key, []).append(known)
    # Where 7 and 007 are both IDs, the round that the sheet resembles most tells which is meant.
    candidates = {known for options in alike.values() for known in options}
    asked = max(map(set, rounds), key=lambda own: len(candidates & own), default=set())
    keeps_zeros = cells.str.match(r"0\d").any()
    matched = {}
    for (row, cell), key in zip(cells.items(), keys, strict=True):
        options = alike.get(key, [])
        exact = [cell] if cell in options else []
        if not (exact and (keeps_zeros or key != cell)):
            exact = [option for option in options if option in asked] or exact
        if len(exact or options) != 1:
            raise _unmatched(cells.loc[[row]], name, options)
        matched[row] = (exact or options)[0]
    return pd.Series(matched, cells.index, "str")


def _unmatched(cell: pd.Series, name: str, options: list[str]) -> PUbNError:
    as_text = "Write the sheet as .xlsx, which keeps IDs as text, and copy your decisions over."
    if options:
        cause = f"could be any of {listing(options)}, if a spreadsheet has changed it. {as_text}"
    elif cell.str.fullmatch(_ROUNDED).all():
        cause = f"is a long number that a spreadsheet has rounded. {as_text}"
    else:
        cause = (
            "is not in this run. Mend it, or check that the sheet is this run's. If the row has "
            "left your data, take it off the sheet."
        )
    return PUbNError(
        f"{name}, row {cell.index[0]}: the ID {cell.iloc[0][:60]!r} {cause} {UNRECORDED}"
    )
