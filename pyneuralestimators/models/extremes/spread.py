"""The uncertainty of a likelihood fit, by a parametric bootstrap that takes one step in place of each new fit.

The inverse of the information would be too small, since ranks stand in for the true margins. So data sets are simulated
at the estimate and ranked, and each gives one step of Fisher scoring. In a large sample the steps have the sandwich
covariance of Genest, Ghoudi and Rivest (1995). All of this is done on the cube of the search.
"""

from __future__ import annotations

import numpy as np
from scipy.optimize import brentq, lsq_linear

from .copula import Copula
from .likelihood import CensoredLikelihood, Rule
from .quadrature import Array
from .search import Cube

DRAWS = 200


def likelihood_draws(model: Copula, estimate: Array, ranks: Array, tau: float, rule: Rule) -> Array:
    """Parameter vectors ``(DRAWS, d)`` around the ``estimate`` from ``ranks`` ``(n, 2)``."""
    cube, likelihood = Cube(model), CensoredLikelihood(model, ranks, tau, rule)
    centre, maximum = cube.point(estimate), likelihood(estimate)
    scores, information = _simulated_scores(model, estimate, len(ranks), tau, rule)
    sizes, axes = np.linalg.eigh(information)
    root = np.sqrt(np.maximum(sizes, 1e-3))[:, None] * axes.T  # The floor is for a direction with no information.

    def along(step: Array, length: float) -> Array:
        return cube.parameters(np.clip(centre + length * step, 0, 1))

    def depth(step: Array, length: float) -> float:
        """The root of twice the fall in the data's log-likelihood, which is linear in the length for a quadratic."""
        return float(np.sqrt(2 * max(maximum - likelihood(along(step, length)), 1e-12)))

    def draw(score: Array) -> Array:
        step = lsq_linear(root, np.linalg.solve(root.T, score), (-centre, 1 - centre), method="bvls").x
        # The likelihood is often skewed, or flat along a curved ridge that a straight step would leave. So the step is
        # cut or stretched until the likelihood falls as far as the quadratic says.
        wanted, found = float(np.linalg.norm(root @ step)), depth(step, 1)
        if found <= wanted or wanted < 0.01:
            return along(step, min(wanted / found, 2))
        return along(step, brentq(lambda length: depth(step, length) - wanted, 0, 1, xtol=1e-4, rtol=0.02))

    return np.array([draw(score) for score in scores])


def _simulated_scores(model: Copula, estimate: Array, n: int, tau: float, rule: Rule) -> tuple[Array, Array]:
    """The centred scores ``(DRAWS, d)`` of the ranks of simulated data sets, and the information ``(d, d)`` in one."""
    cube, rng = Cube(model), np.random.default_rng(0)
    centre = cube.point(estimate)
    inwards = np.where(centre < 0.5, 1e-4, -1e-4)
    nearby = [cube.parameters(x) for x in centre + np.diag(inwards)]
    scores, informations = [], []
    for _ in range(DRAWS):
        likelihood = CensoredLikelihood(model, model.simulate(estimate, rng, m=n)[0], tau, rule)
        slopes = (np.array([likelihood.terms(p) for p in nearby]) - likelihood.terms(estimate)) / inwards[:, None]
        scores.append(slopes @ likelihood.counts)
        informations.append((slopes * likelihood.counts) @ slopes.T)
    return np.array(scores) - np.mean(scores, axis=0), np.mean(informations, axis=0)
