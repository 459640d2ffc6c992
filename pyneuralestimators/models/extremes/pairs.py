"""Observed pairs: their names, their checks, their ranks and their empirical tail dependence."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...data.arrays import is_labelled, is_pandas, numbers
from ...data.axes import is_count, order_of
from ...data.fills import refuse_fill
from ...data.pairing import like
from ...data.ranks import average_ranks, constant_row
from ...data.single import OneSet
from ...data.tables import as_array
from .quadrature import Array


@dataclass(frozen=True)
class Pairs:
    """Values of two variables, ``(n, 2)`` or ``(2,)``, with whatever labels they came with."""

    values: Array
    names: tuple[str, ...] | None
    row_labels: list[Any]
    """A pandas index for each level of the labels of the rows. A mere count is no label."""
    source: OneSet
    argument: str

    @classmethod
    def read(cls, Z: object, argument: str) -> Pairs:
        source = OneSet.read(as_array(Z), (2,))
        values = source.values.astype(np.float64)
        if values.ndim not in (1, 2) or values.shape[-1] != 2:
            raise ValueError(f"{argument} must be pairs, shaped (n, 2) or (2,); got {values.shape}")
        *rows, columns = _labels(source.ordered, values.ndim)
        names = None if columns is None else tuple(map(str, columns))
        if names and names[0] == names[1]:
            raise ValueError(f"{argument} has two columns called {names[0]!r}; rename one")
        if names == ("1", "0"):
            raise ValueError(f"the columns of {argument} are numbered out of order; name them, or sort them")
        levels = [index.get_level_values(i) for index in rows if index is not None for i in range(index.nlevels)]
        return cls(values, names, levels, source, argument)

    def order(self, names: tuple[str, ...] | None) -> list[int]:
        """Where each of ``names`` is among the columns. Columns with no names are taken as they stand."""
        if names and any(set(map(str, index[:3])) == set(names) for index in self.row_labels):
            raise ValueError(f"{self.argument} has the variables {names} along its rows; transpose it")
        if self.names is None:
            return [0, 1]
        if names is None:
            raise ValueError(
                f"{self.argument} has the columns {self.names}, but the margins are those of data with no names; "
                f"name the columns of the data too, or pass {self.argument} as a plain array"
            )
        return order_of(self.names, names, self.argument, "the columns {}", "the margins are those of")

    def matched(self, names: tuple[str, ...] | None) -> Array:
        """The values, with their columns in the order of ``names``."""
        return self.values[..., self.order(names)]


def _labels(Z: Any, ndim: int) -> list[Any]:
    """The pandas index of each axis, or ``None``."""
    if not is_labelled(Z):
        return [None] * ndim
    indexes = Z.axes if is_pandas(Z) else [Z.indexes.get(dim) for dim in Z.dims]
    return [None if index is None or is_count(index) else index for index in indexes]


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
    """The empirical χ(u) = P(U₁ > u, U₂ > u) / (1 − u), where U are the average ranks over n + 1.

    Args:
        Z: The pairs, as an ``(n, 2)`` array or table in any units.
        u: Levels strictly between 0 and 1, of any shape.

    Returns:
        χ at each level, shaped like ``u``.

    Examples:
        >>> empirical_chi([[1, 10], [2, 30], [3, 20], [4, 40]], [0.5, 0.75])
        array([0.5, 1. ])
    """
    smaller, u = np.sort(uniform_ranks(Z).min(axis=1)), probabilities(u)
    return (1 - np.searchsorted(smaller, u, side="right") / len(smaller)) / (1 - u)
