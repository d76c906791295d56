"""Reasons for any kind of input.

Those of tables, texts and arrays come from `explain`. An image's reasons are the labeled images
that are most like it, by the cosine similarity of their embeddings in the model.
"""

import base64
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_pubn.data.schema import Batch, Schema
from keras_pubn.errors import PUbNError
from keras_pubn.scoring.cells import WIDEST_ARRAY, column_types, columns_of
from keras_pubn.scoring.explain import Explainer, Reason
from keras_pubn.scoring.profile import Examples, Profile, profile_columns
from keras_pubn.scoring.rows import Scored

if TYPE_CHECKING:
    from keras_pubn.scoring.scorer import Scorer

MOST_REASONS = 20


def has_reasons(schema: Schema) -> bool:
    """Say whether rows of this schema can be explained. Very wide arrays cannot."""
    return schema.kind == "images" or bool(column_types(schema))


def reasons_for(
    scorer: "Scorer", profile: Profile | None, count: int
) -> Callable[[Scored], list[list[Reason]]]:
    """Make a function from scored rows to up to `count` reasons for each, the strongest first.

    Without a profile, as in a run of format 1, the first rows stand for the training data.
    """
    schema = scorer.preprocessor.schema
    if not 1 <= count <= MOST_REASONS:
        raise PUbNError(f"Ask for 1 to {MOST_REASONS} reasons, not {count}.")
    if not has_reasons(schema):
        raise PUbNError(
            f"There are no reasons for arrays of over {WIDEST_ARRAY} entries a row. Train on the "
            "table or the texts themselves."
        )
    if schema.kind == "images":
        if profile is None or (examples := profile.examples) is None:
            raise PUbNError("This run kept no labeled images to compare with. Train it again.")
        return lambda scored: _nearest_images(_embed(scorer, scored.batch), examples, count)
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
    """Put each row's reasons into words, as the columns `reason_1` to `reason_<count>`."""
    return {
        f"reason_{at + 1}": np.array([str(own[at]) if own[at:] else "" for own in reasons], object)
        for at in range(count)
    }


def embed_examples(scorer: "Scorer", batches: Iterable[Batch], labels: list[str]) -> Examples:
    """Embed labeled images, for a profile to keep."""
    ids, vectors = [], []
    for batch in batches:
        ids += list(batch.ids)
        vectors.append(_embed(scorer, batch))
    packed = np.concatenate(vectors).clip(-6e4, 6e4).astype("<f2").tobytes()
    return Examples(ids=ids, roles=labels, vectors=base64.b64encode(packed).decode())


def _embed(scorer: "Scorer", batch: Batch) -> np.ndarray:
    """Return an encoder's vectors, or else what the first network's last layer reads."""
    import keras

    def before_last_layer(network: Any, inputs: Any) -> Any:
        last = network.layers[-1]
        outputs = keras.Model(network.input, last.input)(inputs)
        is_wrapper = isinstance(last, keras.layers.Wrapper)
        return before_last_layer(last.layer, outputs) if is_wrapper else outputs

    features = scorer.preprocessor.features(batch)
    if "vector" in features:
        return features["vector"]
    vectors = before_last_layer(scorer.networks[0], features)
    return np.asarray(vectors, "float32").reshape(len(batch), -1)


def _nearest_images(vectors: np.ndarray, examples: Examples, count: int) -> list[list[Reason]]:
    known = np.frombuffer(base64.b64decode(examples.vectors), "<f2").astype("float32")
    known = known.reshape(len(examples.ids), -1)

    def directions(points: np.ndarray) -> np.ndarray:
        centered = points - known.mean(axis=0)
        return centered / np.maximum(np.linalg.norm(centered, axis=1, keepdims=True), 1e-9)

    return [
        [
            Reason("image", examples.roles[at], examples.ids[at], float(cosines[at]))
            for at in np.argsort(-cosines, kind="stable")[:count]
        ]
        for cosines in directions(vectors) @ directions(known).T
    ]
