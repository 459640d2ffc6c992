"""The bootstrap."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from .. import checks
from ..data.collection import Collection
from ..data.graphs import for_user
from ..data.resampling import replications, resampler
from ..data.sets import Sets
from ..data.single import DRAW
from ..data.tables import vector
from ..estimators import Ensemble, Estimator
from ..evaluation import Call, Evaluator, Options
from .simulating import Lookalikes


def bootstrap(
    estimator: Estimator | Ensemble,
    Z: Any,
    B: int = 400,
    blocks: Any = None,
    X: Any = None,
    *,
    fixed_X: bool = False,
    simulator: Callable[..., Any] | None = None,
    simulator_args: Sequence[Any] | None = None,
    simulator_kwargs: Mapping[str, Any] | None = None,
    seed: Any = None,
    **options: Unpack[Options],
) -> Any:
    """Bootstrap estimates ``(B, d)`` for one data set. ``interval`` turns them into percentile intervals.

    - By default the replicates are resampled.
    - ``blocks`` has a label for each replicate. Whole blocks are drawn until there are m replicates.
    - ``simulator`` makes it parametric: B data sets are simulated at the estimate, with the m and the gaps of ``Z``.
      It is one that ``train`` takes, with any ``simulator_args`` and ``simulator_kwargs``.
    - As in R, a list or array of several data sets is taken as the simulations of a parametric bootstrap. The further
      dimensions of an xarray are looped over, as everywhere.

    An ``X`` that is computed from the data must be computed again for each sample. Pass the function that does so, from
    one data set ``(m, *replicate)`` to ``(q,)``, or a simulator that returns ``(Z, X)``. For an ``X`` that does not
    depend on the data, such as a covariate, pass ``fixed_X=True``.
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
