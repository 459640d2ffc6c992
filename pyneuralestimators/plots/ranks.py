"""Ranks of true values among posterior draws, and simultaneous bands for their distribution.

If θ comes from the prior and N draws from the true posterior, the rank of θ among them is uniform on 0, ..., N.
A band is made of binomial intervals of one pointwise level, which is raised until the whole curve stays within them
with the probability asked for.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.stats import binom, poisson

POINTS = 100
"""The most points at which a curve is evaluated."""


class Curve(NamedTuple):
    """Observed shares against those that a calibrated posterior gives on average."""

    nominal: NDArray[np.float64]
    observed: NDArray[np.float64]


def ranks(samples: pd.DataFrame, rng: np.random.Generator) -> tuple[NDArray[np.int64], int]:
    """For one parameter, the number of draws below the truth in each data set, with ties broken at random; and N."""
    if samples[["value", "truth"]].isna().any(axis=None):
        raise ValueError("the draws or the true values hold NaN, so they have no ranks")
    flags = pd.DataFrame({"below": samples["value"] < samples["truth"], "tied": samples["value"] == samples["truth"]})
    groups = flags.groupby([samples["k"].to_numpy(), samples["j"].to_numpy()])
    counts, sizes = groups.sum(), groups.size().unique()
    if len(sizes) > 1:
        raise ValueError(f"ranks need the same number of draws for each data set; got {sizes.min()} to {sizes.max()}")
    return counts["below"].to_numpy() + rng.integers(counts["tied"].to_numpy() + 1), int(sizes[0])


def ecdf(ranks: NDArray, N: int) -> Curve:
    """The share of ranks under r, against r / (N + 1)."""
    cuts = _spread(N + 1)
    return Curve(cuts / (N + 1), np.searchsorted(np.sort(ranks), cuts) / len(ranks))


def central_coverage(ranks: NDArray, N: int) -> Curve:
    """The share of true values between the a-th smallest and a-th largest draws, against (N + 1 − 2a) / (N + 1)."""
    cuts = _spread(N // 2 + 1)[::-1]
    depths = np.sort(np.minimum(ranks, N - ranks))
    return Curve(np.maximum(N + 1 - 2 * cuts, 0) / (N + 1), 1 - np.searchsorted(depths, cuts) / len(ranks))


def _spread(last: int) -> NDArray[np.int64]:
    return np.unique(np.linspace(0, last, POINTS + 1).round().astype(np.int64))


def band(K: int, points: NDArray, level: float) -> tuple[NDArray, NDArray]:
    """Limits that hold the ECDF of K uniform values at all of ``points``, with probability ``level`` or just over.

    ``points`` increase from 0 to 1. The probability is exact, not simulated.
    """

    def limits(tail: float) -> tuple[NDArray, NDArray]:
        inner = points[1:-1]
        lower, upper = binom.ppf(tail / 2, K, inner), binom.isf(tail / 2, K, inner)
        return np.r_[0, lower, K].astype(int), np.r_[0, upper, K].astype(int)

    wide, narrow = (1 - level) / len(points), 1 - level  # Bonferroni's band, and the pointwise one.
    for _ in range(12):
        middle = (wide * narrow) ** 0.5
        wide, narrow = (middle, narrow) if _within(K, points, *limits(middle)) >= level else (wide, middle)
    lower, upper = limits(wide)
    return lower / K, upper / K


def _within(K: int, points: NDArray, lower: NDArray, upper: NDArray) -> float:
    """The chance that every count is within its limits. The counts are a Poisson process, given a total of K."""
    steps = poisson.pmf(np.arange((upper[1:] - lower[:-1]).max() + 1), K * np.diff(points)[:, None])
    mass = np.ones(1)  # Of each count from the last lower limit upwards, over the paths that have stayed inside.
    for step, before, low, high in zip(steps, lower, lower[1:], upper[1:], strict=False):
        mass = np.convolve(mass, step)[low - before : high - before + 1]
    return float(mass[0] / poisson.pmf(K, K))
