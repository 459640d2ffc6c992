"""Data and parameters for upstream's functions. A live estimator records no shapes, so its network is asked."""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..data import labelled
from ..data.layout import grid_ranks, to_engine
from ..data.sets import Collection, column_names, finite, is_a, numbers, parameters, several
from ..engines.julia.runtime import call, is_live
from .values import to_julia


@dataclass
class Record:
    """What ``jl.train`` saw, which a Julia object has no place for."""

    names: tuple[str, ...] | None = None
    dims: tuple[str, ...] | None = None
    rank: int | None = None
    """The number of axes of a replicate."""
    largest_m: int = 0
    risks: list[list[tuple[float, float]]] = field(default_factory=list)
    """For each member, the training and validation risk of each epoch, as upstream's log rounds them."""

    def histories(self) -> list[Any]:
        import pandas as pd

        return [pd.DataFrame(risks, columns=["training_risk", "validation_risk"]) for risks in self.risks]


_records: dict[int, Record] = {}


def record_of(estimator: Any) -> Record:
    return _records.get(id(estimator), Record())


def remember(estimator: Any, record: Record) -> None:
    _records[id(estimator)] = record
    weakref.finalize(estimator, _records.pop, id(estimator), None)


@dataclass(frozen=True)
class Input:
    """Data as upstream takes them."""

    value: Any
    shape: tuple[int, ...]
    """The axes that run over the data sets: ``()`` for just one."""
    m: NDArray[np.int64] | None = None
    labels: Any = None
    """For xarray: an array with just those axes, and their coordinates."""

    @property
    def K(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class _Reading:
    """One way to read ``Z``: as a list of data sets, or one array ``(K, m, *replicate)``."""

    Z: Any
    shape: tuple[int, ...]
    labels: Any = None
    dims: tuple[str, ...] | None = None


def julia_sets(Z: Any, ndim: int, name: str = "Z") -> Any:
    """``(K, m, *replicate)`` or a list of data sets, as a Julia vector of arrays with a grid of ``ndim`` axes."""
    with np.errstate(over="ignore"):
        if isinstance(Z, list):
            arrays = [to_engine(z, ndim) for z in Z]
            values = np.concatenate([array.ravel() for array in arrays], dtype=np.float32)
            shapes = np.array([array.shape[::-1] for array in arrays], np.int64)
        else:
            values = to_engine(Z.reshape(-1, *Z.shape[2:]), ndim).astype(np.float32, order="C")
            shapes = np.tile(np.array([*values.shape[:0:-1], Z.shape[1]], np.int64), (len(Z), 1))
    bad = ~np.isfinite(values.ravel())
    if bad.any():  # Upstream's train would hand back the untrained network.
        k = np.searchsorted(np.cumsum(shapes.prod(axis=1)), bad.argmax(), side="right")
        raise ValueError(f"data set {k} of {name} has NaN, or a value beyond float32; for gaps, use encodedata")
    return call("datasets", values.ravel(), shapes)


class Reader:
    """Reads data for one estimator, in the first of their possible layouts that its network takes."""

    def __init__(self, estimator: Any, dims: Sequence[str] | str | None = None) -> None:
        if not is_live(estimator):
            raise TypeError(
                f"ne.jl takes a Julia estimator, as from jl.eval or juliaestimator; got {type(estimator).__name__}"
            )
        self.estimator, self.given_dims = estimator, dims
        self.deepset = bool(call("has_deepset", estimator))
        known = record_of(estimator)
        self.record = Record(known.names, known.dims, known.rank)
        self._ndims: dict[tuple, int] = {}

    def __call__(self, Z: Any, X: Any = None, name: str = "Z", theta: Any = None) -> Input:
        """``theta``, if it is labelled, shows which dimensions of ``Z`` run over the data sets."""
        if is_live(Z) or (isinstance(Z, list) and Z and all(map(is_live, Z))):
            return self.live(to_julia(Z), X, name)
        objections = []
        for reading in self._readings(Z, name, getattr(theta, "dims", ())):
            try:
                covariates = _covariates(X, math.prod(reading.shape), reading.labels)
                ndim = self._ndim(reading.Z[0], covariates)
            except _Unfit as objection:
                objections.append(str(objection))
                continue
            return self._converted(reading, ndim, covariates, name)
        hint = "name the dimensions of a replicate with dims=(...)" if labelled.is_labelled(Z) else "check its shape"
        raise ValueError(
            f"the network does not take {name} as several data sets, as one, or as one replicate; {hint}. "
            + "; ".join(dict.fromkeys(objections))
        )

    def live(self, Z: Any, X: Any, name: str) -> Input:
        """Data that are Julia's already."""
        if not call("is_finite", Z):
            raise ValueError(f"{name} has NaN, or a value beyond float32; for gaps, use encodedata")
        single, sets = call("as_sets", self.estimator, Z)
        K = call("count_sets", sets)
        covariates = _covariates(X, K, None)
        return Input(sets if X is None else (sets, _matrix(covariates)), () if single else (K,))

    def _converted(self, reading: _Reading, ndim: int, X: NDArray | None, name: str) -> Input:
        m = np.array([len(z) for z in reading.Z])
        if not self.deepset and m.max() > 1:
            raise ValueError(f"data set {m.argmax()} of {name} has several replicates, which only a DeepSet takes")
        self.record.rank, self.record.dims = reading.Z[0].ndim - 1, reading.dims or self.record.dims
        self.record.largest_m = max(self.record.largest_m, int(m.max()))
        sets = julia_sets(reading.Z, ndim, name)
        value = sets if self.deepset else call("joined", sets)
        return Input(value if X is None else (value, _matrix(X)), reading.shape, m, reading.labels)

    def _ndim(self, data_set: NDArray, X: NDArray | None) -> int:
        """The number of axes of the grid. The memory is the same for any, so the first that runs is right."""
        replicate = data_set.shape[1:]
        if len(data_set) > 1 and not self.deepset:
            raise _Unfit("only a DeepSet takes several replicates")
        if replicate in self._ndims:
            return self._ndims[replicate]
        first = None if X is None else _matrix(X[:1])
        objections = []
        for ndim in grid_ranks(len(replicate)):
            sets = julia_sets([np.nan_to_num(data_set.astype(np.float64).clip(-1e30, 1e30))], ndim)
            objections.append(call("objection", self.estimator, sets, first))
            if not objections[-1]:
                return self._ndims.setdefault(replicate, ndim)
        raise _Unfit(f"for replicates of shape {replicate}, {objections[0][:200]}")

    def _readings(self, Z: Any, name: str, looped: Sequence[str]) -> Iterator[_Reading]:
        if labelled.is_labelled(Z):
            yield from self._labelled(Z, name, looped)
            return
        if isinstance(Z, list | tuple) and len(Z) and np.ndim(Z[0]) > 0:
            yield from self._listed(Z, name)
            return
        Z = numbers(Z, name)
        several(Z[None, None], name)  # It must not be empty.
        leading = sorted(range(min(Z.ndim, 2), -1, -1), key=lambda axes: Z.ndim - axes != self.record.rank)
        for axes in leading:
            if axes == 2:
                yield _Reading(Z, Z.shape[:1])
            elif axes == 1 and not self.deepset:  # Without replicates, the first axis runs over the data sets.
                yield _Reading(Z[:, None], Z.shape[:1])
            else:
                yield _Reading(Z[(None,) * (2 - axes)], ())

    def _listed(self, Z: Sequence[Any], name: str) -> Iterator[_Reading]:
        if not all(map(labelled.is_labelled, Z)):
            arrays = [numbers(z, f"data set {k} of {name}") for k, z in enumerate(Z)]
            if empty := [k for k, z in enumerate(arrays) if not z.size]:
                raise ValueError(f"data set {empty[0]} of {name} is empty")
            if len({z.ndim for z in arrays}) > 1:
                raise ValueError(f"the data sets of {name} differ in their number of axes")
            yield _Reading(arrays, (len(Z),))
            return
        for first in self._labelled(Z[0], name, ()):
            if not first.shape:
                order = labelled.REPLICATE, *(first.dims or ())
                arrays = [numbers(labelled.replicated(z).transpose(*order).values, name) for z in Z]
                yield _Reading(arrays, (len(Z),), None, first.dims)

    def _labelled(self, Z: Any, name: str, looped: Sequence[str]) -> Iterator[_Reading]:
        Z = labelled.replicated(Z)
        for dims in self._data_dims(Z, looped):
            ordered = Z.transpose(..., labelled.REPLICATE, *dims)
            labels = ordered.isel(dict.fromkeys([labelled.REPLICATE, *dims], 0), drop=True)
            values = numbers(ordered.values, name).reshape(-1, *ordered.shape[labels.ndim :])
            yield _Reading(values, labels.shape, labels, tuple(dims))

    def _data_dims(self, Z: Any, looped: Sequence[str]) -> list[list[Any]]:
        """Those given, those of training, or else the grid's and at most one more, which the network must settle."""
        if self.given_dims is not None:
            return [labelled.named(Z, self.given_dims)]
        if self.record.dims is not None and set(self.record.dims) <= set(Z.dims):
            return [list(self.record.dims)]
        free = [dim for dim in Z.dims if dim not in (labelled.REPLICATE, *looped)]
        grid = labelled.rows_and_columns(free) or []
        others = [dim for dim in free if dim not in grid]
        if len({Z.sizes[dim] for dim in others}) < len(others):
            raise ValueError(f"cannot tell which of {others} hold a replicate; name them, in order, with dims=(...)")
        return [grid, *([*grid, dim] for dim in others)]

    def parameters(self, theta: Any, name: str, data: Input | None = None, K: int | None = None) -> Any:
        """Upstream's d × K matrix. Named columns come in the order of training, and labelled rows in that of Z."""
        if is_live(theta):
            if not call("is_finite", theta):
                raise ValueError(f"{name} has NaN, or a value beyond float32")
            return theta
        self.record.names = self.record.names or column_names(theta)
        if data is not None:
            theta = _following(theta, data.labels, name)
            if not data.shape and data.m is not None and np.shape(theta)[:1] == (data.m[0],) and np.ndim(theta) > 1:
                raise ValueError(f"{name} has a row for each replicate of one data set; pass Z[:, None] for m = 1")
        return to_julia(parameters(theta, name, data.K if data and K is None else K, self.record.names).T)


class _Unfit(ValueError):
    """A reading of the data that the network or ``X`` does not fit."""


def _following(values: Any, labels: Any, name: str) -> Any:
    """An array that is labelled like the data, with a row for each data set in their order."""
    if labels is None or not is_a(values, "xarray", "DataArray") or not set(labels.dims) & set(values.dims):
        return values
    shared = [dim for dim in labels.indexes if dim in values.indexes]
    if any(set(values.indexes[dim]) != set(labels.indexes[dim]) for dim in shared):
        raise ValueError(f"{name} and the data have different coordinates along {shared}")
    values = values.sel({dim: labels[dim] for dim in shared if not values.indexes[dim].equals(labels.indexes[dim])})
    return values.broadcast_like(labels).stack(_set=labels.dims, create_index=False).transpose("_set", ...)


def _covariates(X: Any, K: int, labels: Any) -> NDArray | None:
    if X is None:
        return None
    X = _following(X, labels, "X")
    try:
        return finite(Collection(None, np.ones(K, np.int64), (), np.empty((K, 0))).with_inputs(X).X, "X")
    except ValueError as error:
        raise _Unfit(error) from None


def _matrix(X: NDArray | None) -> Any:
    assert X is not None
    return call("single_array", X.astype(np.float32))
