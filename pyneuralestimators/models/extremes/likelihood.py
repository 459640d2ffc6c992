"""Censored maximum likelihood for the copula models: the baseline for the neural estimators."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import OptimizeResult, minimize
from scipy.stats import qmc

from ...data.ranks import TIES, coarseness
from .pairs import uniform_ranks
from .quadrature import TINY, Array

Rule = Literal["joint", "componentwise"]


class HasLikelihood(Protocol):
    """What the likelihood needs of a model. ``copula.Copula`` says what each part is."""

    bounds: tuple[tuple[float, float], ...]
    _search_box: tuple[tuple[float, float], ...]
    _starts: tuple[int, int]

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
    locate: Callable[[Array], Array]

    def __init__(self, model: HasLikelihood, Z: ArrayLike, tau: float, rule: Rule) -> None:
        if rule not in ("joint", "componentwise"):
            raise ValueError(f"rule must be 'joint' or 'componentwise'; got {rule!r}")
        if not isinstance(tau, Real) or not 0 <= tau < 1:
            raise ValueError(f"tau must be one number in [0, 1), 0 for no censoring; got {tau!r}")
        U = uniform_ranks(Z)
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
        u = np.concatenate([pairs[:, 0], pairs[:, 1], singles, [max(self.tau, U.min())]])
        self.locate = model._locator(u)

    def __call__(self, p: Array) -> float:
        model, n = self.model, len(self.pair_counts)
        t, log_f = self.locate(p)
        total = 0.0
        if n:
            total += float(self.pair_counts @ (model._log_joint(p, t[:n], t[n : 2 * n]) - log_f[:n] - log_f[n : 2 * n]))
        if len(self.single_counts):
            single = t[2 * n : -1]
            below = model._conditional(p, single, np.full_like(single, t[-1]), log_f[2 * n : -1])
            total += float(self.single_counts @ np.log(np.maximum(below, TINY)))
        if self.exceedances < self.n:
            censored = 2 * self.tau - 1 + model._survivor(p, t[-1:], t[-1:])[0]
            total += (self.n - self.exceedances) * np.log(max(censored, TINY))
        return float(total)


@dataclass(frozen=True, eq=False)
class LikelihoodFit:
    """A maximum likelihood fit: ``estimate`` ``(d,)``, the maximum ℓ, AIC = 2d − 2ℓ and BIC = d log n − 2ℓ."""

    estimate: Array
    loglikelihood: float
    aic: float
    bic: float
    converged: bool


class _KnownBasin(Exception):
    """A search is closing on an optimum that an earlier one found."""


def _search(objective: Callable[[Array], float], d: int, axis: int, bands: int, tolerance: float) -> OptimizeResult:
    """Minimise on the unit cube from the best point of a Sobol design in each of ``bands`` slices of ``axis``."""
    grid = qmc.Sobol(d, scramble=False).random(2 ** (d + 2)) + 0.5 ** (d + 3)
    grid = grid[np.argsort([objective(x) for x in grid])]
    results: list[OptimizeResult] = []

    def watched(x: Array) -> float:
        value = objective(x)
        if any(np.linalg.norm(x - r.x) < 0.07 and value > r.fun for r in results if r.success):
            raise _KnownBasin
        return value

    options = {"ftol": tolerance, "eps": 1e-6, "maxiter": 100}
    for start in grid[np.sort(np.unique((grid[:, axis] * bands).astype(int), return_index=True)[1])]:
        with suppress(_KnownBasin):
            results.append(minimize(watched, start, method="SLSQP", bounds=[(0, 1)] * d, options=options))
    return min(results, key=lambda r: r.fun)


def mle(model: HasLikelihood, Z: ArrayLike, tau: float = 0.0, rule: Rule = "joint") -> LikelihoodFit:
    """Maximise the censored likelihood of ``Z`` over ``model.bounds``.

    ``Z`` is an ``(n, 2)`` array or table on any margins, and is replaced by its average ranks over n + 1. A pair with
    both ranks at or below ``tau`` contributes C(τ, τ). With ``rule="joint"`` every other pair contributes c(u₁, u₂);
    with ``"componentwise"``, a pair with only u₁ above τ contributes ∂C/∂u₁ at (u₁, τ). Two equal ranks are set a
    third of a rank apart, their mean distance before rounding, since a density may be infinite on the diagonal.
    The n of BIC counts all pairs, censored or not. Ties that would distort the fit are an error.

    Examples:
        >>> from .paretoscale import W
        >>> Z = W().simulate([3, 0.2], rng=1, m=1000)[0]
        >>> fit = mle(W(), Z, tau=0.7)
        >>> fit.converged, fit.estimate.shape
        (True, (2,))
    """
    if isinstance(model, type) or not hasattr(model, "_search_box"):
        raise TypeError(f"model must be an instance of a copula model, such as W() or HW(); got {model!r}")
    likelihood = CensoredLikelihood(model, Z, tau, rule)
    edges = np.array(model._search_box)
    lower, upper = np.clip(np.array(model.bounds).T, edges[:, 0], edges[:, 1])
    d = len(lower)
    # The search is on the unit cube: logarithmic in scale-like parameters, and stretched near the edges of
    # correlation-like ones, where the likelihood changes fastest.
    logarithmic = (edges[:, 0] > 0) & (edges[:, 1] > 1)
    bounded = edges[:, 1] <= 1
    centre, radius = edges[bounded].mean(axis=1), 0.52 * np.ptp(edges[bounded], axis=1)
    ends = np.array([lower, upper])
    ends[:, logarithmic] = np.log(ends[:, logarithmic] + 0.5)
    ends[:, bounded] = np.arctanh((ends[:, bounded] - centre) / radius)

    def parameters(x: Array) -> Array:
        p = ends[0] + x * (ends[1] - ends[0])
        p[logarithmic] = np.exp(p[logarithmic]) - 0.5
        p[bounded] = centre + radius * np.tanh(p[bounded])
        return np.clip(p, lower, upper)

    def objective(x: Array) -> float:
        return -likelihood(parameters(x)) / likelihood.exceedances

    result = _search(objective, d, *model._starts, tolerance=1e-4 / likelihood.exceedances)
    maximum = float(-result.fun * likelihood.exceedances)
    return LikelihoodFit(
        estimate=parameters(result.x),
        loglikelihood=maximum,
        aic=2 * d - 2 * maximum,
        bic=float(d * np.log(likelihood.n) - 2 * maximum),
        converged=bool(result.success),
    )
