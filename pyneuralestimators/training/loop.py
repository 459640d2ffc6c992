"""The epochs: schedule, weight averaging, early stopping, and the progress bar."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ..data.inputs import Prepared
from ..data.layout import Batch
from ..data.support import Support
from ..estimators import Estimator
from ..estimators.build import built
from ..estimators.point import tanhloss
from ..seeds import Stream, stream
from .feeds import Block, Feed

AVERAGING = 8
"""The average of the weights spans about the last ``1 / AVERAGING`` of the steps so far."""


@dataclass(frozen=True)
class Settings:
    loss: str | tanhloss | None
    learning_rate: float
    epochs: int
    batchsize: int
    stopping_epochs: int
    engine: str
    seed: int


@dataclass(frozen=True, eq=False)
class Progress:
    """All that changes in training, at the end of an epoch. Random numbers follow from the seed and the epoch."""

    weights: NDArray[np.float32]
    optimiser: NDArray[np.float32]
    average: NDArray[np.float32]
    best: NDArray[np.float32]
    blocks: int
    scores: NDArray[np.float64]
    """The validation risk at the start and after each epoch, in the units of the objective."""
    history: NDArray[np.float64]
    support: Support


def prepared_block(estimator: Estimator, block: Block, rng: np.random.Generator) -> tuple[Prepared, NDArray]:
    """The data as the network takes them, and the target of the objective."""
    theta, sets = block
    inputs = estimator.trained.inputs
    prepared = inputs.prepare(inputs.for_training(sets, rng))
    return prepared, np.ascontiguousarray(estimator.target(theta, rng), dtype=np.float32)


class Trainer:
    """Trains an estimator that has a fit to start from. ``progress`` is whole at any moment."""

    def __init__(
        self,
        estimator: Estimator,
        settings: Settings,
        validation: Callable[[], Iterable[tuple[Batch, NDArray]]],
        support: Support,
        pretrained: bool,
        use_gpu: bool | None,
    ) -> None:
        self.estimator, self.settings, self.validation, self.pretrained = estimator, settings, validation, pretrained
        self.objective, self.units = estimator.objective(settings.loss)
        self.network = built(estimator, settings.engine, use_gpu)
        risk = self._validate("before training")
        if self.objective.kind == "source" and risk.any():  # Its units are unknown.
            self.objective = replace(self.objective, factor=1 / abs(float(risk.mean())))
        history = np.array([[np.nan, np.mean(risk * self.units), np.nan, 0]])
        start = self.network.weights()
        self.progress = Progress(start, self.network.optimiser(), start, start, 0, risk.mean()[None], history, support)

    def _best_epoch(self, scores: NDArray) -> int:
        """Random initial weights are never the best."""
        skip = int(not self.pretrained and len(scores) > 1)
        return skip + int(scores[skip:].argmin())

    @property
    def epoch(self) -> int:
        return len(self.progress.scores) - 1

    @property
    def best_epoch(self) -> int:
        return self._best_epoch(self.progress.scores)

    @property
    def finished(self) -> bool:
        return self.epoch >= min(self.settings.epochs, self.best_epoch + self.settings.stopping_epochs)

    def _validate(self, when: str) -> NDArray:
        total, count = 0.0, 0
        for batch, target in self.validation():
            total += self.network.risk(batch, target, self.objective, self.settings.batchsize)
            count += len(target)
        return _finite(np.asarray(total) / count, f"validation risk {when}")

    def _rate(self, position: float) -> float:
        """A cosine over all the epochs, halved for each second epoch in a row that has brought no gain."""
        scores, halvings, stale = self.progress.scores, 0, 0
        for epoch in range(2, len(scores)):
            stale = 0 if scores[epoch] < scores[1:epoch].min() else stale + 1
            halvings += stale > 0 and stale % 2 == 0
        cosine = (1 + math.cos(math.pi * position / self.settings.epochs)) / 2
        return self.settings.learning_rate * cosine / 2**halvings

    def run(self, feed: Feed) -> Iterator[float]:
        """Train to the end. After each block, yield the number of epochs done; it is whole once ``progress`` is new."""
        self.network.set_optimiser(self.progress.optimiser)
        settings = self.settings
        with closing(feed.epochs(range(self.epoch + 1, settings.epochs + 1))) as epochs:
            while not self.finished:
                before, start, epoch = self.progress, time.perf_counter(), self.epoch + 1
                average, blocks, support, total, done = before.average, before.blocks, before.support, 0.0, 0
                self.network.set_weights(before.weights)
                for i, block in enumerate(next(epochs)):
                    rng = stream(settings.seed, Stream.STEP, epoch, i)
                    prepared, target = prepared_block(self.estimator, block, rng)
                    rate = self._rate(epoch - 1 + done / feed.K) * min((blocks + 1) / 4, 1)
                    seed = int(rng.integers(2**63))
                    total += self.network.train(prepared.batch, target, self.objective, settings.batchsize, rate, seed)
                    _finite(np.asarray(total), f"training risk in epoch {epoch}")
                    weights, blocks, done = self.network.weights(), blocks + 1, done + len(target)
                    average = average + (weights - average) * np.float32(AVERAGING / (AVERAGING + blocks - 1))
                    support = support.widened(prepared.conditions)
                    if done < feed.K:
                        yield epoch - 1 + done / feed.K
                self.network.set_weights(average)
                risk = self._validate(f"after epoch {epoch}")
                scores = np.append(before.scores, risk.mean())
                row = [
                    np.mean(total * self.units) / done,
                    np.mean(risk * self.units),
                    rate,
                    time.perf_counter() - start,
                ]
                best = average if self._best_epoch(scores) == epoch else before.best
                history = np.vstack([before.history, row])
                self.progress = Progress(
                    weights, self.network.optimiser(), average, best, blocks, scores, history, support
                )
                yield float(epoch)


def _finite(risk: NDArray, what: str) -> NDArray:
    if not np.isfinite(risk).all():
        raise ValueError(f"the {what} is NaN or infinite; lower learning_rate, or transform data with very heavy tails")
    return risk
