"""Simulated reviews: rows read beside ASReview, stops, audits, what answers teach, and speed.

ASReview needs an environment of its own: `python -m venv peer && peer/bin/pip install asreview`.
"""

import copy
import functools
import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd
from common import arguments, markdown, remembered, timed
from draws import STARTS
from review_speed import speed
from reviewers import TEXTS, Case
from scipy.stats import beta

from keras_pubn.labeling import ledger, ranking

REVIEWS = TEXTS[:2]
TABLES = "magic mushroom online_shoppers phoneme spambase splice telco_churn thyroid_sick".split()  # noqa: SIM905
AUDIT_ROWS = 200


def share_read(hits, hidden, blank):
    """Of the blank rows, up to the one that makes 95% of the hidden positives."""
    return (np.searchsorted(np.cumsum(hits), np.ceil(0.95 * hidden)) + 1) / blank


def ours(case):
    """Ranking again after every 10 rows, as the page does at least, and after every sheet."""
    figures = {}
    for batch in (10, 50) if case.name in TEXTS else (50,):
        reviewer = case.reviewer()
        hidden, blank = reviewer.left, len(reviewer.ranked)
        while reviewer.left > 0.05 * hidden:
            reviewer.read(batch)
        figures[f"pubn, {batch} at a time"] = share_read(reviewer.hits, hidden, blank)
    return [figures]


def theirs(case, python):
    """A row at a time, which is its default. It has no features for a table, and is given some."""
    reviewer, (_, points, truth, *_) = case.reviewer(), case.rows
    np.savez(arrays := case.folder / "peer.npz", points=points, truth=truth)
    script, batch = Path(__file__).with_name("asreview_peer.py"), 1 if case.name in TEXTS else 50
    peer = json.loads(timed([python, script, case.folder / "train.csv", arrays, batch])["output"])
    read = share_read(peer["hits"], reviewer.left, len(reviewer.ranked))
    return [{f"ASReview {peer['version']}": read}]


def stops(case):
    """A text is also reviewed from nine more draws of first labels."""
    first, reviews = case.reviewer(), []
    seeds = range(100 * case.seed, 100 * case.seed + 9) if case.name in TEXTS else ()
    for reviewer in [first, *(first.relabeled(case.labels(seed), seed) for seed in seeds)]:
        blank = len(reviewer.ranked)
        while not (now := reviewer.status()).stop:
            reviewer.read(blank // 25)
        recall = now.known / (now.known + reviewer.left)
        reviews.append({"short": recall < 0.95, "recall": recall, "read": now.answered / blank})
    return reviews


def audits(case, repeats=20):
    first, generator = case.reviewer(), np.random.default_rng(case.seed)
    likeness, blank = ranking.likeness(first.pool, first.features), first.ranked
    later = copy.copy(first)
    for _ in range(2):
        later.read(first.left // 3)
    assert len(later.ranked)  # Ranked once, for all the copies.

    def covered(reviewer):
        left = reviewer.status(likeness).remaining
        return left["low"] <= reviewer.left <= left["high"]

    def one(seed):
        before, after = copy.copy(first), copy.copy(later)
        margin, _ = before.audit(AUDIT_ROWS, seed), after.audit(AUDIT_ROWS, seed)
        now = before.status(likeness)
        width = now.remaining["high"] - now.remaining["low"]
        found = first.truth[generator.choice(blank, AUDIT_ROWS, replace=False)].sum()
        plain = np.ptp(beta.ppf([0.05, 0.95], found + 0.5, AUDIT_ROWS - found + 0.5))
        figures = {
            "covered": covered(before),
            "covered, rounds first": covered(after),
            "width to a plain sample's": width / (plain * now.undecided),
            "width to the promised": width / (2 * margin),
            "positives_biased": "positives_biased" in {f.code for f in now.findings},
        }
        # Down the list that the first two rounds gave, which spares a ranking for each audit.
        top = np.concatenate([np.flatnonzero(later.history.answered), later.ranked[:AUDIT_ROWS]])
        before.answer(before.history.waiting(top), before.ledger)
        return figures | {"covered, rounds after": covered(before)}

    return [one(seed) for seed in range(repeats)]


def lessons(case):
    """Average precision on fresh rows, after training again with the answers."""
    guided, aimless = case.reviewer(), case.reviewer()
    guided.audit(AUDIT_ROWS, case.seed)
    for _ in range(4):
        guided.read(50)
    rows = np.random.default_rng(case.seed).choice(aimless.ranked, 400, replace=False)
    aimless.answer(rows, aimless.ledger)
    figures = {"no answers": case.trained()["average_precision"]}
    for name, reviewer in (("audit and rounds", guided), ("random", aimless)):
        ledger.write(record := case.folder / "answers.jsonl", reviewer.ledger)
        figures[name] = case.trained(name, record)["average_precision"]
    return [figures]


def measured(measure, cases, **more):
    def rows_of(case):
        def work():
            rows = measure(case, **more)
            return {"rows": [{key: float(value) for key, value in row.items()} for row in rows]}

        rows = remembered(case.folder / f"{measure.__name__}.json", work)["rows"]
        return [{"data": case.name, "start": case.start, **row} for row in rows]

    return pd.DataFrame([row for case in cases for row in rows_of(case)])


def show(title, frame, by):
    means = frame.groupby(by, sort=False).mean(numeric_only=True).round(3).astype(object).fillna("")
    rows = means.assign(n=frame.groupby(by).size()).reset_index().to_dict("records")
    print(f"## {title}\n\n{markdown(rows)}", flush=True)


def main():
    parser = arguments(__doc__)
    parser.add_argument(
        "parts", nargs="+", choices=["reading", "stops", "audits", "lessons", "speed"]
    )
    parser.add_argument("--tables-dir", type=Path, required=True, help="holds NAME.csv.gz")
    parser.add_argument("--peer", type=Path, help="the Python that has asreview")
    parser.add_argument("--seed", type=int, default=11, help="of the first draw")
    options = parser.parse_args()
    case = functools.partial(Case, options.tables_dir, options.out / "review")

    def cases(names, starts=STARTS, draws=1):
        seeds = range(options.seed, options.seed + draws)
        return [case(n, start, seed) for n, seed, start in itertools.product(names, seeds, starts)]

    if "reading" in options.parts:
        some = cases([*REVIEWS, "phoneme", "thyroid_sick"], ("fair", "some_kinds"), draws=3)
        frame = measured(ours, some)
        if options.peer:
            frame = frame.join(measured(theirs, some, python=options.peer).iloc[:, 2:])
        show("Share read to find 95% of the hidden positives", frame, ["data", "start"])
    if "stops" in options.parts:
        frame = measured(stops, cases([*TEXTS, *TABLES]))
        for by in ("data", "start"):
            show("Stops at a target of 95%", frame, by)
    if "audits" in options.parts:
        frame = measured(audits, cases(TABLES))
        for by in (["start", "data"], "start"):
            show("Audits of 200 rows", frame, by)
    if "lessons" in options.parts:
        frame = measured(lessons, cases(TABLES, ["some_kinds"]))
        for by in ("data", "start"):
            show("Average precision on fresh rows", frame, by)
    if "speed" in options.parts:
        print(markdown([speed(options.out / "review", rows) for rows in (10_000, 100_000)]))


if __name__ == "__main__":
    main()
