"""Simulations that fail are an error that names ``drop_failed``, and with that they are dropped and counted."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats
from toys import normal_mean, normal_posterior, normal_prior, quick

import pyneuralestimators as ne
from pyneuralestimators import models, nn

pytestmark = pytest.mark.filterwarnings("ignore::pyneuralestimators.ExtrapolationWarning")

EDGE = 1.0
SHARE = stats.norm.sf(EDGE)


def failing(spoil, base=normal_mean):
    """A simulator whose data sets are spoiled wherever θ is above the edge."""

    def simulator(theta, rng):
        return [spoil(z) if t > EDGE else z for t, z in zip(np.ravel(theta), base(theta, rng), strict=True)]

    return simulator


def fields(theta, rng):
    return [rng.normal(t, 1, (1, n, n)) for t, n in zip(np.ravel(theta), rng.integers(5, 9, len(theta)), strict=True)]


def at_sites(theta, rng):
    return [ne.spatialgraph(rng.random((12, 2)), rng.normal(t, 1, (1, 12))) for t in np.ravel(theta)]


def labelled(theta, rng):
    return [xr.DataArray(z, dims="replicate") for z in normal_mean(theta, rng)]


def with_X(mu, rng):
    return None if mu > EDGE else (rng.normal(mu, 1, 10), [rng.random()])


POINT, MASKED = ne.PointEstimator(nn.mlp()), ne.PointEstimator(nn.mlp(), encoding=ne.Masking())
FAILURES = {
    "one NaN": (POINT, failing(lambda z: np.append(z[1:], np.nan))),
    "infinity": (POINT, lambda theta, rng: np.array(failing(lambda z: z + np.inf)(theta, rng))),
    "overflow": (POINT, failing(lambda z: z * 1e300)),
    "None": (POINT, failing(lambda z: None)),
    "a bare NaN": (POINT, failing(lambda z: np.nan)),
    "empty": (POINT, failing(lambda z: z[:0])),
    "several kinds": (POINT, failing(lambda z: z * [np.nan, np.inf, 1e300][int(abs(z[0]) * 100) % 3])),
    "NaN in X": (POINT, lambda theta, rng: (normal_mean(theta, rng), np.where(theta > EDGE, np.nan, 1.0))),
    "None with X": (ne.PointEstimator(nn.mlp(), parameter_names="mu"), ne.vectorise(with_X)),
    "wholly missing": (
        MASKED,
        failing(lambda z: z * np.nan, lambda t, rng: normal_mean(t, rng) * ([1] * 9 + [np.nan])),
    ),
    "xarray": (POINT, failing(lambda z: None, labelled)),
    "grids of any size": (ne.PointEstimator(nn.cnn()), failing(lambda z: z * np.nan, fields)),
    "sites": (ne.PointEstimator(nn.gnn()), failing(lambda z: None, at_sites)),
}


@pytest.mark.parametrize("name", FAILURES)
def test_each_kind_of_failure_names_the_option_and_is_dropped_by_it(name):
    estimator, simulator = FAILURES[name]
    with pytest.raises(ValueError, match=r"data set \d+ .* pass drop_failed=True.*conditioned on success"):
        quick(estimator, simulator=simulator, K=200)
    with pytest.warns(UserWarning, match=r"dropped \d+ of \d+ simulations.*conditioned on success"):
        trained = quick(estimator, simulator=simulator, K=200, epochs=1, drop_failed=True)
    failed, seen = trained.fit.dropped
    assert stats.binomtest(failed, seen, SHARE).pvalue > 1e-3
    assert trained.fit.reach.quantiles[-1] <= EDGE and "which failed" in repr(trained)


@pytest.mark.filterwarnings("ignore:dropped")
@pytest.mark.parametrize("kind", [ne.PosteriorEstimator, ne.RatioEstimator, ne.QuantileEstimator])
def test_the_posterior_is_that_given_success(kind):
    """Success is likelier for a low θ, by a Gaussian factor, so the prior given success is N(−1, 1/2)."""

    def simulator(theta, rng):
        succeeds = rng.random(theta.shape) < np.exp(-((theta + 2) ** 2) / 2)
        return np.where(succeeds, normal_mean(theta, rng, m=2), np.nan)

    estimator = quick(kind(nn.mlp()), simulator=simulator, K=10_000, epochs=4, drop_failed=True)
    Z = np.array([[-2.0, -1.5], [-1, -1], [0.5, -0.5]])
    assert_allclose(ne.estimate(estimator, Z)[:, 0], (Z.sum(axis=1) - 2) / 4, atol=0.12)
    assert np.abs(normal_posterior(Z)[0] - (Z.sum(axis=1) - 2) / 4).mean() > 0.3


@pytest.mark.parametrize("split", [True, False])
def test_failures_among_fixed_data_are_counted_exactly_and_the_count_is_saved(split, tmp_path):
    rng = np.random.default_rng(1)
    theta = normal_prior(600, rng)
    Z = failing(lambda z: None)(theta, rng)
    data = {"theta_train": theta, "Z_train": Z}
    if not split:
        data = {"theta_train": theta[:400], "Z_train": Z[:400], "theta_val": theta[400:], "Z_val": Z[400:]}
    with pytest.warns(UserWarning, match="dropped"):
        quick(ne.RatioEstimator(nn.mlp()), **data, drop_failed=True, savepath=tmp_path)
    fit = ne.load(tmp_path / "estimator.npz").fit
    assert fit.dropped == ((theta > EDGE).sum(), 600) and fit.prior.max() <= EDGE


@pytest.mark.filterwarnings("ignore:dropped")
def test_rare_successes_are_enough_and_the_bootstrap_simulates_failures_again():
    simulator = ne.vectorise(lambda mu, rng: rng.normal(mu, 1, 10) if rng.random() < 0.04 else None)
    estimator = quick(nn.mlp(), sampler={"mu": stats.norm()}, simulator=simulator, K=1000, drop_failed=True)
    assert estimator.fit.dropped[0] / estimator.fit.dropped[1] == pytest.approx(0.96, abs=0.015)
    draws = ne.bootstrap(estimator, np.linspace(-1, 1, 10), simulator=simulator, B=20, seed=1, extrapolate=True)
    assert draws.shape == (20, 1) and np.isfinite(draws).all()


def test_nothing_is_said_or_changed_where_nothing_fails(recwarn):
    plain, dropping = quick(), quick(drop_failed=True)
    assert (plain.fit.weights == dropping.fit.weights).all() and not dropping.fit.dropped and not recwarn


def test_gaps_that_were_not_declared_are_not_passed_over_in_silence():
    model = models.GaussianProcess((4, 4))

    def simulator(theta, rng):
        return ne.removedata(model.simulate(theta, rng), 0.5, rng)

    with pytest.raises(ValueError, match=r"all of the validation simulations failed.*Masking"):
        quick(nn.cnn(), sampler=model.prior, simulator=simulator, drop_failed=True)
