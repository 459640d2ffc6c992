"""Models W and E2: X = R (A₁, A₂), with R generalised Pareto and 0 < Aⱼ ≤ 1.

Both work with e = −log P(R > x) and T = log e, which stay well spread when ξ < 0 crowds x against its end point.
Given R > x, the excess s of R's own e is Exp(1), so each integral is an expectation over s of a function of the
gap ρ = R/x − 1. The density of R, unbounded for ξ < −1, never appears.
"""

from __future__ import annotations

from abc import abstractmethod

import numpy as np
from scipy.special import betainc, betaln

from .copula import Copula
from .quadrature import TINY, Array, exponential_rule


def _shape(p: Array) -> float:
    """ξ, moved off zero by too little to matter, so that expm1(ξ e)/ξ needs no special case."""
    return float(p[1]) if abs(p[1]) > 1e-20 else 1e-20


def _gap(xi: float, e: Array, s: Array) -> Array:
    """x(e + s)/x(e) − 1."""
    return np.expm1(np.minimum(xi * s, 300)) / -np.expm1(np.minimum(-xi * e, 300))


def _slope(xi: float, e: Array) -> Array:
    """d log x / de."""
    return xi / -np.expm1(np.minimum(-xi * e, 300))


def _exp(t: Array) -> Array:
    return np.exp(np.clip(t, -300, 6.5))


def _sorted(p: Array, t1: Array, t2: Array) -> tuple[Array, Array, Array]:
    """The smaller e, the larger e, and the gap between their x."""
    low, high = _exp(np.minimum(t1, t2)), _exp(np.maximum(t1, t2))
    return low, high, _gap(_shape(p), low, high - low)


