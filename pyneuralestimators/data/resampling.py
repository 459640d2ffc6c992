"""Copies of a data set for the bootstrap, and a statistic of each."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ..seeds import Generators
from .collection import Collection
from .sets import SITE_VALUES, Sets, Unusable, block_values

Copier = Callable[[int, Sets, int, np.random.Generator], Collection]
"""Makes a number of copies of the k-th data set."""


def replications(
    statistic: Callable[[Collection], NDArray], data: Collection, B: int, copier: Copier, generators: Generators
) -> NDArray:
    """``(K, B, d)``. A copy has the inputs of its data set, such as ``X``, unless it comes with its own."""
    results = []
    for k, rng in zip(range(len(data)), generators, strict=False):
        one, parts = data.take(np.array([k])), []
        at_once = max(block_values() // (one.rows.size * (SITE_VALUES if one.sites else 1)), 1)
        for start in range(0, B, at_once):
            copies = copier(k, one, min(at_once, B - start), rng)
            inherited = one.inputs_of_copies(len(copies))
            copies = replace(copies, per_set={**inherited, **copies.per_set}, simulated=True)
            try:
                parts.append(statistic(copies))
            except Unusable as error:
                one.refuse(np.array([True]), f"has a bootstrap sample that {error.reason}")
        results.append(np.concatenate(parts))
    return np.array(results)


def resampler(blocks: NDArray | None = None) -> Copier:
    """Draws replicates with replacement, or whole ``blocks`` of them until there are m."""

    def copier(k: int, one: Sets, count: int, rng: np.random.Generator) -> Collection:
        values = one.only_values()
        m = len(values)
        problem = "has one replicate, so all resamples are equal; pass simulator= for a parametric bootstrap"
        one.refuse(np.array([m == 1]), problem)
        rows = rng.integers(m, size=(count, m)) if blocks is None else _whole_blocks(blocks, m, count, rng)
        return Collection.of(one.like(values[rows]), "the bootstrap samples")

    return copier


def _whole_blocks(blocks: NDArray, m: int, count: int, rng: np.random.Generator) -> NDArray:
    if blocks.shape != (m,):
        raise ValueError(f"blocks must have a label for each of the {m} replicates; got shape {blocks.shape}")
    labels, block = np.unique(blocks, return_inverse=True)
    if len(labels) < 2:
        raise ValueError("blocks names one block, so all resamples are equal")
    groups = [np.flatnonzero(block == j) for j in range(len(labels))]
    sizes = np.array([len(group) for group in groups])
    # One short block must not decide how many are drawn, so a sample that falls short draws again.
    enough = min(-(-m // sizes.min()), 2 * len(groups))
    result = np.empty((count, m), np.int64)
    for sample, chosen in zip(result, rng.integers(len(groups), size=(count, enough)), strict=True):
        while sizes[chosen].sum() < m:
            chosen = np.append(chosen, rng.integers(len(groups), size=enough))
        needed = np.searchsorted(np.cumsum(sizes[chosen]), m) + 1
        sample[:] = np.concatenate([groups[j] for j in chosen[:needed]])[:m]
    return result
