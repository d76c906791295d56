"""Networks that learn from other models: from the first look, or from their own ranking."""

from dataclasses import replace

import numpy as np

from keras_pubn.estimates.metrics import error_difference
from keras_pubn.groups import Groups
from keras_pubn.models.neural.jobs import Job, StepLearner
from keras_pubn.progress import Progress
from keras_pubn.runtime import derive_seed
from keras_pubn.training.steps import Member, MethodConfig, run_jobs, validation_scores


def self_train(
    course: MethodConfig, learner: StepLearner, members: list[Member], progress: Progress
) -> list[Member]:
    """The members after all rounds, or with their old voters if validation objects."""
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


def _round(course: MethodConfig, member: Member, done: int) -> Job:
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
