"""`pubn serve` over HTTP: agreement with `predict`, one row's latency, and eight busy clients.

Give it runs, each with new rows for it: RUN=FILE.csv or RUN=FOLDER_OF_IMAGES.
"""

import argparse
import base64
import http.client
import itertools
import json
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import psutil
from common import PUBN, markdown, timed

ROWS, CLIENTS = 500, 8


def predicted(run: str, path: Path) -> tuple[list, np.ndarray]:
    """The first rows as instances, and the probabilities that `predict` gives them."""
    with tempfile.TemporaryDirectory() as folder:
        timed([*PUBN, "predict", run, path, "--out", out := Path(folder, "scores.csv")])
        scores = pd.read_csv(out, nrows=ROWS)
    if path.is_dir():
        instances = [{"b64": base64.b64encode((path / n).read_bytes()).decode()} for n in scores.id]
    else:
        cells = pd.read_csv(path, dtype=str, keep_default_na=False, nrows=ROWS)
        instances = [{k: v or None for k, v in row.items()} for row in cells.to_dict("records")]
    return instances, scores.probability.to_numpy()


def measure(run: str, path: Path, seconds: float) -> dict:
    instances, expected = predicted(run, path)
    server = psutil.Popen([*PUBN, "serve", run, "--port", "0"], stdout=subprocess.PIPE, text=True)

    def asking(until: float, rows: list[int]) -> list[tuple[float, float]]:
        """Each request's seconds and its gap to `predict`, which is NaN for an error."""
        connection, found = http.client.HTTPConnection(address.netloc), []
        for row in rows:
            if (started := time.perf_counter()) > until:
                break
            connection.request("POST", address.path, json.dumps({"instances": [instances[row]]}))
            answer = json.load(connection.getresponse()).get("predictions", [{}])[0]
            gap = abs(answer.get("probability", np.nan) - expected[row])
            found.append((time.perf_counter() - started, gap))
        return found

    try:
        address, cpu = urlsplit(server.stdout.readline().strip()), sum(server.cpu_times()[:2])
        times, gaps = np.array(asking(np.inf, range(len(instances)))).T
        figures = {
            "Run": run,
            "Largest gap": f"{gaps.max():.1e}",
            "Median ms": round(1000 * np.median(times), 1),
            "CPU ms": round(1000 * (sum(server.cpu_times()[:2]) - cpu) / len(times), 1),
        }
        if not seconds:
            return figures
        until, megabytes = time.perf_counter() + seconds, []
        with ThreadPoolExecutor(CLIENTS) as pool:
            orders = (np.random.default_rng(n).permutation(len(instances)) for n in range(CLIENTS))
            clients = [pool.submit(asking, until, itertools.cycle(order)) for order in orders]
            for _ in range(6):
                time.sleep(seconds / 6)
                megabytes.append(server.memory_info().rss >> 20)
        gaps = np.concatenate([client.result() for client in clients])[:, 1]
        wrong = int((~(gaps < 1e-4)).sum())
        return figures | {"Requests": len(gaps), "Failed or wrong": wrong, "MB": megabytes}
    finally:
        server.terminate()
        server.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", metavar="RUN=INPUT")
    parser.add_argument("--seconds", type=float, default=60, help="of eight clients; 0 skips them")
    options = parser.parse_args()
    cases = (case.split("=") for case in options.cases)
    print(markdown([measure(run, Path(path), options.seconds) for run, path in cases]))


if __name__ == "__main__":
    main()
