"""How long the review commands and the page take, on a made-up table of 20 columns."""

import json
import re
import resource
import signal
import subprocess
import time
import urllib.request

import numpy as np
import pandas as pd
from common import PUBN, remembered, timed, train
from draws import write_task
from sklearn.datasets import make_classification

from keras_pubn.roles import NEGATIVE, POSITIVE, UNLABELED


def speed(out, rows):
    return remembered(out / f"speed-{rows}.json", lambda: _measure(out / f"speed-{rows}", rows))


def _measure(folder, rows):
    x, truth = make_classification(rows, n_informative=8, weights=[0.9], random_state=0)
    roles = np.full(rows, UNLABELED)
    roles[np.flatnonzero(truth)[:300]], roles[np.flatnonzero(truth == 0)[:300]] = POSITIVE, NEGATIVE
    folder.mkdir(parents=True, exist_ok=True)
    write_task(folder / "train.csv", pd.DataFrame(x.round(4)).add_prefix("x"), roles)
    run, sheet = folder / "run", folder / "batch.csv"
    train(run, folder / "train.csv", "--label", "label", "--id", "id", "--learner", "linear")
    words = np.where(truth, "positive", "negative")
    figures = {"rows": rows}
    for flags in (["--audit"], []):
        figures[" ".join(["next", *flags])] = _seconds("next", run, "--out", sheet, *flags)
        ids = pd.read_csv(sheet)[["id"]]
        ids.assign(decision=words[ids["id"]]).to_csv(sheet, index=False)
        figures["answer"] = _seconds("answer", run, sheet)
    return figures | {"status": _seconds("status", run)} | _page(run, words)


def _seconds(*arguments):
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    waited = timed([*PUBN, *arguments])["seconds"]
    return f"{waited} ({sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before:.1f} CPU)"


def _page(run, words):
    """From sending a decision to having the next row, with a decision every half second."""
    with subprocess.Popen([*PUBN, "review", run], stdout=subprocess.PIPE, text=True) as server:
        try:
            address, waits = re.search(r"http\S+", server.stdout.readline())[0], []
            row = _call(address + "next")["row"]
            for _ in range(30):
                started = time.monotonic()
                said = {"id": row["id"], "how": row["how"], "decision": words[int(row["id"])]}
                row = _call(address + "decisions", json.dumps(said).encode())["row"]
                waits.append(time.monotonic() - started)
                _call(address + "progress")
                time.sleep(0.5)
        finally:
            server.send_signal(signal.SIGINT)
    return {"page, median": round(np.median(waits), 3), "page, slowest": round(max(waits), 3)}


def _call(address, body=None):
    request = urllib.request.Request(address, body, {"Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return json.load(response)
