"""Quantiles and intervals from any estimator that has them, and their conformal calibration."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar, Unpack

import numpy as np
from numpy.typing import NDArray

from .. import checks
from ..data import labelled
from ..data.sets import Collection, finite, numbers
from ..estimators.base import (
    Calibration,
    Ensemble,
    Estimator,
    PointEstimator,
    PosteriorEstimator,
    QuantileEstimator,
    RatioEstimator,
    members_of,
)
from ..estimators.losses import truths
from ..evaluation import Evaluator, Options, over, read
from .bootstrap import replications
from .posterior import SUMMARY_DRAWS, draws
from .quantile_levels import fitted_quantiles, unconstrained

E = TypeVar("E", bound=Estimator | Ensemble)
KINDS = (QuantileEstimator, PosteriorEstimator, RatioEstimator, PointEstimator)
ENDS = ("lower", "upper")


def interval(estimator: Any, Z: Any = None, X: Any = None, *, probs: Any = None, **options: Unpack[Options]) -> Any:
    """Marginal intervals ``(K, d, 2)``, by default at 95%, or between the outer levels that an estimator has.

    A point estimator gives bootstrap intervals, once ``calibrate`` has been called on it. In place of an estimator
    and data, pass draws ``(N, d)`` or ``(K, N, d)`` for their percentile intervals.

    Examples:
        >>> interval(np.arange(101.0)[:, None], probs=(0.05, 0.95))
        array([[ 5., 95.]])
    """
    if not isinstance(estimator, Estimator | Ensemble):
        if Z is not None:
            raise TypeError(f"interval takes an estimator and data, or draws alone; got {type(estimator).__name__}")
        return _percentiles(estimator, checks.levels((0.025, 0.975) if probs is None else probs, 2))
    if Z is None:
        raise TypeError("interval needs the data Z as well as the estimator")
    levels = interval_levels(estimator, probs)
    return _over(estimator, Z, X, options, levels, {"bound": ENDS}, "interval")


def interval_levels(estimator: Estimator | Ensemble, probs: Any) -> tuple[float, ...]:
    own = getattr(members_of(estimator)[0], "probs", (0.025, 0.975))
    return checks.levels(sorted({own[0], own[-1]}) if probs is None else probs, 2)


def quantiles(
    estimator: Estimator | Ensemble, Z: Any, X: Any = None, *, probs: Any = None, **options: Unpack[Options]
) -> Any:
    """Marginal posterior quantiles ``(K, d, len(probs))``, by default at the estimator's levels or 2.5, 50, 97.5%."""
    own = getattr(members_of(estimator, function="quantiles")[0], "probs", (0.025, 0.5, 0.975))
    levels = checks.levels(own if probs is None else probs)
    return _over(estimator, Z, X, options, levels, {"prob": levels}, "quantiles")


def _over(estimator: Any, Z: Any, X: Any, options: Options, probs: Sequence[float], axis: dict, name: str) -> Any:
    members = members_of(estimator, *KINDS, function=name)
    evaluator = Evaluator.of(members, options)

    def function(data: Collection) -> NDArray:
        return quantiles_of(estimator, evaluator, data, probs, name)

    return over(members[0], Z, X, options, function, {"parameter": members[0].names} | axis)


def quantiles_of(
    estimator: Estimator | Ensemble, evaluator: Evaluator, data: Collection, probs: Sequence[float], name: str
) -> NDArray[np.float64]:
    first = members_of(estimator)[0]
    if isinstance(first, QuantileEstimator):
        return fitted_quantiles(estimator, evaluator, data, probs, name)
    if not isinstance(first, PointEstimator):
        return draws(estimator, evaluator, data, SUMMARY_DRAWS, None, reduce=lambda x: np.quantile(x, probs, axis=0).T)
    calibration = estimator.calibration
    if calibration is None or calibration.B is None:
        raise TypeError(
            f"{name} takes an IntervalEstimator, QuantileEstimator, PosteriorEstimator or RatioEstimator. Bootstrap "
            "intervals from a PointEstimator often cover too little: call calibrate on it first, or ask for them "
            "as they are with interval(bootstrap(estimator, Z))"
        )
    centre, deviation = _bootstrapped(estimator, evaluator, data, calibration.B)
    errors = np.array([_conformal(calibration.values, p) for p in probs]).T
    bounds = first.trained.link.bounds
    return np.clip(centre[..., None] + deviation[..., None] * errors, bounds[:, :1], bounds[:, 1:])


