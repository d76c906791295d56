"""How long the review commands and the page take, on made-up references or a made-up table."""

import json
import re
import resource
import signal
import subprocess
import time
import urllib.request
from contextlib import closing

import numpy as np
import pandas as pd
from common import PUBN, arguments, markdown, remembered, timed, train
from draws import write_task
from sklearn.datasets import make_classification

from keras_pubn import Review
from keras_pubn.groups import NEGATIVE, POSITIVE, UNLABELED
from keras_pubn.review.session import Session
from keras_pubn.review.web.screening import Screening
from keras_pubn.runs.folder import Run

DECIDED = 2000  # before the page is timed on references


def speed(out, rows):
    return remembered(out / f"speed-{rows}.json", lambda: _measure(out / f"speed-{rows}", rows))


def _measure(folder, rows):
    x, truth = make_classification(rows, n_informative=8, weights=[0.9], random_state=0)
    labels = np.full(rows, UNLABELED)
    labels[np.flatnonzero(truth)[:300]], labels[np.flatnonzero(truth == 0)[:300]] = (
        POSITIVE,
        NEGATIVE,
    )
    folder.mkdir(parents=True, exist_ok=True)
    write_task(folder / "train.csv", pd.DataFrame(x.round(4)).add_prefix("x"), labels)
    run, sheet = folder / "run", folder / "batch.csv"
    train(run, folder / "train.csv", "--label", "label", "--id", "id", "--learner", "linear")
    words = np.where(truth, "positive", "negative")
    figures = {"rows": rows}
    for flags in (["--audit"], []):
        figures[" ".join(["next", *flags])] = _seconds("next", run, "--out", sheet, *flags)
        ids = pd.read_csv(sheet)[["id"]]
        ids.assign(decision=words[ids["id"]]).to_csv(sheet, index=False)
        figures["answer"] = _seconds("answer", run, sheet)
    return (
        figures
        | {"status": _seconds("status", run)}
        | _page(run, lambda row: words[int(row["id"])])
    )


def _write_references(path, numbers):
    """Abstracts of 200 words by Zipf's law. One paper in 100 has words of the topic."""
    letters = np.random.default_rng(0).choice(list("abcdefghiklmnoprstuy"), (50_000, 7))
    vocabulary = np.array(["".join(word) for word in letters], object)
    with path.open("w") as file:
        for number in numbers:
            generator = np.random.default_rng(number)
            words = vocabulary[(50_000 ** generator.random(215)).astype(int) - 1]
            if number % 100 == 0:
                words[::20] = vocabulary[generator.integers(3000, 3030, 11)]
            file.write(
                f"TY  - JOUR\nTI  - {' '.join(words[:12])}\nAB  - {' '.join(words[15:])}\n"
                + "".join(f"AU  - {name.title()}, A.\n" for name in words[12:15])
                + f"PY  - {1990 + number % 35}\nDO  - 10.1000/{number}\nER  - \n\n"
            )


def _measure_references(folder, count):
    """Two exports, with a tenth of the records in both."""
    folder.mkdir(parents=True, exist_ok=True)
    run, half = folder / "run", count // 2
    files = {"a": range(half), "b": range(half - count // 10, count - count // 10), "known": [0]}
    for name, numbers in files.items():
        _write_references(folder / f"{name}.ris", numbers)
    a, b, known = (folder / f"{name}.ris" for name in files)
    cost = timed([*PUBN, "start", a, b, "--positives", known, "--out", run])
    figures = {"references": count} | {f"start, {k}": v for k, v in cost.items() if k != "output"}

    def word(doi):
        return "positive" if doi.endswith("00") else "negative"

    batch = Review(run).next(DECIDED)
    Review(run).answer(batch.assign(decision=batch["doi"].map(word)))
    figures["status"] = _seconds("status", run)
    return figures | _page(run, lambda row: word(dict(row["cells"])["doi"]))


def _seconds(*command):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    waited = timed([*PUBN, *command])["seconds"]
    return f"{waited} ({sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before:.1f} CPU)"


def _page(run, word):
    """From sending a decision to having the next row, with a decision every half second."""
    with subprocess.Popen([*PUBN, "review", run], stdout=subprocess.PIPE, text=True) as server:
        try:
            address, waits = re.search(r"http\S+", server.stdout.readline())[0], []
            row = _call(address + "next")["row"]
            for _ in range(30):
                started = time.monotonic()
                said = {"id": row["id"], "decision": word(row)}
                row = _call(address + "decisions", json.dumps(said).encode())["row"]
                waits.append(time.monotonic() - started)
                _call(address + "progress")
                time.sleep(0.5)
        finally:
            server.send_signal(signal.SIGINT)
    figures = {"page, median": np.median(waits), "page, slowest": max(waits)}
    figures |= {"page, median CPU": np.median(work := _work(run, word)), "most CPU": max(work)}
    return {name: round(seconds, 3) for name, seconds in figures.items()}


def _work(run, word):
    """The CPU seconds of the thread that answers, which other programs' load changes less."""
    with closing(Screening(Session(Run.finished(run)))) as screening:
        row, work = screening.next_row(auditing=False)["row"], []
        for _ in range(10):
            started = time.thread_time()
            row = screening.decide(row["id"], word(row), [])["row"]
            work.append(time.thread_time() - started)
    return work


def _call(address, body=None):
    request = urllib.request.Request(address, body, {"Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return json.load(response)


def main():
    parser = arguments(__doc__)
    parser.add_argument("kind", choices=["references", "table"])
    parser.add_argument("--rows", type=int, default=100_000)
    options = parser.parse_args()
    folder = options.out / f"speed-{options.kind}-{options.rows}"
    measure = _measure if options.kind == "table" else _measure_references
    print(
        markdown([remembered(folder.with_suffix(".json"), lambda: measure(folder, options.rows))])
    )


if __name__ == "__main__":
    main()
