"""How the run beside this file was made, with format 3 of RUN/review/. Never make it again."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

from collections_to_review import decided, write_ris

from keras_pubn import Review

write_ris("a.ris", [*range(20), 3])
write_ris("known.ris", [0])
Review.start("a.ris", "run", positives="known.ris", recall=0.9, stop="early")
ann, bob = (Review("run", reviewer=name) for name in ("Ann", "Bob"))
ann.answer(decided(ann.next(6)).assign(note=["Only adults", *[""] * 5]))
bob.answer(bob.next(6, second=True).assign(decision="negative"))
ann.answer(decided(ann.next(8, audit=True)))
bob.next(2).to_csv("open.csv", index=False)
Path("status.json").write_text(json.dumps(ann.status(), indent=2) + "\n")
ann.export("decisions.ris")

# Only what a review reads is kept, and with no path of the machine.
Path("run/report.html").unlink()
config, here = Path("run/config.json"), f"{Path.cwd()}/"
config.write_text(config.read_text().replace(here, ""))
with closing(sqlite3.connect("run/review/review.sqlite", isolation_level=None)) as db:
    db.execute("UPDATE settings SET value = replace(value, ?, '')", [here])
    db.execute("VACUUM")
