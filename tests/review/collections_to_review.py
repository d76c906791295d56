"""Made-up searches and tables, and a training that takes no time."""

import functools
from pathlib import Path

import numpy as np
import pandas as pd

from keras_pubn.cli.flags import configure
from keras_pubn.estimates.posterior import rates_around
from keras_pubn.estimates.proportions import Proportion
from keras_pubn.review import collecting, retraining, starting
from keras_pubn.review.session import Session
from keras_pubn.runs.folder import Run

TOPIC = "nudge reminder default prescribing clinician feedback alert antibiotic".split()  # noqa: SIM905


@functools.cache
def paper(number):
    """Every sixth is on the topic."""
    generator = np.random.default_rng(number)
    words = ["".join(generator.choice(list("abcdeg"), 3)) for _ in range(36)]
    if number % 6 == 0:
        words[0], words[10:14] = generator.choice(TOPIC), generator.choice(TOPIC, 4)
    return {
        "title": f"{' '.join(words[:6]).capitalize()} trial{number}",
        "abstract": " ".join(words[6:]),
        "authors": f"Écrivain{words[7]}, A.",
        "year": str(2000 + number % 20),
        "doi": f"10.1000/p{number}",
    }


def write_ris(path, numbers):
    tags = {"title": "TI", "abstract": "AB", "authors": "AU", "year": "PY", "doi": "DO"}
    lines = [
        [
            "TY  - JOUR",
            *(f"{tags[k]}  - {v}" for k, v in paper(n).items()),
            f"C1  - own {n}",
            "ER  - ",
        ]
        for n in numbers
    ]
    Path(path).write_text("\n\n".join(map("\n".join, lines)) + "\n", "utf-8")


def write_medline(path, numbers):
    text = "PMID- {n}\nTI  - {title}.\nAB  - {abstract}\nFAU - {authors}\nDP  - {year} Jan\n"
    text += "AID - {doi} [doi]\n"
    Path(path).write_text("\n".join(text.format(n=900 + n, **paper(n)) for n in numbers), "utf-8")


def truth_of_papers(sheet):
    numbers = sheet["doi"].str.rpartition("p")[2].astype(int)
    return np.where(numbers % 6 == 0, "positive", "negative")


def table(numbers, labeled=0):
    """Every fifth is positive. `name` says which row it is, whatever its ID."""
    x = np.array([np.random.default_rng(n).normal(size=3) + 4 * (n % 5 == 0) for n in numbers])
    rows = pd.DataFrame(x.round(3)).add_prefix("x").assign(name=[f"row{n}" for n in numbers])
    status = ["positive" if n % 5 == 0 and n < 5 * labeled else "" for n in numbers]
    return rows.assign(id=[f"{n:04d}" for n in numbers], status=status)


def truth_of_rows(sheet):
    return np.where(sheet["name"].str[3:].astype(int) % 5 == 0, "positive", "negative")


def decided(sheet):
    return sheet.assign(decision=(truth_of_papers if "doi" in sheet else truth_of_rows)(sheet))


def until_stop(review, count=40):
    while not (status := review.answer(decided(review.next(count))))["stop"]:
        pass
    return status


def events(run="run"):
    return Session(Run(Path(run))).store.log().events


def retrain(earlier, out, meanwhile=None, opens=True):
    """All that `pubn train --from` does to a review, with a model that knows nothing.

    Unless it `opens` the new run, it is as if it were killed as soon as that was finished.
    """
    config, run = configure({"from": str(earlier)}).config, Run(Path(out))
    run.folder.mkdir(exist_ok=True)
    answered = retraining.load_answers(collecting.load_task(config), config)
    task, blank = answered.task, len(answered.task.undecided)
    model = starting.ModelOutput(
        vectors=[np.eye(task.size, 2)],
        vector_columns=[],
        remaining={"value": 1, "low": 0, "high": blank},
        rates=rates_around(np.full(blank, 0.1), Proportion(0.1, 0, 1)),
        scores=np.zeros(task.size),
        probabilities=np.full(blank, 0.1),
        flagged=np.zeros(blank, bool),
        ranks=np.arange(blank),
    )
    review = answered.review
    store = starting.create(run, task, config, review.corpus.ids, model=model, carried=review)
    run.save_config(config.replace(answers=str(store.trained_on)))
    result = Run(Path(earlier)).result.read_bytes()
    if meanwhile:
        meanwhile()
    run.result.write_bytes(result)
    if opens:
        retraining.move_review(run, answered.review)
    return answered
