"""What a finished training hands over: the model, the work list, the profile and the report."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from keras_pubn.data.schema import Batch
from keras_pubn.groups import GROUP_NAMES
from keras_pubn.review.store import Store
from keras_pubn.runs import saving, scores
from keras_pubn.runs.folder import Run
from keras_pubn.runs.report.exhibits import gather, odd_rows
from keras_pubn.runs.report.page import render_report
from keras_pubn.runs.sorting import Ranking, reordered
from keras_pubn.runs.tables import beside, write_table
from keras_pubn.scoring import study as studying
from keras_pubn.scoring.cells import typed_column
from keras_pubn.scoring.profile import Profile
from keras_pubn.scoring.reasons import reason_columns
from keras_pubn.scoring.study import Study

if TYPE_CHECKING:
    from keras_pubn.training.fit import Outcome


def write_run(run: Run, outcome: "Outcome", result: dict[str, Any]) -> None:
    """Everything but result.json."""
    study = _study(outcome)
    report = _report(outcome, result, study, str(run.folder))
    saving.save(run, outcome, study.profile, str(report))
    if not outcome.plan.config.dataset:  # The review draws the report anew, around this part.
        Store.of(run).set(model_report=report.by_level + report.the_model)
    _write_work_lists(run, outcome, study)
    if outcome.result.doubted:
        _write_doubted(run, outcome)


def report_of(outcome: "Outcome", result: dict[str, Any]) -> str:
    return str(_report(outcome, result, _study(outcome), "RUN"))


def profile_of(outcome: "Outcome") -> Profile:
    return studying.make_profile(outcome.scorer, outcome.plan.task, _probabilities(outcome))


def _probabilities(outcome: "Outcome") -> list[np.ndarray]:
    blank = outcome.scorer.calibration.probabilities(outcome.blank_logits)
    return [outcome.holdout.unlabeled, blank]


def _study(outcome: "Outcome") -> Study:
    task = outcome.plan.task
    ranked, odd = task.undecided[outcome.order], task.undecided[odd_rows(outcome)]
    return studying.study(outcome.scorer, task, _probabilities(outcome), ranked, odd)


def _report(outcome: "Outcome", result: dict[str, Any], study: Study, name: str) -> Any:
    return render_report(result, gather(outcome, study), name)


def _batches(outcome: "Outcome", rows: np.ndarray) -> Iterator[Batch]:
    """Images and arrays have no cells, so they are not read again."""
    task = outcome.plan.task
    if task.schema.kind == "table":
        return task.source(rows)
    return iter([Batch(outcome.plan.rows.ids.take(rows).to_numpy(), {})])


def _write_work_lists(run: Run, outcome: "Outcome", study: Study) -> None:
    task, config, order = outcome.plan.task, outcome.plan.config, outcome.order
    ranks, chances = np.argsort(order) + 1, outcome.chances
    count = studying.REASONS if study.reasons else 0

    def frames(ranking: Ranking | None = None) -> Iterator[pd.DataFrame]:
        at = slice(0, 0)
        for batch in _batches(outcome, task.undecided):
            at = slice(at.stop, at.stop + len(batch))
            reasons = [study.reasons.get(row, []) for row in task.undecided[at].tolist()]
            own = {"rank": ranks[at], "id": batch.ids, "chance": chances[at]}
            if task.values is not None:
                own["expected_value"] = chances[at] * task.values[task.undecided[at]]
            yield beside(own | reason_columns(reasons, count), scores.own_cells(batch, config.id))
            if ranking and config.group:
                ranking.add(-ranks[at], typed_column(batch, config.group))

    write_table(run.folder / "ranked.csv", reordered(frames(), lambda: order))
    if config.group:
        ranking = Ranking()
        best = ranking.best_of_groups(frames(ranking))
        write_table(run.folder / "ranked_groups.csv", (f.assign(rank=f.index + 1) for f in best))


def _write_doubted(run: Run, outcome: "Outcome") -> None:
    task, (rows, doubts) = outcome.plan.task, outcome.doubted
    in_order = np.argsort(rows)
    batches = list(_batches(outcome, rows[in_order]))
    own = {
        "id": np.concatenate([batch.ids for batch in batches]),
        "labeled": np.array(GROUP_NAMES)[task.answered(task.labels)[rows[in_order]]],
        "doubt": doubts[in_order],
    }
    cells = [scores.own_cells(batch, outcome.plan.config.id) for batch in batches]
    table = beside(own, None if cells[0] is None else pd.concat(cells))
    write_table(run.folder / "doubted.csv", [table.iloc[np.argsort(in_order)]])
