"""How often a stop falls short, how often an audit's interval misses, and how late the stop comes.

Stops and audits run on made-up orders of reading, through the product's own verdict. `rules`
replays the real reviews in --tables-dir, named review_NAME.csv.gz, with both stop rules.
"""

import functools
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from common import arguments, markdown, remembered
from scipy.special import expit

from keras_pubn import Review
from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED
from keras_pubn.review import audit, status, stop
from keras_pubn.review.corpus import Corpus
from keras_pubn.review.events import EventLog
from keras_pubn.review.history import History
from keras_pubn.review.session import Session
from keras_pubn.runs.folder import Run

TARGET, SIZE = 0.95, 2000
NOTHING = np.empty(0, int)


@functools.cache
def corpus_of(size, labeled, copies=1):
    """Blank rows, each `copies` times, and then the labeled positives."""
    rows = np.arange(size * copies + labeled)
    is_blank = rows < size * copies
    labels = np.where(is_blank, UNLABELED, POSITIVE).astype("int8")
    same = np.where(is_blank, rows % size, rows)
    return Corpus.unscored(pd.Index(rows.astype(str)), labels, copies=same)


def history_of(corpus, truth, read, others=NOTHING, skipped=NOTHING, **more):
    """After `read` from the top, of which some were `skipped`, and `others` besides."""
    is_skipped = corpus.with_copies(skipped)
    answered = corpus.with_copies(np.append(read, others)) & ~is_skipped
    words = np.where(np.resize(truth, len(corpus.ids)), POSITIVE, NEGATIVE)
    keys = corpus.key_count
    fields = {"key_counts": np.full(len(read), keys), "joined": (keys,), "audits": ()} | more
    known = np.where(answered, words, corpus.labels).astype("int8")
    return History(
        corpus, EventLog(), known, np.zeros(len(known), bool), is_skipped, read, **fields
    )


def can_stop(history):
    return stop.judge(history, TARGET).rows_to_stop == 0


def well_ranked(generator, size=SIZE):
    return generator.random(size) < expit(2 - np.arange(size) / 60) + 0.002


def with_random_tail(generator, easy, hard, size=SIZE):
    truth = np.arange(size) < easy
    truth[generator.choice(np.arange(easy, size), hard, replace=False)] = True
    return truth


def falls_short(truth, labeled, every, copies=1, skips_from=None):
    """Looking after `every` so many rows. With 1, only where a run of negatives ends."""
    corpus = corpus_of(len(truth), labeled, copies)
    found = labeled + copies * np.append(0, np.cumsum(truth))
    hard = np.flatnonzero(truth & (np.arange(len(truth)) >= (skips_from or len(truth))))
    looks = np.flatnonzero(truth) if every == 1 else np.arange(every, len(truth), every)
    for at in looks[~truth[looks - 1] | (every > 1)].tolist():
        skipped = hard[hard < at]
        if found[at] - len(skipped) >= TARGET * found[-1]:
            return False
        if can_stop(history_of(corpus, truth, np.arange(at), skipped=skipped)):
            return True
    return False


def falls_short_after_adding(generator, added, share):
    """Rows join at any time before the first stop, and are then asked for as the product does."""
    first = with_random_tail(generator, 150, 20)
    truth = np.append(first, generator.random(added) < share)
    corpus, read = corpus_of(len(truth), 50), np.arange(generator.integers(200, 1400))
    before, others, total = len(read), NOTHING, 50 + truth.sum()
    rest = generator.permutation(np.arange(before, len(truth)))
    while len(rest):
        key_counts = np.where(np.arange(len(read)) < before, SIZE, len(truth))
        history = history_of(
            corpus, truth, read, others, key_counts=key_counts, joined=(SIZE, len(truth))
        )
        if history.positives >= TARGET * total:
            return False
        if (verdict := stop.judge(history, TARGET)).rows_to_stop == 0:
            return True
        rows = rest[np.isin(rest, verdict.added)] if len(verdict.added) else rest
        rows = rows[: max(1, np.append(truth[rows], True).argmax())]  # a positive, or up to one
        rest = rest[~np.isin(rest, rows)]
        if len(verdict.added):
            others = np.append(others, rows)
        else:
            read = np.append(read, rows)
    return False


