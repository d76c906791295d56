"""The ranking and the estimates on half-labeled tables and texts, beside what scikit-learn gives.

With --copies, every row is there four times, with a little noise in its numbers.
"""

import functools
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import peers
from common import arguments, markdown, remembered
from draws import half_labeled, write_task
from sklearn.metrics import average_precision_score

from keras_pubn.config import make_config
from keras_pubn.progress import Progress
from keras_pubn.readers.open import load_task
from keras_pubn.roles import NEGATIVE, POSITIVE, UNLABELED
from keras_pubn.runtime import load_tensorflow


def train(table, roles, seed, **settings):
    """What `pubn train` does with the table as a file, less the saving."""
    load_tensorflow()
    from keras_pubn.learners.neural.checkpoints import Checkpoints
    from keras_pubn.pipeline import fit
    from keras_pubn.pipeline.plan import make_plan

    with tempfile.TemporaryDirectory() as folder:
        write_task(path := Path(folder, "task.csv"), table, roles)
        config = make_config(
            {"input": str(path), "label": "label", "id": "id", "seed": seed, **settings}
        )
        plan = make_plan(load_task(config), config, Progress())
    return plan, fit.train(plan, Checkpoints(), Progress())


def assess(plan, models):
    from keras_pubn.pipeline.assess import assess

    return assess(plan, models)


def precision_of(scores, truth):
    return 100 * average_precision_score(truth, scores)


def estimates(outcome, truth):
    """Each estimate with its interval, and the truth."""
    result, hidden = outcome.result, truth[outcome.plan.task.blank]
    flagged = outcome.scorer.calibration.flags(outcome.blank_logits)
    top = np.argsort(-outcome.blank_logits, kind="stable")[:100]
    pairs = {
        "π": (vars(result.prior), truth.mean()),
        "remaining": (result.remaining, hidden.sum()),
        "recall": (result.estimated_blank["recall"], flagged[hidden == 1].mean()),
        "top 100": (next(size for size in result.top if size["rows"] == 100), hidden[top].sum()),
    }
    return {
        "estimates": {name: {**said, "truth": float(true)} for name, (said, true) in pairs.items()},
        "findings": {finding.code: finding.is_warning for finding in result.findings},
        "learners": result.learners,
    }


def measure(folder, name, seed, ablates):
    table, roles, truth = half_labeled(folder, name, seed)
    blank, labeled = roles == UNLABELED, roles == POSITIVE
    plan, models = train(table, roles, seed)
    outcome = assess(plan, models)
    others = (
        peers.on_text(table, labeled, truth)
        if peers.is_text(table)
        else peers.on_table(table, labeled, truth, seed)
    )
    scores = {"ours": outcome.blank_logits, **{peer: own[blank] for peer, own in others.items()}}
    parts = {"all": outcome.blank_logits, **ablation(table, plan, models)} if ablates else {}
    return {
        "ranking": {name: precision_of(own, truth[blank]) for name, own in scores.items()},
        "ablation": {name: precision_of(own, truth[blank]) for name, own in parts.items()},
        **estimates(outcome, truth),
    }


def ablation(table, plan, models):
    def with_only(*learners):
        quick = (models.rankings, models.baselines)
        rankings, baselines = ([r for r in some if r.learner in learners] for some in quick)
        members = models.members if "network" in learners else []
        some = replace(models, members=members, rankings=rankings, baselines=baselines)
        return assess(plan, some).blank_logits

    roles = plan.task.roles
    cleared = np.where(roles == NEGATIVE, UNLABELED, roles)
    without = assess(*train(table, cleared, plan.config.seed)).blank_logits
    return {
        # The rows that were labeled negative are blank here, and are left out of the comparison.
        "no negatives": without[roles[cleared == UNLABELED] == UNLABELED],
        **{f"no {one}": with_only(*{*plan.learners} - {one}) for one in plan.learners},
        **{f"{one} alone": with_only(one) for one in plan.learners},
    }


def measure_copies(folder, name, seed, grouped):
    table, roles, truth = half_labeled(folder, name, seed)
    generator = np.random.default_rng(seed)
    origin = generator.permutation(4 * len(table)) // 4
    table = table.iloc[origin].reset_index(drop=True)
    for column, cells in table.items():
        numbers = pd.to_numeric(cells, errors="coerce")
        if numbers.nunique() > 20:
            table[column] = numbers + generator.normal(0, 0.01 * numbers.std(), len(numbers))
    named = {"group": "origin"} if grouped else {}
    table = table.assign(origin=origin) if grouped else table
    return estimates(assess(*train(table, roles[origin], seed, **named)), truth[origin])


def print_means(runs, part):
    figures = pd.DataFrame([{"Table": name, **run[part]} for name, run in runs if run[part]])
    texts = [name for name, run in runs if "logistic regression" in run["ranking"]]
    for _, rows in figures.groupby(figures.Table.isin(texts)):
        means = rows.groupby("Table").mean().dropna(axis=1)
        means.loc["mean"] = means.mean()
        print(markdown(means.round(1).reset_index().to_dict("records")))


def print_estimates(runs):
    rows = []
    for name in runs[0][1]["estimates"]:
        said = pd.DataFrame([run["estimates"][name] for _, run in runs])
        rows.append(
            {
                "Estimate": name,
                "Mean error": f"{(said.value - said.truth).abs().mean():.3f}",
                "Covered": f"{said.truth.between(said.low, said.high).sum()} of {len(said)}",
                "Mean width": f"{(said.high - said.low).mean():.3f}",
            }
        )
    print(markdown(rows))
    codes = pd.Series([code for _, run in runs for code in run["findings"]]).value_counts()
    print("Runs with each finding:", codes.to_dict())


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--tables-dir", type=Path, required=True, help="holds NAME.csv.gz")
    parser.add_argument("--seeds", type=int, nargs="+", default=[11, 12, 13])
    parser.add_argument("--copies", choices=["named", "unnamed"], help="whether --group is given")
    options, runs = parser.parse_args(), []
    for seed in options.seeds:
        ablates = seed == options.seeds[0]
        for path in sorted(options.tables_dir.glob("*.csv.gz")):
            name = path.name.removesuffix(".csv.gz")
            work = functools.partial(measure, options.tables_dir, name, seed, ablates)
            if options.copies:
                grouped = options.copies == "named"
                work = functools.partial(measure_copies, options.tables_dir, name, seed, grouped)
            kept = options.out / f"{options.copies or 'table'}-{name}-{seed}.json"
            runs.append((name, remembered(kept, work)))
    if not options.copies:
        print_means(runs, "ranking")
        print_means(runs, "ablation")
    print_estimates(runs)


if __name__ == "__main__":
    main()
