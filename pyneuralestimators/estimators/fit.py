"""What training and calibration leave in an estimator."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .. import checks
from ..data.dimensions import Geometry
from ..data.features import Features
from ..data.inputs import Inputs
from ..data.prior import Reach
from ..data.support import Support
from ..data.typical import Typical
from ..engines.probe import Probe
from .baseline import Baseline
from .link import Link

HISTORY = ("training_risk", "validation_risk", "learning_rate", "seconds")


@dataclass(frozen=True, eq=False)
class Fit:
    """What training leaves in an estimator. Weights from ``loadstate`` come with no record of their training."""

    weights: NDArray[np.float32]
    inputs: Inputs
    link: Link
    support: Support | None = None
    edges: NDArray[np.float64] | None = None
    """From ``prior_edges``."""
    prior: NDArray[np.float64] | None = None
    """Draws from the prior, which a ratio estimator keeps."""
    history: NDArray[np.float64] | None = None
    probe: Probe | None = field(default=None, metadata=checks.OPTIONAL)
    typical: Typical | None = field(default=None, metadata=checks.OPTIONAL)
    reach: Reach | None = field(default=None, metadata=checks.OPTIONAL)
    baseline: Baseline | None = field(default=None, metadata=checks.OPTIONAL)
    dropped: tuple[int, ...] = field(default=(), metadata=checks.OPTIONAL)
    """If any simulations failed in the last training, their number and that of all."""

    def __post_init__(self) -> None:
        self.weights.flags.writeable = False

    @cached_property
    def features(self) -> Features:
        return Features.of(self.inputs)

    @cached_property
    def geometry(self) -> Geometry:
        """What new data are read against."""
        inputs = self.inputs
        if self.support is None:  # Nothing is known of m, but a first axis of fields is likelier to be K.
            return replace(inputs.geometry, largest_m=1 if inputs.ndim or not inputs.deepset else np.inf)
        least_m = self.support.ranges[0, 0] if self.support.limits[0, 0] > 1 else 1
        return replace(inputs.geometry, least_m=least_m, largest_m=self.support.largest_m)


@dataclass(frozen=True, eq=False)
class Calibration:
    """The conformal adjustment that ``calibrate`` found."""

    values: NDArray[np.float64]
    """``(levels, d)`` shifts of quantiles, or ``(K, d)`` sorted errors in units of the bootstrap's deviation."""
    B: int | None = None
