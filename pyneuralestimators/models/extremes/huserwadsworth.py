"""Model HW: Y = δ E₀ + (1 − δ) (E₁, E₂), a shared exponential variable added to a Gaussian copula.

It works with T = log Y. The integrals run over E₁, with the difference E₂ − E₁ = (y₂ − y₁)/(1 − δ) held fixed.
"""

from __future__ import annotations

import numpy as np
from scipy.special import exprel, log_ndtr, ndtr, ndtri_exp

from .copula import Copula
from .quadrature import TINY, Array, exponential_rule, pieces


def _interior(p: Array) -> tuple[float, float, float]:
    """δ, ω and k = (1 − δ)/δ, just inside the edges at which the formulae divide by zero."""
    delta, omega = min(max(p[0], 1e-9), 1 - 1e-9), min(max(p[1], -1 + 1e-12), 1 - 1e-12)
    return delta, omega, (1 - delta) / delta


def _score(e: Array) -> Array:
    """The normal score of an Exp(1) variable."""
    return -ndtri_exp(-np.maximum(e, TINY))


def _standardised(omega: float, e1: Array, e2: Array) -> Array:
    """Φ⁻¹ of P(E₂ ≤ e₂ | E₁ = e₁)."""
    return (_score(e2) - omega * _score(e1)) / np.sqrt(1 - omega**2)


def _peak(omega: float, gap: Array) -> Array:
    """Roughly the smaller Eⱼ whose score is ω times that of the larger, ``gap`` above it. Exact at ω = −1."""
    return -log_ndtr(-omega * _score(gap + np.log1p(np.exp(-gap))))


def _rule(p: Array, end: Array, gap: Array, n: int, density: bool = False) -> tuple[Array, Array]:
    """Nodes and weights for the smaller Eⱼ on (0, ``end``), when the larger exceeds it by ``gap``.

    The range is cut to where the integrand has mass, which is near ``end`` as δ → 0, and is split at ``_peak``, where
    a probability jumps as ω → −1 and a ``density`` has all its mass.
    """
    _, omega, k = _interior(p)
    peak, decay = _peak(omega, gap), 4 / (1 + omega) if density else 1
    start = np.maximum(end - 25 / max(k - decay, 1e-12), 0)
    end = np.minimum(end, (30 + 30 * gap) / max(1 - k, 1e-12))
    if density and omega < 0:
        spread = np.sqrt(1 - omega**2)
        start = np.maximum(start, -log_ndtr(6 * spread - _score(np.minimum(peak, end))))
        end = np.clip(-log_ndtr(-_score(peak) - 6 * spread - 4 * max(k - 1, 0) * spread**2), start, end)
    middle = np.minimum(np.maximum(peak, start), (start + end) / 2 if omega > -0.5 else end)
    x, weights = pieces([np.log1p(start), np.log1p(middle), np.log1p(end)], n)
    e = np.expm1(x)
    return e, weights * (1 + e)


