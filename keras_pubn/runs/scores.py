"""Files of scores, and a run's profile.json."""

import itertools
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from keras_pubn.config import validated
from keras_pubn.data.notation import name_key
from keras_pubn.data.schema import Batch
from keras_pubn.errors import PUbNError
from keras_pubn.files import read_json, write_text
from keras_pubn.runs.folder import Run
from keras_pubn.runs.tables import write_table
from keras_pubn.scoring.profile import Profile

EXACT = "%.9g"  # enough digits for any float32
NO_ROWS = (np.empty(0, object), np.empty(0), np.empty(0))


def score_columns(
    ids: np.ndarray, probability: np.ndarray, flagged: np.ndarray
) -> dict[str, np.ndarray]:
    """Name the columns that every file of scores starts with."""
    return {"id": ids, "probability": probability, "prediction": flagged.astype(int)}


def write_scores(path: Path, chunks: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> int:
    """Write chunks of IDs, probabilities and flags, and return the number of rows."""
    frames = (pd.DataFrame(score_columns(*chunk)) for chunk in itertools.chain([NO_ROWS], chunks))
    return write_table(path, frames, float_format=EXACT, for_people=False)


def own_cells(batch: Batch, id_column: str | None) -> pd.DataFrame | None:
    """Return the user's columns, less one that would only repeat `id` under that very name."""
    if batch.cells is None or name_key(id_column or "") != "id":
        return batch.cells
    return batch.cells[[name for name in batch.cells if name_key(name) != "id"]]


def save_profile(run: Run, profile: Profile) -> None:
    """Write the run's profile.json."""
    write_text(run.folder / "profile.json", profile.model_dump_json(exclude_none=True) + "\n")


def open_profile(run: Run) -> Profile | None:
    """Read the run's profile.json. A run of format 1 has none."""
    path = run.folder / "profile.json"
    if not path.exists():
        return None
    values = read_json(path)
    if values.get("version") != 1:
        raise PUbNError(f"{path} has version {values.get('version')}. Upgrade keras_pubn.")
    return validated(Profile, values, str(path))
