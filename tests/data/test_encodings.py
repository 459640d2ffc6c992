from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import rankdata
from toys import quick

import pyneuralestimators as ne
from pyneuralestimators import nn
from pyneuralestimators.data.collection import Collection
from pyneuralestimators.data.dimensions import Geometry
from pyneuralestimators.data.read import read

W = ne.models.W()


def encoded(encoding, Z, tau=None):
    (sets,) = read([Z], Geometry(None), several=True, tau=tau).sets.blocks()
    sets = encoding(replace(sets, missing=np.isnan(Z).mean(keepdims=True)))
    return sets, dict(sets.extra)["censoring"]


@pytest.mark.parametrize("columns", [1, 2, 5])
@pytest.mark.parametrize("rule", ["joint", "componentwise"])
def test_censoring_keeps_the_ranks_that_its_rule_says(rule, columns):
    Z = np.random.default_rng(columns).normal(size=(200, columns)).round(1)
    u = rankdata(Z, axis=0) / 201
    kept = u[(u > 0.8).any(axis=1)]
    sets, extra = encoded(ne.Censoring(tau=(0.5, 0.9), rule=rule), Z, 0.8)
    assert_allclose(1 - 0.2 * np.exp(-sets.rows[..., 0]), kept if rule == "joint" else np.maximum(kept, 0.8))
    assert_allclose(np.exp(extra[0, :2]), [200, len(kept) + 1])
    if rule == "componentwise":
        assert_array_equal(sets.rows[..., -1], kept > 0.8)


@pytest.fixture(scope="module", params=["joint", "componentwise"])
def censored(request):
    estimator = ne.PointEstimator(nn.mlp(), bounds=W.bounds, encoding=ne.Censoring((0.5, 0.95), request.param))
    return quick(estimator, sampler=W.prior, simulator=W.simulate, m=(100, 300))


def test_margins_row_order_and_censored_values_do_not_matter(engine, censored):
    rng = np.random.default_rng(0)
    Z = W.simulate([2, 0.3], rng, m=200, margins="model")[0].round(1)
    expected = ne.estimate(censored, Z, tau=0.8)
    low = (rankdata(Z, axis=0) / 201 <= 0.5).all(axis=1)
    swapped = Z.copy()
    swapped[low, 0] = rng.permutation(Z[low, 0])
    for same in (
        rng.permutation(Z),
        np.c_[np.exp(Z[:, 0]), 1e200 * Z[:, 1]],
        pd.DataFrame(Z, columns=["a", "b"]),
        swapped,
    ):
        assert_allclose(ne.estimate(censored, same, tau=0.8), expected, rtol=1e-4, atol=1e-5)
    assert_allclose(ne.estimate(censored, [Z, Z], tau=[0.6, 0.8])[1], expected, rtol=1e-4, atol=1e-5)
    assert np.abs(ne.estimate(censored, Z, tau=0.6) - expected).max() > 1e-3


