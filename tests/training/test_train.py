import copy
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from toys import fixed, normal_mean, normal_posterior, normal_prior, quick, small

import pyneuralestimators as ne
from pyneuralestimators import nn


def sample(K=400, seed=0):
    rng = np.random.default_rng(seed)
    theta = normal_prior(K, rng)
    return theta, normal_mean(theta, rng)


def test_a_normal_mean_comes_within_three_percent_of_the_bayes_risk(engine):
    estimator = quick(nn.mlp(), K=5000, epochs=12)
    theta, Z = sample(20_000)
    best = np.abs(normal_posterior(Z)[0] - theta[:, 0]).mean()
    assert np.abs(ne.estimate(estimator, Z) - theta).mean() < 1.03 * best


@pytest.mark.parametrize(
    ("loss", "answer"), [("absolute-error", np.log(2)), ("squared-error", 1.0), (ne.tanhloss(0.3), 0.24)]
)
def test_each_loss_finds_its_own_summary_of_a_skewed_posterior(engine, loss, answer):
    """With data that say nothing, the posterior is the exponential prior. Its tanh optimum is by quadrature."""
    if isinstance(loss, ne.tanhloss):
        t = np.linspace(0, 12, 2401)
        answer = t[np.argmin(loss(t[:, None], t) @ np.exp(-t))]
    data = {"sampler": lambda K, rng: rng.exponential(size=K), "simulator": lambda t, rng: rng.normal(size=(len(t), 1))}
    estimator = quick(**data, loss=loss, K=4000, epochs=6)
    assert ne.estimate(estimator, np.linspace(-1, 1, 4)[:, None]).mean() == pytest.approx(answer, abs=0.06)


def test_a_one_dimensional_convolution_learns_an_autoregression(engine):
    def simulator(phi, rng):
        Z = rng.normal(size=(len(phi), 1, 100))
        Z[:, :, 0] /= np.sqrt(1 - phi**2)
        for t in range(1, 100):
            Z[:, :, t] += phi * Z[:, :, t - 1]
        return Z

    psi = nn.Chain(nn.Conv((2,), 4, "abs2"), nn.GlobalMeanPool(), nn.Flatten())
    network = nn.DeepSet(psi, nn.Chain(nn.Dense(32, "relu"), nn.Dense(1)), "logmean")
    estimator = quick(
        network, sampler=lambda K, rng: rng.uniform(-0.9, 0.9, (K, 1)), simulator=simulator, K=4000, epochs=10
    )
    rng = np.random.default_rng(0)
    phi = rng.uniform(-0.9, 0.9, (1000, 1))
    Z = simulator(phi, rng)
    least_squares = (Z[..., 1:] * Z[..., :-1]).sum(axis=2) / (Z[..., :-1] ** 2).sum(axis=2)
    assert np.abs(ne.estimate(estimator, Z) - phi).mean() < 1.1 * np.abs(least_squares - phi).mean()


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e6, 0), (1, 1e8), (1e-3, -1e4)])
@pytest.mark.parametrize("bounded", [False, True])
def test_any_scale_trains_as_unit_scale_does(engine, scale, offset, bounded):
    theta, Z = sample()

    def estimates(a, b):
        estimator = ne.PointEstimator(small(), bounds=[(b - 5 * a, b + 5 * a)] if bounded else None)
        return (ne.estimate(quick(estimator, **fixed(a * theta + b, a * Z + b)), a * Z[:4] + b) - b) / a

    assert_allclose(estimates(scale, offset), estimates(1, 0), atol=1e-3)


def test_a_parameter_in_small_units_is_not_neglected_beside_one_in_large_units():
    units = np.array([1e-6, 1e6])
    data = {
        "sampler": lambda K, rng: units * rng.normal(size=(K, 2)),
        "simulator": lambda theta, rng: rng.normal(theta[:, None] / units, 0.3, (len(theta), 4, 2)),
    }
    estimator = quick(nn.mlp(), **data, K=2000, epochs=6)
    assert_allclose(
        ne.estimate(estimator, np.add([1.0, -1.0], [[0.3], [-0.3], [0.1], [-0.1]])) / units,
        [1, -1],
        atol=0.15,
    )


