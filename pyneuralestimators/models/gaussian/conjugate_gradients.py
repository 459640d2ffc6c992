"""Kriging on large grids without a dense matrix, by preconditioned conjugate gradients.

Products with the covariance matrix are convolutions, done by FFT. The preconditioner is Vecchia's sparse approximation
to its inverse; it sets the number of iterations and has no bearing on the answer.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...data.neighbours import conditioned, earlier_neighbours
from .covariance import Array, Covariance, Grid, looked_up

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
    table = covariance.table(grid)
    product, whiten = _Convolution(table, cells), _vecchia(covariance.stretched(grid.points()[cells]), table, cells)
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

        self.shape, self.cells = [(lags + 1) // 2 for lags in table.shape], cells
        self.torus = [next_fast_len(lags, real=True) for lags in table.shape]
        wrapped = np.pad(table, [(0, period - lags) for period, lags in zip(self.torus, table.shape, strict=True)])
        self.spectrum = rfft2(np.roll(wrapped, [1 - size for size in self.shape], (0, 1))).real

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


def _vecchia(points: Array, table: Array, cells: NDArray[np.intp]) -> Any:
    """A sparse U with Uᵀ U ≈ C₁₁⁻¹. Each row standardises one cell given its nearest forerunners in a random order."""
    from scipy import sparse

    n, k = len(cells), _NEIGHBOURS + 1
    order = np.random.default_rng(0).permutation(n)
    members = np.vstack([earlier_neighbours(points[order], _NEIGHBOURS).T, np.arange(n)])
    valid, members = members >= 0, order[members]
    weights, identity = np.ones((k, n)), np.eye(k)[..., None]
    jitter = 1e-12 * table.max() * identity
    for start in range(0, n, 512):
        part = slice(start, start + 512)
        own, used = cells[members[:, part]], valid[:, part]
        C = looked_up(table, own[:, None], own) + jitter
        with np.errstate(invalid="ignore", divide="ignore"):  # The solver gives up on the NaN of a singular matrix.
            predictors, variances = conditioned(np.where(used[:, None] & used, C, identity))
            weights[:-1, part] = -predictors
            weights[:, part] /= np.sqrt(variances)
    return sparse.csr_array((weights.T.ravel(), members.T.ravel(), np.arange(n + 1) * k), shape=(n, n))
