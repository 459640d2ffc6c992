"""How likely both variables are to be large at once, in their own units: exceedances and return curves."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize.elementwise import find_root

from ... import checks
from ...data.arrays import numbers
from .copula import Copula
from .fitting import LikelihoodFit, Parameters, check_model, estimate_and_draws
from .margins import ByName, Margin, ParetoMargins
from .pairs import Pairs, probabilities
from .quadrature import TINY, Array

if TYPE_CHECKING:
    import pandas as pd

FEWEST_DRAWS = 400
"""Fewer draws of the parameters are used again in turn, each time with new margins."""
RAREST = 1e-8
"""The smallest probability of a return curve, as the integrals of some models lose their accuracy beyond it."""
_RATIOS = np.sin(np.linspace(0, np.pi / 2, 21)) ** 2
"""Along half a curve, the smaller value over the larger on the exponential scale."""


def jointexceedance(
    model: Copula,
    theta: Parameters | LikelihoodFit,
    margins: ParetoMargins,
    levels: ArrayLike | ByName,
    *,
    draws: Parameters | None = None,
    probs: Sequence[float] = (0.025, 0.975),
) -> pd.DataFrame:
    """The probability that both variables exceed given levels in one observation.

    Args:
        model: A copula model, such as ``HW()``.
        theta: Its parameter vector ``(d,)``, or the result of ``mle``, which brings its own ``draws``.
        margins: The distributions of the two variables.
        levels: Pairs of levels in the units of the data, ``(N, 2)`` or ``(2,)``. A table or a dict is matched by name.
            A level of ``-np.inf`` leaves that variable free.
        draws: Parameter vectors ``(B, d)`` from ``bootstrap`` or ``sampleposterior``, for intervals. The uncertainty of
            the margins is added to theirs, with fixed random numbers.
        probs: The quantiles at which the intervals end.

    Returns:
        A table of N rows, indexed by the levels. Its columns are ``probability``, then ``lower`` and ``upper`` if
        there are draws, and ``empirical``, the share of the complete pairs in the data that exceed both levels.

    Examples:
        >>> from pyneuralestimators import models
        >>> Z = models.HW().simulate([0.6, 0.3], rng=1, m=2000, margins="model")[0]
        >>> table = jointexceedance(models.HW(), [0.6, 0.3], ParetoMargins(Z), [[2, 2], [5, 6]])
        >>> table["probability"].round(2).tolist()
        [0.06, 0.0]
    """
    import pandas as pd

    theta, draws = _read(model, theta, draws, margins)
    ends = checks.levels(probs, 2)
    pairs = Pairs.read(levels, "levels")
    points = pairs.matched(margins.names).reshape(-1, 2)
    if np.isnan(points).any() or not len(points):
        raise ValueError("levels must hold one or more pairs, with no NaN; to leave a variable free, give it -np.inf")
    _warn_of_end_points(margins, points)

    def probability(p: Array, both: Sequence[Margin]) -> Array:
        return model._both_exceed(p, both[0].survivor(points[:, 0]), both[1].survivor(points[:, 1]))

    columns = {"probability": probability(theta, margins._margins)}
    if draws is not None:
        drawn = [probability(draws[b % len(draws)], both) for b, both in enumerate(_margins_for(draws, margins))]
        columns["lower"], columns["upper"] = np.quantile(drawn, ends, axis=0)
    observed = margins._complete
    columns["empirical"] = np.array([(observed > point).all(axis=1).mean() for point in points])
    labels = [*pairs.row_labels, *map(pd.Index, points.T)]
    names = [*(index.name for index in pairs.row_labels), *(margins.names or (None, None))]
    return pd.DataFrame(columns, pd.MultiIndex.from_arrays(labels, names=names))


def returncurves(
    model: Copula,
    theta: Parameters | LikelihoodFit,
    margins: ParetoMargins,
    probability: ArrayLike | None = None,
    *,
    period: ArrayLike | None = None,
    per_year: float | None = None,
    draws: Parameters | None = None,
    probs: Sequence[float] = (0.025, 0.975),
) -> pd.DataFrame:
    """Return curves. Each joins the pairs of levels that are both exceeded with one given probability.

    A curve's two ends are the return levels of each variable alone. The interval for a point, and its empirical
    counterpart, lie on the line to that point from the smallest value of both variables.

    Args:
        model: A copula model, such as ``HW()``.
        theta: Its parameter vector ``(d,)``, or the result of ``mle``, which brings its own ``draws``.
        margins: The distributions of the two variables.
        probability: The chance of exceeding both levels in one observation, as a number or one for each of P curves.
        period: In place of ``probability``, the mean number of years between such observations.
        per_year: The number of observations in a year, which ``period`` needs.
        draws: Parameter vectors ``(B, d)`` from ``bootstrap`` or ``sampleposterior``, for pointwise intervals. The
            uncertainty of the margins is added to theirs, with fixed random numbers.
        probs: The quantiles at which the intervals end.

    Returns:
        A table of 41 points on each curve, indexed by ``probability`` or ``period`` and by ``point``. It has a column
        for each variable under ``"estimate"``, under ``"lower"`` and ``"upper"`` if there are draws, and under
        ``"empirical"``, which is NaN for a curve so rare that no observation is expected beyond it.

    Examples:
        >>> from pyneuralestimators import models
        >>> Z = models.HW().simulate([0.6, 0.3], rng=1, m=2000, margins="model")[0]
        >>> curves = returncurves(models.HW(), [0.6, 0.3], ParetoMargins(Z), period=[1, 10], per_year=365)
        >>> curves.loc[10, "estimate"].shape
        (41, 2)
    """
    import pandas as pd

    theta, draws = _read(model, theta, draws, margins)
    ends = checks.levels(probs, 2)
    key, labels, chances = _rarities(probability, period, per_year)
    _check_room(model, theta, margins, chances)

    curves = _in_units(_copula_curves(model, theta, chances), margins._margins)
    origin = np.array([margin.body[0] for margin in margins._margins])
    rays = curves - origin
    columns = {"estimate": curves}
    if draws is not None:
        uniform = [_copula_curves(model, p, chances) for p in draws]
        drawn = (_in_units(uniform[b % len(draws)], both) for b, both in enumerate(_margins_for(draws, margins)))
        reaches = [list(map(_crossings, rays, one - origin)) for one in drawn]
        columns["lower"], columns["upper"] = origin + rays * np.quantile(reaches, ends, axis=0)[..., None]
    empirical = [_empirical(own, margins._complete - origin, p) for own, p in zip(rays, chances, strict=True)]
    columns["empirical"] = origin + rays * np.array(empirical)[..., None]

    index = pd.MultiIndex.from_product([labels, range(curves.shape[1])], names=[key, "point"])
    parts = {name: pd.DataFrame(x.reshape(-1, 2), index, margins.names) for name, x in columns.items()}
    result = pd.concat(parts, axis=1)
    result.attrs["probs"] = ends
    return result


def _read(
    model: Copula, theta: Parameters | LikelihoodFit, draws: Parameters | None, margins: ParetoMargins
) -> tuple[Array, Array | None]:
    check_model(model)
    if not isinstance(margins, ParetoMargins):
        raise TypeError(f"margins must be models.ParetoMargins(Z); got {type(margins).__name__}")
    estimate, drawn = estimate_and_draws(model, theta, draws)
    return model._parameters(estimate)[0], None if drawn is None else model._parameters(drawn)


def _margins_for(draws: Array, margins: ParetoMargins) -> Iterator[tuple[Margin, Margin]]:
    """Drawn margins, as many for each draw of the parameters."""
    return margins._draws(len(draws) * math.ceil(FEWEST_DRAWS / len(draws)))


def _warn_of_end_points(margins: ParetoMargins, points: Array) -> None:
    for margin, title, highest in zip(margins._margins, margins._titles, points.max(axis=0), strict=True):
        if margin.end_point <= highest < np.inf:
            checks.warn(
                f"the level {highest:g} is beyond the fitted end point {margin.end_point:g} of {title}, so its "
                "probability is estimated as 0. The end point is uncertain: go by the upper end of an interval"
            )


def _rarities(
    probability: ArrayLike | None, period: ArrayLike | None, per_year: float | None
) -> tuple[str, Array, Array]:
    """What the curves are indexed by, their labels in increasing order, and their probabilities."""
    if (probability is None) == (period is None) or (period is None) != (per_year is None):
        raise ValueError("returncurves takes either probability, or both period and per_year")
    if probability is not None:
        key, labels = "probability", np.unique(probabilities(probability, "probability"))
        chances = labels
    else:
        key, labels = "period", np.unique(numbers(period, "period"))
        observations = labels * checks.positive("per_year", per_year)
        if not (observations > 1).all():
            raise ValueError(f"period must be longer than one observation, which is 1/{per_year} years; got {period!r}")
        chances = 1 / observations
    if not len(chances) or chances.min() < RAREST:
        raise ValueError(f"a return curve needs a probability of at least {RAREST:g} an observation; got {chances}")
    return key, labels, chances


def _check_room(model: Copula, p: Array, margins: ParetoMargins, chances: Array) -> None:
    """No levels are exceeded together more often than the smallest values are."""
    most = model._both_exceed(p, *(margin.survivor(margin.body[:1]) for margin in margins._margins)).item()
    if chances.max() > 0.99 * most:
        raise ValueError(
            f"there is no return curve for the probability {chances.max():g}, as even the smallest values of the two "
            f"variables are exceeded together with the probability {most:.3g}"
        )


def _copula_curves(model: Copula, p: Array, chances: Array) -> Array:
    """The chance that each variable alone exceeds the points of each curve, ``(P, 41, 2)``."""

    def error(larger: Array, ratio: Array, chance: Array) -> Array:
        return np.log(model._both_exceed(p, np.exp(-larger), np.exp(-ratio * larger)) / chance + TINY)

    # The Fréchet bounds bracket the root, on the exponential scale.
    chance = chances[:, None]
    bracket = (-0.99 * np.log((1 + chance) / 2), 0.01 - np.log(chance))
    larger = find_root(error, bracket, args=(_RATIOS, chance), tolerances={"fatol": 1e-3}).x
    half = np.exp(-np.stack([_RATIOS * larger, larger], axis=-1))
    return np.concatenate([half, half[:, -2::-1, ::-1]], axis=1)  # The models are exchangeable.


def _in_units(chances: Array, both: Sequence[Margin]) -> Array:
    """Curves ``(P, 41, 2)`` in the units of the data.

    Several points may fall on the smallest value of one variable, as on dry days. They all become the end of the curve.
    """
    x, y = (margin.level(chances[..., j]) for j, margin in enumerate(both))
    smallest_x, smallest_y = (margin.body[0] for margin in both)
    return np.stack([np.where(y == smallest_y, x[:, -1:], x), np.where(x == smallest_x, y[:, :1], y)], axis=-1)


def _crossings(rays: Array, curve: Array) -> Array:
    """The multiple of each ray ``(N, 2)`` at which it meets a curve ``(M, 2)``, both measured from the origin."""
    unit = rays.max(axis=0)
    rays, curve = rays / unit, curve / unit
    ray_sums, sums = rays.sum(axis=1), curve.sum(axis=1) + 1e-12
    # Along a straight piece of the curve, x/(x + y) and 1/(x + y) are linear in one another.
    direction = np.maximum.accumulate(curve[:, 0] / sums)
    return 1 / (np.interp(rays[:, 0] / ray_sums, direction, 1 / sums) * ray_sums)


def _empirical(rays: Array, observed: Array, chance: float) -> Array:
    """The multiple of each ray beyond which that share of the pairs lies, both measured from the origin."""
    if chance * (len(observed) + 1) < 1:
        return np.full(len(rays), np.nan)
    reaches = ((observed[:, ray > 0] / ray[ray > 0]).min(axis=1) for ray in rays)  # An end leaves one variable free.
    return np.array([np.quantile(reach, 1 - chance, method="weibull") for reach in reaches])
