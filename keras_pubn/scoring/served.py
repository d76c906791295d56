"""The exported SavedModel, loaded again, so that what is served is what `export` writes."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.json_format import MessageToDict
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from keras_pubn.data.notation import corrupt_image
from keras_pubn.data.schema import CHUNK_ROWS, Batch, in_chunks
from keras_pubn.errors import PUbNError, listing
from keras_pubn.models.features.base import as_tensor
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
            self.signature_defs = _signature_defs(version)
        self._signatures = self._model.signatures

    def outputs(self, signature: str) -> list[str]:
        """The names of what a signature returns."""
        if signature not in self._signatures:
            raise PUbNError(
                f"The model has no signature {signature!r}. Send {listing(self._signatures)}."
            )
        return sorted(self._signatures[signature].structured_outputs)

    def is_for_the_export(self, instance: Any) -> bool:
        """Whether it names the exported model's inputs, where those are not the columns."""
        names = set(self._names.values())
        return isinstance(instance, dict) and instance.keys() == names != set(self.schema.headings)

    def as_sent(self, instances: list[Any], signature: str) -> Batch:
        """The signature's inputs as TensorFlow Serving reads them, with no cleaning."""
        specs = self._signatures[signature].structured_input_signature[1]
        rows = [one if isinstance(one, dict) else {min(specs): one} for one in instances]
        inputs = {}
        for column, name in (self._names or {"x": "x"}).items():
            spec, cells = specs[name], [row.get(name) for row in rows]
            kinds, dtype = (
                ((str,), object) if spec.dtype == tf.string else ((int, float), "float32")
            )
            for number, cell in enumerate(cells, 1):
                parts = np.array(cell, object)
                if parts.shape != spec.shape[1:] or any(type(p) not in kinds for p in parts.flat):
                    raise PUbNError(
                        f"instances, row {number}: {signature} takes {name!r} as {spec.dtype.name} "
                        f"of shape {spec.shape[1:]}. Send it so."
                    )
            inputs[column] = np.array(cells, dtype)
        return Batch(np.arange(1, len(rows) + 1), inputs)

    def predictions(self, batches: Iterable[Batch], signature: str) -> list[dict[str, Any]]:
        found = []
        for piece in (piece for batch in batches for piece in pieces_of(batch, self._texts)):
            for at in in_chunks(None, len(piece), self._rows):
                found += self._call(signature, piece, at)
        return found

    def _call(self, signature: str, batch: Batch, at: np.ndarray) -> list[dict[str, Any]]:
        inputs = {self._names.get(n, n): as_tensor(rows[at]) for n, rows in batch.inputs.items()}
        try:
            outputs = self._signatures[signature](**inputs)
        except tf.errors.InvalidArgumentError:
            if self.schema.kind != "images":
                raise
            if len(at) == 1:
                raise corrupt_image(f"instances, row {batch.ids[at[0]]}") from None
            return [one for row in at[:, None] for one in self._call(signature, batch, row)]
        columns = {name: values.numpy().tolist() for name, values in outputs.items()}
        if (failed := np.isnan(columns["probability"])).any():
            row = batch.ids[at[failed][0]]
            raise PUbNError(f"instances, row {row}: the network returned NaN. Fill its gaps.")
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _signature_defs(folder: Path) -> dict[str, Any]:
    """As TensorFlow Serving's metadata call gives them."""
    saved = SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    return {
        name: MessageToDict(
            one, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
        )
        for name, one in saved.meta_graphs[0].signature_def.items()
    }
