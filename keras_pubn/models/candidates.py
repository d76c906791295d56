"""Which learners suit some features, and the default ensemble weight of each."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from keras_pubn.config import TreeAndLinearConfig
from keras_pubn.models.base import Learner
from keras_pubn.models.linear import KeywordLearner, LinearLearner
from keras_pubn.models.trees import TreeLearner

_MOST_TREE_COLUMNS = 2000  # Beyond that, the columns are read as an embedding.
_TREE_COMPONENTS = 32  # of a text, beside a table's own columns
# What the linear model multiplies a column by, and the length that it gives a text's components
# and an encoder's embedding.
_COLUMN_SCALE, _COMPONENT_SCALE, _EMBEDDING_SCALE = 0.15, 0.8, 2.0
_PENALTY = 0.15
LONG_TEXT_TERMS = 128
# With fewer positives, chance words pass for keywords, and labels spread to the wrong texts.
_POSITIVES_FOR_KEYWORDS, _POSITIVES_FOR_TOPICS = 50, 300


@dataclass(frozen=True)
class Inputs:
    """What a learner must know of the features before it sees them."""

    kinds: Sequence[str]  # `Origin.kind` of each entry of `vector`
    term_count: int = 0
    term_slots: int = 0  # how many terms a row has room for
    level_count: int = 1
    from_encoder: bool = False

    @property
    def has_long_texts(self) -> bool:
        return self.term_slots >= LONG_TEXT_TERMS

    @property
    def is_only_text(self) -> bool:
        return self.term_count > 0 and set(self.kinds) == {"component"} and self.level_count == 1

    def has_topics(self, positives: int) -> bool:
        """Labels spread well between texts only if the words are all there is."""
        return self.is_only_text and self.has_long_texts and positives >= _POSITIVES_FOR_TOPICS


@dataclass(frozen=True)
class Candidate:
    """A learner that may join the blend.

    Attributes:
        family: its name in result.json.
        weight: its ensemble weight, as long as the data shows no better one.
        targets: what it learns from. Those that take pseudo-labels also serve in the first stage.
    """

    learner: Learner
    family: str
    weight: float
    targets: Literal["pseudo_labels", "labels", "topics"] = "pseudo_labels"

    def is_chosen_by(self, learner: str) -> bool:
        """Whether `--learner` asks for it. Whatever is not trees goes with "linear"."""
        return learner in ("auto", "trees" if self.family == "trees" else "linear")


def candidates(
    inputs: Inputs, positives: int, settings: TreeAndLinearConfig
) -> dict[str, Candidate]:
    """List the learners by name. Their sizes and weights were chosen on twenty tables and texts."""
    kinds = np.array(inputs.kinds)
    embedded = kinds == "component"
    # A rank has its column's order, and is kinder to a split at a random place.
    read = ~embedded & ((kinds != "score") | ("rank" not in kinds))
    is_embedding = embedded.all() or read.sum() > _MOST_TREE_COLUMNS
    read |= embedded & (is_embedding | (embedded.cumsum() <= _TREE_COMPONENTS))
    trees = partial(TreeLearner, np.flatnonzero(read), inputs.level_count, settings.leaf_scale)

    length = _EMBEDDING_SCALE if inputs.from_encoder else _COMPONENT_SCALE
    scales = np.where(embedded, length / np.sqrt(max(embedded.sum(), 1)), _COLUMN_SCALE)
    penalty = _PENALTY * settings.penalty_scale
    terms = (scales.astype("float32"), inputs.term_count, inputs.level_count, penalty)

    if is_embedding:  # Searching for the best split is slow here, and gains nothing.
        found = {
            "forest": Candidate(trees(count=25, column_share=0.3, negatives=4), "trees", 0.4),
            "linear": Candidate(LinearLearner(*terms), "linear", 1.0),
        }
    else:
        bagging = trees(count=10, splitter="best", column_share=0.8, negatives=1.5)
        boosting = trees(count=40, splitter="best", column_share=0.4, leaf=8, depth=4, rate=0.16)
        found = {
            "forest": Candidate(trees(count=18), "trees", 1.0),
            "bagging": Candidate(bagging, "trees", 1.0),
            "boosting": Candidate(boosting, "trees", 1.0),
            "linear": Candidate(LinearLearner(*terms), "linear", 0.4),
        }
    if inputs.has_long_texts and positives >= _POSITIVES_FOR_KEYWORDS:
        found["keywords"] = Candidate(KeywordLearner(*terms), "keywords", 0.0, "labels")
    if inputs.has_topics(positives):
        on_words = LinearLearner(0 * terms[0], inputs.term_count, inputs.level_count, penalty / 2)
        found["topics"] = Candidate(on_words, "topics", 8.0, "topics")
    return found
