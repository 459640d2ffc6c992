"""The Matérn covariance, and the regular grids that it is evaluated on."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating]

MAX_SMOOTHNESS = 30.0  # up to here, the Bessel function overflows only where the correlation rounds to 1


class Grid(NamedTuple):
    """The numbers of rows and columns, and the distances between neighbouring rows and neighbouring columns."""

    shape: tuple[int, int]
    spacing: tuple[float, float]

    @property
    def cells(self) -> int:
        return self.shape[0] * self.shape[1]

    def distances(self) -> Array:
        """The distance from the first cell to every cell, ``(H, W)``."""
        (H, W), (dy, dx) = self
        return np.sqrt((dy * np.arange(H)[:, None]) ** 2 + (dx * np.arange(W)) ** 2)

    def points(self) -> Array:
        """The x and y of each cell, row by row."""
        return (np.indices(self.shape).reshape(2, -1).T * self.spacing)[:, ::-1]


class Covariance(NamedTuple):
    """C(h) = variance · matern(h) + nugget · 1{h = 0}, where h is a distance between ``stretched`` points."""

    range: float
    smoothness: float
    nugget: float
    variance: float
    ratio: float = 1.0
    angle: float = 0.0

    def __call__(self, h: Array) -> Array:
        return self.signal(h) + self.nugget * (h == 0)

    def signal(self, h: Array) -> Array:
        """Without the nugget, as between two measurements."""
        return self.variance * matern(h, self.range, self.smoothness)

    def stretched(self, points: Array) -> Array:
        """Points ``(n, 2)`` or ``(n, 3)`` in the coordinates in which the field is isotropic."""
        if self.ratio == 1:
            return points
        return np.column_stack([*self._turned(points[:, 0], points[:, 1]), points[:, 2:]])

    def _turned(self, x: Array, y: Array) -> tuple[Array, Array]:
        cos, sin = np.cos(self.angle), np.sin(self.angle)
        return x * cos + y * sin, self.ratio * (y * cos - x * sin)

    def distance(self, x: Array, y: Array) -> Array:
        """The h of lags along x and y."""
        along, across = (x, y) if self.ratio == 1 else self._turned(x, y)
        return np.sqrt(along**2 + across**2)

    def among(self, points: Array) -> Array:
        """The covariance matrix of distinct sites."""
        from scipy.spatial.distance import pdist, squareform

        matrix = squareform(self.signal(pdist(self.stretched(points))))
        np.fill_diagonal(matrix, self.variance + self.nugget)
        return matrix

    def table(self, grid: Grid) -> Array:
        """``(2 H − 1, 2 W − 1)``: the covariance at every lag, with the lag of zero in the middle."""
        rows, columns = (np.arange(1 - size, size) for size in grid.shape)
        if self.ratio != 1:
            return self(self.distance(columns * grid.spacing[1], rows[:, None] * grid.spacing[0]))
        distances, index = distinct_distances(grid)
        return self(distances)[index[np.abs(rows)][:, np.abs(columns)]]

    def matrix(self, grid: Grid, first: NDArray[np.intp], second: NDArray[np.intp]) -> Array:
        """The covariances between two lists of cells, numbered row by row."""
        return looked_up(self.table(grid), first[:, None], second)


def each(rows: Array) -> list[Covariance]:
    """From rows of their fields."""
    return list(map(Covariance._make, rows.tolist()))


def looked_up(table: Array, first: NDArray[np.intp], second: NDArray[np.intp]) -> Array:
    """The covariances of cells that broadcast together. The place of a lag is the difference of a code for each."""
    W = (table.shape[1] + 1) // 2
    a, b = (cells + cells // W * (W - 1) for cells in (first, second))
    return table.take(a + table.size // 2 - b)


def matern(h: Array, range: float, smoothness: float) -> Array:
    """The Matérn correlation 2^(1−ν) / Γ(ν) · x^ν K_ν(x) at x = h / range, for smoothness ν.

    It is exp(−x) at ν = 1/2. A range of 0 gives white noise.

    Examples:
        >>> matern(np.array([0.0, 0.2]), 0.2, 0.5).round(4)
        array([1.    , 0.3679])
    """
    if range == 0:
        return (h == 0).astype(np.float64)
    # Beyond the cap the correlation is under 1e-40; smaller numbers would only slow the algebra by underflowing.
    x = np.minimum(h, (100 + 4 * smoothness) * range) / range
    if smoothness == 0.5:
        return np.exp(-x)
    if smoothness == 1.5:
        return (1 + x) * np.exp(-x)
    if smoothness == 2.5:
        return (1 + x + x * x / 3) * np.exp(-x)

    from scipy.special import gamma, k1, kv

    with np.errstate(invalid="ignore", over="ignore"):
        bessel = k1(x) if smoothness == 1 else kv(smoothness, x)
        correlation = 2 / gamma(smoothness) * (x / 2) ** smoothness * bessel
    return np.where(np.isfinite(correlation), correlation, 1.0)


@lru_cache(maxsize=8)
def distinct_distances(grid: Grid) -> tuple[Array, NDArray[np.intp]]:
    """The distinct distances on the grid, and for each lag in ``(H, W)`` its place among them."""
    distances, index = np.unique(grid.distances(), return_inverse=True)
    return distances, index.reshape(grid.shape)


def square_root(matrices: Array) -> Array:
    """Factors L with L Lᵀ = C for a stack of covariance matrices, of which only the lower triangles are read.

    L is the Cholesky factor if there is one. A matrix that is singular to working precision is factorised through
    its eigenvalues, which is as exact and adds no jitter.
    """
    try:
        return np.asarray(np.linalg.cholesky(matrices), dtype=np.float64)
    except np.linalg.LinAlgError:
        if matrices.ndim > 2:
            return np.stack([square_root(matrix) for matrix in matrices])
        values, vectors = np.linalg.eigh(matrices)
        return vectors * np.sqrt(np.maximum(values, 0))
