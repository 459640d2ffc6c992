"""What the built-in models share: a uniform prior on a box, and the reading of ``theta`` and ``m``."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..data.tables import parameters

SampleSize = int | tuple[int, int]


class Model:
    """A model whose parameters have independent uniform priors on ``bounds``."""

    name: str
    """What a classifier calls it."""
    parameter_names: tuple[str, ...]
    bounds: tuple[tuple[float, float], ...]

    def prior(self, K: int, rng: np.random.Generator | int | None = None) -> NDArray[np.float64]:
        """Draw ``K`` parameter vectors, shaped ``(K, d)``."""
        lower, upper = np.reshape(self.bounds, (-1, 2)).T
        return np.random.default_rng(rng).uniform(lower, upper, size=(K, len(lower)))

    def simulate(self, theta: ArrayLike, rng: np.random.Generator | int | None = None, m: SampleSize = 1) -> Any:
        """``(K, m, *replicate)``, or a list of K data sets if ``m`` is an inclusive range."""
        raise NotImplementedError

    def _parameters(self, theta: ArrayLike) -> NDArray[np.float64]:
        """Read ``theta`` as ``(K, d)``. A vector is K values when d = 1, and else one parameter vector."""
        names = self.parameter_names
        return parameters(theta, "theta", names, d=len(names), may_be_empty=True).values


def sample_sizes(m: SampleSize, K: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """The number of replicates in each of ``K`` data sets: ``m``, or uniform on the inclusive range ``m``."""
    ends = np.atleast_1d(m)
    if ends.shape not in ((1,), (2,)) or ends.dtype.kind not in "iu" or not 1 <= ends[0] <= ends[-1]:
        raise ValueError(f"m must be a positive integer or an inclusive range (low, high) of them; got {m!r}")
    return rng.integers(ends[0], ends[-1], size=K, endpoint=True)
