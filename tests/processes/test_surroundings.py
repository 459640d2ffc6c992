"""What the caller has set up around us changes no result, and ends no call."""

import contextlib
import io
import multiprocessing
import sys

import numpy as np
import pytest
import torch
from toys import quick

import pyneuralestimators as ne
from pyneuralestimators import cli, evaluation, nn
from pyneuralestimators.engines.julia import environment

MODEL = ne.models.GaussianProcess((8, 8))
Z = MODEL.simulate([0.1, 0.2, 0.3], rng=1)


@contextlib.contextmanager
def setting(put, value, default):
    put(value)
    try:
        yield
    finally:
        put(default)


SURROUNDINGS = {
    "autocast": lambda: torch.autocast("cpu"),
    "half precision": lambda: torch.autocast("cpu", dtype=torch.float16),
    "inference_mode": torch.inference_mode,
    "no_grad": torch.no_grad,
    "float64": lambda: setting(torch.set_default_dtype, torch.float64, torch.float32),
    "another default device": lambda: torch.device("meta"),
    "rounded products": lambda: setting(torch.set_float32_matmul_precision, "medium", "highest"),
}


def trained(kind):
    psi = nn.Chain(nn.Conv((3, 3), 32), nn.BatchNorm("relu"), nn.Flatten(), nn.Dropout(0.1), nn.Dense(64))
    estimator = kind(nn.DeepSet(psi, nn.Dense(1)))
    return quick(estimator, sampler=MODEL.prior, simulator=MODEL.simulate, K=128, engine="torch")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", [ne.PointEstimator, ne.PosteriorEstimator])
@pytest.mark.parametrize("name", SURROUNDINGS)
def test_results_inside_torch_settings_are_those_outside(name, kind):
    outside = trained(kind)
    with SURROUNDINGS[name]():
        inside = trained(kind)
        estimates = ne.estimate(inside, Z, engine="torch")
        assert torch.is_autocast_enabled("cpu") == (name in ("autocast", "half precision"))
    np.testing.assert_array_equal(inside.fit.weights, outside.fit.weights)
    np.testing.assert_array_equal(estimates, ne.estimate(outside, Z, engine="torch"))
    np.testing.assert_array_equal(estimates, ne.estimate(inside, Z, engine="torch"))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_nothing_that_is_printed_fails_on_a_narrow_stream(engine, encoding, monkeypatch):
    stream = io.TextIOWrapper(io.BytesIO(), encoding=encoding, write_through=True)
    monkeypatch.setattr(sys, "stdout", stream)
    monkeypatch.setattr(sys, "stderr", stream)
    estimator = ne.PointEstimator(nn.cnn(channels=2), parameter_names=["ρ"])
    estimator = quick(estimator, sampler=MODEL.prior, simulator=MODEL.simulate, verbose=True)
    ne.estimatemap(estimator, np.hstack([Z[0, 0], np.nan * Z[1, 0], 1e6 * Z[2, 0]]))
    ne.EM(ne.removedata(Z[0, 0], 0.2, 1), estimator, MODEL.simulateconditional, 0.1, niterations=3)
    monkeypatch.setattr(environment, "find", lambda: "there is none in /家")
    monkeypatch.setattr(cli, "_try", lambda engine: (False, "fails to start: ∇conv"))
    cli.doctor()
    text = stream.buffer.getvalue().decode(encoding)
    assert all(part in text for part in ("The best network", "3 windows", "EM", "none in /?", "?conv"))


def networks_and_estimates(estimator):
    return len(evaluation._networks), ne.estimate(estimator, Z, engine="torch")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("use_gpu", [False, pytest.param(True, marks=pytest.mark.cuda)])
def test_a_forked_child_builds_its_own_networks_on_the_cpu(use_gpu):
    estimator = trained(ne.PointEstimator)
    expected = ne.estimate(estimator, Z, engine="torch", use_gpu=use_gpu)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        inherited, estimates = pool.apply_async(networks_and_estimates, (estimator,)).get(60)
    assert inherited == 0
    np.testing.assert_allclose(estimates, expected, atol=1e-5)


def test_a_device_that_a_fork_has_spoilt_is_not_chosen(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "_is_in_bad_fork", lambda: True)
    assert trained(ne.PointEstimator).fit.weights.size
    with pytest.raises(RuntimeError, match="no CUDA device to use"):
        quick(use_gpu=True, engine="torch")
