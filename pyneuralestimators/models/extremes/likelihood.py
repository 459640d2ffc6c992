"""The censored likelihood of the ranks of a data set, for the copula models."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Real
from typing import Literal, Protocol

import numpy as np

from ...data.ranks import TIES, coarseness
from .quadrature import TINY, Array

Rule = Literal["joint", "componentwise"]


class HasLikelihood(Protocol):
    """What the likelihood needs of a model. ``copula.Copula`` says what each part is."""

    def _locator(self, u: Array) -> Callable[[Array], Array]: ...

    def _log_joint(self, p: Array, t1: Array, t2: Array) -> Array: ...

    def _conditional(self, p: Array, t1: Array, t2: Array, log_f1: Array) -> Array: ...

    def _survivor(self, p: Array, t1: Array, t2: Array) -> Array: ...


class CensoredLikelihood:
    """The log-likelihood of one data set as a function of one parameter vector."""

    model: HasLikelihood
    tau: float
    n: int
    exceedances: int
    pair_counts: Array  # How often each distinct pair that contributes c occurs,
    single_counts: Array  # and each distinct value that contributes ∂C/∂u₁.
    counts: Array  # Those two, and then the number of censored pairs.
    locate: Callable[[Array], Array]

    def __init__(self, model: HasLikelihood, U: Array, tau: float, rule: Rule) -> None:
        """``U`` ``(n, 2)`` holds ranks over n + 1."""
        if rule not in ("joint", "componentwise"):
            raise ValueError(f"rule must be 'joint' or 'componentwise'; got {rule!r}")
        if not isinstance(tau, Real) or not 0 <= tau < 1:
            raise ValueError(f"tau must be one number in [0, 1), 0 for no censoring; got {tau!r}")
        if coarseness(U.T, float(tau), rule == "joint") > 1:
            raise ValueError(f"Z {TIES}")
        U = np.sort(U, axis=1)  # The models are exchangeable.
        self.model, self.tau, self.n = model, float(tau), len(U)
        if U.max() <= tau:
            raise ValueError(
                f"no pair exceeds tau = {tau}: the largest rank over n + 1 is {U.max():.4g} (n = {self.n}); lower tau"
            )
        U, counts = np.unique(U[U[:, 1] > tau], axis=0, return_counts=True)
        partial = (U[:, 0] <= tau) & (rule == "componentwise")
        pairs, self.pair_counts = U[~partial], counts[~partial]
        pairs[pairs[:, 0] == pairs[:, 1]] += np.array([-1, 1]) / (6 * (self.n + 1))
        singles, self.single_counts = np.unique(U[partial, 1].repeat(counts[partial]), return_counts=True)
        self.exceedances = int(counts.sum())
        self.counts = np.concatenate([self.pair_counts, self.single_counts, [self.n - self.exceedances]])
        u = np.concatenate([pairs[:, 0], pairs[:, 1], singles, [max(self.tau, U.min())]])
        self.locate = model._locator(u)

    def __call__(self, p: Array) -> float:
        return float(self.counts @ self.terms(p))

    def terms(self, p: Array) -> Array:
        """The distinct terms of the log-likelihood, each of which occurs as often as ``counts`` says."""
        model, n = self.model, len(self.pair_counts)
        t, log_f = self.locate(p)
        terms = np.zeros(len(self.counts))
        if n:
            terms[:n] = model._log_joint(p, t[:n], t[n : 2 * n]) - log_f[:n] - log_f[n : 2 * n]
        if len(self.single_counts):
            single = t[2 * n : -1]
            below = model._conditional(p, single, np.full_like(single, t[-1]), log_f[2 * n : -1])
            terms[n:-1] = np.log(np.maximum(below, TINY))
        if self.exceedances < self.n:
            censored = 2 * self.tau - 1 + model._survivor(p, t[-1:], t[-1:])[0]
            terms[-1] = np.log(max(censored, TINY))
        return terms
