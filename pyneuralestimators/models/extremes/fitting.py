"""Censored maximum likelihood for the copula models: the baseline for the neural estimators."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ... import checks
from ...data.tables import as_array, parameters, vector
from .copula import Copula
from .likelihood import CensoredLikelihood, Rule
from .pairs import uniform_ranks
from .quadrature import Array
from .search import Cube, search
from .spread import likelihood_draws

Parameters = ArrayLike | Mapping[str, ArrayLike]


@dataclass(frozen=True, eq=False)
class LikelihoodFit:
    """What ``mle`` returns.

    Its ``standard_errors`` and ``draws`` are computed when one of them is first used, with fixed random numbers.

    Attributes:
        estimate: The parameter vector at the maximum, ``(d,)``.
        loglikelihood: The maximum ℓ.
        aic: 2d − 2ℓ.
        bic: d log n − 2ℓ, where n counts all pairs, censored or not.
        converged: Whether the best search met its tolerance.
        at_bound: Whether each parameter is at an end of ``model.bounds``, ``(d,)``.
        model: The model that was fitted.

    Examples:
        >>> from pyneuralestimators import models
        >>> Z = models.W().simulate([3, 0.2], rng=1, m=500)[0]
        >>> fit = models.mle(models.W(), Z, tau=0.7)
        >>> fit.standard_errors.shape, fit.draws.shape
        ((2,), (200, 2))
    """

    estimate: Array
    loglikelihood: float
    aic: float
    bic: float
    converged: bool
    at_bound: NDArray[np.bool_] = field(repr=False)
    model: Copula = field(repr=False)
    _data: tuple[Array, float, Rule] = field(repr=False)

    @cached_property
    def draws(self) -> Array:
        """Parameter vectors ``(200, d)`` within the bounds, in proportion to the likelihood adjusted for ranks."""
        if self.at_bound.any():
            names = " and ".join(np.compress(self.at_bound, self.model.parameter_names))
            checks.warn(
                f"the estimate of {names} is at a bound of {self.model!r}, so its uncertainty is one-sided, and the "
                "standard errors and intervals hold only if the truth is within the bounds"
            )
        return likelihood_draws(self.model, self.estimate, *self._data)

    @property
    def standard_errors(self) -> Array:
        """The standard deviations ``(d,)`` of ``draws``. They allow for the use of ranks in place of true margins."""
        return self.draws.std(axis=0, ddof=1)


def mle(model: Copula, Z: ArrayLike, tau: float = 0.0, rule: Rule = "joint") -> LikelihoodFit:
    """Fit a copula model by censored maximum likelihood, within ``model.bounds``.

    The data are replaced by their average ranks over n + 1. Two equal ranks in a pair are set a third of a rank apart,
    their mean distance before rounding, since a density may be infinite on the diagonal.

    Args:
        model: A copula model, such as ``W()``.
        Z: The pairs, as an ``(n, 2)`` array or table in any units. Gaps, and ties that would distort the fit, are
            errors.
        tau: The censoring level τ, or 0 for none. A pair with both ranks at or below it contributes C(τ, τ).
        rule: With ``"joint"``, every other pair contributes the density c(u₁, u₂). With ``"componentwise"``, a pair
            with only u₁ above τ contributes ∂C/∂u₁ at (u₁, τ).

    Returns:
        The estimate ``(d,)``, its standard errors ``(d,)``, and the criteria for choosing among models.

    Examples:
        >>> from pyneuralestimators import models
        >>> Z = models.W().simulate([3, 0.2], rng=1, m=1000)[0]
        >>> fit = models.mle(models.W(), Z, tau=0.7)
        >>> fit.converged, fit.estimate.shape
        (True, (2,))
    """
    check_model(model)
    ranks = uniform_ranks(Z)
    likelihood, cube = CensoredLikelihood(model, ranks, tau, rule), Cube(model)
    d = len(model.bounds)

    def objective(x: Array) -> float:
        return -likelihood(cube.parameters(x)) / likelihood.exceedances

    result = search(objective, d, *model._starts, tolerance=1e-4 / likelihood.exceedances)
    maximum = float(-result.fun * likelihood.exceedances)
    return LikelihoodFit(
        estimate=cube.parameters(result.x),
        loglikelihood=maximum,
        aic=2 * d - 2 * maximum,
        bic=float(d * np.log(likelihood.n) - 2 * maximum),
        converged=bool(result.success),
        at_bound=np.minimum(result.x, 1 - result.x) < 1e-4,
        model=model,
        _data=(ranks, tau, rule),
    )


def check_model(model: object) -> None:
    if not isinstance(model, Copula):
        raise TypeError(f"model must be an instance of a copula model, such as W() or HW(); got {model!r:.80}")


def estimate_and_draws(
    model: object, theta: Parameters | LikelihoodFit, draws: Parameters | None
) -> tuple[Array, Array | None]:
    """One parameter vector ``(d,)`` and any draws ``(B, d)``, in the order of the model's names."""
    if isinstance(theta, LikelihoodFit):
        if theta.model.name != getattr(model, "name", None):
            raise ValueError(f"theta is a fit of {theta.model!r}, but the model is {model!r:.80}")
        return estimate_and_draws(model, theta.estimate, theta.draws if draws is None else draws)

    names = getattr(model, "parameter_names", None)
    shape = np.shape(as_array(theta))
    if sum(length > 1 for length in shape) > 1:
        raise ValueError(f"theta must be one parameter vector, (d,); got {shape}. Pass several as draws=")
    estimate = vector(theta, "theta", names)
    if draws is None:
        return estimate, None
    table = as_array(draws)
    if np.ndim(table) == 3 and len(table) == 1:  # The draws for a collection of one data set.
        table = table[0]
    if np.ndim(table) != 2 or len(estimate) not in np.shape(table) or not np.size(table):
        raise ValueError(f"draws must be shaped (B, {len(estimate)}); got {np.shape(table)}")
    return estimate, parameters(table, "draws", names, d=len(estimate)).values
