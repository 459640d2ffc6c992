"""What is kept of the prior, to tell a result that is pinned at its end, or that is little more than the prior."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

PINNED = 0.0015
"""The share of the model's own data sets whose estimates are meant to count as pinned, over all the bounds."""
LEVELS = np.linspace(0, 1, 101)


def prior_edges(theta: NDArray) -> NDArray[np.float64]:
    """``(2, d)``: the 5% and 95% quantiles of the prior at ends where it stops short, and ∓∞ where it fades out."""
    least, low, high, greatest = np.quantile(theta, [0, 0.05, 0.95, 1], axis=0)
    abrupt = np.array([low - least, greatest - high]) < 0.08 * (greatest - least)
    return np.where(abrupt, [low, high], [[-np.inf], [np.inf]])


@dataclass(frozen=True, eq=False)
class Reach:
    quantiles: NDArray[np.float64]
    """``(101, d)``: those of the prior."""
    pinned: NDArray[np.float64]
    """``(2, d)``: hardly any simulation has an estimate beyond these."""
    vague: NDArray[np.bool_]
    """``(clusters, d)``: where among the simulations a point estimate does no better than the prior's median."""

    @classmethod
    def of(cls, theta: NDArray, edges: NDArray, estimates: NDArray | None, cluster: NDArray, clusters: int) -> Reach:
        """Without ``estimates`` the truth stands for them, which errs on the side of silence."""
        quantiles = np.quantile(theta, LEVELS, axis=0)
        level = PINNED / max(np.isfinite(edges).sum(), 1)
        pinned = np.quantile(theta if estimates is None else estimates, [level, 1 - level], axis=0)
        vague = np.zeros((clusters, theta.shape[1]), bool)
        if estimates is None:
            return cls(quantiles, pinned, vague)

        errors, of_prior = np.abs(estimates - theta), np.abs(quantiles[50] - theta)
        for j in np.unique(cluster):
            error = errors[cluster == j].mean(axis=0)
            # Near the prior's median, a good estimate is no better than that median, but its error is small.
            vague[j] = (error > 0.93 * of_prior[cluster == j].mean(axis=0)) & (error > 0.85 * of_prior.mean(axis=0))
        return cls(quantiles, pinned, vague & (of_prior.max(axis=0) > 0))

    def is_like_prior(self, ends: NDArray, levels: tuple[float, float]) -> NDArray[np.bool_]:
        """``(K, d)``: whether the intervals ``(K, d, 2)`` between two levels are within a tenth of the prior's."""
        prior = np.array([np.interp(levels, LEVELS, column) for column in self.quantiles.T])
        return np.abs(ends - prior).sum(axis=2) < 0.1 * (prior[:, 1] - prior[:, 0])
