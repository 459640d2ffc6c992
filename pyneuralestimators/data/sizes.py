"""Grids whose size varies. Each is padded with gaps to one of a few sizes, so that many share a pass of a network."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

LEAST = 16
"""No axis is padded to fewer cells than this."""


def rounded_up(size: Any) -> Any:
    """The next of 16, 24, 32, 48, 64, 96 and 128, and beyond those of four sizes to each doubling.

    Saved estimators were trained on grids that were padded so, which makes this a part of the file format.

    Examples:
        >>> rounded_up(np.array([3, 16, 17, 50, 129, 300, 1000]))
        array([  16,   16,   24,   64,  160,  320, 1024])
    """
    size = np.maximum(size, LEAST)
    power_below = 2 ** np.floor(np.log2(size - 1)).astype(np.int64)
    step = np.where(size <= 128, power_below // 2, power_below // 4)
    return -(-size // step) * step


def alike(shapes: NDArray[np.int64]) -> list[NDArray[np.int64]]:
    """The positions of the ``shapes`` that are padded to each size, with the sizes in their order of appearance."""
    _, first, kind = np.unique(rounded_up(shapes), axis=0, return_index=True, return_inverse=True)
    return [np.flatnonzero(kind == j) for j in first.argsort()]


def end_to_end(data_sets: Sequence[NDArray], shape: Sequence[int]) -> NDArray[np.float64]:
    """All their replicates, each padded with NaN at the end of its axes to have ``shape``."""
    rows = np.full((sum(map(len, data_sets)), *shape), np.nan)
    start = 0
    for z in data_sets:
        cropped(rows[start:], z.shape)[...] = z
        start += len(z)
    return rows


def cropped(values: NDArray, shape: Sequence[int]) -> NDArray:
    """A view of the start of each axis."""
    return values[tuple(map(slice, shape))]
