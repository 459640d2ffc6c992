"""Kriging on large grids without a dense matrix, by preconditioned conjugate gradients.

Products with the covariance matrix are convolutions, done by FFT. The preconditioner is Vecchia's sparse approximation
to its inverse; it sets the number of iterations and has no bearing on the answer.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .covariance import Array, Covariance, Grid, distinct_distances

_NEIGHBOURS = 20
_MAX_ITERATIONS = 1000
_TOLERANCE = 1e-8  # of the whitened residual, against its value at the start
_MISFIT = 1e-5  # how far the kriged surface may miss an observed value, against the largest of them


def krige(grid: Grid, covariance: Covariance, gaps: NDArray[np.bool_], observed: Array) -> Array | None:
    """The means C₂₁ C₁₁⁻¹ z₁ in the gaps, ``(m, n₂)``; None if C₁₁ is too near singular for them to be found.

    ``gaps`` is ``(H · W,)`` and ``observed`` holds the z₁ of m fields, ``(m, n₁)``.
    """
    means = np.zeros((len(observed), np.count_nonzero(gaps)))
    if observed.size == 0 or covariance.variance == 0:
        return means
    cells = np.flatnonzero(~gaps)
    distances, index = distinct_distances(grid)
    table = covariance(distances)[index]
    product, whiten = _Convolution(table, cells), _vecchia(grid, table, cells)
    for mean, values in zip(means, observed, strict=True):
        weights = _solve(product, whiten, values)
        if weights is None:
            return None
        surface = product(weights)
        if not np.abs(surface[cells] - values).max() <= _MISFIT * np.abs(values).max():
            return None
        mean[:] = surface[gaps]
    return means


class _Convolution:
    """Maps weights w on the observed cells to Σⱼ C(s − sⱼ) wⱼ at every cell s of the grid."""

    def __init__(self, table: Array, cells: NDArray[np.intp]) -> None:
        from scipy.fft import next_fast_len, rfft2

        self.shape, self.cells = table.shape, cells
        self.torus = [next_fast_len(2 * size - 1, real=True) for size in table.shape]
        rows, columns = (
            np.minimum(np.arange(period), period - np.arange(period)).clip(max=size - 1)
            for period, size in zip(self.torus, table.shape, strict=True)
        )
        self.spectrum = rfft2(table[rows][:, columns]).real

    def __call__(self, weights: Array) -> Array:
        from scipy.fft import fft, ifft, irfft, rfft

        (H, W), (M, N) = self.shape, self.torus
        field = np.zeros(H * W)
        field[self.cells] = weights
        transform = fft(rfft(field.reshape(H, W), N), M, axis=0)
        transform *= self.spectrum
        return irfft(ifft(transform, axis=0, overwrite_x=True)[:H], N)[:, :W].ravel()


def _solve(product: _Convolution, whiten: Any, values: Array) -> Array | None:
    """C₁₁⁻¹ z₁. Unlike scipy's solver this stops on the whitened residual, which weighs every scale alike."""
    weights, direction, residual = np.zeros_like(values), np.zeros_like(values), values.copy()
    goal = _TOLERANCE**2 * np.sum((whiten @ values) ** 2)
    previous = np.inf
    for _ in range(_MAX_ITERATIONS):
        white = whiten @ residual
        size = np.sum(white**2)
        if size <= goal:
            return weights
        direction = whiten.T @ white + size / previous * direction
        image = product(direction)[product.cells]
        curvature = np.sum(direction * image)
        if not curvature > 0:
            break
        weights += size / curvature * direction
        residual -= size / curvature * image
        previous = size
    return None


def _vecchia(grid: Grid, table: Array, cells: NDArray[np.intp]) -> Any:
    """A sparse U with Uᵀ U ≈ C₁₁⁻¹. Each row standardises one cell given its nearest forerunners in a random order."""
    from scipy import sparse
    from scipy.spatial import KDTree

    n, k = len(cells), _NEIGHBOURS + 1
    order = np.random.default_rng(0).permutation(n)
    row, column = np.divmod(cells[order], grid.shape[1])
    points = np.column_stack([row, column]) * grid.spacing
    members, weights = np.empty((n, k), dtype=np.intp), np.empty((n, k))
    identity = np.eye(k)
    start = 0
    while start < n:
        stop = min(n, start + start // 4 + 1)
        tree = KDTree(points[:stop])
        for first in range(start, stop, 512):
            own = np.arange(first, min(stop, first + 512))
            _, near = tree.query(points[own], k=k + k // 2)  # a cell is its own nearest neighbour
            near = np.take_along_axis(near, np.argsort(near > own[:, None], axis=1, kind="stable")[:, :k], axis=1)
            valid = near <= own[:, None]
            near = np.where(valid, near, own[:, None])
            r, c = row[near], column[near]
            C = table.take(np.abs(r[:, :, None] - r[:, None]) * grid.shape[1] + np.abs(c[:, :, None] - c[:, None]))
            C = np.where(valid[:, :, None] & valid[:, None], C + 1e-13 * table[0, 0] * identity, identity)
            precision = np.linalg.solve(C, identity[:, :1])[..., 0]
            members[own], weights[own] = order[near], precision / np.sqrt(np.abs(precision[:, :1]))
        start = stop
    return sparse.csr_array((weights.ravel(), members.ravel(), np.arange(n + 1) * k), shape=(n, n))
