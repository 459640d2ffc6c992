"""The limit of Monte Carlo EM: where it is, how well it is known, and how to get there sooner.

Near the limit θ*, an iteration takes x to ``y = θ* + J (x − θ*) + noise``, where J is the share of the information that
is missing. A small step proves nothing, since noise can make one and a rate near 1 makes many. So J is measured, by
repeating an iteration from a nearby x with the same random numbers. Each iteration then implies a limit,
``x + (I − J)⁻¹ (y − x)``, and these are independent about θ*. Their mean is the estimate, and their scatter gives its
error. Nothing here depends on the origin or the units of a parameter.
"""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

STAGE = 4
"""The number of iterations between measurements of J, and between jumps."""
SLOWEST = 0.995
"""A rate above this cannot be told from no convergence at all."""
REACH = 8
"""A jump goes at most this many times as far as the stage before it."""


class Step(NamedTuple):
    """An E-step and an M-step that a chain asks for."""

    theta: Array
    iteration: int
    """It fixes the random numbers."""
    tentative: bool = False
    """No M-step gave this θ, so the model may not take it. The answer to it is then ``None``."""


@dataclass(frozen=True)
class Settings:
    nsims: int
    niterations: int
    tolerance: float
    nconsecutive: int
    burnin: int


class Limit(NamedTuple):
    """What the last ``length`` iterations say."""

    estimate: Array
    scatter: Array
    """The standard deviation of one implied limit."""
    length: int
    is_near: bool
    """Whether those iterations were all so near the limit that an error in J hardly matters."""
    rate: float
    rate_error: float


