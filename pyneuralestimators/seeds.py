"""Streams of random numbers."""

from __future__ import annotations

from collections.abc import Iterator
from enum import IntEnum

import numpy as np

Generators = Iterator[np.random.Generator]
"""A generator for each data set in turn."""


class Stream(IntEnum):
    """The independent streams of random numbers that one seed gives in training."""

    WEIGHTS, THETA, DATA, ORDER, STEP, VALIDATION, CALIBRATION, SCALES, MEMBER = range(9)


def stream(seed: int, *key: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=tuple(map(int, key))))


def common_numbers() -> Generators:
    """The same random numbers for each data set, so that its result depends neither on chance nor on the others."""
    while True:
        yield np.random.default_rng(0)
