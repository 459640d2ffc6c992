"""What the bivariate extremes models share: simulation, tail coefficients and the copula, from a few primitives."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Literal, overload

import numpy as np
from numpy.typing import ArrayLike

from ...data.arrays import numbers
from ...data.bounds import read_bounds
from ...data.tables import is_vector
from ..base import Model, SampleSize, Seed, sample_sizes
from .likelihood import CensoredLikelihood, Rule
from .pairs import paired_probabilities, probabilities, uniform_ranks
from .quadrature import TINY, Array, level_interpolation, log_hazard, solve

Box = tuple[tuple[float, float], ...]
Bounds = ArrayLike | Mapping[str, tuple[float, float]]
Scale = Literal["ranks", "uniform", "model"]


class Copula(Model, ABC):
    """An exchangeable bivariate copula: that of a pair (X₁, X₂) with a common margin F.

    ``W``, ``HW``, ``E1``, ``E2`` and ``WeightedCopula`` all have its methods. Below, Uⱼ = F(Xⱼ).

    Examples:
        >>> from pyneuralestimators import models
        >>> isinstance(models.W(), Copula)
        True
    """

    # Subclasses work with one parameter vector p and flat arrays, on a scale T of their choice: an increasing function
    # of X that neither overflows nor rounds to ties.
    _prior_box: Box
    _domain: Box  # The closed ranges on which the model is defined and can be computed.
    _search_box: Box  # Where the likelihood is searched: the domain less the edges at which no density exists.
    _starts = (0, 1)  # The parameter along which the likelihood may have several maxima, and the searches to make.

    def __init__(self, bounds: Bounds | None = None) -> None:
        if isinstance(bounds, Mapping):
            bounds = dict(zip(self.parameter_names, self._prior_box, strict=True)) | dict(bounds)
        pairs, _ = read_bounds(self._prior_box if bounds is None else bounds, self.parameter_names)
        box = np.asarray(pairs, dtype=np.float64)
        if box.shape != (len(self.parameter_names), 2) or not np.isfinite(box).all() or (box[:, 0] >= box[:, 1]).any():
            raise ValueError(
                f"bounds must be a finite (lower, upper), lower < upper, for each of {self.parameter_names}; "
                f"got {bounds!r}"
            )
        self._parameters(box.T)
        self.bounds = tuple((lower, upper) for lower, upper in box.tolist())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self._arguments())})"

    @overload
    def simulate(self, theta: ArrayLike, rng: Seed = None, *, m: int, margins: Scale = "ranks") -> Array: ...
    @overload
    def simulate(
        self, theta: ArrayLike, rng: Seed = None, m: SampleSize = (100, 1500), margins: Scale = "ranks"
    ) -> Array | list[Array]: ...
    def simulate(
        self, theta: ArrayLike, rng: Seed = None, m: SampleSize = (100, 1500), margins: Scale = "ranks"
    ) -> Array | list[Array]:
        """Draw one data set of pairs for each parameter vector.

        Args:
            theta: Parameter vectors ``(K, d)``. One vector ``(d,)`` counts as K = 1.
            rng: A numpy generator, or a seed.
            m: The number of pairs in a data set, or an inclusive range from which each draws its own.
            margins: ``"ranks"`` for rank / (m + 1) within each data set, ``"uniform"`` for F(X), which is a sample from
                the copula, or ``"model"`` for X itself.

        Returns:
            ``(K, m, 2)`` when ``m`` is a number, and a list of K arrays ``(m_k, 2)`` when it is a range.

        Examples:
            >>> from pyneuralestimators import models
            >>> models.W().simulate([[3, 0.2], [1, -0.5]], rng=1, m=500).shape
            (2, 500, 2)
        """
        if margins not in ("ranks", "uniform", "model"):
            raise ValueError(f"margins must be 'ranks', 'uniform' or 'model'; got {margins!r}")
        parameters, rng = self._parameters(theta), np.random.default_rng(rng)
        sizes = sample_sizes(m, len(parameters), rng)
        stacked = np.ndim(m) == 0
        Z = np.empty((len(sizes), int(np.max(m)), 2)) if stacked else [np.empty((n, 2)) for n in sizes]
        for p, out in zip(parameters, Z, strict=True):
            n = len(out)
            draws = self._draw(p, n, rng)
            if margins == "ranks":
                order = draws.argsort(axis=1)
                out[order[0], 0] = out[order[1], 1] = np.arange(1, n + 1) / (n + 1)
            else:
                t = self._working(p, draws.ravel())
                out[:] = (self._uniform(p, t) if margins == "uniform" else self._to_model(p, t)).reshape(2, n).T
        return Z

    def chi(self, theta: ArrayLike, u: ArrayLike | None = None) -> Array:
        """χ(u) = P(U₁ > u, U₂ > u) / (1 − u), the chance that one variable exceeds its u-quantile if the other does.

        Args:
            theta: Parameter vectors ``(K, d)``. One vector ``(d,)`` drops the K axis from the result.
            u: Levels strictly between 0 and 1. Leave it out for the limit χ as u → 1.

        Returns:
            ``(K, *u.shape)``, or ``(K,)`` for the limit.

        Examples:
            >>> from pyneuralestimators import models
            >>> models.W().chi([2, 0.5], [0.95]).round(4)
            array([0.5462])
        """
        if u is None:
            return self._each(theta, self._chi)
        return self._each(theta, self._chi_at, probabilities(u))

    def eta(self, theta: ArrayLike) -> Array:
        """The coefficient of tail dependence η: P(U₁ > u, U₂ > u) is (1 − u)^(1/η) times a slowly varying factor.

        Args:
            theta: Parameter vectors ``(K, d)``. One vector ``(d,)`` drops the K axis from the result.

        Returns:
            ``(K,)``. It is 1 where χ > 0, and ½ for independent variables.

        Examples:
            >>> from pyneuralestimators import models
            >>> models.W().eta([[2, 0.5], [2, -1]])
            array([1. , 0.5])
        """
        return self._each(theta, self._eta)

    def marginal_cdf(self, theta: ArrayLike, x: ArrayLike) -> Array:
        """F(x), the distribution function of either variable on the scale of the model's construction.

        Args:
            theta: Parameter vectors ``(K, d)``. One vector ``(d,)`` drops the K axis from the result.
            x: Values on that scale, of any shape.

        Returns:
            ``(K, *x.shape)``.

        Examples:
            >>> from pyneuralestimators import models
            >>> models.W().marginal_cdf([2, 0.5], [0.4]).round(4)
            array([0.4217])
        """
        x = numbers(x, "x").astype(np.float64)
        if np.isnan(x).any():
            raise ValueError(f"x has NaN in {np.isnan(x).sum()} of {x.size} values")

        def cdf(p: Array, x: Array) -> Array:
            with np.errstate(divide="ignore", over="ignore"):
                t = self._from_model(p, np.maximum(x, 0))
            inside = np.isfinite(t)
            return np.where(inside, np.clip(1 - self._margin(p, np.where(inside, t, 0))[0], 0, 1), t > 0)

        return self._each(theta, cdf, x)

    def marginal_quantile(self, theta: ArrayLike, u: ArrayLike) -> Array:
        """The quantiles of either variable on the model's own scale, which invert ``marginal_cdf``.

        Args:
            theta: Parameter vectors ``(K, d)``. One vector ``(d,)`` drops the K axis from the result.
            u: Levels strictly between 0 and 1, of any shape.

        Returns:
            ``(K, *u.shape)``.

        Examples:
            >>> from pyneuralestimators import models
            >>> models.W().marginal_quantile([2, 0.5], [0.95]).round(3)
            array([5.418])
        """
        return self._each(theta, lambda p, u: self._to_model(p, self._quantile(p, u)), probabilities(u))

    def cdf(self, theta: ArrayLike, u1: ArrayLike, u2: ArrayLike) -> Array:
        """The copula C(u₁, u₂) = P(U₁ ≤ u₁, U₂ ≤ u₂).

        Args:
            theta: Parameter vectors ``(K, d)``. One vector ``(d,)`` drops the K axis from the result.
            u1: Levels of the first variable, strictly between 0 and 1.
            u2: Those of the second, which broadcast with ``u1``.

        Returns:
            ``(K, *shape)``, where ``shape`` is that of the levels.

        Examples:
            >>> from pyneuralestimators import models
            >>> models.W().cdf([2, 0.5], [0.95], [0.9]).round(4)
            array([0.8868])
        """

        def cdf(p: Array, u1: Array, u2: Array) -> Array:
            survivor = self._survivor(p, self._quantile(p, u1), self._quantile(p, u2))
            return np.clip(u1 + u2 - 1 + survivor, 0, np.minimum(u1, u2))

        return self._each(theta, cdf, *paired_probabilities(u1, u2))

    def conditional_cdf(self, theta: ArrayLike, u1: ArrayLike, u2: ArrayLike) -> Array:
        """∂C/∂u₁ = P(U₂ ≤ u₂ | U₁ = u₁).

        Args:
            theta: Parameter vectors ``(K, d)``. One vector ``(d,)`` drops the K axis from the result.
            u1: Levels of the first variable, strictly between 0 and 1.
            u2: Those of the second, which broadcast with ``u1``.

        Returns:
            ``(K, *shape)``, where ``shape`` is that of the levels.

        Examples:
            >>> from pyneuralestimators import models
            >>> models.W().conditional_cdf([2, 0.5], [0.95], [0.9]).round(3)
            array([0.456])
        """

        def conditional(p: Array, u1: Array, u2: Array) -> Array:
            t1, log_f1 = self._locate(p, u1)
            return np.clip(self._conditional(p, t1, self._quantile(p, u2), log_f1), 0, 1)

        return self._each(theta, conditional, *paired_probabilities(u1, u2))

    def density(self, theta: ArrayLike, u1: ArrayLike, u2: ArrayLike) -> Array:
        """The copula density c(u₁, u₂).

        Args:
            theta: Parameter vectors ``(K, d)``. One vector ``(d,)`` drops the K axis from the result.
            u1: Levels of the first variable, strictly between 0 and 1.
            u2: Those of the second, which broadcast with ``u1``.

        Returns:
            ``(K, *shape)``, where ``shape`` is that of the levels.

        Examples:
            >>> from pyneuralestimators import models
            >>> models.W().density([2, 0.5], [0.95], [0.9]).round(3)
            array([3.627])
        """
        return np.exp(self._each(theta, self._log_copula, *paired_probabilities(u1, u2)))

    def loglikelihood(self, theta: ArrayLike, Z: ArrayLike, tau: float = 0.0, rule: Rule = "joint") -> Array:
        """The censored log-likelihood of the ranks of one data set, which ``mle`` maximises.

        Args:
            theta: Parameter vectors ``(K, d)``. One vector ``(d,)`` drops the K axis from the result.
            Z: The pairs, as an ``(n, 2)`` array or table in any units.
            tau: The censoring level, or 0 for none.
            rule: ``"joint"`` or ``"componentwise"``, as in ``mle``.

        Returns:
            ``(K,)``.

        Examples:
            >>> from pyneuralestimators import models
            >>> Z = models.W().simulate([3, 0.5], rng=1, m=500)[0]
            >>> int(models.W().loglikelihood([[3, -1], [3, 0.5]], Z, tau=0.7).argmax())
            1
        """
        return self._each(theta, CensoredLikelihood(self, uniform_ranks(Z), tau, rule))

    def _arguments(self) -> list[str]:
        return [] if self.bounds == self._prior_box else [f"bounds={self.bounds}"]

    def _parameters(self, theta: ArrayLike) -> Array:
        values = super()._parameters(theta)
        for name, column, (lower, upper) in zip(self.parameter_names, values.T, self._domain, strict=True):
            outside = (column < lower) | (column > upper)
            if outside.any():
                raise ValueError(
                    f"{name} of {self.name} must lie in [{lower:g}, {upper:g}]; got {column[outside][0]:g} "
                    f"in row {outside.argmax()}"
                )
        return values

    def _each(self, theta: ArrayLike, function: Callable[..., Array | float], *points: Array) -> Array:
        """Apply ``function(p, *flat points)`` to each parameter vector."""
        parameters, shape = self._parameters(theta), np.broadcast_shapes(*(x.shape for x in points))
        flat = [np.broadcast_to(x, shape).ravel() for x in points]
        result = np.empty((len(parameters), *shape))
        if result.size:
            for k, p in enumerate(parameters):
                result[k] = np.reshape(function(p, *flat), shape)
        return result[0] if is_vector(theta) else result

    def _hazard(self, p: Array, t: Array) -> tuple[Array, Array]:
        """log(−log S(t)) and its slope."""
        survivor, density = self._margin(p, t)
        survivor = np.clip(survivor, TINY, 1 - 1e-16)
        hazard = -np.log(survivor)
        return np.log(hazard), density / (survivor * hazard)

    def _quantile(self, p: Array, u: Array) -> Array:
        y = log_hazard(u)
        return solve(lambda t: self._hazard(p, t), y, self._guess(p, y))

    def _guess(self, p: Array, y: Array) -> Array:
        """Roughly the t at which log(−log S(t)) = y."""
        return y

    def _locate(self, p: Array, u: Array) -> tuple[Array, Array]:
        """The quantiles of T at ``u`` and its log density there."""
        t = self._quantile(p, u)
        return t, np.log(np.maximum(self._margin(p, t)[1], TINY))

    def _locator(self, u: Array) -> Callable[[Array], Array]:
        """``_locate`` at many fixed levels, as a fast function of ``p`` alone whose result is ``(2, len(u))``."""
        knots, matrix = level_interpolation(u, 32)
        return lambda p: np.array(self._locate(p, knots)) @ matrix.T

    def _uniform(self, p: Array, t: Array, knots: int = 96) -> Array:
        """F(t) for a sample, by cubic Hermite interpolation between order statistics even in logit(rank)."""
        knots = round(knots * max(len(t) / 1600, 1) ** 0.5)
        if len(t) <= knots:
            return -np.expm1(-np.exp(self._hazard(p, t)[0]))
        order = t.argsort()
        t, n = t[order], len(t)
        index = np.unique(np.rint((n + 1) / (1 + float(n) ** np.linspace(1, -1, knots))).astype(np.intp) - 1)
        y, slope = self._hazard(p, t[index])
        # By hand, as building one of scipy's splines takes longer than drawing a data set.
        width, rise = np.maximum(np.diff(t[index]), TINY), np.diff(y)
        left, right = np.minimum([slope[:-1] * width, slope[1:] * width], 3 * np.abs(rise))  # Keeps it monotone.
        counts = np.diff(index)
        counts[-1] += 1
        table = np.array([t[index[:-1]], width, y[:-1], left, 3 * rise - 2 * left - right, left + right - 2 * rise])
        start, width, c0, c1, c2, c3 = table.repeat(counts, axis=1)
        x = (t - start) / width
        u = np.empty(n)
        u[order] = -np.expm1(-np.exp(c0 + x * (c1 + x * (c2 + x * c3))))
        return u

    def _chi_at(self, p: Array, u: Array) -> Array:
        t = self._quantile(p, u)
        return np.clip(self._survivor(p, t, t) / (1 - u), 0, 1)

    def _both_exceed(self, p: Array, first: Array, second: Array) -> Array:
        """The chance that both variables exceed levels which they exceed singly with these chances, from 0 to 1."""
        chances = np.array([first.ravel(), second.ravel()])
        t = self._quantile(p, 1 - np.clip(chances.ravel(), 1e-12, 1 - 1e-12))
        joint = self._survivor(p, *t.reshape(2, -1))
        lowest = chances.min(axis=0) - (1 - chances.max(axis=0))
        return np.clip(joint, np.maximum(lowest, 0), chances.min(axis=0)).reshape(first.shape)

    def _log_copula(self, p: Array, u1: Array, u2: Array) -> Array:
        (t1, log_f1), (t2, log_f2) = self._locate(p, u1), self._locate(p, u2)
        return self._log_joint(p, t1, t2) - log_f1 - log_f2

    @abstractmethod
    def _draw(self, p: Array, n: int, rng: np.random.Generator) -> Array:
        """``(2, n)`` pairs on the cheapest scale that keeps their order."""

    def _working(self, p: Array, draws: Array) -> Array:
        """T from the result of ``_draw``."""
        return draws

    @abstractmethod
    def _to_model(self, p: Array, t: Array) -> Array:
        """X from T."""

    @abstractmethod
    def _from_model(self, p: Array, x: Array) -> Array:
        """T from X ≥ 0, infinite outside the support."""

    @abstractmethod
    def _margin(self, p: Array, t: Array) -> tuple[Array, Array]:
        """The survivor function and the density of T."""

    @abstractmethod
    def _survivor(self, p: Array, t1: Array, t2: Array) -> Array:
        """P(T₁ > t₁, T₂ > t₂)."""

    @abstractmethod
    def _conditional(self, p: Array, t1: Array, t2: Array, log_f1: Array) -> Array:
        """P(T₂ ≤ t₂ | T₁ = t₁), given the log density of T at t₁."""

    @abstractmethod
    def _log_joint(self, p: Array, t1: Array, t2: Array) -> Array:
        """The log density of (T₁, T₂)."""

    @abstractmethod
    def _chi(self, p: Array) -> float: ...

    @abstractmethod
    def _eta(self, p: Array) -> float: ...
