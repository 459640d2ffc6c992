"""What the built-in models share: a uniform prior on a box, and the reading of ``theta`` and ``m``."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, NDArray

SampleSize = int | tuple[int, int]


class Model:
    """A model whose parameters have independent uniform priors on ``bounds``."""

    parameter_names: tuple[str, ...]
    bounds: tuple[tuple[float, float], ...]

    def prior(self, K: int, rng: np.random.Generator | int | None = None) -> NDArray[np.float64]:
        """Draw ``K`` parameter vectors, shaped ``(K, d)``."""
        lower, upper = np.reshape(self.bounds, (-1, 2)).T
        return np.random.default_rng(rng).uniform(lower, upper, size=(K, len(lower)))

    def _parameters(self, theta: ArrayLike) -> NDArray[np.float64]:
        """Read ``theta`` as ``(K, d)``. A vector is K values when d = 1, and else one parameter vector."""
        d = len(self.parameter_names)
        values = np.asarray(theta, dtype=np.float64)
        if values.ndim < 2:
            values = values.reshape((-1, 1) if d == 1 else (1, -1))
        if values.ndim != 2 or values.shape[1] != d:
            raise ValueError(
                f"theta must be shaped (K, {d}), with a column for each of {self.parameter_names}; "
                f"got {np.shape(theta)}"
            )
        if not np.isfinite(values).all():
            raise ValueError(f"theta has NaN or infinity in row {np.argwhere(~np.isfinite(values))[0, 0]}")
        return values


def sample_sizes(m: SampleSize, K: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """The number of replicates in each of ``K`` data sets: ``m``, or uniform on the inclusive range ``m``."""
    ends = np.atleast_1d(m)
    if ends.shape not in ((1,), (2,)) or ends.dtype.kind not in "iu" or not 1 <= ends[0] <= ends[-1]:
        raise ValueError(f"m must be a positive integer or an inclusive range (low, high) of them; got {m!r}")
    return rng.integers(ends[0], ends[-1], size=K, endpoint=True)
