"""What an estimator saw in training, and the checks of new data against it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import checks
from .fills import described, fills, is_code
from .inputs import Inputs, Prepared
from .ranks import TIES
from .sets import Sets, Status
from .stations import SIZES

MILD, GROSS = 1.3, 2.5
"""Scores above these give a warning and an error."""

FEWEST = 50
"""With fewer training data sets than this, there are no scores."""


class ExtrapolationWarning(UserWarning):
    """The data, or the estimates from them, are at the edge of what the estimator was trained on."""


class Objection(NamedTuple):
    """The arguments of ``Sets.refuse``. With the status ``MISFIT``, they are only worth a warning."""

    bad: NDArray[np.bool_]
    problem: str
    status: Status
    detail: str = ""


FAR = "is far from all the training data"


def fill_values(sets: Sets, inputs: Inputs, support: Support | None) -> Iterator[Objection]:
    """Far values that repeat. Where the model gives such values too, or may do, only the customary ones count."""
    found, atoms = fills(sets, inputs.ndim), support.atoms if support else None
    for value in dict.fromkeys(found.values()):
        if atoms is not None and value in atoms:
            continue
        is_plausible = atoms is None or len(atoms) or any(step.censors(value) for step in inputs.encoding)
        if is_code(value) or not is_plausible:
            detail = f"{FAR}: it {described(value)}. {checks.EXTRAPOLATE}"
            bad = np.array([found.get(k) == value for k in range(len(sets.m))])
            yield Objection(bad, f"holds the fill value {value:.7g}", Status.OUT_OF_RANGE, detail)


def far_sets(sets: Sets, scores: NDArray) -> Iterator[Objection]:
    far = scores > GROSS
    if np.count_nonzero(far):
        k = int(far.argmax())
        values = sets.split()[k]
        detail = (
            f"{FAR} (score {scores[k]:.3g}, where simulations stay below {MILD}): its values run from "
            f"{np.nanmin(values):.4g} to {np.nanmax(values):.4g}. Are they in other units, or is a fill value "
            f"unmasked? {checks.EXTRAPOLATE}"
        )
        yield Objection(far, FAR, Status.OUT_OF_RANGE, detail)


def summarise(prepared: Prepared) -> NDArray[np.float64]:
    """The level, the spread and the largest size of each standardised data set, on scales that tame heavy tails."""
    batch = prepared.batch
    channels = prepared.values.shape[1]
    values = prepared.uncompressed().astype(np.float64).ravel()
    values[np.isnan(values)] = 0
    size = channels * math.prod(batch.rows.shape[2:])
    starts, n = (np.cumsum(batch.m) - batch.m) * size, batch.m * size * (1 - prepared.blank)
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
    """The ranges of m, the missing share, X and any sizes in training, and where the summaries of the data lay."""

    ranges: NDArray[np.float64]
    """The least and the greatest of ``Prepared.conditions``."""
    count: int
    typical: NDArray[np.float64] | None
    """``(3, 3)``: the 0.1%, 50% and 99.9% quantiles of ``summarise``."""
    atoms: NDArray[np.float64] | None = field(default=None, metadata=checks.OPTIONAL)
    """The values in the simulations that look like fill values."""
    ties: float = field(default=0.0, metadata=checks.OPTIONAL)
    """The greatest ``coarseness`` in the simulations."""
    x_quantiles: NDArray[np.float64] | None = field(default=None, metadata=checks.OPTIONAL)
    """``(3, q)``: the 1%, 50% and 99% quantiles of X."""
    size_names: tuple[str, ...] = field(default=(), metadata=checks.OPTIONAL)
    """Those of the last conditions."""

    @classmethod
    def of(cls, conditions: NDArray, summaries: NDArray, size_names: tuple[str, ...]) -> Support:
        typical = None
        if len(summaries) >= FEWEST:
            typical = np.quantile(summaries, [0.001, 0.5, 0.999], axis=0)
            typical += (typical - typical[1]) * 70 / len(summaries)  # A small sample falls short of these quantiles.
        ranges = np.array([conditions.min(axis=0), conditions.max(axis=0)])
        return cls(ranges, len(conditions), typical, size_names=size_names)

    def widened(self, conditions: NDArray) -> Support:
        both = np.vstack([self.ranges, conditions])
        return replace(self, ranges=np.array([both.min(axis=0), both.max(axis=0)]), count=self.count + len(conditions))

    @property
    def largest_m(self) -> int:
        return int(self.ranges[1, 0])

    @property
    def _first_size(self) -> int:
        return self.ranges.shape[1] - len(self.size_names)

    @property
    def sizes(self) -> NDArray[np.float64]:
        """``(2, len(size_names))``: the least and the greatest."""
        return self.ranges[:, self._first_size :]

    @cached_property
    def limits(self) -> NDArray[np.float64]:
        """The ranges with a margin: 10% for m and sizes, 0.05 for the missing share, a quarter of the range for X."""
        width = self.ranges[1] - self.ranges[0]
        margin = np.maximum(0.25 * width, 1e-6 * np.abs(self.ranges) * (width == 0))
        margin[:, 0], margin[:, 1] = 0.1 * self.ranges[:, 0], 0.05
        margin[:, self._first_size :] = 0.1 * self.sizes
        return self.ranges + [[-1], [1]] * (margin + 5 * width / self.count)  # A few draws fall short of the ends.

    @cached_property
    def _inner_limits(self) -> tuple[NDArray, ...]:
        """The lower and the upper ones of all but the sizes."""
        return tuple(self.limits[:, : self._first_size])

    @cached_property
    def _outer_limits(self) -> NDArray[np.float64]:
        """The limits, which lie much further out on a side where X has a long tail, since the next draw may too."""
        limits = np.array(self._inner_limits)
        if self.x_quantiles is None:
            return limits
        median, ends = self.x_quantiles[1], self.ranges[:, 2 : self._first_size]
        inner, outer = self.x_quantiles[::2] - median, ends - median
        ratio = np.divide(outer, inner, out=np.ones_like(outer), where=inner != 0)
        beyond = np.hstack([self.limits[:, :2], median + outer * ratio**2])
        return np.array([np.minimum(beyond[0], limits[0]), np.maximum(beyond[1], limits[1])])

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

    def objections(self, prepared: Prepared) -> Iterator[Objection]:
        """To the sample size, the missing share, X and the ties."""
        least, most = self._inner_limits
        conditions = prepared.conditions[:, : len(least)]
        outside = (conditions < least) | (conditions > most)
        if np.count_nonzero(outside):
            yield from self._of_conditions(conditions, outside)
        if prepared.ties is not None:
            tied = prepared.ties > max(1, 1.5 * self.ties)
            yield Objection(tied, "has too many tied values", Status.OUT_OF_RANGE, TIES)

    def of_sizes(self, sets: Sets, inputs: Inputs) -> Iterator[Objection]:
        """Objections to the size of a grid or to a layout of sites. They need no encoding, which may take long."""
        hint = (
            "Are the coordinates in the units of training? "
            if inputs.residuals
            else "For larger grids, see estimatemap. "
        )
        for j, (name, sizes) in enumerate(zip(self.size_names, inputs.sizes(sets).T, strict=True), self._first_size):
            small, large = sizes < self.limits[0, j], sizes > self.limits[1, j]
            for bad, status in ((small, Status.TOO_LITTLE_DATA), (large, Status.OUT_OF_RANGE)):
                if bad.any():
                    advice = "" if name == SIZES[0] else hint
                    detail = f"has {sizes[bad][0]:.4g} as its {name}, {self._beyond(j)}. {advice}{checks.EXTRAPOLATE}"
                    yield Objection(bad, f"has its {name} {self._beyond(j)}", status, detail)

    def check_size(self, m: int, name: str) -> None:
        """Refuse data sets that all have ``m`` replicates, before any is read."""
        if not self.limits[0, 0] <= m <= self.limits[1, 0]:
            raise ValueError(f"{name} has the sample size m = {m}, {self._beyond(0)}. {checks.EXTRAPOLATE}")

    def _beyond(self, j: int) -> str:
        return f"outside the trained range of {self.ranges[0, j]:.4g} to {self.ranges[1, j]:.4g}"

    def _of_conditions(self, conditions: NDArray, outside: NDArray) -> Iterator[Objection]:
        least, most = self._outer_limits
        refused = (conditions < least) | (conditions > most)
        cases = [(1, conditions[:, 1] > most[1], Status.TOO_LITTLE_DATA)]
        cases += [(j, bad, Status.OUT_OF_RANGE) for j, bad in enumerate(refused.T)]
        cases += [(j, bad, Status.MISFIT) for j, bad in enumerate((outside & ~refused).T)]
        for j, bad, status in cases:
            if bad.any():
                what = {0: "the sample size m", 1: "a missing share"}.get(j, f"X[{j - 2}]")
                value = f"{'of' if j == 1 else '='} {conditions[bad, j][0]:.4g}"
                detail = f"has {what} {value}, {self._beyond(j)}. {checks.EXTRAPOLATE}"
                yield Objection(bad, f"has {what} {self._beyond(j)}", status, detail)
