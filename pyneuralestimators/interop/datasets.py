"""Data and parameters for upstream's functions. A live estimator records no shapes, so its network is asked."""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..data.arrays import ShapeError, finite, is_list_of_arrays, is_xarray, numbers
from ..data.dimensions import Geometry
from ..data.layout import grid_ranks, to_engine
from ..data.read import Data, guesses, read
from ..data.tables import Given, parameters
from ..engines.julia.runtime import call, is_live
from .values import to_julia


@dataclass
class Record:
    """What ``jl.train`` saw, which a Julia object has no place for."""

    names: tuple[str, ...] | None = None
    geometry: Geometry = field(default_factory=lambda: Geometry(None))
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
    theta: Any = None
    """``(K, d)``, if parameters were given."""
    data: Data | None = None
    """What the reader found, unless the data were Julia's already."""

    @property
    def K(self) -> int:
        return math.prod(self.shape)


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

    def __init__(self, estimator: Any, dims: Sequence[str] | str | None = None, training: bool = False) -> None:
        if not is_live(estimator):
            raise TypeError(
                f"ne.jl takes a Julia estimator, as from jl.eval or juliaestimator; got {type(estimator).__name__}"
            )
        self.estimator, self.dims, self.training = estimator, dims, training
        self.deepset = bool(call("has_deepset", estimator))
        known = record_of(estimator)
        upright = not training or known.geometry.shape is not None
        self.record = Record(known.names, replace(known.geometry, replicated=self.deepset, upright=upright))
        self._ndims: dict[tuple, int] = {}

    def truth(self, theta: Any, name: str, shared: bool = False) -> Given | None:
        """How the reader is to take ``theta``, unless it is Julia's already."""
        return None if is_live(theta) else Given(theta, name, self.record.names, shared=shared)

    def __call__(
        self, Z: Any, X: Any = None, name: str = "Z", theta: Given | None = None, simulated: bool = False
    ) -> Input:
        if is_live(Z) or (isinstance(Z, list) and Z and all(map(is_live, Z))):
            return self.live(to_julia(Z), X, name, theta)
        objections = []
        several = self.training and self.deepset and is_list_of_arrays(Z)  # Its items must then share their labels.
        for geometry in guesses(Z, self.record.geometry, self.dims, theta and theta.value):
            try:
                data = read(Z, geometry, theta=theta, name=name, several=several, simulated=simulated, X=X)
                return self._converted(data)
            except ShapeError as objection:
                objections.append(str(objection))
        hint = "name the dimensions of a replicate with dims=(...)" if is_xarray(Z) else "check its shape"
        raise ValueError(
            f"the network does not take {name} as several data sets, as one, or as one replicate; {hint}. "
            + "; ".join(dict.fromkeys(objections))
        )

    def live(self, Z: Any, X: Any, name: str, theta: Given | None = None) -> Input:
        """Data that are Julia's already. They have no labels, so a placeholder is paired with the rest."""
        if not call("is_finite", Z):
            raise ValueError(f"{name} has NaN, or a value beyond float32; for gaps, use encodedata")
        single, sets = call("as_sets", self.estimator, Z)
        K = call("count_sets", sets)
        geometry = replace(self.record.geometry, shape=(), axes=None, replicated=True)
        data = read(np.zeros((K, 1)), geometry, theta=theta, name=name, X=X)
        self._learn(data)
        return Input(_with_covariates(sets, _covariates(data)), () if single else (K,), data.theta)

    def _converted(self, data: Data) -> Input:
        Z, m, X = data.values, data.sets.m, _covariates(data)
        if not is_list_of_arrays(Z):
            Z = numbers(Z, data.name).reshape(len(m), *Z.shape[len(data.rows.shape) :])
        if not self.deepset and m.max() > 1:
            raise ShapeError(f"data set {m.argmax()} of {data.name} has several replicates, which only a DeepSet takes")
        sets = julia_sets(Z, self._ndim(Z[0], X), data.name)

        self._learn(data)
        if self.training:
            self.record.geometry = replace(data.geometry, upright=True, q=None)
        self.record.largest_m = max(self.record.largest_m, int(m.max()))
        value = sets if self.deepset else call("joined", sets)
        return Input(_with_covariates(value, X), data.rows.shape, data.theta, data)

    def _learn(self, data: Data) -> None:
        self.record.names = self.record.names or data.names
        self.record.geometry = replace(self.record.geometry, x_names=data.geometry.x_names)

    def _ndim(self, data_set: NDArray, X: NDArray | None) -> int:
        """The number of axes of the grid. The memory is the same for any, so the first that runs is right."""
        replicate = data_set.shape[1:]
        if replicate in self._ndims:
            return self._ndims[replicate]
        first = None if X is None else call("single_array", X[:1])
        objections = []
        for ndim in grid_ranks(len(replicate)):
            sets = julia_sets([np.nan_to_num(data_set.astype(np.float64).clip(-1e30, 1e30))], ndim)
            objections.append(call("objection", self.estimator, sets, first))
            if not objections[-1]:
                return self._ndims.setdefault(replicate, ndim)
        raise ShapeError(f"for replicates of shape {replicate}, {objections[0][:200]}")

    def parameters(self, theta: Any, name: str, K: int | None = None) -> Any:
        """Upstream's d × K matrix, with named columns in the order of training."""
        if is_live(theta):
            if not call("is_finite", theta):
                raise ValueError(f"{name} has NaN, or a value beyond float32")
            return theta
        found = parameters(theta, name, self.record.names, K)
        self.record.names = self.record.names or found.names
        return to_julia(found.values.T)


def _covariates(data: Data) -> NDArray[np.float32] | None:
    X = data.sets.per_set.get("X")
    return None if X is None else finite(X, "X").astype(np.float32, order="C")


def _with_covariates(value: Any, X: NDArray | None) -> Any:
    return value if X is None else (value, call("single_array", X))
