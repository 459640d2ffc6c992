"""The gradients of the ready-made networks and of each loss, against differences of the risk."""

import importlib
from dataclasses import replace

import numpy as np
import pytest
import upstream
from numpy.testing import assert_allclose
from upstream import built

import pyneuralestimators as ne
from pyneuralestimators import nn
from pyneuralestimators.data.dimensions import Geometry
from pyneuralestimators.data.read import read
from pyneuralestimators.estimators.build import inputs_for
from pyneuralestimators.training.lessons import prepared_block
from pyneuralestimators.training.start import initialised

FORMER = nn.Chain(nn.NormalisedConv((3, 3), 2), nn.GlobalMeanPool(), nn.Flatten())
NETWORKS = {
    "series": (nn.cnn(ndim=1, channels=3, width=4), (37,), None),
    "grid with channels": (nn.cnn(channels=3, width=4), (11, 14, 2), None),
    "one row": (nn.cnn(channels=2, width=4), (1, 20), None),
    "cube": (nn.cnn(ndim=3, channels=2, width=4), (5, 4, 6), None),
    "gappy series with channels": (nn.cnn(ndim=1, channels=3, width=4), (23, 2), ne.Masking()),
    "gappy grid": (nn.cnn(channels=3, width=4), (6, 9), ne.Masking()),
    "that of release 0.1.0 for gaps": (nn.DeepSet(FORMER, nn.Dense(3), "logmean"), (6, 5), ne.Masking()),
    "vectors": (nn.mlp(width=4), (3,), None),
}
LOSSES = {
    "absolute": (ne.PointEstimator, "absolute-error"),
    "squared": (ne.PointEstimator, "squared-error"),
    "tanh": (ne.PointEstimator, ne.tanhloss(30)),
    "gaussians": (lambda *a, **k: ne.PosteriorEstimator(*a, num_components=3, **k), None),
}


def started(estimator, replicate):
    """With three parameters, of which the first spans decades; and weights of which none is zero."""
    rng = np.random.default_rng(0)
    theta = np.column_stack([10 ** rng.uniform(-2, 2, 60), rng.random((60, 2))])
    Z = [rng.normal(size=(m, *replicate)) for m in rng.integers(1, 4, 60)]
    data = read(ne.removedata(Z, 0.3, rng) if estimator.encoding else Z, Geometry(None), several=True)
    sample = [(theta, sets) for sets in data.sets.blocks()]
    estimator = replace(estimator, parameter_names=list("abc"), bounds=[(0, None), (0, 1), (None, None)])
    estimator = initialised(estimator, inputs_for(estimator, data.geometry, 3), sample, 1, standardise=True)
    weights = estimator.fit.weights + 0.03 * rng.normal(size=estimator.fit.weights.size).astype("f4")
    estimator = replace(estimator, fit=replace(estimator.fit, weights=weights))
    prepared, target = prepared_block(estimator, sample[0], rng)
    assert estimator.fit.link.logged.tolist() == [True, False, False]
    return estimator, prepared.batch, target


def check(estimator, batch, target, loss, way):
    objective, network, weights = estimator.objective(loss)[0], built(estimator, *way), estimator.fit.weights
    gradient, on_torch = (upstream.gradient(n, batch, target, objective) for n in (network, built(estimator, "torch")))
    assert_allclose(gradient, on_torch, atol=1e-4 * np.abs(on_torch).max())

    def risk(step):
        network.set_weights((weights + step).astype("f4"))
        return network.risk(batch, target, objective, 60).mean() / 60

    for part in np.array_split(np.arange(len(weights)), 5):
        step = np.zeros(len(weights))
        step[part] = 2e-3 * gradient[part] / np.linalg.norm(gradient[part])
        assert gradient @ step == pytest.approx((risk(step) - risk(-step)) / 2, rel=0.02, abs=3e-7)


@pytest.mark.parametrize("name", NETWORKS)
def test_each_ready_made_network(way, name):
    network, replicate, encoding = NETWORKS[name]
    check(*started(ne.PointEstimator(network, encoding=encoding), replicate), "squared-error", way)


@pytest.mark.parametrize("name", LOSSES)
def test_each_loss(way, name):
    kind, loss = LOSSES[name]
    check(*started(kind(nn.DeepSet(nn.Dense(4, "tanh"), nn.Dense(3))), (3,)), loss, way)


@pytest.mark.julia
@pytest.mark.parametrize("name", NETWORKS)
def test_the_ready_made_networks_take_the_fast_steps(name):
    network, replicate, encoding = NETWORKS[name]
    assert built(started(ne.PosteriorEstimator(network, encoding=encoding), replicate)[0], "julia").fast


@pytest.mark.parametrize("normalised", [False, True])
def test_pieces_leave_the_gradient_as_it_is(way, normalised, monkeypatch):
    psi = nn.Chain(nn.Dense(4, "tanh"), *[nn.BatchNorm()] * normalised)
    estimator, batch, target = started(ne.PointEstimator(nn.DeepSet(psi, nn.Dense(3))), (3,))
    whole = upstream.gradient(built(estimator, *way), batch, target, estimator.objective(None)[0])
    module = importlib.import_module(f"pyneuralestimators.engines.{way[0]}.engine")
    monkeypatch.setattr(module, "PIECE", {"cpu": (7, 7), "cuda": (7, 7)})
    assert len(next(batch.steps(60, 7))) > 10
    assert_allclose(
        upstream.gradient(built(estimator, *way), batch, target, estimator.objective(None)[0]), whole, atol=1e-6
    )


def test_the_layers_for_gaps_follow_their_formulas(engine):
    layers = (
        nn.FillGaps(nn.Conv((1, 1), 1)),
        nn.Parallel(nn.Flatten(), nn.Chain(nn.Observed(nn.Activation("logsquare")), nn.Flatten())),
    )
    case = upstream.Case(ne.PointEstimator(nn.Chain(*layers)), "", (4, 9, 2), d=144, m=(1,))
    estimator, (weight, bias) = case.build()
    rng = np.random.default_rng(3)
    w = 1.0 * (rng.random((4, 9)) < 0.5)
    z = w * rng.normal(size=(4, 9)) * 10.0 ** rng.integers(-2, 3, (4, 9))
    filled = z.copy()
    for r, c in np.argwhere(w == 0):
        down, across = np.indices(z.shape) - np.array([r, c])[:, None, None]
        k = np.exp(1.5 * (1 - np.hypot(down, across))) * (abs(down) <= 3) * (abs(across) <= 3)
        mean = (k * z).sum() / ((k * w).sum() + 0.02)
        filled[r, c] = mean + weight[0, 0, 0, 0] * mean + bias[0]
    both = np.stack([filled, w], axis=-1)
    expected = [part.ravel(order="F") for part in (both, np.log1p(both**2) * w[..., None])]
    assert_allclose(ne.estimate(estimator, np.stack([z, w], axis=-1)), np.concatenate(expected), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.FillGaps(nn.Conv((3, 3), 1)), "must keep the grid"),
        (nn.FillGaps(nn.Conv((1, 1), 2)), "must give 1 channels"),
        (nn.Chain(nn.Conv((1, 1), 2), nn.Logarithms(2)), "needs a vector"),
    ],
)
def test_a_layer_that_does_not_fit_says_why(layer, message):
    with pytest.raises(ValueError, match=message):
        upstream.Case(ne.PointEstimator(nn.Chain(layer, nn.Flatten())), "", (4, 9, 2), m=(1,)).build()
