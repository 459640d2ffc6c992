"""What the built-in models share: a uniform prior on a box, and the reading of ``theta`` and ``m``."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..data.graphs import SpatialGraph
from ..data.tables import parameters

SampleSize = int | tuple[int, int]
Seed = np.random.Generator | int | None


class Model:
    """A model whose parameters have independent uniform priors on ``bounds``."""

    name: str
    """What a classifier calls it."""
    parameter_names: tuple[str, ...]
    """The names of the d parameters, in their order."""
    bounds: tuple[tuple[float, float], ...]
    """The range (lower, upper) of each parameter's prior."""

    def prior(self, K: int, rng: Seed = None) -> NDArray[np.float64]:
        """Draw parameter vectors from the prior. ``train`` takes this method as its ``sampler``.

        Args:
            K: How many to draw.
            rng: A numpy generator, or a seed.

        Returns:
            ``(K, d)``, with the columns in the order of ``parameter_names``.

        Examples:
            >>> from pyneuralestimators import models
            >>> models.W().prior(5, rng=1).shape
            (5, 2)
        """
        lower, upper = np.reshape(self.bounds, (-1, 2)).T
        return np.random.default_rng(rng).uniform(lower, upper, size=(K, len(lower)))

    def simulate(self, theta: ArrayLike, rng: Seed = None, m: SampleSize = 1) -> NDArray | list[NDArray] | SpatialGraph:
        """Draw one data set for each parameter vector. ``train`` takes this method as its ``simulator``.

        Args:
            theta: Parameter vectors ``(K, d)``.
            rng: A numpy generator, or a seed.
            m: The number of replicates in a data set, or an inclusive range from which each draws its own.

        Returns:
            ``(K, m, *replicate)``, or a list of K data sets if ``m`` is a range. At given sites, a ``SpatialGraph``.

        Examples:
            >>> from pyneuralestimators import models
            >>> model = models.W()
            >>> model.simulate(model.prior(5, rng=1), rng=1, m=100).shape
            (5, 100, 2)
        """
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
