"""Point estimates and model probabilities, and what the network makes of the data on the way."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from ..data import support
from ..data.sets import Collection, several
from ..estimators.base import Ensemble, Estimator, ModelClassifier, PointEstimator, QuantileEstimator, members_of
from ..evaluation import Evaluator, Options, over, read
from ..interop.inference import is_network, point_estimate, upstream_options
from .posterior import posterior_mean
from .quantile_levels import fitted_quantiles


def estimate(estimator: Estimator | Ensemble, Z: Any, X: Any = None, **options: Unpack[Options]) -> Any:
    """Estimates ``(K, d)``, or the probabilities ``(K, M)`` of a classifier's models.

    ``Z`` is ``(K, m, *replicate)`` or a list of K data sets. One data set, or one bare replicate, gives a result with
    no K axis. xarray gives xarray, with a ``parameter`` or ``model`` dimension. ``X`` is ``(K, q)``. A posterior or
    ratio estimator gives the posterior mean, and a quantile estimator its median. See ``Options`` for the keywords.
    A Julia estimator from ``jl`` is run by upstream, with no checks against its training.

    Examples:
        >>> from pyneuralestimators import nn, train
        >>> estimator = train(
        ...     PointEstimator(nn.mlp()), sampler=lambda K, rng: rng.normal(size=K),
        ...     simulator=lambda theta, rng: rng.normal(theta[:, None], 1, (len(theta), 20)),
        ...     K=2000, epochs=5, seed=1, verbose=False)
        >>> estimate(estimator, np.linspace(-1, 3, 20)).round()
        array([1.])
    """
    if is_network(estimator):
        return point_estimate(estimator, Z, X, options.get("dims"), **upstream_options(options))
    members = members_of(estimator, function="estimate")
    evaluator = Evaluator.of(members, options)
    axis = "model" if isinstance(members[0], ModelClassifier) else "parameter"

    def function(data: Collection) -> NDArray:
        result, edges = estimates(estimator, evaluator, data), members[0].trained.edges
        if edges is not None and not evaluator.extrapolate:
            support.warn_of_piles(result, edges, members[0].names)
        return result

    return over(members[0], Z, X, options, function, {axis: members[0].names})


def estimates(estimator: Estimator | Ensemble, evaluator: Evaluator, data: Collection) -> NDArray[np.float64]:
    first = members_of(estimator)[0]
    if isinstance(first, QuantileEstimator):
        return fitted_quantiles(estimator, evaluator, data, [0.5], "estimate")[..., 0]
    if isinstance(estimator, Ensemble):
        return np.mean([estimates(member, evaluator, data) for member in estimator.members], axis=0)
    if isinstance(estimator, PointEstimator):
        return estimator.trained.link(evaluator(estimator, data))
    if isinstance(estimator, ModelClassifier):
        logits = evaluator(estimator, data).astype(np.float64)
        return np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
    return posterior_mean(estimator, evaluator, data)


def estimate_completions(estimator: Any, completions: Sequence[NDArray], **options: Unpack[Options]) -> NDArray:
    """``(K, d)`` from data sets that EM completed. They may have more replicates than any in training."""
    members = members_of(estimator, PointEstimator, function="EM")
    evaluator = Evaluator.of(members, options, verbose=False)
    data, _ = read(members[0], list(completions), None, options)
    fit = members[0].trained
    if fit.support and not evaluator.extrapolate:
        for sets in several([z[: fit.support.largest_m] for z in completions], "the completed data").blocks():
            # Completions share their observed values, so they vary more than as many independent replicates do.
            fit.support.check(sets, fit.inputs.prepare(sets), slack=min(fit.support.ranges[0, 0] ** 0.5, 2.5))
        if data.m.max() > fit.support.limits()[1, 0]:
            some = sets.split()[0]
            once, twice = estimates(estimator, evaluator.unchecked(), several([some, np.concatenate([some, some])]))
            if (np.abs(once - twice) > 1e-3 * np.maximum(fit.link.sd, np.abs(once - fit.link.mean))).any():
                raise ValueError(
                    f"the network does not simply average over replicates, so it cannot take m = {data.m.max()} "
                    f"completions after training at m up to {fit.support.largest_m}; lower nsims, or train at that m"
                )
    return estimates(estimator, evaluator.unchecked(), data)


def summarystatistics(estimator: Estimator, Z: Any, X: Any = None, **options: Unpack[Options]) -> Any:
    """The learned summaries ``(K, n)``: a DeepSet's ``psi`` after aggregation, or another network's output."""
    if isinstance(estimator, Ensemble):
        raise TypeError("each member of an Ensemble has its own summaries; pass one of ensemble.members")
    evaluator = Evaluator.of(members_of(estimator, function="summarystatistics"), options)
    inputs = estimator.trained.inputs
    count = evaluator.network(estimator).evaluate(inputs.blank(), pooled=True).shape[1]

    def function(data: Collection) -> NDArray:
        return evaluator(estimator, data, pooled=True).astype(np.float64)

    return over(estimator, Z, X, options, function, {"summary": range(count)})


def outlierscore(estimator: Estimator | Ensemble, Z: Any, X: Any = None, **options: Unpack[Options]) -> Any:
    """How far each data set lies from the training data in level, spread or largest value, ``(K,)``.

    The score is 0 at the median of the simulations, and 1 where one in a thousand lies beyond. ``estimate`` and its
    kin warn above 1.3 and refuse above 2.5.
    """
    first = members_of(estimator, function="outlierscore")[0]
    fit, seen = first.trained, first.trained.support
    if seen is None or seen.typical is None:
        raise ValueError(f"scores need an estimator that was trained here, on {support.FEWEST} data sets or more")

    def function(data: Collection) -> NDArray:
        return np.concatenate([seen.scores(fit.inputs.prepare(sets)) for sets in data.blocks()])

    return over(first, Z, X, options, function, {})