@pytest.mark.parametrize("bounds", [(0, 1), (0, None), (None, 1), (-1e9, 1e9), (0, 1e9)])
@pytest.mark.parametrize("last", ["identity", "softplus"])
def test_estimates_reach_all_of_the_prior_and_never_leave_the_bounds(bounds, last):
    network = nn.DeepSet(nn.Dense(16, "relu"), nn.Chain(nn.Dense(16, "relu"), nn.Dense(1, last)))
    data = {"sampler": lambda K, rng: rng.random((K, 1)), "simulator": lambda t, rng: rng.normal(t, 0.02, (len(t), 2))}
    estimator = quick(ne.PointEstimator(network, bounds=bounds), **data, K=3000, epochs=8)
    values = np.array([0.1, 0.5, 0.9])
    assert_allclose(ne.estimate(estimator, np.c_[values, values])[:, 0], values, atol=0.04)
    wild = ne.estimate(estimator, np.array([[-1e3] * 2, [1e3] * 2]), extrapolate=True)
    assert estimator.bounds[0][0] <= wild.min() <= wild.max() <= estimator.bounds[0][1]


def test_the_history_holds_the_risk_of_the_returned_network_on_all_the_validation_data(engine):
    """Upstream drops a short last batch of the validation data."""
    theta, Z = sample(200)
    estimator = quick(**fixed(3 * theta, Z), batchsize=32, epochs=4)
    risk = np.abs(ne.estimate(estimator, Z[150:]) - 3 * theta[150:]).mean()
    assert estimator.history["validation_risk"][1:].min() == pytest.approx(risk, rel=1e-5)


def test_early_stopping_does_not_depend_on_verbose(engine, capsys):
    """Upstream stops early only when it prints."""
    theta, Z = sample(80)
    options = fixed(theta[::-1], Z) | {"epochs": 200, "stopping_epochs": 3, "learning_rate": 0.03}
    quiet = quick(**options)
    assert capsys.readouterr() == ("", "")
    loud = quick(**options, verbose=True)
    shown = capsys.readouterr().out
    assert "training risk" in shown and "validation risk" in shown and "No gain in 3 epochs" in shown
    risks = quiet.history["validation_risk"][1:]
    assert len(risks) == risks.idxmin() + 3 < 200
    assert_array_equal(quiet.fit.weights, loud.fit.weights)


def test_training_changes_neither_the_estimator_nor_the_arrays(engine):
    """Upstream updates its input in place."""
    theta, Z = sample()
    first = quick()
    before = copy.deepcopy((first, theta, Z))

    def meddling(theta, rng):
        Z = normal_mean(theta, rng)
        theta[:] = 0
        return Z

    second = quick(first, **fixed(theta, Z))
    third = quick(first, theta_train=theta, theta_val=theta[:50], simulator=meddling)
    assert_array_equal(first.fit.weights, before[0].fit.weights)
    assert_array_equal(ne.estimate(first, Z), ne.estimate(before[0], Z))
    assert_array_equal(theta, before[1])
    assert_array_equal(Z, before[2])
    for later in (second, third):
        assert np.abs(ne.estimate(later, Z) - theta).mean() < np.abs(ne.estimate(first, Z) - theta).mean()


def test_training_goes_on_from_trained_weights_and_never_returns_worse_ones(engine):
    theta, Z = sample()
    first = quick(epochs=5)
    again = quick(first, **fixed(theta, Z), loss=ne.tanhloss(0.5), learning_rate=5.0)
    start = ne.tanhloss(0.5)(ne.estimate(first, Z[300:]), theta[300:]).mean()
    assert again.history["validation_risk"][0] == pytest.approx(start, rel=1e-5)
    assert_array_equal(again.fit.weights, first.fit.weights)


def test_each_epoch_has_fresh_data_and_the_seed_fixes_them():
    def run(seed):
        seen = []

        def simulator(theta, rng):
            seen.append(normal_mean(theta, rng))
            return seen[-1]

        return quick(sampler=normal_prior, simulator=simulator, K=128, epochs=3, seed=seed), np.concatenate(seen)

    state = np.random.get_state()[1].copy()
    (first, data), (again, same), (_, other) = run(1), run(1), run(2)
    assert len(np.unique(data[:, 0])) == 3 * 128 + 65
    assert_array_equal(data, same)
    assert_array_equal(first.fit.weights, again.fit.weights)
    assert not np.isin(data, other).any()
    assert_array_equal(np.random.get_state()[1], state)


