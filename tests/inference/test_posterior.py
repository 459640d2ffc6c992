import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import kstest, norm
from toys import normal_mean, normal_posterior, quick, small
from upstream import CASES

import pyneuralestimators as ne
from pyneuralestimators import nn


def distance(draws, grid, log_density):
    """The Kolmogorov distance from a density that is known on a grid."""
    cdf = np.exp(log_density - log_density.max()).cumsum()
    return kstest(np.ravel(draws), lambda x: np.interp(x, grid, cdf / cdf[-1])).statistic


def test_the_posterior_of_a_normal_mean_narrows_with_m(engine):
    estimator = quick(ne.PosteriorEstimator(nn.mlp()), m=(2, 50), K=10_000, epochs=16)
    rng = np.random.default_rng(0)
    for m in (2, 15, 50):
        Z = normal_mean(rng.normal(size=60), rng, m)
        draws, (mean, sd) = ne.sampleposterior(estimator, Z, 1000, seed=1), normal_posterior(Z)
        assert draws.shape == (60, 1000, 1)
        assert draws.std(axis=1).mean() == pytest.approx(sd[0], rel=0.1)
        assert np.abs(ne.estimate(estimator, Z)[:, 0] - mean).mean() < 0.25 * sd[0]


def test_a_skewed_posterior_at_a_bound_is_recovered_and_never_left(engine):
    data = {
        "sampler": lambda K, rng: rng.uniform(0.1, 1, K),
        "simulator": lambda s, rng: rng.normal(0, s[:, None], (len(s), 5)),
    }
    estimator = quick(ne.PosteriorEstimator(nn.mlp(), bounds=(0.1, 1)), **data, K=5000, epochs=12)
    Z, grid = 0.11 * norm.ppf(np.linspace(0.1, 0.9, 5)), np.linspace(0.1, 1, 2000)
    draws = ne.sampleposterior(estimator, Z, 10_000, seed=1)
    assert draws.shape == (10_000, 1) and draws.min() >= 0.1 and draws.max() <= 1
    assert distance(draws, grid, norm.logpdf(Z[:, None], 0, grid).sum(axis=0)) < 0.07


def test_a_posterior_with_two_peaks_is_recovered(engine):
    data = {"sampler": lambda K, rng: rng.uniform(-2, 2, K), "simulator": lambda t, rng: rng.normal(t**2, 0.3)[:, None]}
    estimator = quick(ne.PosteriorEstimator(nn.mlp(), bounds=(-2, 2)), **data, K=5000, epochs=10)
    grid = np.linspace(-2, 2, 2000)
    assert distance(ne.sampleposterior(estimator, [1.5], 10_000, seed=1), grid, norm.logpdf(1.5, grid**2, 0.3)) < 0.06


def test_a_flow_recovers_a_correlated_posterior(engine):
    """Only the sum of the parameters is seen, so their posterior covariance is I − 11ᵀ / (3 + 1/4)."""
    data = {
        "sampler": lambda K, rng: rng.normal(size=(K, 3)),
        "simulator": lambda t, rng: rng.normal(t.sum(1), 0.5)[:, None],
    }
    estimator = ne.PosteriorEstimator(CASES["flow"].estimator.network, q="NormalisingFlow", num_coupling_layers=2)
    draws = ne.sampleposterior(quick(estimator, **data, K=4000, epochs=6), [1.0], 10_000, seed=1)
    assert_allclose(draws.mean(axis=0), 1 / 3.25, atol=0.08)
    assert_allclose(np.cov(draws.T), np.eye(3) - 1 / 3.25, atol=0.1)


def test_a_flow_of_one_parameter_is_refused():
    """It could only be Gaussian."""
    with pytest.raises(ValueError, match="q='GaussianMixture'"):
        quick(ne.PosteriorEstimator(small(), q="NormalisingFlow"))


@pytest.fixture(scope="module")
def ratio(engine_name):
    return quick(ne.RatioEstimator(nn.mlp()), m=3, K=6000, epochs=12, engine=engine_name)


def test_log_ratios_agree_with_the_closed_form(engine, ratio):
    Z, grid = np.array([[0.2, 1.5, 0.7], [-1, 0.3, -0.5]]), np.linspace(-0.6, 0.9, 16)
    mean, sd = normal_posterior(Z)
    exact = norm.logpdf(grid, mean[:, None], sd[:, None]) - norm.logpdf(grid)
    assert np.abs(ne.logratio(ratio, Z, grid) - exact).mean() < 0.1


