"""How the run beside this file was made, with format 2 of RUN/review/. Never make it again."""

import json
from pathlib import Path

from collections_to_review import decided, write_medline, write_ris

from keras_pubn import Review

write_ris("a.ris", range(20))
write_medline("b.nbib", range(16, 26))
write_ris("known.ris", [0])
Review.start("a.ris", "run", positives="known.ris")
ann, bob = (Review("run", reviewer=name) for name in ("Ann", "Bob"))
ann.answer(decided(ann.next(6)).assign(note=["Only adults", *[""] * 5]))
bob.answer(bob.next(6, second=True).assign(decision="negative"))
ann.add("b.nbib")
ann.answer(decided(ann.next(12, audit=True)))
bob.next(2).to_csv("open.csv", index=False)
Path("status.json").write_text(json.dumps(ann.status(), indent=2) + "\n")
ann.export("decisions.ris")

# Only what a review reads is kept, and with no path of the machine.
for path in (Path("run/config.json"), Path("run/review/review.json")):
    path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))
for name in (".lock", "exports.json", "ranking.npz", "report.html"):
    for path in Path("run").rglob(name):
        path.unlink()
