"""The rules by which arrays get their initial values."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from .base import Shape, Slots


def initial_arrays(slots: Slots, rng: np.random.Generator) -> list[NDArray]:
    """Those of all the arrays but the ones that a network draws for itself."""
    arrays: list[NDArray] = []
    for index, (shape, rule) in enumerate(slots.arrays):
        if rule == "unorder":
            arrays.append(np.argsort(arrays[-1]) + 1)
        elif rule == "given":
            arrays.append(slots.given[index])
        elif rule != "own":
            arrays.append(_initial(shape, rule, rng))
    return arrays


def _initial(shape: Shape, rule: str, rng: np.random.Generator) -> NDArray:
    if rule == "glorot":
        return rng.uniform(-1, 1, shape) * math.sqrt(6 / (math.prod(shape[:-2]) * sum(shape[-2:])))
    if rule == "orthogonal":
        left, _, right = np.linalg.svd(rng.normal(size=shape), full_matrices=False)
        return left @ right
    if rule == "decay":  # Kernels that fall off with distance, each at its own rate.
        distance = np.sqrt(sum((axis - axis.mean()) ** 2 for axis in np.indices(shape[:-2])))[..., None, None]
        return 2 - np.geomspace(0.7, 3, shape[-1]) * (distance - 1) + 0.1 * rng.normal(size=shape)
    if rule == "contrast":  # Filters to be squared start as differences, which is where they nearly end.
        weights = rng.normal(size=shape) / math.sqrt(math.prod(shape[:-1]))
        level = weights.mean(axis=tuple(range(len(shape) - 2))) * (math.prod(shape[:-2]) > 1)
        return weights - level * np.linspace(1, 0, shape[-1]) ** 0.25
    if rule.startswith("apart "):  # So many means of components, which would stay alike if they began so.
        return 0.3 * rng.normal(size=shape) * (np.arange(shape[0]) < int(rule.split()[1]))
    if rule == "shrinkage":
        return rng.permutation(np.linspace(-1, 3, shape[0]))
    if rule == "order":
        return rng.permutation(shape[0]) + 1
    return np.full(shape, {"zeros": 0.0, "ones": 1.0}[rule])
