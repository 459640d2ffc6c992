import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm
from toys import normal_mean, quick, small

import pyneuralestimators as ne
from pyneuralestimators import nn

TABLE = pd.DataFrame(
    {
        "m": [1, 1, 9, 9],
        "parameter": ["a", "b", "a", "b"],
        "estimate": [1.0, 5.0, -3.0, 4.0],
        "truth": [0.0, 4.0, 0.0, 4.0],
        "lower": [1.0, 3.0, -4.0, 1.0],
        "upper": [2.0, 6.0, 1.0, 3.5],
        "α": 0.1,
    }
)


@pytest.fixture(scope="module")
def estimator():
    return quick()


def test_metrics_against_sums_by_hand():
    assert ne.risk(TABLE)["risk"].tolist() == [2, 0.5]
    assert ne.risk(TABLE, lambda x, y: (x - y) ** 2, average_over_parameters=True)["risk"].tolist() == [2.75]
    assert ne.risk(TABLE, average_over_parameters=True, average_over_sample_sizes=False).values.tolist() == [
        [1, 1],
        [9, 1.5],
    ]
    assert ne.bias(TABLE)["bias"].tolist() == [-1, 0.5]
    assert_allclose(ne.rmse(TABLE)["rmse"], [5**0.5, 0.5**0.5])
    assert ne.coverage(TABLE).values.tolist() == [["a", 0.5, 0.5, 0, 3], ["b", 0.5, 0, 0.5, 2.75]]
    # Upstream lets the first row decide the penalty of all.
    assert_allclose(ne.intervalscore(TABLE)["interval_score"], [(1 + 20 + 5) / 2, (3 + 2.5 + 10) / 2])


def test_a_failed_estimate_is_not_dropped_from_an_average():
    table = TABLE.drop(columns=["lower", "upper", "α"]).assign(estimate=[np.nan, 5, 1, 4])
    assert_allclose(ne.risk(table)["risk"], [np.nan, 0.5])


def test_truths_are_never_recycled(estimator):
    """Upstream tiles θ, so data made by repeating it get the wrong truths."""
    theta = np.repeat([-1.0, 1.0], 3)
    Z = normal_mean(theta, np.random.default_rng(0))
    with pytest.raises(ValueError, match="2 parameter vectors for 6 data sets"):
        ne.assess(estimator, [-1.0, 1.0], Z)
    table = ne.assess(estimator, theta, Z).estimates
    assert table[["m", "k", "j", "truth"]].values.tolist() == [
        [10, 1 + (t > 0), 1 + i % 3, t] for i, t in enumerate(theta)
    ]
    assert ne.assess(estimator, [1.0], Z[3:]).estimates["j"].tolist() == [1, 2, 3]


def test_several_estimators_and_plain_functions(estimator):
    """Upstream's risk gives nothing unless a loss is named."""
    theta = np.linspace(-1, 1, 8)
    Z = normal_mean(theta, np.random.default_rng(0))
    assessment = ne.assess([estimator, np.mean], theta, Z, estimator_names=["NBE", "mean"], parameter_names=["<μ>"])
    before, risk = assessment.estimates.copy(), ne.risk(assessment)
    assert risk[["estimator", "parameter"]].values.tolist() == [["NBE", "<μ>"], ["mean", "<μ>"]]
    assert_allclose(risk["risk"], [np.abs(e - theta).mean() for e in (ne.estimate(estimator, Z)[:, 0], Z.mean(axis=1))])
    assert assessment.runtimes["estimator"].tolist() == ["NBE", "mean"] and (assessment.runtimes["runtime"] > 0).all()
    pd.testing.assert_frame_equal(assessment.estimates, before)
    assert "8 data sets" in repr(assessment) and "&lt;μ&gt;" in assessment._repr_html_()
    with pytest.raises(ValueError, match="1 names for 2 estimators"):
        ne.assess([estimator, estimator], theta, Z, estimator_names="NBE")
    with pytest.raises(TypeError, match="has no intervals"):
        ne.coverage(assessment)


