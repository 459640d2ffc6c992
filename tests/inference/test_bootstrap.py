"""The bootstrap with X, with the simulator of training, with uneven blocks, and on Dask."""

import functools
import tracemalloc

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from toys import normal_mean, normal_prior, quick

import pyneuralestimators as ne
from pyneuralestimators import nn
from pyneuralestimators.data.resampling import _whole_blocks

pytestmark = pytest.mark.filterwarnings("ignore::pyneuralestimators.ExtrapolationWarning")


def with_mean(theta, rng):
    Z = normal_mean(theta, rng, 50)
    return Z, Z.mean(axis=1, keepdims=True)


@functools.cache
def on_x():
    return quick(nn.mlp(4, 1), sampler=normal_prior, simulator=with_mean, K=3000, epochs=6)


Z = np.random.default_rng(0).normal(size=50)


@pytest.mark.parametrize(
    "options", [{"X": np.mean}, {"X": Z.mean(), "simulator": with_mean}], ids=["function", "simulator"]
)
def test_a_statistic_of_the_data_is_computed_again(engine, options):
    draws = ne.bootstrap(on_x(), Z, seed=1, **options)
    assert draws.std() == pytest.approx(50**0.5 / 51, rel=0.15)


def test_x_must_be_said_to_be_fixed():
    for options in ({}, {"simulator": lambda theta, rng: with_mean(theta, rng)[0]}):
        with pytest.raises(ValueError, match=r"how X changes.*fixed_X=True"):
            ne.bootstrap(on_x(), Z, X=Z.mean(), **options)
        assert ne.bootstrap(on_x(), Z, X=Z.mean(), fixed_X=True, **options).std() < 0.1
    with pytest.raises(ValueError, match="leave one of them out"):
        ne.bootstrap(on_x(), Z, X=Z.mean(), fixed_X=True, simulator=with_mean)


def with_gaps(theta, rng):
    return ne.removedata(normal_mean(theta, rng, 50), (0, 0.8), rng, axes=-1)


def table(K, rng):
    return pd.DataFrame({"mu": rng.normal(size=K)})


WAYS = {  # The arguments that train and bootstrap share, and the sampler.
    "a vector": (
        {"simulator": lambda t, rng: rng.normal(t[:, None], 1, (len(t), 50))},
        lambda K, rng: rng.normal(size=K),
    ),
    "a table": ({"simulator": lambda t, rng: normal_mean(t["mu"].to_numpy(), rng, 50)}, table),
    "arguments": ({"simulator": lambda t, rng, sd: sd * normal_mean(t, rng, 50), "simulator_args": [1]}, normal_prior),
    "keywords": ({"simulator": normal_mean, "simulator_kwargs": {"m": (10, 100)}}, normal_prior),
    "its own m": ({"simulator": lambda t, rng: normal_mean(t, rng, (10, 100))}, normal_prior),
    "its own gaps": ({"simulator": with_gaps}, normal_prior),
}


@pytest.mark.parametrize("way", WAYS)
def test_the_simulator_of_training_gives_the_sampling_error_of_this_data_set(way):
    (shared, sampler), gaps = WAYS[way], way == "its own gaps"
    estimator = ne.PointEstimator(nn.mlp(16, 1), encoding=ne.Masking() if gaps else None)
    estimator = quick(estimator, sampler=sampler, **shared, K=4000, epochs=8)
    n = 13 if gaps else 50
    draws = ne.bootstrap(estimator, np.where(np.arange(50) < n, Z, np.nan), seed=1, **shared)
    assert draws.std() == pytest.approx(n**0.5 / (n + 1), rel=0.17)


def test_one_short_block_costs_no_memory_and_blocks_stay_whole():
    blocks = np.arange(10_951) // 365
    tracemalloc.start()
    rows = _whole_blocks(blocks, len(blocks), 50, np.random.default_rng(0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * rows.nbytes
    assert ((np.diff(rows) == 1) | (rows[:, 1:] % 365 == 0)).all()
    mostly_short = _whole_blocks(np.minimum(np.arange(100), 2), 100, 2000, np.random.default_rng(0))
    assert_allclose(np.bincount(mostly_short[:, 0]) / 2000, 1 / 3, atol=0.04)


@pytest.mark.filterwarnings("ignore::pyneuralestimators.UnusableWarning")
@pytest.mark.parametrize("scheduler", ["synchronous", "threads", "distributed"])
@pytest.mark.parametrize("function", [ne.bootstrap, ne.sampleposterior])
def test_draws_do_not_depend_on_chunks_or_schedulers_even_past_failures(function, scheduler, client):
    kind = ne.PointEstimator if function is ne.bootstrap else ne.PosteriorEstimator
    estimator = quick(kind(nn.mlp(8, 2), encoding=ne.Standardising()), engine="torch")
    values = np.random.default_rng(0).normal(size=(3, 4, 10))
    values[0, 1], values[1, 2, 1:] = np.nan, 0  # The second has resamples that are constant.
    Z = xr.DataArray(values, dims=("y", "x", "replicate"))
    expected = function(estimator, Z, 200, seed=1, engine="torch")
    correlations = np.corrcoef(expected[2, ..., 0])[np.triu_indices(4, 1)]
    assert np.abs(correlations).max() < 0.25 and expected[0, 1].isnull().all()
    for chunks in ({"y": 1, "x": 1}, {"x": 3, "replicate": 4}):
        with dask.config.set(scheduler=client if scheduler == "distributed" else scheduler):
            assert_allclose(function(estimator, Z.chunk(chunks), 200, seed=1, engine="torch"), expected, atol=1e-4)
