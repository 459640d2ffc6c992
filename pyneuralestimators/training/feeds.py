"""Training data in shuffled blocks that do not grow with K, and such blocks from data that the user holds."""

from __future__ import annotations

import itertools
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ..data.collection import Collection
from ..data.sets import Sets, block_values
from ..seeds import Stream, stream
from .reader import TrainingReader

Block = tuple[NDArray[np.float64], Sets]
"""Parameters ``(K, d)`` and their data sets."""

Epochs = Generator[Iterator[Block], None, None]

BLOCKS = 16
"""An epoch has at least this many blocks, if it has as many batches."""
MOST_VALIDATION = 5000
"""By default, no more data sets than this are for validation."""
REVIEWED = 3000
"""The number of data sets that should show what the model's data look like."""


class Feed(Protocol):
    """The data of a run."""

    reader: TrainingReader
    K: int

    def epochs(self, numbers: range) -> Epochs: ...

    def at_hand(self) -> Iterable[Block]:
        """The training data that can be seen before training. A simulator has none."""

    def validation(self) -> Iterable[Block]: ...

    def for_review(self) -> Iterable[Block]:
        """The validation data, and then some of training if those are fewer than ``REVIEWED``."""

    def held_back(self) -> Iterable[Block]:
        """Data that neither training nor validation sees, for an estimator that ``holds_back``."""

    def prior(self, count: int) -> NDArray:
        """Up to ``count`` draws of the parameters."""

    def signature(self) -> tuple[Any, ...]:
        """What tells this run's data from another's, beyond the data at hand and those of validation."""


def block_sizes(K: int, batchsize: int, sets_in_memory: int) -> list[int]:
    """The sizes of an epoch's blocks: whole batches, and what is left over joins the last."""
    size = batchsize * max(min(K // BLOCKS, sets_in_memory, 4096) // batchsize, 1)
    count = max(K // size, 1)
    return [size] * (count - 1) + [K - size * (count - 1)]


def blocks_of(theta: NDArray, data: Collection, index: NDArray) -> Iterator[Block]:
    """The data sets ``index`` as one block, or as one for each size of grid."""
    return ((theta[own], data.take(own)) for own in data.alike(index))


def split(index: NDArray, K_val: int | None) -> tuple[NDArray, NDArray]:
    """Those of ``index`` for training, and those for validation.

    The choice is random, as the data may be sorted. It follows no seed, so that training which goes on from an
    earlier run does not validate on what that had learned.
    """
    count = min(-(-len(index) // 5), MOST_VALIDATION) if K_val is None else K_val
    if count >= len(index):
        raise ValueError(f"{len(index)} data sets are too few to set {count} aside for validation")
    order = np.random.default_rng(0).permutation(index)
    return np.sort(order[count:]), np.sort(order[:count])


def first_blocks(blocks: Iterable[Block], count: int) -> Iterator[Block]:
    """Blocks until there are ``count`` data sets, or as many values as may be kept. No further one is made."""
    blocks, room = iter(blocks), 2 * block_values()
    while count > 0 and room > 0 and (block := next(blocks, None)):
        count, room = count - len(block[0]), room - block[1].rows.size
        yield block


class Fixed:
    """Data that the user holds, in memory, memory-mapped or on Dask. Half of those for validation may be held back."""

    def __init__(
        self,
        reader: TrainingReader,
        training: Sequence[Any],
        validation: Sequence[Any],
        K_val: int | None,
        batchsize: int,
        seed: int,
    ) -> None:
        """``training`` and ``validation`` are each θ, Z and X. Without the second, the first is split."""
        self.reader, self.batchsize, self.seed = reader, batchsize, seed
        self.theta, self.data, for_training = self._read(training, "train")
        if validation[0] is None:
            self.theta_val, self.data_val = self.theta, self.data
            for_training, for_validation = split(for_training, K_val)
        else:
            self.theta_val, self.data_val, for_validation = self._read(validation, "val")
        self.K = len(for_training)
        self._is_for_training = np.isin(np.arange(len(self.data)), for_training)
        self._first_blocks: list[Block] = []

        order = stream(seed, Stream.VALIDATION).permutation(for_validation)
        held = len(order) // 2 if reader.estimator.holds_back else 0
        self._held, self._validating = np.sort(order[:held]), np.sort(order[held:])
        for _, sets in self.held_back():  # This finds bad values before any training.
            inputs = reader.estimator.network.prepared_for(reader.inputs, [sets])
            inputs.scaled_to([sets], stream(seed, Stream.SCALES))

    def _read(self, given: Sequence[Any], part: str) -> tuple[NDArray, Collection, NDArray]:
        """The parameters, the data, and the positions of those that have not failed."""
        (theta, Z, X), name, dropping = given, f"Z_{part}", self.reader.dropping
        if dropping.is_all_blank(Z):
            raise dropping.nothing_left(name)
        theta, data = self.reader(theta, dropping.without_blanks(Z, name), X, (f"theta_{part}", name))
        succeeded = np.flatnonzero(dropping.succeeded(data))
        if not len(succeeded):
            raise dropping.nothing_left(name)
        return theta, data, succeeded

    def epochs(self, numbers: range) -> Epochs:
        for epoch in numbers:
            yield self._shuffled(stream(self.seed, Stream.ORDER, epoch))

    def at_hand(self) -> Iterable[Block]:
        blocks = self._shuffled(stream(self.seed, Stream.SCALES))
        if self.data.runs() is None:
            return blocks
        # Chunks of Dask are costly to compute again, so those for the review are kept.
        self._first_blocks = list(first_blocks(blocks, REVIEWED - len(self._validating)))
        return itertools.chain(self._first_blocks, blocks)

    def validation(self) -> Iterable[Block]:
        return self._of_validation(self._validating)

    def for_review(self) -> Iterable[Block]:
        yield from self.validation()
        yield from self._first_blocks or first_blocks(self.at_hand(), REVIEWED - len(self._validating))

    def held_back(self) -> Iterable[Block]:
        return self._of_validation(self._held)

    def prior(self, count: int) -> NDArray:
        return stream(self.seed, Stream.THETA).permutation(self.theta[self._is_for_training])[:count]

    def signature(self) -> tuple[Any, ...]:
        return self.K, (), None

    def _of_validation(self, index: NDArray) -> Iterator[Block]:
        count = -(-len(index) // min(self.data_val.sets_per_block, 1024))
        for part in np.array_split(index, count) if count else ():
            yield from blocks_of(self.theta_val, self.data_val, part)

    def _shuffled(self, rng: np.random.Generator) -> Iterator[Block]:
        for index, data in self._pieces(rng):
            used = np.flatnonzero(self._is_for_training[index])
            sizes = block_sizes(len(used), self.batchsize, data.sets_per_block)
            for chosen in np.split(rng.permutation(used), np.cumsum(sizes)[:-1]) if len(used) else ():
                for own in data.alike(chosen):
                    yield self.theta[index[own]], replace(data.take(own), index=index[own])

    def _pieces(self, rng: np.random.Generator) -> Iterator[tuple[NDArray, Collection]]:
        """All the data at once, or from Dask a few of its chunks at a time, drawn at random."""
        runs = self.data.runs()
        if runs is None:
            yield np.arange(len(self.data)), self.data
            return
        together = max(4 * self.data.sets_per_block // max(map(len, runs)), 2)
        for group in np.array_split(rng.permutation(len(runs)), -(-len(runs) // together)):
            chosen = [runs[i] for i in np.sort(group)]
            yield np.concatenate(chosen), self.data.loaded(chosen)
