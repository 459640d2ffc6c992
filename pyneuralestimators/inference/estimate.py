"""Point estimates and model probabilities, and what the network makes of the data on the way."""

from __future__ import annotations

from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from ..data import support
from ..data.collection import Collection
from ..estimators import Ensemble, Estimator
from ..estimators.findings import Findings
from ..evaluation import Call, Evaluator, Options
from ..interop.inference import is_network, point_estimate, upstream_options


def estimate(estimator: Estimator | Ensemble, Z: Any, X: Any = None, **options: Unpack[Options]) -> Any:
    """Estimates of the parameters, or the probabilities of a classifier's models.

    Args:
        estimator: A posterior or ratio estimator gives the posterior mean, and a quantile estimator its median. A Julia
            estimator from ``jl`` is run by upstream, with no checks against its training.
        Z: ``(K, m, *replicate)``, a list of K data sets, one data set, or one bare replicate.
        X: The set-level inputs ``(K, q)``, if training had any.
        **options: See ``Options``.

    Returns:
        ``(K, d)``, or ``(K, M)`` for M models, with no K axis for one data set. xarray gives xarray, with a
        ``parameter`` or ``model`` dimension.

    Examples:
        >>> from pyneuralestimators import nn, train
        >>> estimator = train(
        ...     nn.mlp(), sampler=lambda K, rng: rng.normal(size=K),
        ...     simulator=lambda theta, rng: rng.normal(theta[:, None], 1, (len(theta), 20)),
        ...     K=2000, epochs=5, seed=1, verbose=False)
        >>> estimate(estimator, np.linspace(-1, 3, 20)).round()
        array([1.])
    """
    if is_network(estimator):
        return point_estimate(estimator, Z, X, options.get("dims"), **upstream_options(options))
    call = Call("estimate", estimator, options)
    return call.apply(call.group.point, call.read(Z, X), call.estimates_axis)


def summarystatistics(estimator: Estimator, Z: Any, X: Any = None, **options: Unpack[Options]) -> Any:
    """The learned summaries ``(K, n)``: a DeepSet's ``psi`` after aggregation, or another network's output."""
    call = Call("summarystatistics", estimator, options)
    if call.first is not estimator:
        raise TypeError("each member of an Ensemble has its own summaries; pass one of ensemble.members")
    count = call.run.network(estimator).evaluate(estimator.trained.inputs.blank(), pooled=True).shape[1]

    def summaries(run: Evaluator, data: Collection) -> NDArray:
        return run(estimator, data, pooled=True).astype(np.float64)

    return call.apply(summaries, call.read(Z, X), {"summary": range(count)})


def outlierscore(estimator: Estimator | Ensemble, Z: Any, X: Any = None, **options: Unpack[Options]) -> Any:
    """How unlike the model's simulations each data set is, ``(K,)``.

    It weighs level, spread, shape, ties, dependence at several scales, the pattern of gaps and the network's own
    summaries. ``estimate`` and its kin warn above 1.3, which under 1% of simulations pass. Only level and spread can
    take it above 2.5, where they refuse.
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
