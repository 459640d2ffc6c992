"""Parameters and data that span decades, and levels that are far sharper than their prior, against exact posteriors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from toys import normal_prior, quick, small

import pyneuralestimators as ne
from pyneuralestimators import nn
from pyneuralestimators.data import tempering


def decades(K, rng):
    return 10 ** rng.uniform(-3, 3, (K, 1))


def exponential(theta, rng):
    return rng.exponential(theta, (len(theta), 4))


DECADES = {"sampler": decades, "simulator": exponential, "K": 10_000, "epochs": 5}
INSIDE = np.geomspace(0.03, 3, 9)[:, None] * [0.3, 0.8, 1.2, 1.7]
POSTERIOR = stats.invgamma(4, scale=INSIDE.sum(axis=1))
"""Away from the ends of the prior. Its mean is 1.22 times its median, and its mode 0.73 times."""


@pytest.mark.parametrize(
    ("loss", "bounds"),
    [
        ("absolute-error", [(0, None)]),
        ("squared-error", None),
        ("squared-error", [(1e-3, 1e3)]),
        pytest.param("absolute-error", None, marks=pytest.mark.repeat_on_julia),
        pytest.param("absolute-error", [(1e-3, 1e3)], marks=pytest.mark.repeat_on_julia),
        pytest.param("squared-error", [(0, None)], marks=pytest.mark.repeat_on_julia),
    ],
)
def test_over_six_decades_each_loss_estimates_what_it_should(engine, loss, bounds):
    estimator = quick(ne.PointEstimator(nn.mlp(), bounds=bounds), **DECADES | {"epochs": 8}, loss=loss)
    expected = POSTERIOR.median() if loss == "absolute-error" else POSTERIOR.mean()
    ratios = ne.estimate(estimator, INSIDE)[:, 0] / expected
    assert abs(ratios.mean() - 1) < 0.04 and np.abs(ratios - 1).max() < 0.15  # The posterior's s.d. is 70% of its mean.


def test_tanhloss_finds_the_mode_in_the_parameters_own_units(engine):
    def prior(K, rng):
        return stats.invgamma(1).rvs((K, 1), random_state=rng)

    data, loss = DECADES | {"sampler": prior}, ne.tanhloss(0.1)
    estimator = quick(quick(nn.mlp(), **data | {"epochs": 2}), **data | {"epochs": 6}, loss=loss)
    Z, grid = np.linspace(0.2, 0.8, 9)[:, None] * [0.3, 0.8, 1.2, 1.7], np.linspace(0.01, 4, 1000)
    risks = stats.invgamma(5, scale=1 + Z.sum(axis=1, keepdims=True)).pdf(grid) @ loss(grid[:, None], grid)
    assert estimator.fit.link.logged.all()  # The mode of the logarithm would be 1.2 times as large.
    assert np.mean(ne.estimate(estimator, Z)[:, 0] / grid[risks.argmin(axis=1)]) == pytest.approx(1, abs=0.06)


@pytest.mark.julia
def test_a_loss_in_julia_source_sees_the_parameters_own_units():
    def simulator(theta, rng):
        return rng.normal(theta[:, None], [0.1, 1e-3] * theta[:, None] ** [1, 0], (len(theta), 20, 2))

    def prior(K, rng):
        return np.hstack([decades(K, rng), rng.uniform(0, 10, (K, 1))])

    data, rng = {"sampler": prior, "simulator": simulator, "K": 3000, "engine": "julia"}, np.random.default_rng(0)
    first = quick(nn.mlp(), **data)
    assert first.fit.baseline and first.fit.link.logged.tolist() == [True, False]
    theta = prior(800, rng)
    fixed = {"theta_train": theta, "theta_val": theta, "Z_train": (Z := simulator(theta, rng)), "Z_val": Z}
    again = quick(first, **fixed, loss="(a, b) -> mean(abs.(a ./ b .- 1))", epochs=1, engine="julia")
    expected = np.abs(ne.estimate(first, Z) / theta - 1).mean()
    assert again.history["validation_risk"][0] == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("kind", [ne.IntervalEstimator, ne.PosteriorEstimator, ne.RatioEstimator])
def test_over_six_decades_intervals_are_the_posteriors(kind):
    options = {"probs": (0.1, 0.9)} if kind is ne.IntervalEstimator else {}
    longer = {"K": 20_000, "epochs": 6} if kind is ne.RatioEstimator else {}  # It learns more slowly.
    ends = ne.interval(quick(kind(nn.mlp(), **options), **DECADES | longer), INSIDE, probs=(0.1, 0.9))[:, 0]
    assert_allclose(ends, POSTERIOR.ppf([[0.1], [0.9]]).T, rtol=0.15)


def test_own_layers_get_the_logarithms_too_and_standardise_turns_them_off():
    estimator = quick(small(), **DECADES)
    theta = np.geomspace(0.01, 10, 3000)[:, None]
    Z = exponential(theta, np.random.default_rng(0))
    best = stats.invgamma(4, scale=Z.sum(axis=1, keepdims=True)).median()
    assert np.abs(np.log(ne.estimate(estimator, Z) / theta)).mean() < 1.15 * np.abs(np.log(best / theta)).mean()
    plain = quick(small(), **DECADES | {"epochs": 1}, standardise=False).fit
    assert plain.link.logged is plain.inputs.knees is plain.baseline is None
    with pytest.raises(ValueError, match="works on its logarithm"):
        quick(estimator, sampler=normal_prior, simulator=lambda theta, rng: exponential(abs(theta), rng))


@pytest.mark.parametrize("shape", [(1, 30), (1, 5, 6), (30,)], ids=["series", "grid", "replicates"])
@pytest.mark.parametrize("kind", [ne.PointEstimator, ne.QuantileEstimator, ne.PosteriorEstimator])
def test_a_level_is_found_to_a_ten_thousandth_of_its_prior(kind, shape, tmp_path):
    def prior(K, rng):
        return rng.uniform([0, 0.5], [2000, 2], (K, 2))

    def simulator(theta, rng):
        return rng.normal(theta[:, :1], theta[:, 1:], (len(theta), 30)).reshape(-1, *shape)

    estimator = kind(nn.cnn(channels=4) if shape[0] == 1 else nn.mlp(), bounds=[(0, 2000), (0.5, 2)])
    estimator = quick(estimator, sampler=prior, simulator=simulator, K=4000, epochs=3)
    theta = prior(300, rng := np.random.default_rng(0))
    flat = (Z := simulator(theta, rng)).reshape(300, 30)
    classical = np.abs(np.column_stack([flat.mean(axis=1), flat.std(axis=1, ddof=1)]) - theta).mean(axis=0)
    estimates = ne.estimate(estimator, Z)
    assert (np.abs(estimates - theta).mean(axis=0) < 1.08 * classical).all()
    ne.save(estimator, tmp_path / "level.npz")
    assert_array_equal(ne.estimate(ne.load(tmp_path / "level.npz"), Z), estimates)
    with pytest.raises(ValueError, match="far from all the training data"):
        ne.estimate(estimator, 1000 * Z[:1])


SAMPLES = {
    "normal": (lambda rng, size: rng.normal(rng.normal(size=(size[0], 1)), 1, size), False, False),
    "uniform": (lambda rng, size: rng.random(size), False, False),
    "exponential": (lambda rng, size: rng.exponential(size=size), False, False),
    "binary": (lambda rng, size: 1.0 * (rng.random(size) < rng.random((size[0], 1))), False, False),
    "constant": (lambda rng, size: np.full(size, 3.0), False, False),
    "Cauchy": (lambda rng, size: rng.standard_cauchy(size), True, False),
    "Fréchet": (lambda rng, size: 1 / rng.exponential(size=size), True, False),
    "levels": (lambda rng, size: rng.normal(rng.uniform(200, 300, (size[0], 1)), 1, size), False, True),
    "positive decades": (lambda rng, size: rng.exponential(decades(size[0], rng), size), True, True),
}


@pytest.mark.parametrize("m", [1, 3, 10, 200])
@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("gaps", [0, 0.2])
def test_only_data_that_need_it_are_tempered(name, m, gaps):
    (draw, is_compressed, differs), rng = SAMPLES[name], np.random.default_rng(m)
    rows = np.where(rng.random((2000 * m, 1)) < gaps, np.nan, draw(rng, (2000, m)).reshape(-1, 1))
    values = tempering.some_values(rows, np.full(2000, m))
    knees = tempering.knees(values)
    assert bool(knees) == is_compressed
    assert (tempering.floors(tempering.compressed(values, knees, axis=0)) is not None) == (differs and m >= 10)


def test_signed_data_whose_spread_spans_decades():
    def simulator(theta, rng):
        return rng.normal(0, theta[..., None], (len(theta), 1, 50))

    estimator = quick(nn.cnn(channels=4), sampler=decades, simulator=simulator, K=3000, epochs=3)
    Z = simulator(np.geomspace(0.003, 300, 40)[:, None], np.random.default_rng(0))
    assert_allclose(ne.estimate(estimator, Z), np.sqrt((Z**2).mean(axis=2)), rtol=0.06)


def test_a_transform_of_ones_own_is_saved_and_refuses_what_it_cannot_take(tmp_path):
    def simulator(theta, rng):
        return rng.lognormal(0, theta, (len(theta), 40))

    encoding = ne.Standardising(scale=False), ne.Transforming("log")
    data = {"sampler": lambda K, rng: rng.uniform(0.5, 3, (K, 1)), "simulator": simulator, "K": 4000, "epochs": 4}
    ne.save(quick(ne.PointEstimator(nn.mlp(), encoding=encoding), **data), tmp_path / "log.npz")
    estimator, Z = ne.load(tmp_path / "log.npz"), simulator(np.linspace(1, 2, 20)[:, None], np.random.default_rng(0))
    assert_allclose(ne.estimate(estimator, Z)[:, 0], np.log(Z).std(axis=1, ddof=1), rtol=0.08)
    assert_allclose(ne.estimate(estimator, 1e6 * Z), ne.estimate(estimator, Z), rtol=1e-5)
    Z[3, 5] = 0
    with pytest.raises(ValueError, match="data set 3 of Z has a value that log cannot take; it needs values above 0"):
        ne.estimate(estimator, Z)
    with pytest.raises(ValueError, match="function must be"):
        ne.Transforming(np.log)
