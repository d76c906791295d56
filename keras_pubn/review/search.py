"""Finding rows by their ID, their cells or one's own note, whatever the case and the accents."""

import json
import re
import unicodedata

from keras_pubn.review import notes
from keras_pubn.review.store import Store

_DOI_PREFIX = re.compile(r"(?:https?://)?(?:dx\.)?doi\.org/|doi:", re.IGNORECASE)
_ACCENTS = re.compile("[\u0300-\u036f]")


def find(store: Store, text: str, reviewer: str, most: int) -> list[int]:
    """The unlabeled row with that ID, and then the first rows that have all of the words."""
    pool, record = store.pool, store.record()
    named = pool.keys[pool.ids.get_indexer([text.strip()])] if text.strip() in pool.ids else []
    keys = [key for key in map(int, named) if key >= 0]
    # The cells are stored as JSON.
    words = [json.dumps(w, ensure_ascii=False)[1:-1] for w in _DOI_PREFIX.sub("", text).split()]
    words = list(map(_folded, words))
    with store.transaction() as db:
        for key, name, cells in db.execute("SELECT key, id, cells FROM rows"):
            note = notes.latest(record, key).get(reviewer, "") if key in record.notes else ""
            content = _folded(f"{name} {cells} {note}")
            if all(word in content for word in words) and key not in keys:
                keys.append(key)
            if len(keys) >= most:
                break
    return pool.present(keys).tolist()


def _folded(text: str) -> str:
    if text.isascii():
        return text.lower()
    return _ACCENTS.sub("", unicodedata.normalize("NFKD", text.casefold()))
