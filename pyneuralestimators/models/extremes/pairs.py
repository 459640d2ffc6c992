"""Observed pairs: their checks, their ranks and their empirical tail dependence."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import rankdata

from ...data.sets import numbers
from .quadrature import Array


def levels(u: ArrayLike, name: str = "u") -> Array:
    """Read probabilities, which must lie strictly between 0 and 1."""
    values = np.asarray(u, dtype=np.float64)
    outside = ~((values > 0) & (values < 1))
    if outside.any():
        raise ValueError(f"{name} must lie strictly between 0 and 1; got {values[outside][0]}")
    return values


def uniform_ranks(Z: ArrayLike) -> Array:
    """Average ranks over n + 1 of each column of ``Z``, an ``(n, 2)`` array or table."""
    values = numbers(Z, "Z").astype(np.float64)
    if values.ndim != 2 or values.shape[1] != 2 or len(values) < 2:
        raise ValueError(f"Z must be one data set of pairs, shaped (n, 2) with n ≥ 2; got {values.shape}")
    incomplete = np.flatnonzero(~np.isfinite(values).all(axis=1))
    if incomplete.size:
        raise ValueError(
            f"Z has NaN or infinity in {incomplete.size} of {len(values)} pairs, first in row {incomplete[0]}; "
            "drop those pairs"
        )
    for column, x in enumerate(values.T):
        if x.min() == x.max():
            raise ValueError(f"column {column} of Z is constant (every value is {x[0]}), so it has no ranks")
    return rankdata(values, axis=0) / (len(values) + 1)


def empirical_chi(Z: ArrayLike, u: ArrayLike) -> Array:
    """The empirical χ(u) = P(U₁ > u, U₂ > u) / (1 − u), with U the average ranks over n + 1.

    ``Z`` is ``(n, 2)``, on any margins. The result is shaped like ``u``.

    Examples:
        >>> empirical_chi([[1, 10], [2, 30], [3, 20], [4, 40]], [0.5, 0.75])
        array([0.5, 1. ])
    """
    smaller, u = np.sort(uniform_ranks(Z).min(axis=1)), levels(u)
    return (1 - np.searchsorted(smaller, u, side="right") / len(smaller)) / (1 - u)
