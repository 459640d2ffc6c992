"""Any Flux network gives the outputs of upstream's forward pass, and the gradients of its finite differences."""

import itertools
from dataclasses import dataclass, replace

import numpy as np
import pytest
import upstream
from numpy.testing import assert_allclose
from toys import fixed, quick

import pyneuralestimators as ne
from pyneuralestimators import nn
from pyneuralestimators.data.dimensions import Geometry
from pyneuralestimators.data.read import read
from pyneuralestimators.engines.julia import engine as julia_engine
from pyneuralestimators.estimators.build import Architecture, built, inputs_for
from pyneuralestimators.training.start import initialised

pytestmark = pytest.mark.julia


@dataclass(frozen=True)
class Case:
    """``PointEstimator(DeepSet(psi, phi, a))``, after ``before``."""

    psi: str = "Dense(4 => 8, tanh)"
    a: str = "mean"
    phi: str = "Chain(Dense(8 => 8, tanh), Dense(8 => 2))"
    before: str = ""
    replicate: tuple = (4,)
    d: int = 2
    fast: bool = False
    frozen: int = 0
    """The number of arrays that are not trained."""

    @property
    def source(self):
        return f"{self.before}\nPointEstimator(DeepSet({self.psi}, {self.phi}, {self.a}))"


POOL = """struct Pool{T} <: Function; score::T; end
Flux.@layer Pool
(p::Pool)(x; dims) = sum(x .* softmax(p.score(x); dims); dims)"""
GATE = """struct Gate{D, V}; parts::D; probs::V; end
(g::Gate)(x) = g.parts[:value](x) .* sigmoid.(g.parts[:gate](x) .+ g.probs)"""
STEPS = "x -> reshape(x, 1, 4, :), {}(1 => 8), x -> x[:, end, :]"

CASES = {
    "pooling with weights": Case(a="Pool(Dense(8 => 1; bias = false))", before=POOL),
    "tied weights": Case("Chain(d, Dense(d.weight', true, tanh), d)", before="d = Dense(4 => 8, tanh)"),
    "attention": Case(
        "Chain(Dense(4 => 8), x -> reshape(x, 4, 2, :), MultiHeadAttention(4; nheads = 2), first, Flux.flatten)"
    ),
    "a tuple into Parallel": Case(
        "Chain(x -> (x[1:2, :], x[3:4, :]), Parallel(vcat, Dense(2 => 4, tanh), Dense(2 => 4, tanh)))"
    ),
    "two poolings": Case("Dense(4 => 4, tanh)", "both", before="both(x; dims) = vcat(mean(x; dims), maximum(x; dims))"),
    "a reshape first": Case(
        "Chain(x -> reshape(x, 2, 2, 1, :), ResidualBlock((3, 3), 1 => 2), Flux.flatten)", frozen=6
    ),
    "LSTM": Case(f"Chain({STEPS.format('LSTM')})"),
    "GRU": Case(f"Chain({STEPS.format('GRU')})"),
    "Parallel(+)": Case("Parallel(+, Dense(4 => 8, tanh), Dense(4 => 8))", fast=True),
    "SkipConnection": Case("SkipConnection(Dense(4 => 4, tanh), vcat)", fast=True),
    "LayerNorm": Case("Chain(Dense(4 => 8), LayerNorm(8, tanh))", fast=True),
    "a struct with a Dict": Case(
        "Gate(Dict(:value => Dense(4 => 8), :gate => Dense(4 => 8)), randn(Float32, 8))", before=GATE
    ),
    "Compress": Case(phi="Chain(Dense(8 => 2), Compress([0f0, -1f0], [1f0, 2f0]))", fast=True, frozen=3),
    "CovarianceMatrix": Case(phi="Chain(Dense(8 => 3), CovarianceMatrix(2))", d=3, frozen=1),
    "expert statistics": Case("Dense(4 => 7, tanh)", "mean; S = z -> [mean(abs, z)]"),
    "maximum": Case(a="maximum", fast=True),
    "a fixed number of replicates": Case(a="(x; dims) -> x * (Float32.(1:6) ./ 21)[:, :]"),
    "one layer twice": Case("Chain(Dense(4 => 8), d, d)", before="d = Dense(8 => 8, tanh)"),
    "a transposed weight": Case("Dense(randn(Float32, 4, 8)', true, tanh)"),
    "dilation and groups": Case(
        "Chain(Conv((2,), 2 => 4, tanh; dilation = 2, groups = 2, stride = 2, pad = (1, 0)), Flux.flatten)",
        replicate=(5, 2),
        fast=True,
    ),
    "dilation and uneven padding": Case(
        "Chain(Conv((1, 1), 2 => 3, swish),"
        " Conv((2, 3), 3 => 2; dilation = (2, 1), stride = (1, 2), pad = (0, 1, 2, 0)),"
        " Conv((2, 2), 2 => 2, tanh; pad = (0, 1), stride = (2, 3)), Flux.flatten)",
        replicate=(5, 6, 2),
        fast=True,
    ),
    "pooling first": Case("Chain(MeanPool((2, 2)), Flux.flatten, Dense(6 => 8, tanh))", replicate=(4, 6), fast=True),
}


