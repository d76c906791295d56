"""Which learners a run tries, and how the quick ones read its features."""

from collections.abc import Collection

import numpy as np

from keras_pubn.config import Config
from keras_pubn.data.store import FeatureStore, Layout, Origin
from keras_pubn.errors import PUbNError
from keras_pubn.features.base import Preprocessor
from keras_pubn.learners.quick.base import QuickLearner
from keras_pubn.learners.quick.linear import LinearLearner
from keras_pubn.learners.quick.topics import TopicLearner
from keras_pubn.learners.quick.trees import TreeLearner

_MOST_TREE_COLUMNS = 2000
# Beside a table's own columns, trees read only the main components of its text.
_TREE_COMPONENTS = 32
_COLUMN_SCALE, _COMPONENT_SCALE, _EMBEDDING_SCALE = 0.15, 0.8, 2.0
# Fewer trees keep a very long list quick to score.
_MANY_ROWS = 200_000


_ON_COLUMNS = {"forest": 1.0, "bagging": 0.7, "boosting": 1.0, "linear": 0.5, "network": 0.7}
_ON_EMBEDDINGS = {"forest": 0.4, "linear": 1.0, "network": 0.3}
_ON_TOPICS = {"topics": 1.0, "linear": 0.1, "network": 0.2}
_LONG_TEXT_TERMS = 128
_POSITIVES_FOR_KEYWORDS, _POSITIVES_FOR_TOPICS = 50, 300


def default_say(kind: str, among: Collection[str]) -> float:
    """A model's weight where the positives are too few to tell which is best."""
    if kind == "keywords":
        return 0.0
    if "topics" in among:
        return _ON_TOPICS[kind]
    return (_ON_COLUMNS if "boosting" in among else _ON_EMBEDDINGS)[kind]


def has_long_texts(layout: Layout) -> bool:
    features = dict(layout)
    return "terms" in features and features["terms"][0][0] >= _LONG_TEXT_TERMS


def learns_topics(layout: Layout, preprocessor: Preprocessor, positives: int) -> bool:
    """Labels spread well only from many positives, and only if the words are all there is."""
    kinds = {origin.kind for origin in preprocessor.origins()}
    only_text = kinds == {"component"} and "levels" not in dict(layout)
    return only_text and has_long_texts(layout) and positives >= _POSITIVES_FOR_TOPICS


def learner_names(config: Config, pixels: bool, own_network: bool) -> tuple[str, ...]:
    obstacles = {
        "--recipe paper": config.recipe == "paper",
        f"--method {config.method}": config.method != "pubn",
        "a network of your own": own_network,
        "images without --encoder": pixels,
    }
    obstacle = next((name for name, there in obstacles.items() if there), None)
    if config.learner in ("trees", "linear") and obstacle:
        raise PUbNError(
            f"--learner {config.learner} does not go with {obstacle}, which only a network can "
            "train. Use --learner auto."
        )
    if config.learner != "auto":
        return (config.learner,)
    asks_for_a_network = config.network not in ("mlp", "table")
    return ("network",) if obstacle or asks_for_a_network else ("trees", "linear", "network")


def quick_learners(
    config: Config, store: FeatureStore, preprocessor: Preprocessor, positives: int
) -> list[QuickLearner]:
    features = dict(store.layout)
    width = features["vector"][0][0]
    origins = preprocessor.origins() or [Origin("", "component")] * width
    kinds = np.array([origin.kind for origin in origins])
    embedded = kinds == "component"
    # A rank has its column's order, and is kinder to a split at a random place.
    read = ~embedded & ((kinds != "score") | ("rank" not in kinds))
    on_embeddings = embedded.all() or read.sum() > _MOST_TREE_COLUMNS
    read |= embedded & (on_embeddings | (embedded.cumsum() <= _TREE_COMPONENTS))
    length = _EMBEDDING_SCALE if config.encoder else _COMPONENT_SCALE
    scales = np.where(embedded, length / np.sqrt(max(embedded.sum(), 1)), _COLUMN_SCALE)
    terms = preprocessor.term_count if "terms" in features else 0
    levels = preprocessor.level_count
    tree_scale = 0.4 if store.rows > _MANY_ROWS else 1.0
    linear = TopicLearner if learns_topics(store.layout, preprocessor, positives) else LinearLearner
    keywords = has_long_texts(store.layout) and positives >= _POSITIVES_FOR_KEYWORDS
    return [
        TreeLearner(np.flatnonzero(read), levels, on_embeddings, config.leaf_scale, tree_scale),
        linear(scales.astype("float32"), terms, levels, config.penalty_scale, keywords),
    ]
