"""Data unlike the training data are refused or flagged."""

import functools
import warnings

import numpy as np
import pytest
from toys import normal_mean, quick

import pyneuralestimators as ne
from pyneuralestimators import nn

MODEL = ne.models.GaussianProcess()


def gappy(theta, rng):
    return ne.removedata(MODEL.simulate(theta, rng), (0.2, 0.6), rng)


@pytest.fixture(scope="module", params=[False, True], ids=["complete", "masked"])
def trained(request):
    return _trained(request.param)


@functools.cache
def _trained(masked):
    simulator, encoding = (gappy, ne.Masking()) if masked else (MODEL.simulate, None)
    estimator = ne.PointEstimator(nn.cnn(), bounds=MODEL.bounds, parameter_names=["range"], encoding=encoding)
    estimator = quick(estimator, sampler=MODEL.prior, simulator=simulator, K=1000, K_val=2000, epochs=1)
    return estimator, simulator, simulator(MODEL.prior(2000, 5), np.random.default_rng(6))


def test_data_from_the_model_pass(trained):
    estimator, _, Z = trained
    assert (ne.outlierscore(estimator, Z) > 1.3).mean() <= 0.01
    with warnings.catch_warnings(action="error"):
        ne.estimate(estimator, Z)


def with_fill(Z):
    Z = Z.copy()
    Z[..., 3, 4] = -9999
    return Z


@pytest.mark.parametrize("change", [lambda Z: 10 * Z, lambda Z: Z + 273, with_fill])
def test_other_units_and_fill_values_are_an_error(engine, trained, change):
    estimator, _, Z = trained
    assert (ne.outlierscore(estimator, change(Z)) > 2.5).mean() >= 0.95
    with pytest.raises(ValueError, match=r"data set 1 of Z is far from all the training data.*extrapolate=True"):
        ne.estimate(estimator, [Z[0], change(Z[1])])
    assert 0 <= ne.estimate(estimator, change(Z[1]), extrapolate=True) <= 0.4


def test_milder_cases_warn(trained):
    estimator, _, Z = trained
    with pytest.warns(ne.ExtrapolationWarning, match="1 of 1 data sets") as caught:
        ne.estimate(estimator, 2.2 * Z[0] / np.nanstd(Z[0]))
    assert caught[0].filename == __file__


def test_estimates_piled_on_a_bound_warn():
    data = {"sampler": lambda K, rng: rng.random(K), "simulator": lambda t, rng: normal_mean(t, rng, 200)}
    estimator = quick(ne.PointEstimator(nn.mlp(16, 1), bounds={"mu": (0, 1)}), **data, K=2000, epochs=5)
    with pytest.warns(ne.ExtrapolationWarning, match="estimates of mu are piled on the upper bound"):
        ne.estimate(estimator, normal_mean(np.full(20, 1.2), np.random.default_rng(0), 200))


def test_a_sample_size_outside_the_trained_range_is_an_error():
    estimator, rng = quick(m=(20, 50)), np.random.default_rng(0)
    for m in (19, 54):
        assert ne.estimate(estimator, rng.normal(size=m)).shape == (1,)
    for m in (10, 100):
        with pytest.raises(ValueError, match=f"m = {m}, outside the trained range of 20 to 50"):
            ne.estimate(estimator, rng.normal(size=m))
        assert ne.estimate(estimator, rng.normal(size=m), extrapolate=True).shape == (1,)


@pytest.mark.parametrize("trained", [True], indirect=True)
@pytest.mark.parametrize("share", [0, 0.875])
def test_a_missing_share_outside_the_trained_range_is_an_error(trained, share):
    with pytest.raises(ValueError, match=f"missing share of {share}, outside the trained range of 0.199. to 0.60"):
        ne.estimate(trained[0], ne.removedata(MODEL.simulate(0.2, 0), share, 0))


def test_heavy_tails_from_the_model_are_not_refused():
    def simulator(theta, rng):
        return theta + rng.standard_cauchy((len(theta), 20))

    estimator = quick(sampler=lambda K, rng: rng.normal(size=(K, 1)), simulator=simulator, K=4000, epochs=1)
    assert ne.outlierscore(estimator, simulator(np.zeros((20_000, 1)), np.random.default_rng(0))).max() < 2.5
