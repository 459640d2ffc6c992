"""Random layouts of sites, for training an estimator that serves any of them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .base import SampleSize, sample_sizes


@dataclass(frozen=True)
class Layouts:
    """Sites in a rectangle, from uniform to strongly clustered. ``layouts(K, rng)`` gives K arrays ``(n, 2)``.

    Args:
        n: The number of sites, or an inclusive range from which each layout draws it.
        size: The side of a square, or the width and height of a rectangle, in the units of the real coordinates.
        clustering: The share of the sites that lie in clusters, or a range from which each layout draws it. A layout
            has 3 to 30 Gaussian clusters, whose standard deviation is 2% to 10% of the side.

    Examples:
        >>> [sites.shape for sites in Layouts(50)(2, rng=1)]
        [(50, 2), (50, 2)]
    """

    n: SampleSize = (100, 300)
    size: float | tuple[float, float] = 1.0
    clustering: float | tuple[float, float] = (0.0, 1.0)

    def __post_init__(self) -> None:
        n, size, clustering = (np.atleast_1d(value) for value in (self.n, self.size, self.clustering))
        if n.shape not in ((1,), (2,)) or n.dtype.kind not in "iu" or not 3 <= n[0] <= n[-1]:
            raise ValueError(f"n must be an integer of at least 3, or a range (low, high) of them; got {self.n!r}")
        if size.shape not in ((1,), (2,)) or not (np.isfinite(size) & (size > 0)).all():
            raise ValueError(f"size must be a positive number, or a pair (width, height); got {self.size!r}")
        if clustering.shape not in ((1,), (2,)) or not 0 <= clustering[0] <= clustering[-1] <= 1:
            raise ValueError(f"clustering must be a share in [0, 1], or a range within that; got {self.clustering!r}")

    def __call__(self, K: int, rng: np.random.Generator | int | None = None) -> list[NDArray[np.float64]]:
        rng = np.random.default_rng(rng)
        return [self._one(n, rng) for n in sample_sizes(self.n, K, rng)]

    def _one(self, n: int, rng: np.random.Generator) -> NDArray[np.float64]:
        size, shares = np.broadcast_to(self.size, 2), np.atleast_1d(self.clustering)
        sites = rng.uniform(0, size, (n, 2))
        clustered = rng.random(n) < rng.uniform(shares[0], shares[-1])
        centres = rng.uniform(0, size, (round(3 * 10 ** rng.random()), 2))
        spread = 0.02 * 5 ** rng.random() * np.sqrt(size.prod())
        around = rng.normal(rng.choice(centres, clustered.sum()), spread)
        sites[clustered] = size - np.abs(size - around % (2 * size))  # They are reflected at the edges.
        return sites