def started(estimator, Z, theta):
    """With initial weights and no scaling."""
    estimator = replace(estimator, parameter_names=[f"θ{j}" for j in range(theta.shape[1])])
    data = read(Z, Geometry(None), several=True)
    sample = [(theta, sets) for sets in data.sets.blocks()]
    estimator = initialised(estimator, inputs_for(estimator, data.geometry, Z.shape[1]), sample, 1, standardise=False)
    return estimator, estimator.fit.inputs.prepare(sample[0][1]).batch


def gradient(estimator, batch, theta):
    """The engine's gradient of the squared error."""
    network = built(estimator, "julia", False)
    return network, upstream.gradient(network, batch, np.tile(theta, 2), estimator.objective("squared-error")[0])


@pytest.mark.parametrize("name", CASES)
def test_outputs_and_gradients_are_upstreams(name):
    case, rng, jl = CASES[name], np.random.default_rng(0), upstream.julia()
    Z, theta = rng.normal(size=(5, 6, *case.replicate)).astype("f4"), rng.random((5, case.d)).astype("f4")
    estimator, batch = started(ne.juliaeval(case.source), Z, theta)
    plan, weights = Architecture.of(estimator, estimator.fit.inputs).plan, estimator.fit.weights
    sets = jl.layouts(list(Z), estimator.fit.inputs.ndim)

    def outputs(weights, training):
        return np.array(jl.in_mode(julia_engine.upstream_estimator(plan, weights.astype("f4")), sets, training), float)

    assert_allclose(ne.estimate(estimator, Z), outputs(weights, False), atol=1e-5)

    network, found = gradient(estimator, batch, theta)
    assert network.fast == case.fast
    trained = list(jl.is_trained(network._net))
    assert trained.count(False) == case.frozen
    ends = np.cumsum([0, *map(np.prod, plan.shapes)])
    assert len(found) == len(weights) and not found[~np.repeat(trained, np.diff(ends))].any()
    for start, stop in itertools.compress(itertools.pairwise(ends), trained):
        step = np.zeros(len(weights))
        step[start:stop] = rng.normal(size=stop - start)
        step *= 1e-3 / np.linalg.norm(step)
        up, down = (np.mean((outputs(weights + sign * step, True) - theta) ** 2) for sign in (1, -1))
        assert found @ step / 1e-3 == pytest.approx((up - down) / 2e-3, rel=0.01, abs=3e-4)


@pytest.mark.parametrize("masked", [False, True])
def test_the_fast_steps_train_as_upstreams_do(masked, monkeypatch):
    model = ne.models.GaussianProcess((5, 6))
    theta = model.prior(128, 0)
    Z = model.simulate(theta, 0, m=(1, 3))
    if masked:
        estimator = ne.PointEstimator(nn.cnn(channels=2, width=4), bounds=model.bounds, encoding=ne.Masking())
    else:
        psi = nn.Chain(nn.Conv((2, 2), 3, "abs2"), nn.BatchNorm("relu"), nn.MaxPool((2, 2)), nn.Flatten())
        estimator = ne.IntervalEstimator(nn.DeepSet(psi, nn.Dense(4, "tanh"), "sum", "samplesize"), probs=(0.25, 0.75))
    results = {}
    for steps in ("fast", "upstream"):
        monkeypatch.setenv(julia_engine.STEPS, steps)
        data = fixed(theta, ne.removedata(Z, 0.3, 0) if masked else Z)
        results[steps] = quick(estimator, **data, batchsize=16, engine="julia")
        assert built(results[steps], "julia", False).fast == (steps == "fast")
    assert_allclose(results["fast"].fit.history[:, :2], results["upstream"].fit.history[:, :2], rtol=1e-3)
    assert np.quantile(np.abs(results["fast"].fit.weights - results["upstream"].fit.weights), 0.99) < 1e-4


def test_a_padding_mode_is_not_lost():
    if not ne.jl.eval("hasfield(Conv, :pad_mode)"):
        pytest.skip("Conv has pad_mode from Flux 0.16.12")
    source = "Chain(Conv((3,), 1 => 2, tanh; pad = 1, pad_mode = :circular), GlobalMeanPool(), Flux.flatten)"
    Z, theta = np.random.default_rng(0).normal(size=(4, 1, 7)), np.ones((4, 2), "f4")
    estimator, _ = started(ne.PointEstimator(ne.juliaeval(source)), Z, theta)
    assert not built(estimator, "julia", False).fast
    assert_allclose(ne.estimate(estimator, np.roll(Z, 3, axis=-1)), ne.estimate(estimator, Z), atol=1e-6)


def test_layernorm_adds_its_eps_to_the_variance_on_any_flux():
    Z = np.array([[[0.003, -0.003]]])
    for eps in (1e-10, 1e-5):
        estimator, _ = started(ne.PointEstimator(nn.LayerNorm(eps=eps)), Z, np.ones((1, 2)))
        for engine in ("julia", "torch"):
            assert_allclose(ne.estimate(estimator, Z, engine=engine), Z[0] / np.sqrt(0.003**2 + eps), rtol=1e-5)
