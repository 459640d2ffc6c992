"""Vecchia's conditioning: sites in an order, each with its nearest neighbours among those before it."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

ALL_PAIRS = 300
"""Among so many sites, it is quicker to measure every distance than to build trees."""
GOLDEN = (np.sqrt(5) - 1) / 2


def scattered_order(points: NDArray) -> NDArray[np.int64]:
    """An order in which every beginning is spread over the whole region, as in a random one.

    It follows from the distances to the origin, so it survives turning the points and listing them otherwise. Only
    where those tie do the coordinates decide.
    """
    outwards = np.lexsort((*points.T, np.vecdot(points, points)))
    return outwards[np.argsort(np.arange(len(points)) * GOLDEN % 1)]


def earlier_neighbours(points: NDArray, k: int) -> NDArray[np.int32]:
    """``(n, k)``: for each point, the nearest of those before it, nearest first, and −1 where it has too few."""
    from scipy.spatial import KDTree
    from scipy.spatial.distance import cdist

    result = np.full((len(points), k), -1, np.int32)
    done = min(len(points), ALL_PAIRS)
    squares = cdist(points[:done], points[:done], "sqeuclidean").astype(np.float32)
    # With a point's number in the low bits of its distance, one sort finds both and settles ties.
    keys = squares.view(np.int32) & ~511 | np.arange(done, dtype=np.int32)
    is_earlier = np.tri(done, k=-1, dtype=bool)
    keys[~is_earlier] = np.iinfo(np.int32).max
    count = min(k, done)
    result[:done, :count] = np.where(is_earlier[:, :count], np.sort(keys)[:, :count] & 511, -1)

    while done < len(points):
        own = np.arange(done, min(done + done // 4, len(points)))
        _, near = KDTree(points[: own[-1] + 1]).query(points[own], k + k // 2 + 3)
        is_earlier = near < own[:, None]
        earlier_first = np.argsort(~is_earlier, axis=1, kind="stable")[:, :k]
        result[own] = np.take_along_axis(np.where(is_earlier, near, -1), earlier_first, axis=1)
        done += len(own)
    return result


def conditioned(covariances: NDArray) -> tuple[NDArray, NDArray]:
    """The weights ``(k, N)`` that predict the last of k + 1 variables from the others, and the variance that is left.

    ``covariances`` is ``(k + 1, k + 1, N)``. Only its lower triangles are read, and they are overwritten.
    """
    factor, k = covariances, len(covariances) - 1
    for j in range(k + 1):
        column = factor[j:, j]
        column -= np.einsum("ian,an->in", factor[j:, :j], factor[j, :j])
        column /= np.sqrt(column[0])

    weights = factor[k, :k]
    for j in reversed(range(k)):
        weights[j] -= np.einsum("an,an->n", factor[j + 1 : k, j], weights[j + 1 :])
        weights[j] /= factor[j, j]
    return weights, factor[k, k] ** 2
