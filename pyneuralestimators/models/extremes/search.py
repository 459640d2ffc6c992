"""The search for the maximum of a likelihood, on a unit cube that stands for a model's box of parameters."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from scipy.optimize import OptimizeResult, minimize
from scipy.stats import qmc

from .copula import Copula
from .quadrature import Array


class Cube:
    """The unit cube, laid over a model's bounds.

    It is logarithmic in scale-like parameters, and stretched near the edges of correlation-like ones, where the
    likelihood changes fastest.
    """

    def __init__(self, model: Copula) -> None:
        edges = np.array(model._search_box)
        self.lower, self.upper = np.clip(np.array(model.bounds).T, edges[:, 0], edges[:, 1])
        self.logarithmic = (edges[:, 0] > 0) & (edges[:, 1] > 1)
        self.bounded = edges[:, 1] <= 1
        self.centre = edges[self.bounded].mean(axis=1)
        self.radius = 0.52 * np.ptp(edges[self.bounded], axis=1)
        self.start = self._stretched(self.lower)
        self.width = self._stretched(self.upper) - self.start

    def _stretched(self, p: Array) -> Array:
        y = p.copy()
        y[self.logarithmic] = np.log(p[self.logarithmic] + 0.5)
        y[self.bounded] = np.arctanh((p[self.bounded] - self.centre) / self.radius)
        return y

    def point(self, p: Array) -> Array:
        """The point of the cube for a parameter vector."""
        return np.clip((self._stretched(p) - self.start) / self.width, 0, 1)

    def parameters(self, x: Array) -> Array:
        """The parameter vector at a point of the cube."""
        p = self.start + x * self.width
        p[self.logarithmic] = np.exp(p[self.logarithmic]) - 0.5
        p[self.bounded] = self.centre + self.radius * np.tanh(p[self.bounded])
        return np.clip(p, self.lower, self.upper)


class _KnownBasin(Exception):
    """A search is closing on an optimum that an earlier one found."""


def search(objective: Callable[[Array], float], d: int, axis: int, bands: int, tolerance: float) -> OptimizeResult:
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
