"""Changes of scale that let a network work near unit scale, whatever the units of the data and the parameters."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

FAR = 1e3
"""A bound further than this many standard deviations from the parameters is kept by clipping alone."""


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


@dataclass(frozen=True, eq=False)
class Link:
    """The map from a network's unconstrained outputs ``v`` to parameters. All fields have an entry per parameter::

        u = shift + gain · v
        y = offset + linear · u + logistic · sigmoid(u) + soft · softplus(u)
        θ = mean + sd · y

    Just one of the three terms is in use: for a parameter with no bound, two bounds, or one.
    """

    shift: NDArray[np.float64]
    gain: NDArray[np.float64]
    offset: NDArray[np.float64]
    linear: NDArray[np.float64]
    logistic: NDArray[np.float64]
    soft: NDArray[np.float64]
    mean: NDArray[np.float64]
    sd: NDArray[np.float64]
    bounds: NDArray[np.float64]
    """``(d, 2)``"""

    @classmethod
    def onto(cls, bounds: NDArray, scale: Affine, squash: bool = True, theta: NDArray | None = None) -> Link:
        """A link onto ``bounds``, which it keeps by clipping unless ``squash``. It takes ``theta`` to unit scale."""
        d = len(bounds)
        sd = 1 / np.where(scale.gain > 0, scale.gain, 1)
        low, high = (bounds.T - scale.centre) / sd
        has_low, has_high = (squash & np.isfinite(end) & (theta is None or np.abs(end) < FAR) for end in (low, high))
        low, high = np.where(has_low, low, 0), np.where(has_high, high, 0)
        offset, logistic = np.where(has_low, low, high), (has_low & has_high) * (high - low)
        linear, soft = 1.0 * ~(has_low | has_high), 1.0 * has_low - 1.0 * has_high
        sign = np.where(soft < 0, -1.0, 1.0)
        link = cls(np.zeros(d), sign, offset, linear, logistic, soft, scale.centre, sd, bounds)
        if theta is None:
            return link
        free = Affine.standardising(link.inverse(theta))
        free = Affine.identity(d).where((linear > 0) | (free.gain == 0), free)
        return cls(sign * free.centre, sign / free.gain, offset, linear, logistic, soft, scale.centre, sd, bounds)

    def __call__(self, v: NDArray) -> NDArray[np.float64]:
        u = self.shift + self.gain * v
        y = self.offset + self.linear * u + self.logistic * (1 + np.tanh(u / 2)) / 2 + self.soft * np.logaddexp(0, u)
        return np.minimum(np.maximum(self.mean + self.sd * y, self.bounds[:, 0]), self.bounds[:, 1])

    def standard(self, theta: NDArray) -> NDArray[np.float64]:
        return (theta - self.mean) / self.sd

    def inverse(self, theta: NDArray) -> NDArray[np.float64]:
        y = self.standard(theta) - self.offset
        p = np.clip(y / np.where(self.logistic > 0, self.logistic, 1), 1e-7, 1 - 1e-7)
        distance = np.maximum(y * self.soft, 1e-7)
        u = np.select([self.linear > 0, self.logistic > 0], [y, np.log(p / (1 - p))], np.log(-np.expm1(-distance)))
        return (u + (self.soft != 0) * distance - self.shift) / self.gain
