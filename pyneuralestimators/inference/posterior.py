"""Draws from a posterior or ratio estimator, log densities and log ratios."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import checks
from ..data.aliases import AnyData, Array, PlainData, Result, Seed, Table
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


@overload
def sampleposterior(
    estimator: Estimator | Ensemble,
    Z: PlainData,
    N: int = 1000,
    X: Table | None = None,
    *,
    grid: Table | None = None,
    logprior: Callable[[Array], ArrayLike] | None = None,
    seed: Seed = None,
    **options: Unpack[Options],
) -> Array: ...
@overload
def sampleposterior(
    estimator: Estimator | Ensemble,
    Z: xr.DataArray,
    N: int = 1000,
    X: Table | None = None,
    *,
    grid: Table | None = None,
    logprior: Callable[[Array], ArrayLike] | None = None,
    seed: Seed = None,
    **options: Unpack[Options],
) -> xr.DataArray: ...
@overload
def sampleposterior(
    estimator: Estimator | Ensemble,
    Z: AnyData,
    N: int = 1000,
    X: Table | None = None,
    *,
    grid: Table | None = None,
    logprior: Callable[[Array], ArrayLike] | None = None,
    seed: Seed = None,
    **options: Unpack[Options],
) -> Result: ...
def sampleposterior(
    estimator: Estimator | Ensemble,
    Z: AnyData,
    N: int = 1000,
    X: Table | None = None,
    *,
    grid: Table | None = None,
    logprior: Callable[[Array], ArrayLike] | None = None,
    seed: Seed = None,
    **options: Unpack[Options],
) -> Result:
    """Draws from the posterior of each data set. None of them leaves the estimator's bounds.

    A posterior estimator draws directly from the distribution that it has learned. A ratio estimator resamples draws
    from the prior that it kept from training, with the ratios as weights, and makes more where those are too few.

    Args:
        estimator: A trained posterior or ratio estimator, or an ensemble of them.
        Z: The data: K data sets of m replicates as ``(K, m, *replicate)`` or a list, or one data set. ``estimate``
            describes the other forms.
        N: The number of draws for each data set.
        X: The set-level inputs ``(K, q)``, such as covariates, if the estimator was trained with any.
        grid: For a ratio estimator, G points ``(G, d)`` to resample in place of the prior's draws. Each is weighted by
            its ratio and by the prior mass of the cell around it.
        logprior: A function from ``grid`` to the log density ``(G,)`` of a prior, which replaces the prior of training.
            The grid must then hold each combination of the values of its columns once.
        seed: An integer or a numpy generator, which makes the result repeatable.
        **options: ``tau``, ``dims``, ``extrapolate``, ``batchsize``, ``use_gpu`` and ``engine``, as in ``estimate``.

    Returns:
        The draws of the d parameters, ``(K, N, d)``, with no K axis for one data set. An xarray gives an xarray with
        the dimensions ``draw`` and ``parameter``.

    Examples:
        >>> import numpy as np
        >>> import pyneuralestimators as ne
        >>> def sampler(K, rng):
        ...     return rng.normal(size=(K, 1))
        >>> def simulator(theta, rng):
        ...     return rng.normal(theta, 1, (len(theta), 20))
        >>> estimator = ne.PosteriorEstimator(ne.nn.mlp())
        >>> estimator = ne.train(
        ...     estimator, sampler=sampler, simulator=simulator, K=200, epochs=1, seed=1, verbose=False)
        >>> Z = simulator([[-1], [0], [1]], np.random.default_rng(2))
        >>> ne.sampleposterior(estimator, Z, N=500, seed=1).shape
        (3, 500, 1)
    """
    call, N = Call("sampleposterior", estimator, options), checks.integer("N", N)
    sampler = call.first.sampler(call.group, grid, logprior)

    def draws(run: Evaluator, data: Collection, rng: np.random.Generator) -> NDArray:
        return np.array(list(noted(sampler(run, data, N, itertools.repeat(rng)), run)))

    return call.apply(draws, call.read(Z, X), {DRAW: range(N), **call.estimates_axis}, np.random.default_rng(seed))


@overload
def logposterior(
    estimator: Estimator | Ensemble, Z: PlainData, theta: Table, X: Table | None = None, **options: Unpack[Options]
) -> Array: ...
@overload
def logposterior(
    estimator: Estimator | Ensemble, Z: xr.DataArray, theta: Table, X: Table | None = None, **options: Unpack[Options]
) -> xr.DataArray: ...
@overload
def logposterior(
    estimator: Estimator | Ensemble, Z: AnyData, theta: Table, X: Table | None = None, **options: Unpack[Options]
) -> Result: ...
def logposterior(
    estimator: Estimator | Ensemble, Z: AnyData, theta: Table, X: Table | None = None, **options: Unpack[Options]
) -> Result:
    """The logarithm of the estimated posterior density, ``log q(θ | Z)``.

    This is the density of the draws of ``sampleposterior``, in the units of the parameters. It is −∞ on and beyond
    their bounds.

    Args:
        estimator: A trained posterior estimator, or an ensemble of them, whose densities are averaged.
        Z: The data: K data sets of m replicates as ``(K, m, *replicate)`` or a list, or one data set. ``estimate``
            describes the other forms.
        theta: The G parameter vectors ``(G, d)`` at which to find the density. Each is paired with every data set.
        X: The set-level inputs ``(K, q)``, such as covariates, if the estimator was trained with any.
        **options: ``tau``, ``dims``, ``extrapolate``, ``batchsize``, ``use_gpu`` and ``engine``, as in ``estimate``.

    Returns:
        The log densities ``(K, G)``, with no K axis for one data set. An xarray gives an xarray with the dimension
        ``point``, which has the labels of the rows of ``theta``.

    Examples:
        >>> import numpy as np
        >>> import pyneuralestimators as ne
        >>> def sampler(K, rng):
        ...     return rng.normal(size=(K, 1))
        >>> def simulator(theta, rng):
        ...     return rng.normal(theta, 1, (len(theta), 20))
        >>> estimator = ne.PosteriorEstimator(ne.nn.mlp())
        >>> estimator = ne.train(
        ...     estimator, sampler=sampler, simulator=simulator, K=200, epochs=1, seed=1, verbose=False)
        >>> theta = np.arange(-10, 10, 0.01)[:, None]
        >>> density = np.exp(ne.logposterior(estimator, np.linspace(-1, 3, 20), theta))
        >>> density.shape, round(float(density.sum() * 0.01), 2)  # It integrates to one.
        ((2000,), 1.0)
    """
    call = Call("logposterior", estimator, options)
    points = parameters(theta, "theta", call.first.names)

    def densities(run: Evaluator, data: Collection) -> NDArray:
        return log_posteriors(call.group, run, data, points.values)

    return call.apply(densities, call.read(Z, X), {"point": points.row_labels})


@overload
def logratio(
    estimator: Estimator | Ensemble, Z: PlainData, grid: Table, X: Table | None = None, **options: Unpack[Options]
) -> Array: ...
@overload
def logratio(
    estimator: Estimator | Ensemble, Z: xr.DataArray, grid: Table, X: Table | None = None, **options: Unpack[Options]
) -> xr.DataArray: ...
@overload
def logratio(
    estimator: Estimator | Ensemble, Z: AnyData, grid: Table, X: Table | None = None, **options: Unpack[Options]
) -> Result: ...
def logratio(
    estimator: Estimator | Ensemble, Z: AnyData, grid: Table, X: Table | None = None, **options: Unpack[Options]
) -> Result:
    """The logarithm of the likelihood-to-evidence ratio, ``log p(Z | θ) − log p(Z)``.

    The evidence ``p(Z)`` does not depend on θ, so for one data set this is the log likelihood up to a constant. Adding
    the log density of the prior of training gives the log posterior.

    Args:
        estimator: A trained ratio estimator, or an ensemble of them, whose log ratios are averaged.
        Z: The data: K data sets of m replicates as ``(K, m, *replicate)`` or a list, or one data set. ``estimate``
            describes the other forms.
        grid: The G parameter vectors ``(G, d)`` at which to find the ratio. Each is paired with every data set, and
            must be within the estimator's bounds.
        X: The set-level inputs ``(K, q)``, such as covariates, if the estimator was trained with any.
        **options: ``tau``, ``dims``, ``extrapolate``, ``batchsize``, ``use_gpu`` and ``engine``, as in ``estimate``.

    Returns:
        The log ratios ``(K, G)``, with no K axis for one data set. An xarray gives an xarray with the dimension
        ``point``, which has the labels of the rows of ``grid``.

    Examples:
        >>> import numpy as np
        >>> import pyneuralestimators as ne
        >>> def sampler(K, rng):
        ...     return rng.normal(size=(K, 1))
        >>> def simulator(theta, rng):
        ...     return rng.normal(theta, 1, (len(theta), 20))
        >>> estimator = ne.RatioEstimator(ne.nn.mlp())
        >>> estimator = ne.train(
        ...     estimator, sampler=sampler, simulator=simulator, K=200, epochs=1, seed=1, verbose=False)
        >>> Z = simulator([[-1], [0], [1]], np.random.default_rng(2))
        >>> ne.logratio(estimator, Z, np.linspace(-2, 2, 50)[:, None]).shape
        (3, 50)
    """
    call = Call("logratio", estimator, options)
    points = parameters(grid, "grid", call.first.names)
    call.first.check_truth(points.values, "grid", bounded=not call.run.extrapolate)

    def ratios(run: Evaluator, data: Collection) -> NDArray:
        return np.array(list(log_ratios(call.group, run, data, points.values)))

    return call.apply(ratios, call.read(Z, X), {"point": points.row_labels})


def todatatree(draws: Table, parameter_names: Sequence[str] | None = None) -> xr.DataTree:
    """Posterior draws in the form that ArviZ reads.

    Before ArviZ 1.0, pass the result through ``arviz.from_datatree``.

    Args:
        draws: N draws of d parameters from ``sampleposterior``, as ``(N, d)``, ``(K, N, d)``, a table or an xarray.
        parameter_names: The d names, such as ``estimator.parameter_names``. A table or an xarray brings its own.

    Returns:
        A tree whose group ``posterior`` has a variable for each parameter, with the dimensions ``chain``, of length
        one, and ``draw``. The draws for K data sets also have the dimension ``dataset``, or those of their xarray.

    Examples:
        >>> import numpy as np
        >>> import pyneuralestimators as ne
        >>> draws = np.random.default_rng(1).normal(size=(1000, 2))
        >>> tree = ne.todatatree(draws, ["mu", "sigma"])
        >>> tree["posterior"]["mu"].dims, tree["posterior"]["mu"].shape
        (('chain', 'draw'), (1, 1000))
    """
    import xarray as xr

    found = Draws.read(draws, parameter_names).as_xarray()
    posterior = found.expand_dims(chain=[0]).transpose("chain", DRAW, ...).to_dataset(PARAMETER)
    return xr.DataTree.from_dict({"posterior": posterior})
