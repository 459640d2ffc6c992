"""The bounds of the parameters, which may come by name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .. import checks
from .arrays import is_pandas, is_xarray
from .axes import is_count
from .tables import PARAMETER

ENDS = ["lower", "upper"]


def read_bounds(bounds: Any, names: Sequence[str] | None) -> tuple[Any, Sequence[str] | None]:
    """A pair for each parameter in the order of ``names``, and those names, which labelled bounds can supply."""
    if is_xarray(bounds) and PARAMETER in bounds.dims:
        bounds = bounds.transpose(PARAMETER, ...).to_pandas()
    if is_pandas(bounds):
        bounds = _from_pandas(bounds, names)
    if not isinstance(bounds, Mapping):
        return bounds, names
    names = checks.names("parameter_names", bounds) if names is None else names
    if not set(bounds) <= set(names):
        raise ValueError(f"bounds names {tuple(bounds)}, but the parameters are {tuple(names)}")
    return [bounds.get(name, (None, None)) for name in names], names


def _from_pandas(table: Any, names: Sequence[str] | None) -> Any:
    """The parameters run down the table, unless its labels show that they run across."""
    if table.ndim == 2 and (set(table.index) == set(ENDS) or set(table.columns) & set(names or ())):
        table = table.T
    if table.ndim == 2 and set(table.columns) == set(ENDS):
        table = table[ENDS]
    if is_count(table.index) or set(table.index) == set(ENDS):
        return table.to_numpy().tolist()
    return dict(zip(table.index, map(tuple, table.to_numpy()), strict=True))