def test_further_arguments_reach_the_sampler_and_the_simulator():
    def sampler(K, rng, centre, *, spread):
        return rng.normal(centre, spread, K)

    def simulator(theta, rng, noise, *, m, columns):
        return rng.normal(theta[:, None, None], noise, (len(theta), m, columns))

    options = {"sampler_args": [40], "sampler_kwargs": {"spread": 2}, "simulator_args": [0.1], "m": 7}
    estimator = quick(sampler=sampler, simulator=simulator, simulator_kwargs={"columns": 3}, **options)
    assert estimator.fit.inputs.replicate == (3,) and estimator.fit.support.largest_m == 7
    assert_allclose([estimator.fit.link.mean[0], estimator.fit.link.sd[0]], [40, 2], atol=0.4)


def test_set_level_inputs_are_used(engine):
    def simulator(theta, rng):
        offset = rng.uniform(100, 110, (len(theta), 1))
        return normal_mean(theta + offset, rng), offset

    estimator = quick(nn.mlp(16, 1), sampler=normal_prior, simulator=simulator, K=3000, epochs=8)
    Z = np.tile(105 + np.linspace(-1.5, 1.5, 10), (2, 1))
    assert_allclose(ne.estimate(estimator, Z, X=[[104], [106]])[:, 0], [10 / 11, -10 / 11], atol=0.2)
    with pytest.raises(ValueError, match="takes 1 columns of X"):
        ne.estimate(estimator, Z)
    with pytest.raises(ValueError, match=r"X\[0\] = 150, outside the trained range of 100 to 110"):
        ne.estimate(estimator, Z[0], X=150)


def test_ready_made_networks_see_m_even_when_it_first_varies_in_later_training():
    estimator = quick(quick(nn.mlp(), m=5), m=(1, 8), K=3000, epochs=8)
    one, many = ne.estimate(estimator, [[1.5], 1.5 + np.linspace(-1.5, 1.5, 8)])[:, 0]
    assert_allclose([one, many], [1.5 / 2, 1.5 * 8 / 9], atol=0.12)


def test_data_as_users_hold_them_train_the_same_network():
    theta, Z = sample(120)
    Z = np.round(3 * Z)
    expected = quick(**fixed(theta, Z)).fit.weights
    forms = [Z.tolist(), list(Z), Z.astype(int), Z.astype("f4"), np.asfortranarray(Z), np.ma.array(Z), Z.astype(">f8")]
    for form in forms:
        assert_array_equal(quick(**fixed(theta, form)).fit.weights, expected)
    for form in (theta[:, 0], theta.tolist(), pd.DataFrame({"mu": theta[:, 0]}), pd.Series(theta[:, 0], name="mu")):
        trained = quick(**fixed(form, Z))
        assert_array_equal(trained.fit.weights, expected)
    assert trained.parameter_names == ("mu",)


def test_the_columns_of_a_table_are_matched_by_name():
    rng = np.random.default_rng(0)
    theta = pd.DataFrame({"a": rng.normal(size=100), "b": rng.uniform(5, 6, 100)})
    Z = rng.normal(theta["a"].to_numpy()[:, None], 1, (100, 4))
    estimator = ne.PointEstimator(small(2), bounds={"b": (5, 6)}, parameter_names=["a", "b"])
    assert_array_equal(*(quick(estimator, **fixed(t, Z)).fit.weights for t in (theta, theta[["b", "a"]])))
    with pytest.raises(ValueError, match=r"columns \('a', 'c'\)"):
        quick(estimator, **fixed(theta.rename(columns={"b": "c"}), Z))


def test_an_estimator_is_an_immutable_value():
    estimator = quick()
    with pytest.raises(AttributeError):
        estimator.bounds = (0, 1)
    with pytest.raises(ValueError, match="read-only"):
        estimator.fit.weights[0] = 1
    Z = sample(5)[1]
    for twin in (pickle.loads(pickle.dumps(estimator)), replace(estimator)):
        assert_array_equal(ne.estimate(twin, Z), ne.estimate(estimator, Z))


def test_rs_null_is_no_arguments():
    nothing = dict.fromkeys(["sampler_args", "sampler_kwargs", "simulator_args", "simulator_kwargs"])
    assert_array_equal(quick(**nothing).fit.weights, quick().fit.weights)
