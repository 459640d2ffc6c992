"""The map from a network's outputs to parameters within their bounds."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .. import checks
from ..data.scaling import Affine, spans_decades
from ..engines.base import Objective

FAR = 1e3
"""A bound further than this many standard deviations from the parameters is kept by clipping alone."""


@dataclass(frozen=True, eq=False)
class Link:
    """The map from a network's unconstrained outputs ``v`` to parameters. All fields have an entry per parameter::

        u = shift + gain · v
        y = offset + linear · u + logistic · sigmoid(u) + soft · softplus(u)
        θ = mean + sd · y,  or its exponential for a parameter that is ``logged``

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
    logged: NDArray[np.bool_] | None = field(default=None, metadata=checks.OPTIONAL)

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

    @classmethod
    def through_logs(cls, bounds: NDArray, theta: NDArray, squash: bool) -> Link | None:
        """A link that works on the logarithms of the positive parameters that span decades, if there are any."""
        may_be_negative = np.isfinite(bounds[:, 0]) & (bounds[:, 0] < 0)
        logged = np.array([spans_decades(own) and own.min() > 0 for own in theta.T]) & ~may_be_negative
        if not logged.any():
            return None
        with np.errstate(divide="ignore"):
            ends = np.where(logged[:, None], np.log(np.maximum(bounds, 0)), bounds)
        theta = _logarithms(theta, logged)
        return replace(cls.onto(ends, Affine.standardising(theta), squash, theta), bounds=bounds, logged=logged)

    def narrowed(self, chosen: NDArray[np.bool_], share: NDArray) -> Link:
        """With the ``chosen`` parameters linear, and in units of this ``share`` of their standard deviations."""
        new = {"shift": 0, "gain": 1, "offset": 0, "linear": 1, "logistic": 0, "soft": 0, "sd": self.sd * share}
        return replace(self, **{name: np.where(chosen, value, getattr(self, name)) for name, value in new.items()})

    @property
    def centre(self) -> NDArray[np.float64]:
        """What the size of each parameter is reckoned from."""
        return self.mean if self.logged is None else self.mean * ~self.logged

    @property
    def resolution(self) -> NDArray[np.float64]:
        """A small difference in each parameter, in its own units."""
        if self.logged is None:
            return 1e-3 * self.sd
        return 1e-3 * np.where(self.logged, np.exp((self.mean - 2 * self.sd) * self.logged), self.sd)

    @cached_property
    def _in_use(self) -> tuple[bool, bool, bool]:
        return bool(self.logistic.any()), bool(self.soft.any()), bool(np.isfinite(self.bounds).any())

    @cached_property
    def _straight(self) -> tuple[NDArray, NDArray]:
        """The intercept and the slope in ``v`` of all that is linear in it."""
        return self.mean + self.sd * (self.offset + self.linear * self.shift), self.sd * self.linear * self.gain

    def __call__(self, v: NDArray) -> NDArray[np.float64]:
        (intercept, slope), (has_logistic, has_soft, has_bounds) = self._straight, self._in_use
        theta = intercept + slope * v
        if has_logistic:
            theta += self.sd * self.logistic * (1 + np.tanh((self.shift + self.gain * v) / 2)) / 2
        if has_soft:
            theta += self.sd * self.soft * np.logaddexp(0, self.shift + self.gain * v)
        if self.logged is not None:
            theta[..., self.logged] = np.exp(np.clip(theta[..., self.logged], -700, 700))
        return np.minimum(np.maximum(theta, self.bounds[:, 0]), self.bounds[:, 1]) if has_bounds else theta

    def reaches(self, theta: NDArray) -> NDArray:
        """For each row, whether it is strictly within the bounds."""
        inside = (theta > self.bounds[:, 0]) & (theta < self.bounds[:, 1])
        if self.logged is not None:
            inside &= (theta > 0) | ~self.logged
        return np.asarray(inside.all(axis=1))

    def standard(self, theta: NDArray) -> NDArray[np.float64]:
        if self.logged is None:
            return (theta - self.mean) / self.sd
        values = (_logarithms(theta, self.logged) - self.mean) / self.sd
        return np.where(self.logged & (theta <= 0), -10, values)  # Zero has no logarithm, so it counts as very small.

    def inverse(self, theta: NDArray) -> NDArray[np.float64]:
        y = self.standard(theta) - self.offset
        p = np.clip(y / np.where(self.logistic > 0, self.logistic, 1), 1e-7, 1 - 1e-7)
        distance = np.maximum(y * self.soft, 1e-7)
        u = np.select([self.linear > 0, self.logistic > 0], [y, np.log(p / (1 - p))], np.log(-np.expm1(-distance)))
        return (u + (self.soft != 0) * distance - self.shift) / self.gain

    def log_slope(self, theta: NDArray) -> NDArray[np.float64]:
        """``log |det dθ/dv|`` at each row."""
        u = self.shift + self.gain * self.inverse(theta)
        log_up, log_down = -np.logaddexp(0, -u), -np.logaddexp(0, u)
        terms = np.log(np.abs(self.gain * self.sd * (self.linear + self.logistic + self.soft)))
        terms = terms + (self.linear == 0) * log_up + (self.logistic > 0) * log_down
        if self.logged is not None:
            terms = terms + self.logged * _logarithms(theta, self.logged)
        return terms.sum(axis=1)

    def objective(self, kind: str, level: NDArray | None = None, source: str = "") -> Objective:
        """A loss on outputs that pass through this link: d of them, or as many as ``level`` has entries."""
        level = np.zeros(len(self.sd)) if level is None else level
        rate = self.sd * (False if self.logged is None else self.logged)
        rows = [self.shift, self.gain, self.offset, self.linear, self.logistic, self.soft, self.sd - rate, rate]
        table = np.vstack([np.tile(rows, len(level) // len(self.sd)), level])
        return Objective(kind, table.astype(np.float32), source)


def _logarithms(theta: NDArray, logged: NDArray[np.bool_]) -> NDArray[np.float64]:
    return np.where(logged, np.log(np.maximum(theta, 1e-300)), theta)
