"""EM with a network as its M-step."""

import exact
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from toys import quick

import pyneuralestimators as ne
from pyneuralestimators import nn

MODEL = ne.models.GaussianProcess((16, 16))


def trained(network, m, **options):
    estimator = ne.PointEstimator(network, bounds=MODEL.bounds, parameter_names=MODEL.parameter_names)
    return quick(estimator, sampler=MODEL.prior, simulator=MODEL.simulate, m=m, **options)


def gappy(K):
    return ne.removedata(MODEL.simulate(np.linspace(0.1, 0.25, K), 0), 0.25, 0)


@pytest.fixture(scope="module")
def well_trained():
    """Trained at m = 1, so it has seen fields at every level, which completions share and replicates do not.

    The last of six fields lies at −1.4. After training at m = 5 or 30, a network takes that for a long range, and EM
    converges 0.03 to 0.07 too high.
    """
    return trained(nn.cnn(), 1, K=10_000, epochs=10)


@pytest.fixture(scope="module")
def mode(well_trained):
    data = {"sampler": MODEL.prior, "simulator": MODEL.simulate, "m": 5}
    return quick(well_trained, **data, K=1500, batchsize=16, learning_rate=2e-3)


def test_with_an_exact_m_step_em_finds_the_map_of_the_field_that_networks_find_hardest():
    Z, grid = gappy(6)[5:], np.linspace(0.2, 0.32, 41)

    def maximum(completed, theta):
        return grid[MODEL.loglikelihood(grid[:, None], completed).argmax()]

    result = ne.EM(Z[0], maximum, MODEL.simulateconditional, 0.05, nsims=30, seed=1, verbose=False)
    assert_allclose(result.estimate, exact.posterior(Z).map(), atol=0.004)


def test_many_data_sets_land_near_the_exact_map_in_one_call(engine, well_trained):
    Z = np.concatenate([gappy(6), ne.removedata(MODEL.simulate(np.linspace(0.05, 0.28, 30), 7), 0.25, 7)])
    result = ne.EM(list(Z), well_trained, MODEL.simulateconditional, 0.05, nsims=30, seed=1, verbose=False)
    assert result.converged.all() and result.parameter_names == ("range",)
    errors = np.abs(result.estimate[:, 0] - exact.posterior(Z).map())
    assert errors.mean() < 0.008 and np.median(errors) < 0.012 and errors.max() < 0.03
    alone = ne.EM(Z[3], well_trained, MODEL.simulateconditional, 0.05, nsims=30, seed=1, verbose=False)
    assert_allclose(alone.estimate, result.estimate[3], atol=1e-3)


@pytest.mark.parametrize("m", [1, (1, 3)])
def test_a_network_trained_on_few_replicates_averages_over_a_hundred_completions(m):
    estimator, Z = trained(nn.cnn(), m, K=2000, epochs=4), gappy(1)[0, 0]
    result = ne.EM(Z, estimator, MODEL.simulateconditional, 0.3, nsims=100, seed=1, verbose=False)
    assert result.converged
    assert_allclose(result.estimate, exact.posterior(Z[None]).map(), atol=0.03)


def test_a_field_at_an_unusual_level_is_not_mistaken_for_other_units():
    Z = MODEL.simulate(np.full(200, 0.4), 0)
    Z = ne.removedata(Z[np.abs(Z.mean(axis=(1, 2, 3))).argmax()], 0.25, 0)
    estimator = trained(nn.cnn(channels=2), 30, K=64, K_val=600, epochs=1)
    with pytest.warns(RuntimeWarning, match="did not converge in 2"):
        ne.EM(Z, estimator, MODEL.simulateconditional, 0.2, niterations=2, verbose=False)


def test_data_with_no_gaps_are_estimated_directly(mode):
    Z = MODEL.simulate(0.2, 0)[0]
    for data in (Z, Z[0]):
        result = ne.EM(data, mode, MODEL.simulateconditional, 0.1, nsims=5, verbose=False)
        assert_allclose(result.estimate, ne.estimate(mode, np.repeat(Z, 5, axis=0)), atol=1e-6)


def test_labelled_data_are_read_by_name(mode):
    Z, options = gappy(1)[0, 0], {"theta_0": 0.1, "nsims": 5, "seed": 1, "verbose": False}
    forms = Z, xr.DataArray(Z, dims=("y", "x")).T
    assert_allclose(*(ne.EM(z, mode, MODEL.simulateconditional, **options).iterates for z in forms))


def test_the_iterates_keep_to_the_bounds(mode):
    Z = ne.removedata(MODEL.simulate(0.35, 0)[0], 0.25, 0)
    result = ne.EM(Z, mode, MODEL.simulateconditional, 0.05, nsims=5, bounds=(0, 0.1), seed=1, verbose=False)
    assert result.converged and result.iterates.max() == 0.1
    assert_allclose(result.estimate, 0.1)


def test_what_the_network_cannot_be_trusted_with_is_refused(mode):
    Z, options = gappy(1)[0], {"simulateconditional": MODEL.simulateconditional, "theta_0": 0.1, "verbose": False}
    with pytest.raises(ValueError, match="far from all the training data"):
        ne.EM(Z + 273, mode, **options)
    with pytest.raises(ValueError, match="m = 2, outside the trained range of 5 to 5"):
        ne.EM(Z, mode, nsims=2, **options)
    summing = nn.DeepSet(nn.Chain(nn.Conv((2, 2), 4, "relu"), nn.Flatten()), nn.Dense(1), "sum")
    with pytest.raises(ValueError, match="does not simply average"):
        ne.EM(Z, trained(summing, 1), **options)
    with pytest.raises(TypeError, match="EM takes a PointEstimator"):
        ne.EM(Z, ne.IntervalEstimator(nn.cnn()), **options)
