"""The rows of a trained run, as a review needs them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from keras_pubn.estimates.metrics import Interval
from keras_pubn.labeling.history import History
from keras_pubn.labeling.ledger import Ledger


@dataclass(frozen=True)
class Pool:
    """Each array has an entry for every row of the task."""

    ids: pd.Index
    roles: np.ndarray  # the fair labels, without any answer
    trained_on: np.ndarray  # the answers that the run was trained with, as roles
    chances: np.ndarray  # the run's, for the rows that were blank to it
    flagged: np.ndarray  # those of them that it calls positive
    clusters: np.ndarray
    remaining: Interval  # its estimate of the positives among them
    seed: int = 0

    def history(self, ledger: Ledger) -> History:
        return History.of(ledger, self.ids, self.roles, self.trained_on)

    def chances_along(self, ranked: np.ndarray) -> np.ndarray:
        """Rough chances for a new ranking: the run's own, dealt out in the new order."""
        return -np.sort(-self.chances[ranked])


@dataclass(frozen=True)
class Matrices:
    """The features of every row: dense ones, and for text the weights of its terms."""

    vectors: np.ndarray
    terms: sparse.csr_array | None = None
    is_text: bool = False  # the vectors say nothing but what the text does
