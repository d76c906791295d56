"""Training with the answers of an earlier review."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from keras_pubn.config import Config
from keras_pubn.data.task import Task
from keras_pubn.errors import PUbNError, listing
from keras_pubn.estimates.priors import Share
from keras_pubn.findings import Findings, merged, notice, warning
from keras_pubn.review import audit, saving
from keras_pubn.review.folder import ReviewFolder
from keras_pubn.review.history import History
from keras_pubn.review.matching import Carried, carry_over
from keras_pubn.review.session import Session
from keras_pubn.roles import POSITIVE, UNLABELED
from keras_pubn.runs.folder import Run

if TYPE_CHECKING:
    from keras_pubn.pipeline.fit import Outcome

# With more of an audit's rows open, or of the pool's rows outside it, it is too wide to train by.
_MOST_OPEN, _MOST_UNCOVERED = 0.25, 0.1


@dataclass(frozen=True)
class Answered:
    task: Task
    review: Carried | None = None
    prior: Share | None = None  # from an audit


def take_in(task: Task, config: Config) -> Answered:
    """The task with the decisions in the record that the config names, if it names one."""
    if not config.answers:
        return Answered(task)
    if config.dataset:
        raise PUbNError("Answers are for your own data, and a named data set takes none.")
    review = carry_over(Path(config.answers).expanduser(), task, config)
    history = History.of(review.record, review.pool)
    if len(history.undecided) == 0:
        raise PUbNError("Every row has a decision, so an ordinary classifier is the better tool.")
    prior, about = _prior(task, history), _about(review, history)
    if prior and config.prior and not prior.low <= config.prior <= prior.high:
        message = (
            f"The run takes π as {config.prior:g}, as given, but the audit found {prior.low:.3f} "
            f"to {prior.high:.3f}. To go by the audit, add --set prior=null."
        )
        about += (warning("prior_contradicted", message, "audit"),)
    task = replace(task, findings=merged(task.findings, about))
    return Answered(task.with_answers(history.answers), review, prior)


def _about(review: Carried, history: History) -> Findings:
    found = (history.answers == POSITIVE).sum()
    message = (
        f"{history.answered.sum():,} answers, {found:,} of them positive, train the ranking. They "
        "are no fair sample, and so do not count as labels for the estimates."
    )
    if review.renamed:
        message += f" {review.renamed:,} of their rows have a new ID, and were found by content."
    if review.edited:
        message += f" In {review.edited:,} of their rows a cell has changed."
    if review.gone:
        message += (
            f" {len(review.gone):,} more are about rows that are gone: {listing(review.gone)}."
        )
    if added := review.record.keys - review.shared_keys:
        message += f" {added:,} new row(s) join the review."
    if review.live_in and (later := review.live_in.later_runs()):
        message += f" Decisions made in {listing(later)} are not among them: train --from there."
    return (notice("answers_used", message),)


def _prior(task: Task, history: History) -> Share | None:
    known, samples = history.known, history.samples
    whole = [a for a in history.audits if np.mean(known[a.drawn] == UNLABELED) <= _MOST_OPEN]
    uncovered = audit.uncovered(samples, known).sum()
    if not (samples and whole) or uncovered > _MOST_UNCOVERED * task.size:
        return None
    population = task.groups.unlabeled
    positives = (known[population] == POSITIVE).sum()
    left = audit.remaining(samples, known, np.full(task.size, positives / len(population)))
    value, low, high = ((positives + left[e]) / len(population) for e in ("value", "low", "high"))
    return Share(value, low, high, "audit").within(0.5 / len(population), 0.98)


def prepare_review(run: Run, outcome: "Outcome", review: Carried | None) -> "Outcome":
    """Write the run's review folder. What the audits in `review` have shown stays a warning."""
    if outcome.plan.config.dataset:
        return outcome
    saving.save(run, saving.Trained.of(outcome), review)
    if review is None:
        return outcome
    # The earlier run's record may grow or go, so the config names this run's own copy.
    plan = outcome.plan.with_settings(answers=str(ReviewFolder(run).trained_on))
    shown = [f for f in Session(run).status().findings if f.code == "positives_biased"]
    result = replace(outcome.result, findings=merged(outcome.result.findings, shown))
    return replace(outcome, plan=plan, result=result)
