"""Kriging from a few dozen observations for each place, for data that are too many for a dense matrix.

The nearest observations alone would all lie on one side of a wide gap. So each place also takes some on the gap's
other shores, and the nearest of ever thinner random samples of them all. The variance is exactly that of the resulting
predictor, and so is never below that of kriging from all the data.
"""

from __future__ import annotations

import numpy as np

from .covariance import Array, Covariance

NEAREST, FURTHER, THINNING = 16, 8, 6
"""So many of all the observations are used, and so many more each time that they are thinned by this factor."""
AROUND = np.exp(2j * np.pi * np.arange(32) * 0.381966) * np.geomspace(1.2, 4, 32)
"""A spiral of offsets in the plane, in units of the distance to the data. The observation nearest to each is used."""
AT_ONCE = 128


def krige(covariance: Covariance, points: Array, observed: Array, places: Array) -> tuple[Array, Array]:
    """The means ``(m, p)`` and the variances ``(p,)`` at ``places``, from mean-zero fields at ``points``."""
    from scipy.spatial import KDTree

    points, places = covariance.stretched(points), covariance.stretched(places)
    rest, groups = np.random.default_rng(0).permutation(len(points)), []
    tree = KDTree(points)
    distances, nearest = tree.query(places, range(1, min(NEAREST, len(points)) + 1))
    spiral = np.pad(np.column_stack([AROUND.real, AROUND.imag]), [(0, 0), (0, points.shape[1] - 2)])
    groups.append(tree.query(places[:, None] + distances[:, -1, None, None] * spiral)[1])
    while len(rest := rest[: len(rest) // THINNING]) >= FURTHER:
        groups.append(rest[KDTree(points[rest]).query(places, FURTHER)[1]])
    chosen = np.sort(np.hstack([nearest, *groups]), axis=1)
    is_new = np.diff(chosen, axis=1, prepend=-1) > 0

    total, identity = covariance.variance + covariance.nugget, np.eye(chosen.shape[1])
    means, variances = np.empty((len(observed), len(places))), np.empty(len(places))
    for start in range(0, len(places), AT_ONCE):
        part = slice(start, start + AT_ONCE)
        offsets, used = points[chosen[part]] - places[part, None], is_new[part]
        squares = np.vecdot(offsets, offsets)
        between = np.sqrt(np.maximum(squares[:, :, None] + squares[:, None] - 2 * offsets @ offsets.mT, 0))
        matrices = covariance.signal(between) * (used[:, :, None] & used[:, None]) * (1 - identity)
        across = covariance.signal(np.sqrt(squares)) * used
        weights = np.linalg.solve(matrices + (1 + 1e-10) * total * identity, across[..., None])[..., 0]
        means[:, part] = np.vecdot(observed[:, chosen[part]], weights)
        variances[part] = total - np.vecdot(weights, across)
    return means, np.maximum(variances, 0)
