"""Upstream's functions that apply a trained estimator, as the R package calls them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import checks
from ..data import results
from ..data.single import renamed
from ..data.tables import PARAMETER, default_names
from ..engines.julia.engine import has_cuda
from ..engines.julia.runtime import call, is_live
from .datasets import Input, Reader, record_of
from .values import callback, to_numpy, to_pandas, upstream

Dims = Sequence[str] | None


def _upstream(name: str, estimator: Any, /, *arguments: Any, **keywords: Any) -> Any:
    if keywords.get("use_gpu", True):
        has_cuda()  # Upstream uses CUDA.jl only if it is loaded.
    if "grid" in keywords:
        keywords["grid"] = Reader(estimator).parameters(keywords["grid"], "grid")
    if callable(keywords.get("logprior")) and not is_live(logprior := keywords["logprior"]):
        keywords["logprior"] = callback(lambda theta: float(logprior(to_numpy(theta))))
    return upstream(name, call("as_estimator", estimator), *arguments, **keywords)


def is_network(value: Any) -> bool:
    """Whether ``value`` is a live Julia estimator or network."""
    return is_live(value) and bool(call("is_network", value))


def kind_of(estimator: Any) -> str:
    """Its kind, as an assessment names it."""
    name = call("member_kind", estimator).removesuffix("Estimator").lower()
    return {"conditional": "quantile", "piecewise": "point"}.get(name, name)


def draws_posterior(estimator: Any) -> bool:
    return kind_of(estimator) in ("posterior", "ratio")


def upstream_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the ``Options`` of ``ne.estimate`` that upstream takes. It checks no ranges, and has one engine."""
    known = {"use_gpu", "batchsize", "dims", "extrapolate", "engine"}
    if options.keys() - known or options.get("engine") not in (None, "julia"):
        raise TypeError(f"a Julia estimator runs on Julia, and takes only the options {sorted(known)}; got {options}")
    return {name: options[name] for name in ("use_gpu", "batchsize") if options.get(name) is not None}


def _array(value: Any) -> NDArray[np.float64]:
    array = to_numpy(value)
    assert array is not None
    return array


def apply(name: str, estimator: Any, data: Input, /, *more: Any, **keywords: Any) -> Any:
    """One of upstream's functions of an estimator and data, with the data sets first in its result."""
    result = _upstream(name, estimator, data.value, *more, **keywords)
    array = to_numpy(result)
    if array is None:
        return result
    if name in ("logratio", "logposterior"):  # Only these have the data sets first in Julia too.
        return array.reshape(*data.shape, -1)
    one_matrix_each = name in ("sampleposterior", "interval", "quantiles", "posteriorquantile")
    array = array.reshape(*array.shape[:2], data.K) if one_matrix_each else array.reshape(-1, data.K)
    array = array.T if name == "sampleposterior" else np.moveaxis(array, -1, 0)
    return array.reshape(*data.shape, *array.shape[1:])


def estimate(estimator: Any, Z: Any, X: Any = None, *, dims: Dims = None, **keywords: Any) -> NDArray[np.float64]:
    """Apply a Julia estimator to data, through upstream's ``estimate``.

    Args:
        estimator: A Julia estimator or network.
        Z: K data sets ``(K, m, *replicate)``, a list of them, one data set, or data that are already in Julia.
        X: ``(K, q)``: the covariates of a ``DeepSet``, or the other parameters for conditional quantiles.
        dims: For an xarray, the dimensions that hold one replicate, in the order that the network takes them.
        **keywords: Further arguments of upstream's function, such as ``batchsize`` and ``use_gpu``.

    Returns:
        The network's outputs ``(K, outputs)``, with no K axis for one data set.

    Examples:
        >>> from pyneuralestimators import jl
        >>> estimator = jl.eval("PointEstimator(DeepSet(identity, identity))")  # It gives the mean of the replicates.
        >>> jl.estimate(estimator, np.array([[[1.0], [2.0]], [[4.0], [6.0]]]))
        array([[1.5],
               [5. ]])
    """
    return apply("estimate", estimator, Reader(estimator, dims)(Z, X), **keywords)


