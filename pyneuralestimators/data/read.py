"""The one reader: data in any form, with the parameters and the other inputs that go with them.

Whatever carries names or coordinates is matched by them, or refused.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import dimensions
from .arrays import (
    ShapeError,
    finite,
    indexed,
    is_labelled,
    is_list_of_arrays,
    is_pandas,
    is_xarray,
    numbers,
    tidied,
    unloaded,
)
from .axes import is_count
from .collection import Collection, in_a_row
from .dimensions import REPLICATE, Axes, Geometry
from .graphs import SpatialGraph, is_graph, joined
from .groups import holds_groups, list_of_groups
from .pairing import paired, positions
from .tables import PARAMETER, Given, Rows, as_array, table

THETA = "theta"


@dataclass
class Data:
    """What ``read`` found."""

    values: Any
    """``(*rows.shape, m, *replicate)``, or a list of data sets."""
    rows: Rows
    """The axes that run over the data sets. There is none for just one."""
    geometry: Geometry
    """That which the data were read against, with what they showed of it."""
    name: str
    source: Any = None
    """The xarray or the table whose labels the results get."""
    replicates: Any = None
    """The labels of the replicates."""
    per_set: Mapping[str, Any] = field(default_factory=dict)
    """Each broadcasts to ``(*rows.shape, columns)``."""
    theta: Any = None
    """``(K, d)``, if parameters were given."""
    names: tuple[str, ...] | None = None
    """Those that ``theta`` came with."""

    @cached_property
    def sets(self) -> Collection:
        return in_a_row(self.values, self.rows.shape, self.per_set, self.name)

    def per_replicate(self, value: Any, name: str) -> NDArray:
        """``value``, which has an entry of any type for each replicate, in their order."""
        if is_labelled(value) and value.ndim == 1 and self.replicates is not None:
            own = Rows.of_index(value.index) if is_pandas(value) else Rows.of_xarray(value, value.dims)
            tentative = own.tentative or Rows.of_index(self.replicates).tentative
            if not tentative or own.labels[0] is None or set(own.labels[0]) == set(self.replicates):
                order = positions(self.replicates, own.labels[0], (self.name, name))
                value = value if order is None else indexed(value, order, 0)
        return np.asarray(value)


@dataclass
class _Request:
    """The arguments of ``read`` that say how to take ``Z``."""

    geometry: Geometry
    name: str
    dims: Any
    several: bool
    checked: bool
    theta: Given | None
    per_set: Mapping[str, Any]

    @property
    def looped(self) -> tuple[Any, ...]:
        """The dimensions that the parameters run over."""
        return _row_dims(self.theta.value) if self.theta else ()

    @property
    def count(self) -> int | None:
        """The number of data sets, if the shape of the parameters shows it."""
        if self.theta is None:
            return None
        theta = self.theta.value
        if self.theta.shared and (np.ndim(theta) < 2 or len(theta) == 1):
            return None
        if is_xarray(theta) and PARAMETER in theta.dims:
            return int(theta.size // theta.sizes[PARAMETER])
        return next(iter(np.shape(theta)), None)


def _row_dims(theta: Any) -> tuple[Any, ...]:
    if is_pandas(theta):
        return tuple(name for name in theta.index.names if name not in (None, PARAMETER))
    return tuple(dim for dim in theta.dims if dim != PARAMETER) if is_xarray(theta) else ()


def read(
    Z: Any,
    geometry: Geometry,
    *,
    theta: Given | None = None,
    dims: Any = None,
    name: str = "Z",
    several: bool = False,
    simulated: bool = False,
    checked: bool = True,
    **per_set: Any,
) -> Data:
    """Read ``Z`` against ``geometry``, and pair ``theta`` and the inputs ``per_set``, such as ``X``, with it.

    Args:
        dims: The dimensions of an xarray that hold a replicate.
        several: ``Z`` must be several data sets, as in training, and not one or one replicate.
        simulated: ``Z`` is a simulator's answer to ``theta``, so labels that merely count its data sets are not theirs.
        checked: Whether coordinates must have the spacing of training, and the data as many replicates.
    """
    if theta is not None:
        theta = replace(theta, value=as_array(theta.value, theta))
    request = _Request(geometry, name, dims, several, checked, theta, per_set)
    data = _data_sets(Z, request)

    givens = {key: _given(key, value, geometry) for key, value in per_set.items() if value is not None}
    if theta is not None:
        givens[THETA] = theta
    if not givens:
        return data
    if simulated:
        labels = tuple(None if own is None or is_count(own) else own for own in data.rows.labels)
        data = replace(data, rows=replace(data.rows, labels=labels))
    return _with_tables(data, givens)


def _given(key: str, value: Any, geometry: Geometry) -> Given:
    """``X`` has the columns of training. Any other input is one number for each data set."""
    if key == "X":
        return Given(value, key, geometry.x_names, geometry.q or None, shared=geometry.q is not None)
    return Given(value, key, width=1, shared=True)


def _with_tables(data: Data, givens: Mapping[str, Given]) -> Data:
    tables = {key: (given, table(given, data.rows)) for key, given in givens.items()}
    orders, per_set = paired(data.rows, data.name, tables, THETA)

    values, shape = data.values, list(data.rows.shape)
    for axis, order in enumerate(orders):
        if order is not None:
            values = indexed(values, order, axis)
            shape[axis] = len(order)
    data = replace(data, values=values, per_set=per_set)

    if "X" in tables:
        X = tables["X"][1]
        geometry = replace(data.geometry, q=X.values.shape[-1], x_names=data.geometry.x_names or X.names)
        data = replace(data, geometry=geometry)
    if THETA in tables:
        given, found = tables[THETA]
        theta = numbers(per_set.pop(THETA), given.name)
        if not theta.size:
            raise ShapeError(f"{given.name} is empty")
        theta = np.broadcast_to(theta, (*shape, theta.shape[-1])).reshape(-1, theta.shape[-1])
        data = replace(data, rows=Rows.plain(*shape), source=None, theta=finite(theta, given.name), names=found.names)
    return data


def _data_sets(Z: Any, request: _Request) -> Data:
    if is_graph(Z):
        return _from_graph(joined(Z, request.name), request)
    if request.geometry.at_sites:
        raise TypeError(f"the estimator takes data at irregular sites, so {request.name} must be spatialgraph(S, Z)")
    if holds_groups(Z):
        Z = list_of_groups(Z, request.name)
    if isinstance(Z, np.ndarray):
        return _from_numbers(unloaded(Z, request.name), request)
    if is_list_of_arrays(Z):
        return _from_list(Z, request)
    Z = tidied(Z)
    if is_xarray(Z):
        return _from_xarray(Z, request)
    if is_pandas(Z):
        return _from_pandas(Z, request)
    return _from_numbers(unloaded(Z, request.name), request)


def _from_graph(graph: SpatialGraph, request: _Request) -> Data:
    geometry, name, source = request.geometry, request.name, graph.source
    if geometry.shape is not None and not geometry.at_sites:
        raise TypeError(f"{name} is a spatialgraph, which needs an estimator that was trained on such, with nn.gnn()")
    values = np.atleast_1d(graph.data_sets) if request.several and source is None else graph.data_sets
    if not values.size:
        raise ValueError(f"{name} is empty: it holds no data set")
    geometry = replace(geometry, shape=(), at_sites=True)
    if source is None:
        return Data(values, Rows.plain(*values.shape), geometry, name)
    return Data(values, Rows.of_xarray(source, source.dims[:-2]), geometry, name, source, source.indexes.get(REPLICATE))


def _from_numbers(Z: Any, request: _Request) -> Data:
    """Several data sets, one, or one bare replicate."""
    geometry, name = request.geometry, request.name
    if not Z.size:
        raise ValueError(f"{name} is empty: it has the shape {Z.shape}")
    if request.several:
        if Z.ndim < 2:
            raise ShapeError(f"{name} must be shaped (K, m, *replicate), or be a list of K data sets; got {Z.shape}")
        return Data(Z, Rows.plain(len(Z)), _with_shape(geometry, Z.shape[2:], name), name)

    leading = Z.ndim - geometry.rank
    if leading not in (0, 1, 2) or not geometry.fits(Z.shape[leading:]):
        raise ShapeError(
            f"{name} has the shape {Z.shape}, but the estimator was trained on replicates of shape {geometry.shown}: "
            f"it takes (K, m, *replicate), one data set (m, *replicate), or one replicate{_other_sizes(geometry)}"
        )
    if leading == 2:
        return Data(Z, Rows.plain(len(Z)), geometry, name)
    if leading == 1 and not geometry.replicated:
        return Data(Z[:, None], Rows.plain(len(Z)), geometry, name)
    if leading == 1 and geometry.largest_m == 1 and len(Z) > 1:
        raise ValueError(
            f"the shape {Z.shape} has two readings for an estimator trained at m = 1: {len(Z)} data sets of one "
            f"replicate each (pass Z[:, None]), or one data set of {len(Z)} replicates (pass Z[None])"
        )
    return Data(Z if leading else Z[None], Rows.plain(), geometry, name)


def _other_sizes(geometry: Geometry) -> str:
    if not geometry.ndim or None in (geometry.shape or ()):
        return ""
    return ". An estimator takes other sizes of grid if they varied in its first training; estimatemap takes windows"


def _with_shape(geometry: Geometry, replicate: tuple[int, ...], name: str) -> Geometry:
    """Before training, the sizes of a grid are left open."""
    if not geometry.fits(replicate):
        raise ShapeError(
            f"{name} has replicates of shape {replicate}, but the estimator was trained on {geometry.shown}"
            f"{_other_sizes(geometry)}"
        )
    if geometry.shape is not None:
        return geometry
    return replace(geometry, shape=tuple(None if axis < geometry.ndim else n for axis, n in enumerate(replicate)))


def _from_list(Z: Sequence[Any], request: _Request) -> Data:
    name, arrays = request.name, []
    for k, z in enumerate(Z):
        if not isinstance(z, np.ndarray) and is_labelled(z := tidied(z)):
            found, request = _listed(z, request, f"data set {k} of {name}")
            arrays += found
        else:
            arrays.append(numbers(z, f"data set {k} of {name}"))

    geometry, first = request.geometry, arrays[0]
    if not request.several and first.ndim != geometry.rank + 1 and len({z.shape for z in arrays}) == 1:
        return _from_numbers(np.stack(arrays), request)  # These are replicates, or the rows of one.
    if not request.several and None in (geometry.shape or ()) and first.ndim == geometry.rank:
        arrays = [z[None] for z in arrays]  # Replicates of one data set could not differ in size.
        first = arrays[0]
    geometry = _with_shape(geometry, first.shape[1:], name)
    for k, z in enumerate(arrays):
        if not z.ndim or not z.size:
            raise ValueError(f"data set {k} of {name} is empty")
        if not geometry.fits(z.shape[1:]):
            raise ShapeError(
                f"data set {k} of {name} has replicates of shape {z.shape[1:]}, not {first.shape[1:]}. Only the number "
                "of replicates, and the size of a grid, may vary; pad others with NaN, and use encoding=Masking()"
            )
    return Data(arrays, _rows_of_list(Z, len(arrays), request), geometry, name)


def _listed(z: Any, request: _Request, name: str) -> tuple[list[NDArray], _Request]:
    """The data sets in one labelled item of a list. The items after it are matched to its labels."""
    own = replace(request, name=name)
    geometry = request.geometry
    if is_xarray(z):
        if geometry.shape is None:
            own = replace(own, dims=dimensions.grid_first(z, (), request.dims, geometry))
        data = _from_xarray(z, replace(own, theta=None))
        values = numbers(data.values, name)
        arrays = list(values.reshape(-1, *values.shape[len(data.rows.shape) :]))
        found = data.geometry
    else:
        if geometry.shape == () and z.shape[1:] == (1,):
            z = z.iloc[:, 0]
        rank = z.ndim - 1 if geometry.shape is None else min(geometry.rank, z.ndim)
        z, axes = in_order(z, geometry, rank, name, request.checked)
        arrays = [numbers(z, name)]
        found = geometry.completed(axes) if geometry.shape is None or rank == geometry.rank else geometry

    if not request.several:  # Outside training, each may have labels of its own.
        found = geometry.completed(tuple(axis and replace(axis, tentative=True) for axis in found.axes or ()))
    return arrays, replace(request, geometry=found, dims=None if geometry.shape is None else request.dims)


def _rows_of_list(Z: Sequence[Any], K: int, request: _Request) -> Rows:
    """Items that were selected from one xarray keep their label, by which other arguments can be paired with them."""
    if len(Z) != K or not all(map(is_xarray, Z)):
        return Rows.plain(K)
    dims = {*request.looped, *(dim for value in request.per_set.values() for dim in _row_dims(value))}
    selected = [dim for dim in dims if all(dim in z.coords and dim not in z.dims for z in Z)]
    if len(selected) != 1:
        return Rows.plain(K)
    import pandas as pd

    return Rows((K,), tuple(selected), (pd.Index([z[selected[0]].values[()] for z in Z]),))


def in_order(Z: Any, geometry: Geometry, rank: int, name: str, checked: bool = True) -> tuple[Any, Axes]:
    """An xarray or a pandas object whose last ``rank`` axes are in the order of training, and their labels."""
    if is_pandas(Z) and dimensions.is_turned(Z, geometry):
        Z = Z.T
    if geometry.shape is not None and not geometry.fits(Z.shape[Z.ndim - rank :]):
        return Z, (None,) * rank  # Its shape is refused next, which says more than its labels would.
    order, axes = dimensions.orders(Z, geometry, rank, name, checked and geometry.shape is not None)
    return dimensions.reordered(Z, order), axes


def _from_pandas(Z: Any, request: _Request) -> Data:
    """The rows are replicates. If those are numbers, each column is a data set."""
    geometry, name = request.geometry, request.name
    if not geometry.rank and Z.ndim == 2 and (Z.shape[1] > 1 or request.several):
        if request.count == len(Z) != Z.shape[1]:
            raise ShapeError(f"the rows of a table are replicates, but {name} has one for each data set; transpose it")
        data = _from_numbers(numbers(Z, name).T, request)
        return replace(data, rows=Rows.of_index(Z.columns), source=Z, replicates=Z.index)
    if not geometry.rank and Z.ndim == 2:
        Z = Z.iloc[:, 0]

    rank = min(geometry.rank, Z.ndim)
    Z, _ = in_order(Z, geometry, rank, name, request.checked)
    data = _from_numbers(numbers(Z, name), request)
    return replace(data, replicates=Z.index if Z.ndim > rank else None)


def _from_xarray(Z: Any, request: _Request) -> Data:
    """The dimensions that are neither the replicates' nor those of a replicate run over the data sets."""
    geometry, name = request.geometry, request.name
    if geometry.shape is None:
        looped = dimensions.over_data_sets(Z, request.dims, request.looped, request.count, name)
        dims = dimensions.grid_first(Z, looped, request.dims, geometry)
        if geometry.may_be_cube and dimensions.is_cube(Z, dims):
            geometry = replace(geometry, ndim=3)
    else:
        dims = dimensions.replicate_dims(Z, geometry, request.dims, request.looped)

    if REPLICATE not in Z.dims and geometry.least_m > 1 and request.checked:
        raise ValueError(
            f"the estimator was trained on m = {geometry.least_m:g} replicates or more, but none of the "
            f"dimensions {Z.dims} is called {REPLICATE!r}; rename the one that runs over them"
        )
    if not Z.size:
        raise ValueError(f"{name} is empty: it has the sizes {dict(Z.sizes)}")
    rows = Rows.of_xarray(Z, [dim for dim in Z.dims if dim != REPLICATE and dim not in dims])
    layout = (*rows.dims, *([REPLICATE] if REPLICATE in Z.dims else []), *dims)
    Z, axes = in_order(Z if Z.dims == layout else Z.transpose(*layout), geometry, len(dims), name, request.checked)

    geometry = _with_shape(geometry, Z.shape[Z.ndim - len(dims) :], name).completed(axes)
    if geometry.dims is None:
        geometry = replace(geometry, dims=tuple(map(str, dims)))
    if REPLICATE in Z.dims:
        return Data(unloaded(Z, name), rows, geometry, name, Z, Z.indexes.get(REPLICATE))
    return Data(np.expand_dims(unloaded(Z, name), len(rows.shape)), rows, geometry, name, Z)


def guesses(Z: Any, known: Geometry, dims: Any = None, theta: Any = None) -> Iterator[Geometry]:
    """Each way to read ``Z`` for a network that records no shape, beginning with the rank that ``known`` has."""
    first = Z[0] if is_list_of_arrays(Z) else Z
    first = tidied(first)
    if is_xarray(first) and dims is not None:
        options: list[Any] = [dimensions.named(first, dims)]
    elif is_xarray(first) and known.dims is not None and set(known.dims) <= set(first.dims):
        options = [known.dims]
    elif is_xarray(first):
        options = list(dimensions.possible_dims(first, _row_dims(as_array(theta))))
    else:
        ndim = np.ndim(first)
        ranks = [ndim - 1] if is_list_of_arrays(Z) else range(max(ndim - 2, 0), ndim + 1)
        options = [(None,) * rank for rank in ranks]

    for option in sorted(options, key=lambda option: known.shape is None or len(option) != known.rank):
        geometry = replace(known, shape=(None,) * len(option), dims=None if None in option else tuple(option))
        yield geometry if len(option) == known.rank else replace(geometry, axes=None)
