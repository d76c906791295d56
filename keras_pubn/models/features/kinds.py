"""The preprocessor of each kind of input."""

from typing import Any

from keras_pubn.config import Encoding
from keras_pubn.data.schema import Schema
from keras_pubn.models.features.array import ArrayFeatures
from keras_pubn.models.features.base import Preprocessor, Sampler
from keras_pubn.models.features.image import ImageFeatures
from keras_pubn.models.features.table import TableFeatures

PREPROCESSORS: dict[str, Any] = {
    "table": TableFeatures,
    "images": ImageFeatures,
    "array": ArrayFeatures,
}


def fit_preprocessor(
    schema: Schema, sample: Sampler, encoding: Encoding, own_network: bool
) -> Preprocessor:
    if own_network and schema.kind == "array":
        return ArrayFeatures.untouched(schema)
    return PREPROCESSORS[schema.kind].fit(schema, sample, encoding)
