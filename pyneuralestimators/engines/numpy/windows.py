"""Convolution and pooling as operations on views of a grid. The results have their channels last in memory."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...nn.base import Shape

PATCH_VALUES = 2**16
"""Patches are copied out about so many values at a time, which keeps them in the cache."""
FEW_CHANNELS = 4
"""With fewer than this, patches are quicker to copy along the grid than along the channels."""

_LAST = {ndim: (0, *range(2, ndim), 1) for ndim in (3, 4, 5)}
_FIRST = {ndim: (0, ndim - 1, *range(1, ndim - 1)) for ndim in (3, 4, 5)}


class Filters(NamedTuple):
    matrix: NDArray[np.float32]
    """A row for each cell and channel of a patch, and a column for each filter."""
    bias: NDArray[np.float32] | None
    window: Shape

    @classmethod
    def of(cls, weight: NDArray, bias: NDArray | None) -> Filters:
        """From the weights ``(outputs, inputs, *window)`` of a true convolution."""
        cells = tuple(range(2, weight.ndim))
        flipped = np.flip(weight, cells).transpose(*cells, 1, 0)
        return cls(np.ascontiguousarray(flipped.reshape(-1, len(weight))), bias, weight.shape[2:])


def convolve(x: NDArray, filters: Filters, stride: Shape, pad: Sequence[Sequence[int]], tile: Shape = ()) -> NDArray:
    """The filters on each patch of ``x``, ``(N, channels, *grid)``, and then the maximum over each ``tile``, if any.

    Taking those maxima here spares the passes over the larger grid, and the cells that no tile holds.
    """
    x = x.transpose(_LAST[x.ndim])
    x = _padded(x, pad) if any(map(any, pad)) else np.ascontiguousarray(x)
    shape, strides = _patches(x.shape, filters.window, stride, tile)
    patches = np.ndarray(shape, np.float32, x, 0, strides)
    return _filtered(patches, filters, len(tile)).transpose(_FIRST[x.ndim])


def _filtered(patches: NDArray, filters: Filters, axis: int) -> NDArray:
    """``(N, *places, outputs)``, from patches that have the axes of a tile before ``axis``."""
    matrix, bias, window = filters
    own = patches.ndim - len(window) - 1  # The first axis of a patch itself.
    if patches.size > PATCH_VALUES and (long := [j for j in range(axis, own) if patches.shape[j] > 1]):
        parts = np.array_split(patches, min(patches.size // PATCH_VALUES + 1, patches.shape[long[0]]), long[0])
        return np.concatenate([_filtered(part, filters, axis) for part in parts], long[0] - axis)

    if patches.shape[-1] < FEW_CHANNELS:
        rows = patches.transpose(_rolled(patches.ndim, own)).reshape(len(matrix), -1).T
    else:
        rows = patches.reshape(-1, len(matrix))
    y = rows.dot(matrix)
    if axis:
        y = np.maximum.reduce(y.reshape(math.prod(patches.shape[:axis]), -1))
    y = y.reshape(patches.shape[axis:own] + matrix.shape[1:])
    if bias is not None:
        y += bias
    return y


@functools.cache
def _rolled(ndim: int, first: int) -> Shape:
    return (*range(first, ndim), *range(first))


def _padded(x: NDArray, pad: Sequence[Sequence[int]]) -> NDArray:
    grid = x.shape[1:-1]
    result = np.zeros((len(x), *(n + sum(ends) for n, ends in zip(grid, pad, strict=True)), x.shape[-1]), np.float32)
    result[:, *(slice(start, start + n) for n, (start, _) in zip(grid, pad, strict=True))] = x
    return result


@functools.lru_cache(256)
def _patches(shape: Shape, window: Shape, stride: Shape, tile: Shape) -> tuple[Shape, Shape]:
    """The shape ``(*tile, N, *places, *window, channels)`` and the strides of a view of all the patches."""
    N, *grid, channels = shape
    first, *cells, last = (4 * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    moves = np.multiply(cells, stride)
    places = ((np.subtract(grid, window) // stride + 1) // (tile or 1)).tolist()
    within_tile, between_tiles = moves[: len(tile)].tolist(), (moves * (tile or 1)).tolist()
    return (*tile, N, *places, *window, channels), (*within_tile, first, *between_tiles, *cells, last)


def pooled(x: NDArray, window: Shape, stride: Shape, combine: np.ufunc) -> NDArray:
    """``combine`` over each window, one axis after another."""
    for axis, n, size, step in zip(itertools.count(2), x.shape[2:], window, stride):
        cells = (x[*[slice(None)] * axis, cell : n - size + cell + 1 : step] for cell in range(size))
        x = functools.reduce(combine, cells)
    return x
