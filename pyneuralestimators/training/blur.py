"""Noise on frozen summaries, which keeps a network that is trained on whole scenes sensible on real ones.

The summaries of large simulations lie on a very thin surface, and those of a real scene lie well off it. A network that
has seen only that surface gives wild answers there. So some training data are moved off it. The summaries are far more
than the parameters, so the network can tell those data from the rest, and widens its intervals only for them.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

SHARE = 0.5
"""The share of the data sets that get noise."""
LEAST, MOST = 0.1, 0.8
"""The range of its size, in standard deviations of each summary over the prior."""
FEWEST = 48
"""Among fewer summaries than this, noise could pass for a part of the model, so there is none."""


class Blur:
    def __init__(self, summaries: NDArray[np.float32]) -> None:
        """Those that are never negative get their noise on the logarithmic scale."""
        self.positive = (summaries >= 0).all(axis=0)
        self.spread = np.where(self.positive, np.log(np.abs(summaries) + 1e-4), summaries).std(axis=0)

    def __call__(self, summaries: NDArray[np.float32], rng: np.random.Generator) -> NDArray[np.float32]:
        if summaries.shape[1] < FEWEST:
            return summaries
        sizes = LEAST * (MOST / LEAST) ** rng.random((len(summaries), 1)) * (rng.random((len(summaries), 1)) < SHARE)
        noise = sizes * self.spread * rng.standard_normal(summaries.shape)
        return np.where(self.positive, summaries * np.exp(noise * self.positive), summaries + noise).astype(np.float32)
