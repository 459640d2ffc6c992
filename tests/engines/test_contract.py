"""What every engine must do: give upstream's numbers from the same weights."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import upstream
from numpy.testing import assert_allclose, assert_array_equal
from toys import quick
from upstream import CASES, RATE, built

import pyneuralestimators as ne
from pyneuralestimators import engines, nn
from pyneuralestimators.data.layout import join_weights, to_engine
from pyneuralestimators.data.read import read
from pyneuralestimators.estimators.build import Architecture, built_to_evaluate
from pyneuralestimators.training.optimisers import Adam

KEPT = np.load(upstream.FIXTURES / "upstream.npz")


def batch_of(estimator, Z, X=None):
    (sets,) = read(Z, estimator.fit.geometry, X=X).sets.blocks()
    return estimator.fit.inputs.prepare(sets).batch


@pytest.mark.parametrize("name", CASES)
def test_outputs_are_upstreams(way, name):
    check_outputs(*way, name)


@pytest.mark.parametrize("name", CASES)
def test_numpys_outputs_are_upstreams(monkeypatch, name):
    monkeypatch.setenv(engines.VARIABLE, "numpy")
    check_outputs("numpy", None, name)


@pytest.mark.parametrize("name", ["mixture", "flow"])
def test_numpys_density_is_upstreams(name):
    (estimator, _), (Z, _, theta) = CASES[name].build(), CASES[name].data()
    network = built_to_evaluate(estimator, "numpy", None)
    density = network.density(network.evaluate(batch_of(estimator, Z)), theta)
    assert_allclose(-density.mean(), KEPT[f"{name}/risk"], rtol=1e-5)


def check_outputs(engine, use_gpu, name):
    (estimator, _), (Z, X, theta) = CASES[name].build(), CASES[name].data()
    if isinstance(estimator, ne.PointEstimator):
        ours = ne.estimate(estimator, Z, X, use_gpu=use_gpu)
    elif isinstance(estimator, ne.QuantileEstimator):
        ours = ne.quantiles(estimator, Z, use_gpu=use_gpu).transpose(0, 2, 1).reshape(len(Z), -1)
    elif isinstance(estimator, ne.RatioEstimator):
        ours = ne.logratio(estimator, Z, theta, use_gpu=use_gpu)
    else:
        network = built_to_evaluate(estimator, engine, use_gpu)
        ours = network.conditional(network.evaluate(batch_of(estimator, Z)), theta)
    assert_allclose(ours, KEPT[f"{name}/outputs"], atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_the_loss_its_gradient_and_one_step_are_upstreams(way, name):
    (engine, use_gpu), case = way, CASES[name]
    (estimator, _), (Z, X, theta) = case.build(), case.data()
    objective, _ = estimator.objective(case.loss)
    target = estimator.target(theta, np.random.default_rng(0)).astype("f4")
    if name == "ratio":
        target = np.hstack([theta, theta[::-1]])
    network, batch = built(estimator, engine, use_gpu), batch_of(estimator, Z, X)

    assert_allclose(network.risk(batch, target, objective, 2).mean() / len(Z), KEPT[f"{name}/risk"], rtol=1e-5)

    adam = Adam((), network.size)
    network.train(batch, target, objective, len(Z), partial(adam, rate=RATE), 0)
    # After one step, Adam's first moment is the gradient times a constant.
    assert not adam.first[~_trained(estimator)].any()
    gradient = adam.first[_trained(estimator)]
    assert_allclose(upstream.thinned(gradient / np.linalg.norm(gradient)), KEPT[f"{name}/gradient"], atol=1e-5)
    # The step is about ± RATE however small the gradient, so rounding may turn the few that are nearly zero.
    error = np.abs(upstream.thinned(network.weights()) - KEPT[f"{name}/weights"])
    assert np.quantile(error, 0.98) < 1e-5


def test_five_steps_of_adam_with_clipping_are_fluxs(way):
    assert KEPT["adam/norms"].min() < 2 and KEPT["adam/norms"].max() > 20
    (estimator, _), (Z, _, theta) = CASES["volume"].build(), CASES["volume"].data()
    objective, _ = estimator.objective("squared-error")
    network = built(estimator, *way)
    rule = partial(Adam((), network.size), rate=upstream.ADAM_RATE)
    for target in upstream.ADAM_TARGETS:
        network.train(batch_of(estimator, Z), np.tile(target * theta, 2), objective, len(Z), rule, 0)
    assert_allclose(network.weights(), KEPT["adam/weights"], atol=1e-5)


def _trained(estimator):
    architecture = Architecture.of(estimator, estimator.fit.inputs)
    rules = architecture.rules
    fixed = [rule.endswith("order") for rule in rules]
    for i in range(len(rules)):
        if rules[i : i + 4] == ("zeros", "ones", "zeros", "ones") and architecture.plan.kind == "point":
            fixed[i + 2 : i + 4] = True, True  # The running statistics of BatchNorm.
    return ~np.repeat(fixed, [np.prod(shape) for shape in architecture.plan.shapes])


@pytest.mark.julia
@pytest.mark.parametrize("name", ["grid", "strides", "mixture"])
def test_the_fixtures_are_what_upstream_gives_now(name):
    assert_allclose(upstream.outputs(CASES[name]), KEPT[f"{name}/outputs"], atol=1e-5)


@pytest.mark.parametrize("bias", [-5, -1], ids=["weight", "deviation"])
def test_a_mixture_component_that_has_underflowed_does_no_harm(engine, bias):
    (estimator, arrays), (Z, _, theta) = CASES["mixture"].build(), CASES["mixture"].data()
    arrays[bias][0] = -200
    network, objective = built(estimator, engine), estimator.objective(None)[0]
    network.set_weights(join_weights(arrays))
    rule = partial(Adam((), network.size), rate=RATE)
    assert np.isfinite(network.train(batch_of(estimator, Z), theta, objective, 2, rule, 0)).all()
    assert np.isfinite(network.weights()).all()


def test_encodedata_is_upstreams():
    assert_array_equal(to_engine(ne.encodedata(upstream.gappy()), 2).T, KEPT["encodedata"])


def test_the_assessment_table_is_upstreams(engine):
    (estimator, _), (Z, _, theta) = CASES["grid"].build(), CASES["grid"].data()
    theirs = pd.DataFrame({name[7:]: KEPT[name] for name in KEPT if name.startswith("assess/")})
    ours = ne.assess(estimator, np.tile(theta[:2], (2, 1)), Z[:4]).estimates
    pd.testing.assert_frame_equal(ours, theirs, check_dtype=False, atol=1e-5)


def test_normalised_convolution_follows_its_formula(engine):
    case = upstream.Case(
        ne.PointEstimator(nn.Chain(nn.NormalisedConv((3, 5), 2), nn.Flatten())), "", (4, 6, 2), d=48, m=(1,)
    )
    estimator, (weight, bias) = case.build()
    rng = np.random.default_rng(3)
    w = 1.0 * (rng.random((4, 6)) < 0.6)
    z = w * rng.normal(size=(4, 6))
    expected = np.zeros((4, 6, 2))
    for r, c, f in np.ndindex(4, 6, 2):
        near = [(i, j) for i, j in np.ndindex(4, 6) if abs(i - r) <= 1 and abs(j - c) <= 2 and (i, j) != (r, c)]
        k = np.array([np.exp(weight[r - i + 1, c - j + 2, 0, f]) for i, j in near])
        total, count = k @ [z[cell] for cell in near], k @ [w[cell] for cell in near]
        expected[r, c, f] = w[r, c] * (z[r, c] - total / (count + np.exp(bias[f]))) ** 2 * count / (count + 1)
    assert_allclose(ne.estimate(estimator, np.stack([z, w], axis=-1)), expected.ravel(order="F"), atol=1e-5)


@pytest.mark.julia
@pytest.mark.parametrize("kind", ["complete", "masked", "censored", "classifier", "normalised"])
def test_one_seed_trains_alike_on_both_engines(kind):
    model, extremes = ne.models.GaussianProcess((7, 9)), ne.models.W()
    data = {"sampler": model.prior, "simulator": model.simulate, "m": (1, 3)}
    estimator = ne.PointEstimator(nn.cnn(), bounds=model.bounds)
    if kind == "masked":
        estimator = replace(estimator, encoding=ne.Masking())
        data["simulator"] = lambda theta, rng, m: ne.removedata(model.simulate(theta, rng, m), 0.3, rng)
    elif kind == "normalised":
        psi = nn.Chain(nn.Conv((2, 2), 3, "abs2"), nn.BatchNorm("relu"), nn.Flatten())
        estimator = replace(
            estimator, network=nn.DeepSet(psi, nn.Chain(nn.Dense(4, "tanh"), nn.BatchNorm(), nn.Dense(1)))
        )
    elif kind == "censored":
        estimator = ne.PointEstimator(nn.mlp(), bounds=extremes.bounds, encoding=ne.Censoring(tau=(0.5, 0.9)))
        data = {"sampler": extremes.prior, "simulator": extremes.simulate, "m": (30, 60)}
    elif kind == "classifier":
        candidates = ne.models.Candidates([extremes, ne.models.HW()])
        estimator = ne.ModelClassifier(nn.mlp(), models=candidates.names)
        data = {"sampler": candidates.prior, "simulator": candidates.simulate, "m": (30, 60)}
    first, second = (quick(estimator, **data, K=192, epochs=1, engine=name) for name in ("torch", "julia"))
    assert_allclose(first.fit.history[:, :2], second.fit.history[:, :2], rtol=1e-3)
    assert np.quantile(np.abs(first.fit.weights - second.fit.weights), 0.99) < 1e-4


def test_dropout_acts_in_training_alone_and_follows_the_seed(way):
    def network(p):
        return nn.DeepSet(nn.Dense(8, "relu"), nn.Chain(nn.Dropout(p), nn.Dense(1)))

    first, again, without = (quick(network(p), use_gpu=way[1]) for p in (0.5, 0.5, 0))
    assert_array_equal(first.fit.weights, again.fit.weights)
    assert np.abs(first.fit.weights - without.fit.weights).max() > 1e-3
    assert np.ptp(ne.estimate(first, np.tile(np.linspace(-1, 2, 10), (4, 1)))) < 1e-6


def test_a_gpu_that_is_asked_for_and_absent_is_an_error(engine):
    estimator = CASES["grid"].build()[0]
    if built(estimator, engine, None).device == "cuda":
        pytest.skip("there is a CUDA device")
    with pytest.raises(RuntimeError, match="use_gpu=True, but"):
        quick(use_gpu=True)


def test_torch_turns_tf32_off_for_its_own_work_and_leaves_the_settings_as_they_were():
    import torch

    from pyneuralestimators.engines.torch.settings import in_float32

    def settings():
        cudnn = torch.backends.cudnn
        tf32 = cudnn.conv.fp32_precision == "tf32" if hasattr(cudnn, "conv") else cudnn.allow_tf32
        return tf32, cudnn.deterministic

    with in_float32("cuda"):
        assert settings() == (False, True)
    assert settings() == (True, False) and torch.backends.cudnn.allow_tf32
