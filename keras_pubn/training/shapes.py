"""Which ROC curves explain how a labeled group's scores spread over the ranks of U.

A cut that keeps the share t of the labeled kind keeps π·t + (1 − π)·f(t) of U, where f is the ROC
curve of the two kinds. The curves here are binormal: Φ⁻¹(f) = (1 − tilt)·Φ⁻¹(t) − separation. A
tilt above 0 lets the other kind reach into the very top, and one below 0 keeps it out.
"""

import numpy as np
from scipy.special import ndtr

from keras_pubn.roles import Worth

_LEVELS = np.linspace(0, 0.98, 15)[1:]
SEPARATION, _TILT = (
    grid.ravel() for grid in np.meshgrid(np.geomspace(0.4, 6, 20), np.linspace(-0.45, 0.55, 11))
)
_Z = np.concatenate([[-40], np.linspace(-4, 4, 80), [40]])
_RECALL, _FALSE_ALARMS = ndtr(_Z), ndtr(np.outer(1 - _TILT, _Z) - SEPARATION[:, None])
# Most real curves are of a middling separation, and some tasks are all but separable.
_BELIEF = np.exp(-((np.log(SEPARATION / 2.0) / 0.3) ** 2) / 2) + 0.5 * (SEPARATION > 3.5)
_LOG_BELIEF = np.log(_BELIEF) - ((_TILT - 0.1) / 0.2) ** 2 / 2
# The evidence is lessened and capped, since even many shapes are only a model.
_TRUST, _MOST_EVIDENCE = 0.6, 400


class Shapes:
    def __init__(self, labeled: np.ndarray, unlabeled: np.ndarray, worth: Worth) -> None:
        cuts = np.quantile(labeled, 1 - _LEVELS)[:, None]
        self._bins = np.diff([0, *(labeled >= cuts).mean(axis=1), 1])
        self._kept = ((unlabeled >= cuts).sum(axis=1) + 0.5) / (len(unlabeled) + 1)
        self._sizes = len(labeled) * worth.positive, len(unlabeled) * worth.unlabeled
        among_unlabeled = self.ceiling(1) * self._sizes[1]
        self._rows = 1 / (1 / self._sizes[0] + 1 / among_unlabeled)

    def ceiling(self, margin: float) -> float:
        """The share if some cut kept no row of the other kind, plus `margin` standard errors.

        The highest cuts rest on a handful of rows, and would otherwise set it too low by luck.
        """
        labeled, unlabeled = self._sizes
        noise = np.sqrt((1 - _LEVELS) / (_LEVELS * labeled) + 1 / (self._kept * unlabeled))
        return min(float(np.min(self._kept / _LEVELS * np.exp(margin * noise))), 1.0)

    def log_weights(self, share: float) -> np.ndarray:
        """Each shape's log-posterior at this share, up to a constant that all shares have."""
        expected = np.diff(recall_at(self._kept, share), prepend=0, append=1)
        fit = np.log(expected.clip(0) + 1e-4) @ self._bins
        return min(_TRUST * self._rows, _MOST_EVIDENCE) * fit + _LOG_BELIEF


def recall_at(kept: np.ndarray, share: float) -> np.ndarray:
    """For each shape, the recall at which each share `kept` of U is reached."""
    reached = share * _RECALL + (1 - share) * _FALSE_ALARMS
    apart = 2 * np.arange(len(reached))[:, None]  # so that one interpolation serves all shapes
    return np.interp(kept + apart, (reached + apart).ravel(), np.tile(_RECALL, len(reached)))
