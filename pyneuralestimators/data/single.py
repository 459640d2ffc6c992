"""Readers for functions that take one data set, or draws, and no collection of data sets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import checks
from . import dimensions
from .arrays import finite, gaps_as_nan, is_labelled, is_pandas, is_xarray, numbers, tidied, with_labels_of
from .axes import rows_and_columns
from .dimensions import REPLICATE, Geometry
from .netcdf import DEFAULT_FILL, without_default_fill
from .pairing import like
from .read import in_order
from .tables import PARAMETER, Given, as_array, column_names, default_names, table

DRAW = "draw"


def as_trained(Z: Any, geometry: Geometry | None, dims: Any, name: str, checked: bool = True) -> Any:
    """One data set in the user's own type, with the replicates first and the rest as ``geometry`` has it."""
    Z = tidied(Z)
    if type(Z) is np.ndarray:
        return without_default_fill(Z)
    if is_labelled(Z) and np.any(numbers(Z, name) == DEFAULT_FILL):
        Z = Z.where(Z != DEFAULT_FILL)
    if geometry is None or not is_labelled(Z):
        return Z.transpose(REPLICATE, ...) if REPLICATE in getattr(Z, "dims", ()) else Z
    if is_pandas(Z):
        if not geometry.rank and Z.shape[1:] == (1,):
            Z = Z.iloc[:, 0]
        return in_order(Z, geometry, min(geometry.rank, Z.ndim), name, checked)[0]

    dims = dimensions.replicate_dims(Z, geometry, dims)
    others = [dim for dim in Z.dims if dim not in (REPLICATE, *dims)]
    if any(Z.sizes[dim] > 1 for dim in others):
        raise ValueError(
            f"{name} must be one data set, but also runs over {others}; if those are replicates, call the "
            f"dimension {REPLICATE!r}, and if they are data sets, pass a list of them"
        )
    return in_order(Z.squeeze(others).transpose(..., *dims), geometry, len(dims), name, checked)[0]


@dataclass(frozen=True)
class OneSet:
    """One data set or one replicate for a model, in which any further dimension runs over the replicates."""

    values: NDArray
    given: Any
    ordered: Any
    """The labelled data in the layout of ``values``."""
    order: Sequence[Any] = ()

    @classmethod
    def read(cls, Z: Any, shape: tuple[int | None, ...], ndim: int = 0) -> OneSet:
        """``shape`` is that of a replicate, whose first ``ndim`` axes are an even grid."""
        Z = tidied(Z)
        if is_pandas(Z) and dimensions.is_turned(Z, Geometry(shape)):
            import xarray as xr

            Z = xr.DataArray(Z)
        given = Z
        if not is_labelled(Z) or Z.ndim < len(shape):
            return cls(without_default_fill(numbers(Z, "Z")), given, Z)
        if is_xarray(Z):
            free = [dim for dim in Z.dims if dim != REPLICATE]
            last = free[-len(shape) :]
            as_stored = not rows_and_columns(free) and Geometry(shape).fits([Z.sizes[dim] for dim in last])
            Z = Z.transpose(..., *(last if as_stored else dimensions.replicate_dims(Z, Geometry(shape))))
        order, _ = dimensions.orders(Z, Geometry(shape, ndim), len(shape), "Z")
        Z = dimensions.reordered(Z, order)
        return cls(without_default_fill(numbers(Z, "Z")), given, Z, order)

    def restored(self, values: NDArray) -> Any:
        """``values``, shaped like the data, in their layout and with their labels."""
        return like(with_labels_of(self.ordered, values), self.given, ("the result", "Z"))

    def as_replicates(self, values: NDArray) -> Any:
        """Any number of replicates, each in the layout of the data."""
        if not is_xarray(self.given):
            back = [index if isinstance(index, slice) else np.argsort(index) for index in self.order]
            return dimensions.reordered(values, back)
        one = self.ordered.isel(dict.fromkeys(self.ordered.dims[: 1 - values.ndim], 0), drop=True)
        result = type(one)(values, dims=(REPLICATE, *one.dims), coords=one.drop_vars(REPLICATE, errors="ignore").coords)
        return like(result, self.given.isel({REPLICATE: 0}, missing_dims="ignore"), ("the result", "Z"))


