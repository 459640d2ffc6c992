"""The interface between the package and an engine."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from ..data.layout import Batch
from ..nn.base import Node, Shape

MOST_PRECISION = 12.0
"""The limit of the log scales in a ``GaussianMixture``, which those of an unused component may drift to."""

Rule = Callable[[NDArray[np.float32]], NDArray[np.float32]]
"""Takes a gradient, which it may overwrite, to what is to be subtracted from the weights."""


@functools.cache
def keep_freed_memory() -> None:
    """Spare each pass the page faults of fresh memory, which take a fifth of its time or more.

    glibc keeps free memory up to twice the largest block below 32 MiB that was ever freed: see mallopt(3).
    """
    np.empty(31 * 2**20, np.uint8)


@dataclass(frozen=True)
class Plan:
    """An estimator's network with every size known."""

    kind: str
    """``"point"``, ``"interval"``, ``"quantile"``, ``"gaussians"``, ``"mixture"``, ``"flow"`` or ``"ratio"``."""
    summary: Node
    head: Node | None
    """What follows the summary network. A Julia source may hold both, and a point estimator has none."""
    shapes: tuple[Shape, ...]
    """The shapes, as Flux has them, of the arrays that make up the vector of weights."""


@dataclass(frozen=True)
class Objective:
    """A loss. It gives a mean over data sets for each output, or just one, and training minimises their average.

    With ``ŷ`` the outputs after the link, ``y`` the target, and ``e = ŷ − y``:

    - ``"absolute"``: ``|e|``
    - ``"squared"``: ``e²``, or where ``rate`` is positive the deviance ``2 (exp(−rate · e) − 1 + rate · e) / rate²``
    - ``"quantile"``: ``e (1{e > 0} − level)``
    - ``"tanh"``: ``tanh(Σ level · |miss|)``
    - ``"source"``: the user's function of ``θ + miss`` and ``θ``, as Julia ``source`` or as a ``function`` of tensors
    - ``"gaussians"``: ``−log q(y | Z)`` for the ``GaussianMixture`` of ``level`` components that the outputs describe
    - ``"crossentropy"``: ``−Σ y · logsoftmax(outputs)``
    - ``"density"``: ``−log q(y | Z)``
    - ``"contrast"``: the logistic loss for telling the first half of ``y``, which made the data, from the second

    A point estimator's target has θ itself after ``y``. The error in θ is ``miss = sd · e + θ (exp(rate · e) − 1)``.
    """

    kind: str
    table: NDArray[np.float32]
    """``(9, outputs)``, with the rows ``ROWS``. The ``Link``'s ``sd`` of a logarithm is given as ``rate``."""
    source: str = ""
    factor: float = 1.0
    """Multiplies the gradient."""
    function: Callable[[Any, Any], Any] | None = None

    ROWS: ClassVar = ("shift", "gain", "offset", "linear", "logistic", "soft", "sd", "rate", "level")

    def row(self, name: str) -> NDArray[np.float32]:
        return self.table[self.ROWS.index(name)]

    def log_errors(self, risks: NDArray) -> NDArray:
        """Risks on a scale where a fall of 0.01 is worth as much as errors that are smaller by 1%."""
        if self.kind in ("density", "gaussians"):
            return risks / self.table.shape[1]
        if self.kind == "source":  # It may have any sign.
            return np.arcsinh(1e4 * self.factor * risks)
        return np.log(risks + 1e-6) / (2 if self.kind == "squared" else 1)


class Forward(Protocol):
    """A plan with weights, on a device. An engine that only evaluates needs no more."""

    plan: Plan
    device: str

    def evaluate(self, batch: Batch, pooled: bool = False) -> NDArray[np.float32]:
        """``(K, outputs)``; the summaries for a mixture, a flow or a ratio. ``pooled`` stops before ``phi``."""

    def conditional(self, summaries: NDArray[np.float32], values: NDArray[np.float32]) -> NDArray[np.float32]:
        """Row by row: a mixture's weights, means and deviations; a flow's inverse at ``values``; or the log ratio."""

    def density(self, summaries: NDArray[np.float32], values: NDArray[np.float32]) -> NDArray[np.float32]:
        """Row by row, the log density of a mixture or a flow."""


class Trainable(Forward, Protocol):
    """One that also finds gradients. It cuts a large batch into pieces, where that leaves the gradient as it is."""

    size: int
    """That of a gradient. It is laid out as the weights are, and a Julia source may add to its end."""
    runs_beside_python: bool
    """Whether it can work in a thread of its own, and let other Python code run meanwhile."""

    def threads(self, most: int) -> AbstractContextManager:
        """A context in which the calling thread's work on it takes at most so many cores."""

    def weights(self) -> NDArray[np.float32]: ...

    def set_weights(self, weights: NDArray[np.float32]) -> None: ...

    def risk(self, batch: Batch, target: NDArray[np.float32], objective: Objective, batchsize: int) -> NDArray:
        """The loss, summed over the data sets."""

    def train(
        self, batch: Batch, target: NDArray[np.float32], objective: Objective, batchsize: int, rule: Rule, seed: int
    ) -> NDArray:
        """Take a step on each of ``batch.spans(batchsize)``, and return the loss summed over the data sets."""
