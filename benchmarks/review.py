"""Simulated reviews: rows read beside ASReview, stops, audits, and what answers teach.

ASReview needs an environment of its own: `python -m venv peer && peer/bin/pip install asreview`.
"""

import copy
import functools
import itertools
import json
import resource
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import arguments, markdown, remembered, timed, train
from draws import STARTS, as_points, first_labels, read_table, write_task
from reviewers import REVIEWS, TEXTS, Case
from scipy.stats import beta

from keras_pubn import Review
from keras_pubn.data.schema import Batch, Column, Schema, in_chunks
from keras_pubn.data.task import MIN_POSITIVES
from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED
from keras_pubn.review import features, ranking
from keras_pubn.review.corpus import Corpus
from keras_pubn.review.store import Store
from keras_pubn.runs.folder import Run

TABLES = "magic mushroom online_shoppers phoneme spambase splice telco_churn thyroid_sick".split()  # noqa: SIM905
AUDIT_ROWS = 200


def share_read(hits, hidden, blank):
    """Of the blank rows, up to the one that makes 95% of the hidden positives."""
    return (np.searchsorted(np.cumsum(hits), np.ceil(0.95 * hidden)) + 1) / blank


def ours(case):
    """Ranking again after every 10 rows, as the page does at least, and after every sheet."""
    figures, first = {}, case.beginner() if case.name in TEXTS else case.reviewer()
    for batch in (10, 50) if case.name in TEXTS else (50,):
        reviewer = copy.copy(first)
        hidden, blank = reviewer.left, len(reviewer.history.undecided)
        while sum(reviewer.hits) < 0.95 * hidden and reviewer.left:
            reviewer.read(batch)
        figures[f"pubn, {batch} at a time"] = share_read(reviewer.hits, hidden, blank)
    return [figures]


def theirs(case, python):
    """A row at a time, which is its default. It has no features for a table, and is given some."""
    truth, is_blank = case.rows[1], pd.read_csv(case.file)["label"].isna()

    def run():
        np.savez(arrays := case.folder / "peer.npz", points=case.points, truth=truth)
        script = Path(__file__).with_name("asreview_peer.py")
        return timed([python, script, case.file, arrays, 1 if case.name in TEXTS else 50])

    peer = json.loads(remembered(case.folder / "peer.json", run)["output"])
    read = share_read(peer["hits"], truth[is_blank].sum(), is_blank.sum())
    return [{f"ASReview {peer['version']}": read}]


def training(case):
    """The same labels, and sheets of 25, after `pubn start` and after a default `pubn train`."""
    table, truth = read_table(case.tables_dir, case.name, case.seed)
    labels = first_labels(as_points(table), truth, case.start, case.seed)
    lacking = max(MIN_POSITIVES - (labels == POSITIVE).sum(), 0)
    labels[np.flatnonzero(truth & (labels == UNLABELED))[:lacking]] = POSITIVE
    case.folder.mkdir(parents=True, exist_ok=True)
    write_task(file := case.folder / "same.csv", table, labels)
    Review.start(file, case.folder / "started", label="label", id="id", seed=case.seed)
    flags = ["--label", "label", "--id", "id", "--seed", case.seed, "--set", "baselines=false"]
    train(case.folder / "trained", file, *flags)
    figures = {}
    for run in ("started", "trained"):
        corpus, hits = Store.of(Run(case.folder / run)).corpus, []
        # `start` merges duplicate papers, and copies are asked about once.
        blank = truth[corpus.ids[corpus.distinct(np.flatnonzero(corpus.keys >= 0))].astype(int)]
        review = Review(case.folder / run)
        while sum(hits) < 0.95 * blank.sum() and len(ids := review.next(25)["id"]):
            hits += (words := truth[ids.astype(int)]).tolist()
            review.answer(dict(zip(ids, np.where(words, "yes", "no"), strict=True)))
        figures[run] = share_read(hits, blank.sum(), len(blank))
    return [figures]


