"""The uncertainty of a likelihood fit, as draws in proportion to the likelihood, flattened to allow for ranks.

The curvature at the maximum would mislead in two ways. These likelihoods often have curved ridges, several maxima or a
maximum at a bound, so their whole shape is sampled. And ranks only estimate the true margins, so the score varies more
than the information says. The log-likelihood is divided by that ratio. All of this is done on the cube of the search.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax

from ... import checks
from .copula import Copula
from .likelihood import CensoredLikelihood, Rule
from .quadrature import Array
from .search import Cube

DRAWS = 200
SIMULATIONS = 100
BATCH, MOST_ROUNDS = 100, 12


def likelihood_draws(model: Copula, estimate: Array, ranks: Array, tau: float, rule: Rule) -> Array:
    """Parameter vectors ``(DRAWS, d)`` around the ``estimate`` from ``ranks`` ``(n, 2)``."""
    cube, likelihood = Cube(model), CensoredLikelihood(model, ranks, tau, rule)
    rng = np.random.default_rng(0)
    scores, information = _simulated_scores(model, estimate, len(ranks), tau, rule, rng)
    covariance = np.linalg.inv(information + 12 * np.eye(len(estimate)))  # The cube itself has the variance 1/12.
    # The mean ratio, over the directions that the data say something about. The score is not centred, so that the
    # bias which ranks bring under strong dependence widens the draws too.
    mean_square = scores.T @ scores / SIMULATIONS
    inflation = max(np.trace(covariance @ mean_square) / np.trace(covariance @ information), 1)

    def log_density(x: Array) -> float:
        return likelihood(cube.parameters(x)) / inflation

    points, weights = _importance_sample(log_density, cube.point(estimate), inflation * covariance, rng)
    return np.array([cube.parameters(x) for x in _resampled(points, weights, DRAWS)])


def _simulated_scores(
    model: Copula, estimate: Array, n: int, tau: float, rule: Rule, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The scores ``(SIMULATIONS, d)`` of the ranks of simulated data sets, and the information ``(d, d)`` in one."""
    cube = Cube(model)
    centre = cube.point(estimate)
    inwards = np.where(centre < 0.5, 1e-4, -1e-4)
    nearby = [cube.parameters(x) for x in centre + np.diag(inwards)]
    scores, informations = [], []
    for _ in range(SIMULATIONS):
        likelihood = CensoredLikelihood(model, model.simulate(estimate, rng, m=n)[0], tau, rule)
        slopes = (np.array([likelihood.terms(p) for p in nearby]) - likelihood.terms(estimate)) / inwards[:, None]
        scores.append(slopes @ likelihood.counts)
        informations.append((slopes * likelihood.counts) @ slopes.T)
    return np.array(scores), np.mean(informations, axis=0)


class _Kernels(NamedTuple):
    """An equal mixture of Gaussians that share a covariance, of which ``root`` is the Cholesky factor."""

    centres: Array
    root: Array

    def draw(self, rng: np.random.Generator) -> Array:
        noise = rng.standard_normal((BATCH, len(self.root)))
        return np.resize(self.centres, noise.shape) + noise @ self.root.T

    def log_density(self, x: Array) -> Array:
        whitening = np.linalg.inv(self.root).T
        distances = cdist(x @ whitening, self.centres @ whitening, "sqeuclidean")
        volume = len(self.centres) * np.prod(np.sqrt(2 * np.pi) * np.diag(self.root))
        return logsumexp(-distances / 2, axis=1) - np.log(volume)


def _importance_sample(
    log_density: Callable[[Array], float], mode: Array, covariance: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Points of the unit cube and their weights, for a density whose peak has about this covariance.

    The first round looks at the whole cube and at the peak. Each later one puts kernels on the weightiest points yet.
    A point's weight is its density over that of all the proposals together.
    """
    d = len(mode)
    whole = _Kernels(rng.random((BATCH, d)), 0.05 * np.eye(d))
    proposals = [whole, _Kernels(mode[None], 1.5 * np.linalg.cholesky(covariance))]
    points, values = np.empty((0, d)), np.empty(0)
    past: list[_Kernels] = []
    for _ in range(MOST_ROUNDS):
        new = np.vstack([kernels.draw(rng) for kernels in proposals])
        new = new[((new >= 0) & (new <= 1)).all(axis=1)]
        past += proposals
        points, values = np.vstack([points, new]), np.append(values, [log_density(x) for x in new])
        log_weights = values - logsumexp([kernels.log_density(points) for kernels in past], axis=0)
        weights = softmax(log_weights)
        effective = 1 / np.sum(weights**2)
        if effective > 2 * DRAWS:
            break

        capped = softmax(np.minimum(log_weights, np.sort(log_weights)[-20]))  # A few points must not decide alone.
        centres = _resampled(points, capped, BATCH)
        root = np.linalg.cholesky(np.cov(points, rowvar=False, aweights=capped) + 1e-12 * np.eye(d))
        proposals = [_Kernels(centres, 0.2 * root), _Kernels(centres, 0.6 * root)]

    if effective < DRAWS / 5:
        checks.warn(f"the likelihood is so irregular that its draws are rough: they count as only {effective:.0f}")
    return points, weights


def _resampled(points: Array, weights: Array, count: int) -> Array:
    """``count`` of the points, each in proportion to its weight."""
    return points[np.cumsum(weights).searchsorted((np.arange(count) + 0.5) / count)]
