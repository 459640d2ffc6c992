"""What an estimator knows of a replicate, and how the axes of labelled data are brought to agree with that."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .arrays import ShapeError, indexed, is_xarray
from .axes import Axis, is_count, is_spatial, is_time, rows_and_columns

REPLICATE = "replicate"

Axes = tuple[Axis | None, ...]


@dataclass(frozen=True)
class Geometry:
    """What data are read against."""

    shape: tuple[int | None, ...] | None
    """That of a replicate, with ``None`` for an axis of any size. Before training, even its rank is unknown."""
    ndim: int = 0
    """The number of leading axes that are a grid."""
    dims: tuple[str, ...] | None = None
    axes: Axes | None = None
    upright: bool = True
    """Whether training was on increasing positions along an axis that has no record."""
    q: int | None = None
    x_names: tuple[str, ...] | None = None
    least_m: float = 1
    largest_m: float = np.inf
    replicated: bool = True
    """If not, data sets have no axis for replicates."""
    at_sites: bool = False
    """Whether the data come from ``spatialgraph``."""
    may_be_cube: bool = False
    """Before training, whether the network can make a third axis of its grid from time."""

    @property
    def rank(self) -> int:
        return len(self.shape or ())

    def fits(self, shape: Sequence[int]) -> bool:
        if self.shape is None or self.shape == shape:
            return True
        return len(shape) == self.rank and all(own in (None, n) for own, n in zip(self.shape, shape, strict=True))

    @property
    def shown(self) -> str:
        """Its shape, for a message."""
        return "values at sites" if self.at_sites else str(self.shape).replace("None", "any size")

    def completed(self, axes: Axes) -> Geometry:
        """With ``axes`` wherever it had no record."""
        if not any(axes):
            return self
        known = self.axes or (None,) * len(axes)
        return replace(self, axes=tuple(old or new for old, new in zip(known, axes, strict=True)))


def named(Z: Any, dims: Sequence[str] | str) -> list[Any]:
    result = [dims] if isinstance(dims, str) else list(dims)
    if not set(result) <= set(Z.dims) or len(set(result)) < len(result):
        raise ValueError(f"dims={dims!r} must name distinct dimensions of the data, which has {Z.dims}")
    return result


def replicate_dims(Z: Any, geometry: Geometry, dims: Any = None, looped: Sequence[Any] = ()) -> list[Any]:
    """The dimensions of ``Z`` that hold a replicate. Those in ``looped`` are known to run over the data sets."""
    dims = _found_dims(Z, geometry, looped) if dims is None else named(Z, dims)
    shape = tuple(Z.sizes[dim] for dim in dims)
    if not geometry.fits(shape):
        raise ShapeError(
            f"the dimensions {dims} have the shape {shape}, but the estimator was trained on {geometry.shown}"
        )
    return dims


def _found_dims(Z: Any, geometry: Geometry, looped: Sequence[Any]) -> list[Any]:
    """By the names of training; then by names like rows and columns; then by sizes that leave no doubt."""
    shape, trained = geometry.shape or (), geometry.dims or ()
    free = [dim for dim in Z.dims if dim != REPLICATE and dim not in looped]
    found = {place: dim for place, dim in enumerate(trained) if dim in free}

    times = [dim for dim in free if dim not in trained and is_time(dim, Z)]
    if geometry.ndim == 3 and times and not trained:  # Only sizes can say where training had the time of a cube.
        found = _cube_dims(Z, shape, free, times)
    elif len(shape) >= 2:
        places = [trained.index(dim) for dim in rows_and_columns(trained) or ()] or [0, 1]
        sizes = [shape[place] for place in places]
        pair = rows_and_columns([dim for dim in free if None in sizes or Z.sizes[dim] in sizes])
        for place, dim in zip(places, pair or (), strict=False):
            if place not in found and dim not in found.values():
                found[place] = dim

    unfilled = [place for place in range(len(shape)) if place not in found]
    for place in sorted(unfilled, key=lambda place: shape[place] is None):
        candidates = [dim for dim in free if shape[place] in (None, Z.sizes[dim]) and dim not in found.values()]
        if 0 < geometry.ndim <= place:  # Time is never taken for channels because its size happens to fit.
            candidates = [dim for dim in candidates if dim not in times]
        elif shape[place] is None and geometry.ndim == 1:
            candidates = [dim for dim in candidates if dim in times] or candidates
        if len(candidates) != 1:
            problem = f"cannot tell which of the dimensions {dict(Z.sizes)}"
            if None in shape:
                raise ShapeError(f"{problem} are the grid's and the channels'; name them with dims=(...)")
            raise ShapeError(
                f"{problem} hold a replicate of shape {shape}; name them, in the order of training, with dims=(...)"
            )
        found[place] = candidates[0]
    return [found[place] for place in range(len(shape))]


def _cube_dims(Z: Any, shape: Sequence[int | None], free: Sequence[Any], times: Sequence[Any]) -> dict[int, Any]:
    """Rows come before columns, and time before both or after both, if only one of those fits."""
    pair = rows_and_columns(free)
    if pair is None or len(times) != 1:
        return {}
    orders = [[*times, *pair], [*pair, *times]]
    fitting = [dims for dims in orders if Geometry(tuple(shape[:3])).fits([Z.sizes[dim] for dim in dims])]
    return dict(enumerate(fitting[0])) if len(fitting) == 1 else {}


def over_data_sets(Z: Any, dims: Any, shared: Sequence[Any], K: int | None, name: str) -> list[Any]:
    """Before training: the dimensions that run over the data sets. ``shared`` are those of the K parameters."""
    free = [dim for dim in Z.dims if dim != REPLICATE]
    if dims is not None:
        return [dim for dim in free if dim not in named(Z, dims)]
    if set(shared) & set(free):
        return [dim for dim in free if dim in shared]
    candidates = [dim for dim in free if K in (None, Z.sizes[dim])]
    candidates = [dim for dim in candidates if dim not in (rows_and_columns(free) or ())] or candidates
    if len(candidates) != 1:
        raise ShapeError(
            f"cannot tell which dimension of {name}, {dict(Z.sizes)}, runs over the data sets; "
            f"call the replicates' dimension {REPLICATE!r}, and name the data's with dims=(...)"
        )
    return candidates


def grid_first(Z: Any, looped: Sequence[Any], dims: Any, geometry: Geometry) -> list[Any]:
    """Before training: the dimensions of a replicate, with those that the network convolves over first."""
    free = [dim for dim in Z.dims if dim != REPLICATE and dim not in looped]
    first = rows_and_columns(free) if dims is None else named(Z, dims)
    if first is None and 0 < geometry.ndim < len(free):
        raise ShapeError(f"cannot tell which of {free} are the grid; name them, the grid first, with dims=(...)")

    times = [dim for dim in free if first and dim not in first and is_time(dim, Z)]
    if times and dims is None and geometry.ndim:
        if len(times) > 1 or not (geometry.may_be_cube or geometry.ndim == 3):
            raise ShapeError(
                f"the data run through {times[0]!r}, but the network convolves over {geometry.ndim} axes. For a "
                f"space-time cube, use cnn() or kernels of three axes. If the times are independent, call the "
                f"dimension {REPLICATE!r}. To make channels of them, pass dims={(*(first or ()), *times)}"
            )
        first = [*times, *(first or ())]
    return [*(first or ()), *(dim for dim in free if dim not in (first or ()))]


def is_cube(Z: Any, dims: Sequence[Any]) -> bool:
    """Whether the first three of ``dims`` are rows, columns and time, in any order."""
    pair = rows_and_columns(dims[:3]) or dims
    return any(dim not in pair and is_time(dim, Z) for dim in dims[:3])


def possible_dims(Z: Any, looped: Sequence[Any]) -> Iterator[list[Any]]:
    """Where only a network can settle it: the grid's dimensions, and then those with each one more."""
    free = [dim for dim in Z.dims if dim != REPLICATE and dim not in looped]
    grid = rows_and_columns(free) or []
    others = [dim for dim in free if dim not in grid]
    if len({Z.sizes[dim] for dim in others}) < len(others):
        raise ValueError(f"cannot tell which of {others} hold a replicate; name them, in order, with dims=(...)")
    yield grid
    yield from ([*grid, dim] for dim in others)


