"""Reasons for any kind of input."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from keras_pubn.data.schema import Schema
from keras_pubn.errors import PUbNError
from keras_pubn.scoring.cells import WIDEST_ARRAY, column_types, columns_of
from keras_pubn.scoring.explain import Explainer, Reason
from keras_pubn.scoring.likeness import Likeness
from keras_pubn.scoring.profile import Profile, profile_columns
from keras_pubn.scoring.rows import Scored

if TYPE_CHECKING:
    from keras_pubn.scoring.scorer import Scorer

Reasons = Callable[[Scored], list[list[Reason]]]

MOST_REASONS = 20


def has_reasons(schema: Schema) -> bool:
    return schema.kind == "images" or bool(column_types(schema))


def reasons_for(scorer: "Scorer", profile: Profile | None, count: int) -> Reasons:
    """Without a profile, as in a run of format 1, the first rows stand for the training data."""
    schema = scorer.preprocessor.schema
    if not 1 <= count <= MOST_REASONS:
        raise PUbNError(f"Ask for 1 to {MOST_REASONS} reasons, not {count}.")
    if not has_reasons(schema):
        raise PUbNError(
            f"There are no reasons for arrays of over {WIDEST_ARRAY} entries a row. Train on the "
            "table or the texts themselves."
        )
    if schema.kind == "images":
        if profile is None or profile.examples is None:
            raise PUbNError("This run kept no labeled images to compare with. Train it again.")
        return Likeness(scorer, profile.examples, count)
    explainer = None

    def reasons(scored: Scored) -> list[list[Reason]]:
        nonlocal explainer
        if explainer is None:
            first = columns_of(scored.batch, schema)
            columns = profile.columns if profile else profile_columns(first, schema)
            explainer = Explainer(scorer, columns, count)
        return explainer(scored)

    return reasons


def reason_columns(reasons: list[list[Reason]], count: int) -> dict[str, np.ndarray]:
    return {
        f"reason_{at + 1}": np.array([str(own[at]) if own[at:] else "" for own in reasons], object)
        for at in range(count)
    }
