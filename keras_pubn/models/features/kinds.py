"""Choosing and fitting the preprocessor for a kind of input."""

from keras_pubn.config import FeatureConfig
from keras_pubn.data.schema import Schema
from keras_pubn.models.features.array import ArrayFeatures
from keras_pubn.models.features.base import Preprocessor, Sampler
from keras_pubn.models.features.image import ImageFeatures
from keras_pubn.models.features.table import TableFeatures


def fit_preprocessor(
    schema: Schema, sample: Sampler, encoding: FeatureConfig, own_network: bool
) -> Preprocessor:
    """Fit the preprocessor that suits the schema.

    Args:
        sample: reads a random sample of the training rows.
        encoding: the settings for images and encoders.
        own_network: whether the network is the user's, which gets an array unchanged.
    """
    if schema.kind == "table":
        return TableFeatures.fit(schema, sample, encoding)
    if schema.kind == "images":
        return ImageFeatures.fit(schema, sample, encoding)
    if own_network:
        return ArrayFeatures.holding({}, schema=schema.model_dump_json(), parts={})
    return ArrayFeatures.fit(schema, sample, encoding)