def sampleposterior(
    estimator: Any, Z: Any, N: int = 1000, *, X: Any = None, dims: Dims = None, **keywords: Any
) -> NDArray[np.float64]:
    """Draw from the approximate posterior of each data set, through upstream's ``sampleposterior``.

    Args:
        estimator: A Julia ``PosteriorEstimator`` or ``RatioEstimator``.
        Z: K data sets ``(K, m, *replicate)``, a list of them, one data set, or data that are already in Julia.
        N: The number of draws for each data set.
        X: Inputs that belong to a whole data set, ``(K, q)``.
        dims: For an xarray, the dimensions that hold one replicate, in the order that the network takes them.
        **keywords: Further arguments of upstream's function. A ratio estimator needs a ``grid`` ``(G, d)`` of parameter
            vectors to draw among, and takes a function ``logprior`` of one of them.

    Returns:
        The draws ``(K, N, d)``, with no K axis for one data set.

    Examples:
        >>> from pyneuralestimators import jl
        >>> _ = jl.eval("psi = Chain(Dense(2 => 16, tanh)); phi = Chain(Dense(16 => 16, tanh), Dense(16 => 4))")
        >>> estimator = jl.eval("PosteriorEstimator(DeepSet(psi, phi), GaussianMixture(2, 4))")
        >>> jl.sampleposterior(estimator, np.zeros((3, 8, 2)), N=100).shape
        (3, 100, 2)
    """
    return apply("sampleposterior", estimator, Reader(estimator, dims)(Z, X), N=checks.integer("N", N), **keywords)


def logratio(
    estimator: Any, Z: Any, grid: Any, *, X: Any = None, dims: Dims = None, **keywords: Any
) -> NDArray[np.float64]:
    """The log of the likelihood-to-evidence ratio p(Z | θ) / p(Z), through upstream's ``logratio``.

    Args:
        estimator: A Julia ``RatioEstimator``.
        Z: K data sets ``(K, m, *replicate)``, a list of them, one data set, or data that are already in Julia.
        grid: The G parameter vectors θ, ``(G, d)``.
        X: Inputs that belong to a whole data set, ``(K, q)``.
        dims: For an xarray, the dimensions that hold one replicate, in the order that the network takes them.
        **keywords: Further arguments of upstream's function, such as ``use_gpu``.

    Returns:
        The log ratios ``(K, G)``, with no K axis for one data set.

    Examples:
        >>> from pyneuralestimators import jl
        >>> _ = jl.eval("psi = Chain(Dense(2 => 16, tanh)); phi = Chain(Dense(16 => 16, tanh), Dense(16 => 4))")
        >>> estimator = jl.eval("RatioEstimator(DeepSet(psi, phi), 2, 4)")
        >>> jl.logratio(estimator, np.zeros((3, 8, 2)), grid=np.ones((5, 2))).shape
        (3, 5)
    """
    return apply("logratio", estimator, Reader(estimator, dims)(Z, X), grid=grid, **keywords)


