"""Quantiles and intervals from any estimator that has them, and their conformal calibration."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import checks
from ..data.aliases import AnyData, Array, PlainData, Result, Table
from ..data.collection import Collection
from ..data.results import Labels
from ..data.single import Draws
from ..estimators import Ensemble, Estimator
from ..estimators.base import G, Group
from ..evaluation import Call, Evaluator, Options

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


ENDS: Labels = {"bound": ("lower", "upper")}


@overload
def interval(
    estimator: Estimator | Ensemble,
    Z: PlainData,
    X: Table | None = None,
    *,
    probs: ArrayLike | None = None,
    **options: Unpack[Options],
) -> Array: ...
@overload
def interval(
    estimator: Estimator | Ensemble,
    Z: xr.DataArray,
    X: Table | None = None,
    *,
    probs: ArrayLike | None = None,
    **options: Unpack[Options],
) -> xr.DataArray: ...
@overload
def interval(
    estimator: Estimator | Ensemble,
    Z: AnyData,
    X: Table | None = None,
    *,
    probs: ArrayLike | None = None,
    **options: Unpack[Options],
) -> Result: ...
@overload
def interval(estimator: xr.DataArray | xr.Dataset, *, probs: ArrayLike | None = None) -> xr.DataArray: ...
@overload
def interval(
    estimator: NDArray[Any] | Sequence[Any] | dict[str, Any] | pd.DataFrame, *, probs: ArrayLike | None = None
) -> Array: ...
def interval(
    estimator: Estimator | Ensemble | Table,
    Z: AnyData | None = None,
    X: Table | None = None,
    *,
    probs: ArrayLike | None = None,
    **options: Unpack[Options],
) -> Result:
    """An interval for each parameter, from an estimator and data, or from draws alone.

    The intervals are marginal, which means that each holds for its own parameter and not for all of them at once. Their
    ends are two posterior quantiles, or two percentiles of the draws.

    Args:
        estimator: A trained interval, quantile, posterior or ratio estimator, or a point estimator that has been
            through ``calibrate``. In its place, and with no ``Z``, pass N draws ``(N, d)`` or ``(K, N, d)`` from
            ``bootstrap`` or ``sampleposterior``.
        Z: The data: K data sets of m replicates as ``(K, m, *replicate)`` or a list, or one data set. ``estimate``
            describes the other forms.
        X: The set-level inputs ``(K, q)``, such as covariates, if the estimator was trained with any.
        probs: The levels of the two ends. By default they are the outer levels of an interval or quantile estimator,
            which has only those that it was trained for, and otherwise ``(0.025, 0.975)``.
        **options: ``tau``, ``dims``, ``extrapolate``, ``batchsize``, ``use_gpu`` and ``engine``, as in ``estimate``.

    Returns:
        The lower and upper ends for each of the d parameters, ``(K, d, 2)``, with no K axis for one data set. An xarray
        gives an xarray with the dimensions ``parameter`` and ``bound``.

    Examples:
        >>> import numpy as np
        >>> import pyneuralestimators as ne
        >>> def sampler(K, rng):
        ...     return rng.normal(size=(K, 1))
        >>> def simulator(theta, rng):
        ...     return rng.normal(theta, 1, (len(theta), 20))
        >>> estimator = ne.IntervalEstimator(ne.nn.mlp())
        >>> estimator = ne.train(
        ...     estimator, sampler=sampler, simulator=simulator, K=1000, epochs=2, seed=1, verbose=False)
        >>> ne.interval(estimator, simulator([[-1], [0], [1]], np.random.default_rng(2))).shape
        (3, 1, 2)

        Draws need no estimator.

        >>> ne.interval(np.arange(101.0)[:, None], probs=(0.05, 0.95))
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


