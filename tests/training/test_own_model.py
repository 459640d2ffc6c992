"""Models as Python users write them: scipy priors, parameters by name, and data with no validation set."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from toys import normal_mean, normal_posterior, quick, small

import pyneuralestimators as ne
from pyneuralestimators import models, nn

pytestmark = pytest.mark.filterwarnings("ignore::pyneuralestimators.ExtrapolationWarning")

PRIOR = {"shift": stats.norm(5, 1), "rate": stats.gamma(3)}
M = 20


def by_position(theta, rng):
    """Two independent columns, each with a conjugate prior."""
    shape = len(theta), M
    return np.stack([rng.normal(theta[:, :1], 1, shape), rng.exponential(1 / theta[:, 1:], shape)], axis=-1)


def by_name(theta, rng):
    return by_position(np.hstack([theta["shift"][:, None], theta["rate"][:, None]]), rng)


def one_data_set(rate, rng, shift, m=M):
    return np.column_stack([rng.normal(shift, 1, m), rng.exponential(1 / rate, m)])


def as_dict(K, rng):
    return {name: PRIOR[name].rvs(K, random_state=rng) for name in ("rate", "shift")}


def as_array(K, rng):
    drawn = as_dict(K, rng)
    return np.column_stack([drawn["shift"], drawn["rate"]])


NAMES = {"parameter_names": ["shift", "rate"]}
WAYS = {
    "distributions, by position": (PRIOR, by_position, {}),
    "distributions, by name": (PRIOR, by_name, {"parameter_names": ["rate", "shift"]}),
    "distributions, one at a time": (PRIOR, ne.vectorise(one_data_set), {}),
    "scipy's new classes": (
        {"shift": stats.Normal(mu=5), "rate": stats.make_distribution(stats.gamma)(a=3)},
        by_name,
        {},
    ),
    "a dict": (as_dict, by_name, NAMES),
    "a table": (lambda K, rng: pd.DataFrame(as_dict(K, rng)), ne.vectorise(one_data_set), {}),
    "an array, one at a time": (as_array, ne.vectorise(one_data_set), NAMES),
}


@pytest.mark.parametrize("way", WAYS)
def test_each_way_to_write_a_model_gives_its_posterior_medians(way):
    sampler, simulator, settings = WAYS[way]
    estimator = quick(ne.PointEstimator(nn.mlp(), **settings), sampler=sampler, simulator=simulator, K=2000, epochs=3)
    rng = np.random.default_rng(2)
    Z = by_position(as_array(200, rng), rng)
    found = dict(zip(estimator.parameter_names, ne.estimate(estimator, Z).T, strict=True))
    rate = stats.gamma(3 + M, scale=1 / (1 + Z[..., 1].sum(axis=1)))
    assert np.mean(np.abs(found["rate"] - rate.median()) / rate.std()) < 0.35
    assert np.mean(np.abs(found["shift"] - (5 + Z[..., 0].sum(axis=1)) / (M + 1))) < 0.35 * (M + 1) ** -0.5

    again = ne.bootstrap(estimator, Z[0], simulator=simulator, B=100, seed=1)
    assert_allclose(again.mean(axis=0), ne.estimate(estimator, Z[0]), rtol=0.15)


def test_distributions_give_the_names_and_bounds_that_the_estimator_lacks():
    prior = {"p": stats.beta(2, 2), "n": stats.randint(5, 9), "noise": stats.halfnorm()}
    simulator = ne.vectorise(lambda p, n, noise, rng: rng.binomial(n, p, 10) + rng.normal(0, noise, len(range(n)))[0])
    trained = quick(ne.Ensemble([ne.PosteriorEstimator(nn.mlp())] * 2), sampler=prior, simulator=simulator, K=64)
    assert trained.parameter_names == ("p", "n", "noise")
    assert trained.bounds == ((0, 1), (5, 8), (0, np.inf))
    own = ne.PointEstimator(nn.mlp(), bounds={"noise": (0, 9), "p": (-1, 2), "n": (0, 20)})
    assert quick(own, sampler=prior, simulator=simulator, K=64).bounds == own.bounds


def test_distributions_reach_a_built_in_model_by_name():
    prior = {"xi": stats.uniform(-0.5, 0.01), "alpha": stats.uniform(9, 0.01)}
    prior = dict(zip(models.W().parameter_names[::-1], prior.values(), strict=True))
    estimator = quick(nn.mlp(), sampler=prior, simulator=models.W().simulate, m=20, K=64)
    assert estimator.parameter_names == tuple(prior)
    with pytest.raises(ValueError, match="'a', 'b'"):
        quick(nn.mlp(), sampler=dict(zip("ab", prior.values(), strict=True)), simulator=models.W().simulate, m=20)


def test_a_seed_fixes_the_result_on_any_number_of_workers():
    simulator = pickle.loads(pickle.dumps(ne.vectorise(with_no_rng)))
    first, second = (quick(sampler={"mu": stats.norm()}, simulator=simulator, n_jobs=n, K=64) for n in (1, 2))
    assert_array_equal(first.fit.weights, second.fit.weights)


def with_no_rng(mu):
    return stats.norm(mu).rvs(5)


@pytest.mark.parametrize(
    ("sampler", "simulator", "settings", "message"),
    [
        (PRIOR, by_position, {"parameter_names": ["rate", "shift"]}, "same names in the same order"),
        (PRIOR, by_name, {"parameter_names": ["rate", "level"]}, "but the estimator has"),
        ({"rate": 2.0}, by_name, {}, r"sampler\['rate'\] must be a scipy distribution"),
        ({"rate": stats.gamma}, by_name, {}, "must be a scipy distribution"),
        ({"rate": stats.multivariate_normal([0, 0])}, by_name, {}, "joint prior"),
        ({"rate": stats.norm([0, 1])}, by_name, {}, "of one number"),
        ({"rate": stats.gamma(-1)}, by_name, {}, "invalid arguments"),
        (stats.norm(), by_name, {}, "or a dict of scipy distributions"),
        (PRIOR, one_data_set, {}, "For a function of one, see vectorise"),
        ({}, by_name, {}, "keys of sampler"),
        (as_array, ne.vectorise(one_data_set), {}, "give the estimator parameter_names"),
        ({"mean": stats.norm()}, ne.vectorise(one_data_set), {}, "unexpected keyword argument 'mean'"),
        (lambda K, rng: {"beta": rng.normal(size=(K, 3))}, by_name, {}, "each of its columns a name"),
    ],
)
def test_a_model_that_cannot_be_meant_is_refused(sampler, simulator, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        quick(ne.PointEstimator(nn.mlp(), **settings), sampler=sampler, simulator=simulator)


def test_vectorise_matches_any_labelled_parameters_by_name():
    simulator, table = ne.vectorise(lambda a, b: ([a, b], a - b)), pd.DataFrame({"b": [1.0, 2], "a": [7.0, 9]})
    turned = xr.DataArray(table, dims=("set", "parameter")).T
    for theta in (table, dict(table), table.to_dict("list"), table.to_dict("records"), turned):
        Z, X = simulator(theta)
        assert (Z.tolist(), X) == ([[7, 1], [9, 2]], [6, 7])
    assert simulator({"b": 1, "a": 7})[0].tolist() == [[7, 1]]


def test_vectorise_takes_only_a_pair_for_data_and_X():
    assert ne.vectorise(lambda a: (a, 2, 3))({"a": [1, 4]}).tolist() == [[1, 2, 3], [4, 2, 3]]
    Z, X = ne.vectorise(lambda a: ([a], [a, a]) if a else np.nan)({"a": [0, 5]})
    assert Z[0] is None and np.isnan(X[0]).all() and X[1] == [5, 5]


def sorted_data(K=1500):
    rng = np.random.default_rng(1)
    theta = np.sort(rng.normal(size=K))
    return theta, normal_mean(theta, rng)


FORMS = {
    "arrays": lambda theta, Z: {"theta_train": theta, "Z_train": Z},
    "lists, with X": lambda theta, Z: {"theta_train": {"mu": theta}, "Z_train": list(Z), "X_train": Z[:, :1]},
    "dask": lambda theta, Z: {"theta_train": theta, "Z_train": da.from_array(Z, chunks=(400, 10))},
    "labels in another order": lambda theta, Z: {
        "theta_train": pd.DataFrame({"mu": theta}).rename_axis("set")[::-1],
        "Z_train": xr.DataArray(Z, {"set": range(len(Z))}, ("set", "replicate")),
    },
    "a simulator": lambda theta, Z: {"theta_train": theta, "simulator": normal_mean},
    "a simulator by name": lambda theta, Z: {
        "theta_train": {"mu": theta},
        "simulator": lambda theta, rng: normal_mean(theta["mu"], rng),
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_sorted_data_with_no_validation_set_are_split_at_random(form):
    data = FORMS[form](*sorted_data())
    estimator = quick(nn.mlp(), **data, epochs=4)
    Z = normal_mean(np.linspace(-2, 2, 200), np.random.default_rng(2))
    found = ne.estimate(estimator, Z, Z[:, :1] if "X_train" in data else None)[:, 0]
    assert np.abs(found - normal_posterior(Z)[0]).mean() < 0.1
    assert estimator.history["validation_risk"].min() == pytest.approx((2 / np.pi / 11) ** 0.5, rel=0.15)


def test_what_is_set_aside_is_never_learned_even_by_a_later_run():
    """With nothing to learn but the training data by heart, only a leak could lower the validation risk."""
    rng = np.random.default_rng(1)
    data = {"theta_train": rng.normal(size=200), "Z_train": rng.normal(size=(200, 1, 40)), "K_val": 100}
    network = nn.Chain(nn.Dense(64, "relu"), nn.Dense(1))
    options = {"epochs": 40, "stopping_epochs": 40, "batchsize": 50, "learning_rate": 0.01}
    first = quick(network, **data, **options)
    second = quick(first, **data, **options, seed=2)
    assert first.history["training_risk"].min() < 0.2 and second.history["training_risk"].min() < 0.2
    assert second.history["validation_risk"].min() > 0.7


def test_too_few_to_split_are_refused():
    with pytest.raises(ValueError, match="1 data sets are too few to set 1 aside"):
        quick(theta_train=[0.5], Z_train=np.ones((1, 4)))


def test_groups_of_unequal_size_work_or_are_told_how_to():
    rng = np.random.default_rng(1)
    theta = rng.normal(size=60)
    Z = normal_mean(theta, rng, m=(3, 9))
    boxed = np.array(Z, dtype=object)
    estimator = quick(theta_train=theta, Z_train=boxed)
    assert_array_equal(estimator.fit.weights, quick(theta_train=theta, Z_train=Z).fit.weights)

    long = pd.DataFrame({"z": np.concatenate(Z), "group": np.repeat(range(60), list(map(len, Z)))})
    groups = long.groupby("group")["z"]
    for held in (groups, dict(enumerate(Z)), pd.Series(Z), groups.apply(list)):
        with pytest.raises(TypeError, match="unequal size go in a list"):
            ne.estimate(estimator, held)
    assert_allclose(ne.estimate(estimator, [group for _, group in groups]), ne.estimate(estimator, Z))

    def schools(theta, rng):
        return [normal_mean(np.repeat(mu, 4), rng, m=(2, 6)) for mu in theta[:, 0]]

    def padded(theta, rng):
        return [[np.pad(z, (0, 6 - len(z)), constant_values=np.nan) for z in one] for one in schools(theta, rng)]

    with pytest.raises(ValueError, match=r"pad them with NaN to one length.*Masking"):
        quick(simulator=schools)
    assert quick(ne.PointEstimator(small(), encoding=ne.Masking()), simulator=padded, K=64).fit.inputs.replicate == (6,)
