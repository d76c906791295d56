"""Writing RUN/review/ after a fit, so that a review needs neither TensorFlow nor the source."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from scipy import sparse

from keras_pubn.config import Config
from keras_pubn.data.fingerprint import Fingerprint
from keras_pubn.data.schema import Batch
from keras_pubn.data.store import Features
from keras_pubn.files import atomic, write_json
from keras_pubn.labeling import ledger
from keras_pubn.labeling.ledger import Ledger
from keras_pubn.roles import UNLABELED
from keras_pubn.runs.folder import Run
from keras_pubn.runs.review import FORMAT_VERSION, ReviewFolder, digest_of
from keras_pubn.runs.tables import beside

if TYPE_CHECKING:
    from keras_pubn.pipeline.fit import Outcome

_GROUP_ROWS = 1024  # The page reads one such group to show a row.
_SHOWN_VALUES = 50


def save(run: Run, outcome: "Outcome", answers: Ledger | None = None) -> None:
    """`answers` are those that the run was trained with. Its own record starts from them."""
    folder, plan = ReviewFolder(run), outcome.plan
    config, schema = plan.config, plan.task.schema
    _save_rows(folder.path("rows.parquet"), outcome)
    _save_features(folder, outcome)
    _save_cells(folder.path("cells.parquet"), outcome)
    record = replace(answers or Ledger(), data=of_values(plan.rows.fingerprint))
    ledger.write(folder.answers, record)
    if answers:
        ledger.write(folder.trained_on, record)
    about = {
        "format_version": FORMAT_VERSION,
        "seed": config.seed,
        "remaining": outcome.result.remaining,
        "is_text": schema.is_text and not config.encoder,
        "images": schema.kind == "images",
        "sources": {str(path.absolute()): digest_of(path) for path in config.paths()},
    }
    write_json(folder.path("review.json"), about)


def of_values(fingerprint: Fingerprint) -> Fingerprint:
    """The part of a fingerprint that stays as it is when rows get labels."""
    return {k: v for k, v in fingerprint.items() if k.startswith("column ")}


def _save_rows(path: Path, outcome: "Outcome") -> None:
    task, calibration = outcome.plan.task, outcome.scorer.calibration
    chances, flagged = np.zeros(task.size), np.zeros(task.size, bool)
    chances[task.blank] = outcome.chances
    flagged[task.blank] = calibration.flags(outcome.blank_logits)
    no_answers = np.full(task.size, UNLABELED, "int8")
    rows = {
        "ids": outcome.plan.rows.ids,
        "roles": task.roles,
        "trained_on": no_answers if task.answers is None else task.answers.astype("int8"),
        "chances": chances,
        "flagged": flagged,
        "clusters": np.arange(task.size) if task.clusters is None else task.clusters,
    }
    with atomic(path) as scratch:
        pq.write_table(pa.table(rows), scratch, compression="zstd")


def _save_features(folder: ReviewFolder, outcome: "Outcome") -> None:
    from keras_pubn.features.terms import weighted_terms

    task = outcome.plan.task
    chunks = outcome.plan.rows.store.chunks(np.arange(task.size))
    _write_arrow(folder.path("vectors.arrow"), map(_packed_vectors, chunks))
    if any(column.type == "text" for column in task.schema.columns):
        terms = weighted_terms(task.schema, task.source, task.size)
        _write_arrow(folder.path("terms.arrow"), map(_packed_terms, terms))


def _write_arrow(path: Path, batches: Iterator[pa.RecordBatch]) -> None:
    first = next(batches)
    with atomic(path) as scratch, pa.ipc.new_file(str(scratch), first.schema) as writer:
        for batch in itertools.chain([first], batches):
            writer.write_batch(batch)


def _packed_vectors(features: Features) -> pa.RecordBatch:
    from keras_pubn.features.plain import with_flat_vectors

    vectors = np.nan_to_num(with_flat_vectors(features)["vector"]).clip(-6e4, 6e4).astype("float16")
    lists = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    return pa.record_batch({"vector": lists})


def _packed_terms(terms: sparse.csr_array) -> pa.RecordBatch:
    starts = terms.indptr.astype("int32")
    parts = {"terms": terms.indices.astype("int32"), "weights": terms.data.astype("float16")}
    return pa.record_batch({name: pa.ListArray.from_arrays(starts, v) for name, v in parts.items()})


def _save_cells(path: Path, outcome: "Outcome") -> None:
    task, config = outcome.plan.task, outcome.plan.config
    batches = task.source(np.flatnonzero(task.roles == UNLABELED))
    tables = (pa.Table.from_pandas(_shown(b, config), preserve_index=False) for b in batches)
    first = next(tables)
    with (
        atomic(path) as scratch,
        pq.ParquetWriter(scratch, first.schema, compression="zstd") as writer,
    ):
        writer.write_table(first, _GROUP_ROWS)
        for table in tables:
            writer.write_table(table, _GROUP_ROWS)


def _shown(batch: Batch, config: Config) -> pd.DataFrame:
    """A batch as a sheet has it: the ID, room for a decision, and the user's columns."""
    own: dict[str, Any] = {"id": batch.ids, "decision": [""] * len(batch)}
    cells = batch.cells
    if "image_bytes" in batch.inputs:
        top = Path(config.unlabeled_data or config.input or "").expanduser().absolute()
        own["file"] = [str(top / name) for name in batch.ids]
    elif "pixels" in batch.inputs:
        own["png"] = np.array([_png(pixels) for pixels in batch.inputs["pixels"]], object)
    elif "x" in batch.inputs:
        values = batch.inputs["x"].reshape(len(batch), -1)
        if isinstance(values, np.ndarray):
            cells = pd.DataFrame(values[:, :_SHOWN_VALUES]).add_prefix("x")
    elif cells is None:
        cells = pd.DataFrame(batch.inputs)
    return beside(own, cells, without=[name for name in (config.id, config.label) if name])


def _png(pixels: np.ndarray) -> bytes:
    encoded = BytesIO()
    Image.fromarray(pixels.squeeze()).save(encoded, "PNG", compress_level=1)
    return encoded.getvalue()
