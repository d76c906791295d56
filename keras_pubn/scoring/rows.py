"""Scoring new rows. A row's score does not depend on the rows that come with it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from keras_pubn.data.schema import Batch
from keras_pubn.findings import Findings

if TYPE_CHECKING:
    from keras_pubn.scoring.scorer import Scorer


@dataclass(frozen=True)
class Scored:
    batch: Batch
    raw: np.ndarray  # logits before calibration
    probability: np.ndarray
    prediction: np.ndarray


def score(scorer: "Scorer", batches: Iterable[Batch]) -> Iterator[Scored]:
    calibration = scorer.calibration
    for batch in batches:
        raw = scorer.raw_logits(scorer.preprocessor.features(batch))
        yield Scored(batch, raw, calibration.probabilities(raw), calibration.flags(raw))


def raw_logits(scorer: "Scorer", batches: Iterable[Batch]) -> tuple[np.ndarray, Findings]:
    """Every row's raw logit, and what reading them found."""
    parts: list[np.ndarray] = [np.empty(0, "float32")]
    findings: Findings = ()
    for scored in score(scorer, batches):
        parts.append(scored.raw)
        findings = scored.batch.findings
    return np.concatenate(parts), findings
