"""The types that users hold numbers in, and their conversion to numpy.

No library is imported here. One that the user has not imported cannot have made the value.
"""

from __future__ import annotations

import sys
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .netcdf import decoded, without_default_fill

FLOAT32_MAX = float(np.finfo(np.float32).max)
UNEQUAL = (
    "If each group is a data set, pass a list with an array for each. If the groups make up one data set, pad them "
    "with NaN to one length, and give the estimator encoding=Masking()"
)


class ShapeError(ValueError):
    """An array does not have the shape or the dimensions that it was read with."""


def _is_a(value: Any, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_xarray(value: Any) -> bool:
    return _is_a(value, "xarray", "DataArray")


def is_dataset(value: Any) -> bool:
    return _is_a(value, "xarray", "Dataset")


def is_pandas(value: Any) -> bool:
    return _is_a(value, "pandas", "DataFrame") or _is_a(value, "pandas", "Series")


def is_labelled(value: Any) -> bool:
    return is_xarray(value) or is_pandas(value)


def is_dask(value: Any) -> bool:
    return _is_a(value, "dask.array", "Array")


def is_tensor(value: Any) -> bool:
    return _is_a(value, "torch", "Tensor")


def is_dict_of_arrays(value: Any) -> bool:
    """Whether ``value`` is a dict of columns that have no labels of their own."""
    return isinstance(value, dict) and all(isinstance(x, np.ndarray) and x.ndim for x in value.values())


def is_list_of_arrays(value: Any) -> bool:
    """Whether ``value`` is a list or tuple whose items have axes, even if they are nested lists."""
    if not isinstance(value, list | tuple) or not value:
        return False
    return isinstance(value[0], list | tuple) or np.ndim(value[0]) > 0


def is_list_of_data_sets(Z: Any) -> bool:
    """Whether ``Z`` is a list or tuple of arrays, as opposed to one array that is written as nested lists."""
    return isinstance(Z, list | tuple) and all(getattr(z, "ndim", 0) > 0 or hasattr(z, "columns") for z in Z)


def tidied(value: Any) -> Any:
    """A table of another library as one of pandas, and a netCDF variable with its fill values and scale applied."""
    if is_dataset(value):
        raise TypeError(
            f"the data are an xarray Dataset; pick one of its variables {list(value)}, or use to_dataarray()"
        )
    if is_xarray(value):
        return decoded(value)
    if hasattr(value, "columns") and not is_pandas(value):
        import pandas as pd

        return pd.DataFrame({column: np.asarray(value[column]) for column in value.columns})
    return value


def numbers(value: Any, name: str) -> NDArray:
    """``value`` as a real array, with NaN in place of masked and missing entries. An array is not copied."""
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        return value
    value = tidied(value)
    if is_pandas(value):
        return _from_pandas(value, name)
    if is_tensor(value):
        return value.detach().cpu().double().numpy()
    if is_list_of_arrays(value):
        if any(map(is_labelled, value)):
            raise TypeError(f"{name} is a list of labelled parts, whose labels would be lost; join them with concat")
        return _stacked([numbers(part, name) for part in value], name)

    array = np.asanyarray(value.compute() if is_dask(value) else value)
    if array.dtype.kind == "O" and array.ndim and all(x is None or isinstance(x, Real) for x in array.flat):
        array = array.astype(np.float64)
    if array.dtype.kind not in "biuf":
        raise TypeError(
            f"{name} must hold real numbers, with NaN for gaps; got {type(value).__name__} of {array.dtype}"
        )
    if isinstance(array, np.ma.MaskedArray):
        return np.ma.filled(array.astype(np.float64), np.nan)
    return np.asarray(array)


def _from_pandas(table: Any, name: str) -> NDArray:
    types = table.dtypes.items() if table.ndim == 2 else [(table.name, table.dtype)]
    for column, dtype in types:
        if dtype.kind not in "biuf":
            raise TypeError(f"{name} must hold numbers, but its column {column!r} has the type {dtype}")
    return table.to_numpy(dtype=np.float64, na_value=np.nan)


def _stacked(parts: list[NDArray], name: str) -> NDArray:
    shapes = sorted({part.shape for part in parts})
    if len(shapes) > 1:
        raise ValueError(f"{name} has rows of unequal shapes: {shapes[:4]}. {UNEQUAL}")
    return np.stack(parts)


def unloaded(value: Any, name: str) -> Any:
    """Like ``numbers``, but an array that would be computed or copied whole is left to be read a block at a time."""
    if is_xarray(value):
        value = tidied(value).data
    if is_dask(value) or isinstance(value, np.ma.MaskedArray):
        return value
    return numbers(value, name)


def gaps_as_nan(Z: Any, name: str = "Z") -> NDArray[np.floating]:
    """``Z`` as a floating-point array with NaN in every gap. It may share memory with ``Z``."""
    values = without_default_fill(numbers(Z, name))
    if values.dtype.kind != "f":
        values = values.astype(np.float64)
    infinite = np.isinf(values)
    if infinite.any():
        index = tuple(np.argwhere(infinite)[0].tolist())
        raise ValueError(f"{name} has {values[index]} at index {index}; values must be finite, and gaps NaN or masked")
    return values


def finite(values: NDArray, name: str) -> NDArray[np.float64]:
    """``values``, which has a row for each data set, in float64 and checked to fit float32."""
    values = np.asarray(values, dtype=np.float64)
    bad = ~(np.abs(values) <= FLOAT32_MAX)
    if not bad.any():
        return values
    value = values[bad][0]
    cause = f"{value:g}, which overflows float32,"
    if not np.isfinite(value):
        cause = "NaN" if np.isnan(value) else "infinity"
    raise ValueError(f"{name} has {cause} for data set {np.argwhere(bad)[0, 0]}")


def with_labels_of(template: Any, values: NDArray, /, **more: list[str]) -> Any:
    """``values`` with the labels of ``template``. ``more`` labels further axes, which only an xarray can have."""
    if is_xarray(template) and more:
        return type(template)(values, dims=(*template.dims, *more), coords={**template.coords, **more})
    if is_xarray(template):
        return tidied(template).copy(data=values)
    template = tidied(template)
    if not is_pandas(template) or more:
        return values
    if template.ndim == 1:
        return type(template)(values, template.index, name=template.name)
    return type(template)(values, template.index, template.columns)


def indexed(values: Any, order: NDArray[np.int64] | slice, axis: int) -> Any:
    """An array of any type, or a list, with the entries ``order`` along one axis."""
    if isinstance(values, dict):
        return {name: indexed(column, order, axis) for name, column in values.items()}
    if isinstance(values, list):
        return [values[k] for k in np.arange(len(values))[order]]
    key = (slice(None),) * axis + (order,)
    if is_pandas(values):
        return values.iloc[key if axis else order]
    return values[key]


def copied(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: copied(column) for name, column in value.items()}
    return value.clone() if is_tensor(value) else value.copy()
