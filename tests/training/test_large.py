"""Data on disk and on Dask, and large grids."""

import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from toys import fixed, normal_mean, normal_posterior, normal_prior, quick

import pyneuralestimators as ne
from pyneuralestimators import models, nn
from pyneuralestimators.data import sets as data
from pyneuralestimators.data.collection import Collection


class Store:
    """An array as a file would serve it, which records the number of values in each read."""

    def __init__(self, array):
        self.array, self.reads = array, []
        self.shape, self.dtype, self.ndim = array.shape, array.dtype, array.ndim

    def __getitem__(self, key):
        self.reads.append(self.array[key].size)
        return self.array[key]

    def lazy(self, chunks):
        return da.from_array(self, chunks, name=False, meta=np.empty((0,) * self.ndim))


@pytest.fixture(scope="module")
def sets():
    rng = np.random.default_rng(1)
    theta = normal_prior(4000, rng)
    return theta, normal_mean(theta, rng)


@pytest.fixture(scope="module")
def estimator(sets):
    return quick(**fixed(*sets))


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(data, "BLOCK_VALUES", 1000)


def test_a_memory_map_trains_like_an_array(sets, estimator, tmp_path):
    np.save(tmp_path / "Z.npy", sets[1])
    found = quick(**fixed(sets[0], np.load(tmp_path / "Z.npy", mmap_mode="r")))
    np.testing.assert_array_equal(found.trained.weights, estimator.trained.weights)


def test_a_memory_map_is_never_copied_whole(tmp_path, monkeypatch, estimator):
    monkeypatch.setattr(data, "BLOCK_VALUES", 64_000)
    rng = np.random.default_rng(1)
    theta = normal_prior(3000, rng)
    np.save(tmp_path / "Z.npy", rng.normal(theta[:, None], 1, (3000, 1, 1000)))
    Z = np.load(tmp_path / "Z.npy", mmap_mode="r")
    tracemalloc.start()
    try:
        ne.estimate(quick(**fixed(theta, Z), epochs=1), Z[:1000])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < Z.nbytes / 4


@pytest.mark.parametrize("chunks", [(250, 10), (700, 4), (-1, 2)])
def test_dask_trains_block_by_block_whatever_its_chunks(sets, chunks, small_blocks, monkeypatch):
    def loaded(self, runs, original=Collection.loaded):
        loads.append(sum(map(len, runs)))
        return original(self, runs)

    loads, (theta, Z) = [], sets
    monkeypatch.setattr(Collection, "loaded", loaded)
    held = {"theta_val": theta[3600:], "Z_val": da.from_array(Z[3600:], 150)}
    estimator = quick(theta_train=theta[:3600], Z_train=da.from_array(Z[:3600], chunks), **held, epochs=3, batchsize=32)
    assert np.abs(ne.estimate(estimator, Z)[:, 0] - normal_posterior(Z)[0]).mean() < 0.1
    assert max(loads) <= 3600 * 0.4
    assert 4 * 3600 < sum(loads) <= 5 * 3600  # The checks and three epochs, and a sample for the scales.


def test_bad_values_on_dask_are_found_by_their_position(sets, estimator, small_blocks):
    theta, Z = sets[0], sets[1].copy()
    Z[2345, 3] = np.inf
    with pytest.raises(ValueError, match="data set 2345 of Z_train has an infinite"):
        quick(**fixed(theta, da.from_array(Z, 500)))
    with pytest.raises(ValueError, match="data set 2345 of Z has an infinite"):
        ne.estimate(estimator, da.from_array(Z, 500))


def test_estimate_computes_each_chunk_of_a_bare_dask_array_once(sets, estimator, small_blocks):
    store = Store(sets[1])
    np.testing.assert_allclose(ne.estimate(estimator, store.lazy(400)), ne.estimate(estimator, sets[1]), atol=1e-5)
    assert store.reads == [4000] * 10


def refuse(*_, **__):
    raise AssertionError("something was computed")


@pytest.mark.parametrize("chunks", [{"time": 30}, {"replicate": 3}, {"time": 70, "site": 7, "replicate": 4}])
def test_estimate_is_lazy_and_runs_on_the_cluster(sets, estimator, client, chunks):
    Z = xr.DataArray(sets[1].reshape(200, 20, 10), {"time": np.arange(200)}, ("time", "site", "replicate"))
    Z = Z.transpose("replicate", "site", "time")
    with dask.config.set(scheduler=refuse):
        lazy = ne.estimate(estimator, Z.chunk(chunks))
    xr.testing.assert_allclose(lazy.compute(scheduler=client), ne.estimate(estimator, Z), atol=1e-5)


def test_a_map_runs_on_the_cluster(client):
    rng = np.random.default_rng(1)
    theta = normal_prior(256, rng)
    Z = rng.normal(theta[..., None, None], 1, (256, 1, 4, 4))
    estimator = quick(ne.PointEstimator(nn.cnn()), **fixed(theta, Z), batchsize=8)
    field = xr.DataArray(rng.normal(size=(20, 30)), dims=("y", "x"))
    lazy = ne.estimatemap(estimator, field.chunk(x=11), 3)
    xr.testing.assert_allclose(lazy.compute(scheduler=client), ne.estimatemap(estimator, field, 3), atol=1e-5)


def test_joining_the_chunks_of_a_data_set_does_not_join_all_the_data(estimator):
    Z = xr.DataArray(da.zeros((10**8, 10), chunks=(-1, 1)), dims=("set", "replicate"))
    assert max(ne.estimate(estimator, Z).chunksizes["set"]) < 10**7


def test_cnn_trains_on_128_by_128(engine):
    model, rng = models.GaussianProcess((128, 128), range=(0.002, 0.03)), np.random.default_rng(1)
    theta = model.prior(128, rng)
    estimator = ne.PointEstimator(nn.cnn(channels=4), bounds=model.bounds)
    risk = quick(estimator, **fixed(theta, model.simulate(theta, rng)), epochs=5, batchsize=8).history.validation_risk
    assert risk.min() < 0.5 * np.abs(theta - np.median(theta)).mean()
