"""How the files beside this one were made, with release 0.3.0. Never make them again."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
from samples import leads

from keras_pubn import PUbNClassifier, Review
from keras_pubn.cli import main

SETTINGS = {"folds": 3, "epochs": 2, "steps_per_epoch": 20, "width": 8, "leaf_scale": 4.0}
COMMAND = "train leads.csv --label status --id id --labeled-by checked --by city --out table --set "

rows = leads(200)
rows.drop(columns="truth").to_csv("leads.csv", index=False)
(new := leads(20, 1).drop(columns=["truth", "status"])).to_csv("new_leads.csv", index=False)
assert main([*COMMAND.split(), *(f"{key}={value}" for key, value in SETTINGS.items())]) == 0
assert main("predict table new_leads.csv --reasons 1 --out expected.csv".split()) == 0  # noqa: SIM905
sheet = (review := Review("table")).next(10)
truth = rows.truth[sheet["id"].astype(int)]
status = review.answer(sheet.assign(decision=np.where(truth, "positive", "negative")))
Path("status.json").write_text(json.dumps(status, indent=2) + "\n")

frame, new = pd.read_csv("leads.csv"), pd.read_csv("new_leads.csv")
estimator = PUbNClassifier(learner="linear", settings=SETTINGS)
estimator.fit(frame.drop(columns=["id", "status"]), frame.status)
Path("frame.pickle").write_bytes(pickle.dumps(estimator))
pd.Series(estimator.predict_proba(new)[:, 1], name="probability").to_csv("expected_frame.csv")

shutil.rmtree("table/logs")
for name in ("report.html", "ranked.csv", ".lock", "ranking.npz"):
    for path in Path("table").rglob(name):
        path.unlink()
for path in Path().rglob("*.json"):
    path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))
