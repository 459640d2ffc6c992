"""The choice of a method to simulate a mean-zero field on a grid, and to fill its gaps."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from . import circulant, conjugate_gradients, kriging, local, symmetric_blocks
from .covariance import Array, Covariance, Grid, square_root
from .kriging import DENSE

_TINY = 350  # up to this many cells, a factorisation is the faster way even to one draw
_SMALL = 1024  # up to this many, it is when several draws share it


def draw(grid: Grid, covariances: Sequence[Covariance], out: Sequence[Array], rng: np.random.Generator) -> None:
    """Fill each ``out[k]``, shaped ``(m, H, W)``, with fields of covariance ``covariances[k]``."""
    if grid.cells <= (_SMALL if len(out[0]) >= 10 else _TINY):
        _factorised(grid, covariances, out, rng)
        return
    limit = grid.cells**2 // 16 if grid.cells <= DENSE else circulant.MAX_TORUS_CELLS
    previous = eigenvalues = None
    for covariance, fields in zip(covariances, out, strict=True):
        if covariance != previous:
            previous, eigenvalues = covariance, circulant.embed(grid, covariance, limit)
        if eigenvalues is not None:
            circulant.simulate(eigenvalues, fields, rng)
        elif grid.cells <= DENSE:
            _factorised(grid, [covariance], [fields], rng)
        else:
            raise ValueError(
                f"{covariance} has no valid circulant embedding of up to {limit} cells on a grid of {grid.shape}, "
                "so it cannot be simulated exactly; use a shorter range, less smoothness or a coarser grid"
            )


def _factorised(grid: Grid, covariances: Sequence[Covariance], out: Sequence[Array], rng: np.random.Generator) -> None:
    if all(covariance.ratio == 1 for covariance in covariances):
        symmetric_blocks.simulate(grid, covariances, out, rng)
        return
    cells = np.arange(grid.cells)
    with kriging.blas_threads(grid.cells):
        for covariance, fields in zip(covariances, out, strict=True):
            factor = square_root(covariance.matrix(grid, cells, cells))
            fields[:] = (rng.standard_normal((len(fields), grid.cells)) @ factor.T).reshape(fields.shape)


def fill(
    grid: Grid,
    covariance: Covariance,
    gaps: NDArray[np.bool_],
    observed: Array,
    nsims: int,
    rng: np.random.Generator | None,
) -> Array:
    """Values ``(nsims, m, n₂)`` for the gaps that m fields share, given their other cells ``(m, n₁)``.

    They are conditional draws, or conditional means if there is no ``rng``.
    """
    m, n = observed.shape
    # A factorisation serves every draw, while each draw needs its own iterative solve.
    if grid.cells > DENSE or grid.cells**2 > _SMALL**2 * nsims * m:
        # An unconditional field, plus its kriged misfit to the data, has the conditional distribution.
        free = np.zeros((nsims, m, grid.cells))
        if rng is not None:
            draw(grid, [covariance], [free.reshape(-1, *grid.shape)], rng)
        misfit = conjugate_gradients.krige(grid, covariance, gaps, (observed - free[..., ~gaps]).reshape(nsims * m, n))
        if misfit is not None:
            return free[..., gaps] + misfit.reshape(nsims, m, -1)
        if grid.cells > DENSE:
            raise ValueError(
                f"kriging did not converge: {covariance} is singular to working precision on a grid of "
                f"{grid.shape}; a small nugget, such as 1e-6 times the variance, cures that"
            )
    return kriging.fill(_observed_first(grid, covariance, gaps), observed, nsims, rng)


def krige(grid: Grid, covariance: Covariance, gaps: NDArray[np.bool_], observed: Array) -> tuple[Array, Array]:
    """The conditional means ``(m, n₂)`` and variances ``(n₂,)`` in the gaps."""
    if grid.cells <= DENSE:
        with kriging.blas_threads(grid.cells):
            means, factor = kriging.condition(_observed_first(grid, covariance, gaps), observed)
        return means, np.vecdot(factor, factor)

    means = fill(grid, covariance, gaps, observed, 1, None)[0]
    if gaps.all() or covariance.variance == 0:
        return means, np.full(means.shape[1], covariance.variance + covariance.nugget)
    points = grid.points()
    return means, local.krige(covariance, points[~gaps], observed[:0], points[gaps])[1]


def _observed_first(grid: Grid, covariance: Covariance, gaps: NDArray[np.bool_]) -> Array:
    cells = np.argsort(gaps, kind="stable")
    return covariance.matrix(grid, cells, cells)
