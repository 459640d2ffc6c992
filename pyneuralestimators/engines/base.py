"""The interface between the package and an engine."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from ..data.layout import Batch
from ..nn.base import Node, Shape

CLIP = 2.0
"""A gradient with a larger Euclidean norm is scaled down to this."""


@dataclass(frozen=True)
class Plan:
    """An estimator's network with every size known."""

    kind: str
    """``"point"``, ``"interval"``, ``"quantile"``, ``"mixture"``, ``"flow"`` or ``"ratio"``."""
    summary: Node
    head: Node | None
    """What follows the summary network. A Julia source may hold both, and a point estimator has none."""
    shapes: tuple[Shape, ...]
    """The shapes, as Flux has them, of the arrays that make up the vector of weights."""


@dataclass(frozen=True)
class Objective:
    """A loss. It gives a mean over data sets for each output, or just one, and training minimises their average.

    With ``ŷ`` the outputs after the link, and ``y`` the target:

    - ``"absolute"``, ``"squared"``: ``|ŷ − y|`` and its square
    - ``"quantile"``: ``(ŷ − y)(1{ŷ > y} − level)``
    - ``"tanh"``: ``tanh(Σ level · |ŷ − y|)``
    - ``"source"``: a Julia function of ``mean + sd · ŷ`` and ``mean + sd · y``
    - ``"crossentropy"``: ``−Σ y · logsoftmax(outputs)``
    - ``"density"``: ``−log q(y | Z)``
    - ``"contrast"``: the logistic loss for telling the first half of ``y``, which made the data, from the second
    """

    kind: str
    table: NDArray[np.float32]
    """``(9, outputs)``, with the rows ``ROWS``. All but the last are fields of the ``Link``."""
    source: str = ""
    factor: float = 1.0
    """Multiplies the gradient."""

    ROWS: ClassVar = ("shift", "gain", "offset", "linear", "logistic", "soft", "mean", "sd", "level")

    def row(self, name: str) -> NDArray[np.float32]:
        return self.table[self.ROWS.index(name)]


class Forward(Protocol):
    """A plan with weights, on a device. An engine that only evaluates needs no more."""

    plan: Plan
    device: str

    def evaluate(self, batch: Batch, pooled: bool = False) -> NDArray[np.float32]:
        """``(K, outputs)``; the summaries for a mixture, a flow or a ratio. ``pooled`` stops before ``phi``."""

    def conditional(self, summaries: NDArray[np.float32], values: NDArray[np.float32]) -> NDArray[np.float32]:
        """Row by row: a mixture's weights, means and deviations; a flow's inverse at ``values``; or the log ratio."""


class Trainable(Forward, Protocol):
    """One that also takes steps of Adam."""

    def weights(self) -> NDArray[np.float32]: ...

    def set_weights(self, weights: NDArray[np.float32]) -> None: ...

    def optimiser(self) -> NDArray[np.float32]:
        """The state of Adam, in a form of the engine's choice."""

    def set_optimiser(self, state: NDArray[np.float32]) -> None: ...

    def risk(self, batch: Batch, target: NDArray[np.float32], objective: Objective, batchsize: int) -> NDArray:
        """The loss, summed over the data sets."""

    def train(
        self, batch: Batch, target: NDArray[np.float32], objective: Objective, batchsize: int, rate: float, seed: int
    ) -> NDArray:
        """Take a step of Adam on each of ``batch.spans(batchsize)``, and return the loss summed over the data sets."""