def completions(drawn: Any, Z: Any, name: str) -> NDArray:
    """What a conditional simulator returned for ``Z``, in the layout of ``Z``."""
    if isinstance(drawn, list | tuple) and any(map(is_labelled, drawn[:1])):
        return np.stack([completions(one, Z, name) for one in drawn])
    return gaps_as_nan(like(tidied(drawn), Z, (name, "Z")), name)


@dataclass(frozen=True)
class Draws:
    """Draws of the parameters."""

    values: NDArray[np.float64]
    """``(..., N, d)``"""
    names: tuple[str, ...] | None
    labelled: Any = None
    """An xarray like ``values``, if they came as one."""

    @classmethod
    def read(cls, draws: Any, names: Any = None) -> Draws:
        """Draws that have ``names`` are put in that order, and any others are given them."""
        draws = as_array(draws) if isinstance(draws, Mapping) else tidied(draws)
        names = None if names is None else checks.names("parameter_names", names)
        if not is_labelled(draws):
            values = np.asarray(numbers(draws, "draws"), dtype=np.float64)
            return cls(values[:, None] if values.ndim == 1 else values, names)

        if is_pandas(draws):
            frame = draws.to_frame() if draws.ndim == 1 else draws
            found = table(Given(frame, "draws", width=frame.shape[1]))
            return cls(found.values[:, relabelling(found.names, names)], names or found.names)

        labelled = draws.transpose(..., DRAW, PARAMETER, missing_dims="ignore")
        own = column_names(labelled)
        if own is not None:
            labelled = labelled[..., relabelling(own, names)]
        values = np.asarray(numbers(labelled, "draws"), dtype=np.float64)
        is_one_parameter = labelled.dims[-1] == DRAW or labelled.ndim == 1
        return cls(values[..., None] if is_one_parameter else values, names or own, labelled)

    def as_xarray(self) -> Any:
        """With a dimension ``dataset`` for the first axis of a plain array."""
        import xarray as xr

        if self.labelled is None and self.values.ndim not in (2, 3):
            raise ValueError(f"draws must be shaped (N, d) or (K, N, d); got {self.values.shape}")
        if self.labelled is None:
            dims = ("dataset", DRAW, PARAMETER)[-self.values.ndim :]
            result = xr.DataArray(self.values, {DRAW: np.arange(self.values.shape[-2])}, dims)
        elif self.labelled.dims[-2:] == (DRAW, PARAMETER):
            result = self.labelled
        else:
            raise ValueError(f"draws must have the dimensions {DRAW!r} and {PARAMETER!r}; got {self.labelled.dims}")
        return result.assign_coords({PARAMETER: list(self.names or default_names(self.values.shape[-1]))})

    def quantiles(self, probs: Sequence[float], axis: Mapping[str, Sequence[Any]]) -> Any:
        """``(..., d, len(probs))``. For an xarray, ``axis`` labels the last, and a cell with no draws stays NaN."""
        if self.labelled is None:
            finite(self.values, "draws")
            if self.values.ndim not in (2, 3) or self.values.shape[-2] <= self.values.shape[-1]:
                raise ValueError(f"draws must be shaped (N, d) or (K, N, d), with N > d; got {self.values.shape}")
            return np.moveaxis(np.quantile(self.values, probs, axis=-2), 0, -1)
        if DRAW not in self.labelled.dims:
            raise ValueError(f"draws must have a dimension {DRAW!r}; got {self.labelled.dims}")
        ((dim, labels),) = axis.items()
        result = self.labelled.quantile(probs, DRAW, skipna=False).rename(quantile=dim).transpose(..., dim)
        kept = {name: values for name, values in self.labelled.coords.items() if DRAW not in values.dims}
        return result.assign_coords({**kept, dim: list(labels)})


def relabelling(own: Sequence[str] | None, names: Sequence[str] | None) -> Any:
    """The order in which parameters take new ``names``. One that keeps its name is found by it."""
    if own is None or names is None:
        return slice(None)
    if len(own) != len(names):
        raise ValueError(f"parameter_names has {len(names)} names for the {len(own)} parameters {tuple(own)}")
    others = iter([j for j, name in enumerate(own) if name not in names])
    return [list(own).index(name) if name in own else next(others) for name in names]


def renamed(own: Sequence[str] | None, names: Sequence[str] | None) -> Sequence[str] | None:
    """``names`` in place of ``own``, with the parameters left in their order."""
    if own is None or names is None:
        return own if names is None else names
    names = checks.names("parameter_names", names)
    return [names[j] for j in np.argsort(relabelling(own, names))]
