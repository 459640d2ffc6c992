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
    diameter, stretch = _reach_of(grid, covariance)
    for (M, N), reach in _candidates(grid, diameter, stretch):
        if max_cells < 4 * M * N:
            break
        eigenvalues = _eigenvalues(grid, covariance, (M, N), diameter, reach)
        # Setting the negative eigenvalues to zero moves no covariance by more than their mean over the torus.
        if -np.minimum(eigenvalues, 0).sum() / (M * N) <= _ROUNDING * (covariance.variance + covariance.nugget):
            rest = [(0, 2 * half - size) for half, size in zip((M, N), eigenvalues.shape, strict=True)]
            return np.pad(np.maximum(eigenvalues, 0), rest, mode="reflect")
    return None


def _reach_of(grid: Grid, covariance: Covariance) -> tuple[float, tuple[float, float] | None]:
    """The greatest distance on the grid. If direction matters, also how far a unit of it reaches along each axis."""
    height, width = _sides(grid)
    diameter = float(covariance.distance(np.array([width, -width]), np.array(height)).max())
    if covariance.ratio == 1:
        return diameter, None
    cos, sin = math.cos(covariance.angle), math.sin(covariance.angle)
    return diameter, (math.hypot(sin, cos / covariance.ratio), math.hypot(cos, sin / covariance.ratio))


def _eigenvalues(grid: Grid, covariance: Covariance, halves: tuple[int, int], diameter: float, reach: float) -> Array:
    """An isotropic function is even along both axes, so a quarter of the torus and a cosine transform are enough."""
    from scipy.fft import dctn, fft2

    is_even = covariance.ratio == 1
    ways = []  # Each cell is reached both ways round the torus, along each axis that has more than one cell.
    for size, half, step in zip(grid.shape, halves, grid.spacing, strict=True):
        lags = np.arange(half + 1 if is_even else 2 * half) * step
        ways.append(np.array([lags, lags - 2 * half * step]) if size > 1 else 0 * lags[None])
    if reach:
        values = _cut_off(ways, covariance, diameter, reach)
    else:
        y, x = (np.where(both[0] <= np.abs(both[-1]), both[0], both[-1]) for both in ways)
        values = covariance(covariance.distance(x, y[:, None]))
    return dctn(values, type=1) if is_even else fft2(values).real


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
def _candidates(
    grid: Grid, diameter: float, stretch: tuple[float, float] | None
) -> list[tuple[tuple[int, int], float]]:
    """Half the shape of each torus to try, smallest first, with the reach of its cut-off (0 for none)."""
    from scipy.fft import next_fast_len

    sides = _sides(grid)
    if stretch:  # The lag of half a period has no sign, so it must not be on the grid.
        sides = [side + step for side, step in zip(sides, grid.spacing, strict=True)]
    axes = list(zip(sides, stretch or (1, 1), strict=True))

    def halves(periods: list[float]) -> tuple[int, int]:
        M, N = (
            next_fast_len(math.ceil(min(period / step / 2, MAX_TORUS_CELLS) - 1e-9), real=True) if size > 1 else 1
            for period, size, step in zip(periods, grid.shape, grid.spacing, strict=True)
        )
        return M, N

    # Plain padding lengthens only the short side of an oblong grid, where a cut-off would make the torus square.
    tori = {(halves([2 * max(side, share * diameter / 2**k) for side, share in axes]), 0.0) for k in range(1, 13)}
    for factor in (1.1, 1.4, 1.8, 2.4, 3.4, 4.8, 7, 10, 14, 20, 28, 40, 56, 80):
        tori.add((halves([side + factor * share * diameter for side, share in axes]), factor * diameter))
    return sorted(tori, key=lambda torus: (math.prod(torus[0]), torus))


def _cut_off(ways: list[Array], covariance: Covariance, diameter: float, reach: float) -> Array:
    """The covariance, blended into a constant between the grid's diameter and ``reach``, and wrapped on the torus."""
    from scipy.special import erfc

    level = float(covariance(np.array(0.4 * diameter + 0.6 * reach)))
    steepness = 1.25 + 0.5 * min(covariance.smoothness, 4)  # smoother fields need a blend with gentler ends

    values = np.full([both.shape[1] for both in ways], level)
    for y in ways[0]:
        for x in ways[1]:
            distances = covariance.distance(x, y[:, None])
            within = distances < reach
            h = distances[within]
            excess = covariance(h) - level
            blended = h > diameter
            t = (h[blended] - diameter) / (reach - diameter)
            excess[blended] *= erfc(steepness * (t - 0.5) / np.sqrt(np.maximum(t * (1 - t), 1e-30))) / 2
            values[within] += excess
    return values


def _sides(grid: Grid) -> list[float]:
    return [(size - 1) * step for size, step in zip(grid.shape, grid.spacing, strict=True)]