def stops(case):
    """A text is also reviewed from nine more draws of first labels."""
    first, reviews = case.reviewer(), []
    seeds = range(100 * case.seed, 100 * case.seed + 9) if case.name in TEXTS else ()
    for reviewer in [first, *(first.relabeled(case.labels(seed), seed) for seed in seeds)]:
        blank = len(reviewer.ranked)
        while not (now := reviewer.status())["stop"]:
            reviewer.read(blank // 25)
        recall = now["known"] / (now["known"] + reviewer.left)
        reviews.append({"short": recall < 0.95, "recall": recall, "read": now["answered"] / blank})
    return reviews


def audits(case, repeats=20):
    first, generator = case.reviewer(), np.random.default_rng(case.seed)
    scores, blank = ranking.out_of_fold_scores(first.corpus, first.features), first.ranked
    later = copy.copy(first)
    for _ in range(2):
        later.read(first.left // 3)
    assert len(later.ranked)  # Ranked once, for all the copies.

    def covered(reviewer):
        left = reviewer.status(scores)["remaining"]
        return left["low"] <= reviewer.left <= left["high"]

    def one(seed):
        before, after = copy.copy(first), copy.copy(later)
        before.audit(AUDIT_ROWS, seed)
        after.audit(AUDIT_ROWS, seed)
        now = before.status(scores)
        width = now["remaining"]["high"] - now["remaining"]["low"]
        found = first.truth[generator.choice(blank, AUDIT_ROWS, replace=False)].sum()
        plain = np.ptp(beta.ppf([0.05, 0.95], found + 0.5, AUDIT_ROWS - found + 0.5))
        figures = {
            "covered": covered(before),
            "covered, rounds first": covered(after),
            "width to a plain sample's": width / (plain * now["undecided"]),
            "positives_biased": "positives_biased" in {w["code"] for w in now["warnings"]},
        }
        # Down the list that the first two rounds gave, which spares a ranking for each audit.
        top = np.concatenate([np.flatnonzero(later.history.answered), later.ranked[:AUDIT_ROWS]])
        before.answer(before.history.waiting(top), before.log)
        return figures | {"covered, rounds after": covered(before)}

    return [one(seed) for seed in range(repeats)]


def lessons(case):
    """Average precision on fresh rows, after training again with the answers."""
    guided, aimless = case.reviewer(), case.reviewer()
    guided.audit(AUDIT_ROWS, case.seed)
    for _ in range(4):
        guided.read(50)
    rows = np.random.default_rng(case.seed).choice(aimless.ranked, 400, replace=False)
    aimless.answer(rows, aimless.log)
    figures = {"no answers": case.average_precision(case.trained())}
    for name, reviewer in (("audit and rounds", guided), ("random", aimless)):
        (record := case.folder / f"{name}.jsonl").write_text(reviewer.log.as_text())
        figures[name] = case.average_precision(case.trained(name, "--set", f"answers={record}"))
    return [figures]


def cost_of_features(tables_dir, size):
    """CPU seconds on made-up references, each of halves of real ones and with words of its own."""
    real = pd.concat([read_table(tables_dir, name, 0)[0] for name in REVIEWS]).to_numpy(object)
    picks = np.random.default_rng(0).integers(len(real), size=(size, 2))

    def source(rows):
        for own in in_chunks(rows, size, 2500):
            (titles, heads), tails = real[picks[own, 0]].T, real[picks[own, 1], 1]
            texts = [
                f"{head[: len(head) // 2]} a{at} b{at} {tail[len(tail) // 2 :]}"
                for head, at, tail in zip(heads, own, tails, strict=True)
            ]
            yield Batch(own, {"title": titles, "abstract": np.array(texts, object)})

    def spent(name, work):
        started, result = time.process_time(), work()
        figures[name] = round(time.process_time() - started, 3)
        return result

    figures, labels = {"rows": size}, np.full(size, UNLABELED, "int8")
    labels[:100], labels[100:3000] = POSITIVE, NEGATIVE
    corpus = Corpus.unscored(pd.RangeIndex(size), labels)
    schema = Schema(
        kind="table", columns=[Column(name=n, type="text") for n in ("title", "abstract")]
    )
    encoded = spent("features", lambda: features.make(schema, source, size))
    ranker = spent("fit", lambda: ranking.fit(corpus, encoded, labels))
    top = spent("rank", lambda: ranking.rank(corpus, labels, ranker))[:1]
    cells = {name: values[0] for name, values in next(source(top)).inputs.items()}
    for name in ("first reasons", "reasons"):
        spent(name, lambda: ranker.top_words(top[0], cells))
    return figures | {"megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10}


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
    parts = ["reading", "training", "tables", "stops", "audits", "lessons", "features"]
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--tables-dir", type=Path, required=True, help="holds NAME.csv.gz")
    parser.add_argument("--peer", type=Path, help="the Python that has asreview")
    parser.add_argument("--seed", type=int, default=101, help="of the first draw")
    options = parser.parse_args()
    case = functools.partial(Case, options.tables_dir, options.out / "review")

    def cases(names, starts=STARTS, draws=1):
        seeds = range(options.seed, options.seed + draws)
        return [case(n, start, seed) for n, seed, start in itertools.product(names, seeds, starts)]

    def compare(some):
        frame = measured(ours, some)
        if options.peer:
            frame = frame.join(measured(theirs, some, python=options.peer).iloc[:, 2:])
        for by in (["start", "data"], "start"):
            show("Share read to find 95% of the hidden positives", frame, by)

    if "reading" in options.parts:
        compare(cases(REVIEWS, ("one_each", "fair"), draws=3))
    if "training" in options.parts:
        names = sorted(path.name.partition(".")[0] for path in options.tables_dir.glob("review_*"))
        frame = measured(training, cases(names, ["fair"], draws=2))
        for by in ("data", "start"):
            show("Share read to find 95% of the hidden positives", frame, by)
    if "tables" in options.parts:
        compare(cases(["phoneme", "thyroid_sick"], ("fair", "some_kinds"), draws=3))
    if "stops" in options.parts:
        frame = measured(stops, cases(["review_nudging", "review_software", "sms_spam", *TABLES]))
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
    if "features" in options.parts:
        print(markdown([cost_of_features(options.tables_dir, 100_000)]))


if __name__ == "__main__":
    main()
