"""xarray in and out: dimensions are found by name, and those that are neither replicate nor data are looped over."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .sets import BLOCK_VALUES, Collection, is_a, several

if TYPE_CHECKING:
    import xarray as xr

REPLICATE = "replicate"
AXES = ({"y", "lat", "latitude", "row", "rows", "northing"}, {"x", "lon", "longitude", "col", "column", "easting"})


def is_labelled(Z: Any) -> bool:
    if is_a(Z, "xarray", "Dataset"):
        raise TypeError(f"the data are an xarray Dataset; pick one of its variables {list(Z)}, or use to_dataarray()")
    return is_a(Z, "xarray", "DataArray")


def _axis(dim: Any) -> int:
    """0 for a name such as y or lat_fine, 1 for x or lon_fine, and otherwise 2."""
    words = set(re.split(r"[\W_\d]+", str(dim).lower()))
    return next((i for i, names in enumerate(AXES) if words & names), 2)


def rows_and_columns(dims: Sequence[Any]) -> list[Any] | None:
    """The dimensions that are named like rows and like columns, if that leaves no doubt."""
    found = []
    for axis, names in enumerate(AXES):
        candidates = [dim for dim in dims if str(dim).lower() in names] or [dim for dim in dims if _axis(dim) == axis]
        if len(candidates) != 1:
            return None
        found += candidates
    return found


def named(Z: xr.DataArray, dims: Sequence[str] | str) -> list[Any]:
    result = [dims] if isinstance(dims, str) else list(dims)
    if not set(result) <= set(Z.dims) or len(set(result)) < len(result):
        raise ValueError(f"dims={dims!r} must name distinct dimensions of the data, which has {Z.dims}")
    return result


def data_dims(Z: xr.DataArray, replicate: tuple[int, ...], trained: Sequence[str] | None, dims: Any) -> list[Any]:
    """The dimensions that hold the axes of a replicate: those given, those of training, or those of the right sizes."""
    if dims is None and trained and set(trained) <= set(Z.dims):
        dims = trained
    if dims is None:
        free, dims = [dim for dim in Z.dims if dim != REPLICATE], []
        if len(replicate) >= 2:
            fitting = [dim for dim in free if Z.sizes[dim] in replicate[:2]]
            dims = rows_and_columns(fitting) or []
        for size in replicate[len(dims) :]:
            candidates = [dim for dim in free if Z.sizes[dim] == size and dim not in dims]
            if len(candidates) != 1:
                raise ValueError(
                    f"cannot tell which of the dimensions {dict(Z.sizes)} hold a replicate of shape {replicate}; "
                    "name them, in the order of training, with dims=(...)"
                )
            dims += candidates
    dims = named(Z, dims)
    shape = tuple(Z.sizes[dim] for dim in dims)
    if shape != replicate:
        raise ValueError(f"the dimensions {dims} have the shape {shape}, but the estimator was trained on {replicate}")
    return dims


def for_training(Z: Any, theta: Any, dims: Any, ndim: int, name: str) -> tuple[Collection, tuple[str, ...] | None]:
    """Read several data sets that may be labelled, with the names of the axes of a replicate if they are."""
    if isinstance(Z, list) and Z and all(map(is_labelled, Z)):
        order = _order(Z[0], [dim for dim in Z[0].dims if dim != REPLICATE], dims, ndim)
        return several([replicated(z).transpose(REPLICATE, *named(z, order)).values for z in Z], name), order
    if not is_labelled(Z):
        return several(Z, name), None
    free = [dim for dim in Z.dims if dim != REPLICATE]
    if dims is not None:
        candidates = [dim for dim in free if dim not in named(Z, dims)]
    else:
        shared = [dim for dim in free if dim in getattr(theta, "dims", ())]
        candidates = shared or [dim for dim in free if Z.sizes[dim] in np.shape(theta)[:1]]
        candidates = [dim for dim in candidates if dim not in (rows_and_columns(free) or ())] or candidates
    if len(candidates) != 1:
        raise ValueError(
            f"cannot tell which dimension of {name}, {dict(Z.sizes)}, runs over the data sets of parameters shaped "
            f"{np.shape(theta)}; call the replicates' dimension {REPLICATE!r}, and name the data's with dims=(...)"
        )
    (over,) = candidates
    if is_a(theta, "xarray", "DataArray") and over in theta.indexes and over in Z.indexes:
        Z = Z if Z.indexes[over].equals(theta.indexes[over]) else Z.sel({over: theta[over]})
    order = _order(Z, [dim for dim in free if dim != over], dims, ndim)
    return several(replicated(Z).transpose(over, REPLICATE, *order).data, name), order


def _order(Z: xr.DataArray, free: list[Any], dims: Any, ndim: int) -> tuple[str, ...]:
    if dims is None and ndim and len(free) > max(ndim, 2 * bool(rows_and_columns(free))) and not rows_and_columns(free):
        raise ValueError(f"cannot tell which of {free} are the grid; name them, the grid first, with dims=(...)")
    first = named(Z, dims) if dims is not None else rows_and_columns(free) or []
    return tuple(first + [dim for dim in free if dim not in first])


def decoded(Z: xr.DataArray) -> xr.DataArray:
    """With its fill values and scale applied, if it was read from netCDF without that."""
    if {"_FillValue", "missing_value", "scale_factor", "add_offset"} & Z.attrs.keys():
        import xarray as xr

        Z = xr.decode_cf(Z.to_dataset(name="Z"), decode_times=False, decode_timedelta=False)["Z"].rename(Z.name)
    return Z


def replicated(Z: xr.DataArray) -> xr.DataArray:
    """Decoded, and with a dimension for the replicates."""
    Z = decoded(Z)
    return Z if REPLICATE in Z.dims else Z.expand_dims(REPLICATE)


def loop(
    function: Callable[[Collection], NDArray],
    Z: xr.DataArray,
    dims: list[Any],
    X: Any,
    tau: Any,
    axes: Mapping[str, Any],
) -> xr.DataArray:
    """Apply ``function`` over the dimensions other than ``dims`` and the replicates'; lazily if ``Z`` is on Dask.

    ``axes`` gives the name and the coordinates of each axis that ``function`` adds.
    """
    import xarray as xr

    Z = replicated(Z)
    core = [REPLICATE, *dims]
    looped = {dim: size for dim, size in Z.sizes.items() if dim not in core}
    if set(looped) & set(axes):
        raise ValueError(f"the result has the dimensions {list(axes)}; rename those of the data, {list(looped)}")
    given = {name: value for name, value in (("X", X), ("tau", tau)) if value is not None}
    arguments = [_per_set(value, name, looped) for name, value in given.items()]
    sizes = {name: len(labels) for name, labels in axes.items()}

    def block(values: NDArray, *inputs: NDArray) -> NDArray:
        outer = values.shape[: values.ndim - len(core)]
        flat = [np.broadcast_to(x, (*outer, x.shape[-1])).reshape(-1, x.shape[-1]) for x in inputs]
        extra = {name: x[:, 0] if name == "tau" else x for name, x in zip(given, flat, strict=True)}
        return function(_in_a_row(values, outer).with_inputs(**extra)).reshape(*outer, *sizes.values())

    if any(len(Z.chunksizes.get(dim, ())) > 1 for dim in core):  # Joining these alone could take all the data.
        joined = math.prod(Z.sizes[dim] if dim in core else max(Z.chunksizes[dim]) for dim in Z.dims)
        Z = Z.chunk(dict.fromkeys(looped if joined > 8 * BLOCK_VALUES else (), "auto") | dict.fromkeys(core, -1))

    result = xr.apply_ufunc(
        block,
        Z,
        *arguments,
        input_core_dims=[core, *([f"_{name}"] for name in given)],
        output_core_dims=[list(axes)],
        dask="parallelized",
        output_dtypes=[np.float64],
        dask_gufunc_kwargs={"output_sizes": sizes, "allow_rechunk": True},
        keep_attrs=False,
    )
    coords = {name: coord for name, coord in Z.coords.items() if set(coord.dims) <= set(looped)}
    return result.assign_coords(coords | {name: list(labels) for name, labels in axes.items()}).rename(None)


@dataclass(frozen=True)
class _Unravelled:
    values: NDArray
    outer: tuple[int, ...]

    def __getitem__(self, index: NDArray) -> NDArray:
        return self.values[np.unravel_index(index, self.outer)]


def _in_a_row(values: NDArray, outer: tuple[int, ...]) -> Collection:
    """The data sets along the leading axes. Reshaping would copy a view, and overlapping windows many times over."""
    if len(outer) < 2 or values.size <= BLOCK_VALUES:
        return several(values.reshape(-1, *values.shape[len(outer) :]))
    one = values[(0,) * len(outer)]
    return replace(several(np.broadcast_to(one, (math.prod(outer), *one.shape))), Z=_Unravelled(values, outer))


def _per_set(value: Any, name: str, looped: dict[Any, int]) -> xr.DataArray:
    """X or tau over the looped dimensions, with one last dimension of its own."""
    import xarray as xr

    if not is_labelled(value):
        value = np.asarray(value, dtype=float)
        shape = tuple(looped.values())
        if value.ndim and value.shape[: len(shape)] != shape:
            raise ValueError(f"{name} has the shape {value.shape}, but the data sets run over {looped}")
        value = xr.DataArray(value, dims=[*looped, f"_{name}"][: value.ndim])
    own = [dim for dim in value.dims if dim not in looped]
    if len(own) > (name == "X"):
        raise ValueError(f"{name} has the dimensions {value.dims}, but the data sets run over {tuple(looped)}")
    value = value.reset_coords(drop=True).drop_vars(own, errors="ignore")
    return value.rename({own[0]: f"_{name}"}) if own else value.expand_dims(f"_{name}")
