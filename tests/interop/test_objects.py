"""Networks and weights to and from the real NeuralEstimators.jl."""

from dataclasses import replace

import numpy as np
import pytest
import upstream
from numpy.testing import assert_allclose, assert_array_equal
from toys import fixed, normal_mean, normal_posterior, quick, small
from upstream import CASES

import pyneuralestimators as ne
from pyneuralestimators import nn

pytestmark = pytest.mark.julia

STATE = upstream.FIXTURES / "best_trainstate.bson"
DEEPSET = "DeepSet(Chain(Dense(1 => 16, relu)), Chain(Dense(16 => 16, relu), Dense(16 => {})))"
CONVOLUTIONS = """
# Summary network
psi = Chain(Conv((3, 3), {} => 32, relu), MaxPool((2, 2)), Conv((3, 3), 32 => 64, relu), MaxPool((2, 2)), Flux.flatten)
phi = Chain(Dense(256, 64, relu), Dense(64, 1))  # Inference network
deepset = DeepSet(psi, phi)
"""


def sample(K=400):
    rng = np.random.default_rng(0)
    theta = rng.normal(size=(K, 1))
    return theta, normal_mean(theta, rng)


def directly(estimator, Z, ndim=0):
    """Upstream's own estimate, on its own object."""
    jl = upstream.julia()
    return np.array(jl.seval("(e, Z, n) -> estimate(e, [layout(z, n) for z in Z])")(estimator, list(Z), ndim)).T


@pytest.mark.parametrize("masked", [False, True])
def test_an_estimator_or_a_bare_deepset_trains_as_in_r(masked):
    model = ne.models.GaussianProcess()
    theta = model.prior(1600, 0)
    Z = model.simulate(theta, 0)
    Z = ne.encodedata(ne.removedata(Z, 0.2, 0)) if masked else Z
    source = CONVOLUTIONS.format(1 + masked) + ("" if masked else "estimator = PointEstimator(deepset)")
    estimator = quick(ne.juliaeval(source), **fixed(theta, Z), epochs=5)
    assert estimator.network.source.removeprefix("using GraphNeuralNetworks\n") == source  # Another test loads that.
    assert np.abs(ne.estimate(estimator, Z) - theta).mean() < 0.07
    assert_allclose(directly(ne.juliaestimator(estimator), Z[:3], 2), ne.estimate(estimator, Z[:3]), atol=1e-5)


def test_the_seed_fixes_the_initial_weights_and_julias_own_generator_is_left_alone(capfd):
    network = ne.juliaeval(f"PointEstimator({DEEPSET.format(1)})")
    expected = ne.juliaeval("import Random; Random.seed!(5); rand()")
    ne.juliaeval("Random.seed!(5)")
    first, again, other = quick(network), quick(network), quick(network, seed=2)
    assert ne.juliaeval("rand()") == expected
    assert_array_equal(first.fit.weights, again.fit.weights)
    assert np.abs(first.fit.weights - other.fit.weights).max() > 0.1
    assert capfd.readouterr() == ("", "")


def test_a_network_keeps_the_earlier_statements_that_it_needs(tmp_path):
    ne.juliaeval("width = 3; unrelated = 1")
    ne.juliaeval("width = 8\nstruct Twice end\n(::Twice)(x) = 2x\nlayer(n) = Dense(n => width, relu)")
    estimator = quick(ne.juliaeval("DeepSet(Chain(layer(1), Twice()), Dense(width => 1))"))
    assert "unrelated" not in estimator.network.source and "width = 3" not in estimator.network.source
    assert estimator.fit.weights.size == 25
    ne.save(estimator, tmp_path / "e.npz")
    with pytest.raises(ValueError, match="trust=True"):
        ne.load(tmp_path / "e.npz")
    Z = sample(3)[1]
    assert_array_equal(ne.estimate(ne.load(tmp_path / "e.npz", trust=True), Z), ne.estimate(estimator, Z))


@pytest.mark.parametrize(
    ("source", "kind"),
    [
        (f"IntervalEstimator({DEEPSET.format(4)}, 1, 4; probs = [0.1, 0.9])", ne.IntervalEstimator),
        (f"QuantileEstimator({DEEPSET.format(4)}, 1, 4)", ne.QuantileEstimator),
        (f"PosteriorEstimator({DEEPSET.format(4)}, GaussianMixture(1, 4; num_components = 3))", ne.PosteriorEstimator),
        (f"RatioEstimator({DEEPSET.format(4)}, 1, 4)", ne.RatioEstimator),
        (f"Ensemble([PointEstimator({DEEPSET.format(4)}, 1, 4) for _ in 1:2])", ne.Ensemble),
        (DEEPSET.format(4), None),
    ],
)
def test_upstreams_other_estimators_train(source, kind):
    estimator = ne.juliaeval(source) if kind else ne.PosteriorEstimator(ne.juliaeval(source))
    assert type(estimator) is (kind or ne.PosteriorEstimator)
    estimator, Z = quick(estimator, K=3000, epochs=5), sample(50)[1]
    centre = ne.interval(estimator, Z).mean(axis=-1) if kind is ne.IntervalEstimator else ne.estimate(estimator, Z)
    assert np.abs(centre[:, 0] - normal_posterior(Z)[0]).mean() < 0.12


