"""How the files beside this one were made, with release 0.2.0. Never make them again."""

import pickle
import shutil
from pathlib import Path
from unittest import mock

import pandas as pd
from keras_pubn.learners.neural.checkpoints import Checkpoints
from samples import leads, messages

from keras_pubn import PUbNClassifier
from keras_pubn.cli import main

SETTINGS = {"folds": 1, "epochs": 3, "steps_per_epoch": 20, "width": 8, "checkpoint_seconds": 0}
COMMAND = (
    "train leads.csv --label status --id id --type shop=category --ignore note "
    "--prior 0.3 --rho 0.3 --set baselines=false learning_rate=0.02 "
) + " ".join(f"{key}={value}" for key, value in SETTINGS.items())


def table(count, seed):
    rows = leads(count, seed).drop(columns="truth")
    return rows.assign(
        shop=[f"s{n % 210}" for n in range(count)], note=messages(count, seed + 1)[0]
    )


def stopping(checkpoints, key, state, save=Checkpoints.save):
    save(checkpoints, key, state)
    if key.startswith("pubn"):
        raise KeyboardInterrupt


table(640, 0).to_csv("leads.csv", index=False)
new = table(20, 1).drop(columns="status")
new.loc[0, ["city", "shop"]], new.loc[1, ["2nd score", "joined", "note"]] = "Lima", None
new.to_csv("new_leads.csv", index=False)
Path("command.txt").write_text(COMMAND + "\n")
assert main(f"{COMMAND} --out table".split()) == 0
assert main("predict table new_leads.csv --reasons 1 --out expected.csv".split()) == 0  # noqa: SIM905
with mock.patch.object(Checkpoints, "save", stopping):
    assert main(f"{COMMAND} --out interrupted".split()) == 130

frame, new = pd.read_csv("leads.csv").head(150), pd.read_csv("new_leads.csv")
estimator = PUbNClassifier(learner="linear", prior=0.3, rho=0.3, settings=SETTINGS)
estimator.fit(frame.drop(columns=["id", "status"]), frame.status)
Path("frame.pickle").write_bytes(pickle.dumps(estimator))
pd.Series(estimator.predict_proba(new)[:, 1], name="probability").to_csv("expected_frame.csv")

# tests/data/review_1 has the review's folder.
for folder in ("table/logs", "table/review", "interrupted/logs"):
    shutil.rmtree(folder)
for name in ("table/report.html", "table/ranked.csv"):
    Path(name).unlink()
for path in Path().rglob("*.json"):
    path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))
