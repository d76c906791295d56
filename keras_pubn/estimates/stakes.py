"""What is at stake among the undecided rows: their value, what pays, and each level's part."""

from typing import Any

import numpy as np
import pandas as pd

from keras_pubn.estimates.counts import Left
from keras_pubn.estimates.metrics import Interval


def what_pays(left: Left, values: np.ndarray, cost: float, positives: float) -> dict[str, Any]:
    """Checking a row pays if its chance times its value is above the cost."""
    pays = left.chances * values > cost
    value = left.total(values * pays, positives)
    gain = {end: amount - cost * int(pays.sum()) for end, amount in value.items()}
    return {"per_row": cost, "rows": int(pays.sum()), "gain": gain}


def by_level(
    left: Left,
    levels: pd.Categorical,
    flagged: np.ndarray,
    values: np.ndarray | None,
    positives: float,
) -> list[dict[str, Any]]:
    """The level with the most left comes first."""

    def of(name: str, own: np.ndarray) -> dict[str, Any]:
        quality = left.quality(flagged, own, positives)
        value: dict[str, Interval] = {}
        if values is not None:
            value["value_left"] = left.total(values * own, positives)
        return {
            "level": name,
            "rows": int(own.sum()),
            "remaining": left.total(1.0 * own, positives),
            "flagged": int(flagged[own].sum()),
            **{figure: quality[figure] for figure in ("precision", "recall")},
            **value,
        }

    found = [of(levels.categories[code], levels.codes == code) for code in np.unique(levels.codes)]
    return sorted(found, key=lambda level: -level["remaining"]["value"])
