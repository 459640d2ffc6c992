"""The families of a posterior estimator, and ``logposterior``."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from toys import quick, small

import pyneuralestimators as ne
from pyneuralestimators import nn

FAMILIES = [ne.GaussianMixture(3), ne.NormalisingFlow(2, 8), "GaussianMixture", "NormalisingFlow"]
PRIORS = {
    "free and two bounds": (lambda K, rng: rng.uniform(0, 1, (K, 2)), [(None, None), (0, 1)]),
    "one bound each": (lambda K, rng: rng.uniform(0, 1, (K, 2)), [(0, None), (None, 1)]),
    "decades": (lambda K, rng: 10 ** rng.uniform(-3, 0, (K, 2)), [(0, None), (1e-3, 1)]),
}


def noisy(theta, rng):
    return rng.normal(np.log(theta + 0.02)[:, None], 0.4, (len(theta), 2, 2))


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("q", FAMILIES, ids=repr)
def test_logposterior_is_the_density_of_the_draws(q, prior, tmp_path):
    sampler, bounds = PRIORS[prior]
    estimator = ne.PosteriorEstimator(nn.mlp(width=4), q=q, bounds=bounds, num_coupling_layers=2)
    ne.save(quick(estimator, sampler=sampler, simulator=noisy, K=1500), tmp_path / "q.npz")
    check_density(ne.load(tmp_path / "q.npz"))


def check_density(estimator):
    """Its integral over a box is the share of the draws that fall in it."""
    Z = noisy(np.array([[0.3, 0.2]]), np.random.default_rng(0))[0]
    draws = ne.sampleposterior(estimator, Z, 40_000, seed=1)
    low, high = np.quantile(draws, [0.15, 0.7], axis=0)
    cells = (np.indices((60, 60)).reshape(2, -1).T + 0.5) / 60
    mass = np.exp(ne.logposterior(estimator, Z, low + cells * (high - low))).mean() * np.prod(high - low)
    assert mass == pytest.approx(((draws > low) & (draws < high)).all(axis=1).mean(), abs=0.008)
    assert_array_equal(ne.logposterior(estimator, Z, [[0.5, 1], [0.5, 7]]), -np.inf)


@pytest.mark.parametrize("q", FAMILIES[:3], ids=repr)
def test_the_same_for_an_ensemble_on_each_engine(engine, q):
    sampler, bounds = PRIORS["free and two bounds"]
    member = ne.PosteriorEstimator(small(3), q=q, bounds=bounds)
    check_density(quick(ne.Ensemble([member] * 2), sampler=sampler, simulator=noisy, engine="torch"))


@pytest.mark.parametrize(("d", "most"), [pytest.param(4, 0.05, marks=pytest.mark.repeat_on_julia), (12, 0.15)])
def test_collinear_coefficients_get_their_exact_posterior(engine, d, most):
    rng = np.random.default_rng(d)
    X = rng.normal(size=(20, 1)) + 0.1 * rng.normal(size=(20, d))
    data = {
        "sampler": lambda K, rng: rng.normal(size=(K, d)),
        "simulator": lambda t, rng: rng.normal(t @ X.T, 0.1)[:, None],
    }
    estimator = quick(ne.PosteriorEstimator(nn.mlp()), **data, K=6000)
    covariance = np.linalg.inv(100 * X.T @ X + np.eye(d))
    divergences = []
    for z in data["simulator"](rng.normal(size=(10, d)), rng):
        exact = stats.multivariate_normal(100 * covariance @ X.T @ z[0], covariance)
        draws = exact.rvs(2000, random_state=rng)
        divergences.append(np.mean(exact.logpdf(draws) - ne.logposterior(estimator, z[None], draws)))
    assert 0 < np.mean(divergences) < most


def test_one_component_carries_a_correlation_that_depends_on_the_data():
    def simulator(theta, rng):
        sign = rng.choice([-1, 1], len(theta))
        return np.column_stack([sign, rng.normal(theta[:, 0] + sign * theta[:, 1], 0.5)])[:, None]

    estimator = ne.PosteriorEstimator(nn.mlp(), q=ne.GaussianMixture(1))
    estimator = quick(estimator, sampler=lambda K, rng: rng.normal(size=(K, 2)), simulator=simulator, K=5000, epochs=4)
    draws = ne.sampleposterior(estimator, np.array([[[1, 0.5]], [[-1, 0.5]]]), 5000, seed=1)
    assert_allclose([np.corrcoef(own.T)[0, 1] for own in draws], [-0.8, 0.8], atol=0.04)


def test_many_parameters_keep_their_common_correlation(engine):
    def prior(K, rng):
        return rng.normal(size=(K, 70)) + rng.normal(size=(K, 1))

    data = {"sampler": prior, "simulator": lambda theta, rng: rng.normal(theta[:, None, :1], 0.3), "K": 3000}
    draws = ne.sampleposterior(quick(ne.PosteriorEstimator(nn.mlp()), **data), np.zeros((1, 1, 1)), 4000, seed=1)[0]
    shared = 1 - 1 / 2.09
    assert np.corrcoef(draws[:, 1:].T)[np.triu_indices(69, 1)].mean() == pytest.approx(shared / (1 + shared), abs=0.05)


def test_logposterior_matches_labels_and_is_for_posteriors():
    sampler, bounds = PRIORS["one bound each"]
    estimator = quick(
        ne.PosteriorEstimator(small(3), bounds=dict(zip("ab", bounds, strict=True))), sampler=sampler, simulator=noisy
    )
    Z, points = noisy(sampler(3, rng := np.random.default_rng(0)), rng), np.array([[0.2, 0.7], [0.9, 0.1]])
    table = pd.DataFrame({"b": points[:, 1], "a": points[:, 0]}, index=["here", "there"])
    labelled = ne.logposterior(estimator, xr.DataArray(Z, dims=("site", "replicate", "v")), table, dims=["v"])
    assert_allclose(labelled.transpose("site", "point"), ne.logposterior(estimator, Z, points), rtol=1e-5)
    assert labelled.point.values.tolist() == ["here", "there"]
    with pytest.raises(TypeError, match="takes a PosteriorEstimator"):
        ne.logposterior(quick(), Z, points)
    with pytest.raises(ValueError, match=r"q, unless it is a GaussianMixture\(\)"):
        ne.PosteriorEstimator(small(), q=ne.GaussianMixture)