class Chain:
    """The iterates for one data set. ``steps`` asks for each step, and is sent its result."""

    def __init__(self, start: Array, limits: Array, settings: Settings) -> None:
        self.limits, self.settings = limits, settings
        self.path = [start]
        self.estimate, self.standard_error, self.converged = start, np.full_like(start, np.nan), False
        self._moves: list[tuple[Array, Array]] = []
        """The x and the y of each iteration after the burn-in."""
        self._jacobians: dict[int, Array] = {}
        """By the position of their iteration among those."""

    def steps(self) -> Generator[Step, Array | None, None]:
        settings, limit, streak = self.settings, None, 0
        targets: list[Array] = []
        for iteration in range(1, settings.niterations + 1):
            x, y = yield from self._first_that_works(targets, iteration)
            self.path[-1:] = x, y
            self.estimate, targets = y, []
            if iteration <= settings.burnin:
                continue

            self._moves.append((x, y))
            ends_a_stage = len(self._moves) % STAGE == 0
            if ends_a_stage and not (limit and limit.is_near and limit.rate_error < 0.05 * (1 - limit.rate)):
                self._jacobians[len(self._moves) - 1] = yield from self._jacobian(
                    x, y, iteration, limit.rate if limit else 0
                )
            limit = self._limit()
            streak = streak + 1 if self._judge(limit) else 0
            self.converged = streak >= settings.nconsecutive
            if limit is None or not settings.tolerance:
                continue
            if self.converged and self._is_precise(limit):
                return
            if ends_a_stage:
                targets = self._jumps(limit)

    def end_at(self, theta: Array) -> None:
        """For data with no gaps, where one M-step is exact."""
        self.path.append(theta)
        self.estimate, self.standard_error, self.converged = theta, np.zeros_like(theta), True

    def _first_that_works(
        self, targets: list[Array], iteration: int
    ) -> Generator[Step, Array | None, tuple[Array, Array]]:
        for x in targets:
            y = yield Step(x, iteration, tentative=True)
            if y is not None:
                return x, y
        y = yield Step(self.path[-1], iteration)
        assert y is not None
        return self.path[-1], y

    def _jacobian(self, x: Array, y: Array, iteration: int, rate: float) -> Generator[Step, Array | None, Array]:
        """Each parameter is moved by about its sampling error, to either side in turn, so that curvature cancels."""
        steps = np.array([after - before for before, after in self._moves[-STAGE:]])
        noise = np.sqrt((np.diff(steps, axis=0) ** 2).mean(axis=0) / 2)
        sampling_error = noise * np.sqrt(max(self.settings.nsims, 9) / min(1 - rate, 0.25))
        sizes = np.maximum(sampling_error, np.abs(steps[-1]))
        sizes = np.maximum(sizes, 1e4 * self._rounding()) * (-1) ** len(self._jacobians)
        jacobian = np.zeros((len(x), len(x)))
        for j, size in enumerate(sizes):
            for share in (1, -1, 0.1, -0.1, 0.01, -0.01):
                moved = x.copy()
                moved[j] = np.clip(x[j] + share * size, *self.limits[:, j])
                if abs(moved[j] - x[j]) <= abs(share * size) / 2:
                    continue
                result = yield Step(moved, iteration, tentative=True)
                if result is not None:
                    jacobian[:, j] = (result - y) / (moved[j] - x[j])
                    break
        return jacobian

    def _rounding(self) -> Array:
        """What counts as no distance at all, where there is no noise to measure by."""
        return 1e-9 * np.abs(self.path[-1] - self._moves[0][0]) + 1e-13 * np.abs(self.path[-1])

    def _jacobians_in(self, count: int) -> Array:
        """Those of the last ``count`` iterations, or else the latest."""
        first = min(len(self._moves) - count, max(self._jacobians))
        return np.array([jacobian for position, jacobian in self._jacobians.items() if position >= first])

    def _implied(self, count: int, jacobians: Array) -> tuple[Array, Array] | None:
        """The x of the last ``count`` iterations, and the limits that they imply, if the iteration converges."""
        jacobian = jacobians.mean(axis=0)
        if _rate(jacobian) > SLOWEST:
            return None
        x, y = np.swapaxes(self._moves[-count:], 0, 1)
        return x, x + np.linalg.solve(np.eye(len(jacobian)) - jacobian, (y - x).T).T

    def _count_near(self) -> int:
        """The most of the last iterations that lie about the limit that they imply, as noise alone would leave them."""
        half = max(len(self._moves) // 2, STAGE)
        found = self._implied(len(self._moves), self._jacobians_in(half))
        if found is None:
            return 0
        x, limits = (values[::-1] for values in found)
        steps = np.array([after - before for before, after in reversed(self._moves)])
        counts = np.arange(1, len(x) + 1)[:, None]
        centre, scatter = np.cumsum(limits, axis=0) / counts, _running_scatter(limits)
        error = scatter / np.sqrt(counts) + self._rounding()
        wander = np.sqrt(_running_scatter(steps) * scatter / 2)  # The deviation of iterates that only noise moves.

        offset = np.abs(np.cumsum(x, axis=0) / counts - centre)
        furthest = np.maximum(np.maximum.accumulate(x) - centre, centre - np.minimum.accumulate(x))
        near = (offset <= 3 * error) & (furthest <= 4 * wander + 2 * error)
        return int(counts[near.all(axis=1)].max(initial=0))

    def _limit(self) -> Limit | None:
        if not self._jacobians:
            return None
        near = self._count_near()
        count = max(near, STAGE)
        jacobians = self._jacobians_in(count)
        found = self._implied(count, jacobians)
        if found is None:
            return None
        limits = found[1]
        estimate, rate = np.clip(limits.mean(axis=0), *self.limits), _rate(jacobians.mean(axis=0))
        return Limit(estimate, limits.std(axis=0, ddof=1), count, near == count, rate, _rate_error(jacobians))

    def _judge(self, limit: Limit | None) -> bool:
        """Take the estimate and its error from ``limit``, and say whether they can be relied on."""
        self.standard_error = np.full_like(self.estimate, np.nan)
        if not (limit and limit.is_near and limit.length >= 2 * STAGE):
            return False
        if limit.rate + 3 * limit.rate_error > SLOWEST:
            return False
        # Both the scatter and the rate are estimates, and either may be too low.
        allowance = (1 + 2 / limit.length) * (1 - limit.rate) / (1 - limit.rate - limit.rate_error)
        self.estimate = limit.estimate
        self.standard_error = allowance * limit.scatter / np.sqrt(limit.length) + self._rounding()
        return self._relative_error(limit) <= 0.5

    def _relative_error(self, limit: Limit) -> float:
        """The Monte Carlo error over the sampling error. Both follow from the missing information."""
        if (limit.scatter <= self._rounding()).all():
            return 0
        return float(np.sqrt(limit.rate / (1 - limit.rate) / (self.settings.nsims * limit.length)))

    def _is_precise(self, limit: Limit) -> bool:
        relative = self._relative_error(limit)
        return relative <= self.settings.tolerance and (limit.length >= 4 * STAGE or not relative)

    def _jumps(self, limit: Limit) -> list[Array]:
        """Where to go on from, if that is clearly nearer the limit, and points on the way in case it cannot be used."""
        y = self.path[-1]
        jump = limit.estimate - y
        by_chance = 2 * limit.scatter * np.sqrt(max(1 / limit.length, (1 - limit.rate) / 2)) + self._rounding()
        if limit.rate < 0.25 or (np.abs(jump) <= by_chance).all():
            return []
        travelled = sum(np.abs(after - before) for before, after in self._moves[-STAGE:])
        excess = (np.abs(jump) / (REACH * travelled + self._rounding() + 1e-300)).max()
        return [y + jump * share / max(excess, 1) for share in (1, 0.5, 0.2)]


def _running_scatter(values: Array) -> Array:
    """The deviation of the first n rows, for each n. Differences, and a cap, keep a drift from inflating it."""
    counts = np.arange(1, len(values) + 1)
    squares = np.diff(values, axis=0, prepend=values[:1]) ** 2
    scatter = np.sqrt(np.cumsum(squares, axis=0) / np.maximum(2 * counts - 2, 1)[:, None])
    return np.minimum(scatter, 2 * scatter[np.maximum(counts // 2, STAGE) - 1])


def _rate(jacobian: Array) -> float:
    """The factor by which the slowest direction shrinks in an iteration."""
    return float(np.abs(np.linalg.eigvals(jacobian)).max())


def _rate_error(jacobians: Array) -> float:
    """By the jackknife, and enlarged where the measurements are so few that they may agree by chance."""
    n = len(jacobians)
    if n < 3:
        return np.inf
    rates = [_rate(others) for others in (jacobians.sum(axis=0) - jacobians) / (n - 1)]
    return float(np.sqrt(n - 1) * np.std(rates) * (1 + 2 / (n - 2)))
