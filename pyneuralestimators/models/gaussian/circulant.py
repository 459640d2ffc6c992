"""Exact simulation on large grids, by embedding them in a torus where the FFT diagonalises the covariance.

An embedding is a periodic function that equals the covariance at every lag on the grid. It is valid if its Fourier
transform is not negative. Tori are tried from the smallest up, with two ways of extending the covariance: as it is,
which suits short ranges, and levelled off to a constant beyond the grid's diameter (cut-off embedding), which needs a
far smaller torus at long ranges.
"""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from .covariance import Array, Covariance, Grid

MAX_TORUS_CELLS = 2**26
_ROUNDING = 1e-12  # no covariance on the grid may be wrong by more than this share of the variance
_BATCH_VALUES = 2**18


def embed(grid: Grid, covariance: Covariance, max_cells: int = MAX_TORUS_CELLS) -> Array | None:
    """The eigenvalues of the smallest valid embedding, one for each cell of its torus; None if there is none."""
    from scipy.fft import dctn

    for (M, N), reach in _candidates(grid):
        if max_cells < 4 * M * N:
            break
        # The function is even along both axes, so a quarter of the torus and a cosine transform are enough.
        quarter = Grid((M + 1, N + 1), grid.spacing)
        values = _cut_off(grid, quarter, covariance, reach) if reach else covariance(quarter.distances())
        eigenvalues = dctn(values, type=1)
        # Setting the negative eigenvalues to zero moves no covariance by more than their mean over the torus.
        if -np.minimum(eigenvalues, 0).sum() / (M * N) <= _ROUNDING * values[0, 0]:
            return np.pad(np.maximum(eigenvalues, 0), ((0, M - 1), (0, N - 1)), mode="reflect")
    return None


def simulate(eigenvalues: Array, out: Array, rng: np.random.Generator) -> None:
    """Fill ``out``, shaped ``(m, H, W)``, with mean-zero fields from an embedding.

    The Hartley transform (the real minus the imaginary part of the FFT) also diagonalises a symmetric circulant
    matrix, and needs only one real normal variate for each cell of the torus.
    """
    from scipy.fft import fft, rfft

    m, H, W = out.shape
    M, N = eigenvalues.shape
    fields, rows = max(1, _BATCH_VALUES // (M * N)), max(1, _BATCH_VALUES // N)
    for first in range(0, m, fields):
        count = min(fields, m - first)
        half = np.empty((count, M, W), dtype=np.complex128)
        for row in range(0, M, rows):
            scale = np.sqrt(eigenvalues[row : row + rows] / (M * N))
            noise = rng.standard_normal((count, *scale.shape))
            noise *= scale
            half[:, row : row + rows] = rfft(noise)[..., :W]
        transform = fft(half, axis=1, overwrite_x=True)[:, :H]
        out[first : first + count] = transform.real - transform.imag


@lru_cache(maxsize=8)
def _candidates(grid: Grid) -> list[tuple[tuple[int, int], float]]:
    """Half the shape of each torus to try, smallest first, with the reach of its cut-off (0 for none)."""
    from scipy.fft import next_fast_len

    sides = _sides(grid)
    diameter = math.hypot(*sides)

    def halves(periods: list[float]) -> tuple[int, int]:
        M, N = (
            next_fast_len(math.ceil(min(period / step / 2, MAX_TORUS_CELLS) - 1e-9), real=True) if size > 1 else 1
            for period, size, step in zip(periods, grid.shape, grid.spacing, strict=True)
        )
        return M, N

    # Plain padding lengthens only the short side of an oblong grid, where a cut-off would make the torus square.
    tori = {(halves([2 * max(side, diameter / 2**k) for side in sides]), 0.0) for k in range(1, 13)}
    for factor in (1.1, 1.4, 1.8, 2.4, 3.4, 4.8, 7, 10, 14, 20, 28, 40, 56, 80):
        tori.add((halves([side + factor * diameter for side in sides]), factor * diameter))
    return sorted(tori, key=lambda torus: (math.prod(torus[0]), torus))


def _cut_off(grid: Grid, quarter: Grid, covariance: Covariance, reach: float) -> Array:
    """The covariance, blended into a constant between the grid's diameter and ``reach``, and wrapped on the torus."""
    from scipy.special import erfc

    diameter = math.hypot(*_sides(grid))
    level = float(covariance(np.array(0.4 * diameter + 0.6 * reach)))
    steepness = 1.25 + 0.5 * min(covariance.smoothness, 4)  # smoother fields need a blend with gentler ends

    # Each cell of the quarter is reached both ways round the torus, along each axis that has more than one cell.
    ways = []
    for size, count, step in zip(grid.shape, quarter.shape, grid.spacing, strict=True):
        lags = np.arange(count) * step
        ways.append([lags, 2 * lags[-1] - lags] if size > 1 else [0 * lags])
    values = np.full(quarter.shape, level)
    for y in ways[0]:
        for x in ways[1]:
            squares = y[:, None] ** 2 + x**2
            within = squares < reach**2
            h = np.sqrt(squares[within])
            excess = covariance(h) - level
            blended = h > diameter
            t = (h[blended] - diameter) / (reach - diameter)
            excess[blended] *= erfc(steepness * (t - 0.5) / np.sqrt(np.maximum(t * (1 - t), 1e-30))) / 2
            values[within] += excess
    return values


def _sides(grid: Grid) -> list[float]:
    return [(size - 1) * step for size, step in zip(grid.shape, grid.spacing, strict=True)]
