"""Incomplete data: making gaps, and encoding them by hand."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from .aliases import AnyData, ArrayT, Result, Seed
from .arrays import gaps_as_nan, is_labelled, is_list_of_data_sets, with_labels_of
from .axes import rows_and_columns
from .pairing import like

Proportion = float | tuple[float, float]
Pattern = str | tuple[str, ...] | NDArray[np.bool_]
Axes = int | str | Sequence[int | str] | None

_BATCH_CELLS = 2**18  # gaps are drawn for this many cells at a time, which keeps the work in cache


@overload
def encodedata(Z: ArrayT, c: float = 0) -> ArrayT: ...
@overload
def encodedata(Z: Sequence[ArrayT], c: float = 0) -> list[ArrayT]: ...
@overload
def encodedata(Z: AnyData, c: float = 0) -> Result | list[Any]: ...
def encodedata(Z: Any, c: float = 0) -> Result | list[Any]:
    """Encode incomplete data as a pair (U, W) of complete arrays.

    U is the data with their gaps set to ``c``, and the mask W is 1 where they are observed and 0 in the gaps. This is
    the encoding of the R package, done by hand. An estimator with ``encoding=Masking()`` takes the raw data instead.

    Args:
        Z: An array of any shape, or a list of data sets. NaN, masked cells and netCDF fill values are gaps.
        c: The number to put in the gaps.

    Returns:
        An array ``(*Z.shape, 2)``, with U and then W along its last axis. A list gives a list, and an xarray gains the
        dimension ``encoding``.

    Examples:
        >>> import numpy as np
        >>> import pyneuralestimators as ne
        >>> ne.encodedata(np.array([1.5, np.nan]))
        array([[1.5, 1. ],
               [0. , 0. ]])
    """
    if np.ndim(c) != 0 or not np.isfinite(c):
        raise ValueError(f"c, the value put in the gaps, must be one finite number; got {c!r}")
    if is_list_of_data_sets(Z):
        return [_encode(z, c, f"data set {k}") for k, z in enumerate(Z)]
    return _encode(Z, c, "Z")


@overload
def removedata(
    Z: ArrayT, proportion: Proportion = (0.2, 0.8), rng: Seed = None, *, pattern: Pattern = "random", axes: Axes = None
) -> ArrayT: ...
@overload
def removedata(
    Z: Sequence[ArrayT],
    proportion: Proportion = (0.2, 0.8),
    rng: Seed = None,
    *,
    pattern: Pattern = "random",
    axes: Axes = None,
) -> list[ArrayT]: ...
@overload
def removedata(
    Z: AnyData, proportion: Proportion = (0.2, 0.8), rng: Seed = None, *, pattern: Pattern = "random", axes: Axes = None
) -> Result | list[Any]: ...
def removedata(
    Z: Any, proportion: Proportion = (0.2, 0.8), rng: Seed = None, *, pattern: Pattern = "random", axes: Axes = None
) -> Result | list[Any]:
    """A copy of the data with random gaps, to train an estimator for incomplete data on.

    Each field, which is one grid of values, is given its own gaps.

    Args:
        Z: A series ``(n,)``, a field ``(H, W)``, a data set ``(m, H, W)``, several ``(K, m, H, W)``, or a list of data
            sets. Gaps that it already has stay, whether or not the new ones cover them.
        proportion: The share of cells to remove, or a range ``(low, high)`` from which each field draws its share. A
            field of n cells loses exactly ``round(proportion * n)``.
        rng: A numpy generator or an integer seed. In a simulator, pass the generator that the simulator was given.
        pattern: ``"random"`` (single cells), ``"clouds"`` (smooth blobs of varied size), ``"stripes"`` (evenly spaced
            bands of rows or of columns), ``"block"`` (one rectangle), or a tuple of these from which each field draws
            one. Or a boolean array with **True = missing**, as in numpy's masked arrays: one mask, or a stack from
            which each field draws one. Masks are used as they are, and ``proportion`` plays no part.
        axes: The axes that make up the grid, by default the last two; names, for a ``DataArray``. Use ``-1`` for series
            and ``(-3, -2, -1)`` for volumes. Axes after the grid's are channels and share the gaps of their field, so
            ``(-3, -2)`` suits ``(..., H, W, C)``.

    Returns:
        Floating-point data with the shape and the labels of ``Z``, and NaN in the gaps. A list of data sets gives a
        list.

    Examples:
        >>> import numpy as np
        >>> import pyneuralestimators as ne
        >>> fields = ne.removedata(np.zeros((3, 16, 16)), 0.25, rng=1, pattern="clouds")
        >>> np.isnan(fields).sum(axis=(1, 2))
        array([64, 64, 64])
    """
    rng = np.random.default_rng(rng)
    several = is_list_of_data_sets(Z)
    data_sets = list(Z) if several else [Z]
    copies = [gaps_as_nan(z, f"data set {k}" if several else "Z").copy() for k, z in enumerate(data_sets)]

    # Data sets on the same grid draw their gaps together, so a long list costs little more than one array.
    by_grid: dict[tuple[int, ...], list[tuple[NDArray[np.floating], int]]] = {}
    patterns: dict[tuple[int, ...], Pattern] = {}
    for z, copy in zip(data_sets, copies, strict=True):
        grid = _grid_axes(axes, copy.ndim, getattr(z, "dims", ()))
        outer = [axis for axis in range(max(grid)) if axis not in grid]
        view = copy.transpose(*outer, *grid, *range(max(grid) + 1, copy.ndim))
        grid_shape = tuple(copy.shape[axis] for axis in grid)
        by_grid.setdefault(grid_shape, []).append((view, len(outer)))
        patterns[grid_shape] = _masks_for(z, grid, pattern) if is_labelled(pattern) else pattern
    for grid_shape, views in by_grid.items():
        counts = [math.prod(view.shape[:leading]) for view, leading in views]
        drawn = draw_gaps(sum(counts), grid_shape, proportion, patterns[grid_shape], rng)
        gaps = np.split(drawn, np.cumsum(counts)[:-1])
        for (view, leading), gap in zip(views, gaps, strict=True):
            channels = view.ndim - leading - len(grid_shape)
            np.copyto(view, np.nan, where=gap.reshape(view.shape[:leading] + grid_shape + (1,) * channels))

    results = [with_labels_of(z, copy) for z, copy in zip(data_sets, copies, strict=True)]
    return results if several else results[0]


def draw_gaps(
    n: int, grid_shape: Sequence[int], proportion: Proportion, pattern: Pattern, rng: np.random.Generator
) -> NDArray[np.bool_]:
    """Gaps for ``n`` fields, ``(n, *grid_shape)`` with True = missing. The arguments are those of ``removedata``."""
    shape = tuple(grid_shape)
    low, high = _proportions(proportion)
    names = (pattern,) if isinstance(pattern, str) else pattern
    if not (isinstance(names, tuple | list) and all(isinstance(name, str) for name in names)):
        masks = _masks(pattern, shape)
        return masks[rng.integers(len(masks), size=n)]
    if not len(names) or not set(names) <= set(_SCORES):
        raise ValueError(f"pattern must be among {tuple(_SCORES)}, or a boolean array of masks; got {pattern!r}")

    cells = math.prod(shape)
    if cells == 0:
        raise ValueError(f"the grid has no cells to remove: its shape is {shape}")
    counts = np.rint(rng.uniform(low, high, size=n) * cells).astype(np.int64)
    choices = rng.integers(len(names), size=n)
    tie_break = np.linspace(0, 1e-7, cells)
    batch = max(1, _BATCH_CELLS // cells)
    gaps = np.empty((n, cells), dtype=bool)
    for choice, name in enumerate(names):
        chosen = np.flatnonzero(choices == choice)
        for start in range(0, len(chosen), batch):
            fields = chosen[start : start + batch]
            count = counts[fields, None]
            scores = _SCORES[name](counts[fields] / cells, shape, rng).reshape(-1, cells) + tie_break
            highest = np.take_along_axis(np.sort(scores, axis=1), count - 1, axis=1)
            gaps[fields] = (scores <= highest) & (count > 0)
    return gaps.reshape(n, *shape)


def _encode(Z: Any, c: float, name: str) -> Any:
    values = gaps_as_nan(Z, name)
    observed = ~np.isnan(values)
    encoded = np.stack([np.where(observed, values, values.dtype.type(c)), observed], axis=-1)
    return with_labels_of(Z, encoded, encoding=["data", "mask"])


def _grid_axes(axes: Axes, ndim: int, dims: Sequence[str]) -> list[int]:
    if ndim == 0:
        raise ValueError("Z must be an array with at least one axis; got a single number")
    axes = rows_and_columns(dims) if axes is None else axes
    if axes is None:
        return list(range(ndim))[-2:]
    known: dict[int | str, int] = {axis: axis % ndim for axis in range(-ndim, ndim)}
    known.update({name: axis for axis, name in enumerate(dims)})
    wanted = [axes] if isinstance(axes, int | np.integer | str) else list(axes)
    grid = [known[axis] for axis in wanted if axis in known]
    if not wanted or len(set(grid)) != len(wanted):
        raise ValueError(f"axes must be distinct axes of Z, which has {tuple(dims) or ndim}; got {axes!r}")
    return grid


def _masks_for(Z: Any, grid: list[int], pattern: Any) -> Pattern:
    """Labelled masks in the layout of the grid of ``Z``."""
    if hasattr(Z, "dims"):
        dims = [Z.dims[axis] for axis in grid]
        Z = Z.isel({dim: 0 for dim in Z.dims if dim not in dims}).transpose(*dims)
    return like(pattern, Z, ("pattern", "Z"))


def _proportions(proportion: Proportion) -> tuple[float, float]:
    ends = np.atleast_1d(proportion)
    if ends.shape not in ((1,), (2,)) or ends.dtype.kind not in "iuf" or not 0 <= ends[0] <= ends[-1] <= 1:
        raise ValueError(f"proportion must be a number in [0, 1] or a range (low, high) within it; got {proportion!r}")
    return float(ends[0]), float(ends[-1])


def _masks(pattern: Pattern, shape: tuple[int, ...]) -> NDArray[np.bool_]:
    masks = np.asarray(pattern)
    if masks.dtype != bool:
        raise TypeError(f"masks must be boolean, with True = missing, such as np.isnan(field); got {masks.dtype}")
    if masks.shape[-len(shape) :] != shape or masks.size == 0:
        raise ValueError(f"pattern must be one mask shaped {shape} like the grid, or a stack; got {masks.shape}")
    return masks.reshape(-1, *shape)


# A pattern gives every cell of every field a score, and the cells with the lowest scores go. Each takes the fields'
# proportions (n,) and the grid's shape, and returns (n, *shape).


def _random(proportions: NDArray[np.float64], shape: tuple[int, ...], rng: np.random.Generator) -> NDArray[np.float64]:
    return rng.random((len(proportions), *shape))


def _clouds(proportions: NDArray[np.float64], shape: tuple[int, ...], rng: np.random.Generator) -> NDArray[np.float64]:
    """White noise on a lattice of knots, smoothed by a Gaussian kernel 4% to 25% as wide as the grid."""
    widths = np.maximum(np.geomspace(0.04, 0.25, 8) * max(shape), 1.0)
    choices = rng.integers(len(widths), size=len(proportions))
    scores = np.empty((len(proportions), *shape))
    for choice in np.unique(choices):
        fields, width = np.flatnonzero(choices == choice), widths[choice]
        kernels = []
        for size in shape:
            count = math.ceil((size - 1) / width) + 5  # knots reach beyond the edges, so edges are as cloudy
            knots = (size - 1) / 2 + width * (np.arange(count) - (count - 1) / 2)
            kernels.append(np.exp(-0.5 * ((knots[:, None] - np.arange(size)) / width) ** 2))
        noise = rng.standard_normal((len(fields), *(len(kernel) for kernel in kernels)))
        for kernel in kernels:
            noise = np.tensordot(noise, kernel, axes=(1, 0))
        scores[fields] = noise
    return scores


def _stripes(proportions: NDArray[np.float64], shape: tuple[int, ...], rng: np.random.Generator) -> NDArray[np.float64]:
    """The phase of a sawtooth that runs along one axis, with a period of 3 cells to half the grid."""
    long_axes = [axis for axis, size in enumerate(shape) if size > 1] or [0]
    choices = rng.choice(long_axes, size=len(proportions))
    scores = np.empty((len(proportions), *shape))
    for axis in long_axes:
        fields = np.flatnonzero(choices == axis)
        period = rng.uniform(3, max(4, shape[axis] / 2), size=(len(fields), 1))
        phase = (np.arange(shape[axis]) / period + rng.random((len(fields), 1))) % 1
        scores[fields] = _along(phase, axis, len(shape))
    return scores


def _block(proportions: NDArray[np.float64], shape: tuple[int, ...], rng: np.random.Generator) -> NDArray[np.float64]:
    """The maximum-norm distance from a centre, placed so that a block of the grid's own shape fits around it."""
    half = proportions[:, None] ** (1 / max(1, sum(size > 1 for size in shape))) / 2
    scores = np.zeros((len(proportions), *shape))
    for axis, size in enumerate(shape):
        if size > 1:
            distance = np.abs((np.arange(size) + 0.5) / size - rng.uniform(half, 1 - half))
            np.maximum(scores, _along(distance, axis, len(shape)), out=scores)
    return scores


def _along(values: NDArray[np.float64], axis: int, ndim: int) -> NDArray[np.float64]:
    """Lay ``(n, size)`` along one axis of a grid, ready to broadcast over the others."""
    return np.expand_dims(values, [1 + other for other in range(ndim) if other != axis])


_SCORES: dict[str, Callable[[NDArray[np.float64], tuple[int, ...], np.random.Generator], NDArray[np.float64]]] = {
    "random": _random,
    "clouds": _clouds,
    "stripes": _stripes,
    "block": _block,
}
