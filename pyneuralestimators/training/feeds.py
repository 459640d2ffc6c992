"""Where training data come from: arrays or a simulator, either way in shuffled blocks that do not grow with K."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..data.sets import BLOCK_VALUES, Collection, Sets
from . import workers

Block = tuple[NDArray[np.float64], Sets]
"""Parameters ``(K, d)`` and their data sets."""

Reader = Callable[[Any, Any, Any, str, str], tuple[NDArray[np.float64], Collection]]
"""Reads and checks parameters, data and X, given the names of the first two for messages."""

BLOCKS = 16
"""An epoch has at least this many blocks, if it has as many batches."""


class Stream(IntEnum):
    """The independent streams of random numbers that one seed gives."""

    WEIGHTS, THETA, DATA, ORDER, STEP, VALIDATION, CALIBRATION, SCALES, MEMBER = range(9)


def stream(seed: int, *key: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=tuple(map(int, key))))


def _sizes(K: int, batchsize: int, sets_in_memory: int) -> list[int]:
    """The sizes of an epoch's blocks: whole batches, and what is left over joins the last."""
    size = batchsize * max(min(K // BLOCKS, sets_in_memory, 4096) // batchsize, 1)
    count = max(K // size, 1)
    return [size] * (count - 1) + [K - size * (count - 1)]


@dataclass
class Fixed:
    """Data that the user holds, in memory, memory-mapped or on Dask."""

    theta: NDArray[np.float64]
    data: Collection
    batchsize: int
    seed: int

    @property
    def K(self) -> int:
        return len(self.data)

    def epochs(self, numbers: range) -> Generator[Iterator[Block], None, None]:
        for epoch in numbers:
            yield self.blocks(stream(self.seed, Stream.ORDER, epoch))

    def blocks(self, rng: np.random.Generator) -> Iterator[Block]:
        for index, data in self._pieces(rng):
            sizes = _sizes(len(index), self.batchsize, data.sets_per_block)
            for chosen in np.split(rng.permutation(len(index)), np.cumsum(sizes)[:-1]):
                yield self.theta[index[chosen]], replace(data.take(chosen), index=index[chosen])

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


@dataclass
class Simulated:
    """Data from a simulator. Each block has its own seed, so the number of workers changes nothing."""

    simulator: Callable[[Any, np.random.Generator], Any]
    sampler: Callable[[int, np.random.Generator], Any] | None
    theta: Any
    """The fixed parameters, in the user's form, where there is no sampler."""
    K: int
    read: Reader
    batchsize: int
    seed: int
    n_jobs: int | None
    Z_refresh: int = 1
    theta_refresh: int = 1
    keep: bool = True
    """Whether data that serve several epochs are kept, or simulated again from the same seed."""
    sets_in_memory: int = 0

    def held_out(self, purpose: Stream, K: int, theta: Any = None) -> Iterator[Block]:
        """K data sets for validation or calibration. The first few also show how large a data set is."""
        name, done = f"the {purpose.name.lower()} simulations", 0
        for part in range(2):
            sizes = _sizes(K - done, self.batchsize, self.sets_in_memory) if part else [min(K, 16)]
            rows = None if theta is None else np.arange(done, K)
            tasks = self._tasks(sizes, theta, rows, (purpose, part, 0), (purpose, part, 1))
            for values, data in self._simulate(tasks, itertools.repeat(name), self.n_jobs if part else 1):
                if not part:
                    self.sets_in_memory = max(BLOCK_VALUES // int(data.m.mean() * math.prod(data.replicate)), 1)
                yield values, data.take(np.arange(len(data)))
            done += sum(sizes)
            if done == K:
                return

    def epochs(self, numbers: range) -> Generator[Iterator[Block], None, None]:
        sizes = _sizes(self.K, self.batchsize, self.sets_in_memory)
        keep = self.keep and self.Z_refresh > 1

        def fresh(epoch: int) -> bool:
            return not keep or epoch == numbers.start or (epoch - 1) % self.Z_refresh == 0

        def tasks(epoch: int) -> Iterator[tuple[Any, np.random.Generator]]:
            period = (epoch - 1) // self.Z_refresh
            rows = None if self.sampler else stream(self.seed, Stream.ORDER, period).permutation(self.K)
            keys = (Stream.THETA, (epoch - 1) // self.theta_refresh), (Stream.DATA, period)
            return self._tasks(sizes, self.theta, rows, *keys)

        def shuffled(blocks: Iterable[tuple[NDArray, Collection]], epoch: int) -> Iterator[Block]:
            for i, (values, data) in enumerate(blocks):
                order = stream(self.seed, Stream.ORDER, epoch, i).permutation(len(data))
                yield values[order], data.take(order)

        all_tasks = (task for epoch in filter(fresh, numbers) for task in tasks(epoch))
        names = (f"the simulations of epoch {e}" for e in filter(fresh, numbers) for _ in sizes)
        simulations = self._simulate(all_tasks, names, self.n_jobs)
        try:
            for epoch in numbers:
                if fresh(epoch):
                    blocks: Iterable = ()  # The old data go before the new come.
                    blocks = (list if keep else iter)(itertools.islice(simulations, len(sizes)))
                yield shuffled(blocks, epoch)
        finally:
            simulations.close()

    def _tasks(
        self, sizes: list[int], theta: Any, rows: NDArray | None, theta_key: tuple, Z_key: tuple
    ) -> Iterator[tuple[Any, np.random.Generator]]:
        for i, (size, end) in enumerate(zip(sizes, itertools.accumulate(sizes), strict=True)):
            if rows is not None:
                drawn = getattr(theta, "iloc", theta)[rows[end - size : end]]
            else:
                assert self.sampler is not None
                drawn = self.sampler(size, stream(self.seed, *theta_key, i))
                drawn = np.asarray(drawn) if isinstance(drawn, list | tuple) else drawn
                if np.shape(drawn)[:1] != (size,):
                    layout = ", which is R's d × K layout" if np.shape(drawn)[1:] == (size,) else ""
                    raise ValueError(f"sampler({size}, rng) must give ({size}, d); got {np.shape(drawn)}{layout}")
            self.read(drawn, None, None, "the sampler's output" if rows is None else "theta", "")
            yield drawn, stream(self.seed, *Z_key, i)

    def _simulate(
        self, tasks: Iterator[tuple[Any, np.random.Generator]], names: Iterator[str], n_jobs: int | None
    ) -> Generator[tuple[NDArray, Collection], None, None]:
        with closing(workers.results((partial(_call, self.simulator, *task) for task in tasks), n_jobs)) as results:
            for (theta, result), name in zip(results, names, strict=False):
                Z, X = result if isinstance(result, tuple) and len(result) == 2 else (result, None)
                yield self.read(theta, Z, X, "theta", name)


def _call(simulator: Callable, theta: Any, rng: np.random.Generator) -> tuple[Any, Any]:
    return theta, simulator(theta.copy(), rng)
