"""How well π, precision, recall and probabilities are estimated without true labels."""

import functools
from argparse import Namespace
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
from common import arguments, markdown, remembered
from tasks import READY, SPECS, draw

from keras_pubn.runtime import load_tensorflow

# The estimates are under test here, and not the classifier, so images train briefly.
_BRIEFLY = {"refine_rounds": 0, "steps_per_epoch": 25}


def measure(name: str, options: Namespace) -> dict[str, Any]:
    load_tensorflow()
    import rival_priors

    from keras_pubn import PUbNClassifier
    from keras_pubn.config import make_config
    from keras_pubn.console import Monitor
    from keras_pubn.data.labels import roles_from_python
    from keras_pubn.pipeline.plan import prepare
    from keras_pubn.readers.open import python_task

    task = draw(name, options.seed, options.data_dir, options.tasks_dir)
    config = make_config({"sampling": task.sampling, "seed": options.seed, "sparsity": 0.0})
    rows = python_task(task.x, roles_from_python(task.y), config, own_network=False)
    prepared = prepare(rows, config, Monitor())

    settings = {} if isinstance(task.x, pd.DataFrame) else _BRIEFLY
    given = {"prior": task.prior, "sampling": task.sampling, "random_state": options.seed}
    model = PUbNClassifier(settings=settings, **given).fit(task.x, task.y)
    probability, truth = model.predict_proba(task.test_x)[:, 1], task.test_truth
    # The test rows are weighted to the population's share of positives.
    weight = np.where(truth, task.prior / truth.sum(), (1 - task.prior) / (~truth).sum())
    flagged, bins = weight * (probability >= 0.5), np.minimum(10 * probability, 9).astype(int)
    hits = flagged[truth].sum()
    true = {"precision": hits / max(flagged.sum(), 1e-12), "recall": hits / task.prior}
    return {
        "truth": task.prior,
        "ours": asdict(prepared.prior),
        "rivals": rival_priors.estimates(prepared),
        "gaps": {key: model.result_["estimated"][key]["value"] - true[key] for key in true},
        "calibration": np.abs(np.bincount(bins, weight * (probability - truth))).sum(),
    }


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--seed", type=int, default=0)
    options, rows, errors, figures = parser.parse_args(), [], [], []
    for name in [*READY, *SPECS]:
        path = options.out / f"prior-{name}-{options.seed}.json"
        found = remembered(path, functools.partial(measure, name, options))
        truth, ours, gaps = found["truth"], found["ours"], found["gaps"]
        covered = ours["low"] <= truth <= ours["high"]
        errors.append({k: v - truth for k, v in {"ours": ours["value"], **found["rivals"]}.items()})
        width = ours["high"] - ours["low"]
        figures.append({"covered": covered, "width": width, **gaps, "ECE": found["calibration"]})
        marks = "†" * ours["upper_bound_only"] + " **missed**" * (not covered)
        rows.append(
            {
                "Task": name,
                "Sampling": SPECS[name].sampling if name in SPECS else "pooled",
                "π": f"{truth:.2f}",
                "Estimate": "{value:.2f} ({low:.2f} to {high:.2f})".format(**ours) + marks,
                **{f"{key.title()} gap": f"{gap:+.3f}" for key, gap in gaps.items()},
                "ECE": f"{found['calibration']:.3f}",
            }
        )
    print(markdown(rows))
    for table in (errors, figures):
        print(markdown([pd.DataFrame(table).abs().mean().round(3).to_dict()]))


if __name__ == "__main__":
    main()