def labels_along(Z: Any, axis: int) -> Axis | None:
    """Those of one axis of an xarray or a pandas object."""
    if not Z.shape[axis]:
        return None
    if not is_xarray(Z):
        index = Z.axes[axis]
        found = Axis.of(index.name or ("index", "columns")[axis], index.to_flat_index())
        return replace(found, tentative=is_count(index))

    dim = Z.dims[axis]
    coordinates = Z.coords.variables
    along = [name for name, coordinate in coordinates.items() if coordinate.dims == (dim,)]
    candidates = [name for name in along if name == dim] or [name for name in along if is_spatial(name)]
    if len(candidates) != 1:
        return _from_mesh(coordinates, dim)
    coordinate = coordinates[candidates[0]]
    return Axis.of(candidates[0], coordinate.values, coordinate.attrs)


def _from_mesh(coordinates: Any, dim: Any) -> Axis | None:
    """From latitudes or longitudes that run over both axes of a grid. A curved grid gives only its direction."""
    meshes = [name for name, values in coordinates.items() if values.ndim == 2 and dim in values.dims]
    names = rows_and_columns(meshes) or meshes
    for name in names:
        mesh = coordinates[name]
        other = next(own for own in mesh.dims if own != dim)
        if rows_and_columns([name, other]) is None or mesh.dtype.kind not in "iuf":
            continue
        lines = [Axis.of(name, line, mesh.attrs) for line in mesh.transpose(other, dim).values[[0, -1]]]
        if lines[0].equals(lines[1]):
            return lines[0]
        signs = np.unique(np.sign(np.diff([line.positions for line in lines])))
        if len(signs) == 1 and abs(signs[0]) == 1:
            return Axis.of(name, signs[0] * np.arange(mesh.sizes[dim]), {"units": "cells"})
    return None


