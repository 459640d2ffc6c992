"""Changes of scale that let a network work near unit scale, whatever the units of the data and the parameters."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

DECADES = 6
"""Positive values span decades if their 95% quantile is this many times their median. An exponential has 4.3."""


def spans_decades(values: NDArray) -> bool:
    if not values.size or values.min() < 0:
        return False
    median, high = np.quantile(values, [0.5, 0.95])
    return bool(0 < DECADES * median < high)


@dataclass(frozen=True, eq=False)
class Affine:
    """``(x − centre) · gain``, with an entry for each column. A column that never varied has a gain of zero."""

    centre: NDArray[np.float64]
    gain: NDArray[np.float64]

    @classmethod
    def identity(cls, n: int) -> Affine:
        return cls(np.zeros(n), np.ones(n))

    @classmethod
    def standardising(cls, x: NDArray) -> Affine:
        """From the columns of ``x``, which may hold NaN. The outer 1% are pulled in, for the sake of heavy tails."""
        centre, gain = np.zeros(x.shape[1]), np.zeros(x.shape[1])
        for j, column in enumerate(x.T):
            column = column[~np.isnan(column)]
            if column.size:
                trimmed = np.clip(column, *np.quantile(column, [0.005, 0.995]))
                column = trimmed if np.ptp(trimmed) else column
                centre[j], gain[j] = column.mean(), 1 / column.std() if np.ptp(column) else 0
        return cls(centre, gain)

    def where(self, chosen: NDArray[np.bool_], other: Affine) -> Affine:
        return Affine(np.where(chosen, self.centre, other.centre), np.where(chosen, self.gain, other.gain))

    def if_needed(self) -> Affine:
        """The identity for the columns that are near unit scale as they are."""
        near = (self.gain > 0.1) & (self.gain < 20) & (np.abs(self.centre) < 10)
        return Affine.identity(len(near)).where(near | (self.gain == 0), self)
