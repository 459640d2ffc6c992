"""The course of a run: when it stops, what it freezes, and how it shares the cores."""

import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info
from toys import fixed, normal_mean, normal_posterior, normal_prior, quick, small

import pyneuralestimators as ne
from pyneuralestimators import nn
from pyneuralestimators.training import settings


def first_stop(errors):
    return next((e for e in range(len(errors)) if settings.has_levelled(np.log(errors[: e + 1]), 10**6)), None)


@pytest.mark.parametrize("excess", [0.05, 0.3, 1.5])
@pytest.mark.parametrize("power", [0.7, 1, 1.5])
def test_training_stops_with_little_left_to_gain_however_long_that_takes(excess, power):
    epochs, rng = np.maximum(np.arange(3000), 0.1)[:, None], np.random.default_rng(0)
    left = np.array([excess, 0.01, 0.01]) * epochs**-power  # One slow output beside two quick ones.
    stop = first_stop(1 + left + 0.0005 * rng.normal(size=left.shape))
    assert left[stop, 0] < 0.02 and (stop <= settings.LEAST_EPOCHS + 1 or left[stop // 2, 0] > 0.008)


def test_by_default_it_stops_near_the_bayes_risk_and_resumes_exactly(engine, tmp_path, capsys):
    def failing(theta, rng):
        calls.append(len(theta))
        if len(calls) == 150:
            raise KeyboardInterrupt
        return normal_mean(theta, rng)

    calls, options = [], {"sampler": normal_prior, "simulator": failing, "K": 4000, "epochs": None}
    with pytest.raises(KeyboardInterrupt):
        quick(**options, savepath=tmp_path)
    resumed, unbroken = quick(**options, savepath=tmp_path), quick(**options, verbose=True)
    assert_array_equal(resumed.fit.weights, unbroken.fit.weights)
    assert len(resumed.history) == len(unbroken.history) < 50 and "so stopping" in capsys.readouterr().out
    Z = normal_mean(normal_prior(500, rng := np.random.default_rng(0)), rng)
    assert np.abs(ne.estimate(resumed, Z)[:, 0] - normal_posterior(Z)[0]).mean() < 0.03


def test_a_checkpoint_of_the_first_release_resumes_under_its_settings(engine, tmp_path):
    """Release 0.1.0 wrote these, from this call without ``optimiser``, when it was stopped in the third epoch."""
    shutil.copy(
        Path(__file__).parents[1] / "fixtures" / "format1" / f"checkpoint-{engine}.npz", tmp_path / "checkpoint.npz"
    )
    options = {"epochs": 4, "batchsize": 64, "learning_rate": 5e-3, "savepath": tmp_path}
    with pytest.raises(FileExistsError, match=r'0\.1\.0.*optimiser="adam"'):
        quick(**options)
    with np.load(tmp_path / "checkpoint.npz") as file:
        (history,) = (file[name] for name in file if file[name].shape == (3, 4))
    resumed = quick(**options, optimiser="adam").history.to_numpy()
    assert_array_equal(resumed[:3], history)
    assert len(resumed) == 5 and resumed[4, 1] < resumed[2, 1]


@pytest.mark.parametrize("kind", [ne.PointEstimator, ne.PosteriorEstimator, ne.RatioEstimator])
def test_frozen_summaries_are_pooled_once_and_learn_a_new_sample_size(engine, kind):
    def simulator(theta, rng, m):
        counts.append(len(theta))
        return normal_mean(theta, rng, m)

    counts, data = [], {"sampler": normal_prior, "simulator": simulator, "K": 4000}
    first = quick(kind(small(1 if kind is ne.PointEstimator else 4)), **data, m=2, epochs=4)
    counts.clear()
    frozen = quick(first, **data, K_val=500, m=20, epochs=8, freeze_summary_network=True)
    assert sum(counts) < 4600

    Z = normal_mean(normal_prior(60, rng := np.random.default_rng(0)), rng, 20)
    assert_array_equal(ne.summarystatistics(frozen, Z), ne.summarystatistics(first, Z, extrapolate=True))
    errors = [
        np.abs(ne.estimate(e, Z, extrapolate=True)[:, 0] - normal_posterior(Z)[0]).mean() for e in (first, frozen)
    ]
    assert errors[1] < 0.06 < errors[0] / 2


def test_a_frozen_run_resumes_exactly_with_gaps_and_a_baseline(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    theta = rng.uniform(0, 1000, (1200, 1))
    data = fixed(theta, ne.removedata(rng.normal(theta[..., None], 1, (1200, 1, 40)), 0.2, rng))
    first = quick(ne.PointEstimator(nn.cnn(channels=2), encoding=ne.Masking()), **data)
    assert first.fit.baseline
    options = data | {"epochs": 4, "freeze_summary_network": True}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(settings, "_stalls", lambda scores: 0 * (1 / (3 - len(scores))))
        quick(first, **options, savepath=tmp_path)
    assert_array_equal(
        quick(first, **options, savepath=tmp_path).fit.history[:, :3], quick(first, **options).fit.history[:, :3]
    )


def test_own_layers_on_fixed_data_take_adam_for_fifty_epochs():
    theta = normal_prior(200, rng := np.random.default_rng(0))
    data = fixed(theta, normal_mean(theta, rng)) | {"epochs": None}
    told = quick(**data | {"epochs": 50}, optimiser="adam", batchsize=64, learning_rate=5e-3)
    assert_array_equal(quick(**data).fit.weights, told.fit.weights)


def test_what_has_no_summaries_to_freeze_is_refused():
    with pytest.raises(ValueError, match="needs a trained estimator"):
        quick(freeze_summary_network=True)
    with pytest.raises(ValueError, match=r"or an nn\.DeepSet"):
        quick(quick(nn.Dense(1), m=1), m=1, freeze_summary_network=True)
    with pytest.raises(ValueError, match="optimiser must be"):
        quick(optimiser="sgd")


@pytest.mark.parametrize("fails", [False, True])
def test_the_simulator_stays_on_the_callers_thread_and_all_threads_are_as_they_were(fails):
    import torch

    def simulator(theta, rng):
        seen.append(threading.current_thread())
        if fails and len(seen) == 30:
            raise KeyError("mine")
        return normal_mean(theta, rng)

    def state():
        return threading.active_count(), torch.get_num_threads(), [pool["num_threads"] for pool in threadpool_info()]

    quick()
    seen, own = [], torch.get_num_threads()
    torch.set_num_threads(64)
    try:
        before = state()
        with pytest.raises(KeyError, match="mine") if fails else torch.no_grad():
            quick(sampler=normal_prior, simulator=simulator)
        assert state() == before and set(seen) == {threading.current_thread()}
    finally:
        torch.set_num_threads(own)


def test_the_result_is_the_same_in_one_thread(monkeypatch):
    from pyneuralestimators.engines.torch.engine import TorchNetwork

    beside = quick()
    monkeypatch.setattr(TorchNetwork, "runs_beside_python", False)
    assert_allclose(quick().fit.weights, beside.fit.weights, rtol=0, atol=0)