class _ParetoScale(Copula):
    parameter_names = ("alpha", "xi")
    _prior_box = ((0.2, 15.0), (-2.0, 1.0))
    _domain = _search_box = ((0.05, 200.0), (-10.0, 10.0))
    _atom: float  # P(A = 1)

    @abstractmethod
    def _odds(self, alpha: float, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """a and b, each ``(2, n)``, with A = a/(a + b): both A and 1 − A then keep their precision."""

    @abstractmethod
    def _log_angular(self, alpha: float, rho: Array) -> Array:
        """The log density of −log A at log(1 + ρ)."""

    def _draw(self, p: Array, n: int, rng: np.random.Generator) -> Array:
        a, b = self._odds(p[0], n, rng)
        xi = _shape(p)
        exponent = xi * rng.standard_exponential(n)
        # X, or X/(1 + ξX) when ξ < 0, which sends the end point to infinity.
        return a * (np.expm1(exponent) / xi) / (b + (a * np.exp(exponent) if xi < 0 else a))

    def _working(self, p: Array, draws: Array) -> Array:
        size = abs(_shape(p))
        return np.log(np.log1p(size * draws) / size + TINY)

    def _to_model(self, p: Array, t: Array) -> Array:
        return np.expm1(_shape(p) * np.exp(t)) / _shape(p)

    def _from_model(self, p: Array, x: Array) -> Array:
        return np.log(np.log1p(np.maximum(_shape(p) * x, -1)) / _shape(p))

    def _guess(self, p: Array, y: Array) -> Array:
        return np.minimum(y, y / min(p[0], 1)) - 0.5

    def _rule(self, p: Array, e: Array, n: int, other: Array | None = None) -> tuple[Array, Array, Array]:
        """Nodes s, their gaps ρ, and weights for ∫ · exp(−e − s) ds. A small ``other`` gap adds structure near 0."""
        xi, scale = _shape(p), e
        if other is not None:
            # Below s, an integrand has a share of at most s^(2α − 1). Nodes spent on less are missed elsewhere.
            negligible = 1e-8 ** (1 / max(2 * p[0] - 1, 0.1))
            scale = np.minimum(e, np.where(other > 0, np.maximum(other / _slope(xi, e), negligible), 1))
        s, weights = exponential_rule(scale, round(n * max(1, p[0] / 15, abs(xi) / 2) ** 0.5), p[0])
        return s, np.clip(_gap(xi, e[:, None], s), TINY, 1e150), weights * np.exp(-e)[:, None]

    def _continuous(self, p: Array, e: Array) -> tuple[Array, Array]:
        """The part of P(X > x), and of the density of log X, that comes from A < 1."""
        s, rho, weights = self._rule(p, e, 72)
        weights *= np.exp(self._log_angular(p[0], rho))
        return np.vecdot(weights, _slope(_shape(p), e[:, None] + s)), weights.sum(axis=1)

    def _margin(self, p: Array, t: Array) -> tuple[Array, Array]:
        e = _exp(t)
        survivor, density = self._continuous(p, e)
        atom = self._atom * np.exp(-e)
        return atom + survivor, e * (atom + density * _slope(_shape(p), e))


class W(_ParetoScale):
    """The model of Wadsworth et al. (2017): X = R (V, 1 − V) / max(V, 1 − V).

    R ~ GPD(1, ξ) and V ~ Beta(α, α) are independent. The pair is asymptotically dependent when ξ > 0; otherwise
    η = 1/(1 − ξ). The priors are α ~ U(0.2, 15) and ξ ~ U(−2, 1).

    Args:
        bounds: The ranges of the uniform priors, to which ``mle`` also keeps. Give ``(d, 2)`` pairs (lower, upper), or
            a dict from the names of those that are to change.

    Examples:
        >>> model = W()
        >>> model.simulate(model.prior(3, rng=1), rng=1, m=500).shape
        (3, 500, 2)
        >>> model.chi([2, 0.5], [0.95]).round(4), float(model.chi([2, 0.5]).round(4))
        (array([0.5462]), 0.4823)
    """

    name = "W"
    _atom = 0.5

    def _odds(self, alpha: float, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        a = rng.standard_gamma(alpha, (2, n))
        return a, np.maximum(a[0], a[1]) - a

    def _log_angular(self, alpha: float, rho: Array) -> Array:
        return alpha * np.log((1 + rho) / (2 + rho) / (2 + rho)) - betaln(alpha, alpha)

    def _survivor(self, p: Array, t1: Array, t2: Array) -> Array:
        _, high, gap = _sorted(p, t1, t2)
        if not gap.any():
            return 2 * self._continuous(p, high)[0]
        _, rho, weights = self._rule(p, high, 72)
        # P(|logit V| < log(1 + ρ)) for the gap to each x
        within = sum(betainc(0.5, p[0], (r / (2 + r)) ** 2) for r in (rho, rho + (1 + rho) * gap[:, None]))
        return np.vecdot(weights, within) / 2

    def _conditional(self, p: Array, t1: Array, t2: Array, log_f1: Array) -> Array:
        low, high, gap = _sorted(p, t1, t2)
        result = betainc(p[0], p[0], 1 / (2 + gap)) * np.exp(t1 - high - log_f1)
        up = t2 > t1
        _, rho, weights = self._rule(p, high[up], 40)
        beyond = np.vecdot(weights, np.exp(self._log_angular(p[0], rho + (1 + rho) * gap[up, None])))
        result[up] = 1 - beyond * _slope(_shape(p), low[up]) * np.exp(t1 - log_f1)[up]
        return result

    def _log_joint(self, p: Array, t1: Array, t2: Array) -> Array:
        low, high, gap = _sorted(p, t1, t2)
        return t1 + t2 - high + self._log_angular(p[0], gap) + np.log(_slope(_shape(p), low))

    def _chi(self, p: Array) -> float:
        alpha, xi = p
        if xi <= 0:
            return 0.0
        s, weights = exponential_rule(np.array([0.01]), 300)
        moment = xi * np.sum(weights * np.exp(self._log_angular(alpha, np.expm1(xi * s))))
        return float(2 * moment / (moment + 0.5))

    def _eta(self, p: Array) -> float:
        return float(1 / (1 - min(p[1], 0)))


class E2(_ParetoScale):
    """Model 2 of Engelke et al. (2019): X = R (V₁, V₂).

    R ~ GPD(1, ξ) and V₁, V₂ ~ Beta(α, α) are independent. The pair is asymptotically dependent when ξ > 0; otherwise
    η = (1 − ξα)/(1 − 2ξα). The density is infinite on the diagonal when α ≤ ½. The priors are α ~ U(0.2, 15) and
    ξ ~ U(−2, 1).

    Args:
        bounds: The ranges of the uniform priors, to which ``mle`` also keeps. Give ``(d, 2)`` pairs (lower, upper), or
            a dict from the names of those that are to change.

    Examples:
        >>> E2().eta([[2, 0.5], [2, -0.5]]).round(4)
        array([1.    , 0.6667])
    """

    name = "E2"
    _atom = 0.0

    def _odds(self, alpha: float, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        a, b = rng.standard_gamma(alpha, (2, 2, n))
        return a, b

    def _log_angular(self, alpha: float, rho: Array) -> Array:
        return (alpha - 1) * np.log(rho) + (1 - 2 * alpha) * np.log1p(rho) - betaln(alpha, alpha)

    def _survivor(self, p: Array, t1: Array, t2: Array) -> Array:
        _, high, gap = _sorted(p, t1, t2)
        _, rho, weights = self._rule(p, high, 56, gap)
        first = betainc(p[0], p[0], rho / (1 + rho))
        wider = rho + (1 + rho) * gap[:, None]
        return np.vecdot(weights * first, betainc(p[0], p[0], wider / (1 + wider)) if gap.any() else first)

    def _conditional(self, p: Array, t1: Array, t2: Array, log_f1: Array) -> Array:
        _, high, gap = _sorted(p, t1, t2)
        _, rho, weights = self._rule(p, high, 48, gap)
        wider, up = rho + (1 + rho) * gap[:, None], (t2 > t1)[:, None]
        # The chance that X₂ lies on the far side of x₂ from x₁.
        far = betainc(p[0], p[0], np.where(up, rho / (1 + rho), 1 / (1 + wider)))
        total = np.vecdot(weights * far, np.exp(self._log_angular(p[0], np.where(up, wider, rho))))
        total *= _slope(_shape(p), _exp(t1)) * np.exp(t1 - log_f1)
        return np.where(t2 > t1, 1 - total, total)

    def _log_joint(self, p: Array, t1: Array, t2: Array) -> Array:
        alpha, xi = p[0], _shape(p)
        low, high, gap = _sorted(p, t1, t2)
        _, rho, weights = self._rule(p, high, 48, gap)
        terms = (alpha - 1) * (np.log(rho) + np.log(rho + (1 + rho) * gap[:, None])) + (2 - 4 * alpha) * np.log1p(rho)
        peak = terms.max(axis=1)
        integral = peak + np.log(np.vecdot(weights, np.exp(np.maximum(terms - peak[:, None], -600))) + TINY)
        constant = (1 - 2 * alpha) * np.log1p(gap) - 2 * betaln(alpha, alpha)
        jacobian = t1 + t2 + np.log(_slope(xi, low) * _slope(xi, high))
        return np.where((gap == 0) & (alpha <= 0.5), np.inf, integral + constant + jacobian)

    def _chi(self, p: Array) -> float:
        alpha, xi = p
        if xi <= 0:
            return 0.0
        # Twice the mean of P(V₂ > V₁ | V₁), with V₁ weighted by V₁^(1/ξ).
        s, weights = exponential_rule(np.array([0.01]), 400, alpha)
        rho = np.clip(_gap(max(xi, 1e-12), np.array(np.inf), s), TINY, None)
        density = self._log_angular(alpha, rho)
        weights = weights * np.exp(density - density.max())
        return float(2 * np.sum(weights * betainc(alpha, alpha, rho / (1 + rho))) / weights.sum())

    def _eta(self, p: Array) -> float:
        product = p[0] * min(p[1], 0)
        return float((1 - product) / (1 - 2 * product))
