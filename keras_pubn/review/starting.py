"""`start` and `add`: a review's rows, with no training and no TensorFlow."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from keras_pubn import __version__
from keras_pubn.config import Config
from keras_pubn.data.labels import known_labels, spelling
from keras_pubn.data.notation import name_key
from keras_pubn.data.readers import arrays
from keras_pubn.data.readers.collection import Collection
from keras_pubn.data.readers.log import Log
from keras_pubn.data.readers.sources import existing, kind_of, read_collection
from keras_pubn.data.references.decisions import PLACES
from keras_pubn.data.references.papers import Paper, found_in_each_source
from keras_pubn.data.tables.base import Table
from keras_pubn.data.tables.formats import open_file
from keras_pubn.errors import PUbNError, listing
from keras_pubn.files import real_path, write_json
from keras_pubn.findings import Findings, notice
from keras_pubn.groups import GROUP_NAMES, POSITIVE, UNLABELED
from keras_pubn.review import cells, papers, saving, sources
from keras_pubn.review.collecting import Collected
from keras_pubn.review.matching import Carried, carry_over
from keras_pubn.review.pool import Pool
from keras_pubn.review.session import Session
from keras_pubn.review.sources import Sources
from keras_pubn.review.store import Store, new_id
from keras_pubn.runs import claiming
from keras_pubn.runs.folder import Run
from keras_pubn.runs.tables import write_table
from keras_pubn.upgrade import FORMAT_VERSION


@dataclass(frozen=True)
class Taken:
    """What the review has now."""

    run: Run
    found: dict[str, int]  # in each file of the search
    duplicates: int
    counts: dict[str, int]  # by role
    new: int  # rows to review
    findings: Findings


def start(config: Config, about: str | None = None) -> Taken:
    """Of the config's `input`, a file or folder that has no labels is read as unlabeled."""
    if not (config.input or config.unlabeled_data):
        raise PUbNError("Name the rows to review: pubn start FILE --out RUN")
    name = real_path(Path((config.input or config.unlabeled_data)[0])).name.partition(".")[0]
    with claiming.claim(config.out, name or "review", resume=False) as run:
        config = _with_files(config, config.input, anew=True, labeled=bool(config.label))
        task = Collected.unchecked(read_collection(config))
        if not len(task.undecided):
            raise PUbNError("Every row has a label, so there is nothing to review.")
        if not ((task.labels == POSITIVE).any() or about):
            raise PUbNError(
                "Nothing says what you are looking for. Give at least one positive with "
                "--positives FILE or --label COL, or describe it with --about TEXT."
            )
        names = [paper.id for paper in task.rows.papers]
        ids = pd.Index(names or [n for batch in task.source(None) for n in batch.ids], dtype="str")
        claiming.keep_private(run.folder, config.paths())
        with claiming.starting(run):
            with Store.create(run) as store:
                pool = saving.first_pool(ids, task)
                saving.save_rows(store, task, pool, config, Sources.of(config), about)
                saving.begin(store, config)
            run.save_config(config)
            result = {"format_version": FORMAT_VERSION, "counts": task.counts}
            estimates = dict.fromkeys(("prior", "remaining"))
            write_json(run.result, result | estimates | {"versions": {"keras_pubn": __version__}})
    return _taken(run, task, len(task.undecided))


def add(run: Run, files: Sequence[str]) -> Taken:
    """No row leaves, whatever has become of its file. All are written anew in one transaction."""
    session = Session(run)
    store, config = session.store, session.config
    if not files or not config.paths():
        raise PUbNError(
            f"Give files to add, to a run that was made from files. {run.folder} stays."
        )
    files = [str(existing(name).absolute()) for name in files]
    known, every = papers.of(session), _with_files(config, files)
    with session.changing():
        if known:
            task = Collected.unchecked(rows := _with_papers(config, files, known))
            task = Collected.of(rows, every) if config.asked else task
            carried = carry_over(store.path, store, task, every, same_ids=True, adding=True)
            new_sums = {name: sources.checksum(Path(name)) for name in files}
            read = Sources(sources.files_of(every), store.sources.checksums | new_sums)
        else:
            task, carried, every = _with_rows(store, every)
            read = Sources.of(every)
        claiming.keep_private(run.folder, list(map(Path, files)))
        new, description = carried.record.keys - carried.shared_keys, store.about.description
        pool = _kept(store.pool, carried)
        pool = replace(pool, remaining=None) if new else pool  # No model has seen the new rows.
        saving.save_rows(store, task, pool, every, read, description)
        store.save(carried.record)
    run.save_config(every)
    return _taken(run, task, new)


def _with_files(
    config: Config, files: Sequence[str], anew: bool = False, labeled: bool = False
) -> Config:
    """With these files too, each once, or `anew` in place of its `input`.

    If they should be `labeled` and none is, the reader is left to say so.
    """
    kept = [] if anew else config.input
    named = {real_path(Path(name)) for name in (*kept, *config.unlabeled_data)}
    named |= set() if anew else set(map(real_path, config.paths()))
    new = list({real_path(existing(name)): name for name in files}.items())
    has_labels = {name: _has_labels(path, config) for path, name in new if path not in named}
    if labeled and not any(has_labels.values()):
        has_labels = dict.fromkeys(has_labels, True)
    return config.replace(
        input=[*kept, *(name for name, has in has_labels.items() if has)],
        unlabeled_data=[*config.unlabeled_data, *(n for n, has in has_labels.items() if not has)],
    )


