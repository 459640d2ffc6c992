"""Adaptive importance sampling, for a posterior that is too narrow for the prior draws that a ratio estimator keeps."""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Weighted = tuple[NDArray, NDArray]
"""Points and their weights."""

MOST_DRAWS = 10**6
"""For one data set."""
ROUND = 1500
"""The fewest draws in a round."""
WIDTHS, SHARES = np.array([1.15, 2.5]), np.array([0.85, 0.15])
"""The proposal is a Gaussian at two widths, the second of which keeps the weights bounded."""


def effective_size(log_weight: NDArray) -> float:
    weight = np.exp(log_weight - log_weight.max())
    return float(weight.sum() ** 2 / (weight @ weight))


class SmoothPrior:
    """A prior that is known by its draws: their margins, joined by a Gaussian copula.

    That is exact for independent parameters and for a Gaussian prior. ``fits`` says whether the draws bear it out.
    """

    def __init__(self, draws: NDArray) -> None:
        from scipy.special import ndtri

        n, d = draws.shape
        self.levels, self.ordered = (np.arange(n) + 0.5) / n, np.sort(draws, axis=0)
        tie_breaks = np.random.default_rng(0).random((d, n))
        ranks = [np.lexsort(keys).argsort() for keys in zip(tie_breaks, draws.T, strict=True)]
        scores = ndtri(self.levels)[np.transpose(ranks)]
        correlation = np.atleast_2d(np.corrcoef(scores.T))
        if np.abs(correlation - np.eye(d)).max() < 4 / np.sqrt(n):
            correlation = np.eye(d)
        self.factor = np.linalg.cholesky(correlation + 1e-12 * np.eye(d))
        self.white = np.linalg.solve(self.factor, scores.T).T
        """The draws, on the scale where the prior is standard normal."""
        self.fits = _is_standard_normal(self.white[np.unique(draws, axis=0, return_index=True)[1]])

    def parameters(self, white: NDArray) -> NDArray[np.float64]:
        from scipy.special import ndtr

        uniform = ndtr(white @ self.factor.T)
        return np.transpose([np.interp(u, self.levels, own) for u, own in zip(uniform.T, self.ordered.T, strict=True)])

    def weighted(
        self, log_ratio: Callable[[NDArray], NDArray], of_draws: NDArray, wanted: int, rng: np.random.Generator
    ) -> Weighted | None:
        """Points with the ``wanted`` effective size, if it can be reached, from the log ratios of the first draws.

        Each round draws from a Gaussian that was fitted to the round before, and counts by its effective size.
        """
        white, log_weight, count = self.white[: len(of_draws)], of_draws, ROUND
        points, weights, size, used = [], [], 0.0, 0
        while size < wanted:
            if used >= MOST_DRAWS:
                return None
            white, log_density = _proposed(white, log_weight, count, rng)
            theta = self.parameters(white)
            log_weight = log_ratio(theta) - 0.5 * (white**2).sum(axis=1) - log_density
            own, used = effective_size(log_weight), used + count
            if own >= 100:
                weight = np.exp(log_weight - log_weight.max())
                points.append(theta)
                weights.append(weight * own / weight.sum())
                size += own
            count = int(np.clip(1.2 * (wanted - size) * count / own, ROUND, 4 * count if count < 50_000 else count))
        return np.concatenate(points), np.concatenate(weights)


def _proposed(white: NDArray, log_weight: NDArray, count: int, rng: np.random.Generator) -> tuple[NDArray, NDArray]:
    """New points and their log density, up to a constant. Weights are flattened until enough count to fit to."""
    n, d = white.shape
    while effective_size(log_weight) < min(20 + 10 * d, n / 2):
        log_weight = 0.7 * log_weight
    weight = np.exp(log_weight - log_weight.max())
    factor = np.linalg.cholesky(np.atleast_2d(np.cov(white.T, aweights=weight)) + 1e-14 * np.eye(d))
    noise = rng.standard_normal((count, d)) * rng.choice(WIDTHS, (count, 1), p=SHARES)
    terms = np.log(SHARES / WIDTHS**d) - 0.5 * (noise**2).sum(axis=1, keepdims=True) / WIDTHS**2
    return np.average(white, axis=0, weights=weight) + noise @ factor.T, np.logaddexp(*terms.T)


def _is_standard_normal(white: NDArray) -> bool:
    """By chi-squared tests of each pair of columns, and of the distances from the origin."""
    from scipy.special import chdtr, chdtrc, ndtr

    n, d = white.shape
    if d == 1:
        return True
    side = int(np.clip(np.sqrt(n / 20), 2, 10))
    bins = np.minimum(side * ndtr(white), side - 1).astype(int)
    tables = [side * bins[:, i] + bins[:, j] for i, j in itertools.combinations(range(d), 2)]
    tables.append(np.minimum(side**2 * chdtr(d, (white**2).sum(axis=1)), side**2 - 1).astype(int))
    counts = np.array([np.bincount(table, minlength=side**2) for table in tables])
    statistics = ((counts - n / side**2) ** 2).sum(axis=1) * side**2 / n
    return n >= 50 and bool(chdtrc(side**2 - 1, statistics.max()) * len(tables) > 1e-4)
