"""The epochs: steps on blocks of data, the averaging of weights, and validation."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from .. import checks
from ..data.layout import Batch
from ..data.support import Support
from . import optimisers
from .cores import Cores
from .lessons import Lesson, Lessons
from .settings import LARGEST_BATCH, Settings, has_levelled

AVERAGING = 8
"""The average of the weights spans about the last ``1 / AVERAGING`` of the blocks so far."""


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
    errors: NDArray[np.float64] | None = field(default=None, metadata=checks.OPTIONAL)
    """The same for each output, as ``Objective.log_errors``, where the end of training depends on it."""


@dataclass
class _Epoch:
    """What changes from block to block."""

    weights: NDArray[np.float32]
    average: NDArray[np.float32]
    blocks: int
    support: Support
    done: int = 0
    """The number of data sets so far."""
    total: NDArray | float = 0.0
    """Their loss."""
    rate: float = 0.0


class Trainer:
    """Trains an estimator that has a fit to start from. ``progress`` is whole at any moment."""

    def __init__(
        self,
        lessons: Lessons,
        settings: Settings,
        validation: Callable[[], Iterable[tuple[Batch, NDArray]]],
        support: Support,
        pretrained: bool,
    ) -> None:
        network = lessons.learner
        self.lessons, self.network, self.settings = lessons, network, settings
        self.validation, self.pretrained = validation, pretrained
        self.objective, self.units = lessons.estimator.objective(settings.loss)
        self.optimiser = optimisers.named(settings.optimiser, network.plan.shapes, network.size)
        # Weights that are already good are better nudged than shaken.
        self.rate = settings.learning_rate or self.optimiser.rate / (10 if pretrained else 1)

        with Cores(network) as cores:
            risk = self._validate(cores, "before training")
        if self.objective.kind == "source" and risk.any():  # Its units are unknown.
            self.objective = replace(self.objective, factor=1 / abs(float(risk.mean())))
        history = np.array([[np.nan, np.mean(risk * self.units), np.nan, 0]])
        start = network.weights()
        errors = None if settings.epochs else self.objective.log_errors(risk[None])
        state = self.optimiser.state()
        self.progress = Progress(start, state, start, start, 0, risk.mean()[None], history, support, errors)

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
    def reason_to_stop(self) -> str | None:
        settings, now = self.settings, self.progress
        if self.epoch >= settings.last_epoch:
            return f"Stopping at the limit of {settings.last_epoch} epochs; to go on, train the result again."
        if self.epoch >= self.best_epoch + settings.stopping_epochs:
            return f"No gain in {settings.stopping_epochs} epochs, so stopping."
        if now.errors is not None and has_levelled(now.errors, self.optimiser.count):
            return "More training would gain little, so stopping."
        return None

    def _validate(self, cores: Cores, when: str) -> NDArray:
        size = self.settings.batchsize or LARGEST_BATCH

        def risk(block: tuple[Batch, NDArray]) -> tuple[NDArray, int]:
            batch, target = block
            return self.network.risk(batch, target, self.objective, size), len(target)

        totals, counts = zip(*cores.each(risk, self.lessons.for_validation(self.validation())), strict=True)
        return _finite(np.sum(totals, axis=0) / sum(counts), f"validation risk {when}")

    def run(self) -> Generator[float, None, None]:
        """Train to the end. After each block, yield the number of epochs done; it is whole once ``progress`` is new."""
        self.optimiser.restore(self.progress.optimiser)
        K = self.lessons.feed.K
        numbers = range(self.epoch + 1, self.settings.last_epoch + 1)
        lessons = self.lessons.epochs(numbers, lambda epoch: self.settings.batch((epoch - 1) * K))
        with closing(lessons) as epochs, Cores(self.network) as cores:
            while not self.reason_to_stop:
                before, start = self.progress, time.perf_counter()
                now = _Epoch(before.weights, before.average, before.blocks, before.support)
                self.network.set_weights(before.weights)
                learn = partial(self._learn, now, K, cores)
                for done in cores.each(learn, next(epochs)):
                    if done < K:
                        yield self.epoch + done / K

                self.network.set_weights(now.average)
                risk = self._validate(cores, f"after epoch {self.epoch + 1}")
                self.progress = self._recorded(now, risk, time.perf_counter() - start)
                yield float(self.epoch)

    def _learn(self, now: _Epoch, K: int, cores: Cores, lesson: Lesson) -> int:
        """Take the steps of one block. Returns the number of data sets that the epoch has had."""
        settings, position = self.settings, self.epoch + now.done / K
        now.rate = self.rate * settings.share_of_rate(position, now.blocks, self.optimiser.count, self.progress.scores)

        def rule(gradient: NDArray[np.float32]) -> NDArray[np.float32]:
            cores.check()
            return self.optimiser(gradient, now.rate)

        size = settings.batch(self.epoch * K + now.done)
        now.total += self.network.train(lesson.batch, lesson.target, self.objective, size, rule, lesson.seed)
        _finite(np.asarray(now.total), f"training risk in epoch {self.epoch + 1}")

        now.weights = self.network.weights()
        now.blocks += 1
        now.done += len(lesson.target)
        now.average = now.average + (now.weights - now.average) * np.float32(AVERAGING / (AVERAGING + now.blocks - 1))
        now.support = now.support.widened(lesson.conditions)
        return now.done

    def _recorded(self, now: _Epoch, risk: NDArray, seconds: float) -> Progress:
        before = self.progress
        scores = np.append(before.scores, risk.mean())
        row = [np.mean(now.total * self.units) / now.done, np.mean(risk * self.units), now.rate, seconds]
        is_best = self._best_epoch(scores) == self.epoch + 1
        return Progress(
            weights=now.weights,
            optimiser=self.optimiser.state(),
            average=now.average,
            best=now.average if is_best else before.best,
            blocks=now.blocks,
            scores=scores,
            history=np.vstack([before.history, row]),
            support=now.support,
            errors=None if before.errors is None else np.vstack([before.errors, self.objective.log_errors(risk)]),
        )


def _finite(risk: NDArray, what: str) -> NDArray:
    if not np.isfinite(risk).all():
        raise ValueError(f"the {what} is NaN or infinite; lower learning_rate, or transform data with very heavy tails")
    return risk
