"""The bootstrap."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from .. import checks
from ..data.read import read
from ..data.resampling import Copier, replications, resampler
from ..data.sets import Collection, Sets
from ..data.simulators import for_model, split_output
from ..data.single import DRAW
from ..estimators import Ensemble, Estimator
from ..evaluation import Call, Options


def bootstrap(
    estimator: Estimator | Ensemble,
    Z: Any,
    B: int = 400,
    blocks: Any = None,
    X: Any = None,
    *,
    simulator: Callable[..., Any] | None = None,
    seed: Any = None,
    **options: Unpack[Options],
) -> Any:
    """Bootstrap estimates ``(B, d)`` for one data set. ``interval`` turns them into percentile intervals.

    - By default the replicates are resampled.
    - ``blocks`` has a label for each replicate. Whole blocks are drawn until there are m replicates.
    - ``simulator(theta, rng)`` makes it parametric: B data sets are simulated at the estimate, and given the gaps of
      ``Z``. It is passed the ``m`` of ``Z`` if it has such an argument, and may return ``(Z, X)``.
    - As in R, a list or array of several data sets is taken as the simulations of a parametric bootstrap. The further
      dimensions of an xarray are looped over, as everywhere.
    """
    call, B = Call("bootstrap", estimator, options), checks.integer("B", B, 2)
    if simulator is not None and blocks is not None:
        raise ValueError("pass blocks for a block bootstrap or simulator for a parametric one, not both")
    data, rng = call.read(Z, X), np.random.default_rng(seed)
    if blocks is not None:
        blocks = data.per_replicate(blocks, "blocks")

    def estimates(copies: Collection) -> NDArray:
        return call.group.point(call.run.unchecked(), copies)

    def draws(sets: Collection, rng: np.random.Generator) -> NDArray:
        centres = call.group.point(call.run, sets)  # This also checks the data.
        copier = resampler(blocks) if simulator is None else _simulating(call, simulator, centres)
        return replications(estimates, sets, B, copier, itertools.repeat(rng))

    if data.source is not None:
        return call.apply(draws, data, {DRAW: range(B), **call.estimates_axis}, rng)
    if len(data.sets) == 1:
        return draws(data.sets, rng)[0]
    if simulator is not None or blocks is not None:
        raise ValueError(f"a bootstrap with blocks or a simulator takes one data set; got {len(data.sets)}")
    return call.group.point(call.run, data.sets)


def _simulating(call: Call, simulator: Callable[..., Any], centres: NDArray) -> Copier:
    """Simulates at the estimate of each data set."""
    takes_m = "m" in inspect.signature(simulator).parameters
    centres = for_model(simulator, centres, call.first.names)

    def copier(k: int, one: Sets, count: int, rng: np.random.Generator) -> Collection:
        m, name = len(one.rows), "the simulator's output"
        Z, X = split_output(simulator(np.tile(centres[k], (count, 1)), rng, **({"m": m} if takes_m else {})))
        copies = read(Z, call.geometry, name=name, several=True, simulated=True, X=X).sets
        if len(copies) != count or (copies.m != m).any():
            raise ValueError(
                f"the simulator must give {count} data sets of m = {m} replicates, like Z; "
                f"got {len(copies)} with m from {copies.m.min()} to {copies.m.max()}"
            )
        values = copies.take(np.arange(count)).rows.reshape(count, *one.rows.shape)
        return replace(copies, Z=np.where(np.isnan(one.rows), np.nan, values))

    return copier
