"""What a run found out, as `result.json` holds it."""

from dataclasses import asdict, dataclass
from typing import Any

from keras_pubn import findings
from keras_pubn.estimates.metrics import Interval
from keras_pubn.estimates.proportions import Proportion


@dataclass(frozen=True)
class Result:
    """docs/reference.md describes each key."""

    method: str
    trained_by: str  # "risk", the method's own, or "pseudo_labels"
    recipe: str
    sampling: str
    counts: dict[str, int]
    answers: int  # of a review, which it was trained with
    clusters: int | None  # how many sets of rows that belong together, if any do
    labeled_by: dict[str, Any]
    prior: Proportion
    rho: Proportion
    learners: dict[str, float]
    eta: list[float]
    refined: bool | None
    threshold: float
    flagged: int
    validation_risk: float
    remaining: Interval  # the positives among the unlabeled rows
    top: list[dict[str, float]]  # and among the first so many of them
    value: dict[str, Any] | None  # with --value: what those positives are worth
    cost: dict[str, Any] | None  # with --cost: how far down the list checking pays
    by: dict[str, Any] | None  # with --by: the figures of each level
    doubted: int  # labels and answers that the model doubts
    measured_on: str  # "folds", "latest rows" or "unrelated rows"
    estimated: dict[str, Interval]  # for the whole population
    estimated_blank: dict[str, Interval]  # for the unlabeled rows
    baselines: dict[str, Any]
    findings: findings.Findings

    def as_json(self) -> dict[str, Any]:
        values = asdict(self)
        del values["findings"]
        return values | findings.as_json(self.findings)
