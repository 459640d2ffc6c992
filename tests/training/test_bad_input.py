"""Bad input is refused, by name, before any training is spent on it."""

import numpy as np
import pytest
from toys import fixed, normal_mean, normal_prior, quick, small

import pyneuralestimators as ne
from pyneuralestimators import engines, nn


@pytest.fixture
def untouched(monkeypatch):
    """Fails a test in which a network is built."""
    monkeypatch.setattr(engines, "build", lambda *arguments: pytest.fail("training began"))


def sample():
    rng = np.random.default_rng(0)
    return rng.random((40, 2)), rng.normal(size=(40, 5, 3))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.nan, "has NaN.*Masking.*encodedata"),
        (np.inf, "has an infinite"),
        (-1e39, "has a value that overflows float32"),
    ],
)
@pytest.mark.parametrize(("k", "where"), [(17, "data set 17 of Z_train"), (33, "data set 3 of Z_val")])
@pytest.mark.parametrize("kind", [ne.PointEstimator, ne.IntervalEstimator])
def test_bad_values_in_the_data(untouched, value, message, k, where, kind):
    """Upstream returns the untrained network."""
    theta, Z = sample()
    Z[k, 2, 1] = value
    with pytest.raises(ValueError, match=f"{where} {message}"):
        quick(kind(small(2)), **fixed(theta, Z))


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (np.inf, "infinity"), (1e39, "overflows float32,")])
def test_bad_values_in_the_parameters(untouched, value, message):
    theta, Z = sample()
    theta[7, 1] = value
    with pytest.raises(ValueError, match=f"theta_train has .*{message} for data set 7"):
        quick(small(2), **fixed(theta, Z))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t, Z: {"theta_train": t[:29]}, "29 parameter vectors for 30 data sets"),
        (lambda t, Z: {"theta_train": t[:30].T}, "R's d × K layout"),
        (lambda t, Z: {"theta_val": t[30:].T}, "theta_val has the shape .* R's d × K layout"),
        (lambda t, Z: {"theta_train": t[:30] + np.eye(30, 2, -4)}, r"θ1 = 1\.\d+ for data set 4, outside its bounds"),
        (lambda t, Z: {"Z_train": [*Z[:12], Z[0, :0], *Z[13:30]]}, "data set 12 of Z_train is empty"),
        (lambda t, Z: {"Z_train": []}, "Z_train is empty"),
        (lambda t, Z: {"Z_train": [*Z[:29], Z[0, :, :2]]}, r"data set 29 of Z_train has replicates of shape \(2,\)"),
        (lambda t, Z: {"Z_val": Z[30:, :, :2]}, r"shape \(2,\), but the estimator was trained on \(3,\)"),
        (lambda t, Z: {"Z_train": Z[:30, 0, 0]}, r"must be shaped \(K, m, \*replicate\)"),
        (lambda t, Z: {"Z_train": np.ma.masked_greater(Z[:30], 2)}, "NaN or masked"),
        (lambda t, Z: {"Z_train": Z[:30].astype(str)}, "must hold real numbers"),
        (lambda t, Z: {"Z_train": Z[:30] + 0j}, "must hold real numbers"),
        (lambda t, Z: {"Z_val": None}, "Got theta_train, theta_val, Z_train"),
        (lambda t, Z: {"simulator": print}, "train takes sampler and simulator"),
        (lambda t, Z: {"X_train": t[:29], "X_val": t[30:]}, r"X must be shaped \(K, q\) with K = 30"),
        (lambda t, Z: {"X_train": t[:30], "X_val": t[30:, :1]}, "takes 2 columns of X"),
        (lambda t, Z: {"epochs": 0}, "epochs must be an integer of at least 1; got 0"),
        (lambda t, Z: {"learning_rate": -1}, "learning_rate must be a positive number"),
        (lambda t, Z: {"loss": 2}, "loss must be 'absolute-error'"),
        (lambda t, Z: {"engine": "jax"}, "engine must be one of 'julia', 'torch'"),
    ],
)
def test_bad_arguments(untouched, change, message):
    theta, Z = sample()
    with pytest.raises((ValueError, TypeError), match=message):
        quick(ne.PointEstimator(small(2), bounds=[(0, 1)] * 2), **fixed(theta, Z) | change(theta, Z))


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (small(3), "has 3 outputs, which does not fit 2"),
        (nn.cnn(), r"convolves over 2 axes.*pass Z\[:, None\]"),
        (nn.Dense(2), "only a DeepSet takes more than one"),
        (nn.DeepSet(nn.Conv(2, 4), nn.Dense(2)), "end it with Flatten"),
        (nn.DeepSet(nn.Chain(nn.Conv(2, 4), nn.Dense(3)), nn.Dense(2)), "put Flatten"),
        (nn.DeepSet(nn.Chain(nn.Conv(4, 4), nn.Flatten()), nn.Dense(2)), r"does not fit the grid of \(3,\)"),
        (ne.PointEstimator(small(2), encoding=ne.Masking()), "no gaps.*removedata"),
        (nn.DeepSet(nn.Chain(nn.NormalisedConv(3, 2), nn.Flatten()), nn.Dense(2)), "needs the masks"),
        ("PointEstimator(network)", "takes an estimator"),
    ],
)
def test_networks_that_do_not_fit(untouched, estimator, message):
    with pytest.raises((ValueError, TypeError), match=message):
        quick(estimator, **fixed(*sample()))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"sampler": lambda K, rng: rng.random((2, K))}, "R's d × K layout"),
        ({"sampler": lambda K, rng: np.full(K, np.nan)}, "sampler's output has NaN"),
        ({"simulator": lambda theta, rng: normal_mean(theta, rng)[1:]}, "16 parameter vectors for 15 data sets"),
        ({"simulator": lambda theta, rng: None}, "must hold real numbers"),
    ],
)
def test_bad_samplers_and_simulators(untouched, data, message):
    with pytest.raises((ValueError, TypeError), match=message):
        quick(**{"sampler": normal_prior, "simulator": normal_mean} | data)


