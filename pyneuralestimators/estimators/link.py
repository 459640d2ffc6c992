"""The map from a network's outputs to parameters within their bounds."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..data.scaling import Affine
from ..engines.base import Objective

FAR = 1e3
"""A bound further than this many standard deviations from the parameters is kept by clipping alone."""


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

    @cached_property
    def _in_use(self) -> tuple[bool, bool]:
        return bool(self.logistic.any()), bool(self.soft.any())

    def __call__(self, v: NDArray) -> NDArray[np.float64]:
        u = self.shift + self.gain * v
        y = self.offset + self.linear * u
        has_logistic, has_soft = self._in_use
        if has_logistic:
            y = y + self.logistic * (1 + np.tanh(u / 2)) / 2
        if has_soft:
            y = y + self.soft * np.logaddexp(0, u)
        return np.minimum(np.maximum(self.mean + self.sd * y, self.bounds[:, 0]), self.bounds[:, 1])

    def standard(self, theta: NDArray) -> NDArray[np.float64]:
        return (theta - self.mean) / self.sd

    def inverse(self, theta: NDArray) -> NDArray[np.float64]:
        y = self.standard(theta) - self.offset
        p = np.clip(y / np.where(self.logistic > 0, self.logistic, 1), 1e-7, 1 - 1e-7)
        distance = np.maximum(y * self.soft, 1e-7)
        u = np.select([self.linear > 0, self.logistic > 0], [y, np.log(p / (1 - p))], np.log(-np.expm1(-distance)))
        return (u + (self.soft != 0) * distance - self.shift) / self.gain

    def objective(self, kind: str, level: NDArray | None = None, source: str = "") -> Objective:
        """A loss on outputs that pass through this link: d of them, or as many as ``level`` has entries."""
        level = np.zeros(len(self.sd)) if level is None else level
        rows = [getattr(self, name) for name in Objective.ROWS[:-1]]
        table = np.vstack([np.tile(rows, len(level) // len(self.sd)), level])
        return Objective(kind, table.astype(np.float32), source)
