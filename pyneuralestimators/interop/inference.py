"""Upstream's functions that apply a trained estimator, as the R package calls them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import checks
from ..data import labelled
from ..data.sets import numbers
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


def draws_posterior(estimator: Any) -> bool:
    return call("member_kind", estimator) in ("PosteriorEstimator", "RatioEstimator")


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
    """The network's outputs ``(K, outputs)``, with no K axis for one data set.

    ``X`` is ``(K, q)``: the covariates of a ``DeepSet``, or the other parameters for conditional quantiles.
    """
    return apply("estimate", estimator, Reader(estimator, dims)(Z, X), **keywords)


def sampleposterior(
    estimator: Any, Z: Any, N: int = 1000, *, X: Any = None, dims: Dims = None, **keywords: Any
) -> NDArray[np.float64]:
    """Posterior draws ``(K, N, d)``. A ratio estimator needs a ``grid`` ``(G, d)``, and takes a ``logprior``."""
    return apply("sampleposterior", estimator, Reader(estimator, dims)(Z, X), N=checks.integer("N", N), **keywords)


def logratio(
    estimator: Any, Z: Any, grid: Any, *, X: Any = None, dims: Dims = None, **keywords: Any
) -> NDArray[np.float64]:
    """The log likelihood-to-evidence ratios ``(K, G)`` on a ``grid`` ``(G, d)``."""
    return apply("logratio", estimator, Reader(estimator, dims)(Z, X), grid=grid, **keywords)


def bootstrap(
    estimator: Any, Z: Any, B: int = 400, blocks: Any = None, *, dims: Dims = None, **keywords: Any
) -> NDArray[np.float64]:
    """Estimates ``(B, d)`` from resamples of one data set, whose replicates ``blocks`` may group.

    As in R, several data sets are taken for a parametric bootstrap's simulations, and give an estimate each.
    """
    data = Reader(estimator, dims)(Z)
    if data.K > 1:
        return apply("estimate", estimator, data, **keywords).reshape(data.K, -1)
    labels = np.arange(call("count_replicates", data.value)) if blocks is None else np.asarray(blocks)
    distinct, codes = np.unique(labels, return_inverse=True)
    if len(distinct) < 2:
        raise ValueError("all resamples of one replicate or one block are equal; pass simulated data sets instead")
    keywords |= {"B": checks.integer("B", B), "blocks": None if blocks is None else codes}
    return _array(_upstream("bootstrap", estimator, data.value, **keywords)).T


def assess_tables(
    estimator: Any, parameters: Any, Z: Any, X: Any, dims: Dims, seed: Any = None, **keywords: Any
) -> tuple[Any, ...]:
    """Upstream's tables of estimates, run times and draws."""
    reader = Reader(estimator, dims)
    data = reader(Z, X, theta=parameters)
    if seed is not None:
        call("seed!", int(np.random.default_rng(seed).integers(2**63)))
    theta = _distinct(reader, parameters, data)
    names = keywords.get("parameter_names") or reader.record.names
    keywords["parameter_names"] = None if names is None else list(checks.names("parameter_names", names))
    given = {name: list(value) if name == "probs" else value for name, value in keywords.items() if value is not None}
    result = _upstream("assess", estimator, theta, data.value, **given)
    return tuple(
        None if table is None else to_pandas(table) for table in (result.estimates, result.runtime, result.samples)
    )


def _distinct(reader: Reader, given: Any, data: Input) -> Any:
    """d × K parameters that upstream, which repeats them as ``np.tile`` does, pairs rightly with the data sets."""
    if is_live(given):
        return reader.parameters(given, "parameters")
    if labelled.is_labelled(given):
        given = given.transpose(..., "parameter", missing_dims="ignore")
    rows = np.shape(given)[0] if np.ndim(given) else 1
    if np.ndim(given) == 2 and 1 < rows < data.K and data.K % rows == 0:
        raise ValueError(
            f"parameters has {rows} rows for {data.K} data sets, which could be in either of two orders; give a row "
            "for each, with np.tile as upstream would, or with np.repeat"
        )
    if np.ndim(given) < 2 and (rows != data.K or data.K == 1):  # One vector for all.
        given = _as_row(given)
    one = np.ndim(given) == 2 and len(given) == 1
    theta = _array(reader.parameters(given, "parameters", None if one else data, 1 if one else None))
    if call("member_kind", reader.estimator) in ("QuantileEstimator", "conditional"):  # These fail on repeats.
        return np.broadcast_to(theta, (len(theta), data.K))
    K = theta.shape[1]
    period = next(n for n in range(1, K + 1) if K % n == 0 and np.array_equal(theta[:, n:], theta[:, :-n]))
    return theta[:, :period]


def _as_row(vector: Any) -> Any:
    """One parameter vector as a matrix of one row, with its names."""
    if labelled.is_labelled(vector):
        return vector.expand_dims("_set")
    return vector.to_frame().T if hasattr(vector, "to_frame") else np.atleast_2d(numbers(vector, "parameters"))


def point_estimate(estimator: Any, Z: Any, X: Any, dims: Dims = None, **keywords: Any) -> Any:
    """What ``ne.estimate`` gives: a posterior's mean or a median, and xarray for xarray."""
    reader = Reader(estimator, dims)
    data, kind = reader(Z, X), call("member_kind", estimator)
    if not data.shape and data.labels is None and record_of(estimator).largest_m == 1 < reader.record.largest_m:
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
    if data.labels is None:
        return result
    names = reader.record.names or [f"θ{j + 1}" for j in range(result.shape[-1])]
    labels = data.labels.expand_dims(parameter=list(names), axis=-1)
    return type(labels)(result, coords=labels.coords, dims=labels.dims)
