"""The one conversion between numpy's layout and Julia's.

Julia's array has the axes (rows, columns, channels, replicates), in column-major order. A C-ordered numpy array with
those axes reversed is the same memory, and is also the layout that torch's convolutions take.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Batch:
    """K data sets in the layout of ``to_engine``, end to end, in float32."""

    rows: NDArray[np.float32]
    m: NDArray[np.int64]
    X: NDArray[np.float32]

    def spans(self, size: int) -> Iterator[tuple[slice, slice]]:
        """Nearly equal runs of at most ``size`` data sets, each with the run of its rows."""
        K, ends = len(self.m), [0, *np.cumsum(self.m).tolist()]
        count = -(-K // size)
        for i in range(count):
            first, last = i * K // count, (i + 1) * K // count
            yield slice(first, last), slice(ends[first], ends[last])


def to_engine(rows: NDArray, ndim: int) -> NDArray:
    """Replicates ``(N, *grid, *channels)``, where the grid has ``ndim`` axes, as ``(N, C, *reversed(grid))``.

    Examples:
        >>> Z = np.arange(24).reshape(2, 3, 4)
        >>> bool(to_engine(Z, 2).T[2, 1, 0, 1] == Z[1, 2, 1])
        True
    """
    grid, channels = rows.shape[1 : 1 + ndim], math.prod(rows.shape[1 + ndim :])
    return rows.transpose(0, *range(rows.ndim - 1, 0, -1)).reshape(len(rows), channels, *grid[::-1])


def grid_ranks(rank: int) -> list[int]:
    """How many of a replicate's ``rank`` axes may be its grid, with the usual reading first.

    Examples:
        >>> grid_ranks(1), grid_ranks(3)
        ([0, 1], [2, 3, 0, 1])
    """
    return [ndim for ndim in (2, 3, 0, 1) if ndim <= rank]


def join_weights(arrays: Sequence[NDArray]) -> NDArray[np.float32]:
    """Arrays in Flux's shapes as one vector, each in column-major order."""
    return np.concatenate([np.ravel(array, order="F") for array in arrays], dtype=np.float32)


def split_weights(weights: NDArray, shapes: Sequence[Sequence[int]]) -> list[NDArray]:
    """The inverse of ``join_weights``."""
    pieces = np.split(weights, np.cumsum([math.prod(shape) for shape in shapes])[:-1])
    return [piece.reshape(shape, order="F") for piece, shape in zip(pieces, shapes, strict=True)]
