"""Data sets and parameters as users hold them, read into one form."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

FLOAT32_MAX = float(np.finfo(np.float32).max)
BLOCK_VALUES = 2**21
"""The number of values that are read and converted at a time."""


def is_a(value: Any, module: str, name: str) -> bool:
    """``isinstance``, without importing a module that the user has not imported."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def numbers(value: Any, name: str) -> NDArray:
    """``value`` as a real array, with NaN in place of masked and missing entries. An array is not copied."""
    if is_a(value, "pandas", "DataFrame") or is_a(value, "pandas", "Series"):
        for column, dtype in value.dtypes.items() if value.ndim == 2 else [(value.name, value.dtype)]:
            if dtype.kind not in "biuf":
                raise TypeError(f"{name} must hold numbers, but its column {column!r} has the type {dtype}")
        return value.to_numpy(dtype=np.float64, na_value=np.nan)
    if isinstance(value, list | tuple) and len(value) and np.ndim(value[0]) > 0:
        parts = [numbers(part, name) for part in value]
        if len({part.shape for part in parts}) > 1:
            raise ValueError(f"{name} has rows of unequal shapes: {sorted({part.shape for part in parts})[:4]}")
        return np.stack(parts)
    array = np.asanyarray(value)
    if array.dtype.kind == "O" and array.ndim and all(x is None or isinstance(x, Real) for x in array.flat):
        array = array.astype(np.float64)
    if array.dtype.kind not in "biuf":
        raise TypeError(
            f"{name} must hold real numbers, with NaN for gaps; got {type(value).__name__} of {array.dtype}"
        )
    return np.ma.filled(array.astype(np.float64), np.nan) if isinstance(array, np.ma.MaskedArray) else np.asarray(array)


def finite(values: NDArray, name: str, first: int = 0) -> NDArray[np.float64]:
    """``values``, which has a row for each data set, in float64 and checked to fit float32."""
    values = np.asarray(values, dtype=np.float64)
    bad = ~(np.abs(values) <= FLOAT32_MAX)
    if bad.any():
        value = values[bad][0]
        cause = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"{value:g}, which overflows float32,"
        raise ValueError(f"{name} has {cause} for data set {first + np.argwhere(bad)[0, 0]}")
    return values


@dataclass(frozen=True)
class Sets:
    """K data sets with their replicates end to end."""

    rows: NDArray[np.float64]
    """``(sum(m), *replicate)``"""
    m: NDArray[np.int64]
    X: NDArray[np.float64]
    """``(K, q)``"""
    tau: NDArray[np.float64] | None
    index: NDArray[np.int64]
    """The position of each data set in what the user passed, for messages."""
    name: str

    @property
    def starts(self) -> NDArray[np.int64]:
        return np.cumsum(self.m) - self.m

    def split(self) -> list[NDArray]:
        return [self.rows[start : start + m] for start, m in zip(self.starts.tolist(), self.m.tolist(), strict=True)]

    def total(self, values: NDArray, ufunc: np.ufunc = np.add) -> NDArray:
        """Reduce ``values``, which has a first axis like ``rows``, to one number for each data set."""
        size = math.prod(values.shape[1:])
        return ufunc.reduceat(values.ravel(), self.starts * size, dtype=np.float64)

    def refuse(self, bad: Any, problem: str) -> None:
        """Raise for the first data set that ``bad`` marks."""
        if bad.any():
            raise ValueError(f"data set {self.index[bad].min()} of {self.name} {problem}")


