"""Whether warnings about changed data come when they should, and whether reasons are faithful."""

import json
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import arguments, markdown, remembered

from keras_pubn import PUbNClassifier, PUbNError

MOST_ROWS, CHANGED_ROWS, EXPLAINED_ROWS = 8000, 1000, 200
DRIFT = ("drift_", "flagged_share")


def trained_on_half(table, y, generator, settings):
    """A model of a random half with 60% of its positives labeled, at most 300; and the rest."""
    order = generator.permutation(len(table))[:MOST_ROWS]
    old, new = np.array_split(order, 2)
    labels = np.full(len(old), -1)
    for label, share in ((1, 0.6), (0, 0.1)):
        rows = np.flatnonzero(y[old] == label)
        labels[rows[: min(300, int(share * len(rows)))]] = label
    model = PUbNClassifier(random_state=0, settings=settings).fit(table.iloc[old], labels)
    return model, table.iloc[new]


def predicted(model, rows):
    """The predictions, and the warnings about changed data."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        flags = model.predict(rows)
    return flags, [str(w.message) for w in caught if str(w.message).startswith(DRIFT)]


def changes(cells, kind):
    yield "emptied", ""
    if kind == "number":
        for factor in (0.01, 1.6, 100):
            yield f"times {factor}", pd.to_numeric(cells, errors="coerce") * factor
    elif kind in ("category", "boolean"):
        yield "renamed", cells.mask(cells != "", "x" + cells)


def drift(model, new):
    alarms, rows = predicted(model, new)[1], new[:CHANGED_ROWS]
    before, moving, missed = model.predict(rows), 0, []
    for column in model._scorer.preprocessor.schema.columns:
        for change, cells in changes(rows[column.name], column.type):
            try:
                after, said = predicted(model, rows.assign(**{column.name: cells}))
            except PUbNError as error:
                after, said = 1 - before, [str(error)]
            if (before != after).mean() >= 0.05:
                moving += 1
                if not any(repr(column.name) in message for message in said):
                    missed.append(f"{column.name} {change}")
    return {"false alarms": alarms, "moving changes": moving, "missed": missed}


def first_reasons(model, new):
    """The flagged rows that have a reason, and its column and word."""
    rows = new[model.predict(new) == 1][:EXPLAINED_ROWS]
    reasons = model.explain(rows, reasons=1).reason_1
    parts = reasons.str.extract(r"^(?P<column>.*?) (?:= |is blank|contains '(?P<word>.*)')")
    return rows, parts


def without(row, column, word):
    if pd.isna(word):
        return {**row, column: ""}
    return {**row, column: re.sub(rf"(?i)(?<![^\W_]){re.escape(word)}(?![^\W_])", "", row[column])}


def drops(model, new, generator):
    """The mean fall in log-odds without the first reason, and without a random column or word."""
    rows, parts = first_reasons(model, new)
    rows, parts = rows[parts.column.notna()], parts[parts.column.notna()]
    first, random = [], []
    for row, (column, word) in zip(rows.to_dict("records"), parts.to_numpy(), strict=True):
        first.append(without(row, column, word))
        if pd.isna(word):
            random.append(without(row, generator.choice(list(row)), None))
        else:
            random.append(without(row, column, generator.choice(re.findall(r"\w+", row[column]))))
    figures = {"rows": len(rows)}
    for name, changed in (("first reason", first), ("random", random)) if len(rows) else ():
        fall = model.decision_function(rows) - model.decision_function(pd.DataFrame(changed))
        figures[name] = round(float(fall.mean()), 2)
    return figures


def real(path, generator, settings):
    table = pd.read_csv(path, dtype=str, keep_default_na=False)
    y = table.pop("y").astype(int).to_numpy()
    model, new = trained_on_half(table, y, generator, settings)
    return drift(model, new) | drops(model, new, generator)


def made_up_table(count, generator):
    table = pd.DataFrame(generator.lognormal(size=(count, 14)).round(3)).add_prefix("n")
    return table.assign(**{f"c{at}": generator.choice(list("abcde"), count) for at in range(6)})


def known_rules(generator):
    """Each rule's name, rows, truth, and columns or words."""
    t = made_up_table(6000, generator)
    yield "a number and a level", t, (t.n0 > 1) & t.c0.isin(["a", "b"]), {"n0", "c0"}
    yield "either of two", t, (t.n1 > 4) | (t.c1 == "e"), {"n1", "c1"}
    yield "two that must differ", t, (t.n2 > 1.5) != (t.n3 > 1.5), {"n2", "n3"}
    words, weights = [f"w{n}" for n in range(2000)], 1 / np.arange(10, 2010)
    drawn = generator.choice(words, (6000, 30), p=weights / weights.sum())
    texts = pd.DataFrame({"text": [" ".join(row) for row in drawn]})
    for name, rule in (("any of three words", words[50:53]), ("any of ten", words[200:210])):
        yield name, texts, np.isin(drawn, rule).any(axis=1), set(rule)


def made_up(table, truth, rule, generator, settings):
    model, new = trained_on_half(table, np.asarray(truth, int), generator, settings)
    rows, parts = first_reasons(model, new)
    right, follows = parts.word.fillna(parts.column).isin(rule), np.asarray(truth)[rows.index]
    return {
        "flagged rows": len(rows),
        "first reason is of the rule": f"{right.mean():.1%}",
        "flagged rows that follow the rule": f"{follows.mean():.1%}",
        "first reason is of the rule, among those": f"{right[follows].mean():.1%}",
    }


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--tables-dir", type=Path, required=True, help="NAME.csv.gz, truth in y")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--settings", type=json.loads, help="config keys, as JSON")
    args = parser.parse_args()
    warnings.simplefilter("ignore")

    def measured(name, measure, *data):
        path, generator = (
            args.out / f"work-list-{args.seed}" / f"{name}.json",
            np.random.default_rng([args.seed, 1]),
        )
        return {"data": name} | remembered(path, lambda: measure(*data, generator, args.settings))

    rules = known_rules(np.random.default_rng(args.seed))
    print(markdown([measured(name, made_up, *rest) for name, *rest in rules]))
    paths = sorted(args.tables_dir.glob("*.csv.gz"))
    print(markdown([measured(path.name.partition(".")[0], real, path) for path in paths]))