def test_custom_aggregation_and_statistics_train():
    source = "DeepSet(Dense(1 => 4, tanh), Dense(5 => 1), (x; dims) -> sum(x; dims) ./ 10; S = z -> [mean(z)])"
    estimator, Z = quick(ne.juliaeval(source), K=2000, epochs=6), sample(50)[1]
    assert np.abs(ne.estimate(estimator, Z)[:, 0] - normal_posterior(Z)[0]).mean() < 0.12
    assert_allclose(directly(ne.juliaestimator(estimator), Z), ne.estimate(estimator, Z), atol=1e-5)


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e6, 1e9)])
def test_a_julia_network_trains_on_any_scale(scale, offset):
    theta, Z = sample(3000)
    estimator = quick(ne.juliaeval(DEEPSET.format(1)), **fixed(scale * theta + offset, scale * Z + offset), epochs=6)
    assert np.abs((ne.estimate(estimator, scale * Z + offset) - offset) / scale - theta).mean() < 0.27


def test_a_loss_in_julia_source_sees_the_parameters_in_their_own_units():
    theta, Z = sample()
    data = fixed(1e-5 * theta, Z) | {"engine": "julia"}
    ours, source = quick(**data, loss="squared-error"), quick(**data, loss="(θ̂, θ) -> mean(abs2, θ̂ .- θ)")
    assert source.history["validation_risk"][0] == pytest.approx(ours.history["validation_risk"][0], rel=1e-4)
    assert source.history["validation_risk"][2] < 1.5 * ours.history["validation_risk"][2]


def test_errors_in_julia_arrive_as_python_errors():
    assert ne.juliaeval("using NeuralEstimators, Flux") is None and ne.juliaeval("1 + 1") == 2
    with pytest.raises(ValueError, match="nonesuch"):
        ne.juliaeval("nonesuch(1)")
    with pytest.raises(ValueError, match=r"fails on replicates of size \(1,\)"):
        quick(ne.juliaeval("DeepSet(Dense(3 => 4), Dense(4 => 1))"))
    with pytest.raises(ValueError, match="only on Julia"):
        quick(ne.juliaeval(DEEPSET.format(1)), engine="torch")


@pytest.mark.parametrize("source", [False, True])
def test_a_state_that_upstreams_train_wrote_loads(source):
    case = CASES["grid"]
    estimator = ne.loadstate(ne.juliaeval(case.julia) if source else case.estimator, STATE, replicate=case.replicate)
    expected = np.load(upstream.FIXTURES / "upstream.npz")["trained/outputs"]
    for engine in ["julia"] if source else ["julia", "torch"]:
        assert_allclose(ne.estimate(estimator, case.data()[0], engine=engine), expected, atol=1e-5)


@pytest.mark.parametrize("bounds", [None, (90, 130)])
def test_upstream_loads_our_state_and_gives_our_estimates_from_raw_data(bounds, tmp_path):
    theta, Z = sample()
    network = replace(small(), S="samplesize")
    Z = [5 * z[: 4 + k % 6] - 20 for k, z in enumerate(Z)]
    estimator = quick(ne.PointEstimator(network, bounds=bounds), **fixed(3 * theta + 110, Z))
    ne.savestate(estimator, tmp_path / "state.bson")
    jl = upstream.julia()
    deepset = "DeepSet(Chain(Dense(1 => 16, relu)), Chain(Dense(17 => 16, relu), Dense(16 => 1)); S = samplesize)"
    theirs = jl.seval(f"PointEstimator({deepset}, {'Compress([0f0], [1f0])' if bounds else 'identity'})")
    jl.seval("(e, path) -> Flux.loadmodel!(e, BSON.load(path, Main)[:model_state])")(
        theirs, str(tmp_path / "state.bson")
    )
    expected = ne.estimate(estimator, Z[:4])
    assert_allclose(directly(theirs, Z[:4]), expected, rtol=1e-5)
    assert_allclose(
        ne.estimate(ne.loadstate(network, tmp_path / "state.bson", replicate=()), Z[:4]), expected, rtol=1e-5
    )


