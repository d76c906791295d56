"""How the runs beside this file were made, with format 2 of RUN/review/. Never make them again.

Both runs took decisions, and only `first` has the audit. The row `twin` took the decision of 0033.
"""

from pathlib import Path

import pandas as pd
from collections_to_review import decided, retrain, table

from keras_pubn import Review

rows = table(range(70), labeled=10)
pd.concat([rows, rows[33:34].assign(id="twin", name="row1033")]).to_csv("rows.csv", index=False)
first = Review.start("rows.csv", "first", label="status", id="id", ignore=["name"])
first.answer({"0033": "negative"})
first.decisions()[["id", "decision"]].to_csv("before.csv", index=False)
retrain("first", "second")
Review("second", reviewer="Bob").answer({"0001": "negative"})
first.answer(decided(first.next(12, audit=True)).assign(note="late"))

# Only what a review reads is kept, and with no path of the machine.
for path in Path().glob("*/**/*.json"):
    path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))
for name in (".lock", "likeness.npz", "ranking.npz", "report.html", "rates.npz"):
    for path in Path().rglob(name):
        path.unlink()
