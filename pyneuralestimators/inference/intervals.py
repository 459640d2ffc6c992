"""Quantiles and intervals from any estimator that has them, and their conformal calibration."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from .. import checks
from ..data.collection import Collection
from ..data.results import Labels
from ..data.single import Draws
from ..estimators import Ensemble, Estimator
from ..estimators.base import G, Group
from ..evaluation import Call, Evaluator, Options

ENDS: Labels = {"bound": ("lower", "upper")}


def interval(estimator: Any, Z: Any = None, X: Any = None, *, probs: Any = None, **options: Unpack[Options]) -> Any:
    """Marginal intervals ``(K, d, 2)``, by default at 95%, or between the outer levels that an estimator has.

    A point estimator gives bootstrap intervals, once ``calibrate`` has been called on it. In place of an estimator
    and data, pass draws ``(N, d)`` or ``(K, N, d)`` for their percentile intervals.

    Examples:
        >>> interval(np.arange(101.0)[:, None], probs=(0.05, 0.95))
        array([[ 5., 95.]])
    """
    if not isinstance(estimator, Group):
        if Z is not None or X is not None or options:
            raise TypeError(f"interval takes an estimator and data, or draws alone; got {type(estimator).__name__}")
        levels = checks.levels((0.025, 0.975) if probs is None else probs, 2)
        return Draws.read(estimator).quantiles(levels, ENDS)
    if Z is None:
        raise TypeError("interval needs the data Z as well as the estimator")
    call = Call("interval", estimator, options)
    return _at_levels(call, Z, X, call.first.interval_levels(probs), ENDS)


def quantiles(
    estimator: Estimator | Ensemble, Z: Any, X: Any = None, *, probs: Any = None, **options: Unpack[Options]
) -> Any:
    """Marginal posterior quantiles ``(K, d, len(probs))``, by default at the estimator's levels or 2.5, 50, 97.5%."""
    call = Call("quantiles", estimator, options)
    if probs is None:
        probs = call.first.levels or (0.025, 0.5, 0.975)
    levels = checks.levels(probs)
    return _at_levels(call, Z, X, levels, {"prob": levels})


def _at_levels(call: Call, Z: Any, X: Any, levels: Sequence[float], axis: Labels) -> Any:
    def values(run: Evaluator, data: Collection) -> NDArray[np.float64]:
        return call.group.quantiles(run, data, levels)

    return call.apply(values, call.read(Z, X), {**call.estimates_axis, **axis})


def calibrate(estimator: G, theta: Any, Z: Any, X: Any = None, *, B: int = 100, **options: Unpack[Options]) -> G:
    """An estimator whose intervals cover at their stated level, on average over the distribution of ``theta``.

    ``theta`` and ``Z`` are simulations that played no part in training. Each quantile of an interval or quantile
    estimator is shifted until the right share of ``theta`` lies below it (split conformal inference); ``train`` has
    already done so once. A point estimator gains intervals: the estimate plus its deviation over ``B`` resamples,
    times quantiles of the errors that these simulations show in those units.
    """
    call = Call("calibrate", estimator, options)
    data = call.read(Z, X, call.first.truth(theta, "theta"))
    call.first.check_truth(data.theta, "theta")

    def calibrated(run: Evaluator, sets: Collection) -> G:
        return call.first.calibrated(estimator, run, data.theta, sets, B)

    return call.on_simulations(calibrated, data.sets)[0]
