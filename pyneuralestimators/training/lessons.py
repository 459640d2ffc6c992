"""Blocks of data as the network is to learn from them: through all its layers, or through those after the pooling."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..data.inputs import Prepared
from ..data.layout import Batch
from ..data.scaling import Affine
from ..engines import build
from ..engines.base import Trainable
from ..estimators import Estimator
from ..estimators.build import Architecture
from ..evaluation import outputs_of
from ..seeds import Stream, stream
from .blur import Blur
from .cores import Cores
from .feeds import Block, Feed, block_sizes
from .settings import SMALLEST_BATCH


class Lesson(NamedTuple):
    batch: Batch
    target: NDArray[np.float32]
    conditions: NDArray[np.float64]
    seed: int
    """For dropout."""


def gathered(lessons: Iterable[Lesson], least: int) -> Iterator[Lesson]:
    """Lessons on one size of grid are joined until they have ``least`` data sets, since small steps are noisy."""
    waiting: dict[tuple[int, ...], list[Lesson]] = {}
    for lesson in lessons:
        shape = lesson.batch.rows.shape[1:]
        own = waiting.setdefault(shape, [])
        own.append(lesson)
        if sum(len(one.target) for one in own) >= least:
            yield _joined(waiting.pop(shape))
    yield from map(_joined, waiting.values())


def _joined(lessons: Sequence[Lesson]) -> Lesson:
    columns = zip(
        *((one.batch.rows, one.batch.m, one.batch.X, one.target, one.conditions) for one in lessons), strict=True
    )
    rows, m, X, target, conditions = map(np.concatenate, columns)
    return Lesson(Batch(rows, m, X), target, conditions, lessons[0].seed)


def prepared_block(estimator: Estimator, block: Block, rng: np.random.Generator) -> tuple[Prepared, NDArray]:
    """The data as the network takes them, and the target of the objective."""
    theta, sets = block
    prepared = estimator.trained.inputs.prepare_for_training(sets, rng)
    return prepared, _target(estimator, theta, estimator.predicted(prepared.batch), rng)


def _target(estimator: Estimator, theta: NDArray, predicted: NDArray, rng: np.random.Generator) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):  # Only some losses use the parameters in their own units.
        return np.ascontiguousarray(estimator.target(theta, rng, predicted), dtype=np.float32)


class Lessons:
    """For training the whole of ``network``."""

    def __init__(self, estimator: Estimator, network: Trainable, feed: Feed, seed: int) -> None:
        self.estimator, self.feed, self.seed = estimator, feed, seed
        self.learner = network
        """What takes the steps."""
        self._has_small_blocks = bool(estimator.trained.inputs.free_axes or feed.reader.dropping.failed)

    def whole(self, weights: NDArray[np.float32]) -> NDArray[np.float32]:
        """The estimator's weights, given the learner's."""
        return weights

    def for_validation(self, blocks: Iterable[tuple[Batch, NDArray]]) -> Iterable[tuple[Batch, NDArray]]:
        return blocks

    def epochs(self, numbers: range, batch: Callable[[int], int]) -> Generator[Iterator[Lesson], None, None]:
        """``batch`` gives the size of a step in each epoch."""
        with closing(self.feed.epochs(numbers)) as epochs:
            for epoch, blocks in zip(numbers, epochs, strict=False):
                lessons = self._of(blocks, epoch)
                yield gathered(lessons, batch(epoch)) if self._has_small_blocks else lessons

    def _of(self, blocks: Iterable[Block], epoch: int) -> Iterator[Lesson]:
        for i, block in enumerate(blocks):
            rng = stream(self.seed, Stream.STEP, epoch, i)
            prepared, target = prepared_block(self.estimator, block, rng)
            yield Lesson(prepared.batch, target, prepared.conditions, int(rng.integers(2**63)))


class Frozen(Lessons):
    """For training what follows a DeepSet's ``psi``. The data of the first epoch are pooled once, and serve for all."""

    def __init__(
        self, estimator: Estimator, network: Trainable, feed: Feed, seed: int, engine: str, use_gpu: bool | None
    ) -> None:
        fit, count = estimator.trained, network.plan.summary["pooled"]
        pooled = replace(fit.inputs, replicate=(count,), ndim=0, encoding=(), data_scale=Affine.identity(count))
        pooled = replace(pooled, free_axes=(), residuals=None)
        rest = Architecture.of(replace(estimator, network=estimator.network.after_pooling()), pooled)
        self._psi, weights = np.split(fit.weights, [fit.weights.size - rest.size])
        super().__init__(estimator, build(engine, rest.plan, weights, use_gpu), feed, seed)
        self._network = network
        self._validation: list[tuple[Batch, NDArray]] = []

    def whole(self, weights: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.concatenate([self._psi, weights])

    def _pooled(self, batch: Batch) -> Batch:
        return Batch(np.ascontiguousarray(outputs_of(self._network, batch, True)), np.ones_like(batch.m), batch.X)

    def for_validation(self, blocks: Iterable[tuple[Batch, NDArray]]) -> Iterable[tuple[Batch, NDArray]]:
        self._validation = self._validation or [(self._pooled(batch), target) for batch, target in blocks]
        return self._validation

    def _columns(self) -> list[NDArray]:
        """For each data set: its parameters, what the baseline predicts, its summaries, its X and its conditions."""
        inputs, rng = self.estimator.trained.inputs, stream(self.seed, Stream.STEP)

        def columns(block: tuple[NDArray, Prepared]) -> tuple[NDArray, ...]:
            theta, prepared = block
            pooled = self._pooled(prepared.batch)
            return theta, self.estimator.predicted(prepared.batch), pooled.rows, pooled.X, prepared.conditions

        with closing(self.feed.epochs(range(1, 2))) as epochs, Cores(self._network) as cores:
            blocks = ((theta, inputs.prepare_for_training(sets, rng)) for theta, sets in next(epochs))
            return [np.concatenate(column) for column in zip(*cores.each(columns, blocks), strict=True)]

    def epochs(self, numbers: range, batch: Callable[[int], int]) -> Generator[Iterator[Lesson], None, None]:
        theta, predicted, rows, X, conditions = self._columns()
        ends = np.cumsum(block_sizes(len(theta), SMALLEST_BATCH, len(theta)))

        blurred = Blur(rows) if self.estimator.trained.inputs.free_axes else lambda own, _: own

        def lessons(rng: np.random.Generator) -> Iterator[Lesson]:
            for k in np.split(rng.permutation(len(theta)), ends[:-1]):
                target = _target(self.estimator, theta[k], predicted[k], rng)
                yield Lesson(
                    Batch(blurred(rows[k], rng), np.ones_like(k), X[k]), target, conditions[k], int(rng.integers(2**63))
                )

        for epoch in numbers:
            yield lessons(stream(self.seed, Stream.STEP, epoch))
