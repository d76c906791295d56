"""report.html once a review has begun, drawn whole from its present state."""

from collections.abc import Mapping
from importlib import resources
from typing import Any

import numpy as np
from scipy.special import betaincinv

from keras_pubn.groups import POSITIVE, UNLABELED
from keras_pubn.review import methods, words
from keras_pubn.review.history import History
from keras_pubn.review.pool import Pool
from keras_pubn.review.record import Decided, Joined
from keras_pubn.review.store import Store
from keras_pubn.runs.report import plots
from keras_pubn.runs.report.templates import templates

_TOP_ROWS = 10
_MOST_BINS, _BIN_ROWS = 5, 10
_TEMPLATE = templates().from_string(
    resources.files("keras_pubn.review").joinpath("report.html").read_text("utf-8")
)


def draw(
    store: Store, history: History, status: Mapping[str, Any], ranked: np.ndarray | None
) -> str | None:
    """None while the training's own report still holds. `ranked` is the latest ranking, if any."""
    pool, about, events = store.pool, store.about, history.record.events
    changes = [event.time for event in events if isinstance(event, Decided | Joined)]
    if len(changes) == 1 and not status["warnings"] and (pool.places >= 0).any():
        return None
    if ranked is None:
        ranked = np.argsort(pool.places)[(pool.places < 0).sum() :]
    top = store.cells(ranked[history.known[ranked] == UNLABELED][:_TOP_ROWS]).set_index("id")
    flow = methods.Flow.of(pool, history, about.found)
    return _TEMPLATE.render(
        status=status,
        words=words,
        run=str(store.run.folder),
        date=max(changes)[:16].replace("T", " "),
        is_papers=about.kind == "papers",
        stages=methods.stages(flow, status, about.kind),
        paragraph=methods.paragraph(flow, status, about.kind),
        top=top[about.model_columns].to_dict("index"),  # People pass this page on.
        calibration=calibration(pool, history),
        model=store.get("model_report"),
    )


def calibration(pool: Pool, history: History) -> plots.Plot | None:
    """The run's chances against the random answers that it was not trained on, in bins by chance.

    An audit's row counts for as many rows as it stands for.
    """
    weights = np.ones(len(pool.ids))
    for sample in history.samples:
        weights[sample.drawn] = sample.weights()[sample.drawn]
    rows = np.unique(history.at_random)
    rows = rows[history.answered[rows] & (pool.places[rows] >= 0)]
    if len(rows) < 2:
        return None
    points, bins = [], int(np.clip(len(rows) // _BIN_ROWS, 2, _MOST_BINS))
    for own in np.array_split(rows[np.argsort(pool.chances[rows])], bins):
        shares = weights[own] / weights[own].sum()
        rate, size = shares @ (history.known[own] == POSITIVE), 1 / (shares @ shares)
        low, high = betaincinv(rate * size + 0.5, (1 - rate) * size + 0.5, [0.05, 0.95])
        points.append((shares @ pool.chances[own], rate, min(low, rate), max(high, rate)))
    chances, rates, *band = np.transpose(points)
    end = min(1.1 * float(np.max(points)), 1)
    return plots.Plot(
        plots.Axis("the model's chance", ".0%", 0, end),
        plots.Axis("share positive", ".0%", 0, end),
        [
            plots.Line("of your random answers", plots.BLUE, chances, rates, (band[0], band[1])),
            plots.Line("if the chances are right", plots.GRAY, [0, end], [0, end], dashed=True),
        ],
    )