class HW(Copula):
    """The model of Huser and Wadsworth (2019), on the log scale: Yⱼ = δ E₀ + (1 − δ) Eⱼ.

    E₀, E₁ and E₂ are Exp(1); (E₁, E₂) has a Gaussian copula with correlation ω and is independent of E₀. The pair is
    asymptotically dependent when δ > ½; otherwise η = max((1 + ω)/2, δ/(1 − δ)). The priors are δ ~ U(0, 1) and
    ω ~ U(−1, 1).

    Args:
        bounds: The ranges of the uniform priors, to which ``mle`` also keeps. Give ``(d, 2)`` pairs (lower, upper), or
            a dict from the names of those that are to change.

    Examples:
        >>> HW().chi([[0.7, 0.5], [0.3, 0.5]], [0.95]).round(4)
        array([[0.7972],
               [0.2781]])
    """

    name = "HW"
    parameter_names = ("delta", "omega")
    _prior_box = _domain = ((0.0, 1.0), (-1.0, 1.0))
    _starts = (0, 3)
    _search_box = ((1e-3, 0.999), (-0.999, 0.999))

    def _draw(self, p: Array, n: int, rng: np.random.Generator) -> Array:
        delta, omega = p
        z = rng.standard_normal((2, n))
        z[1] = omega * z[0] + np.sqrt(1 - omega**2) * z[1]
        return delta * rng.standard_exponential(n) - (1 - delta) * log_ndtr(z)

    def _working(self, p: Array, draws: Array) -> Array:
        return np.log(draws + TINY)

    def _to_model(self, p: Array, t: Array) -> Array:
        return np.exp(t)

    def _from_model(self, p: Array, x: Array) -> Array:
        return np.log(x)

    def _margin(self, p: Array, t: Array) -> tuple[Array, Array]:
        delta = _interior(p)[0]
        d, y = max(delta, 1 - delta), np.exp(np.minimum(t, 7))
        decay = np.exp(-y / d)
        second = decay * y / d * exprel(-y * (2 * d - 1) / (d * (1 - d)))  # No cancellation at δ = ½.
        return decay + second, y * second / (1 - d)

    def _uniform(self, p: Array, t: Array, knots: int = 0) -> Array:
        return np.clip(1 - self._margin(p, t)[0], 1e-16, 1 - 1e-16)

    def _binding(self, p: Array, y1: Array, y2: Array) -> Array:
        """P(Y₁ > y₁, Y₂ > y₂, and Y₁ − y₁ is the smaller excess)."""
        delta, omega, k = _interior(p)
        end, below, above = y1 / (1 - delta), np.maximum(y1 - y2, 0) / (1 - delta), np.maximum(y2 - y1, 0) / (1 - delta)

        def exceeds(e: Array) -> Array:
            return ndtr(-_standardised(omega, e + below[:, None], e + above[:, None]))

        certain = np.exp(-k * (end - below) - min(k, 1) * below) * below * exprel(-abs(k - 1) * below)
        end = np.minimum(y1, y2) / (1 - delta)
        e, weights = _rule(p, end, below + above, 41)
        scaled = np.vecdot(weights * np.exp(k * np.minimum(e - end[:, None], 0) - e), exceeds(e))
        split = np.exp(-np.clip(_peak(omega, below + above) - end, 0, 30))
        v, weights = pieces([np.zeros_like(end), split, np.ones_like(end)], 25)
        s = -np.log(v)
        return certain + np.exp(-below) * (scaled + np.exp(-end) * np.vecdot(weights, exceeds(end[:, None] + s)))

    def _survivor(self, p: Array, t1: Array, t2: Array) -> Array:
        y1, y2 = np.exp(t1), np.exp(t2)
        first = self._binding(p, y1, y2)
        return first + (first if np.array_equal(t1, t2) else self._binding(p, y2, y1))

    def _conditional(self, p: Array, t1: Array, t2: Array, log_f1: Array) -> Array:
        delta, omega, k = _interior(p)
        e1, e2 = np.exp(t1) / (1 - delta), np.exp(t2) / (1 - delta)
        end = np.minimum(e1, e2)
        e, weights = _rule(p, end, np.abs(e1 - e2), 25)
        first, second = e + (e1 - end)[:, None], e + (e2 - end)[:, None]
        weights *= np.exp(k * np.minimum(e - end[:, None], 0) - first)
        return np.vecdot(weights, ndtr(_standardised(omega, first, second))) * np.exp(t1 - log_f1) / delta

    def _log_joint(self, p: Array, t1: Array, t2: Array) -> Array:
        delta, omega, k = _interior(p)
        e1, e2 = np.exp(t1) / (1 - delta), np.exp(t2) / (1 - delta)
        end, gap = np.minimum(e1, e2), np.abs(e1 - e2)
        e, weights = _rule(p, end, gap, 21, density=True)
        a, b = _score(e), _score(e + gap[:, None])
        terms = omega * (2 * a * b - omega * (a * a + b * b)) / (2 * (1 - omega**2)) + (k - 2) * (e - end[:, None])
        terms += np.log(weights + TINY)
        peak = terms.max(axis=1)
        integral = peak + np.log(np.exp(np.maximum(terms - peak[:, None], -600)).sum(axis=1))
        return integral - e1 - e2 + t1 + t2 - np.log(delta * (1 - delta) * np.sqrt(1 - omega**2))

    def _chi(self, p: Array) -> float:
        if p[1] == 1 or p[0] <= 0.5:
            return float(p[1] == 1)
        _, omega, k = _interior(p)
        s, weights = exponential_rule(np.array([(1 - k) / 10]), 400)
        return float(min(2 * np.sum(weights * ndtr(-_standardised(omega, s / (1 - k), s / (1 - k)))), 1))

    def _eta(self, p: Array) -> float:
        delta, omega = p
        return 1.0 if delta >= 0.5 else float(max((1 + omega) / 2, delta / (1 - delta)))
