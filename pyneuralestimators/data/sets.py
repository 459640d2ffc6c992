"""A block of data sets in memory, once they have been read."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import sizes
from .stations import Observations

BLOCK_VALUES = 2**21
SITE_VALUES = 16
"""A value at a site counts as this many, for the row that it becomes."""


def block_values() -> int:
    """The number of values that are read and converted at a time."""
    return BLOCK_VALUES


class Status(IntEnum):
    """What became of a data set."""

    ESTIMATED, TOO_LITTLE_DATA, OUT_OF_RANGE, MISFIT = range(4)


class Unusable(ValueError):
    """Some data sets cannot be used. The message is about the first, and ``index`` has them all."""

    def __init__(self, message: str, index: Any = (), reason: str = "", status: int = Status.OUT_OF_RANGE) -> None:
        super().__init__(message)
        self.index, self.reason, self.status = index, reason, status


@dataclass
class Sets:
    """K data sets with their replicates end to end."""

    rows: NDArray[np.float64]
    """``(sum(m), *replicate)``"""
    m: NDArray[np.int64]
    per_set: Mapping[str, NDArray[np.float64]]
    """Inputs such as ``X`` and ``tau``, each with a row for each data set."""
    index: NDArray[np.int64]
    """The position of each data set in what the user passed."""
    name: str
    simulated: bool = False
    """They were simulated, resampled or completed, so some may be uninformative by chance."""
    missing: Any = 0.0
    """Once they are checked, the share of each that was missing."""
    extra: tuple[tuple[str, NDArray[np.float64]], ...] = ()
    """The set-level inputs that encodings have added, each with a name and the shape ``(K, n)``."""
    ties: NDArray[np.float64] | None = None
    """Once they are ranked, the ``coarseness`` of each."""
    shapes: NDArray[np.int64] | None = None
    """If ``rows`` are padded with NaN, the shape that the replicates of each data set have."""
    sites: tuple[Observations, ...] = ()
    """Data at irregular sites, as they were given. Each of their values is then a row, which ``m`` counts."""

    @property
    def X(self) -> NDArray[np.float64]:
        """``(K, q)``"""
        return self.per_set["X"] if "X" in self.per_set else np.empty((len(self.m), 0))

    @property
    def starts(self) -> NDArray[np.int64]:
        return np.cumsum(self.m) - self.m

    def split(self) -> list[NDArray]:
        return [self.rows[start : start + m] for start, m in zip(self.starts.tolist(), self.m.tolist(), strict=True)]

    def as_given(self) -> list[Any]:
        """The data sets in the form that a ``Collection`` holds."""
        if self.sites:
            return list(self.sites)
        if self.shapes is None:
            return self.split()
        return [sizes.cropped(z, (len(z), *shape)) for z, shape in zip(self.split(), self.shapes.tolist(), strict=True)]

    def as_vectors(self, chosen: slice = slice(None)) -> Sets:
        """Data sets that share their number of sites, with each replicate as a vector of the values there."""
        data_sets = self.sites[chosen]
        rows = self.rows[self.starts[chosen][0] :][: self.m[chosen].sum()].reshape(-1, data_sets[0].values.shape[1])
        m = np.array([len(one.values) for one in data_sets])
        per_set = {name: values[chosen] for name, values in self.per_set.items()}
        return Sets(rows, m, per_set, self.index[chosen], self.name, self.simulated)

    def only_values(self) -> NDArray:
        """For one data set, ``(m, *replicate)``. At sites, a replicate is the vector of the values there."""
        (values,) = (self.as_vectors() if self.sites else self).as_given()
        return values

    def like(self, copies: NDArray) -> Any:
        """For one data set, ``copies`` ``(K, m, *replicate)`` at its sites if it has any."""
        return [replace(self.sites[0], values=z) for z in copies] if self.sites else copies

    def total(self, values: NDArray, ufunc: np.ufunc = np.add) -> NDArray:
        """Reduce ``values``, which has a first axis like ``rows``, to one number for each data set."""
        size = math.prod(values.shape[1:])
        return ufunc.reduceat(values.ravel(), self.starts * size, dtype=np.float64)

    def spread(self, values: NDArray) -> NDArray:
        """One number for each data set, repeated so that it broadcasts against ``rows``."""
        return np.repeat(values, self.m).reshape(-1, *[1] * (self.rows.ndim - 1))

    def inputs_of_copies(self, count: int) -> dict[str, NDArray[np.float64]]:
        """``per_set`` for ``count`` copies of one data set."""
        return {name: np.repeat(values, count, axis=0) for name, values in self.per_set.items()}

    def refuse(self, bad: Any, problem: str, status: Status = Status.TOO_LITTLE_DATA, detail: str = "") -> None:
        """Raise if ``bad`` marks any data set. ``detail`` says more exactly what is wrong with the first."""
        if bad.any():
            first = self.index[bad][0] if detail else self.index[bad].min()
            raise Unusable(f"data set {first} of {self.name} {detail or problem}", self.index[bad], problem, status)


def padded(rows: NDArray, m: NDArray[np.int64]) -> Iterator[tuple[Any, NDArray]]:
    """Groups of data sets of a like size: their positions, and their rows ``(k, largest m, ...)``, padded by NaN."""
    if len(m) == 1 or m.min() == m.max():
        yield slice(None), rows.reshape(len(m), -1, *rows.shape[1:])
        return
    classes, starts = np.floor(np.log2(m)), np.cumsum(m) - m
    for size in np.unique(classes):
        chosen = np.flatnonzero(classes == size)
        group = np.full((len(chosen), m[chosen].max(), *rows.shape[1:]), np.nan, rows.dtype)
        for one, start, count in zip(group, starts[chosen].tolist(), m[chosen].tolist(), strict=True):
            one[:count] = rows[start : start + count]
        yield chosen, group
