import shutil
from pathlib import Path

import pytest

STORED = Path(__file__).parents[1] / "data" / "review_1"


@pytest.fixture
def stored(pubn):
    """The stored run, with its answers, in the working folder."""
    shutil.copytree(STORED, ".", dirs_exist_ok=True)


@pytest.fixture
def record(stored):
    """The same run before any round, and the path of its record."""
    path = Path("run/review/answers.jsonl")
    path.write_bytes(path.read_bytes().splitlines(keepends=True)[0])
    return path
