"""Does the search pick well? The test error of every trial of the paper's grid on mnist_135."""

import functools
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import arguments, remembered

from keras_pubn.runtime import load_tensorflow


def measure(data_dir: Path) -> dict[str, Any]:
    load_tensorflow()
    from keras_pubn.config import Search, make_config, read_config
    from keras_pubn.console import Monitor
    from keras_pubn.learners.neural.checkpoints import Checkpoints
    from keras_pubn.learners.neural.devices import choose_strategy
    from keras_pubn.pipeline import fit as fitting
    from keras_pubn.pipeline import plan as preparation
    from keras_pubn.pipeline import search, spaces
    from keras_pubn.readers.paper_sampling import draw_task
    from keras_pubn.runs import saving as workflow
    from keras_pubn.runs.folder import Run

    config = make_config(read_config("mnist_135") | {"recipe": "paper", "data_dir": str(data_dir)})
    (task, test), strategy, quiet = draw_task(config), choose_strategy("auto"), Monitor()
    prepared = preparation.prepare(task, spaces.with_full_space(config, Search()), quiet)
    with tempfile.TemporaryDirectory() as folder:
        run = Run(Path(folder))
        search.search(prepared, run, strategy, quiet)
        # The search has chosen. Only now do its trials, from their checkpoints, meet the test set.
        trials, errors = pd.read_csv(run.folder / "trials.csv"), []
        for settings in trials[list(spaces.full_space("pubn", {}, set()))].to_dict("records"):
            trial = prepared.with_settings(**settings)
            scorer = fitting.fit(trial, strategy, Checkpoints(run.checkpoint), quiet).scorer
            errors.append(100 * workflow.measure(scorer, test, quiet)["error"])
    return {"errors": errors}


def main() -> None:
    options = arguments(__doc__).parse_args()
    errors = remembered(options.out / "search.json", functools.partial(measure, options.data_dir))[
        "errors"
    ]
    best, median, worst = np.quantile(errors, [0, 0.5, 1])
    print(f"picked {errors[0]:.2f}, best {best:.2f}, median {median:.2f}, worst {worst:.2f}")


if __name__ == "__main__":
    main()
