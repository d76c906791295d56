# %% [markdown]
# # From a half-labeled table to a served model
#
# Run this file as a script, or cell by cell in an editor that knows `# %%`. The data is the
# Wisconsin breast cancer table (Wolberg, Street and Mangasarian), which ships with scikit-learn.
# Its true labels only stand in for the person who reviews, and check the estimates.

# %%
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.request import urlopen

import numpy as np
from sklearn.datasets import load_breast_cancer

from keras_pubn import Review
from keras_pubn.cli import main

folder = Path(tempfile.mkdtemp(prefix="screening-"))
print("The files go to", folder)

# %% [markdown]
# ## 1. Hide most labels
# A third of the malignant tumours are confirmed. Of the benign ones, only the smallest were ruled
# out, so the negatives are biased. All other rows are unlabeled.

# %%
table, benign = load_breast_cancer(return_X_y=True, as_frame=True)
malignant = (benign == 0).to_numpy()
confirmed = malignant & (np.random.default_rng(0).random(len(table)) < 1 / 3)
ruled_out = ~malignant & (table["mean radius"] < 11)
status = np.select([confirmed, ruled_out], ["positive", "negative"], "")
table.assign(status=status).to_csv(folder / "tumours.csv", index_label="id")
hidden = (malignant & ~confirmed).sum()

# %% [markdown]
# ## 2. Train
# `main` is the `pubn` command. From labels alone, the count of the positives left is a wide range.

# %%
data, run, final = (str(folder / name) for name in ("tumours.csv", "run", "final"))
main(["train", data, "--label", "status", "--id", "id", "--out", run])
print(f"In truth, {hidden} positives are left.")

# %% [markdown]
# ## 3. Answer 50 rows
# A person would do this on the page of `pubn review`. The answers find positives, and narrow the
# count.

# %%
review = Review(run)
sheet = review.next(50)
sheet["decision"] = np.where(malignant[sheet["id"].astype(int)], "positive", "negative")
state = review.answer(sheet)
left = state["remaining"]
print(f"Found {state['found']}. Between {left['low']:.0f} and {left['high']:.0f} are left.")
print(f"In truth, {hidden - state['found']} are.")

# %% [markdown]
# ## 4. Train again with the answers

# %%
main(["train", "--from", run, "--out", final])

# %% [markdown]
# ## 5. Serve the model, and ask it about two tumours
# The server prints its address once it is ready. `--port 0` picks a free port.

# %%
command = [sys.executable, "-m", "keras_pubn", "serve", final, "--port", "0"]
with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
    try:
        words = (word for line in server.stdout for word in line.split())
        address = next(word for word in words if word.endswith(":predict"))
        request = {"instances": table.loc[[0, 19]].to_dict("records")}
        with urlopen(address, json.dumps(request).encode()) as response:
            predictions = json.load(response)["predictions"]
    finally:
        server.terminate()
for row, prediction in zip([0, 19], predictions, strict=True):
    print(f"Row {row} is {'malignant' if malignant[row] else 'benign'}:", prediction)
