"""Training with the answers of an earlier review."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from keras_pubn.config import Config
from keras_pubn.data.task import MIN_NEGATIVES, MIN_POSITIVES, Task
from keras_pubn.errors import PUbNError, listing
from keras_pubn.estimates.shares import Proportion
from keras_pubn.findings import Findings, merged, notice, warning
from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED
from keras_pubn.review import audit, collecting, counting
from keras_pubn.review.collecting import Collected
from keras_pubn.review.handover import holder_of
from keras_pubn.review.history import History
from keras_pubn.review.matching import Carried, carry_over
from keras_pubn.review.session import Session
from keras_pubn.runs.folder import Run

if TYPE_CHECKING:
    from keras_pubn.training.fit import Outcome

# With more of an audit's rows open, or of the pool's rows outside it, it is too wide to train by.
_MOST_OPEN, _MOST_UNCOVERED = 0.25, 0.1


@dataclass(frozen=True)
class Answered:
    task: Task
    review: Carried | None = None
    prior: Proportion | None = None  # from an audit


def paths(config: Config) -> list[Path]:
    return [Path(config.answers).expanduser()] if config.answers else []


def take_in(task: Task, config: Config) -> Answered:
    """The task with the decisions in the record that the config names, if it names one."""
    if not config.answers:
        return Answered(task)
    if config.dataset:
        raise PUbNError("Answers are for your own data, and a named data set takes none.")
    same_ids = isinstance(task, Collected) and task.has_known_papers
    merged_rows = collecting.merged_into(task.rows) if isinstance(task, Collected) else {}
    (path,) = paths(config)
    review = carry_over(path, holder_of(path), task, config, same_ids, merged_rows)
    history = History.of(review.record, review.pool)
    if len(history.undecided) == 0:
        raise PUbNError("Every row has a decision, so an ordinary classifier is the better tool.")
    answers, about = history.answers, _about(review, history)
    if isinstance(task, Collected) and collecting.lacks_labels(task.rows.labels):
        task, answers = _with_enough_labels(task, history, config)
    by_liking = counting.by_liking(review.pool, history)
    if (task.labels[history.answered] == POSITIVE).any():
        # With their positives taken out, the answers would show a list that holds none.
        by_liking = history.answered
    prior = _prior(task, history)
    if prior and isinstance(config.prior, float) and not prior.low <= config.prior <= prior.high:
        message = (
            f"The run takes π as {config.prior:g}, as given, but the audit found {prior.low:.3f} "
            f"to {prior.high:.3f}. To go by the audit, add --set prior=null."
        )
        about += (warning("prior_contradicted", message, "audit"),)
    task = replace(
        task,
        findings=merged(task.findings, about),
        at_random=history.at_random,
        later=history.later,
        by_liking=by_liking,
    )
    return Answered(task.with_answers(answers), review, prior)


def _with_enough_labels(
    task: Collected, history: History, config: Config
) -> tuple[Task, np.ndarray]:
    """For a review that began with a few labels. Returns the rest of what is known as answers."""
    rows, labels = task.rows, task.labels.copy()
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
        about = (*rows.findings, warning("answers_as_labels", message))
        rows = replace(rows, pooled=True, findings=about)
    enough = Collected.of(replace(rows, labels=labels), config)
    return enough, np.where(labels == UNLABELED, history.known, UNLABELED).astype("int8")


def _about(review: Carried, history: History) -> Findings:
    found = (history.answers == POSITIVE).sum()
    count = history.answered.sum()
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
    if added := review.record.keys - review.shared_keys:
        message += f" {added:,} new row(s) join the review."
    if review.live_in:
        message += f" When this is done, {review.live_in.run.folder} hands the review over to it."
    return (notice("answers_used", message), *_about_unread(review.unread))


def _about_unread(ids: list[str]) -> Findings:
    message = (
        f"{len(ids):,} unread row(s) are no longer in your data, and leave the review: "
        f"{listing(ids, 3)}. No count or recall covers them, and a sheet that has one is refused. "
        "To keep them, put them back in the data and train again."
    )
    return (warning("rows_dropped", message),) if ids else ()


def _prior(task: Task, history: History) -> Proportion | None:
    known, samples = history.known, history.samples
    whole = [a for a in history.audits if np.mean(known[a.drawn] == UNLABELED) <= _MOST_OPEN]
    uncovered = audit.uncovered(samples, known).sum()
    if not (samples and whole) or uncovered > _MOST_UNCOVERED * task.size:
        return None
    population = task.groups.unlabeled
    positives = (known[population] == POSITIVE).sum()
    left = history.audited()
    value, low, high = ((positives + left[e]) / len(population) for e in ("value", "low", "high"))
    return Proportion(value, low, high, "audit").within(0.5 / len(population), 0.98)


def prepare_review(run: Run, outcome: "Outcome", review: Carried | None) -> "Outcome":
    """Write the run's store. What the audits in `review` have shown stays a warning."""
    if outcome.plan.config.dataset:
        return outcome
    from keras_pubn.review import saving

    store = saving.save_trained(run, saving.Trained.of(outcome), review)
    if review is None:
        return outcome
    # The earlier run's record may grow or go, so the config names this run's own copy.
    plan = outcome.plan.with_settings(answers=str(store.trained_on))
    shown = [f for f in Session(run).state()[1].findings if f.code == "positives_biased"]
    result = replace(outcome.result, findings=merged(outcome.result.findings, shown))
    return replace(outcome, plan=plan, result=result)


def take_over(run: Run, review: Carried) -> None:
    """Opening the finished run completes the handover. Both reports then tell of it."""
    Session(run).status()
    with suppress(PUbNError):  # It may be gone.
        if review.live_in:
            Session(review.live_in.run).status()
