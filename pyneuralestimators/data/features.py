"""Statistics of a data set that need no knowledge of its model: shape, ties, dependence and the pattern of gaps.

They are of the values that the network sees, so whatever an encoding leaves free cannot count as a misfit. Saved
estimators hold their distribution, so their definitions are part of the file format.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .inputs import Inputs, Prepared
from .sets import block_values, padded

MOST_CHANNELS = 8
"""More channels than this are described together, as if they were one more axis of a grid."""
MOST_PAIRS = 2048
"""The most places in a replicate at which each difference is taken."""
LEAST, GREATEST = np.array(-1e7, np.float32), np.array(1e7, np.float32)
"""Values are clipped to these, so that their fourth powers fit in float32."""
LAGS = (1, 2, 4, 16, 64)
MARGINAL = ("level", "spread", "skewness", "kurtosis", "share of tied values")


class Difference(NamedTuple):
    """``(z[first] + z[second]) / 2 − z[centre]``, where the cells of ``|z|`` are numbered after those of ``z``."""

    name: str
    first: NDArray
    second: NDArray
    centre: NDArray
    gaps: str = ""
    """If the gaps are also described at these cells, the name of that."""


def _along(cells: NDArray, axis: int, where: str, lags: Sequence[int] = LAGS) -> Iterator[Difference]:
    cells = np.moveaxis(cells, axis, 0)
    for lag in lags:
        if len(cells) >= max(2, 4 * lag - 4):
            gaps = f"the clustering of gaps at lag {lag} {where}" if lag in (1, 4) else ""
            yield Difference(f"the variogram at lag {lag} {where}", cells[lag:], cells[lag:], cells[:-lag], gaps)
    if len(cells) > 2:
        yield Difference(f"the curvature {where}", cells[2:], cells[:-2], cells[1:-1])


def _differences(cells: NDArray, variables: int, lags: Sequence[int]) -> Iterator[Difference]:
    """``cells`` numbers those of a replicate, whose axes are the channels and then those of the grid in reverse."""
    for axis in range(1, cells.ndim):
        yield from _along(cells, cells.ndim - axis, f"along axis {axis - 1}", lags)
    if cells.ndim > 2 and min(cells.shape[-2:]) > 1:
        for name, grid in (("the diagonal", cells), ("the other diagonal", cells[..., ::-1])):
            after = grid[..., 1:, 1:]
            yield Difference(f"the variogram along {name}", after, after, grid[..., :-1, :-1])
    if cells.shape[-1] > 1:
        sizes = cells + cells.size
        name = f"the disagreement in size of neighbouring {'cells' if cells.ndim > 1 else 'columns'}"
        yield Difference(name, sizes[..., 1:], sizes[..., 1:], sizes[..., :-1])

    if len(cells) > MOST_CHANNELS:
        yield from _along(cells, 0, "across the columns")
        return
    for i in range(len(cells)):
        for j in range(i + 1, min(i + 4, variables * (i // variables + 1))):
            pair = f"columns {i % variables} and {j % variables}"
            gaps = f"the sharing of gaps by {pair}" if j == i + 1 < variables else ""
            yield Difference(f"the disagreement of {pair}", cells[j], cells[j], cells[i], gaps)


class Kind(NamedTuple):
    """All that the features depend on, but the size of the grid."""

    channels: int
    variables: int
    """Each variable in a replicate has been encoded as the same number of the channels."""
    masked: bool
    extra: int
    """The number of set-level inputs."""
    lags: tuple[int, ...]
    fits: int
    """For data at sites, the number of covariances whose fit is among those inputs."""


class Features:
    """Takes data sets to ``(K, len(names))``. The first ``given`` columns are not judged, but say what to expect."""

    def __init__(self, kind: Kind, grid: tuple[int, ...]) -> None:
        channels, variables, masked, extra, lags, fits = self.kind = kind
        self.grid = grid
        self.size = channels * math.prod(grid)
        self.groups = channels if channels <= MOST_CHANNELS else 1
        differences = list(_differences(np.arange(self.size).reshape(channels, *grid[::-1]), variables, lags))
        self.of_gaps = [i for i, difference in enumerate(differences) if masked and difference.gaps]

        places = [_thinned(np.reshape([d.first, d.second, d.centre], (3, -1))) for d in differences]
        self.places = np.hstack([np.empty((3, 0), np.int64), *places])
        self.counts = np.array([place.shape[1] for place in places], np.float32)
        self.starts = (np.cumsum(self.counts) - self.counts).astype(np.int64)

        self.given = 2 + extra - 2 * fits
        of = [f" of column {j % variables}" if min(self.groups, variables) > 1 else "" for j in range(self.groups)]
        self.names = (
            *["a set-level input"] * self.given,
            *["the disagreement of neighbouring sites"] * fits,
            *(f"the {statistic}{which}" for statistic in MARGINAL for which in of),
            *(difference.name for difference in differences),
            *(differences[i].gaps for i in self.of_gaps),
        )

    @staticmethod
    def of(inputs: Inputs) -> Features:
        grid, variables = inputs.replicate[: inputs.ndim], math.prod(inputs.replicate[inputs.ndim :])
        lags = LAGS[:3] if inputs.free_axes else LAGS  # Every padded size has room for these.
        masked, fits = inputs.masked and inputs.takes_gaps, inputs.residuals.count if inputs.residuals else 0
        return _shared(Kind(len(inputs.data_scale.gain), variables, masked, inputs.extra, lags, fits), grid)

    def __call__(self, prepared: Prepared) -> NDArray[np.float64]:
        grid, fits = prepared.values.shape[:1:-1], self.kind.fits
        if grid != self.grid:
            return _shared(self.kind, grid)(prepared)
        m, X, conditions = prepared.batch.m, prepared.batch.X, prepared.conditions
        given = [np.log(conditions[:, :1]), conditions[:, 1:2]]
        if (
            X.size
        ):  # At sites, these start with the fit of each covariance, which is judged, and its mean, which is not.
            given += [np.arcsinh(X[:, 2 * fits :]), X[:, :fits]]
        rows = np.minimum(np.maximum(prepared.values.reshape(-1, self.size), LEAST), GREATEST)
        if len(m) == 1:
            return np.concatenate([*given, *self._statistics(rows[None], len(rows))], axis=1)

        result = np.empty((len(m), len(self.names) - self.given - fits))
        for chosen, group in padded(rows, m):
            at_once = max(block_values() // 8 // (group.shape[1] * (self.size + self.places.size)), 1)
            parts = [slice(start, start + at_once) for start in range(0, len(group), at_once)]
            result[chosen] = np.block([self._statistics(group[part], m[chosen][part, None]) for part in parts])
        return np.concatenate([*given, result], axis=1)

    def _statistics(self, group: NDArray, m: NDArray | int) -> list[NDArray]:
        """Of data sets ``(k, M, cells)``, in which NaN is a gap or a replicate beyond m."""
        k, M, _ = group.shape
        values = np.ascontiguousarray(group.swapaxes(1, 2)).reshape(k, self.groups, -1)
        gaps = np.isnan(values)
        has_gaps, n = np.count_nonzero(gaps), values.shape[2]
        ordered = values.copy()
        ordered.sort()
        run = max(2, n // 50)  # Fine rounding makes only short runs of equal values.
        tied = np.add.reduce(ordered[..., run:] == ordered[..., :-run], axis=2, dtype=np.float32)
        if has_gaps:
            n = np.maximum(n - gaps.sum(axis=2, dtype=np.float32), 1)
            values = np.where(gaps, 0, values)

        mean = np.add.reduce(values, axis=2) / n
        z = values - mean[..., None]
        if has_gaps:
            z *= ~gaps
        variance = np.vecdot(z, z) / n + 1e-8
        z /= np.sqrt(variance)[..., None]
        squares = z * z
        skewness, kurtosis = np.vecdot(squares, z) / n, np.vecdot(squares, squares) / n
        marginal = [np.arcsinh(mean), np.log(variance), np.arcsinh(skewness), np.log(kurtosis + 1), tied / n]
        if not len(self.counts):
            return marginal

        cells = self._by_cell(z, M)
        first, second, centre = np.concatenate([cells, np.abs(cells)]).take(self.places, axis=0)
        squares = first + second
        squares -= centre
        squares -= centre
        squares *= squares
        possible = self.counts * m
        if not has_gaps and not self.of_gaps:
            return [*marginal, np.log(self._totals(squares, k) / possible + 1e-5)]

        seen = self._by_cell(~gaps, M)
        whole = np.logical_and.reduce(np.concatenate([seen, seen]).take(self.places, axis=0)).astype(np.float32)
        pairs = self._totals(whole, k)
        # With no pair to go by, the data are taken to be uncorrelated.
        energies = np.log((self._totals(squares * whole, k) + 8 * (pairs == 0)) / np.maximum(pairs, 1) + 1e-5)
        if not self.of_gaps:
            return [*marginal, energies]

        share = np.add.reduce(n + 0 * mean, axis=1, keepdims=True) / (m * self.size)
        clustering = ((pairs / possible)[:, self.of_gaps] - share**2) / (share * (1 - share) + 0.02)
        return [*marginal, energies, clustering]

    def _by_cell(self, values: NDArray, M: int) -> NDArray:
        """``(cells, k · M)``, in which choosing cells copies whole rows."""
        return values.reshape(-1, self.size, M).swapaxes(0, 1).reshape(self.size, -1)

    def _totals(self, values: NDArray, k: int) -> NDArray:
        """``(k, differences)``"""
        if values.shape[1] > k:
            values = np.add.reduce(values.reshape(len(values), k, -1), axis=2)
        return np.add.reduceat(values, self.starts).T  # A product would wake BLAS's threads, which fight with torch's.


_shared = functools.lru_cache(64)(Features)


def _thinned(places: NDArray) -> NDArray:
    count = min(places.shape[1], MOST_PAIRS)
    return places[:, np.arange(count) * places.shape[1] // count]
