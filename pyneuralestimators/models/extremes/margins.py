"""The distribution of each variable in its own units: empirical below a threshold, and generalised Pareto above."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_ndtr, ndtr
from scipy.stats import genpareto, qmc, rankdata

from ...data.arrays import numbers
from ...data.fills import refuse_fill
from ...data.tables import as_array
from .pairs import Pairs
from .quadrature import Array
from .tails import Excesses

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

Labelled = TypeVar("Labelled", "pd.DataFrame", "pd.Series", "xr.DataArray")
ByName = Mapping[str, ArrayLike]

FEWEST, FEWEST_DISTINCT = 10, 5
"""How many values above its threshold a tail needs."""


@dataclass(frozen=True, eq=False)
class Margin:
    """The distribution of one variable."""

    body: Array
    """The values below the threshold, in increasing order."""
    steps: Array
    """The chance of exceeding a level below them all, and then of exceeding each. The last is that of the tail."""
    threshold: float
    scale: float
    shape: float

    @property
    def end_point(self) -> float:
        return self.threshold - self.scale / self.shape if self.shape < 0 else np.inf

    def survivor(self, x: Array) -> Array:
        """P(X > x)."""
        in_tail = genpareto.sf(x, self.shape, self.threshold, self.scale)  # It is 1 below the threshold.
        return self.steps[self.body.searchsorted(x, "right")] * in_tail

    def level(self, chance: Array) -> Array:
        """The lowest level that is exceeded with at most this chance."""
        chance = chance * (1 + 1e-9)  # Rounding in 1 − u must not carry a value over to the next step.
        position = np.searchsorted(-self.steps[1:], -chance)
        in_body = self.body[np.minimum(position, len(self.body) - 1)]
        in_tail = genpareto.isf(np.minimum(chance / self.steps[-1], 1), self.shape, self.threshold, self.scale)
        return np.where(chance >= self.steps[-1], in_body, in_tail)


class ParetoMargins:
    """The distributions of two variables in their own units, with generalised Pareto tails.

    Below a threshold t, F(x) is the number of values at or below x, over n + 1. Above it,
    P(X > x) = P(X > t) (1 + ξ (x − t)/σ)^(−1/ξ), with the scale σ and the shape ξ ≥ −1 fitted by maximum likelihood.
    A negative shape gives the variable an end point, t − σ/ξ, that it never exceeds.

    Args:
        Z: The pairs, as an ``(n, 2)`` array or table. Each column is fitted to those of its values that are not NaN.
        tau: The share of each column that is below its threshold, 0.9 by default. It is one number, two, or a dict
            from the name of each column to its own.
        threshold: In place of ``tau``, the thresholds in the units of the data, in the same forms. A threshold is
            moved to halfway between the values on either side of it, which allows for rounding.

    Attributes:
        names: The names of the two columns, or ``None`` for a plain array.

    Examples:
        >>> import pandas as pd
        >>> data = pd.DataFrame(np.random.default_rng(1).exponential([1, 10], (2000, 2)), columns=["wave", "wind"])
        >>> margins = ParetoMargins(data, tau=0.9)
        >>> margins.summary()[["exceedances", "threshold"]].round(1)
              exceedances  threshold
        wave          200        2.2
        wind          200       23.1
    """

    def __init__(
        self, Z: ArrayLike, tau: ArrayLike | ByName | None = None, *, threshold: ArrayLike | ByName | None = None
    ) -> None:
        if tau is not None and threshold is not None:
            raise ValueError("ParetoMargins takes either tau, a share of the data, or threshold, in their own units")
        pairs = Pairs.read(Z, "Z")
        self.names: tuple[str, ...] | None = pairs.names
        self._values = pairs.values.reshape(-1, 2)
        columns = [self._observed(j) for j in range(2)]
        cuts = self._quantiles(columns, tau) if threshold is None else self._per_column(threshold, "threshold")
        self._margins = [_fitted(*each) for each in zip(columns, cuts, self._titles, strict=True)]

    def __repr__(self) -> str:
        return f"ParetoMargins\n{self.summary().to_string(float_format='{:.4g}'.format)}"

    def summary(self) -> pd.DataFrame:
        """The fitted tails.

        Returns:
            A table with a row for each variable. Its columns are ``exceedances`` (the number of values above the
            threshold), ``threshold``, ``scale``, ``shape``, their standard errors ``scale_se`` and ``shape_se``, and
            ``end_point``, which is infinite unless the shape is negative.

        Examples:
            >>> ParetoMargins(np.random.default_rng(1).normal(size=(500, 2))).summary().shape
            (2, 7)
        """
        import pandas as pd

        even = qmc.Sobol(2, scramble=False).random(512) + 1 / 1024
        rows = []
        for margin, column in zip(self._margins, self._values.T, strict=True):
            excesses = Excesses(column[column > margin.threshold] - margin.threshold)
            errors = np.std(excesses.posterior(even), axis=1)
            rows.append([excesses.k, margin.threshold, margin.scale, margin.shape, *errors, margin.end_point])
        columns = ["exceedances", "threshold", "scale", "shape", "scale_se", "shape_se", "end_point"]
        return pd.DataFrame(rows, self.names, columns)

    @overload
    def to_uniform(self, Z: Labelled) -> Labelled: ...
    @overload
    def to_uniform(self, Z: ByName) -> pd.DataFrame | pd.Series: ...
    @overload
    def to_uniform(self, Z: ArrayLike) -> Array: ...
    def to_uniform(self, Z: object) -> object:
        """F(x), the chance that each variable is at or below the given value.

        Args:
            Z: Values in the units of the data, ``(N, 2)`` or ``(2,)``. A table or a dict is matched by name.

        Returns:
            Probabilities with the shape and the labels of ``Z``. They are 0 below the smallest observation and 1 from
            an end point on. NaN stays NaN.

        Examples:
            >>> margins = ParetoMargins(np.random.default_rng(1).normal(size=(999, 2)))
            >>> margins.to_uniform([0, 2]).round(1)
            array([0.5, 1. ])
        """
        return self._by_column(Pairs.read(Z, "Z"), lambda margin, x: 1 - margin.survivor(x))

    @overload
    def from_uniform(self, U: Labelled) -> Labelled: ...
    @overload
    def from_uniform(self, U: ByName) -> pd.DataFrame | pd.Series: ...
    @overload
    def from_uniform(self, U: ArrayLike) -> Array: ...
    def from_uniform(self, U: object) -> object:
        """F⁻¹(u), the quantiles of each variable in its own units.

        Args:
            U: Probabilities from 0 to 1, ``(N, 2)`` or ``(2,)``. A table or a dict is matched by name.

        Returns:
            Values with the shape and the labels of ``U``. Below the threshold they are observed values. NaN stays NaN.

        Examples:
            >>> margins = ParetoMargins(np.random.default_rng(1).normal(size=(999, 2)))
            >>> margins.from_uniform([0.84, 0.999]).round()
            array([1., 3.])
        """
        pairs = Pairs.read(U, "U")
        outside = (pairs.values < 0) | (pairs.values > 1)
        if outside.any():
            raise ValueError(f"U must lie between 0 and 1; got {pairs.values[outside][0]}")
        return self._by_column(pairs, lambda margin, u: margin.level(1 - u))

    @property
    def _titles(self) -> list[str]:
        return [f"column {name!r}" for name in self.names or range(2)]

    @property
    def _complete(self) -> Array:
        """The pairs that have no gap."""
        return self._values[~np.isnan(self._values).any(axis=1)]

    def _observed(self, j: int) -> Array:
        """The values of a column that are not NaN, in increasing order."""
        column = np.sort(self._values[~np.isnan(self._values[:, j]), j])
        if len(column) <= FEWEST:
            raise ValueError(f"{self._titles[j]} of Z has {len(column)} values, which are too few to fit a tail to")
        if np.isinf(column).any():
            raise ValueError(f"{self._titles[j]} of Z has an infinite value; values must be finite, and gaps NaN")
        refuse_fill(column, f"{self._titles[j]} of Z")
        return column

    def _per_column(self, value: object, name: str) -> Array:
        value = as_array(value)
        if np.ndim(value) == 0:
            return np.full(2, numbers(value, name), dtype=np.float64)
        if np.shape(value) != (2,):
            raise ValueError(f"{name} must be one number, or one for each of the two columns; got {np.shape(value)}")
        return Pairs.read(value, name).matched(self.names)

    def _quantiles(self, columns: Sequence[Array], tau: object) -> list[float]:
        shares = self._per_column(0.9 if tau is None else tau, "tau")
        if not ((shares > 0) & (shares < 1)).all():
            raise ValueError(f"tau must lie strictly between 0 and 1; got {tau!r}")
        return [np.quantile(x, share, method="lower") for x, share in zip(columns, shares, strict=True)]

    def _by_column(self, pairs: Pairs, function: Callable[[Margin, Array], Array]) -> object:
        result = np.empty_like(pairs.values)
        for margin, j in zip(self._margins, pairs.order(self.names), strict=True):
            result[..., j] = function(margin, pairs.values[..., j])
        return pairs.source.restored(result)

    def _draws(self, B: int) -> Iterator[tuple[Margin, Margin]]:
        """``B`` pairs of margins from their posterior, with fixed random numbers.

        Each draw gives every row of the data a random weight, and both margins follow the same weights. Their errors
        are then dependent as the variables are.
        """
        return zip(*map(_draws, self._margins, self._values.T, (B, B)), strict=True)


def _fitted(values: Array, cut: float, title: str) -> Margin:
    """The margin of ``values``, which are in increasing order, with a tail for those above ``cut``."""
    body, tail = values[values <= cut], values[values > cut]
    if not len(body):
        raise ValueError(f"{title} of Z has no value at or below its threshold {cut:g}; its smallest is {values[0]:g}")
    distinct = len(np.unique(tail))
    if len(tail) < FEWEST or distinct < FEWEST_DISTINCT:
        raise ValueError(
            f"{title} of Z has {len(tail)} values above its threshold {cut:g}, of which {distinct} are distinct. A "
            f"tail needs {FEWEST}, with {FEWEST_DISTINCT} distinct; lower tau or the threshold"
        )
    threshold = float(body[-1] + tail[0]) / 2
    steps = 1 - np.arange(len(body) + 1) / (len(values) + 1)
    return Margin(body, steps, threshold, *Excesses(tail - threshold).fit())


def _row_noise(b: int, n: int) -> Array:
    """A standard normal number for each row in the b-th draw, which is the same for both margins."""
    return np.random.default_rng([0, b]).standard_normal(n + 1)


def _draws(margin: Margin, column: Array, B: int) -> Iterator[Margin]:
    """The body is reweighted as in the Bayesian bootstrap, and the tail is drawn from its own posterior."""
    rows = np.argsort(column)[: np.count_nonzero(~np.isnan(column))]  # NaN sorts last.
    tail_rows = rows[len(margin.body) :]
    excesses = column[tail_rows] - margin.threshold

    # More weight on the larger excesses widens a tail, and more on both ends makes it heavier. These two contrasts are
    # orthonormal, so they turn the noise of the rows into two independent uniform numbers.
    exponential = -np.log1p(-rankdata(excesses) / (len(excesses) + 1))
    basis, triangle = np.linalg.qr(np.vander(exponential, 3, increasing=True))
    contrasts = (basis * np.sign(np.diag(triangle)))[:, [2, 1]]
    uniform = ndtr([_row_noise(b, len(column))[tail_rows] @ contrasts for b in range(B)])
    scales, shapes = Excesses(excesses).posterior(uniform)

    for b in range(B):
        noise = _row_noise(b, len(column))[np.append(rows, -1)]  # The last is for the gap above the largest value.
        at_or_above = np.cumsum(-log_ndtr(-noise)[::-1])[::-1]  # The weights are exponential.
        steps = at_or_above[: len(margin.steps)] / at_or_above[0]
        yield replace(margin, steps=steps, scale=scales[b], shape=shapes[b])
