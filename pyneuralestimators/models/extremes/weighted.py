"""The weighted copula: one copula for the body and another for the tail, blended by the weight (st)^γ.

It works with T = logit X. Its integrals are taken by parts, so they need only the components' conditional
distribution functions, which stay bounded where the densities concentrate on a line.
"""

from __future__ import annotations

import warnings
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import CubicSpline
from scipy.special import expit, logit

from .components import Body, Frank, Gaussian, Joe, Logistic, ModelTail, Tail
from .copula import Bounds, Copula
from .huserwadsworth import HW
from .paretoscale import E2, W
from .quadrature import TINY, Array, pieces
from .weibullscale import E1

_BODIES: dict[str, Body] = {"gaussian": Gaussian(), "frank": Frank()}
_TAILS: dict[str, Tail] = {"logistic": Logistic(), "joe": Joe()}
_TAILS |= {model.name: ModelTail(model) for model in (W(), HW(), E1(), E2())}
# Values of logit x, crowded at x = ½, where the integrand of χ(u) jumps under complete negative dependence.
_EVEN = np.linspace(-37, 37, 741)
_GRID = _EVEN - 0.97 * np.tanh(_EVEN)
_JACOBIAN = expit(_GRID) * expit(-_GRID) * (1 - 0.97 / np.cosh(_EVEN) ** 2)


class _Table(NamedTuple):
    """The distribution at one parameter vector; the curves are splines in logit x."""

    K: float
    log_odds: Array  # logit F on _GRID
    curves: CubicSpline  # logit F, the density of X, and χ at the level F


def _inside(x: Array) -> Array:
    return np.clip(x, 1e-100, 1 - 2e-16)


def _cumulative(y: Array) -> Array:
    """∫ y dx from 0 to each point of ``_GRID``, by the trapezium rule with its end correction."""
    y, step = y * _JACOBIAN, _EVEN[1] - _EVEN[0]
    trapezium = y[0] + step * (np.cumsum(y) - (y + y[0]) / 2)
    return trapezium - np.minimum(step**2 / 12 * (np.gradient(y, step) - y[0]), trapezium / 2)


@lru_cache(maxsize=8)  # Enough for a parameter vector and a step in each parameter.
def _tabulate(model: WeightedCopula, parameters: tuple[float, ...]) -> _Table:
    g = np.linspace(0, 3.9, model._resolution[0])
    z = 1.5 * np.sinh(g * g / (g + 0.7)) + 1e-4
    x = expit(np.append(-z, z))
    parts, _, diagonal = model._masses(np.array(parameters), x, np.zeros_like(x))
    # By symmetry, the smaller of the two values has twice the density of X₁ on the event X₂ > X₁.
    sides = CubicSpline(z, np.reshape([parts, 2 * diagonal], (2, 2, -1)), axis=2)(np.minimum(np.abs(_GRID), z[-1]))
    right = np.heaviside(_GRID.round(9), 0.5)
    whole, smaller = np.maximum(sides[:, 0] * (1 - right) + sides[:, 1] * right, 1e-12)
    below, above = _cumulative(whole), _cumulative(whole[::-1])[::-1]
    K, log_odds = float(below[-1]), np.log(below / above)
    chi = _cumulative(smaller[::-1])[::-1] / above
    return _Table(K, log_odds, CubicSpline(_GRID, np.array([log_odds, whole / K, chi]), axis=1))


