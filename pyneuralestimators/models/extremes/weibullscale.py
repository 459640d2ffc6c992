"""Model E1: X = R (A(V), A(1 − V)), with R Weibull.

It works with T = β log X = log E + β log A, E ~ Exp(1), since R = E^(1/β) overflows as β → 0. The integrals run over
w = |logit V|, once for the larger of the two A and once for the smaller.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.special import betaln

from .copula import Copula
from .quadrature import TINY, Array, gauss_legendre, log_hazard, pieces


def _beta(p: Array) -> float:
    """β, with the limit β = 0 (complete dependence) stood in for by a value close to it."""
    return max(float(p[1]), 1e-12)


def _rule(
    p: Array, t: Array, larger: bool, start: Array | float = 0.0, stop: Array | float = np.inf
) -> tuple[Array, Array]:
    """The E at which T = t, and weights, at nodes in start < w < stop for the larger (or smaller) A."""
    alpha, beta, mu = p[0], _beta(p), p[2]
    # The integrand falls from 1 to 0 over a width of only 1/β, so split it at several values of log E, and again
    # across the bulk of V.
    inverse = np.exp(np.clip((np.array([-12.0, -3.5, 0.5, 3.2])[:, None] - t) / beta, -300, 300))
    crossings = (inverse - mu) / (1 - mu or 1e-9) if larger else mu / np.maximum(inverse - 1 + mu, 1e-200)
    bulk = np.exp(-np.array([1, 2.5, 6])[:, None] / alpha**0.5) + 0 * t
    rate = min(alpha, 4.0) / 4  # The variable of integration is exp(−rate w).
    first, last = np.exp(-rate * stop) + 0 * t, np.exp(-rate * start) + 0 * t
    inner = np.clip(np.sort(np.vstack([np.clip(crossings, 0, 1), bulk]), axis=0) ** rate, first, last)
    y, weights = pieces([first, *inner, last], 9, rule=gauss_legendre)
    log_y = np.log(y + 1e-100)
    w = -log_y / rate
    ratio = np.exp(-np.minimum(w, 100))
    weights *= np.exp(-alpha * (w + 2 * np.log1p(ratio)) - log_y - betaln(alpha, alpha)) / rate
    log_inverse = np.log(mu + (1 - mu) * ratio) + (0 if larger else w)
    return np.exp(np.clip(t[:, None] + beta * log_inverse, -200, 6)), weights


def _integrals(
    p: Array, t: Array, larger: bool, start: Array | float = 0.0, stop: Array | float = np.inf
) -> tuple[Array, Array]:
    """P(T > t) and the density of T at t, on the event that start < w < stop and A is the larger (or smaller) one."""
    e, weights = _rule(p, t, larger, start, stop)
    weights *= np.exp(-e)
    return weights.sum(axis=1), np.vecdot(weights, e)


class E1(Copula):
    """Model 1 of Engelke et al. (2019).

    X = R (V, 1 − V) / ν(V, 1 − V), where ν(a, b) = μ max(a, b) + (1 − μ) min(a, b), P(R > r) = exp(−r^β) and
    V ~ Beta(α, α). When μ > 1, χ = 2(μ − 1)/(2μ − 1); otherwise χ = 0 and η = μ^β. β = 0 is read as its limit,
    complete dependence. The priors are α ~ U(0.2, 15), β ~ U(0, 15) and μ ~ U(0.5, 4).

    Args:
        bounds: The ranges of the uniform priors, to which ``mle`` also keeps. Give ``(d, 2)`` pairs (lower, upper), or
            a dict from the names of those that are to change.

    Examples:
        >>> E1().chi([[2, 1, 2], [2, 2, 0.75]]).round(4)
        array([0.6667, 0.    ])
    """

    name = "E1"
    parameter_names = ("alpha", "beta", "mu")
    _prior_box = ((0.2, 15.0), (0.0, 15.0), (0.5, 4.0))
    _domain = ((0.05, 200.0), (0.0, 200.0), (0.5, np.inf))
    _starts = (1, 4)
    _search_box = ((0.05, 200.0), (1e-3, 200.0), (0.5, np.inf))

    def _draw(self, p: Array, n: int, rng: np.random.Generator) -> Array:
        alpha, beta, mu = p
        a = rng.standard_gamma(alpha, (2, n)) + TINY
        norm = mu * np.maximum(a[0], a[1]) + (1 - mu) * np.minimum(a[0], a[1])
        return np.log(rng.standard_exponential(n) + TINY) + beta * np.log(a / norm)

    def _to_model(self, p: Array, t: Array) -> Array:
        log_x = t / _beta(p)
        if log_x.max() > 709:
            raise ValueError(
                f"E1's own scale, R = E^(1/beta), overflows at beta = {p[1]:g}; use ranks or uniform margins"
            )
        return np.exp(log_x)

    def _from_model(self, p: Array, x: Array) -> Array:
        return _beta(p) * np.log(x)

    def _margin(self, p: Array, t: Array) -> tuple[Array, Array]:
        (S1, f1), (S2, f2) = _integrals(p, t, True), _integrals(p, t, False)
        return S1 + S2, f1 + f2

    def _guess(self, p: Array, y: Array) -> Array:
        # The quantile of log E, plus that of β log A with logit V taken as logistic, each shrunk as in a normal sum.
        alpha, beta, mu = p
        w = (np.exp(y) + np.log(-np.expm1(-np.exp(y)))) * (0.6 / alpha**0.5 + 0.4 / alpha)
        shift = beta * (np.minimum(w, 0) - np.log(mu + (1 - mu) * np.exp(-np.abs(w))))
        return np.where(y * shift > 0, np.sign(y) * np.hypot(y, shift), y + shift)

    def _locator(self, u: Array) -> Callable[[Array], Array]:
        # For large β the quantile function has corners, but F is smooth in t: on a scale of 1 where the larger A puts
        # its mass, and more slowly below. So tabulate F there, and invert the spline.
        target = log_hazard(u)

        def locate(p: Array) -> Array:
            alpha, beta, mu = p[0], _beta(p), p[2]
            low, high = sorted([0, -beta * np.log(mu)])
            core = np.linspace(low - 4, high + max(target.max(), 0) + 0.3, round(48 * max(1, beta / 15)))
            step = core[1] - core[0]
            depth = max(-target.min(), 0) + 2
            depth += beta * (depth - np.log(alpha) - betaln(alpha, alpha)) / alpha
            knots = np.append(
                core[0] - 4 * step * np.expm1(np.linspace(1, 0, 29)[:-1] * np.log1p(depth / step / 4)), core
            )
            e, weights = np.concatenate([_rule(p, knots, True), _rule(p, knots, False)], axis=2)
            tail = weights * np.exp(-e)
            y = np.log(np.log1p(np.vecdot(weights, -np.expm1(-e)) / (tail.sum(axis=1) + TINY)) + TINY)
            spline = make_interp_spline(knots, np.column_stack([y, np.log(np.vecdot(tail, e) + TINY)]), k=5)
            dense = np.interp(np.linspace(0, len(knots) - 1, 4 * len(knots)), np.arange(len(knots)), knots)
            t = np.interp(target, np.maximum.accumulate(spline(dense)[:, 0]), dense)
            (value, log_f), (slope, log_f_slope) = spline(t).T, spline(t, 1).T
            newton = np.clip((target - value) / np.maximum(slope, 1e-12), -step, step)
            return np.array([t + newton, log_f + log_f_slope * newton])

        return locate

    def _uniform(self, p: Array, t: Array, knots: int = 96) -> Array:
        return super()._uniform(p, t, round(knots * np.clip(p[1] / 8 / p[0] ** 0.5, 1, 4)))

    def _survivor(self, p: Array, t1: Array, t2: Array) -> Array:
        low, high = np.minimum(t1, t2), np.maximum(t1, t2)
        w = (high - low) / _beta(p)
        if not w.any():
            return 2 * _integrals(p, high, False)[0]
        return _integrals(p, high, False)[0] + _integrals(p, high, True, stop=w)[0] + _integrals(p, low, False, w)[0]

    def _conditional(self, p: Array, t1: Array, t2: Array, log_f1: Array) -> Array:
        w = (t1 - t2) / _beta(p)
        result, up = np.empty_like(w), w < 0
        result[~up] = _integrals(p, t1[~up], True, w[~up])[1] * np.exp(-log_f1[~up])
        result[up] = 1 - _integrals(p, t1[up], False, -w[up])[1] * np.exp(-log_f1[up])
        return result

    def _log_joint(self, p: Array, t1: Array, t2: Array) -> Array:
        alpha, beta, mu = p[0], _beta(p), p[2]
        w = np.abs(t1 - t2) / beta
        ratio = np.exp(-w)
        log_e = np.maximum(t1, t2) + beta * np.log(mu + (1 - mu) * ratio)
        angular = -alpha * (w + 2 * np.log1p(ratio)) - betaln(alpha, alpha)
        return log_e - np.exp(np.minimum(log_e, 300)) + angular - np.log(beta)

    def _chi(self, p: Array) -> float:
        _, beta, mu = p
        return 1.0 if beta == 0 else float(2 * (mu - 1) / (2 * mu - 1)) if mu > 1 else 0.0

    def _eta(self, p: Array) -> float:
        return float(min(p[2], 1) ** p[1])