def is_turned(table: Any, geometry: Geometry) -> bool:
    """Whether a table that holds a grid has names for its index and columns that are the wrong way round."""
    names = [index.name for index in table.axes]
    wanted = rows_and_columns(names)
    trained = list(geometry.dims or ())
    if set(trained) == set(names):
        wanted = trained
    elif wanted and rows_and_columns(trained) == trained[::-1]:
        wanted = wanted[::-1]
    return table.ndim == geometry.rank == 2 and wanted == names[::-1]


def orders(Z: Any, geometry: Geometry, rank: int, name: str, checked: bool = True) -> tuple[list[Any], Axes]:
    """For each of the last ``rank`` axes of ``Z``, the order that training had, and its labels in that order.

    Unless ``checked``, positions may have any spacing.
    """
    result: list[Any] = []
    axes: list[Axis | None] = []
    for place, trained in enumerate(geometry.axes or (None,) * rank):
        found = labels_along(Z, Z.ndim - rank + place)
        order = None
        if found is not None and not (trained and found.equals(trained)):
            order = _order(found, trained, geometry, place, name, checked)
            found = found.taken(order)
        result.append(_as_slice(order))
        axes.append(found)
    return result, tuple(axes)


def _order(found: Axis, trained: Axis | None, geometry: Geometry, place: int, name: str, checked: bool) -> Any:
    on_grid = place < geometry.ndim
    if trained and (found.tentative or trained.tentative) and set(found.labels) != set(trained.labels):
        trained = None
    if trained is None:
        order = found.own_order(on_grid, geometry.upright)
        if on_grid and checked:
            found.taken(order).check_even(name)
        return order

    order = found.order_like(trained, on_grid or trained.directed, name)
    if checked:
        found.taken(order).check_spacing(trained, name)
    return order


def _as_slice(order: Any) -> Any:
    """A slice in place of an order that changes nothing or only reverses, so that no data are copied."""
    if order is None or (np.diff(order) == 1).all():
        return slice(None)
    return slice(None, None, -1) if (np.diff(order) == -1).all() else order


def reordered(values: Any, order: Sequence[Any]) -> Any:
    """``values`` with one of ``order`` applied to each of its last axes."""
    for axis, index in enumerate(order, start=values.ndim - len(order)):
        if not isinstance(index, slice) or index.step:
            values = indexed(values, index, axis)
    return values
