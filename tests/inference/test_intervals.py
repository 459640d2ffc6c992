import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm
from toys import fixed, normal_mean, normal_posterior, normal_prior, quick, small

import pyneuralestimators as ne
from pyneuralestimators import nn


def sample(K, m=10, seed=0):
    rng = np.random.default_rng(seed)
    theta = normal_prior(K, rng)
    return theta, normal_mean(theta, rng, m)


def covered(intervals, theta):
    return ((intervals[..., 0] <= theta) & (theta <= intervals[..., 1])).mean()


def test_quantiles_are_those_of_the_exact_posterior_under_the_right_labels(engine):
    estimator = quick(ne.QuantileEstimator(nn.mlp(), probs=(0.1, 0.5, 0.8)), K=4000, epochs=8)
    _, Z = sample(500)
    mean, sd = normal_posterior(Z)
    quantiles = ne.quantiles(estimator, Z)
    assert np.abs(quantiles[:, 0] - norm.ppf([0.1, 0.5, 0.8], mean[:, None], sd[:, None])).mean() < 0.04
    assert (np.diff(ne.quantiles(estimator, 50 * Z, extrapolate=True)) >= 0).all()
    assert_array_equal(ne.estimate(estimator, Z), quantiles[..., 1])
    assert_array_equal(ne.interval(estimator, Z), quantiles[..., ::2])
    labelled = ne.quantiles(estimator, xr.DataArray(Z, dims=("site", "replicate")))
    assert_array_equal(labelled.sel(prob=0.8), quantiles[..., 2])
    with pytest.raises(ValueError, match=r"was trained for \(0.1, 0.5, 0.8\)"):
        ne.interval(estimator, Z, probs=(0.025, 0.975))


@pytest.mark.parametrize("mode", ["sampler", "fixed", "ensemble"])
def test_intervals_cover_by_default_however_little_the_network_has_learnt(engine, mode):
    estimator = ne.IntervalEstimator(small(4), bounds=(-6, 6))
    data = fixed(*sample(24_000, seed=1)) if mode == "fixed" else {"K": 3000}
    estimator = ne.Ensemble([estimator] * 2) if mode == "ensemble" else estimator
    estimator = quick(estimator, **data, epochs=1, learning_rate=1e-4, batchsize=512)
    theta, Z = sample(20_000)
    intervals = ne.interval(estimator, Z)
    assert intervals.shape == (20_000, 1, 2)
    assert covered(intervals, theta) == pytest.approx(0.95, abs=0.012)


def test_bounded_intervals_do_not_stick_at_the_bounds():
    """Early in training the whole prior is the best interval, and a sigmoid that reaches it has no gradient left."""
    model = ne.models.W()
    estimator = ne.IntervalEstimator(nn.mlp(), bounds=model.bounds, encoding=ne.Censoring(tau=0.5))
    estimator = quick(estimator, sampler=model.prior, simulator=model.simulate, m=200, K=4000, epochs=3)
    lengths = np.diff(ne.interval(estimator, model.simulate(model.prior(200, 0), 0, m=200)))
    assert lengths[:, 1].mean() < 0.6 * 3


def test_a_batch_as_large_as_the_number_of_levels_trains(engine):
    """Upstream's quantile loss fails here."""
    estimator = quick(ne.IntervalEstimator(small(4)), batchsize=2, K=64, epochs=1)
    assert estimator.history["validation_risk"][1] < estimator.history["validation_risk"][0]


def test_calibrate_adapts_to_other_simulations():
    estimator = quick(ne.IntervalEstimator(small(4), probs=(0.05, 0.95)), K=2000)
    (theta, Z), (new_theta, new_Z) = sample(4000, seed=1), sample(10_000)
    assert covered(ne.interval(estimator, new_Z), new_theta + 0.5) < 0.7
    assert covered(ne.interval(ne.calibrate(estimator, theta + 0.5, Z), new_Z), new_theta + 0.5) == pytest.approx(
        0.9, abs=0.015
    )
    with pytest.raises(ValueError, match="needs 19 simulations or more"):
        ne.calibrate(estimator, theta[:18], Z[:18])


