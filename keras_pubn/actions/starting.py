"""`start` and `add`: a review's rows, with no training and no TensorFlow."""

import shutil
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_pubn import __version__
from keras_pubn.actions import collecting, papers
from keras_pubn.actions.collecting import Collected
from keras_pubn.config import Config
from keras_pubn.data import labels
from keras_pubn.data.notation import name_key
from keras_pubn.errors import PUbNError, listing
from keras_pubn.files import real_path, write_json
from keras_pubn.findings import Findings
from keras_pubn.readers import arrays
from keras_pubn.readers.collection import Collection
from keras_pubn.readers.log import Log
from keras_pubn.readers.references.decisions import PLACES
from keras_pubn.readers.references.papers import Paper
from keras_pubn.readers.sources import existing, kind_of, read_collection
from keras_pubn.readers.table.base import Table
from keras_pubn.readers.table.formats import open_file
from keras_pubn.review import cells, features, report, saving
from keras_pubn.review.folder import ReviewFolder
from keras_pubn.review.matching import Carried, carry_over
from keras_pubn.review.pool import Pool
from keras_pubn.review.session import Session
from keras_pubn.roles import GROUP_NAMES, POSITIVE, UNLABELED
from keras_pubn.runs import claiming
from keras_pubn.runs.folder import Run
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
        if not len(task.blank):
            raise PUbNError("Every row has a label, so there is nothing to review.")
        if not ((task.roles == POSITIVE).any() or about):
            raise PUbNError(
                "Nothing says what you are looking for. Give at least one positive with "
                "--positives FILE or --label COL, or describe it with --about TEXT."
            )
        try:
            more = {"remaining": None} | ({"about": about} if about else {})
            folder = ReviewFolder(run, saving.about_rows(task, config) | more)
            ids = pd.Index([name for batch in task.source(None) for name in batch.ids], dtype="str")
            pool = _save_rows(folder, task, saving.first_pool(ids, task), config, None)
            saving.begin_record(folder, pool)
            write_json(folder.path("review.json"), folder.about)
            run.save_config(config)
            report.begin(run.folder / "report.html")
            write_json(run.result, _result(task))
        except BaseException:  # The folder was empty, and half a review would block it.
            shutil.rmtree(run.folder / "review", ignore_errors=True)
            for file in ("config.json", "report.html"):
                (run.folder / file).unlink(missing_ok=True)
            raise
    Session(run).status()
    return _taken(folder, task, len(task.blank))


def _result(task: Collected) -> dict[str, Any]:
    """A run is finished once it has this, even with no model."""
    estimates = dict.fromkeys(("prior", "remaining"))
    versions = {"keras_pubn": __version__}
    return {
        "format_version": FORMAT_VERSION,
        "counts": task.counts,
        **estimates,
        "versions": versions,
    }


def add(run: Run, files: Sequence[str]) -> Taken:
    """All the rows are written anew beside the old ones, and take their place in one step."""
    session = Session(run)
    old, config = session.folder, session.config
    if later := old.later_runs():
        raise PUbNError(f"This review goes on in {listing(later)}. Add the rows there.")
    if not files or not config.paths():
        raise PUbNError(
            f"Give files to add, to a run that was made from files. {run.folder} stays."
        )
    files = [str(existing(name).absolute()) for name in files]
    known, every = papers.of(session), _with_files(config, files)
    rows, read = _with_papers(config, files, known) if known else (_read_again(every), every)
    task = Collected.of(rows, every) if config.asked else Collected.unchecked(rows)
    with old.locked():
        old.upgrade()
        carried = carry_over(old.answers, task, every, same_ids=bool(known), folder=old)
        if carried.gone:
            raise PUbNError(
                f"The decided rows {listing(carried.gone)} would be gone, or have changed. Put the "
                "file that had them back as it was, and add the new rows under another name."
            )
        new = carried.record.keys - carried.shared_keys
        about = old.about | saving.about_rows(task, read)
        about["rows"] = f"rows-{uuid.uuid4().hex[:8]}"
        about["sources"] = (old.about["sources"] if known else {}) | about["sources"]
        folder = ReviewFolder(run, about | ({"remaining": None} if new else {}))
        try:
            _save_rows(folder, task, _kept(old.pool, carried), every, carried.pool.copies)
            _copy_modes(old, folder)
            run.save_config(every)
        except BaseException:
            shutil.rmtree(folder.rows_path(""), ignore_errors=True)
            raise
        write_json(folder.path("review.json"), folder.about)
        _remove_other_rows(folder)
    Session(run).status()  # The new rows join the record as it is opened.
    return _taken(folder, task, new)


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
        words = {*labels.known_labels(config), "positives", "negatives"}
        return any(labels.spelling(p.name) in words for p in path.iterdir() if p.is_dir())
    if kind_of(path) == "npz":
        names = {name.lower() for name in arrays.read_npz(path)}
        return bool(names & {(config.label or "y").lower(), *GROUP_NAMES})
    file = open_file(path, config, [], Log())
    if isinstance(file, Table):
        return bool(config.label and file.find(config.label))
    return name_key(config.label or "notes") in PLACES  # where other tools keep decisions


