"""The bootstrap."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import checks
from ..data.aliases import AnyData, Array, PlainData, Result, Seed, Table
from ..data.collection import Collection
from ..data.graphs import for_user
from ..data.resampling import replications, resampler
from ..data.sets import Sets
from ..data.single import DRAW
from ..data.tables import vector
from ..estimators import Ensemble, Estimator
from ..evaluation import Call, Evaluator, Options
from .simulating import Lookalikes

if TYPE_CHECKING:
    import xarray as xr

Statistic = Callable[[Any], Table]
"""Gives the set-level inputs of one data set."""


@overload
def bootstrap(
    estimator: Estimator | Ensemble,
    Z: PlainData,
    B: int = 400,
    blocks: ArrayLike | None = None,
    X: Statistic | Table | None = None,
    *,
    fixed_X: bool = False,
    simulator: Callable[..., Any] | None = None,
    simulator_args: Sequence[Any] | None = None,
    simulator_kwargs: Mapping[str, Any] | None = None,
    seed: Seed = None,
    **options: Unpack[Options],
) -> Array: ...
@overload
def bootstrap(
    estimator: Estimator | Ensemble,
    Z: xr.DataArray,
    B: int = 400,
    blocks: ArrayLike | None = None,
    X: Statistic | Table | None = None,
    *,
    fixed_X: bool = False,
    simulator: Callable[..., Any] | None = None,
    simulator_args: Sequence[Any] | None = None,
    simulator_kwargs: Mapping[str, Any] | None = None,
    seed: Seed = None,
    **options: Unpack[Options],
) -> xr.DataArray: ...
@overload
def bootstrap(
    estimator: Estimator | Ensemble,
    Z: AnyData,
    B: int = 400,
    blocks: ArrayLike | None = None,
    X: Statistic | Table | None = None,
    *,
    fixed_X: bool = False,
    simulator: Callable[..., Any] | None = None,
    simulator_args: Sequence[Any] | None = None,
    simulator_kwargs: Mapping[str, Any] | None = None,
    seed: Seed = None,
    **options: Unpack[Options],
) -> Result: ...
def bootstrap(
    estimator: Estimator | Ensemble,
    Z: AnyData,
    B: int = 400,
    blocks: ArrayLike | None = None,
    X: Statistic | Table | None = None,
    *,
    fixed_X: bool = False,
    simulator: Callable[..., Any] | None = None,
    simulator_args: Sequence[Any] | None = None,
    simulator_kwargs: Mapping[str, Any] | None = None,
    seed: Seed = None,
    **options: Unpack[Options],
) -> Result:
    """Estimates from many copies of one data set, which show how much the estimate varies.

    By default a copy is made by drawing m replicates with replacement. ``interval`` turns the result into percentile
    intervals. They do not allow for the estimator's pull towards the prior, so they often cover too little;
    ``calibrate`` mends that.

    Args:
        estimator: A trained point estimator or classifier, or an ensemble of them.
        Z: One data set ``(m, *replicate)``. As in R, a list or array of several data sets is taken to be the copies
            themselves, and each gives one estimate. The further dimensions of an xarray are looped over.
        B: The number of copies.
        blocks: A label for each replicate, ``(m,)``, such as its year. Whole blocks are then drawn until there are m
            replicates, which keeps the dependence within a block.
        X: The set-level inputs ``(q,)``, if the estimator was trained with any. If they are computed from the data,
            pass the function that does so, from ``(m, *replicate)`` to ``(q,)``, or a simulator that returns
            ``(Z, X)``.
        fixed_X: Pass ``True`` if ``X`` does not depend on the data, as for a covariate. Every copy then has the same
            ``X``.
        simulator: A function ``simulator(theta, rng)``, as in ``train``, for a parametric bootstrap. The copies are
            then simulated at the estimate, with the m and the gaps of ``Z``.
        simulator_args: Further positional arguments for the simulator.
        simulator_kwargs: Further keyword arguments for the simulator.
        seed: An integer or a numpy generator, which makes the result repeatable.
        **options: ``tau``, ``dims``, ``extrapolate``, ``batchsize``, ``use_gpu`` and ``engine``, as in ``estimate``.

    Returns:
        The d estimates from each copy, ``(B, d)``, or a classifier's M probabilities, ``(B, M)``. An xarray gives an
        xarray with the dimensions ``draw`` and ``parameter`` or ``model``.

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
        >>> estimates = ne.bootstrap(estimator, np.linspace(-1, 3, 20), B=200, seed=1)
        >>> estimates.shape, ne.interval(estimates).shape
        ((200, 1), (1, 2))
    """
    call, B = Call("bootstrap", estimator, options), checks.integer("B", B, 2)
    if simulator is not None and blocks is not None:
        raise ValueError("pass blocks for a block bootstrap or simulator for a parametric one, not both")
    statistic = X if callable(X) else None
    data, rng = call.read(Z, None if statistic else X), np.random.default_rng(seed)
    resample = resampler(None if blocks is None else data.per_replicate(blocks, "blocks"))
    lookalikes = None if simulator is None else Lookalikes(call, simulator, simulator_args, simulator_kwargs)

    def with_X(sets: Collection) -> Collection:
        if statistic is None:
            return sets
        names = call.geometry.x_names
        values = sets.map(lambda z: vector(statistic(for_user(z)), "the result of X", names))
        return replace(sets, per_set={**sets.per_set, "X": np.array(values)})

    def estimates(copies: Collection) -> NDArray:
        return call.group.point(call.run.unchecked(), copies)

    def draws(run: Evaluator, sets: Collection, rng: np.random.Generator) -> NDArray:
        sets = with_X(sets)
        centres = call.group.point(run, sets)  # This also checks the data.

        def copier(k: int, one: Sets, count: int, rng: np.random.Generator) -> Collection:
            if lookalikes:
                copies = with_X(lookalikes(one, np.tile(centres[k], (count, 1)), rng))
            else:
                copies = with_X(resample(k, one, count, rng))
            _check_X("X" in one.per_set, "X" in copies.per_set, fixed_X)
            return copies

        return replications(estimates, sets, B, copier, itertools.repeat(rng))

    if data.source is not None:
        return call.apply(draws, data, {DRAW: range(B), **call.estimates_axis}, rng)
    if len(data.sets) == 1:
        return call.checked(draws, data.sets, rng)[0]
    if simulator is not None or blocks is not None:
        raise ValueError(f"a bootstrap with blocks or a simulator takes one data set; got {len(data.sets)}")
    return call.on_simulations(call.group.point, with_X(data.sets))[0]


def _check_X(needed: bool, recomputed: bool, fixed: bool) -> None:
    if recomputed and fixed:
        raise ValueError("fixed_X=True, but X is a function or the simulator gives its own X; leave one of them out")
    if needed and not (recomputed or fixed):
        raise ValueError(
            "the bootstrap must know how X changes with the data, or its intervals are too short. If X is computed "
            "from the data, pass that function as X, or a simulator that returns (Z, X). If not, pass fixed_X=True"
        )
