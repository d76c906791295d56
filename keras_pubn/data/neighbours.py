"""The nearest neighbours of points: exactly for a few, and nearly so for all."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

COUNT = 32
_LEAF = 1024
_EXACT_UP_TO = 5000
_BLOCK = 4096


class Neighbours(NamedTuple):
    """For each of `rows`, the `others` nearest to it and their distances, in rising order."""

    rows: np.ndarray
    others: np.ndarray
    distances: np.ndarray


def nearest(points: np.ndarray, rows: np.ndarray, among: np.ndarray) -> Neighbours:
    """`rows` must be some of `among`. Each finds itself, which is then dropped."""
    center = points[rows].mean(axis=0)  # Small values keep the rounding of products small.
    own, count = points[rows] - center, min(COUNT + 1, len(among))
    best, others = np.empty((len(rows), 0), "float32"), np.empty((len(rows), 0), among.dtype)
    for start in range(0, len(among), _BLOCK):
        block = among[start : start + _BLOCK]
        theirs = points[block] - center
        squares = own @ (-2 * theirs.T)
        squares += np.einsum("ij,ij->i", theirs, theirs)
        if start:
            # Late blocks hold few points that are nearer than the nearest so far.
            useful = (squares < best.max(axis=1, keepdims=True)).any(axis=0)
            squares, block = squares[:, useful], block[useful]
        squares = np.hstack([best, squares])
        others = np.hstack([others, np.broadcast_to(block, (len(rows), len(block)))])
        kept = np.argpartition(squares, count - 1, axis=1)[:, :count]
        best, others = np.take_along_axis(squares, kept, 1), np.take_along_axis(others, kept, 1)
    sizes = np.einsum("ij,ij->i", own, own)[:, None]
    distances = np.sqrt(np.maximum(best + sizes, 1e-6 * sizes + 1e-12))
    order = np.argsort(np.where(others == rows[:, None], -1, distances), axis=1)[:, 1:]
    return Neighbours(rows, *(np.take_along_axis(a, order, 1) for a in (others, distances)))


def of_all(
    points: np.ndarray, rows: np.ndarray, generator: np.random.Generator
) -> Iterator[Neighbours]:
    """Every row's neighbours. Many rows are cut into cells several times, so each comes often."""
    if len(rows) <= _EXACT_UP_TO:
        for start in range(0, len(rows), _LEAF):
            yield nearest(points, rows[start : start + _LEAF], rows)
        return
    for _ in range(4 if len(rows) < 200_000 else 2):
        cells = [rows]
        while cells:
            cell = cells.pop()
            if len(cell) <= _LEAF:
                yield nearest(points, cell, cell)
                continue
            one, other = points[generator.choice(cell, 2, replace=False)]
            blocks = np.array_split(cell, len(cell) // _BLOCK + 1)
            along = np.concatenate([points[block] @ (one - other) for block in blocks])
            cells += np.array_split(cell[np.argsort(along)], 2)
