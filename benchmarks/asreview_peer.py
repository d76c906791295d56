"""ASReview's default model on one task. Run by a Python that has asreview, for review.py.

Prints, as JSON, whether each row that it read was positive, up to 95% of the hidden positives.
"""

import json
import sys
from types import SimpleNamespace

import asreview
import numpy as np
import pandas as pd
from asreview.models.models import get_ai_config

table_path, arrays_path, batch = sys.argv[1:]
table, arrays = pd.read_csv(table_path, keep_default_na=False), np.load(arrays_path)
truth, labeled = arrays["truth"], np.flatnonzero(table["label"] != "")
known, is_text = truth[labeled].sum(), "abstract" in table
enough = known + 0.95 * (truth.sum() - known)

cycle = asreview.ActiveLearningCycle.from_meta(get_ai_config()["value"])
cycle.n_query = int(batch)
simulation = asreview.Simulate(
    table if is_text else arrays["points"],
    truth,
    cycle,
    stopper=SimpleNamespace(stop=lambda results, _: results["label"].sum() >= enough),
    skip_transform=not is_text,
    print_progress=False,
)
simulation.label(labeled)
simulation.review()
hits = simulation._results["label"][len(labeled) :].astype(int).tolist()
print(json.dumps({"version": asreview.__version__, "hits": hits}))
