"""The windows of a large field, as data sets that run over the coordinates of their centres."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from .. import checks
from . import dimensions
from .arrays import is_dask, is_pandas, is_xarray, numbers, tidied, unloaded
from .axes import is_count, is_longitude
from .dimensions import Geometry
from .read import Data, read
from .sets import block_values

CELLS = {"units": "cells"}
"""The attributes of the coordinate that a map gets along a dimension that had none."""


def read_windows(field: Any, geometry: Geometry, stride: Any, dims: Any, checked: bool, **per_set: Any) -> Data:
    """Windows of the size of ``geometry``'s grid, counted from the first cell of ``field`` as it is stored."""
    shape: Any = geometry.shape
    window = shape[: geometry.ndim]
    steps = window if stride is None else for_each_axis("stride", stride, len(window))
    if not is_xarray(field := tidied(field)):
        field, dims = _as_xarray(field, geometry)

    any_size = replace(geometry, shape=(None,) * len(window) + shape[len(window) :])
    dims = dimensions.replicate_dims(field, any_size, dims)
    grid = dims[: len(window)]
    for dim, size in zip(grid, window, strict=True):
        if field.sizes[dim] < size:
            raise ValueError(f"the field has {field.sizes[dim]} cells along {dim!r}, fewer than a window's {size}")

    order, _ = dimensions.orders(field.transpose(..., *dims), any_size, len(dims), "the field", checked)
    counts = {dim: (dim, np.arange(field.sizes[dim]), CELLS) for dim in grid if dim not in field.coords}
    field = field.assign_coords(counts).isel(dict(zip(dims, order, strict=True)))
    starts = {}
    for dim, index, step in zip(grid, order, steps, strict=False):
        was_reversed = isinstance(index, slice) and index.step == -1
        starts[dim] = slice(None, None, -step if was_reversed else step)

    inside = [f"_{dim}" for dim in grid]
    view = _sliding(field.data, field.get_axis_num(grid), window, steps)
    windows = xr.DataArray(view, dims=(*field.dims, *inside)).isel(starts)
    sizes = dict(zip(grid, window, strict=True))
    windows = windows.assign_coords(
        {name: _centres(name, field[name].variable, sizes, starts) for name in field.coords}
    )
    in_order = replace(geometry, axes=None, upright=False, ndim=0, least_m=1)
    channels = dims[len(grid) :]
    windows = windows.drop_vars([name for name in field.coords if set(field[name].dims) & set(channels)])
    return read(windows, in_order, dims=inside + channels, name="the field", **per_set)


def for_each_axis(name: str, cells: Any, ndim: int) -> list[int]:
    """A number of cells for each axis of a grid, from one for all or one for each."""
    if np.shape(cells) not in ((), (ndim,)):
        raise ValueError(f"{name} must be an integer, or one for each of the grid's {ndim} axes; got {cells!r}")
    return [checks.integer(name, count) for count in np.broadcast_to(cells, ndim).tolist()]


def _as_xarray(field: Any, geometry: Geometry) -> tuple[xr.DataArray, Any]:
    """An array or a table, whose axes are those of a replicate, with the names of its dimensions."""
    values = unloaded(field, "field")
    values = values if is_dask(values) else numbers(values, "field")
    if values.ndim != geometry.rank:
        raise ValueError(f"field must have the axes of a replicate, {geometry.shape}; got {values.shape}")
    channels = [f"c{i}" for i in range(geometry.rank - geometry.ndim)]
    dims = list(geometry.dims or [*("x", "yx", "zyx")[geometry.ndim - 1], *channels])
    if not is_pandas(field):
        return xr.DataArray(values, dims=dims), dims
    if dimensions.is_turned(field, geometry):
        field, values = field.T, values.T
    dims = [index.name or dim for dim, index in zip(dims, field.axes, strict=True)]
    coords = {dim: index.rename(dim) for dim, index in zip(dims, field.axes, strict=True) if not is_count(index)}
    return xr.DataArray(values, coords, dims), dims


def _sliding(values: Any, axes: Sequence[int], window: tuple[int, ...], steps: Sequence[int]) -> Any:
    """A view of every window, with the axes inside a window last."""
    if not is_dask(values):
        return np.lib.stride_tricks.sliding_window_view(values, window, tuple(axes))
    from dask.array.lib.stride_tricks import sliding_window_view

    overlap = math.prod(max(size / step, 1) for size, step in zip(window, steps, strict=True))
    most = int(8 * block_values() / overlap)
    if math.prod(values.chunksize) > most:  # Dask may copy a chunk's windows, however much they overlap.
        values = values.rechunk("auto", block_size_limit=most * values.itemsize)
    return sliding_window_view(values, window, axes, automatic_rechunk=False)


def _centres(name: Any, coordinate: xr.Variable, sizes: dict[Any, int], starts: dict[Any, slice]) -> xr.Variable:
    """A coordinate at the middle of each window. One that is not a number or a date is that of the cell before."""
    for dim in set(coordinate.dims) & set(sizes):
        size = sizes[dim]
        first = np.arange(coordinate.sizes[dim] - size + 1)[starts[dim]]
        middle = coordinate.isel({dim: first + (size - 1) // 2}).data
        after = coordinate.isel({dim: first + size // 2}).data
        if middle.dtype.kind in "iu":  # Unsigned coordinates may descend.
            middle = middle.astype(np.float64)
        if middle.dtype.kind in "fmM":
            step = after - middle
            if is_longitude(name, coordinate.attrs):
                step = step - 360 * np.round(step / 360)
            middle = middle + step / 2
        coordinate = xr.Variable(coordinate.dims, middle, coordinate.attrs)
    return coordinate