def test_fixed_parameters_in_rs_layout_with_a_simulator(untouched):
    with pytest.raises(ValueError, match="R's d × K layout"):
        quick(theta_train=np.ones((1, 100)), theta_val=np.ones((1, 20)), simulator=normal_mean)


def test_nan_from_the_simulator_in_a_late_epoch_keeps_the_best_network(engine):
    done = []

    def simulator(theta, rng):
        done.append(len(theta))
        Z = normal_mean(theta, rng)
        Z[5, 0] = np.nan if sum(done) > 257 + 3 * 512 else 0
        return Z

    with pytest.raises(ValueError, match="data set 5 of the simulations of epoch 4 has NaN") as caught:
        quick(sampler=normal_prior, simulator=simulator, epochs=9)
    assert len(caught.value.estimator.history) == 4


def test_a_risk_that_turns_nan_is_an_error(engine):
    with pytest.raises(ValueError, match=r"risk .* is NaN or infinite"):
        quick(loss="squared-error", learning_rate=1e30)


def test_a_loss_is_never_ignored():
    with pytest.raises(ValueError, match="has its own loss"):
        quick(ne.IntervalEstimator(small()), loss="squared-error")
    with pytest.raises(ValueError, match="needs engine='julia'"):
        quick(loss="mae")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ne.PointEstimator(small(), bounds=[(1, 0)]), "lower < upper"),
        (lambda: ne.PointEstimator(small(), bounds=[(0, 1)], parameter_names=["a", "b"]), "1 pairs for the 2"),
        (lambda: ne.PointEstimator(small(), bounds={"c": (0, 1)}, parameter_names=["a"]), "bounds names"),
        (lambda: ne.PointEstimator(small(), parameter_names=["a", "a"]), "distinct strings"),
        (lambda: ne.PointEstimator(small(), encoding=ne.Masking), "encoding must be Masking"),
        (lambda: ne.PointEstimator(nn.cnn), "network must come from"),
        (lambda: ne.IntervalEstimator(small(), probs=(0.9, 0.1)), "increasing order"),
        (lambda: ne.QuantileEstimator(small(), probs=(0.5, 0.1, 0.9)), "increasing order"),
        (lambda: ne.ModelClassifier(small(), models=["W"]), "two models or more"),
        (lambda: ne.Ensemble([ne.PointEstimator(small()), ne.IntervalEstimator(small())]), "differ in their kind"),
        (lambda: nn.Dense(4, "relu); rm("), "activation must be one of"),
        (lambda: nn.Conv((3, 3), 2.5), "channels must be an integer"),
        (lambda: ne.tanhloss(0), "k must be a positive number"),
    ],
)
def test_bad_descriptions(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_a_failure_in_an_ensemble_keeps_the_members_that_were_finished():
    done = []

    def simulator(theta, rng):
        done.append(len(theta))
        if sum(done) > 2 * (257 + 2 * 512) + 10:
            raise KeyboardInterrupt
        return normal_mean(theta, rng)

    with pytest.raises(KeyboardInterrupt) as caught:
        quick(ne.Ensemble([ne.PointEstimator(small())] * 3), sampler=normal_prior, simulator=simulator)
    assert [len(member.history) for member in caught.value.estimator.members] == [3, 3]
