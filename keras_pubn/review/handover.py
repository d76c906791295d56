"""Open a run's review, and move it to the run that `train --from` made once that is finished.

A review takes changes in one run only. The new store names its *predecessor* until it has taken
over all that was done there, and the old store has named its *successor*. Whoever opens the new run
completes these steps, so a kill between them does no harm.
"""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from keras_pubn.errors import PUbNError
from keras_pubn.files import real_path
from keras_pubn.review import upgrade
from keras_pubn.review.events import Joined
from keras_pubn.review.matching import find_rows
from keras_pubn.review.store import ROW_TABLES, Store
from keras_pubn.runs.folder import Run
from keras_pubn.windows import quoted

Link = dict[str, str]  # from `Store.link_to`


def open_store(run: Run) -> Store:
    """Return a run's review in today's format, with any handover to it completed."""
    store = upgrade.upgraded(run)
    if (link := store.get("predecessor")) and run.is_finished:
        if earlier := _follow(store, link):
            _take_over(store, earlier, link)
        store.set(predecessor=None)
    return store


def store_beside(answers: Path) -> Store | None:
    """Return the review that a file of `answers` belongs to, unless it was taken out of its run."""
    folder = answers.expanduser().absolute().parent
    is_in_a_run = folder.name == "review" and any(folder.glob("review.*"))
    return open_store(Run(folder.parent)) if is_in_a_run else None


def live(store: Store) -> Store:
    """Return the store that has this one's review now."""
    later = _follow(store, store.get("successor"))
    return live(open_store(later.run)) if later else store


def where_it_went(store: Store) -> str | None:
    """Return a message for the user, if a later run has the store's review."""
    link, folder = store.get("successor"), store.run.folder
    if not link:
        return None
    if _follow(store, link):
        return (
            f"This review goes on in {live(store).run.folder}, which takes its open sheets too. "
            f"{folder} takes nothing new."
        )
    return (
        f"This review was handed over to {folder / link['way']}, which is gone or has moved. Go on "
        f"there, or else with `pubn train --from {quoted(str(folder))}`."
    )


def _follow(store: Store, link: Link | None) -> Store | None:
    """The linked run. It may have been renamed, or moved beside this one."""
    if not link:
        return None
    here = real_path(store.run.folder)
    there = Path(os.path.normpath(here / link["way"]))
    for folder in (there, *there.parent.glob("*"), *here.parent.glob("*")):
        with suppress(PUbNError, OSError):
            if (other := Store.of(Run(folder))).get("run") == link["run"]:
                return other
    return None


def _take_over(new: Store, old: Store, link: Link) -> None:
    can_write = os.access(old.path, os.W_OK)  # If not, nobody can decide there either.
    with old.writing() if can_write else old.transaction():
        if not (later := _follow(old, old.get("successor"))):
            with new.writing():
                if old.get("rows") != link["rows"]:
                    _copy_rows(old, new)
                _copy_events(old, new)
            if can_write:
                old.set(successor=old.link_to(new))
    if later and later.get("run") != new.get("run"):  # Another training finished first.
        _take_over(new, open_store(later.run), link)


def _copy_events(old: Store, new: Store) -> None:
    """Rows that came with the training join last, since nothing was read while they were there."""
    log, key_count = old.log(), new.corpus.key_count
    new.clear("events")
    new.save(log.with_events([Joined(keys=key_count)] if key_count > log.key_count else []))
    new.set(sheets=old.get("sheets"), exports=old.get("exports"))
    new.set(**{name: new.get(name) or old.get(name) for name in ("recall", "stop")})


def _copy_rows(old: Store, new: Store) -> None:
    """Rows were added during the training, so make the new run as if they were added after it."""
    trained, place = new.corpus, str(real_path(new.run.folder))
    new.clear(*ROW_TABLES)
    with old.transaction() as db:
        for table in ROW_TABLES:
            new.insert(table, db.execute(f"SELECT * FROM {table}"))
    new.query("DELETE FROM arrays WHERE name = 'ranking'")
    scored = old.corpus.with_scores_of(trained, find_rows(old.corpus, trained))
    new.save_corpus(replace(scored, remaining=None))
    metadata = replace(old.metadata, files=old.sources.files, checksums=old.sources.checksums)
    new.save_metadata(replace(metadata, place=place, value=new.metadata.value))
