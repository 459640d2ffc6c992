"""Where training data come from: arrays or a simulator, either way in shuffled blocks that do not grow with K."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ..data.arrays import copied, indexed, is_labelled
from ..data.collection import Collection
from ..data.sets import Sets, block_values
from ..data.simulators import Bound, in_label_order, model_order, split_output
from ..data.tables import as_array
from ..seeds import Stream, stream
from . import workers
from .noise import check_noise
from .reader import TrainingReader

Block = tuple[NDArray[np.float64], Sets]
"""Parameters ``(K, d)`` and their data sets."""

Epochs = Generator[Iterator[Block], None, None]
Task = tuple[Any, np.random.Generator]
"""The arguments of one call of a simulator."""

BLOCKS = 16
"""An epoch has at least this many blocks, if it has as many batches."""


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


def _blocks(theta: NDArray, data: Collection, index: NDArray) -> Iterator[Block]:
    """The data sets ``index`` as one block, or as one for each size of grid."""
    return ((theta[own], data.take(own)) for own in data.alike(index))


def first_blocks(blocks: Iterable[Block], count: int) -> Iterator[Block]:
    """Blocks until there are ``count`` data sets, or as many values as may be kept. No further one is made."""
    blocks, room = iter(blocks), 2 * block_values()
    while count > 0 and room > 0 and (block := next(blocks, None)):
        count, room = count - len(block[0]), room - block[1].rows.size
        yield block


class Fixed:
    """Data that the user holds, in memory, memory-mapped or on Dask. Half of those for validation may be held back."""

    def __init__(
        self, reader: TrainingReader, training: Sequence[Any], validation: Sequence[Any], batchsize: int, seed: int
    ) -> None:
        """``training`` and ``validation`` are each θ, Z and X."""
        self.reader, self.batchsize, self.seed = reader, batchsize, seed
        self.theta, self.data = reader(training[0], training[1], training[2], ("theta_train", "Z_train"))
        self.theta_val, self.data_val = reader(validation[0], validation[1], validation[2], ("theta_val", "Z_val"))
        self.K = len(self.data)
        self._first_blocks: list[Block] = []

        order = stream(seed, Stream.VALIDATION).permutation(len(self.data_val))
        held = len(order) // 2 if reader.estimator.holds_back else 0
        self._held, self._validating = np.sort(order[:held]), np.sort(order[held:])
        for _, sets in self.held_back():  # This finds bad values before any training.
            inputs = reader.estimator.network.prepared_for(reader.inputs, [sets])
            inputs.scaled_to([sets], stream(seed, Stream.SCALES))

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
        return stream(self.seed, Stream.THETA).permutation(self.theta)[:count]

    def signature(self) -> tuple[Any, ...]:
        return self.K, (), None

    def _of_validation(self, index: NDArray) -> Iterator[Block]:
        count = -(-len(index) // min(self.data_val.sets_per_block, 1024))
        for part in np.array_split(index, count) if count else ():
            yield from _blocks(self.theta_val, self.data_val, part)

    def _shuffled(self, rng: np.random.Generator) -> Iterator[Block]:
        for index, data in self._pieces(rng):
            sizes = block_sizes(len(index), self.batchsize, data.sets_per_block)
            for chosen in np.split(rng.permutation(len(index)), np.cumsum(sizes)[:-1]):
                for own in data.alike(chosen):
                    yield self.theta[index[own]], replace(data.take(own), index=index[own])

    def _pieces(self, rng: np.random.Generator) -> Iterator[tuple[NDArray, Collection]]:
        """All the data at once, or from Dask a few of its chunks at a time, drawn at random."""
        runs = self.data.runs()
        if runs is None:
            yield np.arange(self.K), self.data
            return
        together = max(4 * self.data.sets_per_block // max(map(len, runs)), 2)
        for group in np.array_split(rng.permutation(len(runs)), -(-len(runs) // together)):
            chosen = [runs[i] for i in np.sort(group)]
            yield np.concatenate(chosen), self.data.loaded(chosen)


@dataclass(frozen=True, kw_only=True)
class Simulation:
    """How data are to be simulated: from a sampler's parameters, or else from fixed ones."""

    simulator: Bound
    sampler: Bound | None
    theta_train: Any
    theta_val: Any
    K: int
    K_val: int
    n_jobs: int | None
    Z_refresh: int
    theta_refresh: int
    keep: bool
    """Whether data that serve several epochs are kept, or simulated again from the same seed."""


