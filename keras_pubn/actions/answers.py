"""Training with the answers of an earlier review."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from keras_pubn.actions.reviewing import Desk
from keras_pubn.config import Config
from keras_pubn.data import fingerprint
from keras_pubn.data.task import Task
from keras_pubn.errors import PUbNError, listing
from keras_pubn.estimates.priors import Share
from keras_pubn.findings import Findings, merged, notice, warning
from keras_pubn.labeling import audit, ledger
from keras_pubn.labeling.history import History
from keras_pubn.labeling.ledger import Ledger
from keras_pubn.roles import POSITIVE, UNLABELED
from keras_pubn.runs import review_saving
from keras_pubn.runs.folder import Run
from keras_pubn.runs.review import ReviewFolder

if TYPE_CHECKING:
    from keras_pubn.pipeline.fit import Outcome

# With more of an audit's rows skipped, its interval is too wide to train by.
_MOST_SKIPPED = 0.25


@dataclass(frozen=True)
class Answered:
    task: Task
    ledger: Ledger | None = None
    prior: Share | None = None  # from an audit


def take_in(task: Task, config: Config) -> Answered:
    """The task with the decisions in the ledger that the config names, if it names one."""
    if not config.answers:
        return Answered(task)
    if config.dataset:
        raise PUbNError("Answers are for your own data, and a named data set takes none.")
    record = ledger.read(Path(config.answers).expanduser())
    ids, digests = _read_ids(task)
    numbered = config.id is None and (ids[task.blank].str.isdigit()).all()
    if numbered and any(digests.get(key, was) != was for key, was in record.data.items()):
        raise PUbNError(
            f"The data has changed since the answers in {config.answers} were given, and they "
            "name rows by their number. Put the rows back as they were."
        )
    history = History.of(record, ids, task.roles, task.answers)
    if len(history.undecided) == 0:
        raise PUbNError("Every row has a decision, so an ordinary classifier is the better tool.")
    prior, about = _prior(task, history), _about(record, ids, task, history)
    if prior and config.prior and not prior.low <= config.prior <= prior.high:
        message = (
            f"The run takes π as {config.prior:g}, as given, but the audit found {prior.low:.3f} "
            f"to {prior.high:.3f}. To go by the audit, add --set prior=null."
        )
        about += (warning("prior_contradicted", message, "audit"),)
    task = replace(task, findings=merged(task.findings, about))
    return Answered(task.with_answers(history.answers), record, prior)


def _read_ids(task: Task) -> tuple[pd.Index, fingerprint.Fingerprint]:
    ids, digests = [], fingerprint.of_labels(task)
    for batch in task.source(None):
        ids.append(pd.Series(batch.ids, dtype="str"))
        digests = fingerprint.extended(digests, batch)
    return pd.Index(pd.concat(ids)), digests


def _about(record: Ledger, ids: pd.Index, task: Task, history: History) -> Findings:
    decided = pd.Index([i for i, decision in record.decisions().items() if decision != "skip"])
    rows = ids.get_indexer(decided)
    if len(rows) and (rows < 0).all():
        raise PUbNError(
            f"None of the answered IDs, such as {listing(decided, 3)}, is in this data. Give the "
            "same data and --id as in the run that they come from."
        )
    if len(pasted := decided[(rows >= 0) & (task.roles[rows] != UNLABELED)]):
        raise PUbNError(
            f"{listing(pasted)} were answered in a review, and now have a label in your data. "
            "Rows that a model asked for are no fair sample, and would break the estimates. "
            "Leave their labels blank, or mark them in a column and name it with --asked COL."
        )
    found = (history.answers == POSITIVE).sum()
    message = (
        f"{history.answered.sum():,} answers, {found:,} of them positive, train the ranking. They "
        "are no fair sample, and so do not count as labels for the estimates."
    )
    if len(gone := decided[rows < 0]):
        message += f" {len(gone):,} more are about rows that are gone: {listing(gone)}."
    return (notice("answers_used", message),)


def _prior(task: Task, history: History) -> Share | None:
    audits = history.audits_back
    if not any(np.mean(history.known[a.drawn] == UNLABELED) <= _MOST_SKIPPED for a in audits):
        return None
    population = task.groups.unlabeled
    known = (history.known[population] == POSITIVE).sum()
    left = audit.remaining(audits, history.known)
    value, low, high = ((known + left[end]) / len(population) for end in ("value", "low", "high"))
    return Share(value, low, high, "audit").within(0.5 / len(population), 0.98)


def prepare_review(run: Run, outcome: "Outcome", record: Ledger | None) -> "Outcome":
    """Write the run's review folder. What the audits in `record` have shown stays a warning."""
    if outcome.plan.config.dataset:
        return outcome
    review_saving.save(run, outcome, record)
    if record is None:
        return outcome
    # The earlier run's record may grow or go, so the config names this run's own copy.
    plan = outcome.plan.with_settings(answers=str(ReviewFolder(run).trained_on))
    shown = [f for f in Desk(run).status().findings if f.code == "positives_biased"]
    result = replace(outcome.result, findings=merged(outcome.result.findings, shown))
    return replace(outcome, plan=plan, result=result)
