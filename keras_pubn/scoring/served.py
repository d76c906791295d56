"""The exported SavedModel, loaded again, so that what is served is what `export` writes."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_pubn.data.notation import corrupt_image
from keras_pubn.data.schema import CHUNK_ROWS, Batch, in_chunks
from keras_pubn.errors import PUbNError
from keras_pubn.features.base import as_tensor
from keras_pubn.scoring.export import export
from keras_pubn.scoring.rows import pieces_of
from keras_pubn.scoring.scorer import Scorer
from keras_pubn.windows import temporary_folder

_HEAVY_ROWS = 32  # images, or an encoder's texts, in one call


class Served:
    def __init__(self, scorer: Scorer) -> None:
        self.schema = schema = scorer.preprocessor.schema
        self.example = scorer.preprocessor.example()
        heavy = schema.kind == "images" or "encoder" in scorer.preprocessor.parts
        self._rows = _HEAVY_ROWS if heavy else CHUNK_ROWS
        self._names = schema.input_names()
        self._texts = [column.name for column in schema.columns if column.type == "text"]
        with temporary_folder() as folder:
            export(scorer, version := Path(folder, "1"))
            self._model = tf.saved_model.load(str(version))
        self._signature = self._model.signatures["serving_default"]

    def predictions(self, batches: Iterable[Batch]) -> list[dict[str, Any]]:
        found = []
        for piece in (piece for batch in batches for piece in pieces_of(batch, self._texts)):
            for at in in_chunks(None, len(piece), self._rows):
                found += self._call(piece, at)
        return found

    def _call(self, batch: Batch, at: np.ndarray) -> list[dict[str, Any]]:
        inputs = {self._names.get(n, n): as_tensor(rows[at]) for n, rows in batch.inputs.items()}
        try:
            outputs = self._signature(**inputs)
        except tf.errors.InvalidArgumentError:
            if self.schema.kind != "images":
                raise
            if len(at) == 1:
                raise corrupt_image(f"instances, row {batch.ids[at[0]]}") from None
            return [one for row in at[:, None] for one in self._call(batch, row)]
        probability, prediction = (outputs[name].numpy() for name in ("probability", "prediction"))
        if np.isnan(probability).any():
            row = batch.ids[at[np.isnan(probability)][0]]
            raise PUbNError(f"instances, row {row}: the network returned NaN. Fill its gaps.")
        pairs = zip(probability.tolist(), prediction.tolist(), strict=True)
        return [{"probability": p, "prediction": flag} for p, flag in pairs]
