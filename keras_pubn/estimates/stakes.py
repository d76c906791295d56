"""The figures of --value, --cost and --by: what the positives that are left are worth, and where.

Arrays have an entry for each undecided row. `positives` is how many the model learned from.
"""

from typing import Any

import numpy as np
import pandas as pd

from keras_pubn.estimates.counts import Remaining


def what_pays(left: Remaining, values: np.ndarray, cost: float, positives: float) -> dict[str, Any]:
    """Count the rows whose expected value is above the cost of checking one, and their gain."""
    pays = left.probabilities * values > cost
    value = left.total(values * pays, positives)
    gain = {end: amount - cost * int(pays.sum()) for end, amount in value.items()}
    return {"per_row": cost, "rows": int(pays.sum()), "gain": gain}


def by_level(
    left: Remaining,
    levels: pd.Categorical,
    flagged: np.ndarray,
    values: np.ndarray | None,
    positives: float,
) -> list[dict[str, Any]]:
    """Give the figures of each level of a column. The level with the most left comes first."""
    found: list[dict[str, Any]] = []
    for code in np.unique(levels.codes):
        own = levels.codes == code
        quality = left.quality(flagged, own, positives)
        level = {
            "level": levels.categories[code],
            "rows": int(own.sum()),
            "remaining": left.total(1.0 * own, positives),
            "flagged": int(flagged[own].sum()),
            "precision": quality["precision"],
            "recall": quality["recall"],
        }
        if values is not None:
            level["value_left"] = left.total(values * own, positives)
        found.append(level)
    return sorted(found, key=lambda level: -level["remaining"]["value"])
