"""Independent replicates."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from scipy.special import gammaln

from .base import LEVELS, Model, by_quadrature


def heavy_tails() -> Model:
    def simulator(theta: NDArray, rng: np.random.Generator) -> NDArray:
        location, scale, df = theta.T[..., None]
        return location + scale * rng.standard_t(df, (len(theta), 50))

    def loglikelihood(Z: NDArray, location: NDArray, scale: NDArray, df: NDArray) -> NDArray:
        constant = gammaln((df + 1) / 2) - gammaln(df / 2) - np.log(df) / 2 - np.log(scale)[:, None]
        squares = (((z[:, None] - location)[..., None] / scale)[..., None] ** 2 for z in Z.T)
        return Z.shape[1] * constant - (df + 1) / 2 * sum(np.log1p(square / df) for square in squares)

    bounds = {"location": (-1, 1), "scale": (0.5, 2), "df": (1, 8)}
    return by_quadrature("50 values from Student's t", bounds, simulator, loglikelihood, 28, on_grid=False)


def _of_counts(log_mass: Callable[..., NDArray]) -> Callable[..., NDArray]:
    def loglikelihood(Z: NDArray, first: NDArray, second: NDArray) -> NDArray:
        values = np.arange(Z.max() + 1)
        frequencies = np.array([np.bincount(z, minlength=len(values)) for z in Z])
        return np.tensordot(frequencies, log_mass(values[:, None, None], first[:, None], second), 1)

    return loglikelihood


def counts() -> Model:
    def simulator(theta: NDArray, rng: np.random.Generator) -> NDArray:
        mean, size = theta.T[..., None]
        return rng.negative_binomial(size, size / (size + mean), (len(theta), 100))

    loglikelihood = _of_counts(lambda z, mean, size: stats.nbinom.logpmf(z, size, size / (size + mean)))
    bounds = {"mean": (0.5, 10), "size": (0.3, 5)}
    return by_quadrature("100 negative binomial counts", bounds, simulator, loglikelihood, 150, on_grid=False)


def zero_inflated() -> Model:
    def simulator(theta: NDArray, rng: np.random.Generator) -> NDArray:
        rate, zeros = theta.T[..., None]
        return rng.poisson(rate, (len(theta), 60)) * (rng.random((len(theta), 60)) > zeros)

    loglikelihood = _of_counts(
        lambda z, rate, zeros: np.log((1 - zeros) * stats.poisson.pmf(z, rate) + zeros * (z == 0))
    )
    bounds = {"rate": (0.5, 6), "zeros": (0, 0.8)}
    return by_quadrature("60 Poisson counts with extra zeros", bounds, simulator, loglikelihood, 120, on_grid=False)


def _normal(mean: NDArray, sd: NDArray) -> NDArray:
    return mean[..., None] + sd[..., None] * stats.norm.ppf(LEVELS)


def many_means() -> Model:
    def quantiles(Z: NDArray) -> NDArray:
        return _normal(Z.sum(axis=1) / 11, np.array(11**-0.5))

    def simulator(theta: NDArray, rng: np.random.Generator) -> NDArray:
        return rng.normal(theta[:, None], 1, (len(theta), 10, 50))

    return Model(
        "Ten replicates of 50 normal means", lambda K, rng: rng.normal(size=(K, 50)), simulator, quantiles, False
    )


def regression() -> Model:
    """A replicate is five correlated covariates and then the response."""

    def simulator(theta: NDArray, rng: np.random.Generator) -> NDArray:
        X = rng.normal(size=(len(theta), 40, 5)) + 0.7 * rng.normal(size=(len(theta), 40, 1))
        return np.concatenate([X, rng.normal(X @ theta[..., None], 1)], axis=2)

    def quantiles(Z: NDArray) -> NDArray:
        X, y = Z[..., :-1], Z[..., -1:]
        covariance = np.linalg.inv(X.mT @ X + np.eye(5))
        return _normal((covariance @ X.mT @ y)[..., 0], np.sqrt(covariance.diagonal(0, 1, 2)))

    return Model(
        "A regression on five covariates, 40 rows", lambda K, rng: rng.normal(size=(K, 5)), simulator, quantiles, False
    )


def logistic() -> Model:
    """A replicate is two covariates and then the response."""

    def simulator(theta: NDArray, rng: np.random.Generator) -> NDArray:
        X = rng.normal(size=(len(theta), 80, 2))
        log_odds = theta[:, None, :1] + X @ theta[:, 1:, None]
        return np.concatenate([X, rng.logistic(size=log_odds.shape) < log_odds], axis=2)

    def loglikelihood(Z: NDArray, *axes: NDArray) -> NDArray:
        points = np.stack(np.meshgrid(*axes, indexing="ij")).reshape(3, -1).astype(np.float32)
        signed = (np.insert(Z[..., :2], 0, 1, axis=2) * (1 - 2 * Z[..., 2:])).astype(np.float32)
        return np.array([-np.log1p(np.exp(rows @ points)).sum(axis=0).reshape(*map(len, axes)) for rows in signed])

    bounds = {"intercept": (-1, 1), "first": (-2, 2), "second": (-2, 2)}
    return by_quadrature("A logistic regression, 80 rows", bounds, simulator, loglikelihood, 28, on_grid=False)


def correlated() -> Model:
    """The mean is known, and the correlation of two components falls with the distance between them."""
    lags = np.abs(np.subtract.outer(np.arange(8), np.arange(8)))

    def covariance(correlation: NDArray, noise: NDArray) -> NDArray:
        return correlation[..., None, None] ** lags + noise[..., None, None] * np.eye(8)

    def simulator(theta: NDArray, rng: np.random.Generator) -> NDArray:
        return rng.normal(size=(len(theta), 30, 8)) @ np.linalg.cholesky(covariance(*theta.T)).mT

    def loglikelihood(Z: NDArray, correlation: NDArray, noise: NDArray) -> NDArray:
        matrices = covariance(correlation[:, None], noise)
        squares = np.tensordot(Z.mT @ Z, np.linalg.inv(matrices), ((1, 2), (2, 3)))
        return -0.5 * (squares + 30 * np.linalg.slogdet(matrices).logabsdet)

    bounds = {"correlation": (0.2, 0.98), "noise": (0.01, 0.5)}
    return by_quadrature("30 correlated vectors of eight", bounds, simulator, loglikelihood, 100, on_grid=False)