class Simulated:
    """Data from a simulator. Each block has its own seed, so the number of workers changes nothing."""

    def __init__(self, reader: TrainingReader, how: Simulation, batchsize: int, seed: int) -> None:
        self.reader, self.how, self.batchsize, self.seed = reader, how, batchsize, seed
        self.theta = self.theta_val = None
        self.K, self.K_val = how.K, how.K_val
        if how.sampler is None:
            self._check_order(how.theta_train)
            self.theta = reader.for_simulator(how.theta_train, "theta_train")
            self.theta_val = reader.for_simulator(how.theta_val, "theta_val")
            self.K, self.K_val = len(self.theta), len(self.theta_val)
        self._sets_in_memory = 0
        self._first_blocks: list[Block] | None = None
        self._validation = list(self._held_out(Stream.VALIDATION, self.K_val))

    def at_hand(self) -> Iterable[Block]:
        return ()

    def validation(self) -> Iterable[Block]:
        return self._validation

    def for_review(self) -> Iterable[Block]:
        """The first blocks of the first epoch were kept. A run that has resumed simulates them again."""
        yield from self._validation
        if self._first_blocks is None and self.K_val < REVIEWED:
            with closing(self.epochs(range(1, 2))) as epochs:
                next(epochs)
        yield from self._first_blocks or ()

    def held_back(self) -> Iterable[Block]:
        """With fixed parameters, these are new data at those of validation."""
        return self._held_out(Stream.CALIBRATION, self.K if self.how.sampler else self.K_val)

    def prior(self, count: int) -> NDArray:
        rng = stream(self.seed, Stream.THETA)
        if self.how.sampler:
            return self.reader.parameters(self.how.sampler(count, rng), "the sampler's output", count)
        return rng.permutation(self.reader.parameters(self.theta, "theta_train", self.K))[:count]

    def signature(self) -> tuple[Any, ...]:
        return self.K, (self.how.Z_refresh, self.how.theta_refresh), self.prior(self.K)

    def _held_out(self, purpose: Stream, K: int) -> Iterator[Block]:
        """K data sets for validation or calibration. The first few show how large a data set is."""
        names = itertools.repeat(f"the {purpose.name.lower()} simulations")
        few = min(K, 16)
        tasks = self._tasks([few], self.theta_val, np.arange(K), (purpose, 0, 0), (purpose, 0, 1))
        given, rng = next(tasks)
        fresh = copy.deepcopy(rng)
        output = self.how.simulator(copied(given), rng)
        theta, data = self._read(given, output, next(names))
        if purpose == Stream.VALIDATION:
            used = rng.bit_generator.state != fresh.bit_generator.state
            check_noise(self.how.simulator, given, output, fresh, used, self.how.n_jobs, self._values)
        self._sets_in_memory = data.sets_per_block
        yield from _blocks(theta, data, np.arange(few))
        if few == K:
            return

        sizes = block_sizes(K - few, self.batchsize, self._sets_in_memory)
        tasks = self._tasks(sizes, self.theta_val, np.arange(few, K), (purpose, 1, 0), (purpose, 1, 1))
        for theta, data in self._simulate(tasks, names, self.how.n_jobs):
            yield from _blocks(theta, data, np.arange(len(data)))

    def epochs(self, numbers: range) -> Epochs:
        how, sizes = self.how, block_sizes(self.K, self.batchsize, self._sets_in_memory)
        keep = how.keep and how.Z_refresh > 1

        def fresh(epoch: int) -> bool:
            return not keep or epoch == numbers.start or (epoch - 1) % how.Z_refresh == 0

        def tasks(epoch: int) -> Iterator[Task]:
            period = (epoch - 1) // how.Z_refresh
            rows = None if how.sampler else stream(self.seed, Stream.ORDER, period).permutation(self.K)
            theta_key = Stream.THETA, (epoch - 1) // how.theta_refresh
            return self._tasks(sizes, self.theta, rows, theta_key, (Stream.DATA, period))

        def shuffled(blocks: Iterable[tuple[NDArray, Collection]], epoch: int) -> Iterator[Block]:
            for i, (values, data) in enumerate(blocks):
                order = stream(self.seed, Stream.ORDER, epoch, i).permutation(len(data))
                yield from _blocks(values, data, order)

        all_tasks = (task for epoch in filter(fresh, numbers) for task in tasks(epoch))
        names = (f"the simulations of epoch {epoch}" for epoch in filter(fresh, numbers) for _ in sizes)
        with closing(self._simulate(all_tasks, names, how.n_jobs)) as simulations:
            for epoch in numbers:
                if fresh(epoch):
                    blocks: Iterable = itertools.islice(simulations, len(sizes))  # The old data go before the new come.
                    blocks = list(blocks) if keep else blocks
                ordered = shuffled(blocks, epoch)
                if epoch == 1:
                    self._first_blocks = list(first_blocks(ordered, REVIEWED - self.K_val))
                    ordered = itertools.chain(self._first_blocks, ordered)
                yield ordered

    def _tasks(self, sizes: list[int], theta: Any, rows: Any, theta_key: tuple, Z_key: tuple) -> Iterator[Task]:
        """One for each of ``sizes``, at the sampler's parameters or else at the next ``rows`` of ``theta``."""
        for i, (size, end) in enumerate(zip(sizes, itertools.accumulate(sizes), strict=True)):
            if self.how.sampler:
                drawn = self.how.sampler(size, stream(self.seed, *theta_key, i))
                self._check_order(drawn)
                drawn = self.reader.for_simulator(drawn, "the sampler's output", size)
            else:
                drawn = indexed(theta, rows[end - size : end], 0)
            yield in_label_order(drawn), stream(self.seed, *Z_key, i)

    def _check_order(self, theta: Any) -> None:
        """Parameters with no labels must mean the same to the estimator as to a model that draws or takes them."""
        names = self.reader.estimator.names
        for bound in filter(None, (self.how.sampler, self.how.simulator)):
            order = model_order(bound.function, names)
            if order is not None and not is_labelled(as_array(theta)):
                raise ValueError(
                    f"the estimator has the parameters {names}, but the model has them in the order "
                    f"{tuple(names[j] for j in order)}; give the estimator the model's parameter_names"
                )

    def _simulate(
        self, tasks: Iterator[Task], names: Iterator[str], n_jobs: int | None
    ) -> Generator[tuple[NDArray, Collection], None, None]:
        jobs = (partial(_call, self.how.simulator, *task) for task in tasks)
        with closing(workers.results(jobs, n_jobs)) as results:
            for (theta, output), name in zip(results, names, strict=False):
                yield self._read(theta, output, name)

    def _read(self, theta: Any, output: Any, name: str) -> tuple[NDArray, Collection]:
        return self.reader(theta, *split_output(output), ("theta", name), simulated=True)

    def _values(self, theta: Any, output: Any) -> NDArray:
        _, data = self._read(theta, output, "the validation simulations")
        return data.take(np.arange(len(data))).rows.ravel()


def _call(simulator: Callable, theta: Any, rng: np.random.Generator) -> tuple[Any, Any]:
    return theta, simulator(copied(theta), rng)
