"""What every function that applies a trained estimator shares: reading the data, checking them, running the network."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypedDict
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from . import checks, engines
from .data import labelled, support
from .data.sets import Collection, any_form
from .engines.base import Network
from .estimators.base import Estimator
from .estimators.build import built
from .nn import JuliaNetwork


class Options(TypedDict, total=False):
    """The keywords that ``estimate`` and every other function that applies an estimator take."""

    tau: Any
    """The censoring level, or one for each data set, where the estimator was trained on a range of them."""
    dims: Sequence[str] | None
    """For xarray: the dimensions that hold a replicate, in the order of training."""
    extrapolate: bool
    """Allow data that are clearly unlike the training data."""
    batchsize: int | None
    """The most data sets that go through the network at once. It changes memory use, not results."""
    use_gpu: bool | None
    engine: str | None


_networks: WeakKeyDictionary[Estimator, dict[tuple[str, bool | None], Network]] = WeakKeyDictionary()
_lock = threading.Lock()


@dataclass(frozen=True)
class Evaluator:
    """Runs networks under one call's options."""

    engine: str
    use_gpu: bool | None = None
    batchsize: int | None = None
    extrapolate: bool = False
    derived: bool = False
    """The data were resampled or completed from the user's, so that some may be wholly censored by chance."""

    @classmethod
    def of(cls, members: Sequence[Estimator], options: Options, verbose: bool = True) -> Evaluator:
        unknown = options.keys() - Options.__annotations__.keys()
        if unknown:
            raise TypeError(
                f"unexpected keyword {unknown.pop()!r}; the options are {', '.join(Options.__annotations__)}"
            )
        source = any(isinstance(member.network, JuliaNetwork) for member in members)
        batchsize = options.get("batchsize")
        return cls(
            engines.choose(options.get("engine"), source, verbose),
            options.get("use_gpu"),
            None if batchsize is None else checks.integer("batchsize", batchsize),
            options.get("extrapolate", False),
        )

    def unchecked(self) -> Evaluator:
        return replace(self, extrapolate=True, derived=True)

    def network(self, estimator: Estimator) -> Network:
        with _lock:
            networks, key = _networks.setdefault(estimator, {}), (self.engine, self.use_gpu)
            if key not in networks:
                networks[key] = built(estimator, self.engine, self.use_gpu)
            return networks[key]

    def __call__(self, estimator: Estimator, data: Collection, pooled: bool = False) -> NDArray[np.float32]:
        """``Network.evaluate`` on all of ``data``, a block at a time."""
        fit, results, scores = estimator.trained, [], []
        support.check_tau(fit.inputs, data.tau, self.extrapolate)
        rng = np.random.default_rng(0) if self.derived else None
        largest_m = fit.support.largest_m if self.derived and fit.support else None
        # A block's activations take some tens of times its size.
        for sets in data.blocks(self.batchsize or max(data.sets_per_block // 16, 1)):
            prepared = fit.inputs.prepare(sets, rng, largest_m)
            if fit.support and not self.extrapolate:
                scores.append(fit.support.check(sets, prepared))
            results.append(self.network(estimator).evaluate(prepared.batch, pooled))
            sets.refuse(~np.isfinite(results[-1]).all(axis=1), "makes the network overflow; are its units right?")
        if scores:
            support.warn_of_scores(np.concatenate(scores))
        return np.concatenate(results)


def read(estimator: Estimator, Z: Any, X: Any, options: Options) -> tuple[Collection, bool]:
    """``Z`` in any form, as data sets in a row. True means that it is just one."""
    fit = estimator.trained
    replicate = fit.inputs.replicate

    def plain(z: Any) -> Any:
        dims = labelled.data_dims(z, replicate, fit.inputs.dims, options.get("dims"))
        z = labelled.replicated(z).transpose(..., labelled.REPLICATE, *dims).data
        return z.reshape(-1, *z.shape[-1 - len(dims) :])

    if labelled.is_labelled(Z):
        Z = plain(Z)
    elif isinstance(Z, list) and Z and all(map(labelled.is_labelled, Z)):
        Z = [data_set for z in Z for data_set in plain(z)]
    largest_m = fit.support.largest_m if fit.support else 1 if fit.inputs.ndim or not fit.inputs.deepset else 2
    data, single = any_form(Z, replicate, largest_m)
    return data.with_inputs(X, options.get("tau")), single


def over(
    estimator: Estimator,
    Z: Any,
    X: Any,
    options: Options,
    function: Callable[[Collection], NDArray],
    axes: Mapping[str, Any],
) -> Any:
    """``function`` of the data sets in ``Z``, shaped like ``Z``: with no K axis for one, and labelled for xarray."""
    if labelled.is_labelled(Z):
        inputs, seen = estimator.trained.inputs, estimator.trained.support
        dims = labelled.data_dims(Z, inputs.replicate, inputs.dims, options.get("dims"))
        if labelled.REPLICATE not in Z.dims and seen and seen.limits()[0, 0] > 1 and not options.get("extrapolate"):
            raise ValueError(
                f"the estimator was trained on m = {seen.ranges[0, 0]:g} replicates or more, but none of the "
                f"dimensions {Z.dims} is called {labelled.REPLICATE!r}; rename the one that runs over them"
            )
        return labelled.loop(function, Z, dims, X, options.get("tau"), axes)
    data, single = read(estimator, Z, X, options)
    result = function(data)
    return result[0] if single else result
