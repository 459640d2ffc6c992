"""What an estimator saw in training, and the checks of new data against it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .. import checks
from .inputs import Prepared
from .sets import Sets, Status

MILD, GROSS = 1.3, 2.5
"""Scores above these give a warning and an error."""

FEWEST = 50
"""With fewer training data sets than this, there are no scores."""


class ExtrapolationWarning(UserWarning):
    """The data, or the estimates from them, are at the edge of what the estimator was trained on."""


def summarise(prepared: Prepared) -> NDArray[np.float64]:
    """The level, the spread and the largest size of each standardised data set, on scales that tame heavy tails."""
    batch = prepared.batch
    values = batch.rows[:, : prepared.channels].astype(np.float64).ravel()
    size = prepared.channels * math.prod(batch.rows.shape[2:])
    starts, n = (np.cumsum(batch.m) - batch.m) * size, batch.m * size * (1 - prepared.conditions[:, 1])
    result = np.empty((len(n), 3))
    with np.errstate(invalid="ignore"):
        result[:, 0] = np.arcsinh(np.add.reduceat(values, starts) / n)
    np.square(values, out=values)
    result[:, 1] = np.add.reduceat(values, starts) / n
    result[:, 2] = np.maximum.reduceat(values, starts)
    result[:, 1:] = np.log(np.sqrt(result[:, 1:]) + 0.05)
    return result


@dataclass(frozen=True, eq=False)
class Support:
    """The ranges of m, of the missing share and of X in training, and where the summaries of the data lay."""

    ranges: NDArray[np.float64]
    """``(2, 2 + q)``: the least and the greatest of ``Prepared.conditions``."""
    count: int
    typical: NDArray[np.float64] | None
    """``(3, 3)``: the 0.1%, 50% and 99.9% quantiles of ``summarise``."""

    @classmethod
    def of(cls, conditions: NDArray, summaries: NDArray) -> Support:
        typical = None
        if len(summaries) >= FEWEST:
            typical = np.quantile(summaries, [0.001, 0.5, 0.999], axis=0)
            typical += (typical - typical[1]) * 70 / len(summaries)  # A small sample falls short of these quantiles.
        return cls(np.array([conditions.min(axis=0), conditions.max(axis=0)]), len(conditions), typical)

    def widened(self, conditions: NDArray) -> Support:
        both = np.vstack([self.ranges, conditions])
        return Support(np.array([both.min(axis=0), both.max(axis=0)]), self.count + len(conditions), self.typical)

    @property
    def largest_m(self) -> int:
        return int(self.ranges[1, 0])

    @cached_property
    def limits(self) -> NDArray[np.float64]:
        """The ranges with a margin: 10% for m, 0.05 for the missing share, a quarter of the range for X."""
        width = self.ranges[1] - self.ranges[0]
        margin = np.maximum(0.25 * width, 1e-6 * np.abs(self.ranges) * (width == 0))
        margin[:, 0], margin[:, 1] = 0.1 * self.ranges[:, 0], 0.05
        return self.ranges + [[-1], [1]] * (margin + 5 * width / self.count)  # A few draws fall short of the ends.

    def scores(self, prepared: Prepared) -> NDArray[np.float64]:
        """How far each data set is from the simulations: 0 at their median, and 1 where 0.1% of them lie beyond."""
        if self.typical is None:
            return np.zeros(len(prepared.conditions))
        distance = summarise(prepared) - self.typical[1]
        return np.fmax.reduce(np.abs(distance) / np.where(distance > 0, *self._reach), axis=1)

    @cached_property
    def _reach(self) -> tuple[NDArray, NDArray]:
        """How far the simulations go above their median, and below it."""
        low, median, high = np.asarray(self.typical)
        return np.maximum(high - median, 0.25), np.maximum(median - low, 0.25)

    def check(self, sets: Sets, prepared: Prepared, slack: float = 1) -> NDArray[np.float64]:
        """Refuse data that are clearly unlike the training data, and return the scores, divided by ``slack``."""
        self._check_conditions(sets, prepared.conditions)
        scores = self.scores(prepared) / slack
        far = scores > GROSS
        if far.any():
            k = int(far.argmax())
            values = sets.split()[k]
            problem = "is far from all the training data"
            detail = (
                f"{problem} (score {scores[k]:.3g}, where simulations stay below {MILD}): its values run from "
                f"{np.nanmin(values):.4g} to {np.nanmax(values):.4g}. Are they in other units, or is a fill value "
                f"unmasked? {checks.EXTRAPOLATE}"
            )
            sets.refuse(far, problem, Status.OUT_OF_RANGE, detail)
        return scores

    def check_size(self, m: int, name: str) -> None:
        """Refuse data sets that all have ``m`` replicates, before any is read."""
        if not self.limits[0, 0] <= m <= self.limits[1, 0]:
            raise ValueError(f"{name} has the sample size m = {m}, {self._beyond(0)}. {checks.EXTRAPOLATE}")

    def _beyond(self, j: int) -> str:
        return f"outside the trained range of {self.ranges[0, j]:.4g} to {self.ranges[1, j]:.4g}"

    def _check_conditions(self, sets: Sets, conditions: NDArray) -> None:
        least, most = self.limits
        outside = (conditions < least) | (conditions > most)
        if not outside.any():
            return
        too_many_gaps = conditions[:, 1] > most[1]
        if too_many_gaps.any():
            j, bad, status = 1, too_many_gaps, Status.TOO_LITTLE_DATA
        else:
            j = int(outside.any(axis=0).argmax())
            bad, status = outside[:, j], Status.OUT_OF_RANGE
        what = {0: "the sample size m", 1: "a missing share"}.get(j, f"X[{j - 2}]")
        value = f"{'of' if j == 1 else '='} {conditions[bad, j][0]:.4g}"
        detail = f"has {what} {value}, {self._beyond(j)}. {checks.EXTRAPOLATE}"
        sets.refuse(bad, f"has {what} {self._beyond(j)}", status, detail)


def warn_of_scores(scores: NDArray, positions: NDArray | None = None) -> None:
    """Warn of mild cases, unless they are no more than the one in a thousand that chance gives."""
    flagged = np.flatnonzero(scores > MILD)
    if len(flagged) > len(scores) // 200:
        first = flagged[0] if positions is None else positions[flagged[0]]
        checks.warn(
            f"{len(flagged)} of {len(scores)} data sets (the first is {first}) lie beyond nearly all the "
            "training data, so their estimates may be poor; outlierscore gives a score for each",
            ExtrapolationWarning,
        )


def prior_edges(theta: NDArray) -> NDArray[np.float64]:
    """``(2, d)``: the 5% and 95% quantiles of the prior at ends where it stops short, and ∓∞ where it fades out."""
    least, low, high, greatest = np.quantile(theta, [0, 0.05, 0.95, 1], axis=0)
    abrupt = np.array([low - least, greatest - high]) < 0.08 * (greatest - least)
    return np.where(abrupt, [low, high], [[-np.inf], [np.inf]])


def warn_of_piles(estimates: NDArray, edges: NDArray, names: tuple[str, ...]) -> None:
    if len(estimates) < 5:
        return
    for side, beyond in (("lower", estimates < edges[0]), ("upper", estimates > edges[1])):
        for name, count in zip(names, beyond.sum(axis=0), strict=True):
            if count >= max(5, 0.25 * len(estimates)):
                checks.warn(
                    f"{count} of {len(estimates)} estimates of {name} are piled on the {side} bound of the prior; "
                    "the true values may lie beyond it",
                    ExtrapolationWarning,
                )
