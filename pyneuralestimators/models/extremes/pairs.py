"""Observed pairs: their checks, their ranks and their empirical tail dependence."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from ...data.arrays import numbers
from ...data.fills import refuse_fill
from ...data.pairing import like
from ...data.ranks import average_ranks, constant_row
from ...data.single import OneSet
from .quadrature import Array


def probabilities(u: ArrayLike, name: str = "u") -> Array:
    """Read probabilities, which must lie strictly between 0 and 1."""
    values = numbers(u, name).astype(np.float64)
    outside = ~((values > 0) & (values < 1))
    if outside.any():
        raise ValueError(f"{name} must lie strictly between 0 and 1; got {values[outside][0]}")
    return values


def paired_probabilities(u1: ArrayLike, u2: ArrayLike) -> tuple[Array, Array]:
    return probabilities(u1, "u1"), probabilities(like(u2, u1, ("u2", "u1")), "u2")


def uniform_ranks(Z: ArrayLike) -> Array:
    """Average ranks over n + 1 of each column of ``Z``, an ``(n, 2)`` array or table."""
    values = OneSet.read(Z, (2,)).values.astype(np.float64)
    if values.ndim != 2 or values.shape[1] != 2 or len(values) < 2:
        raise ValueError(f"Z must be one data set of pairs, shaped (n, 2) with n ≥ 2; got {values.shape}")
    incomplete = np.flatnonzero(~np.isfinite(values).all(axis=1))
    if incomplete.size:
        raise ValueError(
            f"Z has NaN or infinity in {incomplete.size} of {len(values)} pairs, first in row {incomplete[0]}; "
            "drop those pairs"
        )
    for j, column in enumerate(values.T):
        refuse_fill(column, f"column {j} of Z")
    ranks = np.empty_like(values.T)
    average_ranks(values.T, out=ranks)
    constant = constant_row(ranks)
    if constant >= 0:
        raise ValueError(
            f"column {constant} of Z is constant (every value is {values[0, constant]}), so it has no ranks"
        )
    return ranks.T


def empirical_chi(Z: ArrayLike, u: ArrayLike) -> Array:
    """The empirical χ(u) = P(U₁ > u, U₂ > u) / (1 − u), with U the average ranks over n + 1.

    ``Z`` is ``(n, 2)``, on any margins. The result is shaped like ``u``.

    Examples:
        >>> empirical_chi([[1, 10], [2, 30], [3, 20], [4, 40]], [0.5, 0.75])
        array([0.5, 1. ])
    """
    smaller, u = np.sort(uniform_ranks(Z).min(axis=1)), probabilities(u)
    return (1 - np.searchsorted(smaller, u, side="right") / len(smaller)) / (1 - u)
