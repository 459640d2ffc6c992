"""The bodies and tails of the weighted copula, each on uniform margins and for one parameter vector ``p``."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np
from scipy.special import expit, exprel, hyp1f1, ndtr, ndtri

from .copula import Box, Copula
from .quadrature import TINY, Array


class Component(ABC):
    name: str
    parameter_names: tuple[str, ...]
    bounds: Box
    domain: Box
    search_box: Box

    @abstractmethod
    def draw(self, p: Array, n: int, rng: np.random.Generator) -> Array:
        """``(2, n)`` pairs."""

    @abstractmethod
    def conditional(self, p: Array, s: Array, t: Array) -> Array:
        """P(T ≤ t | S = s), for ``s`` ``(N, 1)`` and ``t`` ``(N, M)``."""

    @abstractmethod
    def log_density(self, p: Array, s: Array, t: Array) -> Array: ...


class Body(Component):
    @abstractmethod
    def edge_moment(self, p: Array, gamma: float) -> float:
        """The limit of E[T^γ | S = s] as s → 1."""


class Tail(Component):
    @abstractmethod
    def chi(self, p: Array) -> float: ...


class Gaussian(Body):
    name, parameter_names = "gaussian", ("rho",)
    bounds = domain = ((-1.0, 1.0),)
    search_box = ((-0.999, 0.999),)

    def draw(self, p: Array, n: int, rng: np.random.Generator) -> Array:
        z = rng.standard_normal((2, n))
        z[1] = p[0] * z[0] + np.sqrt(1 - p[0] ** 2) * z[1]
        return ndtr(z)

    def conditional(self, p: Array, s: Array, t: Array) -> Array:
        return ndtr((ndtri(t) - p[0] * ndtri(s)) / np.sqrt(max(1 - p[0] ** 2, 1e-12)))

    def log_density(self, p: Array, s: Array, t: Array) -> Array:
        a, b, variance = ndtri(s), ndtri(t), max(1 - p[0] ** 2, 1e-12)
        return (b * b - (b - p[0] * a) ** 2 / variance - np.log(variance)) / 2

    def edge_moment(self, p: Array, gamma: float) -> float:
        return float(p[0] > 0) if p[0] else 1 / (1 + gamma)


class Frank(Body):
    name, parameter_names = "frank", ("frank_theta",)
    bounds = ((-15.0, 15.0),)
    domain = search_box = ((-200.0, 200.0),)

    def draw(self, p: Array, n: int, rng: np.random.Generator) -> Array:
        theta, u = p[0] or 1e-20, rng.random((2, n))
        s, q = u
        rest = (1 - q) * np.exp(-theta * s)
        if abs(theta) < 1:
            u[1] = -np.log1p(q * np.expm1(-theta) / (q + rest)) / theta
        else:
            u[1] = np.log((q + rest) / (q * np.exp(-theta) + rest)) / theta
        return u

    def _terms(self, theta: float, s: Array, t: Array) -> tuple[Array, Array]:
        """Two positive terms that sum to −(g(1) + g(s) g(t))/θ, where g(x) = expm1(−θx)."""
        return np.exp(-theta * s) * t * exprel(-theta * t), np.exp(-theta * t) * (1 - t) * exprel(-theta * (1 - t))

    def conditional(self, p: Array, s: Array, t: Array) -> Array:
        below, above = self._terms(p[0], s, t)
        return below / (below + above)

    def log_density(self, p: Array, s: Array, t: Array) -> Array:
        below, above = self._terms(p[0], s, t)
        return np.log(exprel(-p[0])) - p[0] * (s + t) - 2 * np.log(below + above)

    def edge_moment(self, p: Array, gamma: float) -> float:
        return float(hyp1f1(gamma + 1, gamma + 2, p[0]) / ((gamma + 1) * exprel(p[0])))


class Logistic(Tail):
    name, parameter_names = "logistic", ("logit_alpha",)
    bounds = ((-3.0, 3.0),)
    domain = search_box = ((-20.0, 20.0),)

    def draw(self, p: Array, n: int, rng: np.random.Generator) -> Array:
        # −log U = R (V^α, (1 − V)^α), V uniform, and R is Gamma(2) with probability α and else Exp(1).
        alpha, (v, pick), (first, second) = expit(p[0]), rng.random((2, n)), rng.standard_exponential((2, n))
        return np.exp(-(first + second * (pick < alpha)) * np.array([v, 1 - v]) ** alpha)

    def conditional(self, p: Array, s: Array, t: Array) -> Array:
        alpha, x = expit(p[0]), -np.log(s)
        excess = np.logaddexp(0, np.log(-np.log(t) / x) / alpha)
        return np.exp((alpha - 1) * excess - x * np.expm1(alpha * excess))

    def log_density(self, p: Array, s: Array, t: Array) -> Array:
        alpha, x, y = expit(p[0]), -np.log(s), -np.log(t)
        log_x, log_y = np.log(x), np.log(y)
        log_total = np.logaddexp(log_x / alpha, log_y / alpha)
        r, odds = np.exp(alpha * log_total), np.exp(-p[0])
        return x + y - r + odds * (log_x + log_y) + (alpha - 2) * log_total + np.log(r + odds)

    def chi(self, p: Array) -> float:
        return float(2 - 2 ** expit(p[0]))


class Joe(Tail):
    name, parameter_names = "joe", ("joe_a",)
    bounds = ((1.0, 15.0),)
    domain = search_box = ((1.0, 30.0),)

    def draw(self, p: Array, n: int, rng: np.random.Generator) -> Array:
        # The frailty is Sibuya(1/a): geometric, with a Beta(1/a, 1 − 1/a) chance of success.
        power, e = 1 / p[0], rng.standard_exponential((3, n))
        rate = np.log1p(rng.standard_gamma(power, n) / (rng.standard_gamma(1 - power, n) + TINY)) + TINY
        return 1 - (-np.expm1(-e[:2] / (1 + np.floor(e[2] / rate)))) ** power

    def _logs(self, a: float, s: Array, t: Array) -> tuple[Array, Array, Array]:
        """log x, log y and log(x + y − xy), where x = (1 − s)^a and y = (1 − t)^a."""
        log_x, log_y = a * np.log1p(-s), a * np.log1p(-t)
        return log_x, log_y, np.logaddexp(log_x, log_y + np.log(-np.expm1(log_x)))

    def conditional(self, p: Array, s: Array, t: Array) -> Array:
        log_x, log_y, log_total = self._logs(p[0], s, t)
        return -np.expm1(log_y) * np.exp((1 - 1 / p[0]) * (log_x - log_total))

    def log_density(self, p: Array, s: Array, t: Array) -> Array:
        a, (log_x, log_y, log_total) = p[0], self._logs(p[0], s, t)
        return (1 / a - 2) * log_total + (1 - 1 / a) * (log_x + log_y) + np.log(a - 1 + np.exp(log_total))

    def chi(self, p: Array) -> float:
        return float(2 - 2 ** (1 / p[0]))


class ModelTail(Tail):
    """One of the four random scale models, as a tail."""

    def __init__(self, model: Copula) -> None:
        self.model, self.name, self.parameter_names = model, model.name, model.parameter_names
        self.bounds, self.domain, self.search_box = model.bounds, model._domain, model._search_box

    def draw(self, p: Array, n: int, rng: np.random.Generator) -> Array:
        t = self.model._working(p, self.model._draw(p, n, rng).ravel())
        return self.model._uniform(p, t, knots=32).reshape(2, n)

    def _locate(self, p: Array, s: Array, t: Array) -> tuple[Array, Array]:
        """The model's quantiles and log densities at ``s`` and ``t``, each ``(2, s.size)``."""
        quantiles, log_f = self.model._locator(np.maximum(np.append(s, t), 1e-5))(p).reshape(2, 2, -1)
        return quantiles, log_f

    def conditional(self, p: Array, s: Array, t: Array) -> Array:
        (t1, t2), log_f = self._locate(p, np.broadcast_to(s, t.shape), t)
        return np.clip(self.model._conditional(p, t1, t2, log_f[0]), 0, 1).reshape(t.shape)

    def log_density(self, p: Array, s: Array, t: Array) -> Array:
        (t1, t2), log_f = self._locate(p, s, t)
        return self.model._log_joint(p, t1, t2) - log_f.sum(axis=0)

    def chi(self, p: Array) -> float:
        return self.model._chi(p)