def _percentiles(values: Any, probs: Sequence[float]) -> Any:
    if labelled.is_labelled(values):
        result = values.quantile(probs, "draw", skipna=False).rename(quantile="bound")
        return result.assign_coords(bound=list(ENDS)).transpose(..., "bound")
    values = finite(numbers(values, "draws"), "draws")
    values = values[:, None] if values.ndim == 1 else values
    if values.ndim not in (2, 3) or values.shape[-2] <= values.shape[-1]:
        raise ValueError(f"draws must be shaped (N, d) or (K, N, d), with N > d; got {values.shape}")
    return np.moveaxis(np.quantile(values, probs, axis=-2), 0, -1)


def calibrate(estimator: E, theta: Any, Z: Any, X: Any = None, *, B: int = 100, **options: Unpack[Options]) -> E:
    """An estimator whose intervals cover at their stated level, on average over the distribution of ``theta``.

    ``theta`` and ``Z`` are simulations that played no part in training. Each quantile of an interval or quantile
    estimator is shifted until the right share of ``theta`` lies below it (split conformal inference); ``train`` has
    already done so once. A point estimator gains intervals: the estimate plus its deviation over ``B`` resamples,
    times quantiles of the errors that these simulations show in those units.
    """
    members = members_of(estimator, QuantileEstimator, PointEstimator, function="calibrate")
    evaluator = Evaluator.of(members, options)
    data, _ = read(members[0], Z, X, options)
    values = truths(members[0], theta, "theta", len(data))
    if isinstance(members[0], QuantileEstimator):
        return with_shifts(estimator, values, unconstrained(estimator, evaluator, data))
    centre, deviation = _bootstrapped(estimator, evaluator, data, checks.integer("B", B, 2))
    return replace(estimator, calibration=Calibration(np.sort((values - centre) / deviation, axis=0), B))


def with_shifts(estimator: E, theta: NDArray, outputs: NDArray) -> E:
    """Calibrate from the true parameters ``(K, d)`` and the ``unconstrained`` quantiles."""
    first: Any = members_of(estimator)[0]
    errors = np.sort(first.trained.link.inverse(theta)[:, None] - outputs, axis=0)
    shifts = np.array([_conformal(errors[:, i], p) for i, p in enumerate(first.probs)])
    return replace(estimator, calibration=Calibration(shifts))


def fewest_for(probs: Sequence[float]) -> int:
    """The fewest simulations that can calibrate these levels."""
    return math.ceil(1 / min(probs[0], 1 - probs[-1]) - 1 - 1e-9)


def _conformal(ordered: NDArray, p: float) -> NDArray:
    """The order statistic beyond which a new error falls with probability at most ``min(p, 1 − p)``."""
    K = len(ordered)
    if fewest_for([p]) > K:
        raise ValueError(f"the level {p} needs {fewest_for([p])} simulations or more to calibrate; got {K}")
    outside = int((K + 1) * min(p, 1 - p) + 1e-9)
    return ordered[outside - 1 if p < 0.5 else K - outside]


def _bootstrapped(estimator: Any, evaluator: Evaluator, data: Collection, B: int) -> tuple[NDArray, NDArray]:
    centre, values = map(np.array, zip(*replications(estimator, evaluator, data, B, None), strict=True))
    return centre, values.std(axis=1) + 1e-3 * members_of(estimator)[0].trained.link.sd
