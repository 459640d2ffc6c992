"""The one conversion between numpy's layout and Julia's.

Julia's array has the axes (rows, columns, channels, replicates), in column-major order. A C-ordered numpy array with
those axes reversed is the same memory, and is also the layout that torch's convolutions take.
"""

from __future__ import annotations

import itertools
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

    def steps(self, size: int, most_rows: float) -> Iterator[list[tuple[slice, slice]]]:
        """Each of ``spans(size)`` in nearly equal pieces of whole data sets, which have about ``most_rows`` or fewer.

        Examples:
            >>> batch = Batch(np.zeros((12, 1)), np.array([1, 1, 8, 2]), np.zeros((4, 0)))
            >>> [[(sets.start, sets.stop) for sets, rows in pieces] for pieces in batch.steps(4, 4)]
            [[(0, 2), (2, 3), (3, 4)]]
        """
        ends = np.concatenate([[0], np.cumsum(self.m)])
        for sets, rows in self.spans(size):
            count = math.ceil((rows.stop - rows.start) / most_rows)
            if count <= 1:
                yield [(sets, rows)]
                continue
            wanted = np.linspace(rows.start, rows.stop, count + 1)
            cuts = np.unique(np.interp(wanted, ends, np.arange(len(ends))).round().astype(int)).tolist()
            yield [(slice(a, b), slice(int(ends[a]), int(ends[b]))) for a, b in itertools.pairwise(cuts)]

    def rows_that_fit(self, vectors: int, cells: int) -> int:
        """So many ``vectors``, or as many grids as have so many ``cells``."""
        return vectors if self.rows.ndim == 2 else max(cells // math.prod(self.rows.shape[2:]), 1)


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
