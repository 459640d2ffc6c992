"""Networks that cannot give an honest answer: those that are stuck, and those that cannot see m."""

import numpy as np
import pytest
from toys import normal_mean, normal_prior, quick, small

import pyneuralestimators as ne
from pyneuralestimators import nn

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("kind", [ne.PointEstimator, ne.IntervalEstimator, ne.PosteriorEstimator])
def test_outputs_that_are_stuck_are_an_error(engine, kind, tmp_path):
    with pytest.raises(ValueError, match=r"training failed.*no better than a constant") as error:
        quick(kind(small()), sampler=normal_prior, simulator=lambda t, rng: np.ones((len(t), 5)), savepath=tmp_path)
    assert error.value.estimator.fit and not (tmp_path / "estimator.npz").exists()


def test_one_parameter_behind_a_dead_relu_is_named():
    estimator = ne.PointEstimator(nn.DeepSet(nn.Dense(8), nn.Dense(2, "relu")), parameter_names=["up", "down"])
    data = {
        "sampler": lambda K, rng: rng.uniform([1, -2], [2, -1], (K, 2)),
        "simulator": lambda theta, rng: rng.normal(theta[:, None], 0.1, (len(theta), 5, 2)),
    }
    with pytest.raises(ValueError, match="the estimates of down are 0 for all data"):
        quick(estimator, **data, K=2000, epochs=8, learning_rate=0.05)


def test_data_that_say_nothing_give_the_priors_median_and_no_error():
    estimator = quick(sampler=normal_prior, simulator=lambda t, rng: rng.normal(size=(len(t), 5)), K=2000, epochs=5)
    assert np.abs(ne.estimate(estimator, np.random.default_rng(0).normal(size=(50, 5)))).mean() < 0.1


def sized(theta, rng):
    return [rng.normal(mu, 1, rng.choice([2, 10, 30])) for mu in theta[:, 0]]


@pytest.mark.parametrize("kind", [ne.IntervalEstimator, ne.PosteriorEstimator, ne.RatioEstimator])
def test_uncertainty_narrows_with_m_though_the_network_names_no_size_input(engine, kind, tmp_path):
    ne.save(quick(kind(small(8)), sampler=normal_prior, simulator=sized, K=4000, epochs=12), tmp_path / "e.npz")
    estimator, rng = ne.load(tmp_path / "e.npz"), np.random.default_rng(0)
    for m in (2, 30):
        length = np.diff(ne.interval(estimator, normal_mean(normal_prior(30, rng), rng, m))).mean()
        assert length == pytest.approx(3.92 / np.sqrt(m + 1), rel=0.15)


def test_networks_that_need_no_size_input_get_none():
    assert not quick(ne.IntervalEstimator(small(4))).network.S
    assert not quick(sampler=normal_prior, simulator=sized).network.S


def test_going_on_with_varying_m_is_refused_unless_x_tells_it():
    first = quick(ne.PosteriorEstimator(small(4)))
    with pytest.raises(ValueError, match=r"m runs from 2 to 30, but the network cannot see it.*logsamplesize"):
        quick(first, sampler=normal_prior, simulator=sized)

    def with_m(theta, rng, simulator):
        Z = simulator(theta, rng)
        return Z, np.log([[len(z)] for z in Z])

    first = quick(ne.PosteriorEstimator(small(4)), sampler=normal_prior, simulator=with_m, simulator_args=[normal_mean])
    assert quick(first, sampler=normal_prior, simulator=with_m, simulator_args=[sized]).fit.support.largest_m == 30


@pytest.mark.julia
def test_a_julia_network_must_have_its_own_size_input():
    blind = ne.juliaeval("DeepSet(Dense(1 => 8, tanh), Dense(8 => 4))")
    with pytest.raises(ValueError, match="cannot see it"):
        quick(ne.IntervalEstimator(blind), sampler=normal_prior, simulator=sized, engine="julia")
    seeing = ne.juliaeval("DeepSet(Dense(1 => 8, tanh), Dense(9 => 4); S = logsamplesize)")
    assert quick(ne.IntervalEstimator(seeing), sampler=normal_prior, simulator=sized, engine="julia").fit
