"""Networks that learn from other models: from the first look, or from their own ranking."""

from dataclasses import replace

import numpy as np

from keras_pubn.data.splits import is_cross_fitted
from keras_pubn.estimates.metrics import error_difference
from keras_pubn.groups import Groups
from keras_pubn.models.crossfit import OUTSIDE, CrossFitting, Weigh
from keras_pubn.models.neural.jobs import Job, Learner
from keras_pubn.progress import Progress
from keras_pubn.runtime import derive_seed
from keras_pubn.training.steps import Course, Member, run_jobs, validation_scores

_DRAWS = 50_000  # for each side, which is about as many as a training reads


def guided(
    course: Course, learner: Learner, cross_fitting: CrossFitting, weigh: Weigh, progress: Progress
) -> list[Member]:
    """One step on rows that are drawn by their weights, in place of the method's own steps."""
    jobs, crossed = [], is_cross_fitted(course.folds)
    for number, fold in enumerate(course.folds):
        # The last epoch is kept, so rows that would only validate can train.
        watched = fold.holdout if crossed else fold.validation
        usable, seed = (
            ~np.isin(cross_fitting.rows, watched.rows()),
            derive_seed(course.seed, number),
        )
        sides = (usable * side for side in weigh(number if crossed else OUTSIDE))
        draw = np.random.default_rng(seed).choice
        up, down = (draw(cross_fitting.rows, _DRAWS, p=side / side.sum()) for side in sides)
        drawn = Groups(up, down, fold.train.unlabeled)
        jobs.append(Job("guided", number, seed, course.risk("pn", course.prior), drawn, watched))
    fitted = run_jobs(learner, jobs, "Training: network", progress)
    return [
        Member(learner.name, number, fold, {"guided": network}, (network,))
        for number, (fold, network) in enumerate(zip(course.folds, fitted, strict=True))
    ]


def self_train(
    course: Course, learner: Learner, members: list[Member], progress: Progress
) -> list[Member]:
    """Run `refine_rounds` rounds of self-training, as in Noisy Student (Xie and others, CVPR 2020).

    In each, a member's network trains on the pseudo-labels that its last round gives to U.

    Returns:
        The members after the last round. They keep their earlier networks if the validation rows
        show the new ones to be worse, by the 90% interval of the difference in error.
    """
    rounds, students = course.settings.refine_rounds, members
    if not rounds:
        return members
    for done in range(rounds):
        jobs = [_round(course, student, done) for student in students]
        fitted = run_jobs(learner, jobs, f"Self-training {done + 1}/{rounds}", progress)
        students = [
            replace(student, steps={**student.steps, job.name: predictor}, voters=(predictor,))
            for student, job, predictor in zip(students, jobs, fitted, strict=True)
        ]
    new, old = (validation_scores(some).map(lambda s: s > 0) for some in (students, members))
    keep = error_difference(new, old, course.prior)["low"] <= 0
    return [
        replace(student, refined=keep, voters=student.voters if keep else member.voters)
        for student, member in zip(students, members, strict=True)
    ]


def _round(course: Course, member: Member, done: int) -> Job:
    """Rank U, cut it at π, and pseudo-label the surest `share` of each side, which grows to 1."""
    rows, settings = member.fold.train, course.settings
    share = 1 - (1 - settings.refine_share) / settings.refine_growth**done
    ranked = rows.unlabeled[np.argsort(-member.logits(rows.unlabeled), kind="stable")]
    top = ranked[: int(share * course.prior * len(ranked))]
    bottom = ranked[::-1][: max(1, int(share * (1 - course.prior) * len(ranked)))]
    # Real labels overrule the model's, and count twice.
    positive = np.concatenate([np.setdiff1d(top, rows.negative), rows.positive, rows.positive])
    negative = np.concatenate([np.setdiff1d(bottom, rows.positive), rows.negative, rows.negative])
    return Job(
        f"refine_{done + 1}",
        member.number,
        derive_seed(course.seed, member.number, 10 + done),
        course.risk("pn", course.prior),
        Groups(positive, negative, rows.unlabeled[:0]),
        member.fold.validation,
        previous=member.last_step,
        start=member.voters[0],
    )
