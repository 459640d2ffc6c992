"""Fixed-node quadrature, a vectorised root finder and polynomial interpolation, for the copula models.

The nodes move smoothly with the limits and their number is fixed, so an integral is a smooth function of the
parameters and an optimiser can difference it. Adaptive rules are not, and cost far more at these sizes.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import NDArray
from scipy.special import expit, roots_sh_legendre

Array = NDArray[np.float64]
TINY = 1e-300


@cache
def tanh_sinh(n: int) -> tuple[Array, Array]:
    """``n`` nodes and weights on (0, 1), crowded at both ends, for integrands that are singular or peaked there.

    Examples:
        >>> x, w = tanh_sinh(33)
        >>> round(float(np.log(x) @ w), 7)
        -1.0
    """
    z = np.linspace(-1, 1, n) * min(3.0, 1.7 + n / 32)
    y = np.pi * np.sinh(z)
    weights = np.cosh(z) * expit(y) * expit(-y)
    return expit(y), weights / weights.sum()


@cache
def gauss_legendre(n: int) -> tuple[Array, Array]:
    """``n`` nodes and weights on (0, 1), for smooth integrands."""
    return roots_sh_legendre(n)


def pieces(breaks: list[Array], n: int, rule: Callable[[int], tuple[Array, Array]] = tanh_sinh) -> tuple[Array, Array]:
    """Nodes and weights between successive ``breaks``, each ``(N,)``: ``(N, (len(breaks) − 1) n)``."""
    x, w = rule(n)
    ends = np.stack(breaks, axis=1)[..., None]
    width = ends[:, 1:] - ends[:, :-1]
    shape = (len(ends), (len(breaks) - 1) * n)
    return (ends[:, :-1] + width * x).reshape(shape), (width * w).reshape(shape)


def exponential_rule(scale: Array, n: int, power: float = 1.0) -> tuple[Array, Array]:
    """Nodes s and weights, each ``(N, n)``, for ∫₀^∞ g(s) exp(−s) ds.

    The rule is the trapezium in log s above ``scale`` ``(N,)``, the smallest s at which g has any structure, and
    thins out doubly exponentially below it, where g behaves as s^(power − 1).
    """
    low = np.log(np.clip(scale, 1e-100, 1.0))[:, None] - 1.5
    start = -np.log(18 / min(power, 1.0))
    step = (np.log(25 + 2 * power) - low - start) / (n - 1)
    z = start + step * np.arange(n)
    thinning = np.exp(-z)
    s = np.exp(low + z - thinning)
    return s, step * (1 + thinning) * s * np.exp(-s)


def solve(function: Callable[[Array], tuple[Array, Array]], target: Array, start: Array) -> Array:
    """Solve g(t) = ``target`` elementwise, where ``function`` gives an increasing g and its slope.

    Newton's method, with steps of growing length until the root is bracketed and bisection when one leaves the bracket.
    """
    t, low, high = start, np.full_like(start, -np.inf), np.full_like(start, np.inf)
    for iteration in range(60):
        value, slope = function(t)
        error = value - target
        low, high = np.where(error < 0, t, low), np.where(error > 0, t, high)
        reach = 2.0 ** min(iteration + 1, 12)
        moved = t - np.clip(error / np.maximum(slope, 1e-12), -reach, reach)
        if (np.abs(error) < 1e-5).all():
            return moved  # The last step squares the error.
        outside = ((moved < low) | (moved > high)) & (np.abs(error) > 1e-7)
        with np.errstate(invalid="ignore"):
            t = np.where(outside, (low + high) / 2, moved)
    return t


def log_hazard(u: Array) -> Array:
    """log(−log(1 − u)), the scale of levels on which every model's quantile function is nearly straight."""
    return np.log(-np.log1p(-u))


def level_interpolation(u: Array, n: int) -> tuple[Array, Array]:
    """``n`` Chebyshev levels that span ``u`` ``(N,)``, and the ``(N, n)`` matrix taking values there to ``u``."""
    y = log_hazard(u)
    centre, radius = (y.max() + y.min()) / 2, max((y.max() - y.min()) / 2, 1e-3)
    x = chebyshev.chebpts1(n)
    matrix = chebyshev.chebvander((y - centre) / radius, n - 1) @ np.linalg.inv(chebyshev.chebvander(x, n - 1))
    return -np.expm1(-np.exp(centre + radius * x)), matrix
