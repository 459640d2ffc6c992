"""Split conformal inference: the quantile of held-back errors that a new error exceeds no more often than stated."""

from __future__ import annotations

import math
from collections.abc import Sequence

from numpy.typing import NDArray


def fewest_for(probs: Sequence[float]) -> int:
    """The fewest simulations that can calibrate these levels."""
    return math.ceil(1 / min(probs[0], 1 - probs[-1]) - 1 - 1e-9)


def conformal_quantile(ordered: NDArray, p: float) -> NDArray:
    """The order statistic beyond which a new error falls with probability at most ``min(p, 1 − p)``."""
    K = len(ordered)
    if fewest_for([p]) > K:
        raise ValueError(f"the level {p} needs {fewest_for([p])} simulations or more to calibrate; got {K}")
    outside = int((K + 1) * min(p, 1 - p) + 1e-9)
    return ordered[outside - 1 if p < 0.5 else K - outside]
