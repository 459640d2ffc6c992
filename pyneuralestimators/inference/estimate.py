"""Point estimates and model probabilities, and what the network makes of the data on the way."""

from __future__ import annotations

from typing import TYPE_CHECKING, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from ..data import support
from ..data.aliases import AnyData, Array, PlainData, Result, Table
from ..data.collection import Collection
from ..estimators import Ensemble, Estimator
from ..estimators.findings import Findings
from ..evaluation import Call, Evaluator, Options
from ..interop.inference import is_network, point_estimate, upstream_options

if TYPE_CHECKING:
    import xarray as xr


@overload
def estimate(
    estimator: Estimator | Ensemble, Z: PlainData, X: Table | None = None, **options: Unpack[Options]
) -> Array: ...
@overload
def estimate(
    estimator: Estimator | Ensemble, Z: xr.DataArray, X: Table | None = None, **options: Unpack[Options]
) -> xr.DataArray: ...
@overload
def estimate(
    estimator: Estimator | Ensemble, Z: AnyData, X: Table | None = None, **options: Unpack[Options]
) -> Result: ...
def estimate(estimator: Estimator | Ensemble, Z: AnyData, X: Table | None = None, **options: Unpack[Options]) -> Result:
    """Estimates of the parameters, or the probabilities of a classifier's models.

    A data set is made of m independent replicates, each of which is a number, a vector or a field. Data that are far
    from those of training are refused, and doubtful ones give a warning.

    Args:
        estimator: A trained estimator or ensemble. A posterior or ratio estimator gives the posterior mean, and a
            quantile estimator its median. A Julia estimator from ``jl`` is run by NeuralEstimators.jl, with no checks
            against its training.
        Z: K data sets as ``(K, m, *replicate)`` or a list, one data set ``(m, *replicate)``, or one bare replicate. It
            may be the result of ``spatialgraph``. An xarray is read by the names of its dimensions, with the replicates
            along ``replicate``. A pandas table has a row for each replicate.
        X: The set-level inputs ``(K, q)``, such as covariates, if the estimator was trained with any.
        **options: ``tau`` is the censoring level, for an estimator that was trained on a range of them. ``dims`` names
            the dimensions of an xarray that hold a replicate. ``extrapolate=True`` turns off the checks against
            training. ``batchsize`` limits how many data sets go through the network at once. ``use_gpu`` and ``engine``
            say where the network runs, as in ``train``.

    Returns:
        The d estimates for each data set, ``(K, d)``, or the probabilities of M models, ``(K, M)``. One data set gives
        no K axis. An xarray gives an xarray with a ``parameter`` or ``model`` dimension, and a table whose columns are
        data sets gives a table with a row for each.

    Examples:
        The mean of 20 normal values has a standard normal prior, so its posterior median is 20/21 of their average.

        >>> import numpy as np
        >>> import pyneuralestimators as ne
        >>> def sampler(K, rng):
        ...     return rng.normal(size=(K, 1))
        >>> def simulator(theta, rng):
        ...     return rng.normal(theta, 1, (len(theta), 20))
        >>> estimator = ne.train(
        ...     ne.nn.mlp(), sampler=sampler, simulator=simulator, K=1000, epochs=2, seed=1, verbose=False)
        >>> ne.estimate(estimator, np.linspace(-1, 3, 20)).round()
        array([1.])
        >>> ne.estimate(estimator, simulator([[-1], [0], [1]], np.random.default_rng(2))).shape
        (3, 1)
    """
    if is_network(estimator):
        return point_estimate(estimator, Z, X, options.get("dims"), **upstream_options(options))
    call = Call("estimate", estimator, options)
    return call.apply(call.group.point, call.read(Z, X), call.estimates_axis)


