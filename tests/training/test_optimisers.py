"""The rules that turn gradients into steps, on problems whose optimum is known."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from toys import normal_mean, quick

import pyneuralestimators as ne
from pyneuralestimators import nn
from pyneuralestimators.data.layout import join_weights, split_weights
from pyneuralestimators.training.optimisers import LARGE, Adam, Soap, named


def regression(shape, seed=0):
    """The gradient of a least squares fit on collinear inputs with a large mean, and its distance from the optimum."""
    rng, inputs = np.random.default_rng(seed), int(np.prod(shape)) // 3
    x = 2 + rng.normal(size=(200, 1)) + 0.1 * rng.normal(size=(200, inputs))
    y = x @ rng.normal(size=(inputs, 3)) + 1

    def residuals(weights):
        weight, bias = split_weights(weights, [shape, (3,)])
        return x @ (weight.T if len(shape) == 2 else weight.reshape(-1, 3, order="F")) + bias - y

    def gradient(weights):
        matrix = x.T @ residuals(weights) / 200
        weight = matrix.T if len(shape) == 2 else matrix.reshape(shape, order="F")
        return join_weights([weight, residuals(weights).mean(axis=0)])

    return gradient, lambda weights: np.abs(residuals(weights)).mean()


def descend(optimiser, gradient, weights, steps):
    for _ in range(steps):
        weights = weights - optimiser(gradient(weights), 0.05 / (1 + optimiser.count / 100))
    return weights


@pytest.mark.parametrize("shape", [(3, 8), (4, 2, 3), (2, 3, 2, 3)], ids=["dense", "series", "grid"])
def test_soap_solves_a_collinear_regression_that_adam_is_still_far_from(shape):
    (gradient, error), size = regression(shape), int(np.prod(shape)) + 3
    ends = [descend(kind([shape, (3,)], size), gradient, np.zeros(size, "f4"), 400) for kind in (Soap, Adam)]
    assert error(ends[0]) < 0.02 and error(ends[1]) > 3 * error(ends[0])


@pytest.mark.parametrize("kind", [Adam, Soap])
@pytest.mark.parametrize("steps", [0, 7, 333])
def test_a_restored_state_goes_on_exactly(kind, steps):
    (gradient, _), first, second = regression((3, 8)), kind([(3, 8), (3,)], 27), kind([(3, 8), (3,)], 27)
    weights = descend(first, gradient, np.zeros(27, "f4"), steps)
    second.restore(first.state())
    assert_array_equal(descend(first, gradient, weights, 50), descend(second, gradient, weights, 50))


def test_soap_keeps_to_its_rate_and_moves_no_array_that_has_no_gradient():
    shapes, rng = [(4, 5), (4,), (4,), (400, 2), (1, 1), (2, 2, 1, 3)], np.random.default_rng(0)
    soap = Soap(shapes, 841 + 6)  # A Julia source may add to the end of a gradient.
    for _ in range(30):
        gradient = 1 + 0.01 * rng.normal(size=847).astype("f4")
        gradient[24:28] = 0
        change = soap(gradient.copy(), 0.1)
        assert not change[24:28].any() and np.linalg.norm(change) <= 0.1 * 847**0.5
    assert change @ gradient > 0


@pytest.mark.parametrize("network", [nn.mlp(), nn.cnn(ndim=1, channels=4)], ids=repr)
def test_no_seed_throws_the_outputs_onto_a_bound(network):
    def simulator(theta, rng):
        return normal_mean(theta, rng, 20).reshape((-1, 2, 10) if network.grid_rank() else (-1, 20))

    data = {"sampler": lambda K, rng: rng.uniform(-2, 2, K), "simulator": simulator, "K": 2000, "K_val": 100}
    for seed in range(12):
        history = quick(ne.PointEstimator(network, bounds=[(-2, 2)]), **data, epochs=1, seed=seed).history
        assert history["validation_risk"][1] < 0.6  # The best constant has 1, and a bound has 2.


def test_a_large_network_takes_adam_unless_it_is_told_otherwise():
    chosen = [named(name, [(size,)], size) for name, size in [(None, LARGE), (None, LARGE + 1), ("soap", LARGE + 1)]]
    assert list(map(type, chosen)) == [Soap, Adam, Soap]
