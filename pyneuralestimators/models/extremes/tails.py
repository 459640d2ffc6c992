"""The generalised Pareto distribution of excesses over a threshold: its best fit, and its posterior.

With θ = shape/scale, the values log(1 + θy)/θ are exponential with the rate 1/scale. So at each θ the best rate and its
gamma posterior have closed forms, and only θ is searched or tabulated. The shape is kept at or above −1, since below
that the likelihood has no maximum.
"""

from __future__ import annotations

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.optimize import minimize_scalar
from scipy.special import gammaincc, gammainccinv

from .quadrature import TINY, Array

_LOWEST, _HIGHEST = -25.0, 60.0  # The range of v = log(1 + θ), where the largest excess is the unit.


class Excesses:
    """The amounts ``(k,)`` by which the values above a threshold exceed it."""

    def __init__(self, excesses: Array) -> None:
        self.k, self.unit = len(excesses), float(excesses.max())
        self.y = excesses / self.unit

    def _totals(self, v: Array) -> tuple[Array, Array]:
        """θ and Σ log(1 + θy)/θ at each v."""
        theta = np.where(v == 0, 1e-20, np.expm1(v))
        return theta, np.array([np.log1p(one * self.y).sum() / one for one in theta])

    def _profile(self, v: Array) -> tuple[Array, Array]:
        """The best rate at each v, and the log-likelihood there."""
        theta, total = self._totals(v)
        rate = np.maximum(self.k / total, -theta)
        return rate, self.k * np.log(rate) - (rate + theta) * total

    def fit(self) -> tuple[float, float]:
        """The scale and the shape of greatest likelihood. An end point is at least 1/k beyond the largest excess."""
        grid = np.linspace(-np.log(self.k + 1), _HIGHEST, 200)
        best = np.clip(self._profile(grid)[1].argmax(), 1, len(grid) - 2)
        around = (grid[best - 1], grid[best + 1])
        v = minimize_scalar(lambda v: -self._profile(np.array([v]))[1][0], bounds=around).x
        rate = self._profile(np.array([v]))[0][0]
        return float(self.unit / rate), float(np.expm1(v) / rate)

    def _allowed(self, theta: Array, total: Array) -> Array:
        """The share of the rate's gamma posterior that keeps the shape at or above −1."""
        return gammaincc(self.k - 1, np.maximum(-theta * total, 0)) + TINY

    def _log_posterior(self, v: Array) -> Array:
        theta, total = self._totals(v)
        return v - (self.k - 1) * np.log(total) - theta * total + np.log(self._allowed(theta, total))

    def posterior(self, u: Array) -> tuple[Array, Array]:
        """Scales and shapes ``(B,)`` from uniform numbers ``(B, 2)``, for a prior flat in the shape and the log scale.

        The tail grows heavier with the first number, and wider with the second.
        """
        coarse = np.linspace(_LOWEST, _HIGHEST, 200)
        density = self._log_posterior(coarse)
        bulk, step = coarse[density > density.max() - 15], coarse[1] - coarse[0]
        grid = np.linspace(bulk[0] - step, bulk[-1] + step, 300)
        density = self._log_posterior(grid)
        cdf = cumulative_trapezoid(np.exp(density - density.max()), initial=0)

        theta, total = self._totals(np.interp(u[:, 0] * cdf[-1], cdf, grid))
        rate = gammainccinv(self.k - 1, u[:, 1] * self._allowed(theta, total)) / total
        return self.unit / rate, theta / rate
