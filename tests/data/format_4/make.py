"""How the files beside this one were made, with run format 4. Never make them again."""

import json
import pickle
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
from samples import leads

from keras_pubn import PUbNClassifier, Review
from keras_pubn.cli import main

COMMAND = "train leads.csv --label status --id id --found 0.3..0.5 --learner linear --out table"

rows = leads(200)
rows.drop(columns="truth").to_csv("leads.csv", index=False)
(new := leads(20, 1).drop(columns=["truth", "status"])).to_csv("new_leads.csv", index=False)
assert main(COMMAND.split()) == 0
assert main(["predict", "table", "new_leads.csv", "--reasons", "1", "--out", "expected.csv"]) == 0
sheet = (review := Review("table")).next(10)
truth = rows.truth[sheet["id"].astype(int)]
status = review.answer(sheet.assign(decision=np.where(truth, "positive", "negative")))
Path("status.json").write_text(json.dumps(status, indent=2) + "\n")

frame, new = pd.read_csv("leads.csv"), pd.read_csv("new_leads.csv")
estimator = PUbNClassifier(learner="linear", prior=(0.2, 0.4))
estimator.fit(frame.drop(columns=["id", "status"]), frame.status)
Path("frame.pickle").write_bytes(pickle.dumps(estimator))
pd.Series(estimator.predict_proba(new)[:, 1], name="probability").to_csv("expected_frame.csv")

shutil.rmtree("table/logs", ignore_errors=True)
for name in ("report.html", "ranked.csv", ".lock"):
    for path in Path("table").rglob(name):
        path.unlink()
for path in Path().rglob("*.json"):
    path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))
with closing(sqlite3.connect("table/review/review.sqlite", isolation_level=None)) as db:
    db.execute("UPDATE settings SET value = replace(value, ?, '')", [f"{Path.cwd()}/"])
    db.execute("VACUUM")
