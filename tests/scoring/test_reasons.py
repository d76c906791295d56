"""Reasons of images, with each kind of network, and of very wide tables."""

from pathlib import Path

import numpy as np
import pytest

from keras_pubn.config import FeatureConfig
from keras_pubn.data.schema import Batch, Column, Schema
from keras_pubn.estimates.calibration import Calibration
from keras_pubn.models.features.table import TableFeatures
from keras_pubn.models.layers import Linear
from keras_pubn.scoring.profile import Profile
from keras_pubn.scoring.reasons import embed_examples, reasons_for
from keras_pubn.scoring.rows import score
from keras_pubn.scoring.scorer import Scorer, load_scorer

SAVED = Path(__file__).parents[1] / "data" / "format_1"


@pytest.mark.parametrize("run", ["image_compact", "image_convnet", "image_shallow"])
def test_an_image_is_most_like_itself(run):
    scorer, paths = load_scorer(SAVED / run / "model.keras"), sorted(SAVED.glob("new_images/*"))
    images = {"image_bytes": np.array([path.read_bytes() for path in paths], object)}
    batch = Batch(np.array([path.name for path in paths], object), images)
    examples = embed_examples(scorer, [batch], ["positive"] * len(batch))
    alike = reasons_for(scorer, Profile(columns={}, examples=examples), 1)
    nearest = [own[0] for own in alike(next(score(scorer, [batch])))]
    assert [reason.effect for reason in nearest] == pytest.approx([1] * 8, abs=0.01)
    # These networks are so small that one of them sees two of the images as the same.
    assert (batch.ids == [reason.value for reason in nearest]).sum() >= 6


def test_the_columns_that_matter_are_found_among_very_many():
    x = np.random.default_rng(0).normal(size=(600, 100)).astype("float32")
    columns = [Column(name=f"c{at}", type="number") for at in range(600)]
    batch = Batch(np.arange(100), {c.name: cells for c, cells in zip(columns, x, strict=True)})
    schema, used = Schema(kind="table", columns=columns), np.array([7, 311, 599])
    preprocessor = TableFeatures.fit(schema, lambda _: iter([batch]), FeatureConfig())
    linear = Linear.holding({"of_vector": np.isin(range(600), used), "intercept": [0.0]})
    scorer = Scorer(preprocessor, [], 1, [], Calibration(), [linear], (0, 0, 1))
    found = reasons_for(scorer, None, 3)(next(score(scorer, [batch])))
    for reasons, cells in zip(found, x[used].T, strict=True):
        named = {int(reason.subject[1:]) for reason in reasons}
        assert set(used[cells > 1]) <= named <= set(used[cells > -1])