@pytest.mark.parametrize("name", ["residual", "strides", "interval", "quantile", "mixture", "flow", "ratio"])
def test_every_array_survives_a_state(name, tmp_path):
    case = CASES[name]
    estimator = case.build()[0]
    ne.savestate(estimator, tmp_path / "state.bson")
    loaded = ne.loadstate(case.estimator, tmp_path / "state.bson", replicate=case.replicate, q=case.q)
    assert_array_equal(loaded.fit.weights, estimator.fit.weights)
    assert loaded.names == estimator.names and loaded.bounds == estimator.bounds


def test_the_ready_made_networks_become_upstreams_objects():
    model = ne.models.GaussianProcess((6, 7), variance=400.0)
    estimator = quick(
        ne.PointEstimator(nn.cnn(), bounds=model.bounds), sampler=model.prior, simulator=model.simulate, m=(1, 4)
    )
    Z = model.simulate([0.1, 0.3], 0, m=3)
    assert_allclose(directly(ne.juliaestimator(estimator), Z, 2), ne.estimate(estimator, Z), atol=1e-4)


def test_states_that_do_not_fit_say_what_would(tmp_path):
    with pytest.raises(ValueError, match=r"A network that fits has the arrays \[\(3, 2, 2, 4\), \(4,\)"):
        ne.loadstate(small(), STATE, replicate=(3,))
    with pytest.raises(ValueError, match="replicate="):
        ne.loadstate(CASES["grid"].estimator, STATE)
    (tmp_path / "cut.bson").write_bytes(STATE.read_bytes()[:999])
    with pytest.raises(ValueError, match="no BSON state"):
        ne.loadstate(small(), tmp_path / "cut.bson", replicate=())
    with pytest.raises(ValueError, match="standardise=False"):
        ne.savestate(quick(ne.PosteriorEstimator(small())), tmp_path / "p.bson")


def test_reading_a_state_runs_none_of_its_code(tmp_path):
    """BSON.load would rebuild this closure's type, and evaluate its method."""
    save = "path -> BSON.bson(path, Dict(:model_state => (w = ones(Float32, 1, 1), b = ones(Float32, 1), f = x -> x)))"
    jl = upstream.julia()
    jl.seval(save)(str(tmp_path / "f.bson"))
    before = jl.seval("length(names(BSON.__deserialized_types__; all = true))")
    assert ne.estimate(ne.loadstate(nn.Dense(1), tmp_path / "f.bson", replicate=()), 2.0) == 3
    assert jl.seval("length(names(BSON.__deserialized_types__; all = true))") == before


@pytest.fixture
def from_r(tmp_path):
    """Saves a network as R's savestate does, and returns its answers for some small series."""

    def save(layers):
        jl, Z = upstream.julia(), 0.003 * np.random.default_rng(0).normal(size=(3, 1, 6)).astype("f4")
        network = jl.seval(f"PointEstimator(Chain({layers}, Flux.flatten, Dense(12 => 1)))")
        jl.seval("(e, path) -> BSON.bson(path, Dict(:model_state => Flux.state(e)))")(network, str(tmp_path / "r.bson"))
        return Z, np.array(jl.seval("(e, Z) -> e(layout(Z[:, 1, :], 1))")(network, Z)).T

    return save


def series(*layers):
    return nn.Chain(*layers, nn.Flatten(), nn.Dense(1))


@pytest.mark.parametrize("pad", [(1, 0), (0, 1)])
def test_the_padding_of_a_state_is_not_guessed(from_r, tmp_path, pad):
    Z, expected = from_r(f"Conv((2,), 1 => 2; pad = {pad})")
    loaded = ne.loadstate(series(nn.Conv(2, 2, pad=pad)), tmp_path / "r.bson", replicate=(6,))
    assert_allclose(ne.estimate(loaded, Z), expected, atol=1e-7)
    other = "same" if pad == (0, 1) else (0, 1)
    with pytest.raises(ValueError, match=rf"pad = \({pad[0]}, {pad[1]}\) in the state"):
        ne.loadstate(series(nn.Conv(2, 2, pad=other)), tmp_path / "r.bson", replicate=(6,))


def test_the_layernorm_of_a_state_is_not_guessed(from_r, tmp_path):
    Z, expected = from_r("Conv((1,), 1 => 2), LayerNorm((6, 2))")
    flux = ne.juliaeval("string(pkgversion(Flux))")
    right, wrong = (1e-10, 1e-5) if flux in ("0.16.9", "0.16.10") else (1e-5, 1e-10)

    def load(eps, **options):
        return ne.loadstate(series(nn.Conv(1, 2), nn.LayerNorm(eps=eps)), tmp_path / "r.bson", (6,), **options)

    with pytest.raises(ValueError, match="Pass the version of Flux"):
        load(right)
    with pytest.raises(ValueError, match=rf"nn.LayerNorm\(eps={right:g}\)"):
        load(wrong, flux=flux)
    assert_allclose(ne.estimate(load(right, flux=flux), Z), expected, atol=1e-5)
