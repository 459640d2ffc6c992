"""The exact posterior of the range in the gridded vignette's model, as a reference for tests and benchmarks.

The model is a mean-zero field on a grid over the unit square, with covariance exp(−h / range) and range ~ U(0, 0.4).
Nothing here comes from the package.

    best = exact.posterior(Z).median()    # (K,): the Bayes estimates under absolute error
"""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import chebyshev
from scipy.integrate import cumulative_trapezoid
from scipy.linalg import solve_triangular
from scipy.spatial.distance import cdist

UPPER = 0.4


@dataclass(frozen=True)
class Posterior:
    """Log-likelihoods ``(K, G)`` of K data sets at G evenly spaced ranges. Every summary has K rows."""

    ranges: np.ndarray
    loglikelihood: np.ndarray

    def density(self):
        weights = np.exp(self.loglikelihood - self.loglikelihood.max(axis=1, keepdims=True))
        return weights / np.trapezoid(weights, self.ranges)[:, None]

    def quantiles(self, probs):
        cdfs = cumulative_trapezoid(self.density(), self.ranges, initial=0)
        return np.array([np.interp(probs, cdf, self.ranges) for cdf in cdfs])

    def median(self):
        return self.quantiles(0.5)

    def mean(self):
        return np.trapezoid(self.density() * self.ranges, self.ranges)

    def map(self):
        return self.ranges[self.loglikelihood.argmax(axis=1)]


def posterior(Z, *, upper=UPPER, points=2001, nodes=40):
    """The posteriors for fields ``(K, H, W)`` or data sets ``(K, m, H, W)``, with NaN in any gaps.

    The log-likelihood is analytic in log(range), so its values at a few Chebyshev nodes give it everywhere, to about
    1e-6. Under a thirtieth of the grid's spacing the field is white noise to rounding, and the likelihood is flat.
    """
    Z = np.asarray(Z, dtype=float)
    low, high = np.log(1 / (max(Z.shape[-2:]) - 1) / 30), np.log(upper)
    x = chebyshev.chebpts1(nodes)
    values = loglikelihood(Z, np.exp(low + (high - low) * (x + 1) / 2))
    ranges = np.linspace(0, upper, points)
    at = 2 * (np.log(np.maximum(ranges, np.exp(low))) - low) / (high - low) - 1
    return Posterior(ranges, (chebyshev.chebvander(at, nodes - 1) @ chebyshev.chebfit(x, values.T, nodes - 1)).T)


def loglikelihood(Z, ranges):
    """The log-likelihoods ``(K, G)`` of fields ``(K, H, W)`` or data sets ``(K, m, H, W)`` at G positive ranges."""
    Z = np.asarray(Z, dtype=float)
    if Z.ndim not in (3, 4):
        raise ValueError(f"Z must be (K, H, W) or (K, m, H, W); got {Z.shape}")
    D = distances(Z.shape[-2:])
    fields = Z.reshape(-1, len(D))
    gaps = np.isnan(fields)
    filled = np.where(gaps, 0, fields)
    incomplete = [(i, np.flatnonzero(gaps[i]), np.flatnonzero(~gaps[i])) for i in np.flatnonzero(gaps.any(axis=1))]

    deviance = np.empty((len(fields), len(ranges)))
    for g, value in enumerate(ranges):
        C = np.exp(-D / value)
        C[C < 1e-30] = 0  # spares the factorisations slow underflows
        L = np.linalg.cholesky(C)
        inverse = solve_triangular(L, np.eye(len(D)), lower=True)
        Q = inverse.T @ inverse
        Q[np.abs(Q) < 1e-30] = 0
        Qz = filled @ Q
        deviance[:, g] = 2 * np.log(L.diagonal()).sum() + (filled * Qz).sum(axis=1)
        # Factorise over the gaps or over the observed cells, whichever are fewer. With Q the inverse of C and zeros
        # in the gaps, |C₁₁| = |C| |Q₂₂| and z₁ᵀ C₁₁⁻¹ z₁ = zᵀ Q z − (Q z)₂ᵀ Q₂₂⁻¹ (Q z)₂.
        for i, missing, observed in incomplete:
            if len(missing) < len(observed):
                logdet, square = _logdet_and_square(Q, Qz[i], missing)
                deviance[i, g] += logdet - square
            else:
                deviance[i, g] = sum(_logdet_and_square(C, filled[i], observed))
    deviance += np.log(2 * np.pi) * (~gaps).sum(axis=1, keepdims=True)
    return -deviance.reshape(len(Z), -1, len(ranges)).sum(axis=1) / 2


def distances(shape):
    """The distances between all cells of a grid over the unit square, numbered row by row."""
    sites = [(y, x) for y in np.linspace(0, 1, shape[0]) for x in np.linspace(0, 1, shape[1])]
    return cdist(sites, sites)


def _logdet_and_square(matrix, vector, cells):
    if len(cells) == 0:
        return 0.0, 0.0
    L = np.linalg.cholesky(matrix.take(cells, axis=0).take(cells, axis=1))
    white = solve_triangular(L, vector[cells], lower=True, check_finite=False)
    return 2 * np.log(L.diagonal()).sum(), white @ white
