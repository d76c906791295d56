"""A review is live in one run. `train --from` hands it over to the new run once that is finished.

The new store names its *predecessor* until it has taken all from there, and the old one has named
its *successor*. Whoever opens the new run completes these steps, so a kill between them is no harm.
"""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from keras_pubn.errors import PUbNError
from keras_pubn.files import real_path
from keras_pubn.review import upgrade
from keras_pubn.review.record import Joined
from keras_pubn.review.store import ROW_TABLES, Store
from keras_pubn.runs.folder import Run

Link = dict[str, str]


def open_store(run: Run) -> Store:
    """A run's review, in today's format and with any handover to it completed."""
    store = upgrade.upgraded(run)
    if (link := store.get("predecessor")) and run.is_finished:
        if earlier := _find(store, link):
            _take_over(store, earlier, link)
        store.set(predecessor=None)
    return store


def holder_of(record: Path) -> Store | None:
    """The store beside the file that the config key `answers` names, unless it was taken out."""
    folder = record.expanduser().absolute().parent
    is_in_a_run = folder.name == "review" and any(folder.glob("review.*"))
    return open_store(Run(folder.parent)) if is_in_a_run else None


def live(store: Store) -> Store:
    """The store in which that one's review goes on now."""
    later = successor(store)
    return live(open_store(later.run)) if later else store


def successor(store: Store) -> Store | None:
    return _find(store, link) if (link := store.get("successor")) else None


def _find(store: Store, link: Link) -> Store | None:
    """Where the link leads, or else under another name beside that, or beside this run."""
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
        if not (later := successor(old)):
            with new.writing():
                if old.get("rows") == link["rows"]:
                    _copy_events(old, new)
                else:
                    _copy_rows_and_events(old, new)
            if can_write:
                old.set(successor=old.link_to(new))
    if later and later.get("run") != new.get("run"):  # Another training finished first.
        _take_over(new, open_store(later.run), link)


def _copy_events(old: Store, new: Store) -> None:
    """Rows that came with the training join last, as nothing was read with them in the pool."""
    record, keys = old.record(), int(new.pool.keys.max()) + 1
    new.clear("events")
    new.save(record.with_events([Joined(keys=keys)] if keys > record.keys else []))
    new.set(sheets=old.get("sheets"), exports=old.get("exports"))
    new.set(**{name: new.get(name) or old.get(name) for name in ("recall", "stop")})


def _copy_rows_and_events(old: Store, new: Store) -> None:
    """Rows were added during the training. So the new run is as if they were added after it."""
    trained, pool = new.pool, old.pool
    new.clear(*ROW_TABLES)
    with old.transaction() as db:
        for table in ROW_TABLES:
            new.insert(table, db.execute(f"SELECT * FROM {table}"))
    new.query("DELETE FROM arrays WHERE name = 'ranking'")
    scored = pool.with_scores_of(trained, pool.same_content(trained))
    new.save_pool(replace(scored, remaining=None))
    sources, place = old.sources, str(real_path(new.run.folder))
    about = replace(old.about, files=sources.files, checksums=sources.checksums)
    new.save_about(replace(about, place=place, value=new.about.value))
    _copy_events(old, new)
