"""A mean-zero field at irregular sites: simulation and kriging."""

from __future__ import annotations

import numpy as np

from . import kriging, local
from .covariance import Array, Covariance, square_root

MOST_SITES = 10_000
"""The most in an exact simulation or likelihood. Their covariance matrix takes 800 MB."""
DENSE = 4096
"""Up to this many observations, kriging uses them all."""


def draw(covariance: Covariance, points: Array, m: int, rng: np.random.Generator) -> Array:
    """``(m, n)``"""
    if len(points) > MOST_SITES:
        raise ValueError(f"exact simulation takes up to {MOST_SITES} sites; got {len(points)}")
    return rng.standard_normal((m, len(points))) @ square_root(covariance.among(points)).T


def krige(covariance: Covariance, points: Array, observed: Array, places: Array) -> tuple[Array, Array]:
    """The means ``(m, p)`` and the variances ``(p,)`` of new measurements at ``places``."""
    from scipy.linalg import solve_triangular
    from scipy.spatial.distance import cdist

    means, variances = np.zeros((len(observed), len(places))), np.full(len(places), covariance(np.zeros(())))
    if not len(points) or not covariance.variance:
        return means, variances
    if len(points) > DENSE:
        return local.krige(covariance, points, observed, places)

    with kriging.blas_threads(len(points)):
        factor = kriging.cholesky(covariance.among(points), covariance)
        white = solve_triangular(factor, observed.T, lower=True)
        for start in range(0, len(places), 1024):
            part = slice(start, start + 1024)
            distances = cdist(covariance.stretched(points), covariance.stretched(places[part]))
            across = solve_triangular(factor, covariance.signal(distances), lower=True)
            means[:, part] = white.T @ across
            variances[part] -= np.square(across).sum(axis=0)
    return means, np.maximum(variances, 0)