def _has_labels(path: Path, config: Config) -> bool:
    if kind_of(path) == "folder":
        words = {*known_labels(config), "positives", "negatives"}
        return any(spelling(p.name) in words for p in path.iterdir() if p.is_dir())
    if kind_of(path) == "npz":
        names = {name.lower() for name in arrays.read_npz(path)}
        return bool(names & {(config.label or "y").lower(), *GROUP_NAMES})
    file = open_file(path, config, [], Log())
    if isinstance(file, Table):
        return bool(config.label and file.find(config.label))
    return name_key(config.label or "notes") in PLACES  # where other tools keep decisions


def _with_papers(config: Config, files: Sequence[str], known: list[Paper]) -> Collection:
    """Only the new files are read."""
    labeled = {real_path(Path(name)) for name in (*config.positives, *config.negatives)}
    if any(real_path(Path(name)) in labeled for name in files):
        raise PUbNError(
            "That file holds the known positives or negatives. Put it back as it was, and decide "
            "those papers in the review: the page finds them by their words."
        )
    new = _with_files(config.replace(**dict.fromkeys(sources.KEYS, [])), files)
    # The reader would take a record that came before, from a file of that name, for a repeat.
    hidden = [p._replace(records=tuple(r._replace(source="") for r in p.records)) for p in known]
    try:
        rows = read_collection(new, known=hidden)
    except PUbNError:
        if not config.id:
            raise
        # The new export may lack the column of IDs, or use the same IDs for other papers.
        rows = read_collection(new.replace(id=None, ignore=[*new.ignore, config.id]), known=hidden)
    every = _named(rows.papers, known)
    # That note is about the files of known papers, which were not read, and lacks the hidden names.
    findings = tuple(f for f in rows.findings if f.code != "rows_in_two_files")
    return replace(rows, papers=every, found=found_in_each_source(every), findings=findings)


def _named(read: Sequence[Paper], known: list[Paper]) -> list[Paper]:
    """A file with an earlier one's name is that search again if it has all of its records.

    Otherwise it is another search, and counts apart, as "export.ris (2)".
    """
    texts: dict[tuple[bool, str], Counter[str]] = {}
    for is_new, some in ((False, known), (True, read)):
        for record in (r for paper in some for r in paper.records if r.source):
            texts.setdefault((is_new, record.source), Counter())[record.text] += 1
    names = {}
    for source in [name for is_new, name in texts if is_new]:
        choices = itertools.chain([source], (f"{source} ({n})" for n in itertools.count(2)))
        fits = (
            n for n in choices if texts.setdefault((False, n), Counter()) <= texts[True, source]
        )
        names[source] = next(fits)
    every = []
    for paper, old in itertools.zip_longest(read, known):
        records = list(old.records if old else ())
        for record in paper.records[len(records) :]:
            repeats = texts[False, names[record.source]]
            repeats[record.text] -= 1
            if repeats[record.text] < 0 or not records:
                records.append(record._replace(source=names[record.source]))
        every.append(paper._replace(records=tuple(records)))
    return every


def _with_rows(store: Store, config: Config) -> tuple[Collected, Carried, Config]:
    """All files are read again. Rows that none of them has any more get a file in the run."""

    def read(config: Config) -> tuple[Collected, Carried]:
        if gone := [str(path) for path in config.paths() if not path.exists()]:
            raise PUbNError(f"{gone[0]} is gone, and adding rows reads it again. Put it back.")
        rows = read_collection(config, for_training=True)
        task = Collected.of(rows, config) if config.asked else Collected.unchecked(rows)
        return task, carry_over(store.path, store, task, config, adding=True)

    def refusal(what: str) -> PUbNError:
        return PUbNError(
            f"{what} would be gone, and adding takes none away. Put the file that had them back as "
            "it was, and add the new rows under another name."
        )

    task, carried = read(config)
    if (task.labels != UNLABELED).sum() < (store.pool.labels != UNLABELED).sum():
        raise refusal("Some labeled rows")
    if len(lost := carried.lost) and all(kind_of(path) == "table" for path in config.paths()):
        sheet = store.cells(lost)
        table = sheet.drop(columns=cells.OWN).rename(columns=_name_in_the_source)
        table = table.assign(**{config.id: sheet["id"]}) if config.id else table
        kept = real_path(store.path).with_name(f"earlier_rows_{new_id()[:6]}.parquet")
        write_table(kept, [table])
        config = config.replace(unlabeled_data=[*config.unlabeled_data, str(kept)])
        task, carried = read(config)
        message = f"{len(lost):,} row(s) are no longer in your files. They stay, in {kept.name}."
        task = replace(task, findings=(*task.findings, notice("rows_kept", message)))
    if len(carried.lost):
        raise refusal(f"The rows {listing(store.pool.ids[carried.lost])}")
    return task, carried, config


def _name_in_the_source(column: str) -> str:
    own = column.removesuffix("_input")
    return own if name_key(own) in cells.OWN else column


def _kept(old: Pool, carried: Carried) -> Pool:
    """The new rows, in which those that were there keep their IDs and what a model said of them."""
    pool = carried.pool
    was = old.rows_of(pool.keys)
    ids, taken = np.where(was >= 0, old.ids[was], pool.ids), set(old.ids[was[was >= 0]])
    for row in np.flatnonzero(was < 0):
        name, copies = ids[row], 1
        while ids[row] in taken:
            ids[row] = f"{name}_{(copies := copies + 1)}"
        taken.add(ids[row])
    return replace(
        pool.with_scores_of(old, was), ids=pd.Index(ids, dtype="str"), clusters=pool.near
    )


def _taken(run: Run, task: Collected, new: int) -> Taken:
    duplicates = Session(run).status().duplicates  # which also draws the report
    # The counts that are printed say the same, and the list of `inspect` needs ten positives.
    findings = tuple(f for f in task.findings if f.code != "duplicates_merged")
    return Taken(run, task.rows.found, duplicates, task.counts, new, findings)
