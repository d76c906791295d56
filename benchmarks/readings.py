"""Fits the two logistic models in keras_pubn/estimates/readings.py, and prints their weights.

Besides the eight ways it draws fair positives with random negatives, which must not pass for
checked rows. Develop on seeds under 100.
"""

import functools
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import arguments, remembered
from draws import CHECKED, WAYS, half_labeled, write_task
from sklearn.linear_model import LogisticRegression

from keras_pubn.config import make_config
from keras_pubn.progress import Progress
from keras_pubn.readers.open import load_task
from keras_pubn.runtime import load_tensorflow
from keras_pubn.training import readings

_UNITS = np.array([1, 1, 1, 1, 3, 3, 3])  # so that the penalty treats all signs alike


def signs(folder, name, way, seed):
    load_tensorflow()
    from keras_pubn.pipeline.plan import make_plan

    table, roles, _ = half_labeled(folder, name, seed, way)
    with tempfile.TemporaryDirectory() as scratch:
        write_task(path := Path(scratch, "task.csv"), table, roles)
        config = make_config({"input": str(path), "label": "label", "id": "id", "seed": seed})
        looks = make_plan(load_task(config), config, Progress()).look.looks
    return {
        "way": way,
        "weight": min(len(looks.positive.positive) / 100, 1) * (1.5 if way == "segment" else 1),
        "uneven": readings.signs_of_uneven(looks.positive),
        "checked": looks.between and readings.signs_of_checked(*looks),
    }


def fitted(tasks, name, ways, units):
    x = np.array(tasks[name].tolist()) * units
    model = LogisticRegression(C=5).fit(x, tasks.way.isin(ways), tasks.weight)
    return np.append(model.intercept_, model.coef_[0] * units).round(2).tolist()


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--tables-dir", type=Path, required=True, help="holds NAME.csv.gz")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 2])
    options, found = parser.parse_args(), []
    for seed in options.seeds:
        for name in sorted(path.name[:-7] for path in options.tables_dir.glob("*.csv.gz")):
            for way in sorted({*WAYS, "random_negatives"} - {"random"}):
                work = functools.partial(signs, options.tables_dir, name, way, seed)
                found.append(remembered(options.out / f"signs-{name}-{way}-{seed}.json", work))
    tasks = pd.DataFrame(found)
    print("checked", fitted(tasks.dropna(), "checked", CHECKED, _UNITS))
    print("uneven", fitted(tasks[~tasks.way.isin(CHECKED)], "uneven", ["obvious", "some_kinds"], 1))


if __name__ == "__main__":
    main()
