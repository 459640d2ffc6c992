"""The bootstrap."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from .. import checks
from ..data import labelled
from ..data.sets import BLOCK_VALUES, Collection, Sets, same_replicate, several
from ..estimators.base import Ensemble, Estimator, ModelClassifier, PointEstimator, members_of
from ..evaluation import Evaluator, Options, over, read
from .estimate import estimates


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
      ``Z``. The simulator is passed the ``m`` of ``Z`` if it has such an argument.
    - As in R, a list or array of several data sets is taken as the simulations of a parametric bootstrap. The further
      dimensions of an xarray are looped over, as everywhere.
    """
    members = members_of(estimator, PointEstimator, ModelClassifier, function="bootstrap")
    evaluator, B = Evaluator.of(members, options), checks.integer("B", B, 2)
    if simulator is not None and blocks is not None:
        raise ValueError("pass blocks for a block bootstrap or simulator for a parametric one, not both")
    rng = np.random.default_rng(seed)

    def function(data: Collection) -> NDArray:
        return np.array([values for _, values in replications(estimator, evaluator, data, B, rng, blocks, simulator)])

    if labelled.is_labelled(Z):
        axis = "model" if isinstance(members[0], ModelClassifier) else "parameter"
        return over(members[0], Z, X, options, function, {"draw": range(B), axis: members[0].names})
    data, _ = read(members[0], Z, X, options)
    if len(data) == 1:
        return function(data)[0]
    if simulator is not None or blocks is not None:
        raise ValueError(f"a bootstrap with blocks or a simulator takes one data set; got {len(data)}")
    return estimates(estimator, evaluator, data)


def replications(
    estimator: Estimator | Ensemble,
    evaluator: Evaluator,
    data: Collection,
    B: int,
    rng: np.random.Generator | None,
    blocks: Any = None,
    simulator: Callable[..., Any] | None = None,
) -> list[tuple[NDArray, NDArray]]:
    """For each data set, its estimate and B bootstrap estimates. With no ``rng``, each gets the same random numbers."""
    results = []
    for k, centre in enumerate(estimates(estimator, evaluator, data)):
        one, source, parts = data.take(np.array([k])), rng or np.random.default_rng(0), []
        size = max(BLOCK_VALUES // one.rows.size, 1)
        for count in np.diff([*range(0, B, size), B]):
            if simulator is None:
                copies = several(one.rows[_resample(one, count, blocks, source)], "the bootstrap samples")
            else:
                copies = _simulate(one, np.tile(centre, (count, 1)), simulator, source)
            tau = None if one.tau is None else np.repeat(one.tau, count)
            copies = replace(copies, X=np.repeat(one.X, count, axis=0), tau=tau)
            parts.append(estimates(estimator, evaluator.unchecked(), copies))
        results.append((centre, np.concatenate(parts)))
    return results


def _resample(one: Sets, B: int, blocks: Any, rng: np.random.Generator) -> NDArray:
    m = len(one.rows)
    one.refuse(one.m == 1, "has one replicate, so all resamples are equal; pass simulator= for a parametric bootstrap")
    if blocks is None:
        return rng.integers(m, size=(B, m))
    if np.shape(blocks) != (m,):
        raise ValueError(f"blocks must have a label for each of the {m} replicates; got shape {np.shape(blocks)}")
    labels, block = np.unique(np.asarray(blocks), return_inverse=True)
    if len(labels) < 2:
        raise ValueError("blocks names one block, so all resamples are equal")
    groups = [np.flatnonzero(block == j) for j in range(len(labels))]
    enough = -(-m // min(map(len, groups)))
    return np.array(
        [np.concatenate([groups[j] for j in row])[:m] for row in rng.integers(len(groups), size=(B, enough))]
    )


def _simulate(one: Sets, theta: NDArray, simulator: Callable[..., Any], rng: np.random.Generator) -> Collection:
    m = len(one.rows)
    size = {"m": m} if "m" in inspect.signature(simulator).parameters else {}
    copies = several(simulator(theta, rng, **size), "the simulator's output")
    same_replicate(copies, one.rows.shape[1:])
    if len(copies) != len(theta) or (copies.m != m).any():
        raise ValueError(
            f"the simulator must give {len(theta)} data sets of m = {m} replicates, like Z; "
            f"got {len(copies)} with m from {copies.m.min()} to {copies.m.max()}"
        )
    return replace(copies, Z=np.where(np.isnan(one.rows), np.nan, copies.Z))