def falls_short_with_lookalikes(generator, alike):
    """Rows come in fours, of which each is read. With the chance `alike`, all have one truth."""
    first, others = with_random_tail(generator, 38, 5, SIZE // 4), np.zeros(SIZE, bool)
    others[generator.choice(np.arange(152, SIZE), generator.binomial(20, 1 - alike), False)] = True
    kept = (generator.random(len(first)) < alike) | (np.arange(len(first)) < 38)
    truth, plain = (first & kept).repeat(4) | others, corpus_of(SIZE, 50)
    corpus = replace(
        plain, near_copies=np.where(plain.keys >= 0, plain.keys // 4, plain.near_copies)
    )
    found = 50 + np.append(0, np.cumsum(truth))
    looks = (at for at in np.flatnonzero(truth) if found[at] < TARGET * found[-1])
    return any(can_stop(history_of(corpus, truth, np.arange(n))) for n in looks)


def falls_short_on_an_endless_list(generator, positives, size=10**7):
    """The worst case: every positive lies at random, and the test is looked at after every row."""
    places = np.sort(generator.choice(size, positives, replace=False))
    for found in range(int(np.ceil(TARGET * positives - 1e-9))):
        at = places[found]
        reading = stop.StopTest(np.append(at - 1 - places[:found][::-1], at), size - at)
        if reading.rejects(stop.allowed_left(found, TARGET) + 1):
            return True
    return False


def _tail(labeled, easy, hard, every, **more):
    return lambda g: falls_short(with_random_tail(g, easy, hard), labeled, every, **more)


STOPS = {
    "plain, sheets of 50": lambda g: falls_short(well_ranked(g), 30, 50),
    "150 easy and 20 hard positives, sheets of 50": _tail(50, 150, 20, 50),
    "150 easy and 20 hard positives, every row": _tail(50, 150, 20, 1),
    "300 labeled and 30 hard positives, every row": _tail(300, 0, 30, 1),
    "20 labeled and 80 hard positives, every row": _tail(20, 0, 80, 1),
    "each row five times, every row": lambda g: falls_short(
        with_random_tail(g, 100, 12, 600), 33, 1, 5
    ),
    "lookalikes that agree, every row": lambda g: falls_short_with_lookalikes(g, 1),
    "lookalikes that may differ, every row": lambda g: falls_short_with_lookalikes(g, 0.5),
    "all 12 hard positives skipped, every row": _tail(50, 150, 12, 1, skips_from=150),
    "all 11 hard positives skipped, every row": _tail(50, 150, 11, 1, skips_from=150),
    "150 rows added, 25% positive": lambda g: falls_short_after_adding(g, 150, 0.25),
    "1,000 rows added, 1% positive": lambda g: falls_short_after_adding(g, 1000, 0.01),
}
# These come closest to 5%, and are cheap, so they get ten times the reviews.
WORST = {
    f"endless list, {n} positives": functools.partial(falls_short_on_an_endless_list, positives=n)
    for n in (19, 41, 101)
}


def covers(generator, audits=1, answered=200, rounds=0, nothing_left=False):
    """The ranking is fair, but for 2% of the rows that are positive wherever they lie."""
    chances, rows = expit(2 - np.arange(SIZE) / 100), np.arange(SIZE)
    truth, corpus = generator.random(SIZE) < chances + 0.02, corpus_of(SIZE, 0)
    truth &= (rows < 400) | (not nothing_left)
    read, others, drawn = rows[: 400 if nothing_left else 0], NOTHING, []
    for _ in range(audits):
        ranked = np.setdiff1d(rows, np.append(read, others))
        drawn.append(audit.draw(ranked, chances[ranked], SIZE, 200, generator))
        others = np.append(others, drawn[-1].drawn[:answered])
    read = np.setdiff1d(np.append(read, rows[:rounds]), others)
    history = history_of(corpus, truth, read, others, audits=tuple(drawn))
    left = status.assess(history, TARGET, "strict", None)["remaining"]
    assert left["source"] == "audit" and left["low"] < left["high"]
    return left["low"] <= truth[history.undecided].sum() <= left["high"]


AUDITS = {
    "alone": covers,
    "three times": functools.partial(covers, audits=3),
    "half answered": functools.partial(covers, answered=100),
    "then rounds of 400 rows": functools.partial(covers, rounds=400),
    "nothing left to find, twice": functools.partial(covers, audits=2, nothing_left=True),
}


def rates(scenarios, title, options, times=1):
    reviews = times * options.reviews

    def rate(name):
        seeds = range(options.seed, options.seed + reviews)
        return {"share": float(np.mean([scenarios[name](np.random.default_rng(s)) for s in seeds]))}

    folder = options.out / f"review-errors-{options.seed}-{reviews}"
    shares = {n: remembered(folder / f"{n}.json", functools.partial(rate, n)) for n in scenarios}
    return [{"scenario": n, "n": reviews, title: f"{s['share']:.1%}"} for n, s in shares.items()]


def order_of_reading(table, seed):
    """From one positive and one negative, ranking again after every 25 rows."""
    truth, generator = table["y"].to_numpy(bool), np.random.default_rng(seed)
    label = np.full(len(table), "", object)
    for word, among in (("positive", truth), ("negative", ~truth)):
        label[generator.choice(np.flatnonzero(among))] = word
    with tempfile.TemporaryDirectory() as folder:
        table.assign(y=label).to_csv(file := Path(folder, "search.csv"), index=False)
        Review.start(file, Path(folder, "run"), label="y", seed=seed)
        session = Session(Run.finished(Path(folder, "run")))
        truth = truth[session.corpus.ids.astype(int) - 1]
        known, hits = session.corpus.labels.copy(), []
        assert truth[known == POSITIVE].all()
        while len(rows := session.rank(known)[0][:25]):
            known[rows] = np.where(truth[rows], POSITIVE, NEGATIVE)
            hits += truth[rows].tolist()
    return np.array(hits)


def where_it_stops(hits, rule):
    """The share read and the recall, with a look after every row."""
    found = 1 + np.append(0, np.cumsum(hits))
    for at, count in enumerate(found):
        reading = stop.StopTest.of(hits[:at], len(hits) - at, 1.0, stop.WEIGHTS[rule])
        if reading.rejects(stop.allowed_left(count, TARGET) + 1):
            break
    return {f"{rule}: read": at / len(hits), f"{rule}: recall": count / found[-1]}


def rules(options):
    """The early rule's weight was chosen on every other review, from the first."""

    def replay(path, seed):
        def order():
            return {"hits": order_of_reading(pd.read_csv(path), seed).tolist()}

        name = path.name.partition(".")[0]
        hits = np.array(remembered(options.out / f"order-{name}-{seed}.json", order)["hits"])
        return where_it_stops(hits, "strict") | where_it_stops(hits, "early")

    replays = pd.DataFrame(
        {"reviews": "kept back" if at % 2 else "chosen on"} | replay(path, seed)
        for at, path in enumerate(sorted(options.tables_dir.glob("review_*")))
        for seed in range(options.seed, options.seed + options.starts)
    )
    return [
        {
            "reviews": name,
            "rule": rule,
            "read": f"{some[f'{rule}: read'].mean():.1%}",
            "short": f"{(some[f'{rule}: recall'] < TARGET).sum()} of {len(some)}",
            "least recall": f"{some[f'{rule}: recall'].min():.1%}",
        }
        for name, some in [*replays.groupby("reviews"), ("all", replays)]
        for rule in stop.WEIGHTS
    ]


def main():
    parser = arguments(__doc__)
    parser.add_argument("parts", nargs="+", choices=["stops", "audits", "rules"])
    parser.add_argument("--tables-dir", type=Path)
    parser.add_argument("--seed", type=int, default=101, help="the first")
    parser.add_argument("--reviews", type=int, default=300, help="for each scenario")
    parser.add_argument("--starts", type=int, default=3, help="for each real review")
    options = parser.parse_args()
    if "stops" in options.parts:
        title = "stops that fall short"
        print(markdown(rates(STOPS, title, options) + rates(WORST, title, options, 10)), flush=True)
    if "audits" in options.parts:
        print(markdown(rates(AUDITS, "90% intervals that cover", options)), flush=True)
    if "rules" in options.parts:
        print(markdown(rules(options)))


if __name__ == "__main__":
    main()
