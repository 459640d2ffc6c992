"""Whatever has a row for each data set: parameters, ``X`` and ``tau``. Named columns are matched by name."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import (
    ShapeError,
    finite,
    is_dask,
    is_dataset,
    is_labelled,
    is_pandas,
    is_xarray,
    numbers,
    tidied,
)
from .axes import is_count, order_of

PARAMETER = "parameter"


def default_names(d: int) -> tuple[str, ...]:
    """Those of parameters that the user has not named."""
    return tuple(f"θ{j + 1}" for j in range(d))


@dataclass(frozen=True)
class Given:
    """An argument as the user passed it, and what is known of its columns."""

    value: Any
    name: str
    names: Sequence[str] | None = None
    width: int | None = None
    shared: bool = False
    """Whether one row may stand for all the data sets."""

    @property
    def columns(self) -> int | None:
        return len(self.names) if self.names else self.width


@dataclass(frozen=True)
class Rows:
    """The axes that run over the data sets, or over the rows of a table."""

    shape: tuple[int, ...]
    dims: tuple[Any, ...]
    """``None`` for an axis that has no name."""
    labels: tuple[Any, ...]
    """A pandas index for each axis, or ``None``."""
    tentative: bool = False
    """The labels are the count that pandas gives by default."""

    @classmethod
    def plain(cls, *shape: int) -> Rows:
        return cls(shape, (None,) * len(shape), (None,) * len(shape))

    @classmethod
    def of_xarray(cls, array: Any, dims: Sequence[Any]) -> Rows:
        shape = tuple(array.sizes[dim] for dim in dims)
        return cls(shape, tuple(dims), tuple(array.indexes.get(dim) for dim in dims))

    @classmethod
    def of_index(cls, index: Any) -> Rows:
        return cls((len(index),), (index.name,), (index,), index.name is None and is_count(index))

    @property
    def count(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Table:
    values: Any
    """``(*rows.shape, columns)``. One vector has no axis of rows."""
    rows: Rows
    names: tuple[str, ...] | None = None

    @property
    def row_labels(self) -> Sequence[Any]:
        labels = next(iter(self.rows.labels), None)
        return range(self.rows.count) if labels is None or labels.nlevels > 1 else labels


def table(given: Given, sets: Rows | None = None) -> Table:
    """Read ``given``, with its columns in the order of its ``names``. ``sets`` are the data sets that it goes with."""
    value = as_array(given.value, given)
    if is_xarray(value):
        result = _from_xarray(value, given, sets)
    elif is_pandas(value):
        result = _from_pandas(value, given, sets)
    else:
        result = _from_numbers(numbers(value, given.name), given, sets)
    _check_shape(result, given, sets)
    return _in_order(result, given)


def parameters(
    theta: Any,
    name: str,
    names: Sequence[str] | None = None,
    K: int | None = None,
    d: int | None = None,
    may_be_empty: bool = False,
) -> Table:
    """Parameters that go with no labelled data. Their values are ``(K, d)``, and finite."""
    given = Given(theta, name, names, d)
    result = table(given, None if K is None else Rows.plain(K))
    if len(result.rows.shape) > 1 or not (result.values.size or may_be_empty):
        raise ShapeError(f"{name} must be shaped (K, d), with a row for each data set; got {result.values.shape}")
    check_count(result, given, K)
    return replace(result, values=finite(np.atleast_2d(numbers(result.values, name)), name))


def vector(theta: Any, name: str, names: Sequence[str] | None = None) -> NDArray[np.float64]:
    """One parameter vector ``(d,)``, whose length the caller checks."""
    value = as_array(theta)
    if not is_labelled(value):
        return np.asarray(numbers(value, name), dtype=np.float64).ravel()
    return np.asarray(table(Given(value, name, names), Rows.plain(1)).values, dtype=np.float64).ravel()


def is_vector(theta: Any) -> bool:
    """Whether ``theta`` has no axis of rows."""
    return np.ndim(as_array(theta)) < 2


def column_names(theta: Any) -> tuple[str, ...] | None:
    """The names that ``theta`` gives to its columns, or to its entries if it is one vector."""
    value = as_array(theta)
    if is_pandas(value):
        return tuple(map(str, value.axes[-1]))
    if is_xarray(value) and PARAMETER in value.indexes:
        return tuple(map(str, value.indexes[PARAMETER]))
    return None


def as_array(value: Any, given: Given | None = None) -> Any:
    """A dict, a named tuple, a ``Dataset`` or a list of records as a table or an xarray. Others stay as they are."""
    if isinstance(value, np.ndarray | float | int):
        return value
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return _from_mapping(value)
    if isinstance(value, list | tuple) and any(map(_is_record, value[:1])):
        return _from_records(value, given or Given(value, "theta"))
    return tidied(value)


def _is_record(value: Any) -> bool:
    return (is_labelled(value) and value.ndim > 0) or isinstance(value, Mapping) or hasattr(value, "_asdict")


def _from_mapping(columns: Mapping[Any, Any]) -> Any:
    if is_dataset(columns) or all(map(is_xarray, columns.values())):
        import xarray as xr

        return xr.Dataset(dict(columns)).to_dataarray(PARAMETER)
    import pandas as pd

    values = {name: x if is_pandas(x) else numbers(x, f"the entry {name!r}") for name, x in columns.items()}
    for name, x in values.items():
        if x.shape[1:] not in ((), (1,)):
            raise ShapeError(f"the entry {name!r} has the shape {x.shape}; give each of its columns a name of its own")
    if all(x.ndim == 0 for x in values.values()):
        return pd.Series({name: x.item() for name, x in values.items()})
    return pd.DataFrame({name: x[:, 0] if x.shape[1:] == (1,) else x for name, x in values.items()})


def _from_records(records: Sequence[Any], given: Given) -> Any:
    import pandas as pd

    first = table(replace(given, value=records[0]), Rows.plain())
    given = replace(given, names=first.names or given.names)
    rows = [np.ravel(table(replace(given, value=record), Rows.plain()).values) for record in records]
    return pd.DataFrame(rows, columns=first.names)


def _is_one_vector(length: int, labels: Any, given: Given, sets: Rows | None) -> bool:
    """Whether a single axis runs over the columns of one row, and not over the rows of one column."""
    if labels is not None and given.names and set(given.names) & set(labels):
        return True
    if given.columns is not None and given.columns > 1:
        return length == given.columns or (sets is not None and sets.count == 1) or sets is None
    if given.columns is not None or sets is None:
        return length == 1
    return length != sets.count if given.shared else sets.count == 1


def _from_numbers(values: NDArray, given: Given, sets: Rows | None) -> Table:
    if sets and len(sets.shape) > 1 and values.shape[: len(sets.shape)] == sets.shape:
        return Table(values.reshape(sets.count, -1), Rows.plain(sets.count))
    if values.ndim > 2:
        raise ShapeError(f"{given.name} must be shaped (K, d), with a row for each data set; got {values.shape}")
    if values.ndim == 0 or (values.ndim == 1 and _is_one_vector(len(values), None, given, sets)):
        return Table(values.reshape(-1), Rows.plain())
    return Table(values[:, None] if values.ndim == 1 else values, Rows.plain(len(values)))


def _from_pandas(frame: Any, given: Given, sets: Rows | None) -> Table:
    is_column = frame.ndim == 2 or (len(frame) == 1 and frame.name in (given.names or ()))
    if not is_column and _is_one_vector(len(frame), frame.index, given, sets):
        labels = frame.index if len(frame) > 1 or isinstance(frame.index[0], str) else None
        return _named(numbers(frame, given.name), Rows.plain(), labels)
    if frame.ndim == 1:
        frame = frame.to_frame(frame.name if isinstance(frame.name, str) else 0)
    elif given.names and set(frame.index[: len(given.names) + 1]) == set(given.names):  # R's layout, with its names.
        frame = frame.T

    if sets and frame.index.nlevels > 1 and set(frame.index.names) <= set(sets.dims):
        cube = frame.rename_axis(columns=PARAMETER).stack().to_xarray()
        return _from_xarray(cube.sel({PARAMETER: list(frame.columns)}), given, sets)
    return _named(numbers(frame, given.name), Rows.of_index(frame.index), frame.columns)


def _from_xarray(array: Any, given: Given, sets: Rows | None) -> Table:
    own = _column_dim(array, given, sets)
    rows = Rows.of_xarray(array, [dim for dim in array.dims if dim != own])
    values = array.transpose(*rows.dims, ...).data
    values = values if is_dask(values) else numbers(values, given.name)
    if own is not None:
        return _named(values, rows, array.indexes.get(own))
    was_selected = PARAMETER in array.coords and not array[PARAMETER].ndim
    return Table(values[..., None], rows, (str(array[PARAMETER].item()),) if was_selected else None)


def _column_dim(array: Any, given: Given, sets: Rows | None) -> Any:
    """The dimension that runs over the columns, if there is one."""
    if PARAMETER in array.dims:
        return PARAMETER
    free = [dim for dim in array.dims if sets is None or dim not in sets.dims]
    if not free or (len(free) == 1 and array.ndim > 1):
        return next(iter(free), None)
    if array.ndim == 1:
        labels = array.indexes.get(free[0])
        is_one_row = len(array) == 1 and (labels is None or labels[0] not in (given.names or ()))
        return None if is_one_row or not _is_one_vector(len(array), labels, given, sets) else free[0]
    if array.ndim > 2:
        raise ShapeError(
            f"{given.name} has the dimensions {array.dims}, but the data sets run over {sets and sets.dims}"
        )

    evidence = (
        lambda dim: set(array.indexes.get(dim, ())) & set(given.names or ()),
        lambda dim: array.sizes[dim] == given.columns,
        lambda dim: sets and array.size == array.sizes[dim] * sets.count,
        lambda dim: dim == "dim_1" or (dim == array.dims[1] and array.shape[0] != array.shape[1]),
    )
    for supports in evidence:
        free = [dim for dim in free if supports(dim)] or free
    if len(free) > 1 and array.size > 1:
        raise ShapeError(f"cannot tell which of {free} runs over the columns of {given.name}; call it {PARAMETER!r}")
    return free[-1]


def _named(values: Any, rows: Rows, labels: Any) -> Table:
    """Columns that are only numbered from 0 have no names, and go in the order of their numbers."""
    if labels is None:
        return Table(values, rows)
    if labels.dtype.kind in "iu" and is_count(labels.sort_values()):
        return Table(values[..., labels.argsort()], rows)
    return Table(values, rows, tuple(map(str, labels)))


def _check_shape(found: Table, given: Given, sets: Rows | None) -> None:
    d = given.columns
    if found.values.ndim == 2 and found.names is None and _is_transposed(found.values.shape, given, sets):
        raise ShapeError(
            f"{given.name} has the shape {found.values.shape}, which is R's d × K layout; transpose it to (K, d)"
        )
    columns = found.values.shape[-1]
    if d is not None and columns != d:
        named = f", one for each of {tuple(given.names)}" if given.names else ""
        raise ShapeError(
            f"{given.name} must be shaped (K, {d}), as this takes {d} columns of {given.name}{named}; "
            f"got {found.values.shape}"
        )


def _is_transposed(shape: tuple[int, int], given: Given, sets: Rows | None) -> bool:
    K, d = None if sets is None else sets.count, given.columns
    rows, columns = shape
    if K is None and d is None:
        return rows < columns
    has_enough_rows = K in (None, rows) or (given.shared and rows == 1)
    fits = has_enough_rows and d in (None, columns)
    return not fits and K in (None, columns) and d in (None, rows)


def check_count(found: Table, given: Given, K: int | None) -> None:
    rows = found.rows.count
    if K is None or rows == K or (given.shared and rows == 1):
        return
    hint = ""
    if rows > 1 and K % rows == 0:
        hint = ". Repeats could be in either of two orders, so make them with np.tile or np.repeat"
    columns, rows_are = {"X": ("q", "rows"), "tau": ("1", "levels")}.get(given.name, ("d", "parameter vectors"))
    raise ShapeError(
        f"{given.name} must be shaped (K, {columns}) with K = {K}, but has {rows} {rows_are} for {K} data sets{hint}"
    )


def _in_order(found: Table, given: Given) -> Table:
    if found.names is None:
        return found
    unnamed = default_names(len(found.names))
    wanted = tuple(given.names or found.names)
    if set(found.names) == set(unnamed) and set(wanted) != set(unnamed):  # As from an estimator that has no names.
        wanted = unnamed
    elif wanted == unnamed and not set(found.names) & set(unnamed):  # Only the order is known.
        return found
    order = order_of(found.names, wanted, given.name, "the columns {}", "they must be")
    return replace(found, values=found.values[..., order], names=wanted)