@overload
def summarystatistics(
    estimator: Estimator, Z: PlainData, X: Table | None = None, **options: Unpack[Options]
) -> Array: ...
@overload
def summarystatistics(
    estimator: Estimator, Z: xr.DataArray, X: Table | None = None, **options: Unpack[Options]
) -> xr.DataArray: ...
@overload
def summarystatistics(
    estimator: Estimator, Z: AnyData, X: Table | None = None, **options: Unpack[Options]
) -> Result: ...
def summarystatistics(estimator: Estimator, Z: AnyData, X: Table | None = None, **options: Unpack[Options]) -> Result:
    """The summary statistics that a network has learned to compute from each data set.

    A ``DeepSet``, which the ready-made networks are too, applies its inner network ``psi`` to each replicate and pools
    the results. Those pooled values are its summaries. For any other network they are its output.

    Args:
        estimator: A trained estimator. Each member of an ensemble has its own summaries, so pass one of its members.
        Z: The data: K data sets of m replicates as ``(K, m, *replicate)`` or a list, or one data set. ``estimate``
            describes the other forms.
        X: The set-level inputs ``(K, q)``, such as covariates, if the estimator was trained with any.
        **options: ``tau``, ``dims``, ``extrapolate``, ``batchsize``, ``use_gpu`` and ``engine``, as in ``estimate``.

    Returns:
        The n summaries of each data set, ``(K, n)``, with no K axis for one data set. An xarray gives an xarray with
        the dimension ``summary``.

    Examples:
        >>> import numpy as np
        >>> import pyneuralestimators as ne
        >>> def sampler(K, rng):
        ...     return rng.normal(size=(K, 1))
        >>> def simulator(theta, rng):
        ...     return rng.normal(theta, 1, (len(theta), 20))
        >>> estimator = ne.PointEstimator(ne.nn.DeepSet(ne.nn.Dense(8, "relu"), ne.nn.Dense(1)))
        >>> estimator = ne.train(
        ...     estimator, sampler=sampler, simulator=simulator, K=200, epochs=1, seed=1, verbose=False)
        >>> ne.summarystatistics(estimator, simulator([[-1], [0], [1]], np.random.default_rng(2))).shape
        (3, 8)
    """
    call = Call("summarystatistics", estimator, options)
    if call.first is not estimator:
        raise TypeError("each member of an Ensemble has its own summaries; pass one of ensemble.members")
    count = call.run.network(estimator).evaluate(estimator.trained.inputs.blank(), pooled=True).shape[1]

    def summaries(run: Evaluator, data: Collection) -> NDArray:
        return run(estimator, data, pooled=True).astype(np.float64)

    return call.apply(summaries, call.read(Z, X), {"summary": range(count)})


@overload
def outlierscore(
    estimator: Estimator | Ensemble, Z: PlainData, X: Table | None = None, **options: Unpack[Options]
) -> Array: ...
@overload
def outlierscore(
    estimator: Estimator | Ensemble, Z: xr.DataArray, X: Table | None = None, **options: Unpack[Options]
) -> xr.DataArray: ...
@overload
def outlierscore(
    estimator: Estimator | Ensemble, Z: AnyData, X: Table | None = None, **options: Unpack[Options]
) -> Result: ...
def outlierscore(
    estimator: Estimator | Ensemble, Z: AnyData, X: Table | None = None, **options: Unpack[Options]
) -> Result:
    """How unlike the simulations of training each data set is.

    The score weighs the level, spread and shape of the data, their ties, their dependence at several scales, the
    pattern of their gaps, and the network's own summaries. ``estimate`` and the other functions warn above a score of
    1.3, which fewer than 1% of simulations exceed. They refuse data above 2.5, which only the level and the spread can
    reach.

    Args:
        estimator: An estimator or ensemble from ``train``, which records the simulations to compare with.
        Z: The data: K data sets of m replicates as ``(K, m, *replicate)`` or a list, or one data set. ``estimate``
            describes the other forms.
        X: The set-level inputs ``(K, q)``, such as covariates, if the estimator was trained with any.
        **options: ``tau``, ``dims``, ``extrapolate``, ``batchsize``, ``use_gpu`` and ``engine``, as in ``estimate``.

    Returns:
        A score for each data set, ``(K,)``, or one number for one data set. An xarray gives an xarray.

    Examples:
        >>> import numpy as np
        >>> import pyneuralestimators as ne
        >>> def sampler(K, rng):
        ...     return rng.normal(size=(K, 1))
        >>> def simulator(theta, rng):
        ...     return rng.normal(theta, 1, (len(theta), 20))
        >>> estimator = ne.PointEstimator(ne.nn.mlp())
        >>> estimator = ne.train(
        ...     estimator, sampler=sampler, simulator=simulator, K=200, epochs=1, seed=1, verbose=False)
        >>> Z = simulator([[0], [100]], np.random.default_rng(2))  # The second mean is far outside the prior.
        >>> ne.outlierscore(estimator, Z) > 1.3
        array([False,  True])
    """
    call = Call("outlierscore", estimator, options, verbose=False)
    fit = call.first.trained
    if fit.support is None or fit.support.typical is None:
        raise ValueError(f"scores need an estimator that was trained here, on {support.FEWEST} data sets or more")
    data = call.read(Z, X)
    call.run = call.run.unchecked()  # Data that are far away are to get their score.

    def scores(run: Evaluator, data: Collection) -> NDArray:
        findings = Findings(fit, call.first.names, len(data))
        for block, sets in run.blocks(data):
            prepared = fit.inputs.prepare(sets)
            outputs = run.network(call.first).evaluate(prepared.batch) if fit.typical else np.empty((len(sets.m), 0))
            findings.score(block, prepared, np.nan_to_num(outputs))
        return findings.scores

    return call.apply(scores, data, {})