def _with_papers(
    config: Config, files: Sequence[str], known: list[Paper]
) -> tuple[Collection, Config]:
    """Only the new files are read. Returns their config too."""
    none: dict[str, Any] = dict.fromkeys(("input", "positives", "negatives", "unlabeled_data"), [])
    labeled = {real_path(Path(name)) for name in (*config.positives, *config.negatives)}
    if any(real_path(Path(name)) in labeled for name in files):
        raise PUbNError(
            "That file holds the known positives or negatives. Put it back as it was, and decide "
            "those papers in the review: the page finds them by their words."
        )
    new = _with_files(config.replace(**none), files)
    try:
        return read_collection(new, known=known), new
    except PUbNError:
        if not config.id:
            raise
    # The new export may lack the column of IDs, or use the same IDs for other papers.
    return read_collection(new.replace(id=None, ignore=[*new.ignore, config.id]), known=known), new


def _read_again(config: Config) -> Collection:
    if gone := [str(path) for path in config.paths() if not path.exists()]:
        raise PUbNError(f"{gone[0]} is gone, and adding rows reads it again. Put it back.")
    return read_collection(config, for_training=True)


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
    scores: dict[str, Any] = {
        name: np.where(was >= 0, getattr(old, name)[was], getattr(pool, name))
        for name in ("trained_on", "chances", "scores", "stakes", "places", "flagged")
    }
    return replace(pool, ids=pd.Index(ids, dtype="str"), clusters=pool.copies, **scores)


def _save_rows(
    folder: ReviewFolder, task: Collected, pool: Pool, config: Config, near: np.ndarray | None
) -> Pool:
    matrices, legend = features.make(task.schema, task.source, task.size)
    if "about" in folder.about:
        legend.about(folder.about["about"])  # It may have no word in common with the rows.
    folder.about |= collecting.about_search(task.rows) | {"is_text": matrices.is_text}
    saving.save_features(folder, matrices, legend)
    del matrices
    papers.save(folder, task.rows.papers)
    if task.schema.kind == "table" and not task.rows.papers:
        near = _equal_where_it_counts(task, config, near)
    folder.save_pool(pool := saving.with_cells_saved(folder, pool, task.source, config, near))
    return pool


def _equal_where_it_counts(task: Collected, config: Config, near: np.ndarray | None) -> np.ndarray:
    """Copies may differ in the columns that are left out, such as an ID that --id does not name."""
    names = [*cells.OWN, *task.schema.headings]
    sheets = (cells.shown(batch, config) for batch in task.source(None))
    sheets = (sheet.loc[:, sheet.columns.isin(names)] for sheet in sheets)
    first = next(sheets)
    digests = np.concatenate([cells.digests(first), *map(cells.digests, sheets)])
    return cells.find_copies(digests, near, first, task.roles == UNLABELED)


def _copy_modes(old: ReviewFolder, new: ReviewFolder) -> None:
    """So that new rows are as private as the old."""
    for path in new.rows_path("").iterdir():
        shutil.copymode(old.rows_path("cells.parquet"), path)


def _remove_other_rows(folder: ReviewFolder) -> None:
    first = ("rows", "cells", "records", "vectors", "terms", "legend", "ranking", "likeness")
    for path in folder.path("").iterdir():
        with suppress(OSError):  # On Windows, a page that is open may hold them.
            if path.name.startswith("rows-") and path.name != folder.about["rows"]:
                shutil.rmtree(path)
            elif path.stem in first:
                path.unlink()


def _taken(folder: ReviewFolder, task: Collected, new: int) -> Taken:
    about = folder.about
    # The counts that are printed say the same, and the list of `inspect` needs ten positives.
    findings = tuple(f for f in task.findings if f.code != "duplicates_merged")
    return Taken(folder.run, about["found"], about["duplicates"], task.counts, new, findings)
