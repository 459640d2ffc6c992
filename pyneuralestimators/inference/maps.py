"""Local estimates over a field that is larger than the estimator's grid."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from .. import checks
from ..data import labelled, support
from ..data.encodings import Standardising
from ..data.sets import BLOCK_VALUES, FLOAT32_MAX, Collection, is_a, numbers
from ..estimators.base import Ensemble, Estimator, ModelClassifier, members_of
from ..evaluation import Evaluator, Options
from .estimate import estimates

ESTIMATED, TOO_LITTLE_DATA, OUT_OF_RANGE = range(3)


def estimatemap(
    estimator: Estimator | Ensemble,
    field: Any,
    stride: int | Sequence[int] | None = None,
    X: Any = None,
    *,
    verbose: bool = True,
    **options: Unpack[Options],
) -> xr.DataArray:
    """Estimates for windows of the estimator's grid size, ``stride`` cells apart; by default, tiles side by side.

    ``field`` is an xarray, or an array whose first axes are the grid. The result has its dimensions, with the windows'
    centres as coordinates, and a ``parameter`` dimension. Cells beyond the last whole window are left out.

    A window that cannot be estimated is NaN. The coordinate ``status`` is 0 for an estimate, 1 for too little data
    (more gaps than in training), and 2 for data far from the training data. The attributes ``too_little_data`` and
    ``out_of_range`` count the last two, unless the field is on Dask, in which case the map stays lazy.
    """
    members = members_of(estimator, function="estimatemap")
    first, evaluator = members[0], Evaluator.of(members, options, verbose)
    inputs = first.trained.inputs
    window = inputs.replicate[: inputs.ndim]
    if not window:
        raise TypeError("estimatemap takes an estimator whose network convolves over a grid, such as cnn()")
    if not labelled.is_labelled(field):
        values = field if is_a(field, "dask.array", "Array") else numbers(field, "field")
        names = inputs.dims or [*{1: "x", 2: "yx", 3: "zyx"}[len(window)], *(f"c{i}" for i in range(values.ndim))]
        if values.ndim != len(inputs.replicate):
            raise ValueError(f"field must have the axes of a replicate, {inputs.replicate}; got {values.shape}")
        field, options["dims"] = xr.DataArray(values, dims=names[: values.ndim]), names[: values.ndim]
    field = labelled.replicated(field)
    dims = _dims(field, inputs.replicate, len(window), options.get("dims") or inputs.dims, bool(options.get("dims")))
    if np.asarray(stride).shape not in ((), (len(window),)):
        raise ValueError(f"stride must be an integer, or one for each of the grid's {len(window)} axes; got {stride!r}")
    steps = window if stride is None else np.broadcast_to(stride, len(window)).tolist()
    windows, centres = _windows(field, dict(zip(dims, zip(window, steps, strict=True), strict=False)))
    inner = labelled.data_dims(windows, inputs.replicate, None, [f"_{dim}" for dim in centres] + dims[len(window) :])

    def function(data: Collection) -> NDArray:
        status = _status(first, data, evaluator.extrapolate)
        result, good = np.full((len(data), len(first.names) + 1), np.nan), np.flatnonzero(status == ESTIMATED)
        result[:, -1] = status
        for part in np.array_split(good, -(-len(good) // data.sets_per_block)) if len(good) else ():
            result[part, :-1] = estimates(estimator, replace(evaluator, extrapolate=True), data.subset(part))
        return result

    axis = "model" if isinstance(first, ModelClassifier) else "parameter"
    both = labelled.loop(function, windows, inner, X, options.get("tau"), {axis: range(len(first.names) + 1)})
    status = both.isel({axis: -1}, drop=True).astype(np.int8)
    result = both.isel({axis: slice(-1)}).assign_coords({axis: list(first.names), "status": status} | centres)
    if result.chunks is None:
        little, far = (int((status == code).sum()) for code in (TOO_LITTLE_DATA, OUT_OF_RANGE))
        result = result.assign_attrs(too_little_data=little, out_of_range=far)
        if verbose:
            print(f"{status.size} windows: {little} have too little data, and {far} are unlike the training data.")
        edges, found = first.trained.edges, result.values[status.values == ESTIMATED]
        if edges is not None and not evaluator.extrapolate:
            support.warn_of_piles(found, edges, first.names)
    return result


def _dims(field: xr.DataArray, replicate: tuple[int, ...], ndim: int, dims: Any, insisted: bool) -> list[Any]:
    """The dimensions of the grid, then those of the channels."""
    if dims and (insisted or set(dims) <= set(field.dims)):
        return labelled.named(field, dims)
    free = [dim for dim in field.dims if dim != labelled.REPLICATE]
    grid = free if len(free) == ndim == 1 else labelled.rows_and_columns(free) if ndim == 2 else None
    if grid is None:
        raise ValueError(f"cannot tell which of the dimensions {free} are the grid's; name them with dims=(...)")
    return grid + labelled.data_dims(field.isel(dict.fromkeys(grid, 0)), replicate[ndim:], None, None)


def _windows(field: xr.DataArray, grid: dict[Any, tuple[int, int]]) -> tuple[xr.DataArray, dict[Any, Any]]:
    """A view with a further dimension ``_dim`` inside each window, and the centres of the windows."""
    centres = {}
    for dim, (size, step) in grid.items():
        if field.sizes[dim] < size:
            raise ValueError(f"the field has {field.sizes[dim]} cells along {dim!r}, fewer than a window's {size}")
        starts = np.arange(0, field.sizes[dim] - size + 1, checks.integer("stride", step))
        before, after = (field[dim].values[starts + half] for half in ((size - 1) // 2, size // 2))
        if before.dtype.kind in "iu":  # Unsigned coordinates may descend.
            before = before.astype(np.float64)
        middle = before + (after - before) / 2 if before.dtype.kind in "fmM" else before
        centres[dim] = xr.Variable(dim, middle, field[dim].attrs)
    sizes, steps = zip(*grid.values(), strict=True)
    values, axes = field.data, field.get_axis_num(list(grid))
    if field.chunks:
        from dask.array.lib.stride_tricks import sliding_window_view

        most = int(8 * BLOCK_VALUES / math.prod(max(size / step, 1) for size, step in grid.values()))
        if math.prod(values.chunksize) > most:  # Dask may copy a chunk's windows, however much they overlap.
            values = values.rechunk("auto", block_size_limit=most * values.itemsize)
        view = sliding_window_view(values, sizes, axes, automatic_rechunk=False)
    else:
        view = np.lib.stride_tricks.sliding_window_view(values, sizes, axes)
    coords = {name: coord for name, coord in field.coords.items() if not set(coord.dims) & set(grid)}
    windows = xr.DataArray(view, coords, (*field.dims, *(f"_{dim}" for dim in grid)))
    return windows.isel({dim: slice(None, None, step) for dim, step in zip(grid, steps, strict=True)}), centres


def _status(estimator: Estimator, data: Collection, extrapolate: bool) -> NDArray:
    fit, status = estimator.trained, np.full(len(data), TOO_LITTLE_DATA)
    support.check_tau(fit.inputs, data.tau, extrapolate)
    for sets in data.blocks():
        gaps = np.isnan(sets.rows)
        usable = sets.total(~gaps) > 0 if fit.inputs.masked else sets.total(gaps) == 0
        if Standardising() in estimator.encodings:
            usable &= sets.total(sets.rows, np.fmax) > sets.total(sets.rows, np.fmin)
        huge = sets.total(np.abs(sets.rows), np.fmax) > FLOAT32_MAX
        status[sets.index[huge]] = OUT_OF_RANGE
        index = sets.index[usable & ~huge]
        status[index] = ESTIMATED
        if len(index) and fit.support and not extrapolate:
            prepared = fit.inputs.prepare(data.take(index))
            far = fit.support.outside(prepared.facts).any(axis=1) | (fit.support.scores(prepared) > support.GROSS)
            status[index[far]] = OUT_OF_RANGE
            status[index[prepared.facts[:, 1] > fit.support.limits()[1, 1]]] = TOO_LITTLE_DATA
    return status