@pytest.mark.parametrize("options", [{}, {"grid": True}, {"grid": True, "logprior": norm.logpdf}])
def test_ratio_draws_allow_for_the_prior_and_an_uneven_grid(engine, ratio, options):
    """Upstream assumes a flat prior and even spacing."""
    if options:
        options = options | {"grid": np.r_[np.linspace(-3, 1, 60, endpoint=False), np.linspace(1, 4, 900)]}
    draws = ne.sampleposterior(ratio, [1.0, 2.2, 0.8], 20_000, seed=1, **options)
    assert_allclose([draws.mean(), draws.std()], [1, 0.5], atol=0.06)


def test_ratio_draws_do_not_overflow(engine, ratio):
    grid = np.linspace(-3, 3, 301)
    draws = [
        ne.sampleposterior(ratio, [1.0, 2.2, 0.8], grid=grid, logprior=lambda t, c=c: norm.logpdf(t) + c, seed=1)
        for c in (0, 5000)
    ]
    assert_array_equal(*draws)


ENCODINGS = {
    "plain": (None, {}),
    "masked": (ne.Masking(), {}),
    "standardised": (ne.Standardising(), {}),
    "censored": (ne.Censoring((0.3, 0.7)), {"tau": 0.5}),
}


@pytest.mark.parametrize("name", ENCODINGS)
@pytest.mark.parametrize("kind", [ne.QuantileEstimator, ne.PosteriorEstimator, ne.RatioEstimator])
@pytest.mark.parametrize("members", [pytest.param(0, marks=pytest.mark.repeat_on_julia), 2])
def test_every_kind_works_with_every_encoding_with_x_and_with_xarray(engine, kind, name, members):
    """Upstream's assess fails for several of these, and for parameters named m, k or j."""
    encoding, options = ENCODINGS[name]

    def simulator(theta, rng):
        Z = rng.normal(theta[:, None], 1, (len(theta), 12, 2))
        return ne.removedata(Z, 0.25, rng) if name == "masked" else Z, theta.sum(axis=1)

    estimator = kind(nn.mlp(8, 1), bounds=[(0, 1)] * 2, parameter_names=["m", "k"], encoding=encoding)
    estimator = ne.Ensemble([estimator] * members) if members else estimator
    estimator = quick(estimator, sampler=lambda K, rng: rng.random((K, 2)), simulator=simulator, K=128, epochs=1)
    theta = np.array([[0.2, 0.7]] * 3)
    Z, X = simulator(theta, np.random.default_rng(0))
    labelled = xr.DataArray(Z, dims=("site", "replicate", "variable"), coords={"site": ["a", "b", "c"]}).T
    for function, shape in ((ne.estimate, (3, 2)), (ne.interval, (3, 2, 2)), (ne.quantiles, (3, 2, 3))):
        result = function(estimator, Z, X, **options)
        assert result.shape == shape and 0 <= result.min() <= result.max() <= 1
        assert_allclose(function(estimator, labelled, X, **options).sel(site="b"), result[1], atol=1e-3)
    assert_allclose(ne.quantiles(estimator, Z[1], X[1], **options), result[1], atol=1e-3)
    assessment = ne.assess(estimator, theta, Z, X, N=50, **options)
    assert ne.coverage(assessment)["parameter"].tolist() == ne.risk(assessment)["parameter"].tolist() == ["m", "k"]


def test_arviz_reads_the_draws():
    import arviz

    def summary(tree):
        read = getattr(arviz, "from_datatree", lambda tree: tree)  # From ArviZ 1.0 on, a DataTree is its own format.
        return arviz.summary(read(tree), kind="stats", round_to=6)

    draws = np.random.default_rng(0).normal([1, 5], [1, 2], (3, 500, 2))
    one = summary(ne.todatatree(draws[0], ["mu", "σ"]))
    assert_allclose(one.loc[["mu", "σ"], "mean"].astype(float), draws[0].mean(axis=0), atol=1e-4)
    estimator = CASES["mixture"].build()[0]
    Z = xr.DataArray(np.ones((2, 4, 3)), dims=("site", "replicate", "v"), coords={"site": ["a", "b"]})
    labelled = ne.sampleposterior(estimator, Z, 200, seed=1)
    table = summary(ne.todatatree(labelled))
    assert float(table.loc["θ2[b]", "mean"]) == pytest.approx(
        float(labelled.sel(site="b", parameter="θ2").mean()), abs=1e-4
    )
