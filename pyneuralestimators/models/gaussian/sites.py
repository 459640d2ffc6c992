"""A mean-zero field at irregular sites: simulation and kriging."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from . import kriging, local
from .covariance import Array, Covariance, square_root

MOST_SITES = 10_000
"""The most in an exact simulation or likelihood. Their covariance matrix takes 800 MB."""


def draw(covariance: Covariance, points: Array, m: int, rng: np.random.Generator) -> Array:
    """``(m, n)``"""
    return rng.standard_normal((m, len(points))) @ square_root(_matrix(covariance, points)).T


def draw_gaps(
    covariance: Covariance,
    points: Array,
    gaps: NDArray[np.bool_],
    observed: Array,
    nsims: int,
    rng: np.random.Generator,
) -> Array:
    """``(nsims, m, n₂)``, given the values ``(m, n₁)`` at the other ``points``."""
    observed_first = points[np.argsort(gaps, kind="stable")]
    return kriging.fill(_matrix(covariance, observed_first), observed, nsims, rng)


def _matrix(covariance: Covariance, points: Array) -> Array:
    if len(points) > MOST_SITES:
        raise ValueError(f"exact simulation takes up to {MOST_SITES} sites; got {len(points)}")
    return covariance.among(points)


def krige(covariance: Covariance, points: Array, observed: Array, places: Array) -> tuple[Array, Array]:
    """The means ``(m, p)`` and the variances ``(p,)`` of new measurements at ``places``."""
    from scipy.linalg import solve_triangular
    from scipy.spatial.distance import cdist

    means, variances = np.zeros((len(observed), len(places))), np.full(len(places), covariance(np.zeros(())))
    if not len(points) or not covariance.variance:
        return means, variances
    if len(points) > kriging.DENSE:
        return local.krige(covariance, points, observed, places)

    with kriging.blas_threads(len(points)):
        factor, kept, white = kriging.whitened(covariance.among(points), observed)
        points, places = covariance.stretched(points[kept]), covariance.stretched(places)
        for start in range(0, len(places), 1024):
            part = slice(start, start + 1024)
            across = solve_triangular(factor, covariance.signal(cdist(points, places[part])), lower=True)
            means[:, part] = white @ across
            variances[part] -= np.square(across).sum(axis=0)
    return means, np.maximum(variances, 0)
