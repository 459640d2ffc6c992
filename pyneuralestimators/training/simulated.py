"""Training data from a simulator."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..data.arrays import copied, indexed, is_labelled
from ..data.collection import Collection
from ..data.simulators import Bound, in_label_order, model_order, split_output
from ..data.tables import as_array
from ..seeds import Stream, stream
from . import workers
from .feeds import MOST_VALIDATION, REVIEWED, Block, Epochs, block_sizes, blocks_of, first_blocks, split
from .noise import check_noise
from .reader import TrainingReader

Task = tuple[Any, np.random.Generator]
"""The arguments of one call of a simulator."""
Answer = tuple[NDArray[np.float64], Collection] | None
"""The parameters and the data sets of one call, if any of them succeeded."""
FEW = 16
"""The first call is for so many data sets."""


@dataclass(frozen=True, kw_only=True)
class Simulation:
    """How data are to be simulated: from a sampler's parameters, or else from fixed ones."""

    simulator: Bound
    sampler: Bound | None
    theta_train: Any
    theta_val: Any
    K: int
    K_val: int | None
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
        self.K, self.K_val = how.K, how.K_val or min(how.K // 2 + 1, MOST_VALIDATION)
        if how.sampler is None:
            self.theta, self.theta_val = self._fixed_parameters()
            self.K, self.K_val = len(as_array(self.theta)), len(as_array(self.theta_val))
        self._sets_in_memory = FEW
        self._first_blocks: list[Block] | None = None
        self._validation = list(self._held_out(Stream.VALIDATION, self.K_val))
        if not self._validation:
            raise reader.dropping.nothing_left("the validation simulations")

    def _fixed_parameters(self) -> tuple[Any, Any]:
        """Those for training and those for validation, as the simulator is to get them."""
        how = self.how
        self._check_order(how.theta_train)
        theta = self.reader.for_simulator(how.theta_train, "theta_train", how.simulator.function)
        if how.theta_val is not None:
            return theta, self.reader.for_simulator(how.theta_val, "theta_val", how.simulator.function)
        training, validation = split(np.arange(len(as_array(theta))), how.K_val)
        return indexed(theta, training, 0), indexed(theta, validation, 0)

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
        """Where failures are dropped, only simulating shows which draws count. Those of one epoch then serve."""
        if not self.reader.dropping.allowed:
            return self._drawn(count)
        with closing(self.epochs(range(1, 2))) as epochs:
            draws = np.concatenate([theta for theta, _ in itertools.chain(self._validation, next(epochs))])
        return stream(self.seed, Stream.THETA).permutation(draws)[:count]

    def _drawn(self, count: int) -> NDArray:
        rng = stream(self.seed, Stream.THETA)
        if self.how.sampler:
            return self.reader.parameters(self.how.sampler(count, rng), "the sampler's output", count)
        return rng.permutation(self.reader.parameters(self.theta, "theta_train", self.K))[:count]

    def signature(self) -> tuple[Any, ...]:
        return self.K, (self.how.Z_refresh, self.how.theta_refresh), self._drawn(self.K)

    def _held_out(self, purpose: Stream, K: int) -> Iterator[Block]:
        """K data sets for validation or calibration. The first few show how large a data set is."""
        names = itertools.repeat(f"the {purpose.name.lower()} simulations")
        few = min(K, FEW)
        tasks = self._tasks([few], self.theta_val, np.arange(K), (purpose, 0, 0), (purpose, 0, 1))
        given, rng = next(tasks)
        fresh = copy.deepcopy(rng)
        try:
            output = self.how.simulator(copied(given), rng)
        except Exception as error:
            error.add_note(f"The simulator got {few} parameter vectors at once. For a function of one, see vectorise")
            raise
        answer = self._successes(given, output, next(names))
        if answer and purpose == Stream.VALIDATION:
            used = rng.bit_generator.state != fresh.bit_generator.state
            check_noise(self.how.simulator, given, output, fresh, used, self.how.n_jobs, self._values)
        if answer:
            self._sets_in_memory = answer[1].sets_per_block
            yield from blocks_of(*answer, np.arange(len(answer[0])))
        if few == K:
            return

        sizes = block_sizes(K - few, self.batchsize, self._sets_in_memory)
        tasks = self._tasks(sizes, self.theta_val, np.arange(few, K), (purpose, 1, 0), (purpose, 1, 1))
        for theta, data in filter(None, self._simulate(tasks, names, self.how.n_jobs)):
            yield from blocks_of(theta, data, np.arange(len(data)))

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

        def shuffled(blocks: Iterable[Answer], epoch: int) -> Iterator[Block]:
            i = -1
            for i, (values, data) in enumerate(filter(None, blocks)):
                order = stream(self.seed, Stream.ORDER, epoch, i).permutation(len(data))
                yield from blocks_of(values, data, order)
            if i < 0:
                raise self.reader.dropping.nothing_left(f"the simulations of epoch {epoch}")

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
                drawn = self.reader.for_simulator(drawn, "the sampler's output", self.how.simulator.function, size)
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
    ) -> Generator[Answer, None, None]:
        jobs = (partial(_call, self.how.simulator, *task) for task in tasks)
        with closing(workers.results(jobs, n_jobs)) as results:
            for (theta, output), name in zip(results, names, strict=False):
                yield self._successes(theta, output, name)

    def _read(self, theta: Any, output: Any, name: str) -> Answer:
        Z, X = split_output(output)
        if self.reader.dropping.is_all_blank(Z):
            return None
        return self.reader(theta, self.reader.dropping.without_blanks(Z, name), X, ("theta", name), simulated=True)

    def _successes(self, theta: Any, output: Any, name: str) -> Answer:
        answer = self._read(theta, output, name)
        if answer is None:
            self.reader.dropping.count(np.zeros(len(as_array(theta)), bool))
            return None
        values, data = answer
        succeeded = self.reader.dropping.succeeded(data)
        if succeeded.all():
            return answer
        return (values[succeeded], data.subset(np.flatnonzero(succeeded))) if succeeded.any() else None

    def _values(self, theta: Any, output: Any) -> NDArray:
        answer = self._read(theta, output, "the validation simulations")
        return answer[1].take(np.arange(len(answer[0]))).rows.ravel() if answer else np.empty(0)


def _call(simulator: Callable, theta: Any, rng: np.random.Generator) -> tuple[Any, Any]:
    return theta, simulator(copied(theta), rng)
