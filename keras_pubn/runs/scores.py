"""Files of scores."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from keras_pubn.files import atomic


def write_scores(path: Path, chunks: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> int:
    """Write chunks of IDs, probabilities and flags, and return the number of rows."""
    count = 0
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        file.write("id,probability,prediction\r\n")
        for ids, probability, flagged in chunks:
            columns = {
                "id": [as_plain_text(i) for i in ids],
                "p": probability,
                "flag": flagged.astype(int),
            }
            # With CRLF endings, as in RFC 4180, a lone CR in an ID gets its quotes too.
            pd.DataFrame(columns).to_csv(
                file, header=False, index=False, float_format="%.9g", lineterminator="\r\n"
            )
            count += len(ids)
    return count


def as_plain_text(value: str) -> str:
    """Put an apostrophe before what a spreadsheet would run as a formula."""
    risky = value.lstrip(" ")[:1] in ("=", "+", "-", "@", "\t", "\r", "\n")
    return f"'{value}" if risky and not re.fullmatch(r"-\d+(\.\d+)?", value) else value
