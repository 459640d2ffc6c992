"""Draws from a posterior or ratio estimator, log densities and log ratios."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import NDArray

from .. import checks
from ..data.collection import Collection
from ..data.single import DRAW, Draws
from ..data.tables import PARAMETER, parameters
from ..estimators import Ensemble, Estimator
from ..estimators.drawn import noted
from ..estimators.posterior import log_posteriors
from ..estimators.ratio import log_ratios
from ..evaluation import Call, Evaluator, Options

if TYPE_CHECKING:
    import xarray as xr


def sampleposterior(
    estimator: Estimator | Ensemble,
    Z: Any,
    N: int = 1000,
    X: Any = None,
    *,
    grid: Any = None,
    logprior: Callable[[NDArray], NDArray] | None = None,
    seed: Any = None,
    **options: Unpack[Options],
) -> Any:
    """``N`` posterior draws for each data set, ``(K, N, d)``. None leaves the estimator's bounds.

    A ratio estimator resamples the prior draws that it kept from training, with the ratios as weights. Given a
    ``grid`` ``(G, d)``, it resamples those points, each weighted also by the prior mass of its cell: that of the
    training prior, or ``exp(logprior(grid))`` times the cell's volume, for which the grid must be a product of axes.
    """
    call, N = Call("sampleposterior", estimator, options), checks.integer("N", N)
    sampler = call.first.sampler(call.group, grid, logprior)

    def draws(run: Evaluator, data: Collection, rng: np.random.Generator) -> NDArray:
        return np.array(list(noted(sampler(run, data, N, itertools.repeat(rng)), run)))

    return call.apply(draws, call.read(Z, X), {DRAW: range(N), **call.estimates_axis}, np.random.default_rng(seed))


def logposterior(estimator: Estimator | Ensemble, Z: Any, theta: Any, X: Any = None, **options: Unpack[Options]) -> Any:
    """``log q(θ | Z)`` for each data set and each row of ``theta`` ``(G, d)``, as ``(K, G)``.

    It is the density of ``sampleposterior``'s draws, in the units of the parameters, and −∞ on and beyond their bounds.
    A labelled result has the dimension ``point``, with the labels of the rows of ``theta``.
    """
    call = Call("logposterior", estimator, options)
    points = parameters(theta, "theta", call.first.names)

    def densities(run: Evaluator, data: Collection) -> NDArray:
        return log_posteriors(call.group, run, data, points.values)

    return call.apply(densities, call.read(Z, X), {"point": points.row_labels})


def logratio(estimator: Estimator | Ensemble, Z: Any, grid: Any, X: Any = None, **options: Unpack[Options]) -> Any:
    """``log p(Z | θ) − log p(Z)`` for each data set and each row of ``grid`` ``(G, d)``, as ``(K, G)``.

    A labelled result has the dimension ``point``, with the labels of the grid's rows.
    """
    call = Call("logratio", estimator, options)
    points = parameters(grid, "grid", call.first.names)
    call.first.check_truth(points.values, "grid", bounded=not call.run.extrapolate)

    def ratios(run: Evaluator, data: Collection) -> NDArray:
        return np.array(list(log_ratios(call.group, run, data, points.values)))

    return call.apply(ratios, call.read(Z, X), {"point": points.row_labels})


def todatatree(draws: Any, parameter_names: Any = None) -> xr.DataTree:
    """Draws from ``sampleposterior`` as the ``posterior`` group of a tree, with one chain, which ArviZ reads.

    Before ArviZ 1.0, pass the tree through ``arviz.from_datatree``.

    Each parameter is a variable. The draws for several data sets have the dimension ``dataset``, or those of the
    xarray that they came from.
    """
    import xarray as xr

    found = Draws.read(draws, parameter_names).as_xarray()
    posterior = found.expand_dims(chain=[0]).transpose("chain", DRAW, ...).to_dataset(PARAMETER)
    return xr.DataTree.from_dict({"posterior": posterior})