@pytest.mark.parametrize(
    ("change", "tau", "message"),
    [
        (lambda Z: Z, None, r"levels in \(0.5, 0.95\): pass tau="),
        (lambda Z: Z, 0.99, "tau = 0.99 is outside the trained range of 0.5 to 0.95"),
        (lambda Z: Z, 90, r"tau must lie in \[0, 1\)"),
        (lambda Z: np.r_[Z[1:], [[1, np.nan]]], 0.8, "has NaN"),
        (lambda Z: np.c_[Z[:, 0], np.ones(200)], 0.8, "data set 0 of Z has no ranks, since its column 1 is constant"),
        (lambda Z: 1.0 * (Z > 0.5), 0.8, "no exceedance"),
        (lambda Z: pd.DataFrame(Z).assign(site="a"), 0.8, "column 'site'"),
        (lambda Z: Z.T, 0.8, r"\(2, 200\).*\(2,\)"),
    ],
)
def test_bad_censored_data(censored, change, tau, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ne.estimate(censored, change(W.simulate([2, 0.3], 0, m=200)[0]), tau=tau)


@pytest.mark.parametrize(
    "arguments", [{}, {"tau": 1}, {"tau": (0.9, 0.5)}, {"tau": 0.5, "threshold": 1}, {"tau": 0.5, "rule": "both"}]
)
def test_bad_censoring(arguments):
    with pytest.raises(ValueError, match=r"tau|rule"):
        ne.Censoring(**arguments)


@pytest.mark.parametrize("side", ["below", pytest.param("above", marks=pytest.mark.repeat_on_julia)])
def test_a_detection_limit_gives_nearly_the_exact_posterior_median(engine, side):
    from scipy.stats import norm

    sign = 1 if side == "below" else -1
    data = {
        "sampler": lambda K, rng: rng.uniform(-1, 2, K),
        "simulator": lambda t, rng: sign * rng.normal(t[:, None], 1, (len(t), 30)),
    }
    estimator = ne.PointEstimator(nn.mlp(), bounds=(-1, 2), encoding=ne.Censoring(threshold=sign * 0.5, side=side))
    estimator = quick(estimator, **data, K=3000, epochs=8)
    rng, grid = np.random.default_rng(0), np.linspace(-1, 2, 601)
    Z = rng.normal(rng.uniform(0, 2, (100, 1)), 1, (100, 30))
    loglikelihood = np.where(Z[..., None] > 0.5, norm.logpdf(Z[..., None] - grid), norm.logcdf(0.5 - grid)).sum(axis=1)
    cdf = np.exp(loglikelihood).cumsum(axis=1)
    estimates = ne.estimate(estimator, sign * Z)
    assert np.abs(estimates[:, 0] - grid[(cdf > cdf[:, -1:] / 2).argmax(axis=1)]).mean() < 0.04
    assert_array_equal(ne.estimate(estimator, sign * np.where(Z > 0.5, Z, 0)), estimates)


def test_standardising_makes_units_irrelevant():
    model = ne.models.GaussianProcess((8, 8))

    def simulator(theta, rng):
        return ne.removedata(model.simulate(theta, rng), (0, 0.5), rng)

    estimator = ne.PointEstimator(nn.cnn(), encoding=(ne.Standardising(), ne.Masking()))
    estimator = quick(estimator, sampler=model.prior, simulator=simulator)
    Z = simulator([0.05, 0.3], np.random.default_rng(0))
    assert_allclose(ne.estimate(estimator, 273 + 10 * Z), ne.estimate(estimator, Z), atol=1e-6)
    (sets,) = Collection.of(Z).blocks()
    assert_allclose(ne.Standardising()(sets).rows[1], (Z[1, 0] - np.nanmean(Z[1])) / np.nanstd(Z[1]))
    with pytest.raises(ValueError, match="is constant"):
        ne.estimate(estimator, np.full((8, 8), 0.1))


def test_a_detection_limit_with_gaps_gives_nearly_the_exact_posterior_median(engine):
    """Two components with one mean, and limits of their own."""
    from scipy.stats import norm

    limits = np.array([0.5, 1.0])

    def simulator(theta, rng):
        Z = rng.normal(np.reshape(theta, (-1, 1, 1)), 1, (len(theta), 20, 2))
        return ne.removedata(Z, (0, 0.6), rng)

    encoding = (ne.Masking(), ne.Censoring(threshold=limits))
    estimator = ne.PointEstimator(nn.mlp(), bounds=(-1, 2), encoding=encoding)
    estimator = quick(estimator, sampler=lambda K, rng: rng.uniform(-1, 2, K), simulator=simulator, K=4000, epochs=12)
    rng, grid = np.random.default_rng(0), np.linspace(-1, 2, 601)
    Z = simulator(rng.uniform(0.5, 2, 100), rng)
    terms = np.where((limits < Z)[..., None], norm.logpdf(Z[..., None] - grid), norm.logcdf(limits[:, None] - grid))
    cdf = np.exp(np.where(np.isnan(Z)[..., None], 0, terms).sum(axis=(1, 2))).cumsum(axis=1)
    estimates = ne.estimate(estimator, Z)
    assert np.abs(estimates[:, 0] - grid[(cdf > cdf[:, -1:] / 2).argmax(axis=1)]).mean() < 0.05
    assert_array_equal(ne.estimate(estimator, np.where(limits >= Z, -7, Z)), estimates)


@pytest.mark.parametrize("rule", ["joint", "componentwise"])
def test_with_gaps_the_observed_values_are_ranked_and_nothing_censored_leaks(rule):
    Z = ne.removedata(np.random.default_rng(0).normal(size=(200, 2)).round(1), 0.3, 0)
    gaps = np.isnan(Z)
    u = rankdata(Z, axis=0, nan_policy="omit") / ((~gaps).sum(axis=0) + 1)
    exceeds = (u > 0.8).any(axis=1)
    kept = exceeds | (gaps.sum(axis=1) == 1)
    shown = np.where(exceeds[:, None] & (rule == "joint"), u, np.maximum(u, 0.8))
    sets, extra = encoded(ne.Censoring(tau=0.8, rule=rule), Z)
    assert_allclose(1 - 0.2 * np.exp(-sets.rows[..., 0]), shown[kept])
    assert_allclose(np.exp(extra[0, :2]), [(~gaps.all(axis=1)).sum(), exceeds.sum() + 1])


def test_a_joint_rule_takes_a_limit_for_each_component():
    sets, _ = encoded(ne.Censoring(threshold=(0, 1), rule="joint"), np.array([[-1, 0.5], [-1, 2], [0.5, 0], [-3, 0]]))
    assert_array_equal(sets.rows[..., 0], [[-1, 2], [0.5, 0]])


def test_combinations_with_no_meaning_are_refused():
    for encoding, message in [
        ((ne.Standardising(), ne.Censoring(threshold=1)), "own scale, which Standardising"),
        ((ne.Censoring(0.5), ne.Censoring(0.6)), "one of each kind"),
    ]:
        with pytest.raises(ValueError, match=message):
            ne.PointEstimator(nn.mlp(), encoding=encoding)