@overload
def quantiles(
    estimator: Estimator | Ensemble,
    Z: PlainData,
    X: Table | None = None,
    *,
    probs: ArrayLike | None = None,
    **options: Unpack[Options],
) -> Array: ...
@overload
def quantiles(
    estimator: Estimator | Ensemble,
    Z: xr.DataArray,
    X: Table | None = None,
    *,
    probs: ArrayLike | None = None,
    **options: Unpack[Options],
) -> xr.DataArray: ...
@overload
def quantiles(
    estimator: Estimator | Ensemble,
    Z: AnyData,
    X: Table | None = None,
    *,
    probs: ArrayLike | None = None,
    **options: Unpack[Options],
) -> Result: ...
def quantiles(
    estimator: Estimator | Ensemble,
    Z: AnyData,
    X: Table | None = None,
    *,
    probs: ArrayLike | None = None,
    **options: Unpack[Options],
) -> Result:
    """Posterior quantiles of each parameter.

    The quantile at the level p is the value that the parameter lies below with posterior probability p.

    Args:
        estimator: A trained interval, quantile, posterior or ratio estimator, or a point estimator that has been
            through ``calibrate``.
        Z: The data: K data sets of m replicates as ``(K, m, *replicate)`` or a list, or one data set. ``estimate``
            describes the other forms.
        X: The set-level inputs ``(K, q)``, such as covariates, if the estimator was trained with any.
        probs: The levels, in increasing order. By default they are those of an interval or quantile estimator, which
            has only those that it was trained for, and otherwise ``(0.025, 0.5, 0.975)``.
        **options: ``tau``, ``dims``, ``extrapolate``, ``batchsize``, ``use_gpu`` and ``engine``, as in ``estimate``.

    Returns:
        The quantiles of each of the d parameters, ``(K, d, len(probs))``, with no K axis for one data set. An xarray
        gives an xarray with the dimensions ``parameter`` and ``prob``.

    Examples:
        >>> import numpy as np
        >>> import pyneuralestimators as ne
        >>> def sampler(K, rng):
        ...     return rng.normal(size=(K, 1))
        >>> def simulator(theta, rng):
        ...     return rng.normal(theta, 1, (len(theta), 20))
        >>> estimator = ne.PosteriorEstimator(ne.nn.mlp())
        >>> estimator = ne.train(
        ...     estimator, sampler=sampler, simulator=simulator, K=1000, epochs=2, seed=1, verbose=False)
        >>> Z = simulator([[-1], [0], [1]], np.random.default_rng(2))
        >>> ne.quantiles(estimator, Z, probs=(0.1, 0.25, 0.75, 0.9)).shape
        (3, 1, 4)
    """
    call = Call("quantiles", estimator, options)
    if probs is None:
        probs = call.first.levels or (0.025, 0.5, 0.975)
    levels = checks.levels(probs)
    return _at_levels(call, Z, X, levels, {"prob": levels})


def _at_levels(call: Call, Z: Any, X: Any, levels: Sequence[float], axis: Labels) -> Any:
    def values(run: Evaluator, data: Collection) -> NDArray[np.float64]:
        return call.group.quantiles(run, data, levels)

    return call.apply(values, call.read(Z, X), {**call.estimates_axis, **axis})


def calibrate(
    estimator: G, theta: Table, Z: AnyData, X: Table | None = None, *, B: int = 100, **options: Unpack[Options]
) -> G:
    """A copy of an estimator whose intervals cover the truth as often as they claim to.

    The coverage holds on average over the distribution of ``theta``, and not at each value of it. The method is split
    conformal inference, which measures the errors on simulations that played no part in training.

    Each quantile of an interval or quantile estimator is shifted until the right share of ``theta`` lies below it.
    ``train`` has already done so once. A point estimator gains intervals, whose end at the level p is
    ``θ̂ + s · e(p)``. Here ``s`` is the standard deviation of the estimate ``θ̂`` over ``B`` bootstrap samples, and
    ``e(p)`` is the quantile of ``(θ − θ̂) / s`` among these simulations.

    Args:
        estimator: A trained point, interval or quantile estimator, or an ensemble of them.
        theta: The true parameters ``(K, d)`` of new simulations. A 95% interval needs at least 39 of them.
        Z: Their K data sets, as ``(K, m, *replicate)`` or a list. For a point estimator, m must be at least 2.
        X: The set-level inputs ``(K, q)``, such as covariates, if the estimator was trained with any.
        B: The number of bootstrap samples of each data set, here and in later calls. Only a point estimator uses it.
        **options: ``tau``, ``dims``, ``extrapolate``, ``batchsize``, ``use_gpu`` and ``engine``, as in ``estimate``.

    Returns:
        An estimator of the same kind, to pass to ``interval`` or ``quantiles``. The one that was given is unchanged.

    Examples:
        >>> import numpy as np
        >>> import pyneuralestimators as ne
        >>> def sampler(K, rng):
        ...     return rng.normal(size=(K, 1))
        >>> def simulator(theta, rng):
        ...     return rng.normal(theta, 1, (len(theta), 20))
        >>> estimator = ne.PointEstimator(ne.nn.mlp())
        >>> estimator = ne.train(
        ...     estimator, sampler=sampler, simulator=simulator, K=1000, epochs=2, seed=1, verbose=False)
        >>> rng = np.random.default_rng(2)
        >>> theta = sampler(100, rng)
        >>> Z = simulator(theta, rng)
        >>> estimator = ne.calibrate(estimator, theta, Z, B=20)
        >>> ne.interval(estimator, simulator([[-1], [0], [1]], rng)).shape
        (3, 1, 2)
    """
    call = Call("calibrate", estimator, options)
    data = call.read(Z, X, call.first.truth(theta, "theta"))
    call.first.check_truth(data.theta, "theta")

    def calibrated(run: Evaluator, sets: Collection) -> G:
        return call.first.calibrated(estimator, run, data.theta, sets, B)

    return call.on_simulations(calibrated, data.sets)[0]
