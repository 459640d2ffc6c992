"""Refusing a simulator whose noise would repeat, which makes a network overconfident while its risk looks better."""

from __future__ import annotations

import copy
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..data.arrays import copied, indexed
from ..data.simulators import Bound
from ..data.tables import as_array
from . import workers

Values = Callable[[Any, Any], NDArray]
"""Takes parameters and a simulator's answer to them to all its numbers, a data set after another."""


def check_noise(
    simulator: Bound, theta: Any, first: Any, rng: np.random.Generator, used: bool, n_jobs: int | None, values: Values
) -> None:
    """``first`` is the answer to ``theta`` with a generator like ``rng``, and ``used`` whether it drew from that."""

    def simulated(theta: Any, rng: np.random.Generator) -> NDArray:
        return values(theta, simulator(copied(theta), copy.deepcopy(rng)))

    if not used:
        other = copy.deepcopy(rng).spawn(1)[0]
        answer = values(theta, first)
        count = len(as_array(theta))
        if _equal(answer, simulated(theta, other)) and count > 1:
            # With no noise at all, the data sets follow their parameters into another order.
            rolled = simulated(indexed(theta, np.roll(np.arange(count), 1), 0), other)
            if rolled.shape != answer.shape or not np.allclose(np.sort(rolled), np.sort(answer), equal_nan=True):
                raise ValueError(
                    "the simulator gives the same noise in every call, as with a fixed seed; draw from the rng that "
                    "it is given"
                )

    if not workers.make_copies(n_jobs):
        return
    answers = [values(theta, first), simulated(theta, rng)]
    if _equal(*answers):
        return
    # It has a source of its own. That is harmless if it is fresh in each call, and not if workers get copies of it.
    jobs = (partial(_slowly, simulator, theta, copy.deepcopy(rng)) for _ in range(2 * min(workers.count(n_jobs), 4)))
    with closing(workers.results(jobs, n_jobs)) as results:
        answers += [values(theta, output) for output in results]
    if len({answer.tobytes() for answer in answers}) < len(answers):
        raise ValueError(
            "the simulator draws from a generator of its own, whose noise each worker would repeat; draw from the rng "
            "that it is given, or leave n_jobs out"
        )


def _equal(one: NDArray, other: NDArray) -> bool:
    return np.array_equal(one, other, equal_nan=True)


def _slowly(simulator: Bound, theta: Any, rng: np.random.Generator) -> Any:
    """The pause keeps one worker from taking all the jobs."""
    time.sleep(0.5)
    return simulator(copied(theta), rng)
