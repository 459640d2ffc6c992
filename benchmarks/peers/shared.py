"""What the Python sides share. It needs only numpy, as the peers have an interpreter of their own."""

from __future__ import annotations

import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

TARGET = 0.016
"""The mean absolute error on the validation data at which a Python peer stops."""


def values(folder: str, name: str) -> NDArray[np.float32]:
    return np.fromfile(Path(folder, name), np.float32)


def fields(folder: str, part: str) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """``(K, 1)`` and ``(K, 1, 16, 16)``."""
    return values(folder, f"grid.theta_{part}")[:, None], values(folder, f"grid.Z_{part}").reshape(-1, 1, 16, 16)


def median_seconds(function: Callable[[], Any], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def say(**figures: Any) -> None:
    print("\n" + json.dumps(figures), flush=True)


class Clock:
    """A peer's training time. The time that it takes to find its error after each epoch is left out."""

    def __init__(self, error: Callable[[], float]) -> None:
        self.error, self.resumed = error, time.perf_counter()
        self.seconds: list[float] = []
        self.errors: list[float] = []

    def reached(self) -> bool:
        """Call this at the end of each epoch."""
        self.seconds.append(time.perf_counter() - self.resumed)
        self.errors.append(float(self.error()))
        self.resumed = time.perf_counter()
        return self.errors[-1] <= TARGET

    def say(self) -> None:
        say(training=sum(self.seconds), seconds=self.seconds, errors=self.errors)
