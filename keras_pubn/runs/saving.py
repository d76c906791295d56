"""Writing a finished run: the model, its scores, the work lists, the report and result.json."""

import platform
import shutil
from collections.abc import Iterator
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from keras_pubn import __version__
from keras_pubn.config import Config
from keras_pubn.data.schema import Batch, in_chunks
from keras_pubn.files import atomic, remove_scratch_files, write_json, write_text
from keras_pubn.groups import GROUP_NAMES
from keras_pubn.runs.folder import Run
from keras_pubn.runs.report import page
from keras_pubn.runs.scores import own_cells, save_profile, write_scores
from keras_pubn.runs.tables import Ranking, beside, reordered, write_table
from keras_pubn.scoring.cells import typed_column
from keras_pubn.scoring.profile import Profile
from keras_pubn.scoring.reasons import reason_columns
from keras_pubn.scoring.study import REASONS, Study, explain_training_rows, make_profile
from keras_pubn.upgrade import FORMAT_VERSION

if TYPE_CHECKING:
    from keras_pubn.scoring.scorer import Scorer
    from keras_pubn.training.fit import Outcome


class TrainedRun:
    """A training's outcome together with its rows, from which a run's files are made."""

    def __init__(self, outcome: "Outcome") -> None:
        self.outcome, self.task, self.config = outcome, outcome.task, outcome.config
        self.ids = outcome.rows.ids

    def result(self) -> dict[str, Any]:
        """Return the content of result.json. The caller adds `seconds`, and perhaps `test`."""
        import tensorflow as tf  # Its distribution has several names, so `metadata` cannot tell.

        versions = {"keras_pubn": __version__, "python": platform.python_version()}
        versions["tensorflow"] = tf.__version__
        versions |= {name: metadata.version(name) for name in ("keras", "numpy", "scikit-learn")}
        return {
            "format_version": FORMAT_VERSION,
            **self.outcome.result.as_json(),
            "data": self.outcome.rows.fingerprint,
            "versions": versions,
        }

    def profile(self) -> Profile:
        """Summarize the training rows, without the cost of explaining any."""
        return make_profile(self.outcome.scorer, self.task, self._probabilities())

    def report(self, result: dict[str, Any], folder: str = "RUN") -> page.Report:
        """Render the report. `folder` stands in the commands that it suggests."""
        rows = page.shown_rows(self.outcome, self._study)
        return page.render_report(result, self.outcome, rows, folder)

    def save(self, run: Run, result: dict[str, Any]) -> str:
        """Write every file but result.json, and return the report's section on the model."""
        save_model(run, self.outcome.scorer, self.config, self._study.profile)
        history = [
            {name: {"best_epoch": one.best + 1, "epochs": one.epochs} for name, one in own.items()}
            for own in page.curves_of(self.outcome)
        ]
        write_json(run.folder / "history.json", {"members": history})
        write_scores(run.folder / "scores.csv", self._scores())
        self._write_work_lists(run.folder)
        if self.outcome.result.doubted:
            self._write_doubted(run.folder / "doubted.csv")
        report = self.report(result, str(run.folder))
        write_text(run.folder / "report.html", report.html)
        return report.model_section

    @cached_property
    def _study(self) -> Study:
        """The profile and the top rows' reasons, which the report and the work list share."""
        outcome, unlabeled = self.outcome, self.task.undecided
        ranked, unusual = unlabeled[outcome.order], unlabeled[page.lowest_sigma(outcome)]
        return explain_training_rows(
            outcome.scorer, self.task, self._probabilities(), ranked, unusual
        )

    def _probabilities(self) -> list[np.ndarray]:
        """Those of a held-out sample of the population, and those of the unlabeled rows."""
        unlabeled = self.outcome.calibration.probabilities(self.outcome.logits[self.task.undecided])
        return [self.outcome.holdout.unlabeled, unlabeled]

    def _scores(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield the unlabeled rows' IDs, probabilities and predictions, highest first."""
        logits, calibration = self.outcome.logits[self.task.undecided], self.outcome.calibration
        ranked, all_ids = np.argsort(-logits, kind="stable"), self.ids.combine_chunks()
        for at in in_chunks(ranked, len(ranked), 1 << 14):
            ids = all_ids.take(self.task.undecided[at]).to_numpy(zero_copy_only=False)
            yield ids, calibration.probabilities(logits[at]), calibration.flags(logits[at])

    def _read(self, rows: np.ndarray) -> Iterator[Batch]:
        """Read these rows' IDs and cells. Images and arrays have no cells, and are not read."""
        if self.task.schema.kind == "table":
            return self.task.source(rows)
        return iter([Batch(self.ids.take(rows).to_numpy(), {})])

    def _write_work_lists(self, folder: Path) -> None:
        """Write ranked.csv, and with --group also ranked_groups.csv."""
        task, config, order = self.task, self.config, self.outcome.order
        ranks, probabilities, reasons = (
            np.argsort(order) + 1,
            self.outcome.left.probabilities,
            self._study.reasons,
        )

        def frames(ranking: Ranking | None = None) -> Iterator[pd.DataFrame]:
            at = slice(0, 0)
            for batch in self._read(task.undecided):
                at = slice(at.stop, at.stop + len(batch))
                rows = task.undecided[at]
                columns = {"rank": ranks[at], "id": batch.ids, "chance": probabilities[at]}
                if task.values is not None:
                    columns["expected_value"] = probabilities[at] * task.values[rows]
                own_reasons = [reasons.get(row, []) for row in rows.tolist()]
                columns |= reason_columns(own_reasons, REASONS if reasons else 0)
                yield beside(columns, own_cells(batch, config.id))
                if ranking and config.group:
                    ranking.add(-ranks[at], typed_column(batch, config.group))

        write_table(folder / "ranked.csv", reordered(frames(), lambda: order))
        if config.group:
            ranking = Ranking()
            best = ranking.best_of_groups(frames(ranking))
            write_table(folder / "ranked_groups.csv", (f.assign(rank=f.index + 1) for f in best))

    def _write_doubted(self, path: Path) -> None:
        """Write the labels that the model most disagrees with, the most doubtful first."""
        rows, doubts = self.outcome.doubted
        file_order = np.argsort(rows)
        batches = list(self._read(rows[file_order]))
        labels = self.task.labels_with_answers(self.task.labels)[rows[file_order]]
        columns = {
            "id": np.concatenate([batch.ids for batch in batches]),
            "labeled": np.array(GROUP_NAMES)[labels],
            "doubt": doubts[file_order],
        }
        cells = [own_cells(batch, self.config.id) for batch in batches]
        table = beside(columns, None if cells[0] is None else pd.concat(cells))
        write_table(path, [table.iloc[np.argsort(file_order)]])


def save_model(run: Run, scorer: "Scorer", config: Config, profile: Profile | None) -> None:
    """Write the files that scoring new rows needs."""
    run.save_config(config)
    with atomic(run.model) as scratch:
        scorer.save(scratch)
    if profile:
        save_profile(run, profile)


def finish(run: Run, result: dict[str, Any]) -> None:
    """Write result.json, which marks the run as finished, and remove its checkpoints."""
    write_json(run.result, result)
    if run.is_started:
        shutil.rmtree(run.checkpoint)
    remove_scratch_files(run.folder)
