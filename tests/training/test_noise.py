"""Simulators that ignore their rng are repeatable and right on workers, or are refused."""

import random

import joblib
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from scipy import stats
from toys import quick

import pyneuralestimators as ne

FROZEN = stats.norm(0, 1)
NOISE = {
    "scipy": lambda K: stats.norm.rvs(size=(K, 10)),
    "frozen": lambda K: FROZEN.rvs((K, 10)),
    "numpy": lambda K: np.random.normal(size=(K, 10)),
    "both": lambda K: np.hstack([np.random.normal(size=(K, 6)), stats.norm.rvs(size=(K, 4))]),
    "random": lambda K: np.reshape([random.gauss() for _ in range(10 * K)], (K, 10)),
    "torch": lambda K: torch.randn(K, 10).numpy(),
}


def trained(noise, **options):
    return quick(
        sampler=lambda K, rng: stats.norm.rvs(size=(K, 1)), simulator=lambda t, rng: t + noise(len(t)), **options
    )


def states():
    return np.random.get_state()[1].tolist(), random.getstate(), torch.get_rng_state().tolist()


@pytest.mark.parametrize("name", NOISE)
def test_one_seed_gives_one_result_with_any_workers_and_leaves_the_callers_generators_alone(name):
    before = states()
    alone = trained(NOISE[name]).fit.weights
    assert states() == before
    np.random.seed(5)
    assert_array_equal(trained(NOISE[name], n_jobs=2).fit.weights, alone)
    with joblib.parallel_config("threading"):
        assert_array_equal(trained(NOISE[name], n_jobs=2).fit.weights, alone)


def test_the_same_on_dask(client):
    def noise(K):
        return stats.norm.rvs(size=(K, 10))

    with joblib.parallel_config("dask"):
        found = trained(noise)
    assert_array_equal(found.fit.weights, trained(noise).fit.weights)


def test_no_block_repeats_the_noise_of_another():
    def noise(K):
        drawn.append(stats.norm.rvs(size=(K, 10)))
        return drawn[-1]

    drawn = []
    trained(noise)
    values = np.concatenate(drawn).ravel()
    assert len(np.unique(values)) == len(values) > 10_000


def test_such_a_simulator_resumes(engine, tmp_path):
    def failing(K):
        calls.append(K)
        if len(calls) == 36:
            raise KeyboardInterrupt
        return NOISE["scipy"](K)

    calls = []
    with pytest.raises(KeyboardInterrupt) as interrupt:
        trained(failing, epochs=4, savepath=tmp_path)
    assert interrupt.value.estimator.fit.typical
    assert_array_equal(
        trained(failing, epochs=4, savepath=tmp_path).fit.weights, trained(NOISE["scipy"], epochs=4).fit.weights
    )


def test_a_generator_of_its_own_is_refused_on_workers_and_a_fresh_one_is_not():
    own = np.random.default_rng(0)
    assert trained(lambda K: own.normal(size=(K, 10))).fit
    with pytest.raises(ValueError, match=r"each worker would repeat.*rng"):
        trained(lambda K: own.normal(size=(K, 10)), n_jobs=2)
    assert trained(lambda K: np.random.default_rng().normal(size=(K, 10)), n_jobs=2).fit


@pytest.mark.parametrize(
    "noise",
    [lambda K: np.random.default_rng(0).normal(size=(K, 10)), lambda K: np.random.seed(0) or FROZEN.rvs((K, 10))],
)
def test_a_fixed_seed_is_refused_and_no_noise_at_all_is_not(noise):
    with pytest.raises(ValueError, match=r"same noise in every call.*rng"):
        trained(noise)
    assert ne.estimate(trained(lambda K: np.arange(10)), np.arange(10.0)).shape == (1,)
