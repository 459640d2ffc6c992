"""``checkmodel`` against closed forms, on data that fit and on data that do not."""

import functools

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.signal import lfilter
from toys import normal_mean, normal_prior, quick

import pyneuralestimators as ne
from pyneuralestimators import models, nn

pytestmark = pytest.mark.filterwarnings("ignore::pyneuralestimators.ExtrapolationWarning")

FIELD, COPULA = models.GaussianProcess((12, 16), spacing=1, range=(0, 5)), models.W()


@pytest.fixture(autouse=True)
def closed_figures():
    plt.close("all")
    yield
    plt.close("all")


def check(*arguments, **options):
    return ne.checkmodel(*arguments, **{"seed": 1, "B": 200} | options)


def curve(table, name):
    return table[table.statistic == name]


def overall(table):
    return table.p_value.iloc[-1]


def titles():
    return [panel.get_title() for panel in plt.gcf().axes]


@functools.cache
def of_mean(kind):
    return quick(kind(nn.mlp(16, 1)), m=100, K=2000, epochs=6, engine="torch")


@pytest.mark.parametrize(
    "kind", [ne.PointEstimator, ne.IntervalEstimator, ne.QuantileEstimator, ne.PosteriorEstimator, ne.RatioEstimator]
)
def test_quantiles_of_replicates_under_every_kind(engine, kind):
    rng = np.random.default_rng(0)
    Z = rng.normal(0.5, 1, 100)
    table = check(of_mean(kind), Z, normal_mean)
    quantiles = curve(table, "quantile")
    assert_allclose(quantiles.observed, np.quantile(Z, quantiles["at"]))
    assert_allclose(quantiles["median"], stats.norm.ppf(quantiles["at"], Z.mean()), atol=0.25)
    assert overall(table) > 0.05 and titles() == ["Quantile"]
    skewed = check(of_mean(kind), rng.exponential(size=100), normal_mean)
    assert overall(skewed) < 0.02 and curve(skewed, "skewness").p_value.item() < 0.02


def test_p_values_of_the_models_own_data_are_not_too_small():
    rng = np.random.default_rng(0)
    Z = normal_mean(normal_prior(100, rng), rng, 100)
    tables = [check(of_mean(ne.PointEstimator), z, normal_mean, B=99, plot=False, seed=rng) for z in Z]
    assert np.mean([overall(table) <= 0.1 for table in tables]) <= 0.15
    assert stats.kstest([curve(table, "kurtosis").p_value.item() for table in tables], "uniform").pvalue > 0.01
    assert not plt.get_fignums()


def test_the_variogram_of_a_field():
    estimator = quick(
        ne.PointEstimator(nn.cnn(), bounds=FIELD.bounds), sampler=FIELD.prior, simulator=FIELD.simulate, K=2000
    )
    Z = FIELD.simulate([2.0], 1)[0, 0]
    table = check(estimator, Z, FIELD.simulate)
    rows = curve(table, "variogram along axis 1")
    assert rows.observed.iloc[1] == pytest.approx(np.mean((Z[:, 2:] - Z[:, :-2]) ** 2) / 2)
    assert_allclose(rows["median"], 1 - np.exp(-rows["at"] / ne.estimate(estimator, Z)), rtol=0.12)
    assert overall(table) > 0.05 and titles() == ["Variogram along axis 0", "Variogram along axis 1"]
    assert overall(check(estimator, Z + 300, FIELD.simulate)) < 0.02


def test_units_are_free_under_standardising_and_gaps_are_matched():
    def simulator(theta, rng):
        return ne.removedata(FIELD.simulate(theta, rng), (0, 0.5), rng)

    estimator = ne.PointEstimator(nn.cnn(), bounds=FIELD.bounds, encoding=(ne.Standardising(), ne.Masking()))
    estimator = quick(estimator, sampler=FIELD.prior, simulator=simulator, K=2000)
    Z = ne.removedata(FIELD.simulate([2.0], 1)[0, 0], 0.3, 1)
    for either in (simulator, FIELD.simulate):
        table = check(estimator, Z, either)
        pd.testing.assert_frame_equal(check(estimator, 280 + 9 * Z, either), table, atol=1e-4)
        assert overall(table) > 0.05 and "mean" not in set(table.statistic)


def test_the_autocorrelations_of_a_series():
    def simulator(theta, rng, second=0):
        return np.array([[lfilter([1], [1, -a, -second], rng.normal(size=300))] for a in theta[:, 0]])

    estimator = quick(nn.cnn(), sampler=lambda K, rng: rng.uniform(0, 0.8, (K, 1)), simulator=simulator, K=2000)
    Z, other = (simulator(np.array([[0.6]]), np.random.default_rng(0), second)[0] for second in (0, -0.5))
    rows = curve(check(estimator, Z, simulator), "autocorrelation")
    assert_allclose(rows["median"], ne.estimate(estimator, Z) ** rows["at"], atol=0.04)
    assert curve(check(estimator, other, simulator), "autocorrelation").p_value.iloc[1] < 0.02


@pytest.mark.parametrize("classifier", [False, True])
def test_chi_of_ranked_pairs_on_any_margins(classifier):
    model, encoding = models.Candidates([COPULA, COPULA]) if classifier else COPULA, ne.Censoring(tau=(0.7, 0.9))
    options = {"models": model.names} if classifier else {"bounds": COPULA.bounds}
    estimator = (ne.ModelClassifier if classifier else ne.PointEstimator)(nn.mlp(), encoding=encoding, **options)
    estimator = quick(estimator, sampler=model.prior, simulator=model.simulate, m=400, K=2000, epochs=5)
    Z = np.exp(COPULA.simulate([2, 0.3], 1, m=400, margins="uniform")[0])
    table = check(
        estimator, pd.DataFrame(Z, columns=["wave", "surge"]), model.simulate, tau=0.8, simulator_kwargs={"m": 400}
    )
    rows = curve(table, "chi of wave and surge")
    assert_allclose(rows.observed, models.empirical_chi(Z, rows["at"]))
    assert rows["at"].min() == pytest.approx(0.8) and overall(table) > 0.05 and titles()[0].startswith("χ(u)")


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_one_value_has_only_the_statistics_that_one_value_can_have():
    table = check(quick(m=1), np.array([0.3]), normal_mean)
    assert table.statistic.tolist() == ["quantile", "mean", "all together"]


def test_bad_input():
    estimator, Z = of_mean(ne.PointEstimator), np.random.default_rng(0).normal(size=(2, 100))
    with pytest.raises(ValueError, match="one data set; got 2"):
        check(estimator, Z, normal_mean)
    with pytest.raises(TypeError, match="simulator must be a function"):
        check(estimator, Z[0], FIELD)
    with pytest.raises(ValueError, match="m = 100 replicates, like Z"):
        check(estimator, Z[0], lambda theta, rng: normal_mean(theta, rng, 30))
