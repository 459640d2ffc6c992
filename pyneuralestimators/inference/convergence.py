"""Whether the iterates of Monte Carlo EM have converged."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

_MIN_WINDOW = 6  # iterates needed before any judgement
_MIN_NOISY_WINDOW = 15  # and before their scatter can pass for Monte Carlo noise


def examine(path: Array, burnin: int, tolerance: float) -> tuple[Array, Array, bool]:
    """The estimate from the iterates ``(L + 1, d)``, its Monte Carlo error, and whether their later half has settled.

    Near its limit θ*, a parameter follows θ' − θ* = rate · (θ − θ*) + noise. A small step proves nothing, since noise
    can make one and a rate near 1 makes many. So that line is fitted. A parameter is settled if its rate is
    clearly under 1 and it is

    - *close*: its distance to θ*, with two standard errors to spare, is within the tolerance; or
    - *stationary*: the window shows no more trend than the noise explains, and the start has been forgotten.
    """
    L = len(path) - 1
    window = path[max(burnin, L // 2) + 1 :]
    if len(window) < _MIN_WINDOW:
        return path[-1], np.full_like(path[-1], np.nan), False

    fitted = path[max(burnin, L // 4) :]
    n = len(fitted) - 1
    x, y = fitted[:-1] - fitted[:-1].mean(axis=0), fitted[1:] - fitted[1:].mean(axis=0)
    rounding = 1e-14 * np.abs(fitted).max(axis=0) + 1e-150
    spread = (x**2).sum(axis=0) + rounding**2
    rate = (x * y).sum(axis=0) / spread
    noise = np.sqrt(((y - rate * x) ** 2).sum(axis=0) / (n - 2))
    rate_error = noise / np.sqrt(spread)
    # Least squares puts the rate of a short noisy series too low, by about (1 + 3 rate) / n.
    pull = np.clip(1 - rate - np.clip((1 + 3 * rate) / n, 0, rate_error), 1 / n, 2)

    def mean_error(count: int) -> Array:
        return noise / pull / np.sqrt(np.maximum(count, 2 / pull - 1))

    def drifts(iterates: Array) -> NDArray[np.bool_]:
        half = len(iterates) // 2
        change = iterates[-half:].mean(axis=0) - iterates[:half].mean(axis=0)
        return np.abs(change) > 2 * np.sqrt(2) * mean_error(half) + rounding

    averaged = window
    while len(averaged) > 1 and drifts(averaged).any():
        averaged = averaged[len(averaged) // 2 :]
    estimate, drifting = averaged.mean(axis=0), drifts(window)

    # The Dickey–Fuller test that the rate is under 1. It is repeated every iteration, so early passes must be clearer.
    reverting = 1 - rate > (2.3 + 55 / n) * rate_error
    limit = fitted[:-1].mean(axis=0) + (fitted[-1] - fitted[0]) / n / np.maximum(1 - rate, 1e-12)
    limit_error = noise / np.sqrt(n) / np.maximum(1 - rate - 2 * rate_error, 1e-12)
    distance = np.abs(estimate - limit) + 2 * limit_error
    # A slow drift can hide behind a fast one, so any trend that remains must itself be dying out.
    third = len(window) // 3
    levels = window[-3 * third :].reshape(3, third, -1).mean(axis=1)
    early, late = np.abs(np.diff(levels, axis=0))
    to_come = late**2 / np.maximum(early - late, rounding) - np.abs(estimate - levels[-1])
    distance = np.where(drifting, np.maximum(distance, to_come), distance)

    # Nothing is relatively close to zero, so a parameter bound for there is measured against where it has been.
    vanishing = np.abs(limit) <= 2 * limit_error + 0.01 * np.abs(estimate)
    scale = np.maximum(np.abs(estimate), vanishing * 0.01 * np.abs(path[burnin:]).max(axis=0))
    allowed = tolerance * scale + rounding
    cycling = (rate < -0.9) & (np.ptp(window, axis=0) > allowed)

    # What the fitted line says is left of the start in the window's mean; too little to see is not yet negligible.
    ages = np.arange(len(fitted) - len(window), len(fitted))[:, None]
    lean = np.abs(fitted[0] - limit) * (np.clip(rate, 0, 1) ** ages).mean(axis=0)
    stationary = (len(window) >= _MIN_NOISY_WINDOW) & ~drifting & (lean <= mean_error(len(window)) / 4)
    settled = reverting & ~cycling & ((distance <= allowed) | stationary)
    return estimate, mean_error(len(averaged)), bool(settled.all())