def test_the_tables_of_the_other_kinds():
    theta = np.linspace(-1, 1, 4)
    Z = normal_mean(theta, np.random.default_rng(0))
    kinds = {"i": ne.IntervalEstimator, "q": ne.QuantileEstimator, "p": ne.PosteriorEstimator}
    trained = {name: quick(kind(small(4))) for name, kind in kinds.items()}
    interval = ne.assess(trained["i"], theta, Z).estimates
    assert list(interval) == ["m", "k", "j", "parameter", "lower", "upper", "truth", "α"]
    assert_allclose(interval[["lower", "upper"]], ne.interval(trained["i"], Z)[:, 0])
    assert_allclose(ne.assess(trained["q"], theta, Z).estimates["estimate"], ne.quantiles(trained["q"], Z).ravel())
    mixed = ne.assess(trained, theta, Z, N=200, seed=1)
    assert list(mixed.samples) == ["parameter", "truth", "draw", "value", "k", "j", "estimator"]
    draws = ne.sampleposterior(trained["p"], Z, 200, seed=1)
    assert_allclose(mixed.samples["value"], draws.ravel())
    lengths = [
        np.diff(x).mean() for x in (ne.interval(trained["i"], Z), ne.interval(trained["q"], Z), ne.interval(draws))
    ]
    assert_allclose(ne.coverage(mixed)["length"], lengths)
    assert ne.risk(mixed)["estimator"].tolist() == ["q", "p"]


@pytest.mark.parametrize("order", [pytest.param((0, 1, 2), marks=pytest.mark.repeat_on_julia), (2, 0, 1)])
def test_a_classifier_gives_the_exact_probabilities_however_the_models_are_numbered(engine, order):
    names, means = np.array(["low", "mid", "high"])[list(order)], np.array([-0.5, 0, 0.5])[list(order)]
    data = {"sampler": lambda K, rng: rng.integers(3, size=K), "simulator": lambda j, rng: normal_mean(means[j], rng)}
    classifier = quick(ne.ModelClassifier(nn.mlp(), models=names), **data, K=4000, epochs=8)
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=1500)
    Z = normal_mean(means[labels], rng)
    exact = norm.pdf(Z.mean(axis=1)[:, None], means, 10**-0.5)
    probabilities = ne.estimate(classifier, Z)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert np.abs(probabilities - exact / exact.sum(axis=1, keepdims=True)).mean() < 0.025
    confusion = ne.confusion(ne.assess(classifier, labels, Z))
    assert list(confusion.index) == list(confusion.columns) == list(names)
    assert confusion.iloc[0, 1] == pytest.approx((probabilities[labels == 0].argmax(axis=1) == 1).mean())
    for bad in (3, -1, 0.5):
        with pytest.raises(ValueError, match=f"label {bad} for data set 1.* from 0 to 2"):
            ne.assess(classifier, [0, bad], Z[:2])


def test_an_assessment_knows_its_kind_and_is_indexed_as_in_r(estimator):
    Z = normal_mean(np.zeros(3), np.random.default_rng(0))
    assessment = ne.assess(estimator, 0, Z)
    assert assessment["estimates"] is assessment.estimates and assessment["runtimes"] is assessment.runtimes
    posterior = quick(ne.PosteriorEstimator(small(4)))
    assert [ne.assess(e, 0, Z, N=2).kind for e in (estimator, posterior, [estimator, posterior])] == [
        "point",
        "posterior",
        "mixed",
    ]
    with pytest.raises(KeyError, match="estimates, runtimes, samples"):
        assessment["risk"]


@pytest.mark.parametrize("theta", [[0.0, 1.0], {"mu": 0.0, "sd": 1.0}, pd.Series({"mu": 0.0, "sd": 1.0})])
def test_a_function_alone_takes_one_parameter_vector(theta):
    Z = np.random.default_rng(0).normal(size=(5, 10))
    table = ne.assess(lambda z: (z.mean(), z.std()), theta, Z).estimates
    assert table["truth"].tolist() == [0] * 5 + [1] * 5
    assert_allclose(table["estimate"], np.r_[Z.mean(axis=1), Z.std(axis=1)])
    named = ne.assess(lambda z: {"sd": z.std(), "mu": z.mean()}, {"mu": 0.0, "sd": 1.0}, Z).estimates
    assert_allclose(named["estimate"], table["estimate"])
