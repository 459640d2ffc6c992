"""An estimator from Julia source answers the same for ever, or is refused before it trains."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from toys import fixed, normal_mean, quick

import pyneuralestimators as ne

pytestmark = pytest.mark.julia

THETA = np.random.default_rng(0).normal(size=(128, 1))
Z = normal_mean(THETA, np.random.default_rng(1))
DATA = fixed(THETA, Z) | {"batchsize": 32}

# Each part is defined in a way of its own, in blocks before the network's, and one after the function that uses it.
BLOCKS = [
    "pre(x) = x\nB = 0.3f0 .* randn(Float32, 4, 1); shift = rand()",
    "struct Scaled{T}; by::T; end\nfeatures(x) = cos.(B * helper(x) .+ Float32(shift))",
    "(s::Scaled)(x) = s.by .* x .* options.gain[1]\nconst options = (gain = [1f0], name = :a)",
    "helper(x) = x\nset_gain(x) = (options.gain[1] = x)",
    "set_gain(2); nothing",
]
NETWORK = "DeepSet(Chain(pre, features, Scaled(0.5f0)), Dense(4 => 1))"
LATER = "pre(x) = 3x; helper(x) = -x; B .= 0; B = randn(Float32, 4, 1); shift = 9.0; set_gain(7); (s::Scaled)(x) = x"


def test_answers_survive_later_code_and_a_new_process(tmp_path):
    for block in BLOCKS:
        ne.juliaeval(block)
    network = ne.juliaeval(NETWORK)
    B, shift = np.array(ne.juliaeval("B")), ne.juliaeval("shift")
    ne.juliaeval(LATER)
    estimator = quick(network, **DATA)
    for block in (*BLOCKS[:1], LATER):
        ne.juliaeval(block)

    *weight, bias = estimator.fit.weights
    expected = np.cos(Z[:5, :, None] * B.T + shift).mean(axis=1) @ weight + bias
    assert_allclose(ne.estimate(estimator, Z[:5], extrapolate=True)[:, 0], expected, atol=1e-5)

    ne.save(estimator, tmp_path / "e.npz")
    np.save(tmp_path / "Z.npy", Z[:5])
    script = "import numpy as np, pyneuralestimators as ne"
    script += "; np.save('out.npy', ne.estimate(ne.load('e.npz', trust=True), np.load('Z.npy')))"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_allclose(np.load(tmp_path / "out.npy")[:, 0], expected, atol=1e-5)


def test_what_ran_before_an_error_is_part_of_the_source():
    ne.juliaeval("hidden = 3")
    with pytest.raises(ValueError, match="nonesuch"):
        ne.juliaeval("hidden = 5\nnonesuch()")
    assert quick(ne.juliaeval("DeepSet(Dense(1 => hidden), Dense(hidden => 1))"), **DATA).fit.weights.size == 16


def test_data_in_the_session_stay_out_of_the_estimator():
    ne.juliaeval("x = randn(1000); size_of(x) = length(x)")
    network = ne.juliaeval("DeepSet(Chain(x -> 2x, Dense(1 => size_of(1:3))), Dense(3 => 1))")
    assert "randn" in network.source  # It shares a line with the function.
    assert network.constants is None or network.constants.size < 100


@pytest.mark.parametrize(
    ("before", "first", "reason"),
    [
        ("", "let c = rand(Float32); x -> c * x end", "does not give the network as it was"),
        ("label = string(rand())", "x -> length(label) * x", "does not give label as it was"),
        ("@eval Main outside = 2f0", "x -> Main.outside * x", "does not give Main as it was"),
        ("", "x -> x .+ randn(Float32, size(x))", "depends on chance"),
        ("", "x -> x .- mean(x)", "on the other data sets"),
        ("calls = [0f0]", "x -> x .+ (calls[1] += 1)", "on earlier calls"),
        ("inner = Dense(1 => 1)", "inner, x -> inner(x)", "through a global variable"),
        ("W = ones(Float32, 1, 1)", "Dense(W), Flux.Scale(vec(W))", "share memory"),
    ],
)
def test_what_cannot_be_captured_is_refused_before_training(before, first, reason):
    ne.juliaeval(before)
    with pytest.raises(ValueError, match=reason) as raised:
        quick(ne.juliaeval(f"DeepSet(Chain({first}, Dense(1 => 2)), Dense(2 => 1))"), **DATA)
    assert not hasattr(raised.value, "estimator")


def test_a_redefined_function_of_flux_changes_no_answer():
    ne.juliaeval("(layer::Flux.Bilinear)(x::Matrix{Float32}) = layer(x, x)")
    estimator = quick(ne.juliaeval("DeepSet(Flux.Bilinear(1 => 2), Dense(2 => 1))"), **DATA)
    before = ne.estimate(estimator, Z[:3])
    ne.juliaeval("(layer::Flux.Bilinear)(x::Matrix{Float32}) = 2 .* layer(x, x)")
    assert_array_equal(ne.estimate(estimator, Z[:3]), before)
    with pytest.raises(ValueError, match="no longer gives the output"):
        ne.estimate(replace(estimator), Z[:3])


def test_same_padding_from_before_probes_is_refused_where_flux_has_moved_it():
    source = "DeepSet(Chain(Conv((2,), 1 => 2; pad = SamePad()), Flux.flatten), Dense(20 => 1))"
    estimator = quick(ne.juliaeval(source), **fixed(THETA, Z[:, None]))
    old = replace(estimator, fit=replace(estimator.fit, probe=None))
    if ne.juliaeval('pkgversion(Flux) < v"0.16.12"'):
        assert_array_equal(ne.estimate(old, Z[:3, None]), ne.estimate(estimator, Z[:3, None]))
    else:
        with pytest.raises(ValueError, match="pads at the other end"):
            ne.estimate(old, Z[:3, None])


def test_a_loss_is_never_stale(tmp_path):
    options = DATA | {"engine": "julia", "epochs": 1}
    for body, ours in (("abs", "absolute-error"), ("abs2", "squared-error")):
        ne.juliaeval(f"each(e) = {body}(e); myloss(x, y) = mean(each.(x .- y))")
        found, expected = (quick(**options, loss=loss, standardise=False) for loss in ("myloss", ours))
        assert found.history["validation_risk"][0] == pytest.approx(expected.history["validation_risk"][0], rel=1e-5)
        assert found.history["training_risk"][1] == pytest.approx(expected.history["training_risk"][1], rel=0.02)
    quick(**options, loss="myloss", savepath=tmp_path)
    ne.juliaeval("each(e) = abs(e)")
    with pytest.raises(FileExistsError, match="different run"):
        quick(**options, loss="myloss", savepath=tmp_path)


def test_rs_string_for_the_tanh_loss_runs():
    source, ours = (quick(**DATA, engine="julia", loss=loss) for loss in (ne.jl.tanhloss(0.5), ne.tanhloss(0.5)))
    assert source.history["validation_risk"][0] == pytest.approx(ours.history["validation_risk"][0], rel=1e-4)
    assert source.history["validation_risk"][2] < source.history["validation_risk"][0]


def test_weights_that_end_before_the_inner_arrays_still_serve():
    """As files of release 0.1.0 do, whose weights leave out the values of a transposed or triangular array."""
    source = """struct Whiten{T}; L::T; end
        Flux.@layer Whiten trainable = ()
        (w::Whiten)(x) = w.L * x
        DeepSet(Chain(Whiten(Float32[1 2]'), Dense(2 => 2)), Dense(2 => 1))"""
    estimator = quick(ne.juliaeval(source), **DATA)
    assert estimator.fit.weights[-2:].tolist() == [1, 2]
    old = replace(estimator, fit=replace(estimator.fit, weights=estimator.fit.weights[:-2], probe=None))
    assert_array_equal(ne.estimate(old, Z[:3]), ne.estimate(estimator, Z[:3]))
    assert quick(old, **DATA).fit.weights.size == estimator.fit.weights.size
