"""An image's reasons, with each kind of network."""

from pathlib import Path

import numpy as np
import pytest

from keras_pubn.data.schema import Batch
from keras_pubn.scoring.likeness import Likeness, remember
from keras_pubn.scoring.rows import score
from keras_pubn.scoring.scorer import load_scorer

SAVED = Path(__file__).parents[1] / "data" / "format_1"


@pytest.mark.parametrize("run", ["image_compact", "image_convnet", "image_shallow"])
def test_an_image_is_most_like_itself(run):
    scorer, paths = load_scorer(SAVED / run / "model.keras"), sorted(SAVED.glob("new_images/*"))
    images = {"image_bytes": np.array([path.read_bytes() for path in paths], object)}
    batch = Batch(np.array([path.name for path in paths], object), images)
    alike = Likeness(scorer, remember(scorer, [batch], ["positive"] * len(batch)), 1)
    nearest = [own[0] for own in alike(next(score(scorer, [batch])))]
    assert [reason.effect for reason in nearest] == pytest.approx([1] * 8, abs=0.01)
    # These networks are so small that one of them sees two of the images as the same.
    assert (batch.ids == [reason.value for reason in nearest]).sum() >= 6