def bootstrap(
    estimator: Any, Z: Any, B: int = 400, blocks: Any = None, *, dims: Dims = None, **keywords: Any
) -> NDArray[np.float64]:
    """Estimates from resamples of the replicates of one data set, through upstream's ``bootstrap``.

    Args:
        estimator: A Julia point estimator.
        Z: One data set ``(m, *replicate)``. As in R, several data sets are taken for the simulations of a parametric
            bootstrap, and give an estimate each.
        B: The number of resamples.
        blocks: A label for each replicate, ``(m,)``. Replicates with the same label are resampled together.
        dims: For an xarray, the dimensions that hold one replicate, in the order that the network takes them.
        **keywords: Further arguments of upstream's function, such as ``use_gpu``.

    Returns:
        The estimates ``(B, d)``, or ``(K, d)`` for K data sets.

    Examples:
        >>> from pyneuralestimators import jl
        >>> estimator = jl.eval("PointEstimator(DeepSet(Dense(2 => 2), identity))")
        >>> jl.bootstrap(estimator, np.arange(20.0).reshape(10, 2), B=50).shape
        (50, 2)
    """
    data = Reader(estimator, dims)(Z)
    if data.K > 1:
        return apply("estimate", estimator, data, **keywords).reshape(data.K, -1)
    if blocks is not None and data.data:
        blocks = data.data.per_replicate(blocks, "blocks")
    labels = np.arange(call("count_replicates", data.value)) if blocks is None else np.asarray(blocks)
    distinct, codes = np.unique(labels, return_inverse=True)
    if len(distinct) < 2:
        raise ValueError("all resamples of one replicate or one block are equal; pass simulated data sets instead")
    keywords |= {"B": checks.integer("B", B), "blocks": None if blocks is None else codes}
    return _array(_upstream("bootstrap", estimator, data.value, **keywords)).T


def assess_tables(
    estimator: Any,
    parameters: Any,
    Z: Any,
    X: Any,
    dims: Dims,
    seed: Any = None,
    parameter_names: Any = None,
    **keywords: Any,
) -> tuple[Any, Any, Any]:
    """Upstream's tables of estimates, run times and draws."""
    reader = Reader(estimator, dims)
    data = reader(Z, X, theta=reader.truth(parameters, "parameters", shared=True))
    if seed is not None:
        call("seed!", int(np.random.default_rng(seed).integers(2**63)))
    if data.theta is None:
        theta = reader.parameters(parameters, "parameters")
    elif kind_of(estimator) == "quantile":  # These fail on repeats.
        theta = data.theta.T
    else:
        theta = _one_period(data.theta).T

    names = renamed(reader.record.names, parameter_names)
    keywords["parameter_names"] = None if names is None else list(checks.names("parameter_names", names))
    given = {name: list(value) if name == "probs" else value for name, value in keywords.items() if value is not None}
    result = _upstream("assess", estimator, theta, data.value, **given)
    samples = None if result.samples is None else to_pandas(result.samples)
    return to_pandas(result.estimates), to_pandas(result.runtime), samples


def _one_period(theta: NDArray) -> NDArray:
    """The fewest first rows that make all of ``theta`` when they are tiled, as upstream tiles them."""
    K = len(theta)
    period = next(n for n in range(1, K + 1) if K % n == 0 and np.array_equal(theta[n:], theta[:-n]))
    return theta[:period]


def point_estimate(estimator: Any, Z: Any, X: Any, dims: Dims = None, **keywords: Any) -> Any:
    """What ``ne.estimate`` gives: a posterior's mean or a median, and xarray for xarray."""
    reader = Reader(estimator, dims)
    data, kind = reader(Z, X), call("member_kind", estimator)
    source = data.data and data.data.source
    if not data.shape and source is None and record_of(estimator).largest_m == 1 < reader.record.largest_m:
        raise ValueError(
            f"the shape {np.shape(Z)} has two readings for an estimator trained at m = 1: several data sets of one "
            "replicate each (pass Z[:, None]), or one data set of several replicates (pass Z[None])"
        )
    levels = list(call("levels", estimator))
    if kind == "PosteriorEstimator":
        result = apply("sampleposterior", estimator, data, **keywords).mean(axis=-2)
    elif kind == "PointEstimator":
        result = apply("estimate", estimator, data, **keywords)
    elif kind != "IntervalEstimator" and 0.5 in levels:
        result = apply("estimate", estimator, data, **keywords).reshape(*data.shape, len(levels), -1)
        result = result[..., levels.index(0.5), :]
    else:
        raise TypeError(f"this Julia {kind} has no point estimate; see ne.jl.estimate and ne.jl.sampleposterior")
    if data.data is None or source is None:
        return result
    names = reader.record.names or default_names(result.shape[-1])
    return results.in_own_type(data.data, results.labelled(data.data, result, {PARAMETER: names}))