def test_too_few_held_back_data_sets_are_reported():
    with pytest.warns(UserWarning, match="uncalibrated"):
        assert quick(ne.IntervalEstimator(small(4)), **fixed(*sample(100))).calibration is None


@pytest.fixture(scope="module")
def point():
    return quick(m=40, K=3000, epochs=5)


def test_the_bootstrap_has_the_spread_of_a_mean(engine, point):
    Z = sample(1, 40)[1][0]
    draws = ne.bootstrap(point, Z, 2000, seed=1)
    assert draws.shape == (2000, 1)
    assert draws.std() == pytest.approx(Z.std() / 40**0.5, rel=0.12)
    assert_array_equal(ne.bootstrap(point, Z, 2000, seed=1), draws)
    assert_allclose(ne.interval(draws)[0], np.quantile(draws, [0.025, 0.975]))  # Upstream's default is 90%.
    parametric = ne.bootstrap(point, Z, 2000, simulator=normal_mean, seed=1)
    assert parametric.std() == pytest.approx(40**-0.5, rel=0.12)
    assert parametric.mean() == pytest.approx(ne.estimate(point, Z)[0], abs=0.04)


def test_blocks_are_resampled_whole(point):
    Z = np.repeat(sample(1, 10)[1][0], 4)
    draws = ne.bootstrap(point, Z, 2000, blocks=np.repeat(list("abcdefghij"), 4), seed=1)
    assert draws.std() == pytest.approx(Z.std() / 10**0.5, rel=0.15)


def test_several_data_sets_are_a_parametric_bootstrap_as_in_r(point):
    Z = sample(30, 40)[1]
    assert_array_equal(ne.bootstrap(point, list(Z)), ne.estimate(point, Z))


def test_bootstraps_that_cannot_vary_are_refused(point):
    """Upstream gives an interval of no width."""
    with pytest.raises(ValueError, match=r"has one replicate.*parametric"):
        ne.bootstrap(quick(m=1), [0.3])
    Z = sample(1, 40)[1][0]
    with pytest.raises(ValueError, match="one block"):
        ne.bootstrap(point, Z, blocks=np.zeros(40))
    with pytest.raises(ValueError, match="a label for each of the 40"):
        ne.bootstrap(point, Z, blocks=[1, 2])
    with pytest.raises(ValueError, match="m = 40 replicates, like Z"):
        ne.bootstrap(point, Z, simulator=lambda theta, rng: normal_mean(theta, rng, 5))


def test_calibrated_bootstrap_intervals_cover_where_percentile_intervals_do_not():
    """A barely trained estimator is biased, which no bootstrap can see."""
    estimator = quick(epochs=1, K=256)
    theta, Z = sample(1000)
    assert covered(np.array([ne.interval(ne.bootstrap(estimator, z, 50, seed=1)) for z in Z[:200]]), theta[:200]) < 0.7
    calibrated = ne.calibrate(estimator, *sample(1000, seed=1), B=30)
    assert covered(ne.interval(calibrated, Z), theta) == pytest.approx(0.95, abs=0.025)
    table = ne.assess(calibrated, theta, Z, probs=(0.25, 0.75))
    assert ne.coverage(table)["coverage"][0] == pytest.approx(0.5, abs=0.06)
    assert quick(calibrated).calibration is None


def test_an_ensemble_averages_members_that_differ(engine):
    ensemble = quick(ne.Ensemble([ne.PointEstimator(small())] * 3), **fixed(*sample(200)))
    Z = sample(4)[1]
    each = np.array([ne.estimate(member, Z) for member in ensemble.members])
    assert each.std(axis=0).min() > 1e-3
    assert_allclose(ne.estimate(ensemble, Z), each.mean(axis=0))
