"""Self-training: a network learns from the pseudo-labels that it gives to U itself."""

from dataclasses import replace

import numpy as np

from keras_pubn.estimates.metrics import error_difference
from keras_pubn.groups import Groups
from keras_pubn.models.neural.jobs import Job, StepLearner
from keras_pubn.progress import Progress
from keras_pubn.runtime import derive_seed
from keras_pubn.training.steps import Member, MethodConfig, run_jobs, validation_scores


def self_train(
    method: MethodConfig, learner: StepLearner, members: list[Member], progress: Progress
) -> list[Member]:
    """Run `refine_rounds` rounds of self-training, as in Noisy Student (Xie and others, CVPR 2020).

    In each, a member's network trains on the pseudo-labels that its last round gives to U.

    Returns:
        The members after the last round. They keep their earlier networks if the validation rows
        show the new ones to be worse, by the 90% interval of the difference in error.
    """
    rounds, students = method.settings.refine_rounds, members
    if not rounds:
        return members
    for done in range(rounds):
        jobs = [_round(method, student, done) for student in students]
        fitted = run_jobs(learner, jobs, f"Self-training {done + 1}/{rounds}", progress)
        students = [
            replace(student, steps={**student.steps, job.name: predictor}, voters=(predictor,))
            for student, job, predictor in zip(students, jobs, fitted, strict=True)
        ]
    new, old = (validation_scores(some).map(lambda s: s > 0) for some in (students, members))
    keep = error_difference(new, old, method.prior)["low"] <= 0
    return [
        replace(student, refined=keep, voters=student.voters if keep else member.voters)
        for student, member in zip(students, members, strict=True)
    ]


def _round(method: MethodConfig, member: Member, done: int) -> Job:
    """Rank U, cut it at π, and pseudo-label the surest `share` of each side, which grows to 1."""
    rows, settings = member.fold.train, method.settings
    share = 1 - (1 - settings.refine_share) / settings.refine_growth**done
    ranked = rows.unlabeled[np.argsort(-member.logits(rows.unlabeled), kind="stable")]
    top = ranked[: int(share * method.prior * len(ranked))]
    bottom = ranked[::-1][: max(1, int(share * (1 - method.prior) * len(ranked)))]
    # Real labels overrule the model's, and count twice.
    positive = np.concatenate([np.setdiff1d(top, rows.negative), rows.positive, rows.positive])
    negative = np.concatenate([np.setdiff1d(bottom, rows.positive), rows.negative, rows.negative])
    return Job(
        f"refine_{done + 1}",
        member.number,
        derive_seed(method.seed, member.number, 10 + done),
        method.risk("pn", method.prior),
        Groups(positive, negative, rows.unlabeled[:0]),
        member.fold.validation,
        previous=member.last_step,
        start=member.voters[0],
    )
