"""What a training needs of a review: its answers before, and a review of its own after.

The command line calls `load_answers`, trains, and calls `prepare_review` and `move_review`.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from keras_pubn.config import Config
from keras_pubn.data.task import MIN_NEGATIVES, MIN_POSITIVES, Task
from keras_pubn.errors import PUbNError, listing
from keras_pubn.estimates.proportions import Proportion
from keras_pubn.findings import Finding, merged, notice, warning
from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED
from keras_pubn.models.features.plain import with_flat_vectors
from keras_pubn.review import audit, collecting, starting, status, upgrade
from keras_pubn.review.collecting import CollectedTask
from keras_pubn.review.handover import store_beside
from keras_pubn.review.history import History
from keras_pubn.review.matching import CarriedReview, carry_over
from keras_pubn.review.session import Session
from keras_pubn.runs.folder import Run

if TYPE_CHECKING:
    from keras_pubn.training.fit import Outcome

# An audit gives no class prior if more of its rows are open, or more of all rows are outside it.
_MOST_OPEN, _MOST_UNCOVERED = 0.25, 0.1


@dataclass(frozen=True)
class Answered:
    """A task with a review's answers, if the config names one."""

    task: Task
    review: CarriedReview | None = None
    prior: Proportion | None = None  # the class prior by an audit


def paths(config: Config) -> list[Path]:
    """Return the file of answers that the config names, if any."""
    return [Path(config.answers).expanduser()] if config.answers else []


def load_answers(task: Task, config: Config) -> Answered:
    """Give a task the answers in the review that the config key `answers` names."""
    if not config.answers:
        return Answered(task)
    if config.dataset:
        raise PUbNError("Answers are for your own data, and a named data set takes none.")
    (path,) = paths(config)
    earlier = upgrade.read_answers(path, store_beside(path), task)
    same_ids = isinstance(task, CollectedTask) and task.has_stored_papers
    merged_ids = collecting.merged_ids(collecting.collection_of(task))
    review = carry_over(earlier, task, config, same_ids, merged_ids)
    history = History.of(review.corpus, review.log)
    if len(history.undecided) == 0:
        raise PUbNError("Every row has a decision, so an ordinary classifier is the better tool.")
    answers, hand_picked = history.answers, history.hand_picked()
    if isinstance(task, CollectedTask) and collecting.lacks_labels(task.collection.labels):
        task = _with_enough_labels(task, history, config)
        answers = np.where(task.labels == UNLABELED, history.known, UNLABELED).astype("int8")
    if (task.labels[history.answered] == POSITIVE).any():
        # With their positives taken out as labels, the answers would show a list that holds none.
        hand_picked = history.answered
    prior = _audited_prior(task, history)
    task = replace(
        task,
        findings=merged(task.findings, _findings(review, history, prior, config)),
        random_rows=history.at_random,
        added_later=history.later,
        hand_picked=hand_picked,
    )
    return Answered(task.with_answers(answers), review, prior)


def _with_enough_labels(task: CollectedTask, history: History, config: Config) -> Task:
    """For a review that began with few labels. Positives that it found may stand in for labels."""
    rows, labels = task.collection, task.labels.copy()
    if history.positives < MIN_POSITIVES:
        raise PUbNError(
            f"The review knows {history.positives} positive row(s), and a model needs "
            f"{MIN_POSITIVES}. Go on with `pubn next` or `pubn review`, which need no model."
        )
    if (labels == NEGATIVE).sum() < MIN_NEGATIVES:
        labels[labels == NEGATIVE] = UNLABELED
    if (labels == POSITIVE).sum() < MIN_POSITIVES:
        labels[history.known == POSITIVE] = POSITIVE
        message = (
            f"Fewer than {MIN_POSITIVES} rows were labeled positive, so the positives that the "
            "review found stand in for labels. They are no fair sample: use the model's ranking, "
            "but do not quote this run's estimates. Go by `pubn status`, and count with an audit."
        )
        findings = (*rows.findings, warning("answers_as_labels", message))
        rows = replace(rows, pooled=True, findings=findings)
    return CollectedTask.of(replace(rows, labels=labels), config, to_train=True)


