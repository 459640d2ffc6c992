"""A ratio estimator's draws are many and right, however narrow the posterior, or are refused."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from toys import quick

import pyneuralestimators as ne
from pyneuralestimators import nn
from pyneuralestimators.estimators.importance import SmoothPrior, effective_size

pytestmark = pytest.mark.filterwarnings("ignore::pyneuralestimators.ExtrapolationWarning")


def moments(draws, log_ratio):
    points, weights = SmoothPrior(draws).weighted(log_ratio, log_ratio(draws), 4000, np.random.default_rng(1))
    assert effective_size(np.log(weights + 1e-300)) > 3900
    return np.average(points, axis=0, weights=weights), np.atleast_2d(np.cov(points.T, aweights=weights))


@pytest.mark.parametrize(("d", "correlation", "sd"), [(1, 0, 0.02), (6, 0, 0.1), (6, 0.7, 0.2), (15, 0.3, 0.3)])
def test_a_gaussian_prior_and_likelihood_give_the_conjugate_posterior(d, correlation, sd):
    prior = correlation + (1 - correlation) * np.eye(d)
    draws, z = np.random.default_rng(0).multivariate_normal(np.zeros(d), prior, 20_000), np.linspace(0.2, 1, d)
    mean, covariance = moments(draws, lambda theta: -0.5 * ((theta - z) ** 2).sum(axis=1) / sd**2)
    exact = np.linalg.inv(np.linalg.inv(prior) + np.eye(d) / sd**2)
    assert_allclose(mean, exact @ z / sd**2, atol=0.12 * sd)
    assert_allclose(covariance, exact, atol=0.15 * sd**2)


def test_skewed_margins_and_two_modes():
    draws = np.random.default_rng(0).gamma(2, 1, (20_000, 4))
    mean, covariance = moments(draws, lambda theta: (30 * np.log(theta) - 20 * theta).sum(axis=1))
    assert_allclose(mean, 32 / 21, rtol=0.02)
    assert_allclose(covariance.diagonal(), 32 / 21**2, rtol=0.12)

    draws = np.random.default_rng(0).uniform(-1, 1, (20_000, 4))
    mean, covariance = moments(draws, lambda t: -200 * ((np.abs(t[:, 0]) - 0.5) ** 2 + (t[:, 1:] ** 2).sum(axis=1)))
    assert abs(mean[0]) < 0.05 and covariance[0, 0] == pytest.approx(0.2525, rel=0.05)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: np.sort(rng.random((20_000, 2)), axis=1),
        lambda rng: rng.dirichlet(np.ones(4), 20_000)[:, :3],
        lambda rng: rng.normal(size=(20_000, 3)) * np.exp(rng.normal(0, 0.5, (20_000, 1))),
    ],
    ids=["ordered", "simplex", "hierarchical"],
)
def test_priors_with_other_dependence_are_not_imitated(draw):
    assert not SmoothPrior(draw(np.random.default_rng(0))).fits


@pytest.mark.parametrize("n", [100, 2000, 20_000])
def test_independent_priors_are_imitated_with_repeats_and_fixed_parameters_too(n):
    rng = np.random.default_rng(n)
    draws = np.column_stack([rng.random(n), rng.lognormal(size=n), np.ones(n), rng.normal(size=n)])
    assert SmoothPrior(draws).fits and SmoothPrior(draws[:, [0, 1, 3]].repeat(3, axis=0)).fits


def trained(sampler):
    def simulator(theta, rng):
        return rng.normal(theta[:, None], 0.15, (len(theta), 5, 6))

    network = nn.DeepSet(nn.Dense(12), nn.Dense(12))
    return quick(ne.RatioEstimator(network), sampler=sampler, simulator=simulator, K=4000, epochs=8)


Z = np.random.default_rng(0).normal(np.linspace(0.2, 0.8, 6), 0.15, (4, 5, 6))


def test_six_parameters_get_many_distinct_draws_whatever_the_chunks(engine):
    estimator = trained(lambda K, rng: rng.random((K, 6)))
    assert effective_size(ne.logratio(estimator, Z[0], estimator.fit.prior)) < 1000
    labelled = xr.DataArray(Z, dims=("site", "replicate", "column"))
    draws = ne.sampleposterior(estimator, labelled, seed=1)
    assert len(np.unique(draws[0], axis=0)) > 750 and 0 <= draws.min() < draws.max() <= 1
    grid = np.random.default_rng(2).random((400_000, 6))
    by_brute_force = np.average(grid, axis=0, weights=np.exp(ne.logratio(estimator, Z[0], grid)))
    assert_allclose(draws[0].mean("draw"), by_brute_force, atol=0.03)
    assert_array_equal(ne.sampleposterior(estimator, labelled.chunk(site=3), seed=1), draws)


def test_too_few_draws_of_a_prior_that_cannot_be_imitated_are_refused():
    estimator = trained(lambda K, rng: np.sort(rng.random((K, 6)), axis=1))
    with pytest.raises(ValueError, match=r"too few of the prior's draws.*PosteriorEstimator"):
        ne.sampleposterior(estimator, np.random.default_rng(0).normal([0, 0, 0, 1, 1, 1], 0.15, (5, 6)))