@dataclass(frozen=True)
class Collection:
    """K data sets as an array ``(K, m, *replicate)``, which may be on disk, or a list. It is read a block at a time."""

    Z: Any
    m: NDArray[np.int64]
    replicate: tuple[int, ...]
    X: NDArray[np.float64]
    tau: NDArray[np.float64] | None = None
    name: str = "Z"

    def __len__(self) -> int:
        return len(self.m)

    @property
    def sets_per_block(self) -> int:
        return max(BLOCK_VALUES * len(self) // (int(self.m.sum()) * math.prod(self.replicate)), 1)

    def take(self, index: NDArray[np.int64]) -> Sets:
        if isinstance(self.Z, list):
            rows = np.concatenate([self.Z[k] for k in index.tolist()], dtype=np.float64)
        else:
            rows = np.asarray(numbers(self.Z[index], self.name), dtype=np.float64).reshape(-1, *self.replicate)
        tau = None if self.tau is None else self.tau[index]
        return Sets(rows, self.m[index], self.X[index], tau, index, self.name)

    def subset(self, index: NDArray[np.int64]) -> Collection:
        Z = [self.Z[k] for k in index] if isinstance(self.Z, list) else self.Z[index]
        return replace(self, Z=Z, m=self.m[index], X=self.X[index], tau=None if self.tau is None else self.tau[index])

    def runs(self) -> list[NDArray[np.int64]] | None:
        """On Dask, the data sets to load together: those of a chunk, or fewer if they span several chunks."""
        if not is_a(self.Z, "dask.array", "Array"):
            return None
        chunks = np.split(np.arange(len(self)), np.cumsum(self.Z.chunks[0])[:-1])
        most = max(4 * self.sets_per_block, self.Z.chunksize[0] // math.prod(self.Z.numblocks[1:]))
        return [run for chunk in chunks if len(chunk) for run in np.array_split(chunk, -(-len(chunk) // most))]

    def loaded(self, runs: Sequence[NDArray[np.int64]]) -> Collection:
        """Some of ``runs``, in memory."""
        Z: Any = np.concatenate([self.Z[run[0] : run[-1] + 1] for run in runs])
        index = np.concatenate(runs)
        return replace(
            self, Z=Z.compute(), m=self.m[index], X=self.X[index], tau=None if self.tau is None else self.tau[index]
        )

    def blocks(self, most: int | None = None) -> Iterator[Sets]:
        if runs := self.runs():  # A chunk is computed once, and not for each block in it.
            for run in runs:
                yield from (replace(sets, index=run[sets.index]) for sets in self.loaded([run]).blocks(most))
            return
        size = min(self.sets_per_block, most or len(self))
        for start in range(0, len(self), size):
            yield self.take(np.arange(start, min(start + size, len(self))))

    def with_inputs(self, X: Any = None, tau: Any = None) -> Collection:
        """The same data with set-level inputs: ``X`` is ``(K, q)``, and ``tau`` a number or ``(K,)``."""
        K, result = len(self), self
        if X is not None:
            X = np.atleast_1d(numbers(X, "X"))
            X = X.reshape((1, -1) if K == 1 else (-1, 1)) if X.ndim == 1 else X
            if X.ndim != 2 or len(X) != K:
                raise ValueError(f"X must be shaped (K, q) with K = {K} data sets in {self.name}; got {X.shape}")
            result = replace(result, X=finite(X, "X"))
        if tau is not None:
            tau = numbers(tau, "tau").astype(np.float64)
            if tau.shape not in ((), (K,)):
                raise ValueError(f"tau must be a number, or one for each of the {K} data sets; got shape {tau.shape}")
            result = replace(result, tau=np.broadcast_to(tau, (K,)))
        return result


def _arrays(Z: Any, name: str) -> Any:
    """``Z`` as one array or a list of them, with no copy. An array on disk stays there."""
    if isinstance(Z, list | tuple) and len(Z) and np.ndim(Z[0]) > 0:
        return [numbers(part, f"data set {k} of {name}") for k, part in enumerate(Z)]
    return Z if is_a(Z, "dask.array", "Array") or isinstance(Z, np.ma.MaskedArray) else numbers(Z, name)


def several(Z: Any, name: str = "Z") -> Collection:
    """Read ``(K, m, *replicate)``, or a list of K data sets."""
    Z = _arrays(Z, name)
    if isinstance(Z, list):
        replicate, m = Z[0].shape[1:], np.array([len(z) if z.ndim else 0 for z in Z])
        for k, z in enumerate(Z):
            if m[k] and z.shape[1:] != replicate:
                raise ValueError(f"data set {k} of {name} has replicates of shape {z.shape[1:]}, not {replicate}")
    elif Z.ndim < 2 and Z.size:
        raise ValueError(f"{name} must be shaped (K, m, *replicate), or be a list of K data sets; got shape {Z.shape}")
    elif not len(Z):
        raise ValueError(f"{name} is empty: it holds no data set")
    else:
        replicate, m = Z.shape[2:], np.full(len(Z), Z.shape[1])
    if not m.all() or not all(replicate):
        raise ValueError(f"data set {m.argmin()} of {name} is empty")
    return Collection(Z, m, replicate, np.empty((len(m), 0)), name=name)


def any_form(Z: Any, replicate: tuple[int, ...], largest_m: int) -> tuple[Collection, bool]:
    """Read several data sets, one, or one bare replicate, given the shape of a replicate. True means just one."""
    Z = _arrays(Z, "Z")
    if isinstance(Z, list) and Z[0].ndim != len(replicate) + 1 and len({z.shape for z in Z}) == 1:
        Z = np.stack(Z)  # These are replicates, or the rows of one.
    if isinstance(Z, list) or not Z.size:
        data, single = several(Z), False
    else:
        leading = Z.ndim - len(replicate)
        if leading not in (0, 1, 2) or Z.shape[leading:] != replicate:
            raise ValueError(
                f"Z has the shape {Z.shape}, but the estimator was trained on replicates of shape {replicate}: "
                f"it takes (K, m, *replicate), one data set (m, *replicate), or one replicate"
            )
        if leading == 1 and largest_m == 1 and len(Z) > 1:
            raise ValueError(
                f"the shape {Z.shape} has two readings for an estimator trained at m = 1: {len(Z)} data sets of one "
                f"replicate each (pass Z[:, None]), or one data set of {len(Z)} replicates (pass Z[None])"
            )
        data, single = several(Z[(None,) * (2 - leading)]), leading < 2
    same_replicate(data, replicate)
    return data, single


def same_replicate(data: Collection, replicate: tuple[int, ...]) -> None:
    if data.replicate != replicate:
        raise ValueError(
            f"{data.name} has replicates of shape {data.replicate}, but the estimator was trained on {replicate}"
        )


def parameters(theta: Any, name: str, K: int | None, names: Sequence[str] | None) -> NDArray[np.float64]:
    """Read parameters as ``(K, d)``. The columns of a table are matched to ``names``."""
    labels = column_names(theta)
    if is_a(theta, "xarray", "DataArray") and "parameter" in theta.dims:
        theta = theta.transpose(..., "parameter")
    values = np.atleast_1d(numbers(theta, name))
    d = len(names) if names else None
    if values.ndim == 1:
        values = values[None] if d and d > 1 and len(values) == d and K in (1, None) else values[:, None]
    if values.ndim != 2 or not values.size:
        raise ValueError(f"{name} must be shaped (K, d), with a row for each data set; got {values.shape}")
    rows, columns = values.shape
    wrong = rows != (K or rows) or columns != (d or columns) or (K is None and d is None and rows < columns)
    if wrong and columns == (K or columns) and rows == (d or rows):
        raise ValueError(f"{name} has the shape {values.shape}, which is R's d × K layout; transpose it to (K, d)")
    if rows != (K or rows):
        raise ValueError(f"{name} has {rows} parameter vectors for {K} data sets; the numbers must be equal")
    if columns != (d or columns):
        raise ValueError(f"{name} has {columns} columns, but the estimator has the {d} parameters {names}")
    if labels and names and set(labels) == set(names):
        values = values[:, [labels.index(label) for label in names]]
    elif labels and names and set(labels) & set(names):
        raise ValueError(f"{name} has the columns {labels}, but the estimator's parameters are {names}")
    return finite(values, name)


def column_names(theta: Any) -> tuple[str, ...] | None:
    """The names that a pandas table or an xarray with a ``parameter`` coordinate gives its parameters."""
    labels: Any = ()
    if is_a(theta, "pandas", "DataFrame"):
        labels = theta.columns
    elif is_a(theta, "pandas", "Series"):
        labels = [theta.name]
    elif is_a(theta, "xarray", "DataArray") and "parameter" in theta.coords:
        labels = np.atleast_1d(theta["parameter"].values).tolist()
    return tuple(labels) if len(labels) and all(isinstance(label, str) for label in labels) else None