def _audited_prior(task: Task, history: History) -> Proportion | None:
    known, samples = history.known, history.samples
    is_nearly_done = any(np.mean(known[a.drawn] == UNLABELED) <= _MOST_OPEN for a in history.audits)
    uncovered = audit.uncovered(samples, known).sum()
    if not (samples and is_nearly_done) or uncovered > _MOST_UNCOVERED * task.size:
        return None
    population, left = task.groups.unlabeled, audit.remaining(samples, known)
    positives = (known[population] == POSITIVE).sum()
    value, low, high = ((positives + left[e]) / len(population) for e in ("value", "low", "high"))
    return Proportion(value, low, high, "audit").within(0.5 / len(population), 0.98)


def _findings(
    review: CarriedReview, history: History, prior: Proportion | None, config: Config
) -> Iterator[Finding]:
    count, found = history.answered.sum(), (history.answers == POSITIVE).sum()
    message = f"{count:,} answers, {found:,} of them positive, train the ranking."
    if not count:
        message = "The review has no answers yet."
    elif history.positives - found >= MIN_POSITIVES:
        message += " They are no fair sample, and so do not count as labels for the estimates."
    if review.renamed:
        message += f" {review.renamed:,} of their rows have a new ID, and were found by content."
    if review.edited:
        message += f" In {review.edited:,} of their rows a cell has changed."
    if review.gone:
        message += (
            f" {len(review.gone):,} more are about rows that are gone, or were merged into rows "
            f"that have a decision: {listing(review.gone)}."
        )
    if review.added:
        message += f" {review.added:,} new row(s) join the review."
    if review.live_in:
        message += f" When this is done, {review.live_in.run.folder} hands the review over to it."
    yield notice("answers_used", message)
    if review.unread:
        yield warning(
            "rows_dropped",
            f"{len(review.unread):,} unread row(s) are no longer in your data, and leave the "
            f"review: {listing(review.unread, 3)}. No count or recall covers them, and no sheet "
            "can decide them. To keep them, put them back in the data and train again.",
        )
    if prior and isinstance(config.prior, float) and not prior.low <= config.prior <= prior.high:
        message = (
            f"The run takes the share of positives as {config.prior:g}, as given, but the audit "
            f"found {prior.low:.3f} to {prior.high:.3f}. To go by the audit, add --set prior=null."
        )
        yield warning("prior_contradicted", message, "audit")


def _read_outcome(outcome: "Outcome") -> tuple[Task, Config, pd.Index, starting.ModelOutput]:
    """All that a review reads of a training: its rows, their IDs, and the model's output."""
    task, rows = outcome.task, outcome.rows
    chunks = rows.store.chunks(np.arange(task.size))
    model = starting.ModelOutput(
        vectors=(with_flat_vectors(chunk)["vector"] for chunk in chunks),
        vector_columns=[origin.column for origin in rows.preprocessor.origins()],
        scores=outcome.logits,
        remaining=outcome.result.remaining,
        rates=outcome.rates,
        probabilities=outcome.left.probabilities,
        flagged=outcome.scorer.calibration.flags(outcome.logits[outcome.task.undecided]),
        ranks=outcome.order.argsort(),
    )
    return task, outcome.config, pd.Index(rows.ids.to_pandas()), model


def prepare_review(run: Run, outcome: "Outcome", review: CarriedReview | None) -> "Outcome":
    """Write a trained run's store, in which the `review` that it was trained with goes on.

    Returns the outcome with that review's warning of biased labels, and with a config that names
    the run's own copy of the answers, since the earlier run may change or go.
    """
    if outcome.config.dataset:
        return outcome
    task, config, ids, model = _read_outcome(outcome)
    store = starting.create(run, task, config, ids, model=model, carried=review)
    if review is None:
        return outcome
    _, now = Session(run).state()
    biased = [finding for finding in status.warnings_of(now) if finding.code == "positives_biased"]
    result = replace(outcome.result, findings=merged(outcome.result.findings, biased))
    config = outcome.config.replace(answers=str(store.trained_on))
    return replace(outcome, config=config, result=result)


def move_review(run: Run, review: CarriedReview) -> None:
    """Complete the handover by opening the finished run, and update the reports of both runs."""
    Session(run).status()
    with suppress(PUbNError):  # The earlier run may be gone.
        if review.live_in:
            Session(review.live_in.run).status()
