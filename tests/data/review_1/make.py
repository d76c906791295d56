"""How the run beside this file was made, with format 1 of RUN/review/. Never make it again."""

import json
import shutil
from pathlib import Path

from samples import leads, messages

from keras_pubn import Review
from keras_pubn.cli import main

table = leads(400).assign(note=messages(400)[0])
truth = table.set_index("id").pop("truth")
table.drop(columns="truth").to_csv("leads.csv", index=False)
main("train leads.csv --label status --id id --learner linear --type note=text --out run".split())  # noqa: SIM905

# Only what a review reads is kept, and with no path of the machine.
for path in Path("run").iterdir():
    if path.name not in ("config.json", "result.json", "review"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
for path in (Path("run/config.json"), Path("run/review/review.json")):
    path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))

review = Review("run")
for count, audit in ((10, False), (40, True)):
    ids = review.next(count, audit)["id"]
    words = truth[ids].map({1: "positive", 0: "negative"})
    review.answer({**words, ids[1]: "skip"})
review.answer({ids[0]: "negative" if truth[ids[0]] else "positive"})
Path("status.json").write_text(json.dumps(review.status(), indent=2) + "\n")
review.decisions()[["id", "decision"]].to_csv("decisions.csv", index=False)
for name in (".lock", "ranking.npz", "likeness.npz"):
    Path("run/review", name).unlink(missing_ok=True)
