"""What a run was asked for, and the batch size, learning rate and end that follow from that."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from .. import checks
from ..estimators.point import PythonLoss, tanhloss

SMALLEST_BATCH, LARGEST_BATCH = 32, 256
MOST_EPOCHS = 200
LEAST_EPOCHS, LEAST_STEPS = 4, 1400
"""A network may be slow to start, so its gains are not judged before both of these."""
WORTHWHILE = 0.01
"""Training goes on while the latter half of it has cut the error of some output by this share."""


@dataclass(frozen=True)
class Settings:
    """``None`` leaves a setting to the course of training. A checkpoint holds a digest of the fields, in this order."""

    loss: str | tanhloss | PythonLoss | None
    learning_rate: float | None
    epochs: int | None
    batchsize: int | None
    stopping_epochs: int
    engine: str
    seed: int
    optimiser: str | None = field(default="adam", metadata=checks.OPTIONAL)
    frozen: bool = field(default=False, metadata=checks.OPTIONAL)

    def against_overfitting(self) -> Settings:
        """The defaults for a network that may be able to learn a fixed set of data by heart.

        SOAP would do so within a few epochs. A long run of Adam's noisier steps ends with smaller errors.
        """
        return replace(
            self, optimiser=self.optimiser or "adam", epochs=self.epochs or 50, batchsize=self.batchsize or 64
        )

    @property
    def last_epoch(self) -> int:
        return self.epochs or MOST_EPOCHS

    def batch(self, seen: int) -> int:
        """After ``seen`` data sets. Small batches learn more from each at first, and large ones are quicker."""
        return self.batchsize or int(np.clip(math.sqrt(seen) / 2, SMALLEST_BATCH, LARGEST_BATCH))

    def share_of_rate(self, position: float, blocks: int, steps: int, scores: NDArray) -> float:
        """After ``position`` epochs, which have had so many ``blocks`` and ``steps`` and these validation scores."""
        warming = min((blocks + 1) / 4, 1)
        if self.epochs is None:
            decay = (1 + steps / 200) ** -0.5
        else:
            decay = (1 + math.cos(math.pi * position / self.epochs)) / 2
        return warming * decay / 2 ** _stalls(scores)


def has_levelled(errors: NDArray, steps: int) -> bool:
    """From the logarithms of the errors ``(1 + epochs, outputs)``.

    The excess over the Bayes risk falls about as a power of the time, so what the last doubling of the time has gained
    is near all that is left to gain. Two epochs are averaged at each end, against noise.
    """
    epoch = len(errors) - 1
    if epoch < LEAST_EPOCHS or steps < LEAST_STEPS:
        return False
    halfway = max(epoch // 2, 2)
    gains = errors[halfway - 1 : halfway + 1].mean(axis=0) - errors[-2:].mean(axis=0)
    return bool(gains.max() < WORTHWHILE)


def _stalls(scores: NDArray) -> int:
    """The number of times that two epochs in a row have brought no gain."""
    count = stale = 0
    for epoch in range(2, len(scores)):
        stale = 0 if scores[epoch] < scores[1:epoch].min() else stale + 1
        count += stale > 0 and stale % 2 == 0
    return count
