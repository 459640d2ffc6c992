"""Simulation in training: on any workers, and as often as the refresh arguments say."""

import os
import sys
import traceback
import uuid
from collections import Counter

import joblib
import numpy as np
import pytest
import xarray as xr
from joblib.externals.loky import get_reusable_executor
from toys import normal_mean, normal_prior, quick

import pyneuralestimators as ne
from pyneuralestimators import nn
from pyneuralestimators.training import workers


def weights(**options):
    return quick(**{"sampler": normal_prior, "simulator": normal_mean} | options).trained.weights


@pytest.fixture(params=["loky", "dask"])
def backend(request):
    if request.param == "dask":
        request.getfixturevalue("client")
    with joblib.parallel_config(request.param, n_jobs=2):
        yield request.param


@pytest.mark.parametrize("options", [{}, {"m": (3, 9), "epochs_per_Z_refresh": 2, "epochs": 3}])
def test_workers_do_not_change_the_result(backend, options):
    np.testing.assert_array_equal(weights(**options), weights(n_jobs=1, **options))


def test_nor_does_their_number_with_fixed_parameters():
    theta = normal_prior(600, np.random.default_rng(1))
    options = {"theta_train": theta[:400], "theta_val": theta[400:], "simulator": normal_mean}
    with joblib.parallel_config("threading"):
        found = [quick(n_jobs=n, **options).trained.weights for n in (1, 2, 5)]
    np.testing.assert_array_equal(found[1:], [found[0]] * 2)


def test_workers_load_no_engine(backend, engine, tmp_path):
    main = os.getpid()
    get_reusable_executor().shutdown()  # The simulator of an earlier test may have imported torch on its workers.

    def simulator(theta, rng):
        if os.getpid() != main:
            (tmp_path / uuid.uuid4().hex).write_text(" ".join({"torch", "juliacall"} & sys.modules.keys()))
        return rng.normal(theta, 1, (len(theta), 10))

    np.testing.assert_array_equal(weights(simulator=simulator), weights(n_jobs=1))
    assert {file.read_text() for file in tmp_path.iterdir()} == {""}


def test_an_exception_arrives_with_its_traceback(backend):
    main = os.getpid()

    def fragile_simulator(theta, rng):
        if os.getpid() != main:
            raise ArithmeticError("the solver diverged")
        return normal_mean(theta, rng)

    with pytest.raises(ArithmeticError, match="the solver diverged") as caught:
        weights(simulator=fragile_simulator)
    assert "in fragile_simulator" in "".join(traceback.format_exception(caught.value))


def test_a_worker_killed_in_mid_run_changes_nothing(client, tmp_path):
    def simulator(theta, rng):
        (tmp_path / uuid.uuid4().hex).touch()
        if len(os.listdir(tmp_path)) > 12 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os._exit(1)
        return normal_mean(theta, rng)

    with joblib.parallel_config("dask"):
        found = weights(simulator=simulator, epochs=3)
    assert (tmp_path / "killed").exists()
    np.testing.assert_array_equal(found, weights(epochs=3))


def test_a_simulator_that_kills_every_worker_is_an_error(client):
    from distributed import KilledWorker

    with joblib.parallel_config("dask"), pytest.raises(KilledWorker):
        list(workers.results(iter([lambda: os._exit(1)]), None))


@pytest.mark.parametrize("backend", ["threading", "dask"], indirect=True)
def test_workers_run_only_a_little_ahead(backend):
    drawn = []

    def jobs():
        for i in range(1000):
            drawn.append(i)
            yield lambda i=i: i

    results = workers.results(jobs(), None)
    assert [next(results), next(results)] == [0, 1]
    results.close()
    assert 2 < len(drawn) <= 8


def calls(**options):
    """The parameters and the data of each simulation after those for validation."""
    seen = []

    def simulator(theta, rng):
        Z = normal_mean(theta, rng)
        seen.append((theta.tobytes(), Z.tobytes()))
        return Z

    result = weights(simulator=simulator, K=64, K_val=16, batchsize=64, epochs=4, **options)
    return seen[1:], result


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize(
    ("Z_refresh", "theta_refresh", "thetas", "data"), [(1, None, 4, 4), (2, None, 2, 2), (1, 2, 2, 4), (2, 4, 1, 2)]
)
def test_refreshing(Z_refresh, theta_refresh, thetas, data, n_jobs):
    with joblib.parallel_config("threading"):
        seen, _ = calls(epochs_per_Z_refresh=Z_refresh, epochs_per_theta_refresh=theta_refresh, n_jobs=n_jobs)
    assert list(Counter(theta for theta, _ in seen).values()) == [data // thetas] * thetas
    assert len({Z for _, Z in seen}) == len(seen) == data


def test_just_in_time_simulates_the_same_data_again():
    kept, expected = calls(epochs_per_Z_refresh=2)
    again, found = calls(epochs_per_Z_refresh=2, simulate_just_in_time=True)
    assert again == [kept[0], kept[0], kept[1], kept[1]]
    np.testing.assert_array_equal(found, expected)


def test_a_simulator_may_return_set_level_inputs():
    def simulator(theta, rng):
        return rng.normal(size=(len(theta), 5)), theta  # All that is known of θ is in X.

    estimator = quick(sampler=normal_prior, simulator=simulator, epochs=6, batchsize=16)
    X = np.array([[-1.0], [1.0]])
    np.testing.assert_allclose(ne.estimate(estimator, np.tile(np.linspace(-1, 1, 5), (2, 1)), X), X, atol=0.3)


def test_a_simulator_may_return_xarray_even_where_K_is_the_size_of_the_grid():
    def plain(theta, rng):
        return rng.normal(theta[:, :, None, None], 1, (len(theta), 1, 16, 16))

    def labelled(theta, rng):
        return xr.DataArray(plain(theta, rng)[:, 0], dims=("set", "y", "x")).transpose("x", "set", "y")

    options = {"estimator": ne.PointEstimator(nn.cnn(channels=2)), "K": 64, "batchsize": 16, "epochs": 1}
    np.testing.assert_array_equal(weights(simulator=labelled, **options), weights(simulator=plain, **options))
