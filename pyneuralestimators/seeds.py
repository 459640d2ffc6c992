"""Streams of random numbers."""

from __future__ import annotations

import contextlib
import copy
import pickle
import random
import sys
import threading
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

Generators = Iterator[np.random.Generator]
"""A generator for each data set in turn."""


class Stream(IntEnum):
    """The independent streams of random numbers that one seed gives in training."""

    WEIGHTS, THETA, DATA, ORDER, STEP, VALIDATION, CALIBRATION, SCALES, MEMBER, REVIEW = range(10)


def stream(seed: int, *key: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=tuple(map(int, key))))


def common_numbers() -> Generators:
    """The same random numbers for each data set, so that its result depends neither on chance nor on the others."""
    while True:
        yield np.random.default_rng(0)


class _Shared(NamedTuple):
    """A library's generator for the whole process."""

    state: Callable[[], Any]
    restore: Callable[[Any], Any]
    seed: Callable[[int], Any]


def _shared() -> list[_Shared]:
    found = [
        _Shared(
            lambda: np.random.get_state(legacy=False),
            np.random.set_state,
            lambda seed: np.random.seed(divmod(seed, 2**32)),
        ),
        _Shared(random.getstate, random.setstate, random.seed),
    ]
    if torch := sys.modules.get("torch"):
        found.append(_Shared(torch.get_rng_state, torch.set_rng_state, torch.default_generator.manual_seed))
    return found


_lock = threading.RLock()


class SharedGenerators:
    """Makes a function repeatable that draws from the generators of numpy, ``random`` or torch, and not from ``rng``.

    ``scipy.stats`` does so unless it is given a ``random_state``. For the length of a call those generators are seeded
    from ``rng``, and then they are put back. The first call shows whether the function needs that.
    """

    def __init__(self) -> None:
        self.in_use: bool | None = None
        self._pickled: Any = np.random.random.__self__  # type: ignore[attr-defined]
        """scipy's distributions are pickled with a copy of numpy's generator. On a worker this is that same copy."""

    @contextlib.contextmanager
    def following(self, rng: np.random.Generator) -> Iterator[None]:
        seed = int(copy.deepcopy(rng).integers(2**63))
        is_copy = self._pickled is not np.random.random.__self__  # type: ignore[attr-defined]
        if self.in_use is False:
            if is_copy:  # A rare branch may draw from it all the same.
                self._pickled.seed(divmod(seed, 2**32))
            yield
            return

        with _lock, contextlib.ExitStack() as restore:
            generators = _shared()
            for i, generator in enumerate(generators):
                restore.callback(generator.restore, generator.state())
                generator.seed(seed ^ i)
            if is_copy:
                self._pickled.__init__(np.random.get_bit_generator())  # type: ignore[attr-defined]
            seeded = _fingerprint(generators) if self.in_use is None else None
            yield
            if seeded is not None:
                self.in_use = _fingerprint(generators) != seeded


def _fingerprint(generators: list[_Shared]) -> bytes:
    states = [generator.state() for generator in generators]
    return pickle.dumps([state.numpy() if hasattr(state, "numpy") else state for state in states])


@contextlib.contextmanager
def torch_seeded(seed: int, device: str = "cpu") -> Iterator[None]:
    """A context in which torch's own generators follow ``seed``, and no other thread of ours draws from them."""
    torch = sys.modules["torch"]
    on_gpu = [torch.cuda.current_device()] if device == "cuda" else []
    with _lock, torch.random.fork_rng(on_gpu):
        torch.default_generator.manual_seed(seed)
        if on_gpu:
            torch.cuda.manual_seed(seed)
        yield