class WeightedCopula(Copula):
    """The weighted copula of André et al. (2024): the copula of the density on the unit square

        c*(s, t) = [π c_tail(s, t) + (1 − π) c_body(s, t)] / K,    π = (st)^γ,    γ = exp(κ).

    The parameters are the tail's, then the body's, and then κ, whose prior is U(−3.51, 1.95).

    Args:
        body: The copula that has most weight at small values, ``"gaussian"`` or ``"frank"``.
        tail: The copula that has most weight at large values. It is ``"logistic"``, ``"joe"``, or one of ``W``, ``HW``,
            ``E1`` and ``E2``, by name or as an instance, whose prior it then takes.
        bounds: The ranges of the uniform priors, to which ``mle`` also keeps. Give ``(d, 2)`` pairs (lower, upper), or
            a dict from the names of those that are to change.

    Examples:
        >>> WeightedCopula().parameter_names
        ('logit_alpha', 'rho', 'kappa')
        >>> model = WeightedCopula("frank", "HW")
        >>> model.simulate(model.prior(2, rng=1), rng=1, m=300).shape
        (2, 300, 2)
    """

    _starts = (-1, 3)

    def __init__(self, body: str = "gaussian", tail: str | Copula = "logistic", bounds: Bounds | None = None) -> None:
        if not isinstance(body, str) or body not in _BODIES:
            raise ValueError(f"body must be one of {list(_BODIES)}; got {body!r}")
        if not (tail in _TAILS if isinstance(tail, str) else isinstance(tail, W | HW | E1 | E2)):
            raise ValueError(f"tail must be one of {list(_TAILS)}, or an instance of the last four; got {tail!r}")
        self.body, self.tail = body, tail
        self._body, self._tail = _BODIES[body], _TAILS[tail] if isinstance(tail, str) else ModelTail(tail)
        self.name = f"{body}-{self._tail.name}"
        self.parameter_names = (*self._tail.parameter_names, *self._body.parameter_names, "kappa")
        self._prior_box = (*self._tail.bounds, *self._body.bounds, (-3.51, 1.95))
        self._domain = (*self._tail.domain, *self._body.domain, (-6.0, 4.0))
        self._search_box = (*self._tail.search_box, *self._body.search_box, (-6.0, 4.0))
        # Points in each half of the margin, and nodes in each piece of an integral: fewer for a costly tail.
        self._resolution = (20, 11) if isinstance(self._tail, ModelTail) else (24, 21)
        super().__init__(bounds)

    def eta(self, theta: ArrayLike) -> Array:
        """The coefficient of tail dependence η.

        Args:
            theta: Parameter vectors ``(K, d)``. One vector ``(d,)`` drops the K axis from the result.

        Returns:
            ``(K,)``. It is 1 where χ > 0. Elsewhere no result is known, so it is NaN, with a warning.

        Examples:
            >>> from pyneuralestimators import models
            >>> models.WeightedCopula().eta([[0, 0.5, 0]])
            array([1.])
        """
        eta = super().eta(theta)
        if np.isnan(eta).any():
            warnings.warn(
                "eta of a weighted copula with an asymptotically independent tail is not known; returning NaN for "
                f"{np.isnan(eta).sum()} of {eta.size} parameter vectors",
                stacklevel=2,
            )
        return eta

    def _arguments(self) -> list[str]:
        return [f"body={self.body!r}", f"tail={self.tail!r}", *super()._arguments()]

    def _draw(self, p: Array, n: int, rng: np.random.Generator) -> Array:
        gamma, batches, kept, proposed = np.exp(p[-1]), [], 0, 0
        while kept < n:
            size = int((n - kept + 2 * (n - kept) ** 0.5 + 4) * (proposed + 20) / (kept + 10))
            split = rng.binomial(size, 0.5)
            pairs = np.concatenate(
                [self._tail.draw(p[:-2], split, rng), self._body.draw(p[-2:-1], size - split, rng)], axis=1
            )
            keep = rng.random(size) < (pairs[0] * pairs[1]) ** gamma
            keep[split:] = ~keep[split:]
            index = np.flatnonzero(keep)
            rng.shuffle(index)
            batches.append(pairs.take(index[: n - kept], axis=1))
            kept, proposed = kept + len(index), proposed + size
        return np.concatenate(batches, axis=1)

    def _working(self, p: Array, draws: Array) -> Array:
        return logit(_inside(draws))

    def _to_model(self, p: Array, t: Array) -> Array:
        return expit(t)

    def _from_model(self, p: Array, x: Array) -> Array:
        return logit(np.minimum(x, 1))

    def _masses(self, p: Array, s: Array, t: Array) -> tuple[Array, Array, Array]:
        """K ∫ c*(s, y) dy over y > 0, over y > t and over y > s, each ``(N,)``."""
        gamma, n = np.exp(p[-1]), self._resolution[1]
        # A conditional may jump at y = s or y = 1 − s. The variable of integration is y^γ.
        cuts = np.sort([s, 1 - s, t] if t.any() else [s, 1 - s], axis=0)
        v, weights = pieces([np.zeros_like(s), *cuts**gamma, np.ones_like(s)], n)
        y, x = _inside(np.column_stack([v ** (1 / gamma), t, s])), _inside(s)[:, None]
        body = self._body.conditional(p[-2:-1], x, y)
        difference = body - self._tail.conditional(p[:-2], x, y)
        parts = (weights * difference[:, :-2]).reshape(len(s), -1, n).sum(axis=2) * x**gamma
        starts = np.column_stack([np.zeros_like(s), *cuts])

        def above(limit: Array, column: int) -> Array:
            boundary = 1 - body[:, column] + (s * limit) ** gamma * difference[:, column]
            return boundary + np.sum(parts * (starts >= limit[:, None]), axis=1)

        return 1 + parts.sum(axis=1), above(t, -2), above(s, -1)

    def _margin(self, p: Array, t: Array) -> tuple[Array, Array]:
        t = np.clip(t, _GRID[0], _GRID[-1])
        log_odds, density, _ = _tabulate(self, tuple(p)).curves(t)
        return expit(-log_odds), density * expit(t) * expit(-t)

    def _quantile(self, p: Array, u: Array) -> Array:
        table, target = _tabulate(self, tuple(p)), logit(u)
        t = np.interp(target, table.log_odds, _GRID)
        return np.clip(t - (table.curves(t)[0] - target) / table.curves(t, 1)[0], _GRID[0], _GRID[-1])

    def _uniform(self, p: Array, t: Array, knots: int = 0) -> Array:
        return _inside(1 - self._margin(p, t)[0])

    def _chi_at(self, p: Array, u: Array) -> Array:
        return np.clip(_tabulate(self, tuple(p)).curves(self._quantile(p, u))[2], 0, 1)

    def _survivor(self, p: Array, t1: Array, t2: Array) -> Array:
        table = _tabulate(self, tuple(p))
        if np.array_equal(t1, t2):
            log_odds, _, chi = table.curves(t1)
            return chi * expit(-log_odds)
        low, high = expit(np.minimum(t1, t2)), expit(np.maximum(t1, t2))
        x, weights = pieces([high, np.maximum(high, 1 - low), np.ones_like(low)], self._resolution[1])
        rows = [self._masses(p, s, np.full_like(s, t))[1] for s, t in zip(x, low, strict=True)]
        return np.vecdot(weights, rows) / table.K

    def _conditional(self, p: Array, t1: Array, t2: Array, log_f1: Array) -> Array:
        whole, above, _ = self._masses(p, expit(t1), expit(t2))
        return 1 - above / whole

    def _log_joint(self, p: Array, t1: Array, t2: Array) -> Array:
        s, t = _inside(expit(t1)), _inside(expit(t2))
        log_weight = np.exp(p[-1]) * np.log(s * t)
        blend = np.logaddexp(
            log_weight + self._tail.log_density(p[:-2], s, t),
            np.log(TINY - np.expm1(log_weight)) + self._body.log_density(p[-2:-1], s, t),
        )
        return blend + np.log(s * (1 - s) * t * (1 - t) / _tabulate(self, tuple(p)).K)

    def _chi(self, p: Array) -> float:
        # In every asymptotically dependent tail here, E[T^γ | S = s] tends to 1.
        return self._tail.chi(p[:-2]) / (2 - self._body.edge_moment(p[-2:-1], np.exp(p[-1])))

    def _eta(self, p: Array) -> float:
        return 1.0 if self._chi(p) > 0 else np.nan
