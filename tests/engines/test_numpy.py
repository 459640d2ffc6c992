"""The numpy engine against torch's own kernels, on networks that are drawn at random, and with torch out of reach."""

import subprocess
import sys
import warnings

import numpy as np
import pytest
import toys
import upstream
from numpy.testing import assert_allclose

import pyneuralestimators as ne
from pyneuralestimators import models, nn
from pyneuralestimators.engines.julia.environment import EXE, PROJECT
from pyneuralestimators.engines.numpy import windows
from pyneuralestimators.nn.layers import ACTIVATIONS


def random_case(seed):
    rng = np.random.default_rng(seed)
    ndim, channels = 1 + seed % 3, int(rng.choice([2, 6]))

    def sizes(most):
        return tuple(rng.integers(1, most + 1, ndim).tolist())

    def activation():
        return str(rng.choice(ACTIVATIONS))

    def conv():
        pad = [0, 1, "same", tuple(rng.integers(0, 3, 2 * ndim).tolist())][rng.integers(4)]
        return nn.Conv(sizes(3), int(rng.integers(1, 7)), activation(), sizes(2), pad, bias=bool(rng.integers(2)))

    pool = [nn.MaxPool(sizes(3)), nn.MaxPool(sizes(3), sizes(2)), nn.MeanPool(sizes(3), sizes(2))][seed // 3 % 3]
    middle = [nn.BatchNorm(activation()), nn.LayerNorm(activation(), 1e-3), nn.ResidualBlock((3,) * ndim, 4, 2)]
    last = [nn.GlobalMaxPool(), nn.GlobalMeanPool(), nn.Dropout(0.5)]
    ends = nn.Parallel(*(nn.Chain(nn.Activation(activation()), layer, nn.Flatten()) for layer in last))
    psi = nn.Chain(conv(), pool, middle[rng.integers(3)], nn.Conv(sizes(2), 5, activation(), pad="same"), ends)
    network = nn.DeepSet(psi, nn.Dense(2), str(rng.choice(["mean", "sum", "maximum"])))
    m = [(1, 1, 1), (3, 3), (1, 4, 2), (2,)][rng.integers(4)]
    return upstream.Case(ne.PointEstimator(network), "", (*rng.integers(9, 14, ndim).tolist(), channels), m=m)


@pytest.mark.parametrize("patch_values", [windows.PATCH_VALUES, 500])
@pytest.mark.parametrize("seed", range(36))
def test_random_networks_give_torchs_numbers(seed, patch_values, monkeypatch):
    monkeypatch.setattr(windows, "PATCH_VALUES", patch_values)
    case = random_case(seed)
    (estimator, _), (Z, _, _) = case.build(), case.data()
    ours, theirs = (ne.estimate(estimator, Z, engine=engine) for engine in ("numpy", "torch"))
    assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max())


def gappy(model):
    return lambda theta, rng: ne.removedata(model.simulate(theta, rng), 0.3, rng)


FIELD, SIZES = models.GaussianProcess((6, 7)), models.GaussianProcess(((6, 12), (6, 12)))
SITES, PAIRS = models.GaussianProcess(sites=models.Layouts((20, 30))), models.W()
MASKED_CONV = nn.DeepSet(
    nn.Chain(nn.NormalisedConv((3, 5), 2), nn.GlobalMeanPool(), nn.Flatten()), nn.Dense(1), "logmean"
)
READY = {
    "cnn": (nn.cnn(), None, FIELD.prior, FIELD.simulate),
    "cnn with gaps": (nn.cnn(), ne.Masking(), FIELD.prior, gappy(FIELD)),
    "normalised": (MASKED_CONV, ne.Masking(), FIELD.prior, gappy(FIELD)),
    "any size": (nn.cnn(), None, SIZES.prior, SIZES.simulate),
    "gnn": (nn.gnn(), None, SITES.prior, SITES.simulate),
    "censored": (nn.mlp(), ne.Censoring(tau=0.7), PAIRS.prior, lambda theta, rng: PAIRS.simulate(theta, rng, (30, 60))),
}


@pytest.mark.parametrize("name", READY)
def test_trained_networks_give_torchs_numbers(name):
    network, encoding, prior, simulator = READY[name]
    estimator = toys.quick(ne.PointEstimator(network, encoding=encoding), sampler=prior, simulator=simulator, K=96)
    rng = np.random.default_rng(2)
    Z = simulator(prior(7, rng), rng)
    ours, theirs = (ne.estimate(estimator, Z, engine=engine, extrapolate=True) for engine in ("numpy", "torch"))
    assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
    assert np.ptp(ours) > 1e-4


def test_an_overflow_is_the_same_error_as_on_torch_with_no_warning():
    estimator = toys.quick(nn.mlp())
    with warnings.catch_warnings(action="error"), pytest.raises(ValueError, match="overflow"):
        ne.estimate(estimator, np.full(10, 1e37), engine="numpy", extrapolate=True)


def test_it_refuses_to_train_and_to_use_a_gpu():
    with pytest.raises(ValueError, match="only evaluates"):
        toys.quick(engine="numpy")
    with pytest.raises(RuntimeError, match="runs on the CPU"):
        ne.estimate(toys.quick(), np.zeros(10), engine="numpy", use_gpu=True)


def test_a_colleague_with_neither_engine_can_use_every_kind(tmp_path, monkeypatch):
    def sampler(K, rng):
        return rng.normal(size=(K, 2))

    def simulator(theta, rng):
        return rng.normal(theta[:, None], 1, (len(theta), 5, 2))

    kinds = {
        "estimate": ne.Ensemble([ne.PointEstimator(nn.mlp())] * 2),
        "interval": ne.IntervalEstimator(nn.mlp()),
        "quantiles": ne.PosteriorEstimator(nn.mlp(), q=ne.NormalisingFlow()),
        "outlierscore": ne.PosteriorEstimator(nn.mlp()),
    }
    Z, expected = simulator(np.eye(2), np.random.default_rng(1)), {}
    for function, estimator in kinds.items():
        estimator = toys.quick(estimator, sampler=sampler, simulator=simulator, epochs=1)
        ne.save(estimator, tmp_path / function)
        expected[function] = getattr(ne, function)(estimator, Z)
    np.savez(tmp_path / "expected.npz", Z=Z, **expected)

    script = f"""if True:
        import sys
        sys.modules["torch"] = sys.modules["juliacall"] = None
        import numpy as np, pyneuralestimators as ne
        expected = np.load("expected.npz")
        for function in {list(kinds)}:
            result = getattr(ne, function)(ne.load(function), expected["Z"])
            np.testing.assert_allclose(result, expected[function], rtol=1e-3, atol=1e-4)
        assert not {{"pandas", "xarray", "matplotlib"}} & sys.modules.keys()
    """
    monkeypatch.delenv("PYNEURALESTIMATORS_ENGINE")
    monkeypatch.setenv(EXE, str(tmp_path / "julia"))
    monkeypatch.setenv(PROJECT, str(tmp_path))
    child = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path)
    assert child.returncode == 0, child.stderr
    assert child.stderr.count("Using the numpy engine") == 1
